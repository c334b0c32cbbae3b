"""What cameras' drivers really send, through real topics."""

import array
import threading
import time

import numpy as np
import pytest

pytest.importorskip("tf2_msgs")

from rclpy.qos import qos_profile_sensor_data
from ros.node_here import node_here
from ros.robot_here import PATIENT, Robot, filmed, robot_here
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image

from ros2_gbp_slam.formats.images import encode_rig
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.simulation.stages import BASE_T_CAMERA

START = range(10)
CLOSE = 0.05  # metres


@pytest.fixture(scope="module")
def plain():
    """The poses that plain images give."""
    with robot_here() as robot:
        poses = robot.drive(START)
        assert np.abs(poses - robot.truth[START]).max() < CLOSE
        assert robot.client.problems == []
    return poses


def assert_same(poses, plain):
    np.testing.assert_allclose(poses, plain, atol=0.01)


def test_a_best_effort_camera_is_tracked(plain):
    with robot_here(qos=qos_profile_sensor_data) as robot:
        assert_same(robot.drive(START), plain)


def test_silent_topics_are_named_until_they_speak(monkeypatch, capfd):
    monkeypatch.setattr("ros2_gbp_slam.ros.diagnostics.SILENCE", 0.2)
    monkeypatch.setattr("ros2_gbp_slam.ros.camera_inputs.SILENCE", 1.0)
    with node_here(PATIENT, ["-r", "depth/image:=elsewhere"]) as client:
        here = client.node.get_namespace()
        names = f"{here}/rgb/image or {here}/left/image_rect or {here}/keyframe"
        client.wait_until(lambda: client.state == f"waiting for {names}", "name its inputs")
        robot = Robot(client, filmed(), None, ())
        client.wait_until(robot.camera.images[0].get_subscription_count, "subscribe")
        robot.send(0)
        robot.wait_for(f"{here}/elsewhere")
        client.wait_until(lambda: f"{here}/elsewhere" in capfd.readouterr().err, "log it")

        robot.camera.images[1] = client.node.create_publisher(Image, "elsewhere", 1)
        robot.connect()
        robot.drive([1, 2])
        robot.wait_for(f"waiting for {here}/rgb/image and {here}/elsewhere")  # It has stopped.


def test_stamps_may_differ_by_the_interval_and_a_larger_offset_is_measured(plain):
    def offset(index, milliseconds):
        image, depth = robot.messages(index)
        depth.header = ENCODER.header(robot.stamp(index) + milliseconds * 10**6, "camera_optical")
        return image, depth

    with robot_here() as robot:
        robot.drive([0, 1])
        assert_same(robot.drive(range(2, 10), lambda index: offset(index, 15)), plain[2:])
        for index in 10, 11:
            robot.send(index, offset(index, 45))
        assert "sync_interval is 20 ms" in robot.wait_for("45.0 ms away")


def test_a_calibration_that_comes_once_and_late_serves_the_frames_that_waited(plain):
    """In the other tests it is latched, before the node subscribes."""
    with node_here(PATIENT, ["-r", "rgb/camera_info:=once"]) as client:
        robot = Robot(client, filmed(), BASE_T_CAMERA, ())
        robot.camera.infos = [client.node.create_publisher(CameraInfo, "once", 1)]
        robot.connect()
        robot.wait_for_count("received_tf_static", 1)
        robot.send(0)
        robot.wait_for_count("received_depth/image", 1)
        assert client.state == f"waiting for {client.node.get_namespace()}/once"
        robot.camera.calibrate(encode_rig(ENCODER, robot.sequence.rig, 123))
        client.wait_until(lambda: robot.poses, "track the frame")
        assert_same(robot.drive(START[1:]), plain[1:])


def test_repeated_and_older_stamps_are_dropped_and_counted(plain):
    with robot_here() as robot:
        robot.drive(range(5))
        robot.send(4)
        robot.send(3)
        robot.wait_for_count("stale_images", 4)
        assert_same(robot.drive(range(5, 10)), plain[5:])


def test_a_clock_that_disagrees_is_reported_and_poses_keep_the_sensors_time():
    with robot_here({"use_sim_time": False}) as robot:
        for index in range(50):
            robot.drive([index])
            robot.wait_for_count("frames", index + 1)
            if robot.client.problems:
                break
        assert "use_sim_time is false" in robot.wait_for("s before the node's time")


def in_metres(robot, index):
    depth = robot.sequence.frames[index].depth * np.float32(1e-3)
    holes = np.flatnonzero(depth == 0)
    depth.flat[holes] = np.resize([np.nan, np.inf, -np.inf, 0], len(holes))
    return robot.messages(index, depth=depth, depth_scale=1.0)


def padded(robot, index):
    messages = robot.messages(index)
    for each in messages:
        rows = np.pad(np.reshape(each.data, (each.height, -1)), [(0, 0), (0, 14)], "maximum")
        each.step, each.data = rows.shape[1], array.array("B", rows.tobytes())
    return messages


def in_rgba(robot, index):
    image, depth = robot.messages(index)
    pixels = robot.sequence.frames[index].image[..., [2, 1, 0, 0]]
    image.encoding, image.step = "rgba8", 4 * image.width
    image.data = array.array("B", pixels.tobytes())
    return image, depth


@pytest.mark.parametrize("form", [in_metres, padded, in_rgba])
def test_the_same_scene_in_another_form_gives_the_same_poses(plain, form):
    with robot_here() as robot:
        assert_same(robot.drive(START, lambda index: form(robot, index)), plain)


def test_the_depth_scale_can_be_overridden(plain):
    def in_halves(index):
        return robot.messages(index, depth=2 * robot.sequence.frames[index].depth)

    with robot_here({"depth_scale": 0.0005}) as robot:
        assert_same(robot.drive(START, in_halves), plain)


def test_bad_frames_are_named_and_decimated_depth_is_taken():
    def with_depth(index, rows, columns):
        return robot.messages(index, depth=robot.sequence.frames[index].depth[rows, columns].copy())

    with robot_here() as robot:
        robot.drive(range(3))
        robot.send(3, with_depth(3, slice(200), slice(300)))
        assert "320x240" in robot.wait_for("the depth image has 300x200")
        image, depth = robot.messages(4)
        image.data = image.data[:-1000]
        robot.send(4, (image, depth))
        assert "short" in robot.wait_for("cannot decode the colour image")
        image, depth = robot.messages(5)
        depth.header = ENCODER.header(robot.stamp(5), "depth_optical")
        robot.drive([5], lambda _: (image, depth))
        assert "'camera_optical'" in robot.wait_for("'depth_optical'")
        halved = slice(None, None, 2)
        assert robot.error(range(6, 12), lambda index: with_depth(index, halved, halved)) < CLOSE
        assert robot.client.counts["rejected"] == 2


def test_frames_wait_for_a_usable_calibration():
    def calibrate(complaint, **changes):
        (info,) = encode_rig(ENCODER, robot.sequence.rig, 0)
        for name, value in changes.items():
            setattr(info, name, value)
        robot.camera.calibrate([info])
        robot.wait_for(complaint)

    with robot_here(sequence=filmed(distortion=True)) as robot:
        calibrate("fx", k=np.zeros(9), p=np.zeros(12))
        robot.send(0)
        robot.wait_for_count("received_depth/image", 1)
        calibrate("'double_sphere' is not one of", distortion_model="double_sphere")
        assert robot.poses == []
        heard = robot.client.counts["received_rgb/camera_info"]
        robot.camera.calibrate(encode_rig(ENCODER, robot.sequence.rig, 0))
        robot.wait_for_count("received_rgb/camera_info", heard + 1)
        poses = robot.drive(range(1, 16))
        travelled = np.linalg.norm(robot.truth[15, :3] - robot.truth[1, :3])
        np.testing.assert_allclose(poses[-1, :3], [travelled, 0, 0], atol=CLOSE)


def test_a_stereo_pair_is_refused_while_swapped_and_never_rectified_twice():
    sequence = filmed(sensor="stereo")
    left, right = encode_rig(ENCODER, sequence.rig, 0)
    with robot_here(sequence=sequence) as robot:
        robot.camera.calibrate([right, left])
        assert "swapped" in robot.wait_for("the stereo baseline is -0.12 m")
        robot.send(0)
        robot.wait_for_count("received_right/image_rect", 1)
        assert robot.client.counts["frames"] == 0

        left.d = right.d = [-0.3, 0.1, 0.0, 0.0, 0.0]  # Those of the raw images.
        heard = robot.client.counts["received_right/camera_info"]
        robot.camera.calibrate([left, right])
        robot.wait_for_count("received_right/camera_info", heard + 1)
        robot.delay = SECOND
        assert robot.error(START) < CLOSE


@pytest.mark.parametrize("colour", ["", "/compressed"])
def test_compressed_topics_are_found_for_each_image(colour):
    with robot_here(suffixes=(colour, "/compressedDepth")) as robot:
        assert robot.error(START) < CLOSE
        image, depth = robot.messages(10)
        depth.data = depth.data[:200]
        robot.send(10, (image, depth))
        robot.wait_for("cannot decode the depth image")
        assert robot.error([11]) < CLOSE


def test_under_overload_it_skips_to_the_newest_frame():
    with robot_here({"max_frame_delay": 0.05}) as robot:
        robot.drive(range(3))
        held = threading.Event()
        robot.client.slam.pipeline.mapper.call(held.wait)
        try:
            for index in 3, 4, 5:
                robot.send(index)
            robot.wait_for_count("queued", 3)
            time.sleep(0.06)
        finally:
            held.set()
        robot.wait_for_count("frames", 4)
        assert robot.client.counts["skipped_frames"] == 2
        assert robot.error([6]) < CLOSE
        assert [pose.header.stamp for pose in robot.poses[3:]] == [
            ENCODER.time(robot.stamp(index)) for index in (5, 6)
        ]


def test_a_fast_clock_never_wakes_the_executor():
    with robot_here() as robot:
        robot.drive([0])
        (clock,) = (each for each in robot.client.slam.subscriptions if each.msg_type is Clock)
        heard, callback = [], clock.callback
        clock.callback = lambda tick: (heard.append(tick), callback(tick))
        for index in range(1, 10):
            for tick in range(-200, 0):
                robot.clock.publish(Clock(clock=ENCODER.time(robot.stamp(index) + tick * 10**6)))
            assert robot.error([index]) < CLOSE
        last = ENCODER.time(robot.stamp(9) + SECOND // 5)
        robot.client.wait_until(lambda: last in [t.header.stamp for t in robot.heard("odom")], "tf")
        assert not any(map(robot.client.slam.executor.can_execute, [clock, *clock.event_handlers]))
        assert len(heard) < 900


def test_the_debug_image_shows_the_tracks():
    with robot_here() as robot:
        images = robot.client.listen(Image, "debug_image")
        robot.drive(range(3))
        robot.client.wait_until(lambda: len(images) == 3, "draw")
    pixels = np.reshape(images[-1].data, (240, 320, 3)).astype(int)
    assert images[-1].header.stamp == ENCODER.time(robot.stamp(2))
    assert (pixels[..., 1] > pixels[..., 2] + 100).sum() > 500
