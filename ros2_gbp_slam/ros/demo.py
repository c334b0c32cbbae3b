"""A recording driven through the real node, in another process, on localhost only."""

from collections.abc import Callable
from typing import NamedTuple

from ros2_gbp_slam.formats.recording import Recording
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Keyframe, Loop
from ros2_gbp_slam.ros.context import keep_to_localhost, require_rclpy


class DemoResult(NamedTuple):
    """What the node published."""

    stamps: Ints
    before: Floats  # map_T_camera with no loop closed
    after: Floats
    points: Floats


def run_through_node(
    recording: Recording,
    progress: Callable[[int, int], None] | None = None,
    note: Callable[[str], None] | None = None,
) -> DemoResult:
    """Send the drive and read the path; then send its loops and read the path again.

    `progress(done, total)` counts keyframes, and `note` gets what the node has to say.
    """
    require_rclpy()
    keep_to_localhost()
    from ros2_gbp_slam.ros.client import run_node

    events = list(recording.events)
    drive = [event for event in events if not isinstance(event, Loop)]
    loops = [event for event in events if isinstance(event, Loop)]
    total = sum(isinstance(event, Keyframe) for event in drive)
    noted: set[str] = set()

    # Without tf, the demo needs no compiler on a machine that has no ROS.
    with run_node({"transform_publish_period": 0, "max_path_poses": max(total, 2)}) as client:

        def is_settled() -> bool:
            if progress:
                progress(int(client.counts.get("keyframes", 0)), total)
            for line in client.log.splitlines(keepends=True):
                if note and line not in noted and line.endswith("\n"):
                    noted.add(line)
                    note(f"node: {line.rpartition(']: ')[2].strip()}")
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
