"""Our pose-graph solver beside Ceres, GTSAM and g2o. docs/pose-graphs.md explains the tables."""

from __future__ import annotations

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import peers
from peers.problems import GraphProblem
from peers.runs import Options, Run, Step, seconds_to
from ros2_gbp_slam.formats.g2o import read_g2o
from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph, with_false_loops
from ros2_gbp_slam.solvers.pose_graph import PoseGraph, marginal_covariances, solve_pose_graph
from ros2_gbp_slam.solvers.pose_problem import Method, fit
from ros2_gbp_slam.solvers.precision import PRECISIONS, Precision
from ros2_gbp_slam.solvers.spanning_tree import complete_poses

Graphs = dict[str, PoseGraph]
Rows = Iterator[dict[str, str]]

TARGET, TIGHT = 1.001, 1e-10  # Times the lowest cost; and our tolerance for finding that.
UNDAMPED = {"radius": 1e16, "nonmonotonic": 1}  # Gauss-Newton, until steps fail.
SETTINGS: dict[str, dict[str, Options]] = {
    "Ceres": {
        "default": {},
        "light": {"radius": 1e8},
        "cholmod": UNDAMPED,
        "eigen": UNDAMPED | {"sparse": "EIGEN_SPARSE"},
        "nested": UNDAMPED | {"ordering": "NESDIS"},
        "damped": UNDAMPED | {"ordering": "NESDIS", "radius": 1e6},
    },
    "GTSAM": {
        "plain": {"method": "GaussNewton"},
        "init": {"method": "GaussNewton", "init": True},
        "metis": {"method": "GaussNewton", "init": True, "ordering": "METIS"},
        "damped": {"method": "LevenbergMarquardt", "init": True},
    },
    "g2o": {"plain": {"method": "GaussNewton"}, "damped": {"method": "Levenberg"}},
}
# For Ceres, GTSAM and g2o: the fastest setting, and iterations enough to reach the target or to
# take longer than another peer. Other graphs get every setting, as do these with --search.
FASTEST = {
    "ais2klinik": (("eigen", 9), ("plain", 2), ("plain", 5)),
    "city10000": (("cholmod", 6), ("init", 1), ("plain", 6)),
    "cubicle": (("nested", 14), ("metis", 2), ("plain", 3)),
    "intel": (("eigen", 3), ("plain", 3), ("plain", 3)),
    "kitti_00": (("eigen", 4), ("plain", 4), ("plain", 4)),
    "manhattan": (("eigen", 5), ("plain", 5), ("plain", 5)),
    "parking-garage": (("light", 3), ("plain", 4), ("plain", 4)),
    "sphere2500": (("nested", 6), ("init", 2), ("plain", 2)),
    "torus3D": (("damped", 16), ("init", 2), ("plain", 1)),
}
THOROUGH = {"Ceres": ["default", "cholmod"], "GTSAM": ["damped"]}  # For the lowest minimum.


def speed(graphs: Graphs, arguments: argparse.Namespace) -> Rows:
    """Milliseconds to within 0.1 % of the lowest cost."""
    installed, ratios = peers.installed(), []
    for name, graph in graphs.items():
        problem = GraphProblem.of(graph)
        target = TARGET * problem.step(0, solve_pose_graph(graph, tolerance=TIGHT).poses).cost
        times, row = [np.inf], {"graph": name}
        for place, (peer, settings) in enumerate(SETTINGS.items()):
            known = name in FASTEST and not arguments.search
            tried = [FASTEST[name][place]] if known else [(each, 30) for each in settings]
            if peer in installed:
                make = partial(installed[peer].graph_run, problem)
                runs = [(make(settings[setting]), limit) for setting, limit in tried]
                seconds, row[peer] = _race(runs, target, min(times), arguments.repeats)
                times.append(seconds)
        ours = []
        for progress in partial(_has_reached, target), None:
            solve = partial(solve_pose_graph, graph, progress=progress)
            solution, seconds = _best_of(3 * arguments.repeats, solve)
            ours.append(seconds if problem.step(0, solution.poses).cost <= target else np.inf)
        ratios.append(min(times) / np.array(ours))
        row |= {"ours": _ms(ours[0]), "ratio": f"{ratios[-1][0]:.1f}x"}
        yield row | {"ours, by default": _ms(ours[1]), "its ratio": f"{ratios[-1][1]:.1f}x"}
    means = np.exp(np.log(ratios).mean(axis=0))
    yield {"graph": "geometric mean", "ratio": f"{means[0]:.1f}x", "its ratio": f"{means[1]:.1f}x"}


def minima(graphs: Graphs, arguments: argparse.Namespace) -> Rows:
    """Our final cost over each peer's lowest, after adding --noise and dead reckoning again."""
    installed = peers.installed()
    for name, clean in graphs.items():
        graph = _with_noise(clean, arguments.noise) if arguments.noise else clean
        problem, solution = GraphProblem.of(graph), solve_pose_graph(graph)
        ours = problem.step(0, solution.poses).cost
        row = {"graph": name, "ours": f"{ours:.6g}", "converged": str(solution.converged)}
        for peer in (peer for peer in THOROUGH if peer in installed):
            runs = [installed[peer].graph_run(problem, SETTINGS[peer][s]) for s in THOROUGH[peer]]
            costs = [step.cost for run in runs for step in _steps(run, arguments.iterations, False)]
            row[peer] = f"{ours / min(costs):.4f}" if costs else "fails"
        if "Ceres" in installed:
            polish = installed["Ceres"].graph_run(replace(problem, poses=solution.poses), UNDAMPED)
            row["Ceres from ours"] = f"{ours / min(step.cost for step in polish(5, True)):.4f}"
        yield row


def precisions(graphs: Graphs, arguments: argparse.Namespace) -> Rows:
    """Milliseconds, the preconditioner's MB and the peak MB; then fully converged positions."""
    for name, graph in graphs.items():
        row, size = {"graph": name}, 2 if graph.poses.shape[1] == 3 else 3
        for precision in PRECISIONS:
            solve = partial(solve_pose_graph, graph, precision)
            solution, seconds = _best_of(arguments.repeats, solve)
            sizes = f"{solution.factor_bytes / 1e6:.1f} / {_peak_mb(solve):.0f}"
            row[precision] = f"{_ms(seconds)} / {sizes}"
        mixed, exact = (solve_pose_graph(graph, p, tolerance=TIGHT) for p in ("mixed", "float64"))
        gap = np.linalg.norm((mixed.poses - exact.poses)[:, :size], axis=1).max()
        half = Method(Precision(np.float16, np.float16), max_steps=20)
        everything = np.ones(len(graph.edges), bool)
        outcome = fit(graph._constraints, everything, graph._start, half, True).outcome
        rounded = graph.edge_chi2(exact.poses.astype(np.float16)).sum()
        yield row | {
            "worst gap, m": f"{gap:.0e}",
            "float16 CGNR": f"{outcome.cost / exact.chi2:.4g}x, {outcome.cg_iterations} CG",
            "float16 poses": f"{rounded / exact.chi2:.4g}x",
        }


def false_loops(graphs: Graphs, _: argparse.Namespace) -> Rows:
    """False loops kept, true ones lost, the true edges' cost over the optimum, and seconds."""
    for name, clean in graphs.items():
        row, true, optimum = {"graph": name}, len(clean.edges), solve_pose_graph(clean).chi2
        solve_pose_graph(with_false_loops(_small_like(clean), 0.3), robust=True)  # Loads kernels.
        for case, share, run in ("clean", 0, 1), ("30 % false", 0.3, 1), ("in runs of 6", 0.3, 6):
            graph = with_false_loops(clean, share, run=run) if share else clean
            solution, seconds = _timed(partial(solve_pose_graph, graph, robust=True))
            lost, caught = np.split(solution.rejected, [true])
            ratio = clean.edge_chi2(solution.poses).sum() / optimum
            row[case] = f"{(~caught).sum()}/{len(caught)}, {lost.sum()}, {ratio:.3f}, {seconds:.2f}"
        yield row


def covariances(graphs: Graphs, arguments: argparse.Namespace) -> Rows:
    """The worst difference from GTSAM's marginals over 50 poses, as a share of the sigmas."""
    gtsam = peers.installed()["GTSAM"]
    for name, start in graphs.items():
        graph = replace(start, poses=solve_pose_graph(start, tolerance=TIGHT).poses)
        wanted = np.linspace(1, len(graph.poses) - 1, 50).astype(int)
        ours, seconds = _best_of(arguments.repeats, partial(marginal_covariances, graph, wanted))
        try:
            theirs, their_seconds = gtsam.marginals(GraphProblem.of(graph), wanted.tolist())
        except RuntimeError:
            yield {"graph": name, "difference": "-", "ours, ms": _ms(seconds), "GTSAM": "fails"}
            continue
        sigmas = np.sqrt(np.einsum("eii->ei", theirs))
        gap = np.abs((ours - theirs) / sigmas[:, None] / sigmas[:, :, None]).max()
        row = {"graph": name, "difference": f"{gap:.0e}", "ours, ms": _ms(seconds)}
        yield row | {"GTSAM": _ms(their_seconds)}


def scale(_: Graphs, arguments: argparse.Namespace) -> Rows:
    """Simulated 3D drives: from dead reckoning, then robustly with one new loop once solved."""
    for count in 1_000, 10_000, 100_000:
        graph, _truth = simulate_pose_graph(count)
        solution, seconds = _best_of(arguments.repeats, partial(solve_pose_graph, graph))
        row = {"poses": f"{count:,}", "edges": f"{len(graph.edges):,}", "ms": _ms(seconds)}
        row["peak MB"] = f"{_peak_mb(partial(solve_pose_graph, graph)):.0f}"
        fields = "edges", "measurements", "information", "loops"
        before = replace(graph, **{field: getattr(graph, field)[:-1] for field in fields})
        live = replace(graph, poses=solve_pose_graph(before).poses)
        solved = replace(graph, poses=solution.poses)
        misled = with_false_loops(solved, 1 / np.count_nonzero(graph.loops))
        for case, event in ("true loop, ms", live), ("false loop, ms", misled):
            row[case] = _ms(_best_of(1, partial(solve_pose_graph, event, robust=True))[1])
        yield row


def _has_reached(target: float, _: int, cost: float) -> bool:
    return cost <= target


def _race(
    runs: list[tuple[Run, int]], target: float, lead: float, repeats: int
) -> tuple[float, str]:
    """The best seconds to the `target`, and as text. Only a run near the `lead` is repeated."""
    best, longest = np.inf, 0.0
    for run, limit in runs:
        trace = _steps(run, limit, True)
        time_it = partial(seconds_to, run, trace, lambda step: step.cost <= target)
        once = time_it(0)
        best = min(best, time_it(repeats) if once < 2 * min(best, lead) else once)
        longest = max([longest, *(step.seconds for step in trace)])
    return best, _ms(best) if best < np.inf else f"> {_ms(longest)}" if longest else "fails"


def _steps(run: Run, iterations: int, trace: bool) -> list[Step]:
    try:
        return run(iterations, trace)
    except (RuntimeError, IndexError):  # The peer gave up.
        return []


def _with_noise(graph: PoseGraph, sigma: float) -> PoseGraph:
    """Disturb each measurement by `sigma` radians and metres, and widen its covariance to match."""
    count, size, _ = graph.information.shape
    noise = np.random.default_rng(0).normal(0, sigma, (count, size))
    measured = (se2 if size == 3 else se3).retract(graph.measurements, noise)
    information = np.linalg.inv(np.linalg.inv(graph.information) + sigma**2 * np.eye(size))
    poses = complete_poses(graph.poses, np.arange(len(graph.poses)) == 0, graph.edges, measured)
    return PoseGraph(poses, graph.edges, measured, information)


def _small_like(graph: PoseGraph) -> PoseGraph:
    return simulate_pose_graph(300, planar=graph.poses.shape[1] == 3)[0]


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _best_of(repeats: int, call: Callable[[], Any]) -> tuple[Any, float]:
    """The first call loads the kernels."""
    return call(), min(_timed(call)[1] for _ in range(repeats))


def _peak_mb(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def _ms(seconds: float) -> str:
    return f"{1e3 * seconds:.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def main() -> None:
    tables = {t.__name__: t for t in (speed, minima, precisions, false_loops, covariances, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .g2o files, each a connected graph")
    parser.add_argument("table", nargs="?", choices=tables, default="speed")
    parser.add_argument("--only", nargs="+", metavar="GRAPH", help="the files' stems")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs; the best counts")
    parser.add_argument("--search", action="store_true", help="speed: try every peer setting")
    parser.add_argument("--noise", type=float, default=0.0, help="minima: in radians and metres")
    parser.add_argument("--iterations", type=int, default=100, help="minima: the peers' limit")
    arguments = parser.parse_args()
    files = [] if arguments.table == "scale" else sorted(arguments.folder.glob("*.g2o"))
    graphs = {f.stem: read_g2o(f).graph for f in files if f.stem in (arguments.only or [f.stem])}
    if not graphs and arguments.table != "scale":
        parser.error(f"no such .g2o files in {arguments.folder}")
    table, columns = tables[arguments.table], list[str]()
    print(table.__doc__)
    for row in table(graphs, arguments):
        if not columns:
            columns = list(row)
            print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        print(f"| {' | '.join(row.get(column, '') for column in columns)} |", flush=True)


if __name__ == "__main__":
    main()
