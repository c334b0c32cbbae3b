"""config/, launch/ and the docs agree with the code."""

import runpy
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts/write_parameters.py"))


def read_config(name):
    return yaml.safe_load((ROOT / "config" / name).read_text("utf-8"))


def test_the_parameter_file_and_table_are_up_to_date():
    for path, text in SCRIPT["files"]().items():
        assert path.read_text("utf-8") == text, "run python scripts/write_parameters.py"


def test_no_two_settings_share_a_name():
    names = [each.name for each in SCRIPT["SETTINGS"]]
    assert len(names) == len(set(names))


def test_the_node_takes_the_parameter_file_and_publishes_what_rviz_shows():
    pytest.importorskip("tf2_msgs")
    from rcl_interfaces.srv import GetParameters
    from rclpy.parameter import parameter_value_to_python
    from ros.node_here import node_here

    defaults = {each.name: each.default for each in SCRIPT["SETTINGS"]}
    assert read_config("slam.yaml")["/**"]["ros__parameters"] == defaults  # As launch reads it.
    rviz = read_config("slam.rviz")["Visualization Manager"]
    displays = [display for display in rviz["Displays"] if "Topic" in display]
    assert len(displays) == 7
    with node_here({}, ["--params-file", str(ROOT / "config/slam.yaml")]) as client:
        reply = client.call(GetParameters, "get_parameters", names=list(defaults))
        values = map(parameter_value_to_python, reply.values)
        assert dict(zip(defaults, values, strict=True)) == defaults

        for display in displays:
            topic = f"{client.node.get_namespace()}/{display['Topic']['Value']}"
            (publisher,) = client.node.get_publishers_info_by_topic(topic)
            shown = display["Class"].partition("/")[2].replace("Map", "OccupancyGrid")
            assert shown in publisher.topic_type
            durability = publisher.qos_profile.durability.name.replace("_", " ").title()
            assert display["Topic"]["Durability Policy"] == durability


@pytest.mark.parametrize("camera", read_config("cameras.yaml"))
def test_a_preset_makes_the_node_wait_for_its_drivers_topics(camera):
    pytest.importorskip("tf2_msgs")
    from ros.node_here import node_here

    preset = read_config("cameras.yaml")[camera]
    remaps = [word for pair in preset["topics"].items() for word in ("-r", ":=".join(pair))]
    with node_here(preset["parameters"], remaps) as client:

        def listens_to_all():
            return {each.topic_name for each in client.slam.subscriptions} >= wanted

        wanted = set(preset["topics"].values())
        client.wait_until(listens_to_all, "subscribe", 20)


def launch_context(**arguments):
    pytest.importorskip("launch_ros", reason="launch_ros has no wheel: it needs a ROS install")
    from launch import LaunchContext

    launch_file, context = runpy.run_path(str(ROOT / "launch/slam.launch.py")), LaunchContext()
    defaults = {name: value for name, value, _ in launch_file["ARGUMENTS"]}
    context.launch_configurations.update(defaults | arguments)
    return launch_file, context


def test_launch_arguments_override_a_preset():
    launch_file, context = launch_context(camera="gazebo", rgb_topic="/eye", use_sim_time="False")
    topics, parameters = launch_file["overrides"](context)
    assert (topics["rgb/image"], topics["depth/image"]) == ("/eye", "/rgbd_camera/depth_image")
    assert (parameters["use_sim_time"], parameters["camera_axes"]) == (False, "body")
    assert len(launch_file["processes"](context)) == 2


@pytest.mark.parametrize(
    ("given", "simulated"), [({}, "false"), ({"camera": "gazebo"}, "true"), ({"bag": "b"}, "true")]
)
def test_nav2_runs_on_the_nodes_time(given, simulated):
    _, context = launch_context(**given)
    del context.launch_configurations["use_sim_time"]
    description = runpy.run_path(str(ROOT / "launch/nav2.launch.py"))[
        "generate_launch_description"
    ]()
    description.entities[0].execute(context)
    assert context.launch_configurations["use_sim_time"] == simulated
