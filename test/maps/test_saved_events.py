"""`Slam` saved, loaded and continued."""

from dataclasses import replace

import numpy as np
import pytest

from ros2_gbp_slam import (
    Config,
    InputError,
    Keyframe,
    Loop,
    Measurement,
    Observations,
    Slam,
    VisualSlam,
    read_map,
    simulate_drive,
    write_map,
)
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.sensors import gravity
from ros2_gbp_slam.mapping.saving import snapshot_of

DRIVE = simulate_drive(150, laps=1.05, features=60, loop_interval=100)
EVENTS, STAMPS = list(DRIVE.events), DRIVE.ground_truth.stamps
MIDDLE = [i for i, event in enumerate(EVENTS) if isinstance(event, Keyframe)][75]


def fed(slam, events):
    for event in events:
        if isinstance(event, Keyframe):
            slam.step()
        slam.add(event)
    return slam


def reloaded(slam, path):
    write_map(path, slam.save())
    return Slam(config=slam.config, saved=read_map(path))


@pytest.mark.parametrize("settings", [{}, {"solver": "cgnr"}, {"memory_budget": 1.0}])
def test_a_map_continued_after_loading_is_the_one_made_without_a_break(tmp_path, settings):
    whole = fed(Slam(config=Config(**settings)), EVENTS[:MIDDLE])
    resumed = reloaded(whole, tmp_path / "map.gbp")
    for slam in whole, resumed:
        fed(slam, EVENTS[MIDDLE:]).finish()
    assert resumed.snapshot().loops == whole.snapshot().loops != ()
    np.testing.assert_allclose(resumed.poses(STAMPS), whole.poses(STAMPS), atol=0.05)
    sigmas = [np.sqrt(slam.snapshot().latest.covariance.diagonal()) for slam in (whole, resumed)]
    np.testing.assert_allclose(*sigmas, rtol=0.3)


def test_save_load_save_gives_the_same_bytes_whatever_has_happened(tmp_path):
    slam = fed(Slam(), EVENTS)
    pose = slam.poses(STAMPS[3])[0]
    slam.add(Measurement(STAMPS[3], gravity, se3.rotation_matrix(pose)[2], 0.1))
    slam.add(Loop(STAMPS[10], STAMPS[70], se3.IDENTITY, 1e-4 * np.eye(6)))
    slam.remove_keyframe(STAMPS[40])
    slam.remove_landmarks(slam.snapshot().landmark_ids[5:50])
    slam.add(Loop(STAMPS[20], STAMPS[90], se3.exp(np.full(6, 0.3)), 1e-4 * np.eye(6)))
    loaded = reloaded(slam, tmp_path / "first.gbp")
    assert sorted(read_map(tmp_path / "first.gbp").tables["loops"]["verdict"]) == [-1, 0, 1]
    write_map(tmp_path / "second.gbp", loaded.save())
    assert (tmp_path / "first.gbp").read_bytes() == (tmp_path / "second.gbp").read_bytes()
    before = slam.snapshot()
    for after in loaded.snapshot(), snapshot_of(loaded.save()):
        assert after.latest is None
        for name in "stamps", "poses", "landmark_ids", "points", "loops", "rejected_loops":
            np.testing.assert_array_equal(getattr(after, name), getattr(before, name))
    assert loaded.statistics()["huber_cost"] == pytest.approx(slam.statistics()["huber_cost"])


def test_a_copy_is_of_its_own_moment_and_a_loaded_map_rests(tmp_path):
    slam = fed(Slam(), EVENTS[:MIDDLE])
    saved, before = slam.save(), slam.snapshot()
    fed(slam, EVENTS[MIDDLE:]).finish()
    loaded = Slam(saved=saved)
    assert not loaded.step()
    loaded.finish()
    np.testing.assert_array_equal(loaded.snapshot().poses, before.poses)


def test_a_front_end_that_has_started_its_ids_again_is_refused(tmp_path):
    slam = reloaded(fed(Slam(), EVENTS[:MIDDLE]), tmp_path / "map.gbp")
    keyframe = EVENTS[MIDDLE]
    seen = next(each for each in EVENTS[MIDDLE:] if isinstance(each, Observations))
    slam.add(keyframe)
    with pytest.raises(InputError, match="does not continue the loaded map"):
        slam.add(replace(seen, ids=np.arange(len(seen.ids))))
    slam.add(seen)


def test_no_step_is_believed_across_a_restart():
    slam = Slam()
    slam.add(Keyframe(1, se3.IDENTITY))
    slam = Slam(saved=slam.save())
    for stamp in 2, 3:
        slam.add(Keyframe(stamp, se3.IDENTITY, np.eye(6)))
    assert slam.save().tables["edges"]["pair"].tolist() == [[1, 2]]


def test_maps_of_events_and_of_images_are_not_mixed(half_mapped, laps):
    with pytest.raises(InputError, match="made from images"):
        Slam(saved=read_map(half_mapped))
    with pytest.raises(InputError, match="not made from images"):
        VisualSlam(laps.rig, saved=Slam().save())
