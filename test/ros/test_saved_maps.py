"""Map today, restart, and go on tomorrow."""

import numpy as np
import pytest

pytest.importorskip("tf2_msgs")

from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid
from ros.node_here import QUICK, node_here, set_parameter
from ros.robot_here import PATIENT, filmed, pose_of, robot_here
from std_srvs.srv import Trigger

from ros2_gbp_slam import InputError, read_map
from ros2_gbp_slam.ros.client import run_node
from ros2_gbp_slam.ros.messages import ENCODER


def keyframes_in(file):
    return len(read_map(file).tables["keyframes"])


def serve(client, name):
    reply = client.call(Trigger, name)
    assert reply.success, reply.message
    return reply.message


@pytest.fixture(scope="module")
def yesterday(tmp_path_factory):
    """The bytes of a map that was saved at shutdown."""
    file = tmp_path_factory.mktemp("maps") / "house.gbp"
    with robot_here({"map_file_name": file}, wheels=["tf"]) as robot:
        robot.drive(range(25))
        robot.settle()
        assert not file.exists()
    assert file.with_name("house_grid.yaml").exists() and file.with_name("house_grid.pgm").exists()
    return file.read_bytes()


@pytest.fixture
def house(yesterday, tmp_path):
    (file := tmp_path / "house.gbp").write_bytes(yesterday)
    return file


def send_in_the_dark(robot, index):
    robot.send(index, robot.messages(index, image=0 * filmed().frames[index].image))


def test_a_restarted_robot_shows_its_map_but_assumes_no_pose(house, yesterday):
    with robot_here({"map_file_name": house, "mode": "localization"}, wheels=["tf"]) as robot:
        assert 100 in robot.client.latched(OccupancyGrid, "map").data
        assert len(robot.client.trajectory().stamps) == keyframes_in(house)
        robot.odometry[:, :2] += 7.0  # Odometry starts afresh each day.
        send_in_the_dark(robot, 9)
        robot.wait_for_count("frames", 1)
        robot.wait_for("not localised")
        assert robot.poses == robot.heard("odom") == []
        assert robot.error(range(10, 35)) < 0.1
        assert robot.heard("odom") and robot.client.counts["keyframes"] == keyframes_in(house)
    assert house.read_bytes() == yesterday


def test_initialpose_places_a_robot_that_sees_nothing(house):
    with robot_here({"map_file_name": house, "mode": "localization"}, wheels=["tf"]) as robot:
        hints = robot.client.node.create_publisher(PoseWithCovarianceStamped, "initialpose", 1)
        robot.client.wait_until(hints.get_subscription_count, "subscribe")
        send_in_the_dark(robot, 9)
        robot.wait_for_count("frames", 1)
        located = ENCODER.pose_with_covariance(robot.truth[10] + [0.3, 0, 0, 0, 0, 0, 0], None)
        for count, frame in enumerate(["odom", "map"], 1):
            hints.publish(PoseWithCovarianceStamped(header=ENCODER.header(0, frame), pose=located))
            robot.wait_for_count("received_initialpose", count)
        robot.wait_for("its frame must be map")

        def dark(index):
            return robot.messages(index, image=0 * filmed().frames[index].image)

        assert robot.error(range(10, 13), dark) == pytest.approx(0.3, abs=0.05)
        assert robot.error(range(13, 16)) < 0.05


def test_mapping_goes_on_after_a_switch_of_mode_and_is_saved_as_it_goes(house):
    before = keyframes_in(house)
    with robot_here({"map_file_name": house, "mode": "localization", "save_period": 0.1}) as robot:
        robot.drive(range(15, 20))
        serve(robot.client, "set_mode_mapping")
        assert robot.error(range(20, 45)) < 0.1
        robot.client.wait_until(lambda: keyframes_in(house) > before, "save", 30)


def test_no_reset_or_new_name_makes_a_save_replace_another_map(house, yesterday, tmp_path):
    with robot_here({"map_file_name": house, "save_period": 0.05}) as robot:
        client = robot.client
        serve(client, "reset")
        assert client.call(Trigger, "save_map").message == "there is no map yet"
        robot.drive(range(30, 36))
        robot.settle()
        count = client.counts["keyframes"]
        assert f"{keyframes_in(house)} keyframes" in serve(client, "load_map")
        (unnamed,) = (tmp_path / "ros/ros2_gbp_slam").glob("*.gbp")
        assert keyframes_in(unnamed) == count

        assert set_parameter(client, "map_file_name", str(tmp_path / "copy.gbp")).successful
        assert "copy.gbp" in serve(client, "save_map")
        assert keyframes_in(tmp_path / "copy.gbp") == keyframes_in(house)
    assert house.read_bytes() == yesterday


def test_going_back_to_the_saved_map_keeps_what_came_after(house, yesterday, tmp_path):
    with robot_here({"map_file_name": house}) as robot:
        robot.drive(range(20, 45))
        robot.settle()
        count = robot.client.counts["keyframes"]
        serve(robot.client, "load_map")
    (later,) = (tmp_path / "ros/ros2_gbp_slam").glob("*.gbp")
    assert keyframes_in(later) == count > keyframes_in(house) and house.read_bytes() == yesterday


def test_a_periodic_save_writes_the_grid_and_a_full_disk_is_only_reported(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with robot_here(
        {"map_file_name": tmp_path / "a.gbp", "save_period": 0.1}, wheels=["tf"]
    ) as robot:
        robot.drive(range(8))
        robot.client.wait_until((tmp_path / "a_grid.pgm").exists, "save the grid")
        monkeypatch.setattr("pathlib.Path.write_bytes", full)
        message = robot.client.call(Trigger, "save_map").message
        assert "not its grid: cannot write" in message and "No space" in message
        assert robot.error(range(8, 12)) < 0.05


@pytest.mark.parametrize("service", ["reset", "load_map"])
def test_visual_odometry_does_not_jump_when_the_map_is_replaced(house, service):
    with robot_here({"map_file_name": house, "publish_odometry": True}) as robot:
        robot.drive(range(15))
        serve(robot.client, service)
        robot.drive(range(15, 18))
        robot.client.wait_until(lambda: len(robot.heard("base_link")) == 18, "broadcast")
    positions = np.array([pose_of(each)[:3] for each in robot.heard("base_link")])
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).max() < 0.2 < np.ptp(positions[:, 0])


def test_a_bad_file_is_named_and_kept_and_so_is_the_live_map(house, yesterday):
    house.write_bytes(yesterday[:1000])
    with pytest.raises(InputError, match="truncated"), node_here({"map_file_name": house}):
        pass
    with pytest.raises(InputError, match="set map_file_name"), node_here({"mode": "localization"}):
        pass
    with robot_here() as robot:
        robot.drive(range(3))
        assert set_parameter(robot.client, "map_file_name", str(house)).successful
        for service in "load_map", "save_map":
            reply = robot.client.call(Trigger, service)
            assert not reply.success and "truncated" in reply.message
        assert robot.error(range(3, 6)) < 0.05
    assert house.read_bytes() == yesterday[:1000]


def test_a_front_ends_map_is_saved_on_a_signal_and_loaded_again(drive, house, tmp_path):
    parameters = QUICK | {"map_file_name": tmp_path / "drive.gbp"}
    with run_node(parameters) as client:
        client.connect()
        for event in drive.events:
            client.send(event)
        client.wait_until(client.is_settled, "settle")
        path = client.trajectory()
    with node_here(PATIENT | parameters) as client:
        np.testing.assert_array_equal(client.trajectory().poses, path.poses)
        assert set_parameter(client, "map_file_name", str(house)).successful
        assert "made from images" in client.call(Trigger, "load_map").message
