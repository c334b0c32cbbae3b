"""The demo's experiment: how far a map drifts, and how much of that a loop takes back."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ros2_gbp_slam.cli import plots
from ros2_gbp_slam.cli.map_view import STRAGGLERS, MapView
from ros2_gbp_slam.cli.recordings import with_progress
from ros2_gbp_slam.config import Config
from ros2_gbp_slam.formats.recording import Recording, Trajectory
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Loop
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.drive import simulate_drive


def demo_drive(keyframes: int, seed: int) -> Recording:
    """A cheap camera and few, short tracks, so that the drift is plain after one short lap."""
    camera = Camera(fx=160.0, fy=160.0, cx=160.0, cy=120.0, baseline=0.4)
    return simulate_drive(
        keyframes,
        seed,
        camera=camera,
        laps=1.03,
        features=40,
        track_length=4,
        odometry_noise=(0.05, 0.01),
    )


def close_loop_offline(
    drive: Recording, update: Callable[[int, int | None], None]
) -> tuple[Ints, Floats, Floats, Floats]:
    """Stamps, poses without the loops, poses with them, and the final landmarks."""
    from ros2_gbp_slam.cli.replay import Replay  # With --ros, only the node needs the kernels.
    from ros2_gbp_slam.cli.timing import announce_compiling

    with announce_compiling():
        replay = Replay(Config(), [])
        replay.feed(e for e in with_progress(drive, update).events if not isinstance(e, Loop))
        before = replay.slam.snapshot()
        replay.feed(e for e in drive.events if isinstance(e, Loop))
    after = replay.slam.snapshot()
    return after.stamps, before.poses, after.poses, after.points


class Drift:
    """Errors against the ground truth. Both start at the same pose, and nothing is aligned."""

    def __init__(
        self, drive: Recording, stamps: Ints, before: Floats, after: Floats, points: Floats
    ) -> None:
        assert drive.ground_truth is not None
        self.truth, self.points = drive.ground_truth, points
        self.before, self.after = (
            measure_accuracy(Trajectory(stamps, poses), self.truth, align=False)
            for poses in (before, after)
        )
        steps = np.linalg.norm(np.diff(self.after.true_positions, axis=0), axis=1)
        self.driven = np.append(0, np.cumsum(steps))
        loops = [(e.from_stamp, e.to_stamp) for e in drive.events if isinstance(e, Loop)]
        self.loops = np.searchsorted(stamps, loops)

    def report(self) -> dict[str, float]:
        return {
            "keyframes": len(self.driven),
            "landmarks": len(self.points),
            "distance": float(self.driven[-1]),
            "drift_before": float(self.before.errors[-1]),
            "drift_after": float(self.after.errors[-1]),
            "rms_error_before": self.before.ate,
            "rms_error_after": self.after.ate,
        }

    def summary(self) -> dict[str, object]:
        rows = {
            "Drive": "{distance:,.0f} m, {keyframes:,} keyframes, {landmarks:,} landmarks",
            "Drift before the loop closes": "{drift_before:.2f} m at the finish, "
            "{rms_error_before:.2f} m RMS on the way",
            "Drift after the loop closes": "{drift_after:.2f} m at the finish, "
            "{rms_error_after:.2f} m RMS on the way",
        }
        report = self.report()
        return {label: text.format_map(report) for label, text in rows.items()}

    def draw(self, path: Path) -> None:
        stages = ("Before", self.before, plots.BEFORE), ("After", self.after, plots.ESTIMATE)
        with plots.picture(path, 12, 6.4) as figure:
            panels = figure.subplot_mosaic("BA\nee", height_ratios=[3.2, 1])
            for name, accuracy, colour in stages:
                axes = panels[name[0]]
                axes.set_title(
                    f"{name} the loop closes: {accuracy.errors[-1]:.2f} m off at the finish"
                )
                view = MapView(axes, self.truth.poses)
                view.path(accuracy.positions, "Estimate", colour)
                view.truth(accuracy.true_positions)
                view.loops(accuracy.positions[self.loops], "Same place, seen twice", plots.LOOP)
                view.frame(self.before.positions)  # Both maps get the same view.
                view.frame(self.points, STRAGGLERS)
                if accuracy is self.after:
                    view.landmarks(self.points)
                axes.legend(loc="best")
                panels["e"].plot(self.driven, accuracy.errors, color=colour, label=name)
            panels["e"].set(title="Distance from the ground truth", xlabel="Driven (m)", ylabel="m")
            panels["e"].set(xlim=(0, self.driven[-1]), ylim=(0, None))
            panels["e"].legend(loc="upper left", ncols=2)
