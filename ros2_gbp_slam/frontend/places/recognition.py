"""The places seen so far, and which of them a new view shows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.atlas import separations
from ros2_gbp_slam.frontend.places.index import Index
from ros2_gbp_slam.frontend.places.verification import Match, verify
from ros2_gbp_slam.frontend.places.view import View
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import stamp_text

Mask = NDArray[np.bool_]
Locate = Callable[[Ints], tuple[Floats, Ints]]  # stamps to world_T_keyframe and components

MOST_CANDIDATES, MOST_VERIFIED = 64, 4
LEAST_SCORE = 0.5
RIVAL_SCORE = 0.1  # as a share of the best match's
RIVAL_INLIERS = 0.25  # likewise
SAME_PLACE = 0.25, 0.3  # a share of the scene's depth, and radians
SAME_VIEW = 0.6, 0.7  # likewise: a keyframe this near a match would only repeat it
FURTHEST_MATCH = 2.0  # from its keyframe, in scene depths


class Prior(NamedTuple):
    """Where the camera is thought to be."""

    pose: Floats  # world_T_view
    component: int | None  # the only one of which it says anything; None for all
    # The most metres and radians by which that can be wrong, against each of these keyframes.
    slack: Callable[[Ints], tuple[Floats, Floats]]


class Places:
    """Keyframes' views, by stamp."""

    def __init__(self, views: Mapping[int, View] | None = None) -> None:
        self.views = dict(views or {})
        self._stamps = list(self.views)  # by the index's numbers
        self._numbers = {stamp: number for number, stamp in enumerate(self._stamps)}
        self._index = Index([view.codes for view in self.views.values()])

    def __len__(self) -> int:
        return len(self.views)

    def add(self, stamp: int, view: View) -> None:
        if stamp in self.views:
            raise InputError(f"keyframe {stamp_text(stamp)} is already among the places")
        self.views[stamp], self._numbers[stamp] = replace(view, margins=None), len(self._stamps)
        self._index.add(len(self._stamps), view.codes)
        self._stamps.append(stamp)

    def recognise(
        self,
        view: View,
        exclude: Iterable[int] = (),
        locate: Locate | None = None,
        prior: Prior | None = None,
    ) -> list[Match]:
        """Verified matches, best first. With `locate`, which `prior` needs, one for each place."""
        stamps, scores = self._candidates(view, exclude)
        if not len(stamps):
            return []
        layout = _Layout(view, stamps, locate, prior)
        found: dict[int, Match] = {}
        for _ in range(MOST_VERIFIED):
            if not layout.open.any():
                break
            best = int(layout.open.argmax())
            layout.open[best], stamp = False, int(stamps[best])
            match = verify(stamp, self.views[stamp], view)
            if match and layout.admit(best, match):
                found[best] = match
                layout.open &= scores >= RIVAL_SCORE * scores[best]
        matches = [replace(found[each], ambiguous=layout.has_rival(each)) for each in found]
        return sorted(matches, key=lambda match: -match.inliers)

    def _candidates(self, view: View, exclude: Iterable[int]) -> tuple[Ints, Floats]:
        """The stamps and scores of the keyframes that look most like the view, best first."""
        assert view.margins is not None
        eligible = np.ones(len(self), bool)
        eligible[[self._numbers[stamp] for stamp in exclude if stamp in self._numbers]] = False
        scores = self._index.vote(view.codes, view.margins, eligible)
        numbers = np.flatnonzero(scores >= LEAST_SCORE)
        numbers = numbers[np.argsort(-scores[numbers], kind="stable")[:MOST_CANDIDATES]]
        return np.array([self._stamps[each] for each in numbers], np.int64), scores[numbers]


class _Layout:
    """Where one query's candidates are in the map, and where their matches put the camera."""

    def __init__(self, view: View, stamps: Ints, locate: Locate | None, prior: Prior | None):
        count = len(stamps)
        self.open = np.ones(count, bool)  # still worth verifying
        unrelated: tuple[Floats, Ints] = np.tile(se3.IDENTITY, (count, 1)), np.arange(count)
        self._keyframes, self._components = locate(stamps) if locate else unrelated
        self._depth = 1 / float(np.median(view.features["measurement"][:, 2]))
        self._cameras, self._inliers = self._keyframes.copy(), np.zeros(count)
        self._expected, self._slack = se3.IDENTITY, np.full((2, count), np.inf)
        if prior:
            bound = (self._components == prior.component) | (prior.component is None)
            self._expected, self._slack[:, bound] = prior.pose, prior.slack(stamps[bound])
            reach = self._slack[0] + FURTHEST_MATCH * self._depth
            self.open &= _within(prior.pose, self._keyframes, reach, np.inf)

    def admit(self, candidate: int, match: Match) -> bool:
        """Whether the prior allows it."""
        camera = se3.compose(self._keyframes[candidate], match.pose)
        self.open &= ~self._near(candidate, camera, self._keyframes, *SAME_VIEW)
        if not _within(self._expected, camera, *self._slack[:, candidate]):
            return False
        self._cameras[candidate], self._inliers[candidate] = camera, match.inliers
        return True

    def has_rival(self, candidate: int) -> bool:
        """Whether a match nearly as good puts the camera elsewhere in the same component."""
        strong = self._inliers >= RIVAL_INLIERS * self._inliers[candidate]
        agreeing = self._near(candidate, self._cameras[candidate], self._cameras, *SAME_PLACE)
        return bool(np.any(strong & ~agreeing & (self._components == self._components[candidate])))

    def _near(
        self, candidate: int, pose: Floats, poses: Floats, share: float, angle: float
    ) -> Mask:
        together = self._components == self._components[candidate]
        return np.asarray(together & _within(pose, poses, share * self._depth, angle))


def _within(pose: Floats, others: Floats, metres: Floats | float, radians: Floats | float) -> Mask:
    distances, angles = separations(pose, others)
    return (distances <= metres) & (angles <= radians)
