"""What `run` found, as files, a report and a summary."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ros2_gbp_slam.cli import plots
from ros2_gbp_slam.cli.map_view import MapView, is_elongated
from ros2_gbp_slam.cli.replay import Replay
from ros2_gbp_slam.cli.terminal import printable
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_file, write_text
from ros2_gbp_slam.formats.ply import write_ply
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.formats.trajectory import write_trajectory
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.events import stamp_text
from ros2_gbp_slam.simulation.accuracy import Accuracy, measure_accuracy


class Results:
    """A finished run."""

    def __init__(self, source: Path, replay: Replay, truth: Trajectory | None) -> None:
        self.source, self.replay, self.snapshot = source, replay, replay.slam.snapshot()
        self.trajectory = Trajectory(self.snapshot.stamps, self.snapshot.poses)
        self.statistics = replay.slam.statistics()
        self.accuracy: Accuracy | None = None
        if truth is not None:
            try:
                self.accuracy = measure_accuracy(self.trajectory, truth)
            except InputError as error:  # The map is still worth having.
                replay.notices.append(f"no ATE: {error}")

    def report(self) -> dict[str, Any]:
        """The contents of report.json."""
        snapshot, seconds, accuracy = self.snapshot, self.replay.seconds, self.accuracy
        return {
            "input": str(self.source),
            "keyframes": snapshot.keyframe_count,
            "landmarks": snapshot.landmark_count,
            "observations": snapshot.observation_count,
            "loops": [list(map(stamp_text, loop)) for loop in snapshot.loops],
            "rejected_loops": [list(map(stamp_text, loop)) for loop in snapshot.rejected_loops],
            "ate": accuracy.ate if accuracy else None,
            "ate_keyframes": len(accuracy.stamps) if accuracy else 0,
            "seconds_per_keyframe": float(np.mean(seconds)),
            "finish_seconds": self.replay.finish_seconds,
            "solve_seconds": sum(seconds) + self.replay.finish_seconds,
            "statistics": self.statistics,
            "settings": asdict(self.replay.config),
            "rejected_messages": self.replay.rejected,
            "notices": self.replay.notices,
            "keyframe_seconds": [round(each, 6) for each in seconds],
        }

    def summary(self) -> dict[str, object]:
        """The main figures, for the terminal."""
        snapshot, milliseconds = self.snapshot, 1e3 * np.array(self.replay.seconds)
        rows: dict[str, object] = {
            "Map": f"{self._size()}, {snapshot.observation_count:,} observations",
            "Loops": f"{len(snapshot.loops)} closed, {len(snapshot.rejected_loops)} rejected",
            "Time": f"{milliseconds.mean():.2f} ms for each keyframe, {milliseconds.max():.1f} ms "
            f"at most, {1e3 * self.replay.finish_seconds:.0f} ms to settle",
        }
        if self.accuracy:
            rows["ATE"] = f"{self.accuracy.ate:.4f} m over {len(self.accuracy.stamps):,} keyframes"
        return rows

    def write(self, *paths: Path) -> None:
        """Write the trajectory, map, report and picture. None is in place until all are ready."""
        snapshot = self.snapshot
        with ExitStack() as files:
            trajectory, cloud, report, picture = (
                files.enter_context(atomic_file(path)) for path in paths
            )
            write_trajectory(trajectory, self.trajectory)
            write_ply(cloud, snapshot.landmark_ids, snapshot.points)
            write_text(report, json.dumps(self.report(), indent=2, allow_nan=False) + "\n")
            self._draw(picture)

    def _size(self) -> str:
        snapshot = self.snapshot
        return f"{snapshot.keyframe_count:,} keyframes, {snapshot.landmark_count:,} landmarks"

    def _draw(self, path: Path) -> None:
        keyframes = sorted(self.replay.keyframes, key=lambda keyframe: keyframe.stamp)
        odometry = np.array([keyframe.pose[:3] for keyframe in keyframes])
        with plots.picture(path, 12, 6.6) as figure:
            if is_elongated(self.snapshot.poses):
                panels = figure.subplot_mosaic("mm\net", height_ratios=[2, 1])
            else:
                panels = figure.subplot_mosaic("me\nmt", width_ratios=[3, 2])
            self._draw_map(panels["m"], odometry)
            self._draw_errors(panels["e"], odometry)
            self._draw_times(panels["t"])

    def _draw_map(self, axes: Axes, odometry: Floats) -> None:
        snapshot, positions = self.snapshot, self.snapshot.poses[:, :3]
        view = MapView(axes, snapshot.poses)
        view.path(positions, "Estimate", plots.ESTIMATE, width=2.6)
        view.path(odometry, "Odometry", plots.BEFORE, width=0.9)
        if self.accuracy:
            view.truth(self.accuracy.true_positions)
        for loops, label, colour in (
            (snapshot.loops, "Loop", plots.LOOP),
            (snapshot.rejected_loops, "Rejected loop", plots.REJECTED),
        ):
            view.loops(positions[np.searchsorted(snapshot.stamps, loops)], label, colour)
        view.landmarks(snapshot.points)
        axes.set_title(f"{printable(self.source.resolve().name)[:40]}: {self._size()}", pad=24)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, ncols=5)

    def _draw_errors(self, axes: Axes, odometry: Floats) -> None:
        if self.accuracy:
            title = f"Distance from the ground truth: ATE {self.accuracy.ate:.3g} m"
            rows = np.searchsorted(self.snapshot.stamps, self.accuracy.stamps)
            axes.plot(rows, self.accuracy.errors, color=plots.ESTIMATE)
        else:
            title = "Correction to the odometry"
            corrections = np.linalg.norm(self.snapshot.poses[:, :3] - odometry, axis=1)
            axes.plot(corrections, color=plots.ESTIMATE)
        axes.set(title=title, xlabel="Keyframe", ylabel="m", ylim=(0, None))

    def _draw_times(self, axes: Axes) -> None:
        milliseconds = 1e3 * np.array(self.replay.seconds)
        axes.plot(milliseconds, color=plots.ESTIMATE, linewidth=0.9)
        title = f"Time for each keyframe: mean {milliseconds.mean():.2f} ms"
        axes.set(title=title, xlabel="Keyframe", ylabel="ms")
        if milliseconds.max() > 20 * np.median(
            milliseconds
        ):  # A loop solve would flatten the rest.
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        else:
            axes.set_ylim(bottom=0)
