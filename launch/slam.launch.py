"""The SLAM node for a live robot, or with `bag:=PATH` for a bag on simulated time."""

import json
import subprocess
from pathlib import Path

import yaml
from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    LogInfo,
    OpaqueFunction,
    Shutdown,
)
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.substitutions import ExecutableInPackage

PACKAGE = "ros2_gbp_slam"
CONFIG = Path(__file__).parents[1] / "config"
CAMERAS = yaml.safe_load((CONFIG / "cameras.yaml").read_text("utf-8"))
SAVING_TIME = "60"  # Seconds for the last save, before launch follows Ctrl-C with other signals.

TOPICS = {
    "rgb_topic": "rgb/image",
    "depth_topic": "depth/image",
    "camera_info_topic": "rgb/camera_info",
    "left_image_topic": "left/image_rect",
    "right_image_topic": "right/image_rect",
    "left_camera_info_topic": "left/camera_info",
    "right_camera_info_topic": "right/camera_info",
    "odom_topic": "odom",
    "imu_topic": "imu",
}
WORDS = "map_file_name", "mode", "base_frame", "camera_frame", "camera_axes"
SWITCHES = "use_sim_time", "publish_odometry", "two_d_mode", "use_lifecycle_manager"
ARGUMENTS = [
    ("camera", "", f"A driver's topics and settings: {', '.join(CAMERAS)}."),
    ("bag", "", "A bag to play on simulated time. Without it the node serves a live robot."),
    ("rate", "1.0", "How many times as fast as recorded to play the bag."),
    ("rviz", "false", "Whether to open RViz."),
    ("rviz_config", str(CONFIG / "slam.rviz"), "RViz's configuration."),
    ("params_file", str(CONFIG / "slam.yaml"), "The node's parameters."),
    ("namespace", "", "The namespace of the node and its topics."),
    *((name, "", f"Where the input {topic} comes from.") for name, topic in TOPICS.items()),
    *((name, "", "Overrides the node's parameter.") for name in WORDS + SWITCHES),
]


def argument(context, name):
    return LaunchConfiguration(name).perform(context)


def path_argument(context, name):
    """A shell leaves the tilde in `bag:=~/run` alone."""
    text = argument(context, name)
    return text and str(Path(text).expanduser())


def overrides(context):
    """The remappings and the parameters: the camera's preset, then the arguments."""
    if (camera := argument(context, "camera")) and camera not in CAMERAS:
        raise ValueError(f"camera must be one of {', '.join(CAMERAS)}, not {camera!r}")
    preset = CAMERAS.get(camera, {"topics": {}, "parameters": {}})
    given = {
        name: text for name in (*TOPICS, *WORDS, *SWITCHES) if (text := argument(context, name))
    }
    topics = {TOPICS[name]: text for name, text in given.items() if name in TOPICS}
    parameters = {name: text for name, text in given.items() if name in WORDS}
    for name in given.keys() & SWITCHES:
        parameters[name] = IfCondition(given[name]).evaluate(context)
    if argument(context, "bag"):
        parameters["use_sim_time"] = True
    return preset["topics"] | topics, preset["parameters"] | parameters


def bag_topics(context, bag):
    """Asked of the command, because launch may run in a Python that cannot read bags."""
    command = [ExecutableInPackage("gbp-slam", PACKAGE).perform(context), "topics", "--json"]
    found = subprocess.run([*command, "--", bag], capture_output=True, text=True, check=False)
    if found.returncode:
        raise ValueError(found.stderr.strip().removeprefix("error: "))
    return json.loads(found.stdout)


def after_playing(event, context):
    """The map stays up when the bag ends, but a bag that cannot be played ends the launch."""
    if context.is_shutdown:
        return None
    if event.returncode:
        return Shutdown(reason="the bag could not be played")
    return LogInfo(msg="The bag has ended. The map stays published until Ctrl-C.")


def processes(context):
    bag, file = path_argument(context, "bag"), path_argument(context, "params_file")
    if not Path(file).is_file():  # launch_ros would only warn, and run on the defaults.
        raise FileNotFoundError(f"params_file {file} does not exist")
    (topics, parameters), namespace = overrides(context), LaunchConfiguration("namespace")
    if bag and not any("image" in name for name in topics):
        topics = bag_topics(context, bag) | topics
    node = Node(
        package=PACKAGE,
        executable="slam_node",
        namespace=namespace,
        parameters=[file, parameters],
        remappings=list(topics.items()),
        output="screen",
        sigterm_timeout=SAVING_TIME,
        on_exit=Shutdown(reason="the node ended"),
    )
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace,
        arguments=["-d", LaunchConfiguration("rviz_config")],
        parameters=[{"use_sim_time": parameters.get("use_sim_time", False)}],
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    play = [ExecutableInPackage("gbp-slam", PACKAGE), "play", "--rate", LaunchConfiguration("rate")]
    player = ExecuteProcess(
        cmd=[*play, "--wait", "600", "--", bag], output="screen", on_exit=after_playing
    )
    return [node, rviz, player] if bag else [node, rviz]


def generate_launch_description():
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, default, description in ARGUMENTS
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=processes)])
