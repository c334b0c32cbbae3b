"""What `run` found, as files, a report and a summary."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ros2_gbp_slam.cli import plots
from ros2_gbp_slam.cli.map_view import MapView
from ros2_gbp_slam.cli.replay import Replay
from ros2_gbp_slam.cli.terminal import printable
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_file, write_text
from ros2_gbp_slam.formats.ply import write_ply
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.formats.trajectory import write_trajectory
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
        snapshot, accuracy = self.snapshot, self.accuracy
        keyframes = sorted(self.replay.keyframes, key=lambda keyframe: keyframe.stamp)
        odometry = np.array([keyframe.pose[:3] for keyframe in keyframes])
        positions = snapshot.poses[:, :3]
        with plots.picture(path, 12, 6.2) as figure:
            panels = figure.subplot_mosaic("me\nmt", width_ratios=[3, 2])
            view = MapView(panels["m"], snapshot.poses)
            view.path(odometry, "Odometry", plots.BEFORE, width=1.1)
            view.path(positions, "Estimate", plots.ESTIMATE)
            if accuracy:
                view.truth(accuracy.true_positions)
            for loops, label, colour in (
                (snapshot.loops, "Loop", plots.LOOP),
                (snapshot.rejected_loops, "Rejected loop", plots.REJECTED),
            ):
                view.loops(positions[np.searchsorted(snapshot.stamps, loops)], label, colour)
            view.landmarks(snapshot.points)
            panels["m"].set_title(f"{printable(self.source.resolve().name)}: {self._size()}")
            figure.legend(
                *panels["m"].get_legend_handles_labels(), loc="outside lower left", ncols=6
            )

            if accuracy:
                title = f"Distance from the ground truth: ATE {accuracy.ate:.3g} m"
                rows, distances = np.searchsorted(snapshot.stamps, accuracy.stamps), accuracy.errors
            else:
                title = "Correction to the odometry"
                rows = np.arange(len(positions))
                distances = np.linalg.norm(positions - odometry, axis=1)
            panels["e"].plot(rows, distances, color=plots.ESTIMATE)
            panels["e"].set(title=title, xlabel="Keyframe", ylabel="m", ylim=(0, None))

            milliseconds = 1e3 * np.array(self.replay.seconds)
            title = f"Time for each keyframe: mean {milliseconds.mean():.2f} ms"
            panels["t"].plot(milliseconds, color=plots.ESTIMATE, linewidth=0.9)
            panels["t"].set(title=title, xlabel="Keyframe", ylabel="ms", ylim=(0, None))
