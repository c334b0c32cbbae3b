"""Loops, true and false, with and without a background thread."""

import time
from dataclasses import replace

import numpy as np
import pytest

from ros2_gbp_slam import (
    Keyframe,
    Loop,
    Observations,
    PoseGraph,
    Slam,
    simulate_drive,
    solve_bundle,
    solve_pose_graph,
)
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.loops.correction import Correction

DRIVE = simulate_drive(150, laps=1.05, features=60, loop_interval=100)
(LOOP,) = [event for event in DRIVE.events if isinstance(event, Loop)]
OPEN = [event for event in DRIVE.events if event is not LOOP]
STAMPS, TRUTH = DRIVE.ground_truth.stamps, DRIVE.ground_truth.poses


def distance(a, b):
    return np.sqrt(((a - b)[:, :3] ** 2).sum(axis=1).mean())


def batch_optimum(slam):
    """In float64, and from the truth: it owes nothing to the live map's estimates."""
    bundle = slam.graph.to_bundle()
    observers = np.zeros(len(bundle.points), int)
    observers[bundle.landmarks] = bundle.keyframes
    moves = se3.compose(TRUTH, se3.inverse(bundle.poses))
    start = replace(
        bundle, poses=TRUTH, points=se3.transform_points(moves[observers], bundle.points)
    )
    return solve_bundle(start, slam.config.loss, "float64", tolerance=1e-8).bundle.poses


def loop_between(a, b, shift=0.0, sigma=0.02):
    pose = se3.retract(se3.between(TRUTH[a], TRUTH[b]), np.array([shift, 0, 0, 0, 0, 0]))
    return Loop(STAMPS[a], STAMPS[b], pose, np.diag(np.repeat([sigma, sigma / 10], 3) ** 2))


def test_a_loop_between_sleeping_tiles_lands_on_the_batch_optimum_and_stays(mapped):
    slam = mapped(OPEN, tile_bytes=65536)
    while slam.step():
        pass
    drifted = slam.snapshot().poses
    slam.add(LOOP)
    slam.step()
    optimum = batch_optimum(slam)
    assert slam.snapshot().loops == ((LOOP.from_stamp, LOOP.to_stamp),)
    assert distance(drifted, optimum) > 0.1
    assert distance(slam.snapshot().poses, optimum) < 0.01
    for _ in range(10):
        slam.solver.restart()
        slam.solver.run(100)
    assert distance(slam.poses(STAMPS), optimum) < 0.01


def test_a_large_map_retires_after_a_loop_and_stays_at_its_optimum(mapped, small_is_large):
    slam = mapped(OPEN, tile_bytes=65536)
    slam.add(LOOP)
    slam.step()
    assert slam.graph.keyframes.rows["retired"][:140].all() and len(slam.solver.arena) == 1
    slam.graph.add_edges([[70, 71]], [se3.between(*slam.poses(STAMPS[70:72]))], np.eye(6))
    for _ in range(20):
        slam.step()
    assert not slam.solver.busy and not slam.solver.rollbacks
    assert distance(slam.poses(STAMPS), batch_optimum(slam)) < 0.01


def test_a_long_drive_keeps_few_tiles_and_maps_as_if_it_kept_all(mapped, small_is_large):
    small_is_large.setattr("ros2_gbp_slam.gbp.retired.LEAST_RECENT", 32)
    whole = mapped(OPEN, tile_bytes=32768)
    small_is_large.setattr("ros2_gbp_slam.gbp.propagation.MOST_SLEEPING_BYTES", 0)
    slam = mapped(OPEN, tile_bytes=32768)
    assert len(slam.solver.arena) < len(whole.solver.arena) / 2 and not slam.solver.rollbacks
    optimum = batch_optimum(whole)
    assert distance(slam.poses(STAMPS), optimum) < 1.2 * distance(whole.poses(STAMPS), optimum)
    slam.finish()
    assert distance(slam.poses(STAMPS), optimum) < 0.01


def test_a_large_map_that_is_loaded_goes_on_with_its_old_part_retired(mapped, small_is_large):
    small_is_large.setattr("ros2_gbp_slam.gbp.retired.LEAST_RECENT", 32)
    cut = next(k for k, event in enumerate(OPEN) if getattr(event, "stamp", 0) == STAMPS[100])
    slam = mapped(OPEN[cut:], Slam(saved=mapped(OPEN[:cut]).save()))
    assert slam.graph.keyframes.rows["retired"].sum() == 100 - 32
    assert distance(slam.poses(STAMPS), mapped(OPEN).poses(STAMPS)) < 0.05
    slam.close()


def test_a_false_loop_is_reported_and_moves_nothing(mapped):
    slam, false = mapped(OPEN), loop_between(10, 100, shift=40.0)
    slam.finish()
    before = slam.snapshot()
    slam.add(false)
    slam.step()
    np.testing.assert_array_equal(slam.snapshot().poses, before.poses)
    assert slam.snapshot().rejected_loops == ((false.from_stamp, false.to_stamp),)
    assert "rejected the loop" in slam.take_notices()[0]


def test_a_plausible_false_loop_is_retracted_when_others_contradict_it(mapped):
    false = loop_between(0, 143, shift=1.5)
    slam = mapped([*OPEN, false])
    assert slam.snapshot().loops == ((false.from_stamp, false.to_stamp),)
    true = [loop_between(k, 143 + k) for k in range(1, 5)]
    for loop in true:
        slam.add(loop)
        slam.step()
    slam.finish()
    assert set(slam.snapshot().loops) == {(loop.from_stamp, loop.to_stamp) for loop in true}
    assert slam.snapshot().rejected_loops == ((false.from_stamp, false.to_stamp),)
    assert distance(slam.snapshot().poses, batch_optimum(slam)) < 0.01


def test_a_loop_that_the_map_obeys_needs_no_solve(mapped):
    slam = mapped(OPEN)
    slam.add(replace(LOOP, pose=se3.between(*slam.poses([LOOP.from_stamp, LOOP.to_stamp]))))
    slam.step()
    assert (len(slam.snapshot().loops), slam.statistics()["global_solves"]) == (1, 0)


def test_a_loop_joins_two_components(mapped):
    cut, jump = STAMPS[75], se3.exp(np.array([30.0, -20, 5, 0, 0, 1]))

    def after_a_reset(event):
        if isinstance(event, Keyframe) and event.stamp >= cut:
            return replace(event, pose=se3.compose(jump, event.pose))
        if isinstance(event, Observations) and event.stamp >= cut:
            return replace(event, ids=event.ids + 10**6)
        return event

    slam = mapped(map(after_a_reset, OPEN))
    assert distance(slam.snapshot().poses, TRUTH) > 10
    mapped([LOOP], slam)
    assert distance(slam.snapshot().poses, batch_optimum(slam)) < 0.01


def test_the_map_may_change_while_a_solve_runs(mapped):
    split = DRIVE.events.index(LOOP)
    slam = mapped(DRIVE.events[:split], background=True)
    slam.add(LOOP)
    slam.step()  # starts the solve, which cannot land before the next step
    slam.remove_landmarks(slam.snapshot().landmark_ids[:300:10])
    slam.solver.run(1)  # frees their rows
    for event in DRIVE.events[split + 1 :]:
        slam.add(event)
    while not slam.snapshot().loops:
        slam.step()
    assert slam.statistics()["outliers"] < 5
    slam.finish()
    assert distance(slam.snapshot().poses, batch_optimum(slam)) < 0.01


def test_a_pause_refines_the_whole_map_as_finishing_does(mapped):
    finished, slam = mapped(OPEN), mapped(OPEN, background=True)
    unrefined = finished.snapshot().poses
    finished.finish()
    while slam.step():
        time.sleep(0.01)
    assert distance(slam.snapshot().poses, finished.snapshot().poses) < 0.02
    assert distance(unrefined, finished.snapshot().poses) > 0.05


@pytest.mark.parametrize("seed", range(2))
def test_a_pose_graph_fed_as_events_reaches_its_optimum_and_stays(mapped, seed):
    drive = simulate_drive(200, seed, laps=3, step_covariance=True, loop_interval=3)
    keyframes = [each for each in drive.events if isinstance(each, Keyframe)]
    loops = [each for each in drive.events if isinstance(each, Loop)]
    slam = mapped(each for each in drive.events if isinstance(each, Keyframe | Loop))
    slam.finish()
    poses, steps = np.array([each.pose for each in keyframes]), np.arange(199)
    ends = np.searchsorted(drive.ground_truth.stamps, [(e.from_stamp, e.to_stamp) for e in loops])
    graph = PoseGraph(
        poses,
        np.vstack([np.column_stack([steps, steps + 1]), ends]),
        np.vstack([se3.between(poses[:-1], poses[1:]), [each.pose for each in loops]]),
        np.linalg.inv([e.step_covariance for e in keyframes[1:]] + [e.covariance for e in loops]),
    )
    slam.solver.restart()
    slam.solver.run(1000)
    assert slam.statistics()["edge_chi2"] == pytest.approx(solve_pose_graph(graph).chi2, rel=1e-3)


def test_a_solve_that_gives_nan_is_reported_and_moves_nothing(mapped, monkeypatch):
    def spoilt(bundle, *_):
        return Correction(bundle.poses * np.nan, bundle.points, np.zeros(0, bool))

    slam = mapped(OPEN)
    slam.finish()
    before = slam.snapshot().poses
    monkeypatch.setattr("ros2_gbp_slam.loops.closer.correct", spoilt)
    slam.add(LOOP)
    slam.step()
    np.testing.assert_array_equal(slam.snapshot().poses, before)
    assert "failed numerically" in slam.take_notices()[0] and not slam.verdict(LOOP)
