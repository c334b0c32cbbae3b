"""The node's own settings. With `Config` and `QueueSettings` they are all of its parameters."""

from dataclasses import dataclass

from ros2_gbp_slam.config import check_settings, setting
from ros2_gbp_slam.errors import InputError


@dataclass(frozen=True)
class NodeSettings:
    """Frames, rates and sizes of what the node publishes. Periods are in wall time."""

    map_frame: str = setting("map", "Frame of all that the node publishes.")
    odom_frame: str = setting("odom", "Frame of the front end's keyframe poses.")
    round_period: float = setting(
        0.05, "Seconds between rounds of GBP while no keyframe waits.", 0.001, 1.0
    )
    round_budget: float = setting(0.02, "Seconds that such a round may take.", 0.0001, 1.0)
    map_publish_period: float = setting(
        0.5, "Least seconds between two publications of the path, cloud and graph.", 0.01, 3600.0
    )
    max_path_poses: int = setting(
        5000, "Most keyframes in the path and the graph. More are thinned evenly.", 2, 1_000_000
    )
    max_cloud_points: int = setting(
        200_000, "Most landmarks in the cloud. More are thinned evenly.", 2, 100_000_000
    )
    transform_publish_period: float = setting(
        0.02, "Seconds between broadcasts of map to odom. 0 for no tf at all.", 0.0, 60.0
    )
    transform_tolerance: float = setting(
        0.2, "Seconds by which map to odom is post-dated.", 0.0, 60.0
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if not self.map_frame or self.odom_frame in ("", self.map_frame):
            raise InputError("map_frame and odom_frame must be two different names")
