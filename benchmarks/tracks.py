"""Stereo tracks, live and in batch, beside GTSAM. docs/benchmarks.md explains the tables."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import gtsam
import numpy as np
from reporting import Row, best_of, ms, print_tables, timed, times

from peers.gtsam_stereo import Tracks, aligned_error
from ros2_gbp_slam import (
    Bundle,
    Config,
    Observations,
    Slam,
    bundle_marginals,
    read_stereo_tracks,
    simulate_drive,
    solve_bundle,
)
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.bundle import Edges
from ros2_gbp_slam.graph.events import Event
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.solvers.precision import PRECISIONS

LIVE_TARGET, BATCH_TARGET = 5e-3, 1e-3  # Metres from the optimum, RMS.
ISAM2_SETTINGS = (0.1, 10), (0.1, 1), (0.01, 1)  # The threshold for relinearising, and its period.


def live(arguments: argparse.Namespace) -> Iterator[Row]:
    """One keyframe at a time: milliseconds for each, and millimetres from GTSAM's optimum."""
    tracks, trace, events = _load(arguments.data)
    optimum, fastest = trace[-1][2], np.inf

    def row(solver: str, seconds: float, positions: Floats) -> Row:
        error = aligned_error(positions, optimum)
        ratio = times(fastest / seconds) if error < LIVE_TARGET else "-"
        figures = {"ms": ms(seconds / len(optimum)), "mm": f"{1e3 * error:.2f}", "ratio": ratio}
        return {"solver": solver} | figures

    theirs = {setting: tracks.incremental(*setting) for setting in ISAM2_SETTINGS}
    close = [
        t for t, positions in theirs.values() if aligned_error(positions, optimum) < LIVE_TARGET
    ]
    fastest = min(close, default=np.inf)
    for (threshold, period), result in theirs.items():
        yield row(f"iSAM2, relinearising at {threshold} every {period}", *result)
    for solver in "gbp", "cgnr":
        for name, finish in (solver, False), (f"{solver}, then `finish`", True):
            feed = partial(_feed, events, Config(solver=solver), finish)
            slam, seconds = best_of(arguments.repeats, feed)
            yield row(name, seconds, _positions(slam))


def batch(arguments: argparse.Namespace) -> Iterator[Row]:
    """From visual odometry to 1 mm of GTSAM's optimum."""
    tracks, trace, events = _load(arguments.data)
    optimum, start = trace[-1][2], _unsolved(events)
    steps = next(
        k for k, step in enumerate(trace, 1) if aligned_error(step[2], optimum) < BATCH_TARGET
    )
    theirs = min(tracks.batch(steps)[-1][0] for _ in range(arguments.repeats))

    def row(solver: str, steps: int, seconds: float, positions: Floats) -> Row:
        error = f"{1e3 * aligned_error(positions, optimum):.2f}"
        figures = {"ms": ms(seconds), "mm": error, "ratio": times(theirs / seconds)}
        return {"solver": solver, "steps": str(steps)} | figures

    yield row("GTSAM", steps, theirs, trace[steps - 1][2])
    solves = [partial(solve_bundle, start, max_iterations=k) for k in range(1, len(trace))]
    close = (s for s in solves if aligned_error(s().bundle.poses[:, :3], optimum) < BATCH_TARGET)
    for name, solve in (
        ("ours", next(close)),
        ("ours, to convergence", partial(solve_bundle, start)),
    ):
        result, seconds = best_of(3 * arguments.repeats, solve)
        yield row(name, result.iterations, seconds, result.bundle.poses[:, :3])


def long_drives(arguments: argparse.Namespace) -> Iterator[Row]:
    """Refining a simulated stereo drive, and the worst distance from a tight float64 solve."""
    for count in 150, 1000, 5000:
        start = _feed(simulate_drive(count, laps=0.98).events, Config()).graph.to_bundle()
        result, seconds = best_of(arguments.repeats, partial(solve_bundle, start))
        exact = solve_bundle(result.bundle, precision="float64", tolerance=1e-9).bundle
        gap = np.linalg.norm((result.bundle.poses - exact.poses)[:, :3], axis=1).max()
        row = {"keyframes": f"{count:,}", "observations": f"{len(start.keyframes):,}"}
        yield row | {"steps": str(result.iterations), "ms": ms(seconds), "mm": f"{1e3 * gap:.2f}"}


def window(arguments: argparse.Namespace) -> Iterator[Row]:
    """A window of 50 keyframes: milliseconds for each, and the trajectory's error in metres."""
    drive = simulate_drive(300, laps=0.9)
    _, trace, events = _load(arguments.data)
    for name, given, truth in (
        ("simulated drive", drive.events, drive.ground_truth.poses[:, :3]),
        ("stereo_tracks", events, trace[-1][2]),
    ):
        row = {"input": name}
        for precision in PRECISIONS:
            config = Config(solver="cgnr", window=50, precision=precision)
            slam, seconds = best_of(arguments.repeats, partial(_feed, given, config))
            error = aligned_error(_positions(slam), truth)
            row[precision] = f"{ms(seconds / len(truth))} / {error:.4g}"
        yield row


def marginals(arguments: argparse.Namespace) -> Iterator[Row]:
    """Every keyframe's covariance: the worst difference from GTSAM's, as a share of the sigmas."""
    tracks, _, events = _load(arguments.data)
    graph, values, known = gtsam.NonlinearFactorGraph(), gtsam.Values(), set[int]()
    for i, pose in tracks.poses.items():
        tracks.add(i, pose, graph, values, known)
    values = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()

    def by_gtsam() -> Floats:
        solver = gtsam.Marginals(graph, values)
        return np.roll([solver.marginalCovariance(i) for i in tracks.poses], 3, axis=(1, 2))

    (theirs, their_seconds), solved = timed(by_gtsam), solve_bundle(_unsolved(events)).bundle
    prior = Edges(np.array([[WORLD, 0]]), solved.poses[:1], np.eye(6)[None] * 1e8)  # As GTSAM's.
    solve = partial(bundle_marginals, replace(solved, edges=prior))
    ours, seconds = best_of(arguments.repeats, solve)
    sigmas = np.sqrt(np.einsum("kii->ki", theirs))
    gap = np.abs((ours - theirs) / sigmas[:, None] / sigmas[:, :, None]).max()
    yield {"difference": f"{gap:.1e}", "ours, ms": ms(seconds), "GTSAM, ms": ms(their_seconds)}


def consistency(_: argparse.Namespace) -> Iterator[Row]:
    """Mean NEES of the published pose at the end of 50 simulated runs of 60 keyframes."""
    for sensor in "stereo", "rgbd":
        scores: dict[str, list[float]] = {"gbp": [], "cgnr": []}
        for seed in range(50):
            drive = simulate_drive(60, seed, sensor=sensor, laps=0.4, features=60)
            for solver, own in scores.items():
                run = _stepping(drive.events, Config(solver=solver))
                *_earlier, latest = (slam.snapshot().latest for slam in run)
                error = se3.between(drive.ground_truth.poses[-1], latest.pose)
                error = error[:6] * np.repeat([1, 2 * np.sign(error[6])], 3)
                own.append(error @ np.linalg.solve(latest.covariance, error))
        yield {"sensor": sensor} | {name: f"{np.mean(own):.1f}" for name, own in scores.items()}


@cache
def _load(data: Path) -> tuple[Tracks, list[tuple[float, float, Floats]], list[Event]]:
    """GTSAM's problem and the trace of its batch solve, and our events."""
    tracks = Tracks(data / "stereo_tracks")
    return tracks, tracks.batch(), list(read_stereo_tracks(data / "stereo_tracks").events)


def _stepping(events: Iterable[Event], config: Config) -> Iterator[Slam]:
    slam = Slam(config=config)
    for event in events:
        slam.add(event)
        if isinstance(event, Observations):
            slam.step()
            yield slam


def _feed(events: Iterable[Event], config: Config, finish: bool = False) -> Slam:
    *_, slam = _stepping(events, config)
    if finish:
        slam.finish()
    return slam


def _unsolved(events: Iterable[Event]) -> Bundle:
    slam = Slam()
    for event in events:
        slam.add(event)
    return slam.graph.to_bundle()


def _positions(slam: Slam) -> Floats:
    return np.array(slam.graph.keyframes.rows["pose"][:, :3])


if __name__ == "__main__":
    tables = live, batch, long_drives, window, marginals, consistency
    print_tables(argparse.ArgumentParser(description=__doc__), *tables)
