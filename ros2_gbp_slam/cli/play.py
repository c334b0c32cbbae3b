"""`gbp-slam play`: publish a bag where rosbag2 is not installed."""

from pathlib import Path
from typing import Annotated

import typer

from ros2_gbp_slam.cli.options import positive
from ros2_gbp_slam.cli.terminal import note, progress_bar
from ros2_gbp_slam.ros.context import require_rclpy


def play(
    bag: Annotated[Path, typer.Argument(metavar="BAG", help="A ROS 2 bag, mcap or sqlite3.")],
    rate: Annotated[float, typer.Option(callback=positive, help="Times the recorded speed.")] = 1.0,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for a subscriber.")
    ] = 10.0,
) -> None:
    """Publish a bag's messages, and its time on /clock."""
    require_rclpy()
    from ros2_gbp_slam.ros.player import play_bag

    with progress_bar("Playing") as update:
        play_bag(bag, rate, update, wait=wait, note=note)
