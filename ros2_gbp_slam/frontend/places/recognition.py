"""The places seen so far, and which of them a new view shows."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.places.index import Index
from ros2_gbp_slam.frontend.places.verification import Match, verify
from ros2_gbp_slam.frontend.places.view import View
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import stamp_text

Locate = Callable[[Ints], tuple[Floats, Ints]]  # stamps to world_T_keyframe and components

MOST_CANDIDATES = 4
LEAST_SCORE = 0.5
RIVAL_SCORE = 0.4  # as a share of the best match's
RIVAL_INLIERS = 0.5  # likewise
SAME_POSITION, SAME_HEADING = 0.25, 0.3  # a share of the scene's depth, and radians


class Places:
    def __init__(self) -> None:
        self._index = Index()
        self._slots: dict[int, int] = {}  # by stamp
        self._views: dict[int, tuple[int, View]] = {}  # by slot, with their stamps
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, stamp: int) -> bool:
        return stamp in self._slots

    def add(self, stamp: int, view: View) -> None:
        if stamp in self._slots:
            raise InputError(f"keyframe {stamp_text(stamp)} is already among the places")
        slot = self._free.pop() if self._free else len(self._slots)
        self._slots[stamp], self._views[slot] = slot, (stamp, replace(view, margins=None))
        self._index.add(slot, view.codes)

    def remove(self, stamp: int) -> None:
        if stamp not in self._slots:
            raise InputError(f"keyframe {stamp_text(stamp)} is not among the places")
        slot = self._slots.pop(stamp)
        self._index.remove(slot, self._views.pop(slot)[1].codes)
        self._free.append(slot)

    def candidates(
        self, view: View, exclude: Iterable[int] = (), count: int = MOST_CANDIDATES
    ) -> list[tuple[int, float]]:
        """The stamps and scores of the keyframes that look most like the view, best first."""
        eligible = np.ones(len(self._slots) + len(self._free), bool)
        eligible[[self._slots[stamp] for stamp in exclude if stamp in self._slots]] = False
        assert view.margins is not None
        scores = self._index.vote(view.codes, view.margins, eligible)
        slots = np.flatnonzero(scores >= LEAST_SCORE)
        slots = slots[np.argsort(-scores[slots], kind="stable")[:count]]
        return [(self._views[slot][0], scores[slot]) for slot in slots.tolist()]

    def recognise(
        self, view: View, exclude: Iterable[int] = (), locate: Locate | None = None
    ) -> list[Match]:
        """Verified matches, best first."""
        matches: list[Match] = []
        least = 0.0
        for stamp, score in self.candidates(view, exclude):
            if score >= least and (
                match := verify(stamp, self._views[self._slots[stamp]][1], view)
            ):
                matches.append(match)
                least = least or RIVAL_SCORE * score
        matches.sort(key=lambda match: -match.inliers)
        return self._mark_rivals(matches, view, locate) if locate and matches[1:] else matches

    def _mark_rivals(self, matches: list[Match], view: View, locate: Locate) -> list[Match]:
        """A match is ambiguous if one nearly as good puts the camera elsewhere in the same map."""
        keyframes, components = locate(np.array([match.stamp for match in matches]))
        poses = se3.compose(keyframes, np.array([match.pose for match in matches]))
        inliers = np.array([match.inliers for match in matches])
        depth = 1 / np.median(view.features["measurement"][:, 2])
        marked = []
        for match, pose, component in zip(matches, poses, components, strict=True):
            offsets = se3.between(pose, poses)
            moved = np.linalg.norm(offsets[:, :3], axis=1) > SAME_POSITION * depth
            turned = np.abs(offsets[:, 6]) < np.cos(SAME_HEADING / 2)
            strong = (components == component) & (inliers >= RIVAL_INLIERS * match.inliers)
            marked.append(replace(match, ambiguous=bool(np.any(strong & (moved | turned)))))
        return marked
