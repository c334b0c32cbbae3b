"""Recordings driven through the real node, in another process, on localhost only."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.formats.messages import decode_pose, decode_stamp
from ros2_gbp_slam.formats.recording import ImageSequence, Recording, Trajectory
from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Keyframe, Loop
from ros2_gbp_slam.ros.context import keep_to_localhost, require_rclpy

if TYPE_CHECKING:
    from ros2_gbp_slam.ros.client import ParentClient

Progress = Callable[[int, int], None]
Note = Callable[[str], None]

FRAMES_AHEAD = 2  # Of the node: it tracks one while the next is rendered.


class DemoResult(NamedTuple):
    """What the node published of a drive."""

    stamps: Ints
    before: Floats  # map_T_camera with no loop closed
    after: Floats
    points: Floats


class Tour(NamedTuple):
    """What became of a camera's frames, in the first one's optical frame."""

    live: Trajectory  # As they were first published.
    final: Trajectory
    points: Floats
    colours: NDArray[np.uint8]  # Red, green, blue.
    tracks: NDArray[np.uint8]  # One debug image, BGR.
    first_loop: int | None  # When it closed.
    counts: Mapping[str, float]


def run_through_node(
    recording: Recording, progress: Progress = lambda *_: None, note: Note = lambda _: None
) -> DemoResult:
    """Send the drive and read the path; then send its loops and read the path again.

    `progress(done, total)` counts keyframes, and `note` gets what the node has to say.
    """
    events = list(recording.events)
    drive = [event for event in events if not isinstance(event, Loop)]
    loops = [event for event in events if isinstance(event, Loop)]
    total = sum(isinstance(event, Keyframe) for event in drive)
    with _local_node({"input": "keyframes", "max_path_poses": max(total, 2)}, note) as client:

        def is_settled() -> bool:
            progress(int(client.counts.get("keyframes", 0)), total)
            return client.is_settled()

        client.connect()
        paths = []
        for part in (drive, loops):
            for event in part:
                client.send(event)
            client.wait_until(is_settled, "settle")
            paths.append(client.trajectory())
        before, after = paths
        return DemoResult(after.stamps, before.poses, after.poses, client.landmarks()[1])


def track_through_node(
    sequence: ImageSequence, progress: Progress = lambda *_: None, note: Note = lambda _: None
) -> Tour:
    """Publish the images as a driver would, as fast as the node takes them."""
    parameters = {"use_sim_time": True, "base_frame": "''", "max_frame_delay": 3600}
    with _local_node(parameters, note) as client:
        from ros2_gbp_slam.ros.driver import CameraDriver
        from ros2_gbp_slam.ros.messages import ENCODER, message_class

        clock_type = message_class("rosgraph_msgs/msg/Clock")
        clock = client.node.create_publisher(clock_type, "clock", 1)
        camera = CameraDriver(client.node, sequence.rig)
        client.wait_until(lambda: camera.is_heard and client.counts, "subscribe")
        poses = client.listen(message_class("geometry_msgs/msg/PoseWithCovarianceStamped"), "pose")
        images = client.listen(message_class("sensor_msgs/msg/Image"), "debug_image", most=1)
        tracks, sent = None, 0

        def has_caught_up(ahead: int = FRAMES_AHEAD) -> bool:
            counted = client.counts["frames"] + client.counts["rejected"]
            return max(len(poses), counted) >= sent - ahead

        for sent, frame in enumerate(sequence.frames, 1):
            clock.publish(clock_type(clock=ENCODER.time(frame.stamp)))
            camera.publish(camera.encode(frame))
            client.wait_until(has_caught_up, "track")
            progress(sent, sequence.frame_count)
            if images and (tracks is None or sent <= sequence.frame_count // 5):
                tracks = np.reshape(images[0].data, (images[0].height, images[0].width, 3))
        client.wait_until(lambda: client.counts["frames"] >= sent and client.is_settled(), "settle")
        final, (points, colours) = client.trajectory(), client.dense_cloud()
        graph = client.latched(message_class("visualization_msgs/msg/MarkerArray"), "graph")

    assert tracks is not None
    ends = [[p.x, p.y, p.z] for each in graph.markers if each.ns == "loops" for p in each.points]
    stamps = [int(final.stamps[abs(final.poses[:, :3] - end).sum(axis=1).argmin()]) for end in ends]
    first_loop = min(map(max, stamps[::2], stamps[1::2]), default=None)
    published = {decode_stamp(each.header): decode_pose(each.pose.pose) for each in poses}
    live = np.array([published[stamp] for stamp in final.stamps.tolist()])
    return Tour(
        Trajectory(final.stamps, _optical(live)),
        Trajectory(final.stamps, _optical(final.poses)),
        se3.transform_points(se3.inverse(BODY_T_OPTICAL), points),
        colours,
        tracks,
        first_loop,
        client.counts,
    )


def _optical(map_T_base: Floats) -> Floats:
    return np.asarray(se3.between(BODY_T_OPTICAL, se3.compose(map_T_base, BODY_T_OPTICAL)))


@contextmanager
def _local_node(parameters: dict[str, Any], note: Note) -> Iterator["ParentClient"]:
    """Without tf, so that a machine with no ROS needs no compiler either."""
    require_rclpy()
    keep_to_localhost()
    from ros2_gbp_slam.ros.client import run_node

    with run_node(parameters | {"transform_publish_period": 0, "save_period": 0}) as client:
        client.forward_log(lambda line: note(f"node: {line}"))
        yield client
