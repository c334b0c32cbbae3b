"""The tf tree, from its messages. Duck-typed, and with no need of tf2_ros."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.messages import decode_stamp
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.frontend.motion import RESTART
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.checks import LARGEST, checked_poses

MOST_SAMPLES = 2000  # Of one transform: 10 s at 200 Hz.
MOST_FRAMES = 1000
REACH = SECOND // 5  # How far beyond its newest sample a motion is continued.
LONGEST_GAP = 2 * SECOND  # Between two samples that still say what happened in between.

Pose = tuple[float, ...]


def checked_pose(name: str, position: Any, turn: Any) -> Pose:
    """A message's pose. They come by the hundred a second, so a good one never meets NumPy."""
    pose = position.x, position.y, position.z, turn.x, turn.y, turn.z, turn.w
    if not (math.hypot(*pose) < LARGEST and abs(math.hypot(*pose[3:]) - 1) < 1e-9):
        return tuple(checked_poses(name, pose).tolist())
    return pose


class PoseTrack:
    """The recent past of one moving pose."""

    def __init__(self) -> None:
        self._stamps: list[int] = []
        self._poses: list[Pose] = []

    def __len__(self) -> int:
        return len(self._stamps)

    def add(self, stamp: int, pose: Pose) -> None:
        """A stamp far in the past means that time has started again, as when a bag loops."""
        stamps, poses = self._stamps, self._poses
        if stamps and stamp < stamps[-1] - RESTART:
            del stamps[:], poses[:]
        index = bisect_left(stamps, stamp)
        same = slice(index, index + (stamps[index : index + 1] == [stamp]))
        stamps[same], poses[same] = [stamp], [pose]
        del stamps[:-MOST_SAMPLES], poses[:-MOST_SAMPLES]

    def at(self, stamp: int, hold: bool = False) -> Floats | None:
        """None where nothing is known, unless it is to `hold` the nearest sample."""
        stamps = self._stamps
        after = bisect_left(stamps, stamp)
        if stamps[after : after + 1] == [stamp]:
            return np.array(self._poses[after])
        if 0 < after < len(stamps) and stamps[after] - stamps[after - 1] <= LONGEST_GAP:
            return self._along(after - 1, after, stamp)
        if hold and stamps:
            return np.array(self._poses[max(after - 1, 0)])
        if after == len(stamps) > 1 and stamp - stamps[-1] <= REACH:
            # From a sample as far back as we go forward, or jitter would be magnified.
            before = bisect_left(stamps, 2 * stamps[-1] - stamp) - 1
            return self._along(before, -1, stamp) if before >= 0 else None
        return None

    def _along(self, first: int, second: int, stamp: int) -> Floats:
        """A straight line and a steady turn through two samples, as tf2 has it."""
        share = (stamp - self._stamps[first]) / (self._stamps[second] - self._stamps[first])
        start, end = np.array(self._poses[first]), np.array(self._poses[second])
        cosine = float(start[3:] @ end[3:])
        angle = math.acos(min(abs(cosine), 1.0)) + 1e-12
        pose: Floats = start + share * (end - start)
        turn = math.sin((1 - share) * angle) * start[3:]
        turn += math.sin(share * angle) * math.copysign(1, cosine) * end[3:]
        pose[3:] = turn / math.hypot(*turn)
        return pose


class TransformBuffer:
    """Each frame has one parent: the one that it was given last."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str, Floats | PoseTrack]] = {}  # By child.
        self._frames: set[str] = set()

    def __contains__(self, frame: str) -> bool:
        return frame in self._frames

    def add(self, message: Any, static: bool) -> None:
        """Take in a `geometry_msgs/TransformStamped`, or raise InputError."""
        parent, child = frame_name(message.header.frame_id), frame_name(message.child_frame_id)
        name = f"the transform from {parent!r} to {child!r}"
        pose = checked_pose(name, message.transform.translation, message.transform.rotation)
        known_parent, link = self._links.get(child, (None, None))
        if parent != known_parent:
            if not (parent and child) or child in self._ancestry(parent):
                raise InputError(f"{name} would not leave a tree of named frames")
            if len(self._frames) >= MOST_FRAMES:
                raise InputError(f"tf has more than {MOST_FRAMES} frames")
            self._frames |= {parent, child}
        if static:
            link = np.array(pose)
        else:
            if parent != known_parent or not isinstance(link, PoseTrack):
                link = PoseTrack()
            link.add(decode_stamp(message.header), pose)
        self._links[child] = parent, link

    def parent(self, frame: str) -> str | None:
        return self._links[frame][0] if frame in self._links else None

    def rigid_root(self, frame: str) -> str:
        """The highest frame that this one is fixed to."""
        while frame in self._links and not isinstance(self._links[frame][1], PoseTrack):
            frame = self._links[frame][0]
        return frame

    def connects(self, first: str, second: str) -> bool:
        return self._common(first, second) is not None

    def lookup(self, target: str, source: str, stamp: int, hold: bool = False) -> Floats | None:
        """target_T_source, or None if tf does not know it. See `PoseTrack.at` for `hold`."""
        if (common := self._common(target, source)) is None:
            return None
        common_T_source = self._descend(common, source, stamp, hold)
        if common == target or common_T_source is None:
            return common_T_source
        common_T_target = self._descend(common, target, stamp, hold)
        return None if common_T_target is None else se3.between(common_T_target, common_T_source)

    def _common(self, first: str, second: str) -> str | None:
        above = set(self._ancestry(first))
        return next((frame for frame in self._ancestry(second) if frame in above), None)

    def _ancestry(self, frame: str | None) -> Iterator[str]:
        while frame is not None:
            yield frame
            frame = self.parent(frame)

    def _descend(self, top: str, frame: str, stamp: int, hold: bool) -> Floats | None:
        pose: Floats = se3.IDENTITY
        while frame != top:
            frame, link = self._links[frame]
            step = link.at(stamp, hold) if isinstance(link, PoseTrack) else link
            if step is None:
                return None
            pose = step if pose is se3.IDENTITY else se3.compose(step, pose)
        return pose


def frame_name(frame_id: str) -> str:
    """Old bags and drivers start it with a slash, which tf2 drops."""
    return frame_id.lstrip("/")[:200]
