"""What `Slam` makes of events, in order and out of it."""

from dataclasses import replace

import numpy as np
import pytest

from ros2_gbp_slam import (
    Camera,
    Config,
    InputError,
    Keyframe,
    Loop,
    Observations,
    Slam,
    simulate_drive,
)
from ros2_gbp_slam.geometry import se3

DRIVE = simulate_drive(20, laps=0.1, features=60)
KEYFRAMES = [event for event in DRIVE.events if isinstance(event, Keyframe)]
SIGHTINGS = [event for event in DRIVE.events if isinstance(event, Observations)]
FIRST, LAST = KEYFRAMES[0].stamp, KEYFRAMES[-1].stamp


def same_map(a, b):
    names = "stamps", "poses", "landmark_ids", "points", "observation_count", "loops"
    return all(np.array_equal(getattr(a, name), getattr(b, name)) for name in names)


@pytest.mark.parametrize("sensor", ["stereo", "rgbd", "monocular"])
def test_exact_observations_give_the_true_path(mapped, sensor):
    monocular = sensor == "monocular"
    noise = (1e-4, 1e-4) if monocular else (0.02, 0.003)  # its scale comes from the steps
    drive = simulate_drive(
        30,
        laps=0.1,
        sensor=sensor,
        pixel_noise=0.0,
        odometry_noise=noise,
        step_covariance=monocular,
        track_length=8,
    )
    slam = mapped(drive.events)
    slam.finish()
    errors = slam.snapshot().poses[:, :3] - drive.ground_truth.poses[:, :3]
    assert np.abs(errors).max() < (0.03 if monocular else 1e-3)


def test_the_same_events_give_the_same_map(mapped):
    assert same_map(mapped(DRIVE.events).snapshot(), mapped(DRIVE.events).snapshot())


def test_the_first_keyframe_never_moves(mapped):
    slam = mapped(DRIVE.events)
    slam.finish()
    np.testing.assert_allclose(slam.poses([FIRST])[0], KEYFRAMES[0].pose, atol=1e-12)


def test_observations_wait_for_their_keyframe_and_for_the_camera():
    late, orderly = Slam(), Slam()
    for event in [*SIGHTINGS, *KEYFRAMES, DRIVE.events[0]]:
        late.add(event)
    for event in DRIVE.events:
        orderly.add(event)
    assert late.statistics()["waiting_observation_sets"] == 0
    assert same_map(late.snapshot(), orderly.snapshot())


def test_observations_of_a_keyframe_that_never_comes_are_reported(mapped):
    slam = mapped(DRIVE.events)
    slam.add(replace(SIGHTINGS[0], stamp=LAST + 1))
    slam.add(Keyframe(LAST + 2, se3.IDENTITY))
    assert ["unknown keyframe" in notice for notice in slam.take_notices()] == [True]


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (KEYFRAMES[3], "is repeated"),
        (Keyframe(FIRST + 1, se3.IDENTITY), "older than the latest"),
        (Observations(FIRST + 1, [1], [[0, 0]]), "unknown keyframe"),
        (Observations(LAST, [10**9, SIGHTINGS[-1].ids[0]], np.ones((2, 2))), "already observed"),
        (Loop(FIRST, LAST + 1, se3.IDENTITY, np.eye(6)), "unknown keyframe"),
        ("keyframe", "not an event"),
    ],
)
def test_an_event_that_does_not_fit_changes_nothing(mapped, event, cause):
    slam, untouched = mapped(DRIVE.events), mapped(DRIVE.events)
    with pytest.raises(InputError, match=cause):
        slam.add(event)
    slam.step(), untouched.step()
    assert same_map(slam.snapshot(), untouched.snapshot())


def test_stereo_needs_a_baseline():
    slam = Slam(Camera(300, 300, 320, 240))
    slam.add(KEYFRAMES[0])
    with pytest.raises(InputError, match="baseline"):
        slam.add(SIGHTINGS[0])
    assert slam.snapshot().landmark_count == 0


def test_wrong_associations_do_not_bend_the_path(mapped):
    errors = []
    for share in 0.0, 0.1:
        drive = simulate_drive(40, laps=0.1, wrong_share=share, track_length=8)
        slam = mapped(drive.events)
        slam.finish()
        errors.append(np.abs(slam.snapshot().poses - drive.ground_truth.poses)[:, :3].max())
    assert errors[1] < 2 * errors[0] + 0.05


def test_a_snapshot_keeps_its_moment_and_the_next_is_current(mapped):
    slam = mapped(DRIVE.events[:21])
    before, poses = slam.snapshot(), slam.poses([each.stamp for each in KEYFRAMES[:10]])
    mapped(DRIVE.events[21:], slam).finish()
    after = slam.snapshot()
    np.testing.assert_array_equal(before.poses, poses)
    np.testing.assert_array_equal(after.poses, slam.poses(after.stamps))
    np.testing.assert_array_equal(after.points, slam.positions(after.landmark_ids))
    assert not after.points.flags.writeable


def test_an_empty_map_steps_and_finishes():
    slam = Slam()
    slam.finish()
    assert not slam.step()
    assert slam.snapshot().latest is None
    assert slam.snapshot().poses.shape == (0, 7)


def test_a_monocular_map_comes_to_rest(mapped):
    slam = mapped(simulate_drive(40, laps=0.1, sensor="monocular", track_length=8).events)
    slam.finish()
    assert not slam.step()


def test_a_removed_keyframe_takes_the_landmarks_that_only_it_saw(mapped):
    slam = mapped(DRIVE.events)
    slam.remove_keyframe(LAST)
    slam.finish()
    seen = np.unique(np.concatenate([each.ids for each in SIGHTINGS[:-1]]))
    np.testing.assert_array_equal(slam.snapshot().landmark_ids, seen)
    assert slam.snapshot().latest.stamp == KEYFRAMES[-2].stamp


def test_merging_split_tracks_gives_the_map_of_whole_ones(mapped):
    split_at, offset = KEYFRAMES[10].stamp, 10**6
    events = [
        replace(each, ids=each.ids + offset)
        if isinstance(each, Observations) and each.stamp >= split_at
        else each
        for each in DRIVE.events
    ]
    whole, merged = mapped(DRIVE.events), mapped(events)
    ids = merged.snapshot().landmark_ids
    twins = np.intersect1d(ids, ids - offset)
    merged.merge_landmarks(twins, twins + offset)
    whole.finish(), merged.finish()
    assert merged.snapshot().observation_count == whole.snapshot().observation_count
    np.testing.assert_allclose(merged.snapshot().poses, whole.snapshot().poses, atol=2e-3)


def test_a_keyframe_that_saw_both_merged_landmarks_keeps_one_observation():
    slam = Slam(Camera(300, 300, 320, 240))
    slam.add(KEYFRAMES[0])
    slam.add(Observations(FIRST, [1, 2, 3], [[10, 10], [11, 11], [50, 50]]))
    for kept, dropped, cause in ([1], [9], "unknown"), ([1], [1], "kept"), ([1], [], "to drop"):
        with pytest.raises(InputError, match=cause):
            slam.merge_landmarks(kept, dropped)
    slam.merge_landmarks([1], [2])
    slam.step()
    assert slam.graph.to_bundle().measurements[:, 0].tolist() == [10, 50]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"huber": -1}, "range"), ({"iterations": 2.5}, "type int"), ({"precision": "x"}, "one of")],
)
def test_settings_are_checked(settings, cause):
    with pytest.raises(InputError, match=cause):
        Config(**settings)


@pytest.mark.parametrize("ids", [[2**64], ["a"], [None], [np.nan], [1e300], [0.5]])
def test_what_is_no_landmark_id_is_refused(ids):
    with pytest.raises(InputError, match="landmark"):
        Slam().positions(ids)


def test_a_config_in_the_cameras_place_is_refused():
    with pytest.raises(InputError, match="not a Config"):
        Slam(Config())
