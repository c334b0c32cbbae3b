"""What `run` found, as files, a report and a summary."""

import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ros2_gbp_slam.cli.replay import Replay
from ros2_gbp_slam.cli.settings import Settings
from ros2_gbp_slam.cli.tracking import Tracking
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_file, write_text
from ros2_gbp_slam.formats.grid_files import write_grid
from ros2_gbp_slam.formats.map_file import write_map
from ros2_gbp_slam.formats.ply import write_coloured_ply, write_ply
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.formats.trajectory import write_trajectory
from ros2_gbp_slam.graph.events import stamp_text
from ros2_gbp_slam.simulation.accuracy import Accuracy, measure_accuracy

Writers = dict[str, Callable[[Path], None]]  # By the name of the file.


class Results:
    """A finished run on an outside front end's events."""

    def __init__(
        self, source: Path, run: Replay | Tracking, settings: Settings, truth: Trajectory | None
    ) -> None:
        self.source, self.run, self.settings = source, run, settings
        self.snapshot, self.statistics = run.slam.snapshot(), run.slam.statistics()
        self.trajectory, self.given = run.trajectories()
        self.accuracy: Accuracy | None = None
        self.given_accuracy: Accuracy | None = None
        if truth is not None:
            try:
                self.accuracy = measure_accuracy(self.trajectory, truth)
                self.given_accuracy = measure_accuracy(self.given, truth)
            except InputError as error:  # The map is still worth having.
                run.notices.append(f"no ATE: {error}")

    def report(self) -> dict[str, Any]:
        """The contents of report.json."""
        snapshot, run, accuracy = self.snapshot, self.run, self.accuracy
        return {
            "input": str(self.source),
            "keyframes": snapshot.keyframe_count,
            "landmarks": snapshot.landmark_count,
            "observations": snapshot.observation_count,
            "loops": [list(map(stamp_text, loop)) for loop in snapshot.loops],
            "rejected_loops": [list(map(stamp_text, loop)) for loop in snapshot.rejected_loops],
            "ate": accuracy.ate if accuracy else None,
            f"ate_{run.unit}s": len(accuracy.stamps) if accuracy else 0,
            f"seconds_per_{run.unit}": float(np.mean(run.seconds)),
            "finish_seconds": run.finish_seconds,
            "solve_seconds": sum(run.seconds) + run.finish_seconds,
            **self._particulars(),
            "rejected_messages": run.rejected,
            "notices": run.notices,
            f"{run.unit}_seconds": [round(each, 6) for each in run.seconds],
        }

    def summary(self) -> dict[str, object]:
        """The main figures, for the terminal."""
        snapshot, unit, milliseconds = (
            self.snapshot,
            self.run.unit,
            1e3 * np.array(self.run.seconds),
        )
        rows: dict[str, object] = {
            "Map": f"{self.size()}, {snapshot.observation_count:,} observations",
            "Loops": f"{len(snapshot.loops)} closed, {len(snapshot.rejected_loops)} rejected",
            "Time": f"{milliseconds.mean():.2f} ms for each {unit}, {milliseconds.max():.1f} ms "
            f"at most, {1e3 * self.run.finish_seconds:.0f} ms to settle",
        }
        if self.accuracy:
            rows["ATE"] = f"{self.accuracy.ate:.4f} m over {len(self.accuracy.stamps):,} {unit}s"
        return rows

    def size(self) -> str:
        snapshot = self.snapshot
        return f"{snapshot.keyframe_count:,} keyframes, {snapshot.landmark_count:,} landmarks"

    def write(self, folder: Path, others: Writers) -> list[str]:
        """Write the files and return their names. None is in place until all are ready."""
        writers = self._writers() | others
        with ExitStack() as files:
            for name, write in writers.items():
                write(files.enter_context(atomic_file(folder / name)))
            return [*writers, *self._write_last(folder)]

    def _particulars(self) -> dict[str, Any]:
        return {"statistics": self.statistics, "settings": asdict(self.settings.config)}

    def _writers(self) -> Writers:
        report = json.dumps(self.report(), indent=2, allow_nan=False) + "\n"
        writers: Writers = {
            "trajectory.tum": lambda path: write_trajectory(path, self.trajectory),
            "map.ply": lambda path: write_ply(
                path, self.snapshot.landmark_ids, self.snapshot.points
            ),
            "report.json": lambda path: write_text(path, report),
        }
        if saved := self.run.save():
            writers["map.gbp"] = lambda path: write_map(path, saved)
        return writers

    def _write_last(self, folder: Path) -> list[str]:
        return []


class ImageResults(Results):
    """A finished run on images."""

    run: Tracking

    def summary(self) -> dict[str, object]:
        run, tracked = self.run, len(self.trajectory.stamps)
        rows: dict[str, object] = (
            {"Topics": ", ".join(topics.values())} if (topics := run.sequence.topics) else {}
        )
        lost, skipped = len(run.seconds) - tracked, run.sequence.frame_count - len(run.seconds)
        rows["Frames"] = f"{tracked:,} tracked, {lost:,} lost, {skipped:,} skipped"
        rows |= super().summary()
        if self.given_accuracy:
            rows["ATE"] = f"{rows['ATE']}; {self.given_accuracy.ate:.4f} m live"
        return rows

    def _particulars(self) -> dict[str, Any]:
        run, live = self.run, self.given_accuracy
        return {
            "frames": len(run.seconds),
            "tracked_frames": len(self.trajectory.stamps),
            "skipped_frames": run.sequence.frame_count - len(run.seconds),
            "live_ate": live.ate if live else None,
            "decode_seconds": run.decode_seconds,
            "dense_seconds": run.dense_seconds,
            "cloud_points": len(run.maps.cloud),
            "topics": run.sequence.topics,
            "statistics": self.statistics | run.visual.statistics(),
            "settings": self.settings.values(),
        }

    def _writers(self) -> Writers:
        writers, cloud = super()._writers(), self.run.maps.cloud
        if len(cloud):
            writers["cloud.ply"] = lambda path: write_coloured_ply(path, *cloud.points())
        return writers

    def _write_last(self, folder: Path) -> list[str]:
        grid = self.run.maps.grid.grid()
        if self.run.maps.base_T_camera is None or not grid.cells.size:
            return []
        write_grid(folder / "map.yaml", grid)
        return ["map.yaml", "map.pgm"]
