"""What must be settled before rclpy is imported."""

import os
from importlib.util import find_spec
from pathlib import Path

from ros2_gbp_slam.errors import InputError

_OTHER_NETWORK_SETTINGS = (
    "FASTDDS_BUILTIN_TRANSPORTS",
    "FASTDDS_ENVIRONMENT_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "ROS2_EASY_MODE",
    "ROS_DISCOVERY_SERVER",
    "ROS_STATIC_PEERS",
    "ROS_SUPER_CLIENT",
)


def require_rclpy() -> None:
    """Say how to get rclpy, if it is missing."""
    if find_spec("rclpy") is None:
        raise InputError("rclpy is missing: source a ROS 2 install, or see docs/install.md")


def keep_to_localhost() -> None:
    """Confine DDS to loopback, in this process and its children, whatever the user has set."""
    for name in _OTHER_NETWORK_SETTINGS:
        os.environ.pop(name, None)
    is_fastdds_2 = os.environ.get("ROS_DISTRO") in ("humble", "iron", "jazzy")
    profile = f"{'FASTRTPS' if is_fastdds_2 else 'FASTDDS'}_DEFAULT_PROFILES_FILE"
    os.environ[profile] = str(Path(__file__).with_name("localhost.xml"))
    os.environ["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"  # The one that reads the profile.
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":  # It predates the discovery range.
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
