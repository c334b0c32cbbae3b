"""Bundle adjustment beside Ceres, GTSAM and g2o. docs/benchmarks.md explains the tables."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from reporting import Row, best_of, geometric_mean, ms, print_tables, times

import peers
from peers.problems import BundleProblem
from peers.runs import Options, Run, Step, seconds_to, with_are_crossing
from ros2_gbp_slam import Bundle, Camera, adjust_bundle, read_bundle
from ros2_gbp_slam.adjust import SOLVERS
from ros2_gbp_slam.simulation.scene import WEBCAM, simulate_bundle

TARGET_ARE, TARGET_COST = 1.5, 1.01  # In pixels, and times the lowest cost.
# By any solver in any run. Another file's is the lowest of this run.
LOWEST = {"fr1desk": 18162.4, "fr1desk_small": 3327.8, "fr1xyz": 17712.1, "fr2robot2": 1858.6}
DENSE = {"solver": "DENSE_SCHUR"}
ITERATIVE = {"solver": "ITERATIVE_SCHUR", "preconditioner": "JACOBI"}
DAMPINGS: list[Options] = [{}, *({"levenberg": 1, "radius": r} for r in (1e-2, 1e-3, 1e-4))]
SEQUENTIAL = {"method": "LevenbergMarquardt", "solver": "SEQUENTIAL_CHOLESKY"}
SETTINGS: dict[str, list[Options]] = {
    "Ceres": [linear | damping for linear in (DENSE, ITERATIVE) for damping in DAMPINGS],
    "GTSAM": [SEQUENTIAL | {"damping": damping} for damping in (1e2, 1e4)],
    "g2o": [{"method": "Levenberg", "solver": solver} for solver in ("Dense", "PCG")],
}
PEER_ITERATIONS = 20
CAMERAS = {"wide": Camera(200, 200, 320, 240), "webcam": WEBCAM, "long": Camera(3e3, 3e3, 960, 540)}

installed = cache(peers.installed)


@dataclass
class Race:
    """One problem, and how each setting of some peers fares on it."""

    bundle: Bundle
    traces: dict[str, list[tuple[Run, list[Step]]]]

    @classmethod
    def of(cls, bundle: Bundle, *names: str) -> Race:
        problem, traces = BundleProblem.of(bundle), {}
        for name in (name for name in names if name in installed()):
            runs = [installed()[name].bundle_run(problem, options) for options in SETTINGS[name]]
            traces[name] = [
                (run, with_are_crossing(run, run(PEER_ITERATIONS, True), TARGET_ARE))
                for run in runs
            ]
        return cls(bundle, traces)

    def lowest(self) -> float:
        theirs = [trace[-1].cost for runs in self.traces.values() for _, trace in runs]
        return min(
            theirs + [score(adjust_bundle(self.bundle, solver=s).bundle).cost for s in SOLVERS]
        )

    def theirs(self, name: str, reached: Callable[[Step], bool], repeats: int) -> float:
        """Seconds at the peer's fastest setting. Only those near the lead are repeated."""
        runs = self.traces.get(name, [])
        once = [seconds_to(run, trace, reached, 0) for run, trace in runs]
        near = [run for run, first in zip(runs, once, strict=True) if first < 1.5 * min(once)]
        return min((seconds_to(*run, reached, repeats) for run in near), default=np.inf)

    def ours(self, solver: str, cost: float, repeats: int) -> float:
        """Seconds to that cost. Like a peer, it is stopped at the iteration that gets there."""
        solve = partial(adjust_bundle, self.bundle, solver=solver)
        for count in range(1, solve().iterations + 1):
            if solve(max_iterations=count).cost <= cost:
                result, seconds = best_of(repeats, partial(solve, max_iterations=count))
                if score(result.bundle).cost <= cost:
                    return seconds
        return np.inf


def read_bundles(data: Path) -> dict[str, Bundle]:
    if not (files := sorted((data / "ba").glob("*.txt"))):
        raise SystemExit(f"no problems in {data / 'ba'}")
    return {file.stem: read_bundle(file) for file in files}


def score(bundle: Bundle) -> Step:
    """By the peers' measure, which shares no arithmetic with ours."""
    problem = BundleProblem.of(bundle)
    return problem.step(0.0, problem.cameras, problem.points)


def to_optimum(arguments: argparse.Namespace) -> Iterator[Row]:
    """Milliseconds to within 1 % of the lowest cost; then by default, to convergence."""
    ratios = []
    for name, bundle in read_bundles(arguments.data).items():
        race = Race.of(bundle, *arguments.peers)
        lowest = min(race.lowest(), LOWEST.get(name, np.inf))
        close = partial(_costs_less, TARGET_COST * lowest)
        theirs = {peer: race.theirs(peer, close, arguments.repeats) for peer in race.traces}
        ours = {s: race.ours(s, TARGET_COST * lowest, 3 * arguments.repeats) for s in SOLVERS}
        result, seconds = best_of(3 * arguments.repeats, partial(adjust_bundle, bundle))
        ratios.append(min(theirs.values(), default=np.inf) / min(ours.values()))
        row = {"problem": name} | {who: ms(each) for who, each in (theirs | ours).items()}
        excess = f"{100 * (score(result.bundle).cost / lowest - 1):.2f} %"
        yield row | {"ratio": times(ratios[-1]), "converged": ms(seconds), "over lowest": excess}
    yield {"problem": "geometric mean", "ratio": times(geometric_mean(ratios))}


def scenes(arguments: argparse.Namespace) -> Iterator[Row]:
    """Simulated scenes, 0.1 m to 100 m deep: the worst cost over that of Ceres from the truth."""
    for name, camera in CAMERAS.items():
        worst = dict.fromkeys(SOLVERS, -np.inf)
        for seed, scale in enumerate([0.1, 1.0, 10.0, 100.0] * arguments.repeats):
            start, truth = simulate_bundle(seed, scale=scale, camera=camera)
            lowest = installed()["Ceres"].bundle_run(BundleProblem.of(truth), DENSE)(50, False)[-1]
            for solver in SOLVERS:
                cost = score(adjust_bundle(start, solver=solver).bundle).cost
                worst[solver] = max(worst[solver], cost / lowest.cost - 1)
        row = {solver: f"{100 * excess:.2f} %" for solver, excess in worst.items()}
        yield {"camera": f"{name}, f = {camera.fx:g} px"} | row


def _costs_less(bound: float, step: Step) -> bool:
    return step.cost <= bound


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="+", choices=SETTINGS, default=SETTINGS)
    print_tables(parser, to_optimum, scenes)
