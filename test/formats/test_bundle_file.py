from dataclasses import replace

import numpy as np
import pytest

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bundle import read_bundle, write_bundle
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
