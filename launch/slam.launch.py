"""The SLAM node for a live robot, or with `bag:=PATH` for a bag on simulated time."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    LogInfo,
    OpaqueFunction,
    Shutdown,
)
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import ExecutableInPackage, FindPackageShare

PACKAGE = "ros2_gbp_slam"


def shipped(name):
    return PathJoinSubstitution([FindPackageShare(PACKAGE), "config", name])


ARGUMENTS = [
    ("bag", "", "A bag to play on simulated time. Without it the node serves a live robot."),
    ("rate", "1.0", "How many times as fast as recorded to play the bag."),
    ("rviz", "false", "Whether to open RViz."),
    ("rviz_config", shipped("slam.rviz"), "RViz's configuration."),
    ("params_file", shipped("slam.yaml"), "The node's parameters."),
    ("namespace", "", "The namespace of the node and its topics."),
    ("use_sim_time", "false", "Whether to follow /clock. A bag turns it on."),
]


def path_argument(context, name):
    """A shell leaves the tilde in `bag:=~/run` alone."""
    text = LaunchConfiguration(name).perform(context)
    return text and str(Path(text).expanduser())


def after_playing(event, context):
    """The map stays up when the bag ends, but a bag that cannot be played ends the launch."""
    if context.is_shutdown:
        return None
    if event.returncode:
        return Shutdown(reason="the bag could not be played")
    return LogInfo(msg="The bag has ended. The map stays published until Ctrl-C.")


def processes(context):
    bag, parameters = path_argument(context, "bag"), path_argument(context, "params_file")
    if not Path(parameters).is_file():  # launch_ros would only warn, and run on the defaults.
        raise FileNotFoundError(f"params_file {parameters} does not exist")
    simulated = bool(bag) or IfCondition(LaunchConfiguration("use_sim_time")).evaluate(context)
    time, namespace = {"use_sim_time": simulated}, LaunchConfiguration("namespace")
    node = Node(
        package=PACKAGE,
        executable="slam_node",
        namespace=namespace,
        parameters=[parameters, time],
        output="screen",
        on_exit=Shutdown(reason="the node ended"),
    )
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace,
        arguments=["-d", LaunchConfiguration("rviz_config")],
        parameters=[time],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    play = [ExecutableInPackage("gbp-slam", PACKAGE), "play", "--rate", LaunchConfiguration("rate")]
    player = ExecuteProcess(
        cmd=[*play, "--wait", "120", "--", bag], output="screen", on_exit=after_playing
    )
    return [node, rviz, player] if bag else [node, rviz]


def generate_launch_description():
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in ARGUMENTS
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=processes)])
