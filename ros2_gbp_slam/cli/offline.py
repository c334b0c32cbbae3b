"""One run, from an input to its results."""

import re
from collections import Counter, deque

from ros2_gbp_slam.cli.recordings import Input, Update, frames_with_progress, with_progress
from ros2_gbp_slam.cli.replay import Replay
from ros2_gbp_slam.cli.results import ImageResults, Results
from ros2_gbp_slam.cli.settings import Settings
from ros2_gbp_slam.cli.tracking import Tracking
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.recording import Recording
from ros2_gbp_slam.graph.saved import SavedMap


def run_offline(
    source: Input, settings: Settings, update: Update, saved: SavedMap | None, localise: bool
) -> Results:
    rejected: list[str] = []
    opened = source.open(settings, rejected.append)
    if isinstance(opened, Recording):
        if localise:
            raise InputError(f"--localise needs images, and {source.path} has only keyframes")
        replay = Replay(settings.config, rejected, saved)
        replay.feed(with_progress(opened, update).events)
        if not replay.keyframes:
            raise InputError(f"{source.path} holds no usable keyframe{_main_cause(rejected)}")
        return Results(source.path, replay, settings, opened.ground_truth)

    tracking = Tracking(frames_with_progress(opened, update), settings, rejected, saved)
    tracking.visual.localising = localise
    deque(tracking.frames(), maxlen=0)
    if not tracking.seconds:
        raise InputError(f"{source.path} holds no usable frame{_main_cause(rejected)}")
    if not len(tracking.visual.trajectory()[0]):
        none = f"none of the {len(tracking.seconds):,} frames of {source.path}"
        raise InputError(
            f"{none} shows a place that the map has"
            if localise
            else f"{none} could be tracked: "
            "they lack texture, or depth within greatest_depth (is depth_scale right?)"
        )
    return ImageResults(source.path, tracking, settings, opened.ground_truth)


def _main_cause(rejected: list[str]) -> str:
    """The first rejection of the commonest kind."""
    kinds = [re.sub(r"\d+", "", cause) for cause in rejected]
    commonest = Counter(kinds).most_common(1)
    return f": {rejected[kinds.index(commonest[0][0])]}" if commonest else ""
