"""The demo from images: a camera circles in a rendered room, drifts, and closes the loop."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ros2_gbp_slam.cli import plots
from ros2_gbp_slam.cli.cloud_view import CloudView
from ros2_gbp_slam.cli.recordings import Update, frames_with_progress
from ros2_gbp_slam.cli.settings import Settings
from ros2_gbp_slam.formats.recording import ImageSequence, Trajectory
from ros2_gbp_slam.frontend.overlay import draw_tracks
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.ros.demo import Tour
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import room

_EYE, _TARGET = np.array([-4.5, -9.5, 9.2]), np.array([0.3, 0, 0.3])
_NEAR_WALLS = -3.85, -2.85  # The picture leaves out what lies before this x or y.


def demo_room(seed: int) -> ImageSequence:
    """A small and noisy camera, so that there is some drift to see after one lap."""
    return film(room(seed), size=(320, 240), rate=20, noise=2.0, seed=seed)


def track_offline(sequence: ImageSequence, update: Update) -> Tour:
    from ros2_gbp_slam.cli.timing import announce_compiling  # With --ros, only the node tracks.
    from ros2_gbp_slam.cli.tracking import Tracking

    run = Tracking(frames_with_progress(sequence, update), Settings(), [])
    with announce_compiling():
        for number, tracked in enumerate(run.frames()):
            if number <= sequence.frame_count // 5:
                sample = tracked
    snapshot, (final, live) = run.slam.snapshot(), run.trajectories()
    counts = {
        "frames": len(final.stamps),
        "keyframes": snapshot.keyframe_count,
        "landmarks": snapshot.landmark_count,
        "loops": len(snapshot.loops),
    }
    first_loop = min(map(max, snapshot.loops), default=None)
    return Tour(live, final, *run.maps.cloud.points(), draw_tracks(sample), first_loop, counts)


class RoomTour:
    """Errors against the ground truth. Both start at the same pose, and nothing is aligned."""

    def __init__(self, sequence: ImageSequence, tour: Tour) -> None:
        truth = sequence.ground_truth
        assert truth is not None
        self._tour, self._world_T_map = tour, truth.poses[0]
        self._live, self._final = (
            measure_accuracy(Trajectory(stamps, se3.compose(truth.poses[0], poses)), truth, False)
            for stamps, poses in (tour.live, tour.final)
        )

    def report(self) -> dict[str, float]:
        worst, counts = self._live.errors.argmax(), self._tour.counts
        return {
            **{name: int(counts[name]) for name in ("frames", "keyframes", "landmarks", "loops")},
            "cloud_points": len(self._tour.points),
            "drift_before": float(self._live.errors[worst]),
            "drift_after": float(self._final.errors[worst]),
            "rms_error_before": self._live.ate,
            "rms_error_after": self._final.ate,
        }

    def summary(self) -> dict[str, object]:
        rows = {
            "Room": "{frames:,} RGB-D frames",
            "Map": "{keyframes:,} keyframes, {landmarks:,} landmarks, {cloud_points:,} points",
            "Loops": "{loops} closed",
            "Error as tracked live": "{drift_before:.3f} m at worst, "
            "{rms_error_before:.3f} m RMS on the way",
            "Error in the final map": "{drift_after:.3f} m at that frame, "
            "{rms_error_after:.3f} m RMS on the way",
        }
        report = self.report()
        return {label: text.format_map(report) for label, text in rows.items()}

    def draw(self, path: Path) -> None:
        with plots.picture(path, 12, 5.9) as figure:
            panels = figure.subplot_mosaic("ic\nec", width_ratios=[1, 2], height_ratios=[3, 2])
            panels["i"].imshow(self._tour.tracks[..., ::-1])
            panels["i"].set_title("One frame, with its landmarks")
            panels["i"].set_axis_off()
            self._draw_cloud(panels["c"])
            self._draw_errors(panels["e"])

    def _draw_cloud(self, axes: Axes) -> None:
        points = se3.transform_points(self._world_T_map, self._tour.points)
        shown = (points[:, :2] > _NEAR_WALLS).all(axis=1)
        axes.set_anchor("N")
        view = CloudView(axes, _EYE, _TARGET, (1000, 680))
        view.cloud(points[shown], self._tour.colours[shown])
        view.path(self._final.positions, plots.ESTIMATE)
        axes.set_title("The dense map and the camera's path, with two walls cut away")

    def _draw_errors(self, axes: Axes) -> None:
        stamps = self._final.stamps
        seconds = (stamps - stamps[0]) / 1e9
        axes.plot(seconds, 100 * self._live.errors, color=plots.BEFORE, label="Live")
        axes.plot(seconds, 100 * self._final.errors, color=plots.ESTIMATE, label="Final")
        if self._tour.first_loop is not None:
            closed = (self._tour.first_loop - stamps[0]) / 1e9
            axes.axvline(closed, color=plots.LOOP, linestyle=":", label="The loop closes")
        axes.set(title="Distance from the ground truth", xlabel="Time (s)", ylabel="cm")
        axes.set(xlim=(0, seconds[-1]), ylim=(0, None))
        axes.legend(loc="upper left")
