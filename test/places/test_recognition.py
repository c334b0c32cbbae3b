from dataclasses import replace

import cv2
import numpy as np
import pytest

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.places.recognition import Places, Prior
from ros2_gbp_slam.frontend.places.view import describe
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import corridors, room

SIZE = 320, 240
CAMERA = Camera(240, 240, 159.5, 119.5)


def view_of(sequence, index, spoil=lambda grey: grey):
    frame, camera = sequence.frames[index], replace(CAMERA, baseline=sequence.rig.baseline)
    grey = spoil(cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY))
    return describe(grey, camera, frame.depth, frame.depth_scale, frame.right)


def mapped(sequence, indices):
    return Places({index: view_of(sequence, index) for index in indices})


def locator(sequence):
    return lambda stamps: (sequence.ground_truth.poses[stamps], 0 * stamps)


def error_of(match, sequence, index):
    """To first order, the tangent from the match's pose to the true one."""
    truth = sequence.ground_truth.poses
    error = se3.between(se3.compose(truth[match.stamp], match.pose), truth[index])
    return np.append(error[:3], 2 * error[3:6] * np.sign(error[6]))


def prior_at(pose, metres, radians=1.0, component=0):
    return Prior(pose, component, lambda at: (np.full(len(at), metres), np.full(len(at), radians)))


@pytest.fixture(scope="module")
def laps():
    sequence = film(room(laps=2), size=SIZE)
    return sequence, mapped(sequence, range(0, 360, 20))


@pytest.mark.parametrize("sensor", ["rgbd", "stereo"])
def test_a_second_lap_is_recognised_with_its_pose(sensor):
    sequence = film(room(laps=2), sensor, SIZE)
    places = mapped(sequence, range(0, 360, 20))
    for index in range(370, 720, 40):
        best = places.recognise(view_of(sequence, index), locate=locator(sequence))[0]
        error = error_of(best, sequence, index)
        assert np.linalg.norm(error[:3]) < 0.1 and np.linalg.norm(error[3:]) < 0.04
        assert not best.ambiguous


@pytest.mark.parametrize(
    "spoil",
    [
        lambda grey: (grey * 0.3).astype(np.uint8),
        lambda grey: (255 * (grey / 255) ** 2).astype(np.uint8),
        lambda grey: cv2.blur(grey, (7, 1)),
    ],
    ids=["dark", "gamma", "motion blur"],
)
def test_a_spoilt_image_is_recognised(laps, spoil):
    sequence, places = laps
    best = places.recognise(view_of(sequence, 450, spoil))[0]
    assert np.abs(error_of(best, sequence, 450)).max() < 0.1


def test_a_camera_on_its_head_is_recognised(laps):
    sequence, places = laps
    frame = sequence.frames[100]
    grey = cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY)
    view = describe(np.flip(grey).copy(), CAMERA, np.flip(frame.depth).copy(), frame.depth_scale)
    best = places.recognise(view)[0]
    assert best.stamp == 100
    np.testing.assert_allclose(np.abs(best.pose), [0, 0, 0, 0, 0, 1, 0], atol=0.03)


def test_another_room_of_the_same_plan_is_not_recognised(laps):
    other = film(room(seed=1), size=SIZE)
    assert not any(laps[1].recognise(view_of(other, index)) for index in range(0, 360, 30))


def test_excluded_keyframes_are_not_matched(laps):
    sequence, places = laps
    view = view_of(sequence, 100)
    assert places.recognise(view)[0].stamp == 100
    assert places.recognise(view, exclude=[100, 7])[0].stamp in (80, 120)


def test_a_prior_binds_position_and_heading_in_its_own_component_only(laps):
    sequence, places = laps
    view, truth = view_of(sequence, 450), sequence.ground_truth.poses[450]
    off = se3.retract(truth, np.array([1.0, 0, 0, 0, 0.5, 0]))

    def found(*slack):
        return bool(places.recognise(view, (), locator(sequence), prior_at(off, *slack)))

    assert found(1.2, 0.6) and not found(0.8, 0.6) and not found(1.2, 0.4)
    assert found(0.0, 0.0, 5)


def test_look_alike_corridors_give_no_false_match():
    sequence = film(corridors(alike=1.0, count=2), size=SIZE, rate=4)
    truth, locate = sequence.ground_truth.poses, locator(sequence)
    places = mapped(sequence, range(0, len(truth), 2))
    for index in range(5, 24, 6):
        view = view_of(sequence, index)
        lost = places.recognise(view, locate=locate)
        assert len(lost) > 1 and all(match.ambiguous for match in lost)
        best, *others = places.recognise(view, (), locate, prior_at(truth[index], 2.0))
        assert not best.ambiguous
        assert all(np.abs(error_of(each, sequence, index)).max() < 0.2 for each in [best, *others])


@pytest.mark.parametrize("size", [(64, 64), (65, 1001), (1280, 720)])
@pytest.mark.parametrize("stereo", [False, True])
def test_a_view_of_nothing_matches_nothing(laps, size, stereo):
    noise = np.random.default_rng(0).integers(0, 256, size[::-1], np.uint8)
    for image in np.zeros_like(noise), noise:
        second = {"right": image} if stereo else {"depth": np.zeros(image.shape, np.uint16)}
        view = describe(image, replace(CAMERA, baseline=0.1), **second)
        assert laps[1].recognise(view) == []
        assert Places().recognise(view) == []
        assert Places({0: view}).recognise(view_of(laps[0], 0)) == []


def test_misuse_is_named(laps):
    with pytest.raises(InputError, match="needs a depth image"):
        describe(np.zeros((64, 64), np.uint8), CAMERA)
    with pytest.raises(InputError, match="already among"):
        laps[1].add(20, view_of(laps[0], 20))
