"""Open whatever `run` and `convert` are given."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ros2_gbp_slam.formats.bag import is_bag, read_bag
from ros2_gbp_slam.formats.recording import Recording
from ros2_gbp_slam.formats.stereo_tracks import find_track_files, read_stereo_tracks
from ros2_gbp_slam.formats.trajectory import read_trajectory
from ros2_gbp_slam.graph.events import Event, Keyframe


def input_files(source: Path, ground_truth: Path | None) -> list[Path]:
    """The files that `open_recording` reads, which no output may replace."""
    files = [source] if is_bag(source) else list(find_track_files(source))
    return [file for file in [*files, ground_truth] if file is not None]


def open_recording(
    source: Path, ground_truth: Path | None, reject: Callable[[str], None]
) -> Recording:
    """A bag or stereo tracks. `reject` hears of each message that a bag's reader has to skip."""
    recording = (
        read_bag(source, lambda error: reject(str(error)))
        if is_bag(source)
        else read_stereo_tracks(source)
    )
    if ground_truth is None:
        return recording
    return replace(recording, ground_truth=read_trajectory(ground_truth))


def with_progress(recording: Recording, update: Callable[[int, int | None], None]) -> Recording:
    """The same recording, which calls `update(keyframes, total)` as it is read."""

    def events() -> Iterator[Event]:
        done = 0
        for event in recording.events:
            if isinstance(event, Keyframe):
                done += 1
                update(done, recording.keyframe_count)
            yield event

    return replace(recording, events=events())
