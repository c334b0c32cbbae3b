import cv2
import numpy as np
import pytest

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.filming import DEPTH_NOISE, film
from ros2_gbp_slam.simulation.stages import circuit, corridors, room

SIZE = 320, 240


def grey(image):
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image


def tracks(first, second):
    start = cv2.goodFeaturesToTrack(grey(first), 150, 0.02, 10)
    end, found, _ = cv2.calcOpticalFlowPyrLK(grey(first), grey(second), start, None)
    return start[found == 1].astype(float), end[found == 1].astype(float)


def bearings(calibration, pixels):
    flat = cv2.undistortPoints(pixels[:, None], calibration.matrix, calibration.distortion)
    return cv2.convertPointsToHomogeneous(flat)[:, 0]


def flow_errors(sequence, index):
    """Pixels between where OpenCV tracks corners to, and where depth and truth put them."""
    first, second = sequence.frames[index : index + 2]
    start, end = tracks(first.image, second.image)
    camera, poses = sequence.rig.camera, sequence.ground_truth.poses
    depth = first.depth[start[:, 1].astype(int), start[:, 0].astype(int)] * first.depth_scale
    points = bearings(camera, start) * depth[:, None]
    points = se3.transform_points(se3.between(poses[index + 1], poses[index]), points)
    zero = np.zeros(3)
    expected = cv2.projectPoints(points, zero, zero, camera.matrix, camera.distortion)[0][:, 0]
    return np.linalg.norm(expected - end, axis=1)[depth > 0]


@pytest.mark.parametrize("distortion", [False, True])
def test_images_move_as_the_depth_and_the_truth_say(distortion):
    errors = flow_errors(film(room(), size=SIZE, distortion=distortion), 40)
    assert len(errors) > 80
    assert np.median(errors) < 0.08


def test_a_rolling_shutter_takes_each_row_at_its_own_time():
    stage = room()
    rolling = film(stage, size=SIZE, readout=0.03, noise=0)
    seconds = 40 / 30 + 0.03 * (20 / 239 - 0.5)
    then = type(stage)(stage.panels, lambda t: stage.poses(t + seconds), 1.0, 30.0, 0.1)
    row = rolling.frames[40].image[20].astype(int)
    assert abs(row - film(then, size=SIZE, noise=0).frames[0].image[20]).mean() < 0.3
    assert abs(row - film(stage, size=SIZE, noise=0).frames[40].image[20]).mean() > 3


@pytest.mark.parametrize("unrectified", [False, True])
def test_stereo_matches_lie_on_the_rigs_epipolar_lines(unrectified):
    sequence = film(circuit(), "stereo", SIZE, unrectified=unrectified, distortion=unrectified)
    frame, rig = sequence.frames[100], sequence.rig
    left, right = tracks(frame.image, frame.right)
    pose = rig.left_T_right if unrectified else np.array([rig.baseline, 0, 0, 0, 0, 0, 1])
    normals = np.cross(pose[:3], bearings(rig.right, right) @ se3.rotation_matrix(pose).T)
    misses = (bearings(rig.camera, left) * normals).sum(axis=1) / np.linalg.norm(normals, axis=1)
    assert np.median(abs(misses)) * rig.camera.matrix[0, 0] < 0.15
    assert unrectified or np.median(left[:, 0] - right[:, 0]) > 3


def test_depth_has_the_stated_noise_and_frames_repeat():
    noisy, clean = (film(room(), size=SIZE, noise=noise).frames for noise in (1, 0))
    measured, true = (frames[7].depth[frames[7].depth > 0] / 1000 for frames in (noisy, clean))
    assert np.std((measured - true) / true**2) == pytest.approx(DEPTH_NOISE, rel=0.1)
    assert np.array_equal(noisy[7].image, noisy[7].image)


def test_a_person_crosses_the_view():
    empty, busy = (film(room(), size=SIZE, people=people).frames for people in (0, 1))
    middle = len(empty) // 2
    assert (busy[middle].depth.astype(int) < empty[middle].depth - 200.0).mean() > 0.1


def test_the_circuit_is_200_m_round_and_its_end_overlaps_its_start():
    positions = circuit().poses(np.linspace(0, 40, 400))[:, :3]
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).sum() == pytest.approx(200, rel=0.01)
    assert np.linalg.norm(positions[-1] - positions[0]) < 0.2 < circuit().seconds - 40


@pytest.mark.parametrize(("alike", "low", "high"), [(1, 0.999, 1), (0.7, 0.3, 0.97), (0, 0, 0.3)])
def test_corridors_are_as_alike_as_asked(alike, low, high):
    stage = corridors(alike=alike)

    def view(shift):
        def poses(seconds):
            return stage.poses(seconds) + np.pad(shift, (0, 5))

        still = type(stage)(stage.panels, poses, 1.0, 1.0, 0.1)
        return film(still, size=SIZE, noise=0).frames[0].image.astype(int)

    assert low <= (abs(view([0, 0]) - view([10, 4])).max(axis=2) <= 1).mean() <= high
