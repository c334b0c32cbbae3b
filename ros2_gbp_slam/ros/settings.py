"""The node's own settings, and the list of all its parameters."""

from dataclasses import dataclass

from ros2_gbp_slam.config import Config, check_settings, setting
from ros2_gbp_slam.dense_maps import DenseSettings
from ros2_gbp_slam.formats.aiding import RobotSettings
from ros2_gbp_slam.formats.pairing import ImageSettings
from ros2_gbp_slam.formats.sequencer import QueueSettings
from ros2_gbp_slam.frontend.settings import TrackingConfig


@dataclass(frozen=True)
class NodeSettings:
    """What the node listens to and offers."""

    input: str = setting(
        "auto",
        "What to map from. auto: whichever comes first.",
        choices=("auto", "rgbd", "stereo", "keyframes"),
    )
    image_transport: str = setting(
        "auto",
        "Of colour and stereo images. auto: raw, if it is published.",
        choices=("auto", "raw", "compressed"),
    )
    depth_transport: str = setting(
        "auto", "Of depth images, likewise.", choices=("auto", "raw", "compressedDepth")
    )
    readout: float = setting(
        -1.0, "Seconds from an image's first row to its last. -1 to estimate it.", -1.0, 0.1
    )
    publish_odometry: bool = setting(
        False, "Whether to broadcast odom to base by visual odometry, for a robot that has none."
    )
    transform_publish_period: float = setting(
        0.02, "Seconds between broadcasts of map to odom. 0 for none.", 0.0, 60.0
    )
    round_period: float = setting(
        0.05, "Seconds between rounds of GBP while no input waits.", 0.001, 1.0
    )
    use_lifecycle_manager: bool = setting(
        False, "Whether to wait for a manager's transitions, and keep a bond with it."
    )

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True)
class LiveSettings:
    """What may change while the node runs. Periods are in wall time."""

    mode: str = setting(
        "mapping",
        "In localization the map neither grows nor moves, and its file is left alone.",
        choices=("mapping", "localization"),
    )
    map_file_name: str = setting(
        "", "The map to continue, or to create. Without one, each run saves its own under ~/.ros."
    )
    save_period: float = setting(
        60.0,
        "Seconds between saves of a map that has changed. 0 to save only on request.",
        0.0,
        1e6,
    )
    max_frame_delay: float = setting(
        0.15, "Seconds that a frame may wait before the node skips to the newest.", 0.0, 3600.0
    )
    round_budget: float = setting(0.02, "Seconds that a round of GBP may take.", 0.0001, 1.0)
    map_publish_period: float = setting(
        0.5, "Least seconds between two publications of the maps.", 0.01, 3600.0
    )
    max_path_poses: int = setting(
        5000, "Most keyframes in the path and the graph. More are thinned evenly.", 2, 1_000_000
    )
    max_landmarks: int = setting(
        200_000, "Most landmarks in landmark_map. More are thinned evenly.", 2, 100_000_000
    )
    transform_tolerance: float = setting(
        0.2, "Seconds by which map to odom is post-dated.", 0.0, 60.0
    )

    def __post_init__(self) -> None:
        check_settings(self)

    @property
    def is_localising(self) -> bool:
        return self.mode == "localization"


SECTIONS: dict[str, type] = {
    "Changed at any time": LiveSettings,
    "The node": NodeSettings,
    "Frames and odometry": RobotSettings,
    "Images": ImageSettings,
    "Tracking": TrackingConfig,
    "The cloud and the grid": DenseSettings,
    "The back end": Config,
    "Queues of another front end's topics": QueueSettings,
}
