import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from data_sets import save

from ros2_gbp_slam import read_map
from ros2_gbp_slam.formats.image_bag_writer import write_image_bag
from ros2_gbp_slam.formats.trajectory import read_trajectory
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.mapping.grid import Grid
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.robot import film_robot, grid_errors
from ros2_gbp_slam.simulation.stages import ring, room

SIZE = 320, 240


def run(gbp_slam, source, *options):
    status, out, err = gbp_slam("run", source, "-o", "out", "--json", "--no-picture", *options)
    assert status == 0, err
    return json.loads(out), read_trajectory("out/trajectory.tum"), err


@pytest.mark.parametrize("layout", ["tum", "kitti", "euroc"])
def test_a_folder_and_its_bag_give_the_cameras_pose_for_every_frame(gbp_slam, tmp_path, layout):
    saved = save(layout, tmp_path / "set", 25, SIZE)
    report, trajectory, _ = run(gbp_slam, "set")
    assert trajectory.stamps.tolist() == saved.stamps.tolist()
    assert report["ate"] == pytest.approx(
        measure_accuracy(trajectory, saved.ground_truth).ate, 0.01
    )
    assert report["ate"] < 0.02
    assert (
        f"element vertex {report['cloud_points']}\n".encode() in Path("out/cloud.ply").read_bytes()
    )

    assert gbp_slam("convert", "set", "bag").status == 0
    bagged, again, _ = run(gbp_slam, "bag")
    assert bagged["rejected_messages"] == []
    np.testing.assert_allclose(again.poses, trajectory.poses, atol=0.01)
    assert bagged["ate_frames"] == 25


def test_bad_frames_are_named_and_truth_serves_only_the_report(gbp_slam, tmp_path):
    save("tum", tmp_path / "set", 12, SIZE)
    Path("set/rgb/1.100000.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    Path("set/depth/1.257000.png").unlink()
    report, trajectory, err = run(gbp_slam, "set")
    assert (report["frames"], report["skipped_frames"], len(trajectory.stamps)) == (10, 2, 10)
    assert "rgb/1.100000.png" in err and "depth/1.257000.png" in err

    Path("set/groundtruth.txt").unlink()
    Path("set/camera.yaml").unlink()
    status, out, _ = gbp_slam("run", "set", "-o", "out", "--camera", "240,240,159.5,119.5")
    assert (status, "ATE" in out, Path("out/summary.png").exists()) == (0, False, True)
    np.testing.assert_array_equal(read_trajectory("out/trajectory.tum").poses, trajectory.poses)


def test_a_sequence_without_a_usable_frame_says_why(gbp_slam, tmp_path):
    save("tum", tmp_path / "set")
    for option, cause in ("sync_interval=0.001", "7.0 ms away"), ("depth_scale=1", "depth_scale"):
        assert cause in gbp_slam("run", "set", "-o", "out", "--set", option).error
    assert not Path("out").exists()


def test_a_robots_bag_gives_a_grid_through_a_blind_corridor_and_a_loop(gbp_slam):
    stage = ring(seed=1, laps=1.1)
    write_image_bag("robot", film_robot(stage, size=SIZE, rate=5))
    report, trajectory, _ = run(gbp_slam, "robot")
    assert report["topics"]["odom"] == "/odom"
    assert len(trajectory.stamps) == report["frames"]
    assert report["loops"] and report["ate"] < 0.05

    described = yaml.safe_load(Path("out/map.yaml").read_text())
    pixels = cv2.imread("out/map.pgm", cv2.IMREAD_GRAYSCALE)[::-1]
    cells = np.select([pixels == 0, pixels == 254], [100, 0], -1)
    errors = grid_errors(Grid(cells, described["resolution"], described["origin"][:2]), stage)
    assert errors.occupied_cells > 38 / 0.05
    assert errors.stray_cells < 0.02 * errors.occupied_cells
    assert errors.blocked_path_cells == 0


def test_a_saved_map_is_localised_in_untouched_and_is_extended(gbp_slam, tmp_path):
    laps = film(room(laps=2), size=SIZE, rate=10)
    for name, part in ("first", slice(40)), ("again", slice(130, 175)), ("far", slice(85, 90)):
        write_image_bag(name, replace(laps, frames=laps.frames[part]))
    first, _, _ = run(gbp_slam, "first")
    Path("out/map.gbp").rename(file := Path("first.gbp"))
    before, truth = file.read_bytes(), laps.ground_truth

    report, found, _ = run(gbp_slam, "again", "--map", file, "--localise")
    assert report["keyframes"] == first["keyframes"] and len(found.stamps) > 30
    expected = se3.between(truth.poses[0], truth.poses[np.searchsorted(truth.stamps, found.stamps)])
    assert np.median(np.linalg.norm(found.poses[:, :3] - expected[:, :3], axis=1)) < 0.03
    assert file.read_bytes() == before and not Path("out/map.gbp").exists()
    assert "shows a place" in gbp_slam("run", "far", "-o", "x", "--map", file, "--localise").error

    report, found, _ = run(gbp_slam, "again", "--map", file)
    assert len(found.stamps) == 45 and report["ate"] < 0.03
    assert len(read_map("out/map.gbp").tables["keyframes"]) > first["keyframes"]

    assert "also an input" in gbp_slam("run", "again", "-o", "out", "--map", "out/map.gbp").error
    _, _, warnings = gbp_slam(
        "run", "first", "-o", "out", "--no-picture", "--set", "max_cloud_points=0"
    )
    assert "left from an earlier run" in warnings and "cloud.ply" in warnings

    Path("out/map.gbp").write_bytes(before[:500])
    assert "will not overwrite" in gbp_slam("run", "first", "-o", "out").error
    assert json.loads(gbp_slam("topics", "first", "--json").out)["rgb/image"] == "/rgb/image"
