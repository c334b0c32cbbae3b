"""Whether the camera has been found in a loaded map, and the hint that may help to find it."""

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.atlas import Atlas, LocalMap, separations
from ros2_gbp_slam.frontend.places.recognition import Prior
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import checked_numbers

HINT_METRES, HINT_RADIANS = 1.5, 0.8  # by which a click on a map can be off
FADING = np.array([0.5, 0.2])  # what each second adds to those, so that a wrong hint does not last
HINT_SIGMAS = 3.0  # in those limits
ASIDE = 30.0  # metres between a loaded map and what is mapped before the camera is found in it


class Whereabouts:
    def __init__(self, atlas: Atlas) -> None:
        self._atlas, self._loaded = atlas, len(atlas.keyframes)
        self._given: tuple[Floats, Floats] | None = None
        self._limits: Floats | None = None  # of a hint that no view has yet confirmed
        self._since = 0

    @property
    def is_hinted(self) -> bool:
        return self._limits is not None

    def is_found(self, local: LocalMap | None) -> bool:
        """Whether poses against that local map are in the loaded map's frame."""
        if local is None:
            return not self._loaded
        rows = self._atlas.keyframes.rows
        return not rows["aside"][rows["component"][local.centre]]

    def start(self, pose: Floats, local: LocalMap | None) -> Floats:
        """Where a component starts: clear of a loaded map, if nothing relates it to that yet."""
        if local or not self._loaded:
            return pose
        edge = self._atlas.poses(np.arange(self._loaded))[:, 0].max()
        return np.concatenate([[edge + ASIDE], pose[1:]])

    def give(self, pose: Floats, metres: float, radians: float) -> None:
        limits = checked_numbers("the hint's limits", [metres, radians], (2,))
        if (limits <= 0).any():
            raise InputError("the hint's limits must be positive")
        if not len(self._atlas.keyframes):
            raise InputError("there is no map yet in which to place the camera")
        self._given = pose, limits

    def take(self, stamp: int) -> tuple[Floats, LocalMap] | None:
        """The hint given since the last frame, and the map around it."""
        if self._given is None:
            return None
        (pose, self._limits), self._given, self._since = self._given, None, stamp
        distances, angles = separations(
            pose, self._atlas.poses(np.arange(len(self._atlas.keyframes)))
        )
        return pose, self._atlas.around(int((distances + angles).argmin()), pose)

    def prior(self, pose: Floats, stamp: int) -> Prior | None:
        """`pose` is the hint, carried on by the wheels."""
        if self._limits is None:
            return None
        metres, radians = self._limits + FADING * (stamp - self._since) / 1e9

        def slack(stamps: Ints) -> tuple[Floats, Floats]:
            return np.full(len(stamps), metres), np.full(len(stamps), radians)

        return Prior(pose, None, slack)

    def doubted(self, information: Floats) -> Floats:
        """That of a pose which was carried on from the hint."""
        if self._limits is None:
            return information
        variances = np.repeat(self._limits / HINT_SIGMAS, 3) ** 2
        return np.asarray(np.linalg.inv(np.linalg.inv(information) + np.diag(variances)), float)

    def settle(self) -> None:
        """A view has fixed the pose."""
        self._limits = None
