"""The front end's settings."""

from dataclasses import dataclass

from ros2_gbp_slam.config import check_settings, setting


@dataclass(frozen=True)
class TrackingConfig:
    """Settings of `VisualSlam`. The defaults serve RGB-D and stereo cameras."""

    features: int = setting(300, "Cells of the image in which to keep a landmark.", 50, 5000)
    least_inliers: int = setting(15, "Landmarks that must agree on a pose.", 6, 1000)
    keyframe_distance: float = setting(
        0.1, "Distance between keyframes, as a share of the scene's depth.", 0.01, 1.0
    )
    keyframe_angle: float = setting(10.0, "Turn between keyframes, in degrees.", 1.0, 45.0)
    greatest_depth: float = setting(
        10.0, "An RGB-D camera's depths beyond this are ignored, in metres.", 0.1, 1000.0
    )
    disparity_sigma: float = setting(
        0.5, "Noise of a stereo disparity, as a share of a pixel position's.", 0.01, 100.0
    )
    patience: int = setting(
        3, "Usable frames to stay lost for, before a new component starts.", 0, 1_000_000_000
    )
    close_loops: bool = setting(True, "Whether to look for loops.")
    odometry_noise: float = setting(
        0.03, "Least error of wheel odometry after 1 m or 1 rad, as a share of it.", 1e-4, 1.0
    )
    two_d_mode: bool = setting(False, "Whether the robot's base stays level on one floor.")

    def __post_init__(self) -> None:
        check_settings(self)
