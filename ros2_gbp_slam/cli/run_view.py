"""The picture of a finished run."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ros2_gbp_slam.cli import plots
from ros2_gbp_slam.cli.map_view import MapView, is_elongated
from ros2_gbp_slam.cli.results import Results
from ros2_gbp_slam.cli.terminal import printable


def draw_run(results: Results, path: Path) -> None:
    with plots.picture(path, 12, 6.6) as figure:
        if is_elongated(results.trajectory.poses):
            panels = figure.subplot_mosaic("mm\net", height_ratios=[2, 1])
        else:
            panels = figure.subplot_mosaic("me\nmt", width_ratios=[3, 2])
        _draw_map(panels["m"], results)
        _draw_errors(panels["e"], results)
        _draw_times(panels["t"], results)


def _draw_map(axes: Axes, results: Results) -> None:
    snapshot, poses = results.snapshot, results.trajectory.poses
    view = MapView(axes, poses)
    view.path(poses[:, :3], "Estimate", plots.ESTIMATE, width=2.6)
    view.path(results.given.poses[:, :3], results.run.given, plots.BEFORE, width=0.9)
    if results.accuracy:
        view.truth(results.accuracy.true_positions)
    for loops, label, colour in (
        (snapshot.loops, "Loop", plots.LOOP),
        (snapshot.rejected_loops, "Rejected loop", plots.REJECTED),
    ):
        view.loops(snapshot.poses[np.searchsorted(snapshot.stamps, loops), :3], label, colour)
    view.landmarks(snapshot.points)
    axes.set_title(f"{printable(results.source.resolve().name)[:40]}: {results.size()}", pad=24)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, ncols=5)


def _draw_errors(axes: Axes, results: Results) -> None:
    stamps, poses = results.trajectory
    if accuracy := results.accuracy:
        title = f"Distance from the ground truth: ATE {accuracy.ate:.3g} m"
        axes.plot(np.searchsorted(stamps, accuracy.stamps), accuracy.errors, color=plots.ESTIMATE)
    else:
        title = f"Correction to the {results.run.given.lower()} poses"
        corrections = np.linalg.norm(poses[:, :3] - results.given.poses[:, :3], axis=1)
        axes.plot(corrections, color=plots.ESTIMATE)
    axes.set(title=title, xlabel=results.run.unit.title(), ylabel="m", ylim=(0, None))


def _draw_times(axes: Axes, results: Results) -> None:
    unit, milliseconds = results.run.unit, 1e3 * np.array(results.run.seconds)
    axes.plot(milliseconds, color=plots.ESTIMATE, linewidth=0.9)
    title = f"Time for each {unit}: mean {milliseconds.mean():.2f} ms"
    axes.set(title=title, xlabel=unit.title(), ylabel="ms")
    if milliseconds.max() > 20 * np.median(milliseconds):  # A loop solve would flatten the rest.
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
