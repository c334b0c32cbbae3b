"""The cloud and the grid, given true poses, against the geometry of the world that was filmed."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.grid_files import write_grid
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.mapping.dense import DenseCloud
from ros2_gbp_slam.mapping.depth_view import DepthView
from ros2_gbp_slam.mapping.grid import PATIENCE, Grid, OccupancyGrid
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.panels import Finish, box, distances_to, standing
from ros2_gbp_slam.simulation.robot import film_robot, grid_errors
from ros2_gbp_slam.simulation.stages import BASE_T_CAMERA, ring

STAGE = ring(blind=False)


def views(stage, sensor="rgbd", rate=1.5, noise=1.0):
    filmed = film(stage, sensor, (320, 240), rate=rate, noise=noise)
    camera = replace(filmed.rig.camera.pinhole(True), baseline=filmed.rig.baseline)
    return [
        (
            frame.stamp,
            pose,
            DepthView.of_depth(camera, frame.depth, frame.depth_scale)
            if sensor == "rgbd"
            else DepthView.of_pair(camera, cv2.cvtColor(frame.image, 6), frame.right),
            frame.image,
        )
        for frame, pose in zip(filmed.frames, filmed.ground_truth.poses, strict=True)
    ]


@pytest.fixture(scope="module")
def lap():
    return views(STAGE)


def truth_of(seen):
    return np.array([each[0] for each in seen]), np.array([each[1] for each in seen])


def drifted(seen):
    return [
        (stamp, se3.compose(standing([0.01 * n, 0], 0.002 * n), pose), *rest)
        for n, (stamp, pose, *rest) in enumerate(seen)
    ]


def cloud_of(seen, cloud=None):
    cloud = DenseCloud(0.05) if cloud is None else cloud
    for each in seen:
        cloud.add(*each)
    return cloud


def grid_of(seen, grid=None):
    grid = grid or OccupancyGrid()
    for stamp, pose, view, _ in seen:
        grid.add(stamp, pose, se3.IDENTITY, BASE_T_CAMERA, view)
    return grid


def cloud_error(cloud):
    return np.quantile(distances_to(STAGE.panels, cloud.points()[0][::50]), 0.9)


def assert_same(one, other):
    assert one.origin == other.origin
    np.testing.assert_array_equal(one.cells, other.cells)


def test_a_stereo_cloud_lies_on_the_surfaces():
    cloud = cloud_of(views(replace(STAGE, seconds=8), "stereo"))
    assert len(cloud) > 5000
    assert cloud_error(cloud) < 0.07


def test_points_have_the_colour_of_their_pixel(lap):
    stamp, _, view, image = lap[0]
    points, colours = cloud_of([(stamp, se3.IDENTITY, view, image)]).points()
    u, v = np.rint(view.stride * view.camera.project(points)).astype(int).T
    np.testing.assert_array_equal(colours, image[v, u, ::-1])


def test_the_cloud_follows_a_correction(lap):
    cloud = cloud_of(drifted(lap))
    before, count = cloud_error(cloud), len(cloud)
    cloud.follow(*truth_of(lap))
    assert cloud_error(cloud) < 0.04 < 0.3 < before
    assert len(cloud) < count


def test_the_cloud_grows_with_the_surface_and_keeps_its_limit(lap):
    cloud = cloud_of(lap)
    count = len(cloud)
    assert len(cloud_of([(stamp + 1, *rest) for stamp, *rest in lap], cloud)) == count
    small = cloud_of(lap, DenseCloud(0.05, count // 10))
    assert count // 20 < len(small) <= count // 10
    assert np.ptp(small.points()[0], axis=0) == pytest.approx([11.2, 8.2, 2.6], abs=0.3)


def test_walls_are_within_one_cell_once_the_loop_has_closed(lap):
    grid, (stamps, poses) = grid_of(drifted(lap)), truth_of(lap)
    assert grid_errors(grid.grid(), STAGE).stray_cells > 100
    grid.follow(stamps, poses)
    errors = grid_errors(grid.grid(), STAGE)
    assert errors.stray_cells == errors.blocked_path_cells == 0
    assert errors.occupied_cells > 38 / 0.05  # The outer wall alone has that many.
    assert errors.free_path_share > 0.99


def test_redrawing_a_part_equals_drawing_the_whole(lap):
    grid = grid_of([*lap[:30], *drifted(lap)[30:34], *lap[34:]])
    grid.follow(*truth_of(lap))
    assert_same(grid.grid(), grid_of(lap).grid())
    version = grid.version
    grid.follow(*truth_of(lap))
    assert grid.version == version


def test_an_obstacle_that_leaves_is_freed_but_not_one_that_is_out_of_view():
    def look(grid, x, panels, times=1):
        pose = se3.compose(standing([x, 0], 0), BASE_T_CAMERA)
        parked = replace(STAGE, panels=panels, seconds=times)
        parked = replace(parked, poses=lambda seconds: np.tile(pose, (len(seconds), 1)))
        for _, _, view, _ in views(parked, rate=1):
            grid.add(round(x * 10), pose, se3.IDENTITY, BASE_T_CAMERA, view)
        cells, size, (east, north) = grid.grid()
        rows, columns = np.nonzero(cells == 100)
        return ((abs(north + rows * size) < 0.4) & (abs(east + columns * size - 2.2) < 0.5)).sum()

    crate = box(np.random.default_rng(0), [2.2, 0, 0], [0.3, 0.3, 0.17], Finish((90, 90, 90), 1, 0))
    grid, cluttered = OccupancyGrid(), np.concatenate([STAGE.panels, crate])
    occupied = look(grid, 0.0, cluttered, times=9)
    assert occupied >= 6
    assert look(grid, 1.8, cluttered, times=9) == occupied  # It lies under the camera's view.
    assert look(grid, 0.0, STAGE.panels) == occupied
    assert look(grid, 0.0, STAGE.panels, times=PATIENCE - 1) == 0
    assert len(grid.state()["grid_scans"]) == 2 * PATIENCE


def test_saved_maps_come_back_the_same_and_damage_is_refused(lap):
    for built, again in (cloud_of(lap[:9]), DenseCloud()), (grid_of(lap[:9]), OccupancyGrid()):
        state = built.state()
        again.restore(state)
        assert {k: v.tobytes() for k, v in again.state().items()} == {
            k: v.tobytes() for k, v in state.items()
        }
        for name in state:
            with pytest.raises(InputError, match=name):
                type(built)().restore(state | {name: np.zeros(3)})
        anchors = next(name for name in state if "anchors" in name)
        with pytest.raises(InputError, match="inconsistent"):
            type(built)().restore(state | {anchors: state[anchors][:2]})
    assert_same(again.grid(), built.grid())
    coarse = OccupancyGrid(0.1)
    coarse.restore(state)
    assert coarse.grid().resolution == 0.1
    assert (coarse.grid().cells == 0).sum() == pytest.approx(
        (built.grid().cells == 0).sum() / 4, 0.1
    )


def test_a_grid_past_its_limit_is_refused_and_stays_usable(lap):
    grid, (stamp, pose, *rest) = grid_of(lap[:2]), lap[2]
    with pytest.raises(InputError, match="raise resolution"):
        grid_of([(stamp + 1, se3.compose(standing([9e3, 9e3], 0), pose), *rest)], grid)
    assert_same(grid_of(lap[2:4], grid).grid(), grid_of(lap[:4]).grid())


def test_the_files_load_by_nav2s_rules(tmp_path):
    grid = Grid(np.array([[0, 100, -1], [-1, -1, 0]], np.int8), 0.05, (-1.25, 3.0))
    write_grid(tmp_path / "floor: #2.yaml", grid)
    described = yaml.safe_load((tmp_path / "floor: #2.yaml").read_text())
    shade = 1 - cv2.imread(str(tmp_path / described["image"]), cv2.IMREAD_GRAYSCALE)[::-1] / 255
    kinds = [shade > described["occupied_thresh"], shade < described["free_thresh"]]
    np.testing.assert_array_equal(np.select(kinds, [100, 0], -1), grid.cells)
    assert (described["origin"], described["resolution"]) == ([-1.25, 3.0, 0.0], 0.05)


def test_the_robots_wheels_overstate_the_distance():
    robot = film_robot(STAGE, size=(64, 64))
    bases = se3.compose(robot.ground_truth.poses, se3.inverse(robot.base_T_camera))
    driven, counted = (
        np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1).sum()
        for poses in (bases, robot.odometry.poses)
    )
    assert counted / driven == pytest.approx(1.02, abs=0.002)
