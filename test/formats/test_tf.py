"""The tf tree and what is read from it, against SciPy's rotations."""

from types import SimpleNamespace as Fields

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.aiding import Aider, RobotSettings
from ros2_gbp_slam.formats.tf import MOST_FRAMES, MOST_SAMPLES, PoseTrack, TransformBuffer
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL
from ros2_gbp_slam.geometry import se3

MS = 10**6


def xyz(values):
    return Fields(**dict(zip("xyzw", map(float, values), strict=False)))


def header(stamp, frame):
    return Fields(stamp=Fields(sec=stamp // SECOND, nanosec=stamp % SECOND), frame_id=frame)


def link(parent, child, pose=se3.IDENTITY, stamp=0):
    moved = Fields(translation=xyz(pose[:3]), rotation=xyz(pose[3:]))
    return Fields(header=header(stamp, parent), child_frame_id=child, transform=moved)


def matrix(pose):
    rows = np.column_stack([Rotation.from_quat(pose[3:]).as_matrix(), pose[:3]])
    return np.vstack([rows, [0, 0, 0, 1]])


def test_a_lookup_crosses_the_tree_and_interpolates():
    early, late, arm, lens = se3.exp(np.random.default_rng(0).normal(size=(4, 6)))
    late[3:] *= -1
    tf = TransformBuffer()
    tf.add(link("/odom", "base", late, 2 * SECOND), static=False)
    tf.add(link("odom", "/base", early, SECOND), static=False)
    tf.add(link("base", "camera", lens), static=True)
    tf.add(link("odom", "dock", arm), static=True)

    turn = Slerp([0, 1], Rotation.from_quat([early[3:], late[3:]]))(0.3).as_quat()
    base = matrix(np.array([*(0.7 * early[:3] + 0.3 * late[:3]), *turn]))
    expected = np.linalg.inv(matrix(arm)) @ base @ matrix(lens)
    np.testing.assert_allclose(matrix(tf.lookup("dock", "camera", 1300 * MS)), expected, atol=1e-9)
    assert tf.lookup("dock", "camera", 3 * SECOND) is None
    np.testing.assert_allclose(tf.lookup("odom", "base", 3 * SECOND, hold=True), late)
    assert tf.lookup("dock", "elsewhere", SECOND) is None
    assert tf.rigid_root("camera") == "base"


def test_a_track_reaches_a_little_ahead_is_bounded_and_starts_again_with_time():
    track = PoseTrack()
    for step in range(2 * MOST_SAMPLES):
        track.add(step * 10 * MS, (step / 100, 0, 0, 0, 0, 0, 1))
    assert len(track) == MOST_SAMPLES
    assert track.at(40_050 * MS)[0] == pytest.approx(40.05)
    assert track.at(41 * SECOND) is None
    track.add(SECOND, tuple(se3.IDENTITY))
    assert track.at(39 * SECOND) is None


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (link("b", "a"), "tree"),
        (link("c", "c"), "tree"),
        (link("", "c"), "tree"),
        (link("a", "b", np.zeros(7)), "zero quaternion"),
        (link("a", "b", np.full(7, np.nan)), "NaN"),
    ],
)
def test_a_bad_transform_changes_nothing(bad, cause):
    tf = TransformBuffer()
    tf.add(link("a", "b", BODY_T_OPTICAL), static=True)
    with pytest.raises(InputError, match=cause):
        tf.add(bad, static=True)
    np.testing.assert_array_equal(tf.lookup("a", "b", 0), BODY_T_OPTICAL)


def test_a_flood_of_frames_is_refused():
    tf = TransformBuffer()
    with pytest.raises(InputError, match="more than"):
        for number in range(MOST_FRAMES):
            tf.add(link("world", f"tag_{number}"), static=False)


def test_the_imu_is_averaged_between_frames_along_the_cameras_axes():
    reports = []
    aider = Aider(RobotSettings(), lambda *report: reports.append(report))
    aider.tf.add(link("camera_link", "optical", BODY_T_OPTICAL), static=True)
    aider.tf.add(link("camera_link", "imu"), static=True)
    for step in range(100, 131):
        aider.add_imu(
            Fields(
                header=header(step * 10 * MS, "imu"),
                angular_velocity=xyz([0, 0, step]),
                linear_acceleration=xyz([0, 0, 9.8 if step <= 120 else 15]),
                angular_velocity_covariance=[0],
                linear_acceleration_covariance=[0],
            )
        )
    _, still, jolted = (aider.around("optical", ms * MS) for ms in (1100, 1200, 1300))
    assert still.mounting.base_frame == "camera_link"
    np.testing.assert_allclose(still.aids.turn_rate, [0, -115.5, 0], atol=1e-9)
    np.testing.assert_allclose(still.aids.up, [0, -1, 0], atol=1e-9)
    assert jolted.aids.up is None
    assert reports == []
    assert aider.around("optical", 9 * SECOND).aids.turn_rate is None
    assert reports == [("imu", "no reading near 9.000000000")]
