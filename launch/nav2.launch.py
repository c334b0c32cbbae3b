"""SLAM in place of Nav2's map server and AMCL. It takes all the arguments of slam.launch.py."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription
from launch.substitutions import (
    EqualsSubstitution,
    LaunchConfiguration,
    NotEqualsSubstitution,
    OrSubstitution,
    PathJoinSubstitution,
)
from launch_ros.substitutions import FindPackageShare


def in_nav2(*parts):
    return PathJoinSubstitution([FindPackageShare("nav2_bringup"), *parts])


def generate_launch_description():
    slam = IncludeLaunchDescription(str(Path(__file__).with_name("slam.launch.py")))
    navigation = IncludeLaunchDescription(
        in_nav2("launch", "navigation_launch.py"),
        launch_arguments=[("params_file", LaunchConfiguration("nav2_params_file"))],
    )
    camera, bag = (LaunchConfiguration(name, default="") for name in ("camera", "bag"))
    is_simulated = OrSubstitution(
        EqualsSubstitution(camera, "gazebo"), NotEqualsSubstitution(bag, "")
    )
    return LaunchDescription(
        [
            DeclareLaunchArgument("use_sim_time", default_value=is_simulated),
            DeclareLaunchArgument("two_d_mode", default_value="true"),
            DeclareLaunchArgument(
                "nav2_params_file",
                default_value=in_nav2("params", "nav2_params.yaml"),
                description="Nav2's parameters. Its default ones expect obstacles on scan.",
            ),
            GroupAction([navigation]),  # The group keeps Nav2's params_file from being ours.
            slam,
        ]
    )
