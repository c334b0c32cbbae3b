from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.adjust import adjust_bundle
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bundle import read_bundle, write_bundle
from ros2_gbp_slam.formats.text import format_rows
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.scene import simulate_bundle

# The second camera_T_world is a quarter turn about z, then a shift: (1, 0, 2) -> (0.5, 1, 4).
SAMPLE = f"""\
2 1 2
100 200 320 240
0 0 370 240
1 0 332.5 290
0 0 0 0 0 0
0.5 0 2 0 0 {np.pi / 2}
1 0 2
"""


def read(tmp_path, text):
    (tmp_path / "problem.txt").write_text(text)
    return read_bundle(tmp_path / "problem.txt")


def test_poses_are_camera_T_world_with_a_rotation_vector(tmp_path):
    bundle = read(tmp_path, "# A comment\n" + SAMPLE)
    np.testing.assert_allclose(bundle.reprojection_errors(), 0, atol=1e-12)
    np.testing.assert_allclose(bundle.poses[1, :3], [0, 0.5, -2], atol=1e-12)


def test_round_trip(tmp_path):
    bundle, _ = simulate_bundle(keyframes=6, landmarks=50)
    half_turn = se3.exp(np.array([1e3, 0, 0, 0, np.pi, 0]))
    negated = se3.exp(np.array([1, 2, 3, 0.5, -1, 2])) * [1, 1, 1, -1, -1, -1, -1]
    bundle = replace(bundle, poses=np.vstack([bundle.poses[:-2], half_turn, negated]))
    write_bundle(tmp_path / "problem.txt", bundle)
    again = read_bundle(tmp_path / "problem.txt")
    for name in "calibrations", "points", "keyframes", "landmarks", "measurements":
        np.testing.assert_array_equal(getattr(again, name), getattr(bundle, name))
    np.testing.assert_allclose(se3.to_matrix(again.poses), se3.to_matrix(bundle.poses), atol=1e-12)


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    bundle = read(tmp_path, SAMPLE)
    with pytest.raises(InputError, match="monocular"):
        write_bundle(tmp_path / "out.txt", replace(bundle, sensors=bundle.sensors + 1))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2 1 2", "2 1 3", "line 5: found 6 values, not 4"),
        ("2 1 2", "2 1 1", "line 6: 19 numbers follow"),
        ("2 1 2", "2 1 4000000000", "line 7: the file ends early"),
        ("2 1 2", "2 0 2", "line 1: a problem needs"),
        ("2 1 2", "2 1 -2", "line 1: a count"),
        ("100 200", "0 200", "line 2: focal lengths"),
        ("1 0 332.5", "2 0 332.5", "line 4: the keyframe must be a whole number from 0 to 1"),
        ("1 0 332.5", "1 -1 332.5", "line 4: the landmark"),
        ("332.5", "1e30", "line 4: the pixel"),
        ("\n1 0 2\n", "\n1 0\n", "line 7: 14 numbers follow"),
        ("\n1 0 2\n", "\n1 nan 2\n", "line 7: a number is NaN"),
        ("\n1 0 2\n", "\n1 1e300 2\n", "line 7: the number is beyond"),
    ],
)
def test_faults_are_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, SAMPLE.replace(old, new))


def bal_pixels(cameras, points, keyframes, landmarks):
    """BAL's own statement of its model."""
    turn, shift, (f, k1, k2) = (
        cameras[keyframes, :3],
        cameras[keyframes, 3:6],
        cameras[keyframes, 6:].T,
    )
    local = Rotation.from_rotvec(turn).apply(points[landmarks]) + shift
    p = -local[:, :2] / local[:, 2:]
    r2 = (p**2).sum(axis=1)
    return (f * (1 + k1 * r2 + k2 * r2**2))[:, None] * p


def bal_problem(count=5, size=40):
    random = np.random.default_rng(0)
    cameras = random.normal(
        [0, 0, 0, 0, 0, -4, 600, -0.15, 0.03],
        [0.1, 0.1, 1, 0.6, 0.6, 0.3, 100, 0.05, 0.01],
        (count, 9),
    )
    points, pairs = random.uniform(-1.3, 1.3, (size, 3)), np.mgrid[:count, :size].reshape(2, -1)
    pixels = random.normal(bal_pixels(cameras, points, *pairs), 0.5)
    cameras[:, :6] += random.normal(0, 0.01, (count, 6))
    text = f"{count} {size} {count * size}\n" + format_rows(*pairs, pixels)
    text += format_rows(np.append(cameras, points))
    return text, cameras, points, pairs, pixels


def test_bal_errors_are_those_of_its_own_model(tmp_path):
    text, cameras, points, pairs, pixels = bal_problem()
    expected = np.linalg.norm(bal_pixels(cameras, points, *pairs) - pixels, axis=1)
    np.testing.assert_allclose(read(tmp_path, text).reprojection_errors(), expected, atol=1e-9)


@pytest.mark.parametrize("solver", ["gbp", "cgnr"])
def test_bal_is_solved_and_written_with_its_lenses_held(tmp_path, solver):
    text, cameras, points, pairs, pixels = bal_problem()

    def errors(x):
        moved = np.hstack([x[:30].reshape(-1, 6), cameras[:, 6:]])
        return (bal_pixels(moved, x[30:].reshape(-1, 3), *pairs) - pixels).ravel()

    write_bundle(tmp_path / "out.txt", adjust_bundle(read(tmp_path, text), solver=solver).bundle)
    lines = (tmp_path / "out.txt").read_text().splitlines()
    assert lines[:201] == text.splitlines()[:201]
    written, rest = np.split(np.array(lines[201:], float), [45])
    np.testing.assert_array_equal(written.reshape(5, 9)[:, 6:], cameras[:, 6:])
    cost = (errors(np.append(written.reshape(5, 9)[:, :6], rest)) ** 2).sum() / 2
    optimum = least_squares(errors, np.append(cameras[:, :6], points), tr_solver="lsmr").cost
    assert cost == pytest.approx(optimum, rel=0.003)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("500", "-500", "line 3: a focal length"),
        ("500 0 0", "500 -9 0", "line 2: the camera's distortion"),
        ("500 0 0", "500 0", "11 numbers follow the observations, but .* need 12"),
        ("0 0 100", "1 0 100", "line 2: the keyframe"),
    ],
)
def test_faults_in_bal_are_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, "1 1 1\n0 0 100 50\n0 0 0 0 0 0 500 0 0\n0.2 0.1 -1".replace(old, new))
