"""config/, launch/ and the docs agree with the code."""

import runpy
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
SCRIPT = runpy.run_path(str(ROOT / "scripts/write_parameters.py"))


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
    rviz = yaml.safe_load((ROOT / "config/slam.rviz").read_text("utf-8"))["Visualization Manager"]
    displays = [display for display in rviz["Displays"] if "Topic" in display]
    assert len(displays) == 4
    with node_here({}, ["--params-file", str(ROOT / "config/slam.yaml")]) as client:
        client.connect()
        service = client.node.create_client(GetParameters, "slam/get_parameters")
        client.wait_until(service.service_is_ready, "offer its parameters", 20)
        reply = service.call_async(GetParameters.Request(names=list(defaults)))
        client.wait_until(reply.done, "tell its parameters", 20)
        values = map(parameter_value_to_python, reply.result().values)
        assert dict(zip(defaults, values, strict=True)) == defaults

        for display in displays:
            topic = f"{client.node.get_namespace()}/{display['Topic']['Value']}"
            (publisher,) = client.node.get_publishers_info_by_topic(topic)
            assert display["Class"].partition("/")[2] in publisher.topic_type
            durability = publisher.qos_profile.durability.name.replace("_", " ").title()
            assert display["Topic"]["Durability Policy"] == durability


@pytest.mark.parametrize(("bag", "count"), [("", 2), ("~/my bag", 3)])
def test_the_launch_file_adds_a_player_for_a_bag(bag, count):
    pytest.importorskip("launch_ros", reason="launch_ros has no wheel: it needs a ROS install")
    from launch import LaunchContext

    launch_file = runpy.run_path(str(ROOT / "launch/slam.launch.py"))
    context = LaunchContext()
    context.launch_configurations.update({name: v for name, v, _ in launch_file["ARGUMENTS"]})
    context.launch_configurations.update(bag=bag, params_file=str(ROOT / "config/slam.yaml"))
    assert len(launch_file["processes"](context)) == count
    assert "~" not in launch_file["path_argument"](context, "bag")
