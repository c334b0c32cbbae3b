"""Bags of a camera's images, with the robot's tf, odometry and IMU if they are there."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from rosbags.rosbag2 import Reader

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.aiding import Aider, RobotSettings
from ros2_gbp_slam.formats.bag import read_truth
from ros2_gbp_slam.formats.bag_files import describe_topics, messages, open_bag, topic_types
from ros2_gbp_slam.formats.camera_topics import (
    IMAGES,
    INFO,
    RGBD,
    STEREO,
    TF,
    Remapping,
    check_remapping,
    find_aids,
    find_camera_topics,
)
from ros2_gbp_slam.formats.images import (
    calibration_key,
    decode_frame,
    decode_rig,
    registration_doubt,
)
from ros2_gbp_slam.formats.messages import decode_stamp
from ros2_gbp_slam.formats.pairing import MOST_WAITING, ImageSettings, Pairer
from ros2_gbp_slam.formats.recording import ImageSequence, OnReject, refuse
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.frontend.aids import Aids
from ros2_gbp_slam.frontend.frames import Frame, Rig
from ros2_gbp_slam.geometry.matrices import Floats

_LOOKAHEAD = SECOND // 4  # A frame waits this long for the odometry that surrounds it.


def bag_topics(reader: Reader, given: Remapping | None = None) -> Remapping:
    """The bag's topic for each of the node's inputs that it has, `given` ones included."""
    types, given = topic_types(reader), given or {}
    try:
        check_remapping(given, types)
    except InputError as error:
        raise InputError(f"{reader.path}: {error}") from error
    firsts = {}
    for topic in (topic for topic, kind in types.items() if kind in (*IMAGES, INFO)):
        for _, _, message in messages(reader, [topic], lambda _: None):
            firsts[topic] = message
            break
    try:
        found = find_camera_topics(firsts, given)
    except InputError as error:
        raise InputError(f"{reader.path}: {error}; it has {describe_topics(reader)}") from error
    for name in "odom", "imu":
        if len(candidates := find_aids(types, name)) == 1:
            found[name] = candidates[0]
    return found | given


def read_image_bag(
    path: Path | str,
    on_reject: OnReject | None = None,
    settings: ImageSettings = ImageSettings(),
    robot: RobotSettings = RobotSettings(),
    topics: Remapping | None = None,
) -> ImageSequence:
    """Read up to the first frame now, and each of the others when it is reached.

    A bad message goes to `on_reject` and is skipped; without `on_reject` it raises InputError.
    """
    with ExitStack() as stack:
        reader = stack.enter_context(open_bag(Path(path)))
        topics, on_reject = bag_topics(reader, topics), on_reject or refuse
        playback = _Playback(reader, topics, settings, robot, on_reject)
        truth = read_truth(reader, next(iter(topics.values())), on_reject)
        frames = playback.frames(stack.pop_all())
    first = next(frames, None)
    return ImageSequence(
        playback.rig,
        chain([first], frames) if first else [],
        playback.frame_count,
        truth,
        base_T_camera=playback.base_T_camera,
        aids=lambda _: playback.aids,
        topics=topics,
    )


class _Playback:
    """Treats the messages as the node does."""

    def __init__(
        self,
        reader: Reader,
        topics: Remapping,
        settings: ImageSettings,
        robot: RobotSettings,
        on_reject: OnReject,
    ) -> None:
        self._reader, self._topics, self._on_reject = reader, topics, on_reject
        self._depth_scale, self._reported = settings.depth_scale, set[str]()
        is_stereo = STEREO[0] in topics
        names = [topics[name] for name in (STEREO if is_stereo else RGBD)]
        self._images, self._infos = names[:2], names[2:]
        self._calibrations: dict[str, object] = {}
        self.frame_count: int = reader.topics[names[0]].msgcount
        self.rig = self._first_rig(settings.is_rectified(names[0]))
        self._pairer = Pairer[Any](settings, is_stereo, self._reject)
        self._aider = Aider(robot, lambda topic, text: self._report_once(f"{topic}: {text}"))
        self.aids = Aids()  # Of the frame that was given last.
        self.base_T_camera: Floats | None = None

        types = topic_types(reader)
        for name in ("odom", "imu"):
            if name not in topics and len(found := find_aids(types, name)) > 1:
                self._reject(f"none of {', '.join(found)} is used: choose with --topic {name}=")
        self._moving, fixed = (self._tf_topics(types, name) for name in ("/tf", "/tf_static"))
        for _, _, message in messages(reader, fixed, on_reject):  # It is often recorded late.
            self._add_transforms(message, static=True)

    def frames(self, resources: ExitStack) -> Iterator[Frame]:
        with resources:
            for image, partner in self._pairs():
                try:
                    frame = decode_frame(self.rig, image, partner, self._depth_scale)
                except InputError as error:
                    self._reject(str(error))
                    continue
                if self.rig.right is None and (doubt := registration_doubt(image, partner)):
                    self._report_once(doubt)
                self._look_around(image.header.frame_id, frame.stamp)
                yield frame

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        waiting: deque[tuple[int, tuple[Any, Any]]] = deque()
        wanted = [*self._topics.values(), *self._moving]
        for topic, time, message in messages(self._reader, wanted, self._on_reject):
            if topic in self._images:
                side, stamp = self._images.index(topic), decode_stamp(message.header)
                waiting.extend((time, pair) for pair in self._pairer.put(side, stamp, message))
            else:
                self._add_other(topic, message)
            while waiting and (waiting[0][0] + _LOOKAHEAD < time or len(waiting) > MOST_WAITING):
                yield waiting.popleft()[1]
        yield from (pair for _, pair in waiting)
        yield from self._pairer.flush()

    def _add_other(self, topic: str, message: Any) -> None:
        if topic in self._moving:
            self._add_transforms(message, static=False)
        elif topic not in self._infos:
            add = (
                self._aider.add_imu
                if topic == self._topics.get("imu")
                else self._aider.add_odometry
            )
            try:
                add(message)
            except InputError as error:
                self._report_once(f"{topic}: {error}")
        elif message.k[0] and calibration_key(message) != self._calibrations[topic]:
            self._report_once(f"{topic} changes; its first valid calibration is used throughout")

    def _add_transforms(self, message: Any, static: bool) -> None:
        for transform in message.transforms:
            try:
                self._aider.tf.add(transform, static)
            except InputError as error:
                self._report_once(f"tf: {error}")

    def _look_around(self, frame_id: str, stamp: int) -> None:
        try:
            around = self._aider.around(frame_id, stamp)
        except InputError as error:
            self.aids = Aids()
            self._report_once(str(error))
        else:
            self.aids = around.aids
            if around.mounting.is_on_robot:
                self.base_T_camera = around.mounting.base_T_camera

    def _first_rig(self, rectified: bool) -> Rig:
        """A driver may send zeros until it has read its calibration."""
        fault = InputError("no camera_info can be read")
        latest: dict[str, Any] = {}
        for topic, _, info in messages(self._reader, self._infos, self._on_reject):
            latest[topic], self._calibrations[topic] = info, calibration_key(info)
            if latest.keys() >= set(self._infos):
                try:
                    return decode_rig([latest[each] for each in self._infos], rectified)
                except InputError as error:
                    fault = error
        raise InputError(f"{self._reader.path}: {fault}")

    def _tf_topics(self, types: dict[str, str], name: str) -> list[str]:
        """The global one, and that of the camera's robot."""
        found = [topic for topic, kind in types.items() if kind == TF and topic.endswith(name)]
        return [t for t in found if self._images[0].startswith(t.removesuffix(name) + "/")]

    def _report_once(self, cause: str) -> None:
        if (kind := re.sub(r"[\d.]+", "", cause)) not in self._reported:
            self._reported.add(kind)
            self._reject(cause)

    def _reject(self, cause: str) -> None:
        self._on_reject(InputError(f"{self._reader.path}: {cause}"))
