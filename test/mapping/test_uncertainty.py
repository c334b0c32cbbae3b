import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from live_graph import add_keyframe, add_observations, empty_graph, only, with_short_tracks
from reference import noisy_edges, problem

from ros2_gbp_slam.graph.factors import WORLD, Sensor
from ros2_gbp_slam.mapping import uncertainty
from ros2_gbp_slam.mapping.uncertainty import PoseUncertainty
from ros2_gbp_slam.solvers.bundle.marginals import bundle_marginals

LOSS = 3.0, 10.0


def scene(sensor=Sensor.STEREO, keyframes=30, span=6):
    return with_short_tracks(
        problem(sensor, keyframes=keyframes, landmarks=30 * keyframes)[1], span
    )


def ratios(covariance, graph, keyframe):
    """The extremes, over all directions, of its ratio to the true marginal."""
    true = bundle_marginals(graph.to_bundle(), LOSS, keyframe)[0]
    values = np.linalg.eigvals(np.linalg.solve(true, covariance)).real
    return values.min(), values.max()


def follow(bundle, **options):
    graph = empty_graph(bundle)
    tracker = PoseUncertainty(graph, LOSS, **options)
    for k in range(len(bundle.poses)):
        add_keyframe(graph, bundle, k)
        yield k, graph, tracker


def followed(bundle, **options):
    """What `follow` ends with, and the last covariance."""
    *_, last = ((*each, each[2].covariance(each[0])) for each in follow(bundle, **options))
    return last


@pytest.mark.parametrize("factors", ["observations", "edges", "both"])
def test_every_pose_gets_its_true_marginal_from_few_refreshes(factors):
    bundle = scene(list(Sensor))
    if factors != "observations":
        pairs = [[WORLD, 0], *([k + 1, k] for k in range(29)), [20, 24]]
        bundle = replace(bundle, edges=noisy_edges(bundle.poses, pairs, 0.001))
    for k, graph, tracker in follow(only(bundle, slice(0)) if factors == "edges" else bundle):
        covariance = tracker.covariance(k)
        if k > 3:
            assert ratios(covariance, graph, k) == pytest.approx((1, 1), abs=0.03)
    assert tracker.refreshes <= 6
    for older in 25, 3:
        assert ratios(tracker.covariance(older), graph, older) == pytest.approx((1, 1), abs=0.03)


def test_tracks_longer_than_its_memory_overstate_it_a_little():
    k, graph, _, covariance = followed(scene(span=17))
    low, high = ratios(covariance, graph, k)
    assert 0.99 < low < high < 1.5


def test_a_monocular_map_is_of_the_right_order():
    k, graph, _, covariance = followed(scene(Sensor.MONOCULAR))
    assert np.linalg.eigvalsh(covariance).min() > 0
    true = bundle_marginals(graph.to_bundle(), LOSS, k)[0]
    assert 0.5 < np.trace(covariance) / np.trace(true) < 5


def test_a_loop_shrinks_it():
    bundle = scene(span=3)
    k, graph, tracker, before = followed(bundle)
    loop = noisy_edges(bundle.poses, [[0, k]], 1e-4)
    graph.add_edges(loop.pairs, loop.measurements, loop.information)
    tracker.invalidate()
    assert np.trace(tracker.covariance(k)) < np.trace(before) / 10
    assert ratios(tracker.covariance(k), graph, k) == pytest.approx((1, 1), abs=0.01)


def test_skipped_keyframes_and_late_observations():
    bundle = scene()
    graph = empty_graph(bundle)
    tracker = PoseUncertainty(graph, LOSS)
    for k in range(30):
        add_keyframe(graph, bundle, k, observe=False)
        if k % 3 == 2:
            assert 0.1**2 < tracker.covariance(k)[0, 0] < 1
        add_observations(graph, bundle, k)
    assert ratios(tracker.covariance(29), graph, 29) == pytest.approx((1, 1), abs=0.03)


def test_it_is_zero_at_the_gauge_and_grows_when_tracking_is_lost():
    bundle = scene(span=3)
    broken = np.isin(bundle.landmarks, bundle.landmarks[bundle.keyframes < 10])
    traces = [
        np.trace(tracker.covariance(k))
        for k, _, tracker in follow(only(bundle, ~broken | (bundle.keyframes < 10)))
    ]
    assert traces[0] < 1e-12 < traces[9] < 0.01 < min(traces[10:]) < max(traces) < 10


def test_removed_keyframes_and_reused_rows():
    bundle = scene()
    _, graph, tracker, _ = followed(bundle)
    graph.remove_keyframes([29, 26])
    graph.take_changes()
    assert np.linalg.eigvalsh(tracker.covariance(28)).min() > 0
    (index,) = graph.add_keyframes([99], bundle.poses[[29]], bundle.calibrations[[29]])
    seen = only(bundle, bundle.keyframes == 29)
    columns = seen.landmarks, seen.measurements, seen.sensors, seen.weights
    graph.add_observations(np.full(len(seen.landmarks), index), *columns)
    tracker.invalidate()
    place = np.searchsorted(graph.keyframes.alive(), index)
    assert ratios(tracker.covariance(index), graph, place) == pytest.approx((1, 1), abs=0.01)


def test_a_camera_that_stands_still_for_long():
    bundle = scene(keyframes=2)
    seen = only(bundle, bundle.keyframes == 0)
    still = only(seen, np.tile(np.arange(len(seen.keyframes)), 260))
    still = replace(
        still,
        keyframes=np.arange(260).repeat(len(seen.keyframes)),
        poses=bundle.poses[[0] * 260],
        calibrations=bundle.calibrations[[0] * 260],
    )
    traces = [np.trace(tracker.covariance(k)) for k, _, tracker in follow(still)]
    assert 0.9 * traces[1] < min(traces[1:]) < max(traces) < 4 * traces[1]


def test_in_the_background_it_answers_while_its_kernels_compile(monkeypatch):
    compiled = threading.Event()
    monkeypatch.setattr(uncertainty, "compile_uncertainty", lambda _: compiled.wait(60))
    k, graph, tracker, early = followed(scene(), background=True)
    assert ratios(early, graph, k)[0] > 1
    compiled.set()
    deadline = time.monotonic() + 120
    while ratios(tracker.covariance(k), graph, k)[1] > 1.03:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    tracker.close()
