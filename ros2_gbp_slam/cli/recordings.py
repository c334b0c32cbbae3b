"""Open whatever `run` and `convert` are given."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ros2_gbp_slam.cli.settings import Settings, split_assignment
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.folders import LAYOUTS, is_image_folder, read_folder
from ros2_gbp_slam.formats.recording import ImageSequence, OnReject, Recording
from ros2_gbp_slam.formats.stereo_tracks import (
    find_track_files,
    holds_tracks,
    read_stereo_tracks,
)
from ros2_gbp_slam.formats.trajectory import read_ground_truth
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Keyframe

Item = TypeVar("Item")
Update = Callable[[int, int | None], None]  # Hears how many are done, and of how many.


@dataclass(frozen=True)
class Input:
    """A path, and the options that say how to read it."""

    path: Path
    ground_truth: Path | None = None
    camera: str | None = None
    topics: list[str] = field(default_factory=list)

    def files(self) -> list[Path]:
        """Those that an output might replace, but must not."""
        files = list(find_track_files(self.path)) if holds_tracks(self.path) else [self.path]
        camera = Path(self.camera) if self.camera and "," not in self.camera else None
        return [file for file in [*files, self.ground_truth, camera] if file is not None]

    def open(self, settings: Settings, reject: Callable[[str], None]) -> Recording | ImageSequence:
        """`reject` hears of each message or frame that has to be skipped."""
        opened = self._read(settings, lambda error: reject(str(error)))
        if self.ground_truth is None:
            return opened
        stamps = opened.stamps if isinstance(opened, ImageSequence) else None
        return replace(opened, ground_truth=read_ground_truth(self.ground_truth, stamps))

    def _read(self, settings: Settings, on_reject: OnReject) -> Recording | ImageSequence:
        path = self.path
        if self.topics and (is_image_folder(path) or holds_tracks(path)):
            raise InputError(f"--topic is for bags, and {path} is none")
        if is_image_folder(path):
            return read_folder(path, on_reject, settings.images, _camera(self.camera))
        if self.camera is not None:
            raise InputError(f"--camera is for TUM RGB-D folders, and {path} is none")
        if holds_tracks(path):
            return read_stereo_tracks(path)
        return self._read_bag(settings, on_reject)

    def _read_bag(self, settings: Settings, on_reject: OnReject) -> Recording | ImageSequence:
        # Importing rosbags takes as long as tracking fifty frames.
        from ros2_gbp_slam.formats.bag import keyframe_topics, read_bag
        from ros2_gbp_slam.formats.bag_files import is_bag, open_bag
        from ros2_gbp_slam.formats.image_bag import read_image_bag

        if not is_bag(self.path):
            raise InputError(
                f"{self.path} is no bag (metadata.yaml, .mcap or .db3), no stereo tracks "
                f"(*stereo_factors*.txt), and no folder in the layout of {LAYOUTS}"
            )
        with open_bag(self.path) as reader:
            has_keyframes = bool(keyframe_topics(reader))
        if has_keyframes and not self.topics:
            return read_bag(self.path, on_reject)
        pairs = map(split_assignment, self.topics)
        topics = {name.strip("/"): "/" + topic.lstrip("/") for name, topic in pairs}
        return read_image_bag(self.path, on_reject, settings.images, settings.robot, topics)


def with_progress(recording: Recording, update: Update) -> Recording:
    """The same recording, which counts its keyframes as it is read."""
    events = _counted(recording.events, Keyframe, recording.keyframe_count, update)
    return replace(recording, events=events)


def frames_with_progress(sequence: ImageSequence, update: Update) -> ImageSequence:
    return replace(sequence, frames=_counted(sequence.frames, object, sequence.frame_count, update))


def _counted(
    items: Iterable[Item], kind: type[Any], total: int | None, update: Update
) -> Iterator[Item]:
    done = 0
    for item in items:
        if isinstance(item, kind):
            done += 1
            update(done, total)
        yield item


def _camera(option: str | None) -> Path | Camera | None:
    if option is None:
        return None
    if "," not in option or Path(option).exists():
        return Path(option)
    try:
        fx, fy, cx, cy = map(float, option.split(","))
    except ValueError as error:
        raise InputError(f"--camera takes a file or FX,FY,CX,CY, not {option!r}") from error
    return Camera(fx, fy, cx, cy)
