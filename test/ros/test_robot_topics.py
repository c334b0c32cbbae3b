"""The node on a robot: tf, wheel odometry, the IMU and the maps, through real topics."""

import threading
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("tf2_msgs")

from nav_msgs.msg import OccupancyGrid, Odometry
from nav_msgs.srv import GetMap
from ros.robot_here import STAGE, filmed, pose_of, robot_here, transform
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu

from ros2_gbp_slam.formats.messages import decode_pose, decode_stamp
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.mapping.grid import Grid
from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.panels import Finish, box, distances_to
from ros2_gbp_slam.simulation.robot import grid_errors
from ros2_gbp_slam.simulation.stages import BASE_T_CAMERA

CLOSE = 0.05  # metres


def grid_of(message):
    info = message.info
    cells = np.reshape(message.data, (info.height, info.width))
    return Grid(cells, info.resolution, (info.origin.position.x, info.origin.position.y))


def black(robot):
    dark = np.zeros_like(robot.sequence.frames[0].image)
    return lambda index: robot.messages(index, image=dark)


def wait_for_tf(robot, odom_T_base):
    """Until map to odom, with that odometry, gives the newest pose."""
    located = se3.to_matrix(decode_pose(robot.poses[-1].pose.pose))

    def agrees():
        implied = [se3.compose(pose_of(t), odom_T_base) for t in robot.heard("odom")[-1:]]
        return implied and np.allclose(se3.to_matrix(implied[0]), located, atol=1e-9)

    robot.client.wait_until(agrees, "correct the odometry", 20)


def test_a_drive_gives_tf_and_the_maps_that_nav2_and_rviz_need():
    with robot_here(wheels=["tf"]) as robot:
        assert robot.error(range(50)) < CLOSE  # Forward is +x, and the floor is level.
        wait_for_tf(robot, robot.odometry[49])
        robot.settle()
        grid = grid_of(robot.client.latched(OccupancyGrid, "map"))
        served = grid_of(robot.client.call(GetMap, "dynamic_map").map)
        path, (points, colours) = robot.client.trajectory(), robot.client.dense_cloud()

    assert robot.client.problems == []
    assert robot.client.state == "tracking"
    last = robot.heard("odom")[-1]
    assert last.header.frame_id == "map"
    assert 0 <= decode_stamp(last.header) - robot.stamp(49) - SECOND // 5 < 1000
    assert len(robot.heard("base_link")) == 50  # The robot's own, and none of ours.
    rows = np.searchsorted(robot.sequence.stamps, path.stamps)
    np.testing.assert_allclose(path.poses[:, :3], robot.truth[rows, :3], atol=CLOSE)
    errors = grid_errors(grid, STAGE)
    assert errors.occupied_cells > 200
    assert errors.stray_cells < 0.05 * errors.occupied_cells
    assert errors.blocked_path_cells == 0
    np.testing.assert_array_equal(served.cells, grid.cells)
    assert np.median(distances_to(STAGE.panels, points[::50])) < 0.02
    red, _, blue = colours[abs(points[:, 2]) < 0.02].mean(axis=0)
    assert red > blue + 15  # The floor is brown.


def test_a_mounting_without_the_optical_rotation_is_suspected_and_can_be_declared():
    body = se3.compose(BASE_T_CAMERA, se3.inverse(BODY_T_OPTICAL))
    with robot_here(mounting=body) as robot:
        robot.drive([0])
        assert "set camera_axes to body" in robot.wait_for("optical rotation")
    with robot_here({"camera_axes": "body"}, mounting=body) as robot:
        assert robot.error(range(8)) < CLOSE


def test_a_robot_whose_mounting_comes_late_starts_its_map_then():
    with robot_here(mounting=None) as robot:
        robot.drive([0])  # tf is silent, so the camera is taken to be in a hand.
        robot.wheels = ["tf"]
        robot.delay = SECOND
        robot.send(0)
        assert "'camera_optical'" in robot.wait_for("tf does not connect base_frame 'base_link'")
        robot.mount(BASE_T_CAMERA)
        robot.wait_for_count("received_tf_static", 1)
        robot.delay = 2 * SECOND
        assert robot.error(range(10)) < CLOSE


def test_visual_odometry_is_broadcast_when_asked_but_never_as_a_second_parent():
    with robot_here({"publish_odometry": True}) as robot:
        odometry = robot.client.listen(Odometry, "visual_odom")
        robot.drive(range(10))
        robot.client.wait_until(lambda: len(odometry) == len(robot.heard("base_link")) == 10, "tf")
        last = robot.heard("base_link")[-1]
        assert (last.header.frame_id, decode_stamp(last.header)) == ("odom", robot.stamp(9))
        np.testing.assert_allclose(pose_of(last), robot.truth[9], atol=CLOSE)
        assert odometry[-1].twist.twist.linear.x == pytest.approx(0.6, abs=0.1)
        wait_for_tf(robot, pose_of(last))
        assert robot.client.problems == []

        robot.wheels = ["tf"]
        robot.drive(range(10, 13))
        robot.wait_for("publish_odometry is ignored")
        assert len(robot.heard("base_link")) == 13
        robot.tf.publish(transform(robot.stamp(12), "map", "odom", se3.IDENTITY))
        robot.wait_for("another node also broadcasts map to odom")


@pytest.mark.parametrize("variance", [0.0, -1.0, np.nan])
def test_wheels_without_a_usable_covariance_carry_the_robot_through_the_dark(variance, capfd):
    with robot_here(wheels=["topic"]) as robot:
        robot.odometry_covariance = variance * np.eye(6).ravel()
        robot.drive(range(5))
        assert robot.error(range(5, 12), black(robot)) < CLOSE
        assert robot.error(range(12, 18)) < CLOSE
        wait_for_tf(robot, robot.odometry[17])
        robot.wait_for("using odometry_noise")
    assert capfd.readouterr().err.count("using odometry_noise") == 1


def test_a_lost_camera_says_so_and_recovers():
    with robot_here() as robot:
        robot.drive(range(20))
        robot.settle()
        before = robot.client.counts["observations"]
        robot.drive(range(20, 24), black(robot))
        robot.settle()
        assert robot.client.state == "lost"
        assert robot.client.counts["observations"] == before
        sure, lost, later = (robot.poses[each].pose.covariance[0] for each in (19, 20, 23))
        assert 100 * sure < lost < later
        robot.delay = 5 * SECOND
        robot.drive(range(4, 7))
        assert robot.error(range(7, 10)) < CLOSE
        robot.wait_for("tracking")


@pytest.mark.parametrize("wheels", ["tf", "topic"])
def test_odometry_that_resets_moves_neither_the_robot_nor_the_map(wheels):
    with robot_here(wheels=[wheels]) as robot:
        robot.odometry[15:] = se3.between(robot.odometry[15], robot.odometry[15:])
        assert robot.error(range(25)) < CLOSE
        wait_for_tf(robot, robot.odometry[24])
        robot.settle()
        path = robot.client.trajectory()
    rows = np.searchsorted(robot.sequence.stamps, path.stamps)
    np.testing.assert_allclose(path.poses[:, :3], robot.truth[rows, :3], atol=CLOSE)


def test_a_bag_that_loops_keeps_the_map():
    with robot_here(wheels=["tf", "topic"]) as robot:
        robot.drive(range(25))
        robot.settle()
        before = robot.client.trajectory()
        robot.drive(range(3))
        assert robot.error(range(3, 20)) < CLOSE
        wait_for_tf(robot, robot.odometry[19])
        robot.settle()
        after = robot.client.trajectory()
    assert decode_stamp(robot.heard("odom")[-1].header) < robot.stamp(21)
    assert len(after.stamps) <= len(before.stamps) + 2
    np.testing.assert_allclose(after.poses[: len(before.poses)], before.poses, atol=0.02)


def test_the_imu_levels_the_map_of_a_robot_that_starts_on_a_slope():
    slope = se3.exp(np.array([0, 0, 0, 0, -0.15, 0]))
    base_T_imu = se3.exp(np.array([0, 0, 0.1, np.pi, 0, 0]))  # Upside down.
    up = se3.rotation_matrix(se3.compose(slope, base_T_imu))[2]
    with robot_here() as robot:
        robot.tf_static.publish(transform(0, "base_link", "imu_link", base_T_imu))
        imu = robot.client.node.create_publisher(Imu, "imu", 100)
        robot.wait_for_count("received_tf_static", 2)

        def with_imu(index):
            header = ENCODER.header(robot.stamp(index), "imu_link")
            imu.publish(
                Imu(header=header, linear_acceleration=ENCODER.geometry("Vector3", 9.81 * up))
            )

        poses = robot.drive(range(20), with_imu)
    assert robot.client.problems == []
    climbed = se3.compose(slope, robot.truth[19])[:3]
    np.testing.assert_allclose(poses[-1, :3] - poses[0, :3], climbed, atol=CLOSE)


def test_tf_goes_on_while_the_mapper_is_held_up():
    with robot_here(wheels=["tf"]) as robot:
        robot.drive(range(3))
        held, ticks = threading.Event(), iter(range(robot.stamp(3), 10**12, SECOND // 50))
        robot.client.slam.pipeline.mapper.call(held.wait)
        robot.client.node.create_timer(
            0.02, lambda: robot.clock.publish(Clock(clock=ENCODER.time(next(ticks))))
        )
        try:
            robot.client.wait_until(lambda: len(robot.heard("odom")) > 30, "repeat tf", 20)
        finally:
            held.set()
    stamps = [decode_stamp(each.header) for each in robot.heard("odom")]
    assert min(stamps) > robot.stamp(0)
    assert (np.diff(stamps) > 0).all()


def test_a_parked_robot_adds_no_keyframes_and_frees_the_cells_of_a_box_that_leaves():
    random = np.random.default_rng(0)
    leaving, staying = (
        box(random, [x, y, 0], [0.3, 0.3, 0.6], Finish((90, 60, 160), 0.3, 0.25))
        for x, y in ((2.0, 0.3), (2.0, -0.4))
    )
    parked = replace(STAGE, poses=lambda seconds: STAGE.poses(0 * seconds), seconds=6.0)
    before, after = (
        film(replace(parked, panels=np.concatenate(parts)), size=(320, 240), rate=5)
        for parts in ([STAGE.panels, staying, leaving], [STAGE.panels, staying])
    )

    def occupied(y):
        cells, size, origin = grid_of(robot.client.latched(OccupancyGrid, "map"))
        column, row = ((np.array([1.75, y - 0.2]) - origin) / size).astype(int)
        return (cells[row : row + 8, column : column + 10] == 100).sum()

    frames = [*before.frames[:8], *after.frames[8:]]
    with robot_here(sequence=replace(filmed(), frames=frames)) as robot:
        robot.drive(range(8))
        robot.settle()
        assert occupied(0.3) > 3
        robot.drive(range(8, 30))
        robot.settle()
        assert occupied(0.3) == 0 < occupied(-0.4)
        assert robot.client.counts["keyframes"] == 1


def test_two_robots_in_namespaces_keep_their_maps_apart():
    frames = {"map_frame": "b/map", "odom_frame": "b/odom", "base_frame": "b/base"}
    with robot_here() as first, robot_here(frames, mounting=None) as second:
        second.mount(BASE_T_CAMERA, "b/base")
        second.wait_for_count("received_tf_static", 1)
        for index in range(12):
            first.drive([index])
            second.drive([30 + index // 2]) if index % 2 else None
        for robot in first, second:
            robot.settle()
        assert (first.client.counts["frames"], second.client.counts["frames"]) == (12, 6)
        assert first.client.trajectory().stamps[-1] < second.client.trajectory().stamps[0]
    assert {pose.header.frame_id for pose in second.poses} == {"b/map"}
    assert {each.header.frame_id for each in second.heard("b/odom")} == {"b/map"}
