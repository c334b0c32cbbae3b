import struct

import numpy as np
import pytest

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.ply import write_ply
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.formats.trajectory import read_trajectory, write_trajectory
from ros2_gbp_slam.geometry import se3

STILL, TURNED = "1 0 0 0  0 1 0 0  0 0 1 0", "0 -1 0 1  1 0 0 2  0 0 1 3"


def read(tmp_path, text):
    (tmp_path / "poses.txt").write_text(text)
    return read_trajectory(tmp_path / "poses.txt")


@pytest.mark.parametrize(
    "text",
    [
        "# timestamp tx ty tz qx qy qz qw\n1.1 1 2 3 0 0 0.7071 0.7071\n1.0 0 0 0 0 0 0 1",
        f"{STILL}\n{TURNED}",
        f"1 {TURNED} 0 0 0 1\n0 {STILL} 0 0 0 1",
    ],
    ids=["tum", "kitti", "gtsam"],
)
def test_the_three_layouts_agree(tmp_path, text):
    stamps, poses = read(tmp_path, text)
    assert stamps.tolist() == [1_000_000_000, 1_100_000_000]
    np.testing.assert_allclose(se3.transform_points(poses, np.eye(3)[0]), [[1, 0, 0], [1, 3, 3]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,0,0,0,0,0,0,1", "line 1: found 1 values"),
        ("1 0 0 0 0 0 0 1\n2 0 0 0 0 0 0 0", "line 2: the quaternion"),
        ("1 0 0 0 0 0 0 1\n1 0 0 0 0 0 0 1", "line 2: an earlier pose"),
        ("1403636579758555392 0 0 0 0 0 0 1", "not a time in seconds"),
        (f"{STILL}\n-{STILL}", "line 2: .* not a rotation"),
        (f"{STILL}\n2{STILL}", "line 2: .* not a rotation"),
        (f"0 {STILL} 1 2 3 1", "row-major"),
        (f"0.5 {STILL} 0 0 0 1", "whole number"),
    ],
)
def test_bad_poses_are_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_tum_keeps_nanoseconds_and_every_digit(tmp_path):
    poses = np.array([[5e6 + 1 / 3, 2, 3, 0, 0, 0, 1]])
    write_trajectory(tmp_path / "t.tum", Trajectory(np.array([1305031229_000000007]), poses))
    stamp, *numbers = (tmp_path / "t.tum").read_text().split()
    assert stamp == "1305031229.000000007"
    assert list(map(float, numbers)) == poses[0].tolist()


def test_ply_holds_what_its_header_says(tmp_path):
    write_ply(
        tmp_path / "m.ply", np.array([7, 2**32 - 1]), np.array([[1.0, 2, 3], [5e6 + 0.01, 5, 6]])
    )
    header, _, body = (tmp_path / "m.ply").read_bytes().partition(b"end_header\n")
    lines = [line.split() for line in header.decode().splitlines()]
    layout = "".join({"double": "d", "uint": "I"}[line[1]] for line in lines[3:])
    assert lines[2] == ["element", "vertex", "2"]
    assert list(struct.iter_unpack("<" + layout, body)) == [
        (1, 2, 3, 7),
        (5e6 + 0.01, 5, 6, 2**32 - 1),
    ]
