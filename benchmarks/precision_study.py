"""What each precision costs and saves on a pose graph, and where float16 alone fails."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from reporting import best_of

from ros2_gbp_slam.solvers.pose_graph import PoseGraph, solve_pose_graph
from ros2_gbp_slam.solvers.pose_problem import Method, fit
from ros2_gbp_slam.solvers.precision import PRECISIONS, Precision

HALF_CGNR, HALF_POSES = "float16 CGNR", "float16 poses"
CONVERGED = 1e-14  # As a tolerance. Soft modes move by millimetres for 1e-10 of the cost.


class Use(NamedTuple):
    seconds: float
    factor_mb: float
    peak_mb: float


class Study(NamedTuple):
    uses: dict[str, Use]  # By precision, at the default tolerance.
    excess: dict[str, float]  # Of the final cost over float64's, as a share.
    gap: float  # The farthest that a position of "mixed" lies from float64's.


def study_precisions(graph: PoseGraph, repeats: int) -> Study:
    uses, ends = {}, {}
    for precision in PRECISIONS:
        solve = partial(solve_pose_graph, graph, precision)
        solution, seconds = best_of(repeats, solve)
        uses[precision] = Use(seconds, solution.factor_bytes / 1e6, peak_mb(solve))
        ends[precision] = solve(tolerance=CONVERGED).poses
    exact, size = ends.pop("float64"), 2 if graph.poses.shape[1] == 3 else 3
    half = Method(Precision(np.float16, np.float16), max_steps=20)
    everything = np.ones(len(graph.edges), bool)
    ends[HALF_CGNR] = fit(graph._constraints, everything, graph._start, half, True).poses
    ends[HALF_POSES] = exact.astype(np.float16)
    optimum = graph.edge_chi2(exact).sum()
    excess = {way: graph.edge_chi2(poses).sum() / optimum - 1 for way, poses in ends.items()}
    return Study(uses, excess, np.linalg.norm((ends["mixed"] - exact)[:, :size], axis=1).max())


def peak_mb(call: Callable[[], object]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def draw_precisions(path: Path, studies: dict[str, Study]) -> None:
    from ros2_gbp_slam.cli.plots import picture

    names, excess = list(studies), [study.excess for study in studies.values()]
    with picture(path, 11, 4) as figure:
        cost, time, memory = figure.subplots(1, 3, sharey=True, width_ratios=[2, 1, 1])
        for k, (way, marker) in enumerate(zip(excess[0], "oxs^", strict=True)):
            style = {"marker": marker, "color": f"C{k}", "linestyle": "", "alpha": 0.8}
            cost.semilogx([max(each[way], 1e-10) for each in excess], names, label=way, **style)
            if way in PRECISIONS:
                shares = [np.divide(s.uses[way], s.uses["float64"]) for s in studies.values()]
                time.plot(np.array(shares)[:, 0], names, **style)
                memory.plot(np.array(shares)[:, 1], names, **style)
        cost.set(title="Cost above float64's", xlabel="share, clipped at 1e-10 (line: 0.1 %)")
        time.set(title="Time", xlabel="times float64's", xlim=(0, 1.6))
        memory.set(title="Preconditioner's memory", xlabel="times float64's", xlim=(0, 1.05))
        for axes, mark in (cost, 1e-3), (time, 1), (memory, 1):
            axes.axvline(mark, color="grey", linewidth=0.8)
        cost.invert_yaxis()
        figure.legend(loc="outside lower center", ncols=4)
