"""The lifecycle, its bond, services and live parameters."""

import threading

import numpy as np
import pytest

pytest.importorskip("tf2_msgs")
pytest.importorskip("bond")

from bond.msg import Status
from hypothesis import given, settings
from hypothesis import strategies as st
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from nav_msgs.msg import OccupancyGrid, Odometry
from ros.node_here import node_here, set_parameter
from ros.robot_here import PATIENT, Robot, filmed, robot_here, transform
from sensor_msgs.msg import Imu
from std_srvs.srv import Trigger

from ros2_gbp_slam.formats.messages import decode_pose, decode_stamp
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.simulation.stages import BASE_T_CAMERA


def change(client, *labels):
    for label in labels:
        assert client.call(ChangeState, "change_state", transition=Transition(label=label)).success


def state(client):
    return client.call(GetState, "get_state").current_state.label


def test_a_managed_node_follows_its_manager_and_keeps_a_bond():
    with node_here(PATIENT | {"use_lifecycle_manager": True}) as client:
        assert state(client) == "unconfigured"
        for _ in range(2):
            assert set_parameter(client, "features", 200).successful
            change(client, "configure")
            beats = client.listen(Status, "bond")
            client.wait_until(lambda: client.state == "inactive", "say so")
            assert beats == []
            change(client, "activate")
            robot = Robot(client, filmed(), BASE_T_CAMERA, ())
            robot.connect()
            assert robot.error(range(3)) < 0.05
            client.wait_until(lambda beats=beats: len(beats) > 2, "beat")
            assert {(beat.id, beat.active) for beat in beats} == {("slam", True)}

            change(client, "deactivate")
            client.wait_until(lambda beats=beats: not beats[-1].active, "end the bond")
            robot.send(3)
            robot.wait_for_count("received_depth/image", 4)
            assert client.counts["frames"] == 3
            change(client, "cleanup")
            assert client.node.count_publishers("pose") == 0
            for publisher in robot.camera.images + robot.camera.infos:
                client.node.destroy_publisher(publisher)
        change(client, "shutdown")
        assert state(client) == "finalized"


def test_pause_resume_and_reset():
    with robot_here() as robot:
        client = robot.client
        assert state(client) == "active"
        robot.drive(range(10))
        assert client.call(Trigger, "pause").success
        robot.send(10)
        robot.wait_for_count("received_depth/image", 11)
        assert (client.state, client.counts["frames"]) == ("paused", 10)
        assert client.call(Trigger, "resume").success
        assert robot.error(range(11, 14)) < 0.05

        assert client.call(Trigger, "reset").success
        client.wait_until(lambda: client.counts["keyframes"] == 0 and client.is_settled(), "reset")
        assert len(client.trajectory().stamps) == 0
        assert set(client.latched(OccupancyGrid, "map").data) == {-1}
        np.testing.assert_allclose(robot.drive([14])[0], [0, 0, 0, 0, 0, 0, 1], atol=1e-6)


def test_parameters_are_checked_and_only_some_change_live():
    with robot_here() as robot:
        client = robot.client
        assert "unconfigured" in set_parameter(client, "huber", 5.0).reason
        assert "optical, body" in set_parameter(client, "camera_axes", "fly").reason
        assert not set_parameter(client, "transform_tolerance", -1).successful
        assert not set_parameter(client, "transform_tolerance", float("nan")).successful
        assert set_parameter(client, "transform_tolerance", 3).successful
        robot.drive([0])
        client.wait_until(lambda: robot.heard("odom"), "broadcast")
        assert decode_stamp(robot.heard("odom")[0].header) == robot.stamp(0) + 3 * SECOND


NUMBERS = st.sampled_from([0.0, 1.0, -3.0, 1e9, 1e300, np.nan, np.inf])
JUMPS = st.sampled_from([0, 1, -1, SECOND // 5, -3 * SECOND, 1000 * SECOND])
NAMES = st.sampled_from(["", "odom", "base_link", "camera_optical", "imu_link", "map"])
ACTS = st.one_of(
    st.tuples(st.just("frame"), st.integers(0, 49), JUMPS),
    st.tuples(st.just("wheels"), st.integers(0, 6), NUMBERS),
    st.tuples(st.just("imu"), NAMES, NUMBERS),
    st.tuples(st.just("tf"), st.tuples(NAMES, NAMES), NUMBERS),
    st.tuples(st.just("service"), st.sampled_from(["reset", "pause", "resume"]), st.none()),
)


def test_no_sequence_of_messages_ends_the_node_or_gives_a_pose_that_is_not_finite():
    with robot_here(wheels=["topic"]) as robot:
        client, index = robot.client, 0
        imu = client.node.create_publisher(Imu, "imu", 100)
        robot.delay = 10_000 * SECOND

        @settings(max_examples=25, deadline=None, derandomize=True, database=None)
        @given(st.lists(ACTS, min_size=6, max_size=12))
        def act_out(acts):
            nonlocal index
            for act, which, value in acts:
                if act == "frame":
                    index, robot.delay = which, max(robot.delay + value, 0)
                elif act == "wheels":
                    robot.odometry[min(index + 1, 49), which] = value
                elif act == "imu":
                    reading = ENCODER.geometry("Vector3", [value, 0, 9.8])
                    header = ENCODER.header(robot.stamp(index), which)
                    imu.publish(
                        Imu(header=header, angular_velocity=reading, linear_acceleration=reading)
                    )
                elif act == "tf":
                    robot.tf.publish(
                        transform(robot.stamp(index), *which, [value, 0, 0, 0, 0, 0, 1])
                    )
                else:
                    assert client.call(Trigger, which).success
                index = min(index + 1, 49)
                robot.send(index)
            assert client.call(Trigger, "resume").success
            client.wait_until(lambda: not client.slam.pipeline.mapper.status().queued, "go on")

        act_out()
        robot.settle()
    assert len(robot.poses) > 20
    for each in robot.poses:
        assert np.isfinite([*decode_pose(each.pose.pose), *each.pose.covariance]).all()


def test_a_cleanup_answers_the_service_call_that_it_overtakes():
    with node_here(PATIENT) as client:
        saver, held = client.node.create_client(Trigger, "slam/save_map"), threading.Event()
        client.wait_until(saver.service_is_ready, "offer it")
        change(client, "deactivate")
        files = client.slam.pipeline.files

        def hold():
            held.set()
            with files._changed:
                files._changed.wait_for(lambda: files._stopping)

        files.call(hold)
        held.wait()
        reply = saver.call_async(Trigger.Request())
        client.wait_until(lambda: files._favours, "take the call")
        change(client, "cleanup")
        client.wait_until(reply.done, "answer", 20)
        assert "thread has ended" in reply.result().message
        assert client.call(Trigger, "reset").message == "the node is not configured"


def test_a_stray_loop_message_does_not_turn_the_camera_off():
    with robot_here() as robot:
        loops = robot.client.node.create_publisher(Odometry, "loop", 1)
        robot.client.wait_until(loops.get_subscription_count, "subscribe")
        loops.publish(Odometry())
        robot.wait_for("rejected")
        assert robot.error(range(3)) < 0.05
