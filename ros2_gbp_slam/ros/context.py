"""What must be settled before rclpy is imported."""

import os
from importlib.util import find_spec
from pathlib import Path

from ros2_gbp_slam.errors import InputError

_WAYS_OFF_THE_MACHINE = ("ROS_DISCOVERY_SERVER", "ROS_STATIC_PEERS", "ROS_SUPER_CLIENT")


def require_rclpy() -> None:
    """Say how to get rclpy, if it is missing."""
    if find_spec("rclpy") is None:
        raise InputError("rclpy is missing: source a ROS 2 install, or see docs/install.md")


def keep_to_localhost() -> None:
    """Confine DDS to loopback, in this process and its children, whatever the user has set."""
    for name in _WAYS_OFF_THE_MACHINE:
        os.environ.pop(name, None)
    profile = str(Path(__file__).with_name("localhost.xml"))
    os.environ.update(
        RMW_IMPLEMENTATION="rmw_fastrtps_cpp",  # The one that the profile binds.
        FASTRTPS_DEFAULT_PROFILES_FILE=profile,
        FASTDDS_DEFAULT_PROFILES_FILE=profile,
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
    )
