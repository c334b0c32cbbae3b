"""What the front end knows of the map, beyond the poses and positions that `Slam` holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from ros2_gbp_slam.frontend.patches import SIZE
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Event
from ros2_gbp_slam.graph.sensors import Measurement
from ros2_gbp_slam.graph.tables import Records, Table, record

PATCH_LEVELS = 2
LOCAL_KEYFRAMES = 20

KEYFRAME = record(
    stamp="i8",
    depth="f8",  # the median of its landmarks'
    component="i8",
    velocity="6f8",
    sweep="6f8",  # with `bias`: what its observations were corrected for. See `SelfCalibration`
    bias="f8",
    blind="?",  # it has no landmarks, and only marks the way
    aside="?",  # it starts a component whose place in a loaded map is unknown
    alive="?",
)
LANDMARK = record(
    patches=("u1", (PATCH_LEVELS, SIZE, SIZE)),  # as its anchor saw it, at each level
    axes="(2,3)f4",  # one pixel of the patch across and down, in the anchor's frame
    id="i8",
    missed_at="i8",  # the number of the last frame in which it was sought and not found
    anchor="i4",  # the keyframe that made it
    observers="i4",
    hits="i4",
    misses="i4",
    alive="?",
)


class BackEnd(Protocol):
    """The part of `Slam` that the front end uses."""

    def add(self, event: Event | Measurement) -> None: ...
    def poses(self, stamps: ArrayLike) -> Floats: ...
    def heir(self, stamp: int) -> int: ...
    def positions(self, ids: ArrayLike) -> Floats: ...
    def remove_landmarks(self, ids: ArrayLike) -> None: ...
    def merge_landmarks(self, kept: ArrayLike, dropped: ArrayLike) -> None: ...
    def revise_observations(self, stamp: int, revise: Callable[[Floats], Floats]) -> None: ...


@dataclass(frozen=True, eq=False)
class LocalMap:
    """The keyframes around one, and their landmarks, as the back end had them at one time."""

    centre: int
    centre_pose: Floats
    keyframes: Ints  # all that are within two links of the centre
    poses: Floats
    rows: Ints  # of the landmarks of the nearest of those, oldest first
    points: Floats
    axes: Floats  # (n, 2, 3) in the world
    map_size: int  # the number of all landmarks: it changes when the back end drops some


class Atlas:
    """Keyframes are numbered in order and stay. Rows of culled landmarks are used again."""

    def __init__(self, back_end: BackEnd) -> None:
        self.back_end = back_end
        self.keyframes, self.landmarks = Table(KEYFRAME), Table(LANDMARK)
        self.sightings: list[Ints] = []  # each keyframe's landmark rows
        self.links: list[list[int]] = []  # each keyframe's neighbours, by shared landmarks or loops
        self.by_stamp: dict[int, int] = {}
        self.next_id = 0
        self._loans: WeakValueDictionary[int, Records] = WeakValueDictionary()
        self._dead: list[Ints] = []  # rows that wait for the loans to end

    def poses(self, keyframes: Ints | list[int]) -> Floats:
        return self.back_end.poses(self.keyframes.rows["stamp"][keyframes])

    def release(self, rows: Ints) -> None:
        self._dead.append(self.landmarks.kill(rows))
        while self._dead and not self._loans:
            self.landmarks.release(self._dead.pop())

    def lend_landmarks(self) -> Records:
        """Their rows, uncopied. While these are held, no living row is given to another."""
        loan = self.landmarks.rows[:]
        self._loans[id(loan)] = loan
        return loan

    def forget(self, ids: Ints) -> None:
        """Landmarks that the back end has dropped."""
        self.release(np.flatnonzero(np.isin(self.landmarks.rows["id"], ids)))

    def link(self, a: int, b: int) -> None:
        if b not in self.links[a]:
            self.links[a].append(b)
            self.links[b].append(a)

    def paths(self, start: int, ends: Ints) -> tuple[Floats, Ints]:
        """The length and the number of links of a way to each end, within one component."""
        order, parents, places, wanted = [start], [0], {start: 0}, set(ends.tolist()) - {start}
        for place, keyframe in enumerate(order):
            if not wanted:
                break
            for each in self.links[keyframe]:
                if each not in places:
                    places[each] = len(order)
                    order.append(each)
                    parents.append(place)
                    wanted.discard(each)
        positions = self.poses(order)[:, :3]
        metres, links = np.linalg.norm(positions - positions[parents], axis=1), [0] * len(order)
        for place, parent in enumerate(parents[1:], 1):
            metres[place], links[place] = metres[place] + metres[parent], links[parent] + 1
        found = [places[each] for each in ends.tolist()]
        return metres[found], np.array(links)[found]

    def seen_from(self, keyframes: Ints) -> tuple[Ints, Ints]:
        """The sightings of living landmarks: which of these keyframes, and which row."""
        lists = [self.sightings[each] for each in keyframes.tolist()]
        rows, table = np.concatenate(lists), self.landmarks.rows
        which = np.repeat(np.arange(len(lists)), [len(each) for each in lists])
        # A row that was used again has a later anchor than any sighting of its former landmark.
        valid = table["alive"][rows] & (table["anchor"][rows] <= keyframes[which])
        return which[valid], rows[valid]

    def around(
        self, centre: int, view: Floats | None = None, without: Sequence[int] = ()
    ) -> LocalMap:
        """The local map for a camera at `view`, by default at the keyframe itself."""
        first = self.links[centre]
        near = {centre, *first}.union(*(self.links[each] for each in first))
        keyframes = np.array(sorted(near.difference(without)))
        poses = self.poses(keyframes)
        centre_pose = poses[np.searchsorted(keyframes, centre)]
        distances, angles = separations(centre_pose if view is None else view, poses)
        remoteness = distances / self.keyframes.rows["depth"][centre] + angles
        nearest = keyframes[np.argsort(remoteness, kind="stable")[:LOCAL_KEYFRAMES]]
        table, rows = self.landmarks.rows, self.seen_from(nearest)[1]
        ids, firsts = np.unique(table["id"][rows], return_index=True)
        rows = rows[firsts]
        anchors, which = np.unique(table["anchor"][rows], return_inverse=True)
        turns = np.swapaxes(se3.rotation_matrix(self.poses(anchors)), -1, -2)
        axes = table["axes"][rows] @ turns[which]
        points = self.back_end.positions(ids)
        return LocalMap(
            centre, centre_pose, keyframes, poses, rows, points, axes, len(self.landmarks)
        )


def separations(pose: Floats, others: Floats) -> tuple[Floats, Floats]:
    """The distances and the angles from one pose to others."""
    offsets, cosines = others[..., :3] - pose[:3], np.abs(others[..., 3:] @ pose[3:])
    return np.sqrt((offsets * offsets).sum(axis=-1)), 2 * np.arccos(np.minimum(cosines, 1))
