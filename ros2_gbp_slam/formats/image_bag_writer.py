"""A sequence of images as a bag of the node's own topics."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.aiding import GRAVITY, RobotSettings
from ros2_gbp_slam.formats.bag import truth_entries
from ros2_gbp_slam.formats.bag_files import BAG_ENCODER, Entry, write_entries
from ros2_gbp_slam.formats.camera_topics import IMU, RGBD, STEREO, TF
from ros2_gbp_slam.formats.images import encode_frame, encode_rig
from ros2_gbp_slam.formats.recording import ImageSequence
from ros2_gbp_slam.frontend.aids import Aids
from ros2_gbp_slam.frontend.frames import Rig
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.events import Keyframe

_FRAMES = RobotSettings()


def write_image_bag(
    path: Path | str, sequence: ImageSequence, storage: str = "mcap", compressed: bool = False
) -> None:
    """Write a new bag, whole or not at all, that plays at the pace of the frames' stamps."""
    write_entries(Path(path), _entries(sequence, compressed), storage)


def _entries(sequence: ImageSequence, compressed: bool) -> Iterator[Entry]:
    topics, mounting = _topics(sequence.rig, compressed), sequence.base_T_camera
    infos, start, time = encode_rig(BAG_ENCODER, sequence.rig, 0), None, 0
    for frame in sequence.frames:
        stamp, time = frame.stamp, max(time, frame.stamp)
        if start is None and mounting is not None:
            camera = _transform(stamp, _FRAMES.base_frame, BAG_ENCODER.camera_frame, mounting)
            yield Entry(time, "/tf_static", camera, latched=True)
        start = time if start is None else start
        for topic, message in _aids(stamp, sequence.aids(stamp), mounting):
            yield Entry(time, topic, message)
        images = encode_frame(BAG_ENCODER, frame, compressed)
        for topic, info in zip(topics[2:], infos, strict=True):
            yield Entry(time, topic, replace(info, header=images[0].header))
        for topic, image in zip(topics[:2], images, strict=True):
            yield Entry(time, topic, image)
    if start is None:
        raise InputError("there is no usable frame to write")
    yield from truth_entries(sequence.ground_truth, start, time)


def _topics(rig: Rig, compressed: bool) -> list[str]:
    """A topic's name says whether its images are rectified, where that makes a difference."""
    topics = [f"/{name}" for name in (RGBD if rig.right is None else STEREO)]
    if rig.right is not None and not rig.rectified:
        topics = [topic.replace("image_rect", "image_raw") for topic in topics]
    elif rig.right is None and rig.rectified:
        topics[0] += "_rect"
    if compressed:
        topics[0] += "/compressed"
        topics[1] += "/compressedDepth" if rig.right is None else "/compressed"
    return topics


def _aids(stamp: int, aids: Aids, base_T_camera: Floats | None) -> Iterator[tuple[str, Any]]:
    if aids.odometry is not None and base_T_camera is not None:
        pose = se3.compose(aids.odometry, se3.inverse(base_T_camera))
        odometry = BAG_ENCODER.event(Keyframe(stamp, pose))
        yield "/odom", replace(odometry, child_frame_id=_FRAMES.base_frame)
        yield "/tf", _transform(stamp, _FRAMES.odom_frame, _FRAMES.base_frame, pose)
    if aids.turn_rate is not None or aids.up is not None:
        fields = {}
        for name, kind, values in (
            ("orientation", "Quaternion", None),
            ("angular_velocity", "Vector3", aids.turn_rate),
            ("linear_acceleration", "Vector3", None if aids.up is None else GRAVITY * aids.up),
        ):
            zeros = np.zeros(4 if kind == "Quaternion" else 3)
            fields[name] = BAG_ENCODER.geometry(kind, zeros if values is None else values)
            fields[f"{name}_covariance"] = np.eye(1, 9)[0] * -int(values is None)  # -1: none.
        header = BAG_ENCODER.header(stamp, BAG_ENCODER.camera_frame)
        yield "/imu", BAG_ENCODER.make(IMU, header=header, **fields)


def _transform(stamp: int, parent: str, child: str, pose: Floats) -> Any:
    make, geometry = BAG_ENCODER.make, BAG_ENCODER.geometry
    parts = {
        "translation": geometry("Vector3", pose[:3]),
        "rotation": geometry("Quaternion", pose[3:]),
    }
    stamped = make(
        "geometry_msgs/msg/TransformStamped",
        header=BAG_ENCODER.header(stamp, parent),
        child_frame_id=child,
        transform=make("geometry_msgs/msg/Transform", **parts),
    )
    return make(TF, transforms=[stamped])
