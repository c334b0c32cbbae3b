"""The real node over real DDS, fed by an outside front end."""

import signal
from itertools import pairwise

import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseWithCovarianceStamped
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import qos_profile_sensor_data
from ros.node_here import QUICK, node_here
from rosgraph_msgs.msg import Clock
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo
from visualization_msgs.msg import Marker, MarkerArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import decode_pose, decode_stamp
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Keyframe, Loop, Observations
from ros2_gbp_slam.ros.client import run_node
from ros2_gbp_slam.ros.messages import ENCODER, LATCHED, to_message


def of(kind, recording):
    return [event for event in recording.events if isinstance(event, kind)]


def settle(client, events):
    for event in events:
        client.send(event)
    client.wait_until(client.is_settled, "settle")


def test_topics_sent_one_after_another_give_the_offline_map(drive, offline):
    expected = offline(drive.events)
    with node_here(QUICK) as client:
        client.connect()
        poses = client.listen(PoseWithCovarianceStamped, "pose")
        settle(client, [e for k in (Loop, Observations, Keyframe, Camera) for e in of(k, drive)])
        path, (ids, points) = client.trajectory(), client.landmarks()
        markers = {m.ns: m for m in client.latched(MarkerArray, "graph").markers}
        client.wait_until(
            lambda: poses and (decode_pose(poses[-1].pose.pose) == path.poses[-1]).all(),
            "publish the final pose",
            10,
        )

    assert client.problems == []
    assert client.counts["observations"] == expected.observation_count
    assert path.stamps.tolist() == expected.stamps.tolist()
    np.testing.assert_allclose(path.poses[:, :3], expected.poses[:, :3], atol=0.01)
    assert ids.tolist() == expected.landmark_ids.tolist()
    assert np.median(np.linalg.norm(points - expected.points, axis=1)) < 0.01
    assert sorted({decode_stamp(pose.header) for pose in poses}) == expected.stamps.tolist()

    (loop,) = of(Loop, drive)
    ends = path.poses[np.searchsorted(path.stamps, [loop.from_stamp, loop.to_stamp]), :3]
    assert [[p.x, p.y, p.z] for p in markers["loops"].points] == ends.tolist()
    assert len(markers["keyframes"].points) == len(path.stamps)
    assert markers["rejected_loops"].action == Marker.DELETE


def test_the_published_covariance_is_along_the_maps_axes():
    turned = np.array([0, 0, 0, *Rotation.from_euler("z", 90, degrees=True).as_quat()])
    variances = np.arange(1.0, 7.0)
    with node_here(QUICK) as client:
        poses = client.listen(PoseWithCovarianceStamped, "pose")
        client.slam.pipeline.poses.publish_pose(1, turned, np.diag(variances))
        client.wait_until(lambda: poses, "publish")
    expected = np.diag(variances[[1, 0, 2, 4, 3, 5]])
    np.testing.assert_allclose(poses[0].pose.covariance.reshape(6, 6), expected, atol=1e-12)


def bad_messages(keyframe, seen):
    """Each with its topic's kind and the cause that the node must name."""
    later = Keyframe(keyframe.stamp + 1, keyframe.pose)
    nan, zero = to_message(later), to_message(later)
    nan.pose.pose.position.x = float("nan")
    zero.pose.pose.orientation = ENCODER.geometry("Quaternion", (0, 0, 0, 0))
    short, no_id = to_message(seen), to_message(seen)
    short.data = short.data[:-1]
    no_id.fields = no_id.fields[1:]
    unknown = Loop(keyframe.stamp, 987 * SECOND, se3.IDENTITY, np.eye(6))
    unnamed = to_message(unknown)
    unnamed.header.frame_id = "odom"
    return [
        (Keyframe, nan, "NaN"),
        (Keyframe, zero, "zero quaternion"),
        (Keyframe, to_message(keyframe), "is repeated"),
        (Observations, short, "too short"),
        (Observations, no_id, "'id' is missing"),
        (Loop, to_message(unknown), "987.000000000"),
        (Loop, unnamed, "header.frame_id must be"),
        (Camera, CameraInfo(), "P[0] is 0"),
    ]


def test_bad_messages_are_named_and_change_nothing(drive, capfd):
    start, rest = drive.events[:21], drive.events[21:]
    bad = bad_messages(*start[-2:])
    with node_here(QUICK | {"keyframe_timeout": 0.3}) as client:
        client.connect()
        settle(client, start)
        before, counts = client.trajectory(), client.counts
        for kind, message, _ in bad:
            client.front_end.publishers[kind].publish(message)
            client.sent += kind is not Camera
        client.wait_until(lambda: client.counts["rejected"] >= len(bad), "reject them", 20)
        client.wait_until(client.is_settled, "settle")

        log = capfd.readouterr().err
        for _, _, cause in bad:
            assert any(cause in problem for problem in client.problems), cause
            assert cause in log
        for name in ("keyframes", "landmarks", "observations", "loops"):
            assert client.counts[name] == counts[name]
        np.testing.assert_array_equal(client.trajectory().poses, before.poses)
        settle(client, rest)
        assert client.counts["keyframes"] == drive.keyframe_count
        assert client.counts["rejected"] == len(bad)


@pytest.mark.parametrize("qos", [LATCHED, qos_profile_sensor_data], ids=["latched", "best effort"])
def test_any_camera_driver_is_heard(drive, qos):
    camera, *events = drive.events[:7]
    with node_here(QUICK) as client:
        driver = client.node.create_publisher(CameraInfo, "camera_info", qos)
        if qos is LATCHED:
            driver.publish(to_message(camera))  # Once, before the node is up.
        client.connect()
        for event in events:
            client.send(event)
        if qos is not LATCHED:
            client.wait_until(lambda: client.state.endswith("/camera_info"), "ask for the camera")
            client.node.create_timer(0.03, lambda: driver.publish(to_message(camera)))
        client.wait_until(client.is_settled, "settle")
        assert client.counts["observations"] == sum(len(seen.ids) for seen in events[1::2])


def test_tf_follows_simulated_time_and_the_final_map(drive):
    tf_message = pytest.importorskip("tf2_msgs.msg").TFMessage
    from ros.robot_here import pose_of

    parameters = {"use_sim_time": True, "map_frame": "world"}
    parameters |= {"transform_publish_period": 0.02, "transform_tolerance": 1}
    with node_here(QUICK | parameters) as client:
        clock = client.node.create_publisher(Clock, "clock", 1)
        client.connect()
        tf = client.listen(tf_message, "tf")
        settle(client, [event for event in drive.events if not isinstance(event, Loop)])
        assert tf == []  # Nothing is stamped from time zero.

        def has_repeated():
            clock.publish(Clock(clock=ENCODER.time((100 + len(tf)) * SECOND)))
            return len(tf) >= 3

        client.wait_until(has_repeated, "repeat the transform", 20)
        settle(client, of(Loop, drive))  # The clock now stands still.
        odom_T_camera, map_T_camera = of(Keyframe, drive)[-1].pose, client.trajectory().poses[-1]

        def explains_the_last_keyframe():
            implied = se3.compose(pose_of(tf[-1].transforms[0]), odom_T_camera)
            return np.allclose(se3.to_matrix(implied), se3.to_matrix(map_T_camera), atol=1e-9)

        client.wait_until(explains_the_last_keyframe, "broadcast the final correction", 10)
        (upright,) = client.latched(tf_message, "tf_static").transforms

    transforms = [message.transforms[0] for message in tf]
    assert {(t.header.frame_id, t.child_frame_id) for t in transforms} == {("world", "odom")}
    stamps = [decode_stamp(t.header) for t in transforms]
    assert stamps[0] == 101 * SECOND
    assert all(first < second for first, second in pairwise(stamps))
    assert upright.child_frame_id == "world_upright"
    np.testing.assert_array_equal(pose_of(upright), se3.IDENTITY)


def test_large_outputs_are_thinned_and_parameters_are_described(drive):
    with node_here(QUICK | {"max_path_poses": 7, "max_landmarks": 50, "huber": 3}) as client:
        client.connect()
        settle(client, drive.events[:41])
        stamps, (ids, _) = client.trajectory().stamps, client.landmarks()
        reply = client.call(DescribeParameters, "describe_parameters", names=["max_path_poses"])

    assert len(set(stamps)) == 7
    assert stamps[[0, -1]].tolist() == drive.ground_truth.stamps[[0, 19]].tolist()
    assert len(set(ids)) == 50
    (described,) = reply.descriptors
    assert "thinned" in described.description
    assert described.integer_range[0].from_value == 2


def test_a_bad_parameter_ends_the_node_with_one_line():
    with run_node({"round_budget": -1.0}) as client:
        with pytest.raises(InputError, match=r"1: slam_node: error: round_budget is outside"):
            client.connect()
        assert client.log.count("\n") == 1


def test_a_parameter_of_the_wrong_type_is_named():
    refused = pytest.raises(InputError, match="iterations must be of type int")
    with refused, node_here({"iterations": "many"}):
        pass


def test_a_signal_ends_a_busy_node_cleanly(drive):
    with run_node(QUICK) as client:
        client.connect()
        for event in drive.events:
            client.send(event)
        client.wait_until(lambda: client.counts.get("keyframes"), "start")
        client.process.send_signal(signal.SIGTERM)
        assert client.process.wait(20) == 0
        assert "Traceback" not in client.log


def test_a_compiling_node_takes_in_a_burst_and_stops_cleanly(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with run_node(QUICK) as client:
        client.connect()
        for stamp in range(600):
            client.send(Keyframe(stamp, se3.IDENTITY))
        client.wait_until(lambda: client.counts.get("received_keyframe") == 600, "hear them", 60)
        assert client.counts["queued"] + client.counts.get("keyframes", 0) == 600
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(20) == 0
        assert "Traceback" not in client.log
