"""A pose graph before and after its solve, seen along the axis on which it is flattest."""

from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection

from ros2_gbp_slam.cli.plots import BEFORE, ESTIMATE, LOOP, REJECTED, picture
from ros2_gbp_slam.solvers.pose_graph import PoseGraph, PoseGraphSolution


def draw_pose_graph(path: Path, title: str, graph: PoseGraph, solution: PoseGraphSolution) -> None:
    extents = np.ptp(solution.poses[:, : 2 if graph.poses.shape[1] == 3 else 3], axis=0)
    shown = np.sort(np.argsort(extents)[-2:])
    loops, rejected = np.asarray(graph.loops), solution.rejected
    views = (
        (f"Before: chi-squared {graph.edge_chi2().sum():.6g}", graph.poses, BEFORE),
        (f"After: chi-squared {solution.chi2:.6g}", solution.poses, ESTIMATE),
    )
    with picture(path, 12, 6.4) as figure:
        figure.suptitle(title)
        for axes, (heading, poses, colour) in zip(figure.subplots(1, 2), views, strict=True):
            for label, edges, ink, alpha, width in (
                ("rejected", rejected, REJECTED, 0.4, 0.5),
                ("loops", loops & ~rejected, LOOP, 1.0, 0.5),
                ("odometry", ~loops, colour, 1.0, 0.9),
            ):
                if edges.any():
                    segments = list(poses[:, shown][graph.edges[edges]])
                    lines = LineCollection(segments, color=ink, alpha=alpha, linewidth=width)
                    lines.set_label(f"{label} ({edges.sum():,})")
                    axes.add_collection(lines)
            axes.plot(*poses[0, shown], "o", color=colour, label="first pose")
            axes.set(
                title=heading, xlabel=f"{'xyz'[shown[0]]} (m)", ylabel=f"{'xyz'[shown[1]]} (m)"
            )
            axes.set_aspect("equal", adjustable="datalim")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
