"""Our pose-graph solver beside Ceres, GTSAM and g2o. docs/benchmarks.md explains the tables."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from precision_study import HALF_CGNR, HALF_POSES, draw_precisions, peak_mb, study_precisions
from reporting import Row, best_of, ms, print_table, timed, times
from scipy.spatial.transform import Rotation

import peers
from peers.problems import GraphProblem
from peers.runs import Options, Run, Step, seconds_to
from ros2_gbp_slam.formats.g2o import read_g2o
from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph, with_false_loops
from ros2_gbp_slam.solvers.pose_graph import (
    PRECONDITIONERS,
    PoseGraph,
    marginal_covariances,
    solve_pose_graph,
)
from ros2_gbp_slam.solvers.spanning_tree import complete_poses

Graphs = dict[str, PoseGraph]
Rows = Iterator[Row]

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
    "ais2klinik": (("eigen", 9), ("damped", 2), ("plain", 5)),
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
        theirs, row = [np.inf], {"graph": name}
        for place, (peer, settings) in enumerate(SETTINGS.items()):
            known = name in FASTEST and not arguments.search
            tried = [FASTEST[name][place]] if known else [(each, 30) for each in settings]
            if peer in installed:
                make = partial(installed[peer].graph_run, problem)
                runs = [(make(settings[setting]), limit) for setting, limit in tried]
                seconds, row[peer] = _race(runs, target, min(theirs), arguments.repeats)
                theirs.append(seconds)
        ours = []
        for progress in partial(_has_reached, target), None:
            solve = partial(solve_pose_graph, graph, progress=progress)
            solution, seconds = best_of(3 * arguments.repeats, solve)
            ours.append(seconds if problem.step(0, solution.poses).cost <= target else np.inf)
        ratios.append(min(theirs) / np.array(ours))
        row |= {"ours": ms(ours[0]), "ratio": times(ratios[-1][0])}
        yield row | {"ours, by default": ms(ours[1]), "its ratio": times(ratios[-1][1])}
    # A graph on which no peer reaches the target has no ratio.
    means = np.exp(
        np.mean([np.log(each) for each in ratios if each[0] < np.inf] or [[np.inf] * 2], 0)
    )
    yield {"graph": "geometric mean", "ratio": times(means[0]), "its ratio": times(means[1])}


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
        for column, start in ("ours", solution), ("the clean optimum", solve_pose_graph(clean)):
            if "Ceres" in installed:
                run = installed["Ceres"].graph_run(replace(problem, poses=start.poses), {})
                lowest = min(step.cost for step in run(arguments.iterations, False))
                row[f"Ceres from {column}"] = f"{ours / lowest:.4f}"
        yield row


def precisions(graphs: Graphs, arguments: argparse.Namespace) -> Rows:
    """Milliseconds / the preconditioner's MB / peak MB; then each fully converged."""
    studies = {}
    for name, graph in graphs.items():
        studies[name] = study = study_precisions(graph, arguments.repeats)
        row = {"graph": name}
        for precision, (seconds, factor, peak) in study.uses.items():
            row[precision] = f"{ms(seconds)} / {factor:.1f} / {peak:.0f}"
        row["mixed to float64, m"] = f"{study.gap:.0e}"
        yield row | {way: f"{1 + study.excess[way]:.4g}x" for way in (HALF_CGNR, HALF_POSES)}
    if arguments.plot:
        draw_precisions(arguments.plot, studies)


def incomplete(graphs: Graphs, _: argparse.Namespace) -> Rows:
    """Milliseconds and CG iterations with each preconditioner, and the ratio of the final costs."""
    for name, graph in graphs.items():
        row, costs = {"graph": name}, []
        for kind in PRECONDITIONERS:
            solve_pose_graph(_small_like(graph), preconditioner=kind)  # Loads kernels.
            solution, seconds = timed(partial(solve_pose_graph, graph, preconditioner=kind))
            row[kind] = f"{ms(seconds)} / {solution.cg_iterations}"
            costs.append(solution.chi2)
        yield row | {"cost": f"{costs[1] / costs[0]:.4f}x", "converged": str(solution.converged)}


def false_loops(graphs: Graphs, _: argparse.Namespace) -> Rows:
    """False loops kept, true ones lost, the true edges' cost over the optimum, and seconds."""
    for name, clean in graphs.items():
        row, true, optimum = {"graph": name}, len(clean.edges), solve_pose_graph(clean).chi2
        solve_pose_graph(with_false_loops(_small_like(clean), 0.3), robust=True)  # Loads kernels.
        for case, share, run in ("clean", 0, 1), ("30 % false", 0.3, 1), ("in runs of 6", 0.3, 6):
            graph = with_false_loops(clean, share, run=run) if share else clean
            solution, seconds = timed(partial(solve_pose_graph, graph, robust=True))
            lost, caught = np.split(solution.rejected, [true])
            ratio = clean.edge_chi2(solution.poses).sum() / optimum
            row[case] = f"{(~caught).sum()}/{len(caught)}, {lost.sum()}, {ratio:.3f}, {seconds:.2f}"
        yield row


def covariances(graphs: Graphs, arguments: argparse.Namespace) -> Rows:
    """The worst difference from GTSAM's marginals over 50 poses, as a share of the sigmas."""
    gtsam = peers.installed()["GTSAM"]
    for name, start in graphs.items():
        poses = solve_pose_graph(start, tolerance=TIGHT).poses
        solved, wanted = replace(start, poses=poses), np.linspace(1, len(poses) - 1, 50).astype(int)
        # GTSAM defines an edge's error differently, which matters only where that is not zero.
        spans = (se2 if poses.shape[1] == 3 else se3).between(*poses[start.edges.T])
        row = {"graph": name}
        for case, graph in ("zero errors", replace(solved, measurements=spans)), ("real", solved):
            ours, seconds = best_of(arguments.repeats, partial(marginal_covariances, graph, wanted))
            try:
                theirs, their_seconds = gtsam.marginals(GraphProblem.of(graph), wanted.tolist())
                sigmas = np.sqrt(np.einsum("eii->ei", theirs))
                gap = np.abs((ours - theirs) / sigmas[:, None] / sigmas[:, :, None]).max()
                row[case] = f"{gap:.0e}"
            except RuntimeError:
                row[case], their_seconds = "GTSAM fails", np.inf
        yield row | {"ours, ms": ms(seconds), "GTSAM, ms": ms(their_seconds)}


def nees(_: Graphs, __: argparse.Namespace) -> Rows:
    """The mean NEES of the last pose over 400 simulated 3D drives. An honest one is 6."""
    for count in 100, 1_000:
        squares = []
        for seed in range(400):
            graph, truth = simulate_pose_graph(count, seed=seed)
            solved = replace(graph, poses=solve_pose_graph(graph).poses)
            squares.append(_nees(solved, truth[-1]))
        yield {"poses": f"{count:,}", "NEES": f"{np.mean(squares):.2f}"}


def scale(_: Graphs, arguments: argparse.Namespace) -> Rows:
    """Simulated 3D drives: from dead reckoning, then robustly with one new loop once solved."""
    for count in 1_000, 10_000, 100_000:
        graph, _truth = simulate_pose_graph(count)
        solution, seconds = best_of(arguments.repeats, partial(solve_pose_graph, graph))
        row = {"poses": f"{count:,}", "edges": f"{len(graph.edges):,}", "ms": ms(seconds)}
        row["peak MB"] = f"{peak_mb(partial(solve_pose_graph, graph)):.0f}"
        fields = "edges", "measurements", "information", "loops"
        before = replace(graph, **{field: getattr(graph, field)[:-1] for field in fields})
        live = replace(graph, poses=solve_pose_graph(before).poses)
        solved = replace(graph, poses=solution.poses)
        misled = with_false_loops(solved, 1 / np.count_nonzero(graph.loops))
        for case, event in ("true loop, ms", live), ("false loop, ms", misled):
            row[case] = ms(best_of(1, partial(solve_pose_graph, event, robust=True))[1])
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
    return best, ms(best) if best < np.inf else f"> {ms(longest)}" if longest else "fails"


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


def _nees(solved: PoseGraph, truth: Floats) -> float:
    miss = se3.between(solved.poses[-1], truth)
    turn = Rotation.from_quat(miss[3:]).as_rotvec()
    error = np.append(miss[:3] - np.cross(turn, miss[:3]) / 2, turn)  # The logarithm, nearly.
    (covariance,) = marginal_covariances(solved, [len(solved.poses) - 1])
    return float(error @ np.linalg.solve(covariance, error))


def _small_like(graph: PoseGraph) -> PoseGraph:
    return simulate_pose_graph(300, planar=graph.poses.shape[1] == 3)[0]


def main() -> None:
    simulated = nees, scale
    every = speed, minima, precisions, incomplete, false_loops, covariances, *simulated
    tables = {table.__name__: table for table in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .g2o files, each a connected graph")
    parser.add_argument("table", nargs="?", choices=tables, default="speed")
    parser.add_argument("--only", nargs="+", metavar="GRAPH", help="the files' stems")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs; the best counts")
    parser.add_argument("--search", action="store_true", help="speed: try every peer setting")
    parser.add_argument("--noise", type=float, default=0.0, help="minima: in radians and metres")
    parser.add_argument("--iterations", type=int, default=100, help="minima: the peers' limit")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="precisions: draw the study")
    arguments = parser.parse_args()
    table = tables[arguments.table]
    files = [] if table in simulated else sorted(arguments.folder.glob("*.g2o"))
    graphs = {f.stem: read_g2o(f).graph for f in files if f.stem in (arguments.only or [f.stem])}
    if not graphs and table not in simulated:
        parser.error(f"no such .g2o files in {arguments.folder}")
    print_table(table.__doc__, table(graphs, arguments))


if __name__ == "__main__":
    main()
