"""Keyframes that were merged away. Each follows an heir, so loops and poses can still name it."""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.events import Loop
from ros2_gbp_slam.graph.tables import Table, record

MERGED = record(stamp="i8", heir="i8", pose="7f8")  # the heir's stamp, and heir_T_camera


class Heirs:
    def __init__(self) -> None:
        self.table = Table(MERGED)  # by stamp

    def add(self, stamps: Ints, heirs: Ints, heir_T_camera: Floats) -> None:
        """Those that followed one of these keyframes now follow its heir."""
        if not len(new := self.table.allocate(len(stamps))):
            return
        rows = self.table.rows
        rows["stamp"][new], rows["heir"][new], rows["pose"][new] = stamps, heirs, heir_T_camera
        # A follower comes after its heir, so earlier rows are not concerned.
        later = rows[np.searchsorted(rows["stamp"][: new[0]], stamps[0]) :]
        orphans = np.flatnonzero(np.isin(later["heir"], stamps))
        lost = np.searchsorted(stamps, later["heir"][orphans])
        later["pose"][orphans] = se3.compose(heir_T_camera[lost], later["pose"][orphans])
        later["heir"][orphans] = heirs[lost]
        later[:] = later[np.argsort(later["stamp"], kind="stable")]

    def find(self, stamps: Ints) -> tuple[Ints, Floats]:
        """The stamps of their heirs, and heir_T_camera. Any other keyframe is its own."""
        rows = self.table.rows
        found = rows[np.minimum(np.searchsorted(rows["stamp"], stamps), len(rows) - 1)]
        merged = found["stamp"] == stamps
        return (
            np.where(merged, found["heir"], stamps),
            np.where(merged[:, None], found["pose"], se3.IDENTITY),
        )

    def redirect(self, loop: Loop) -> Loop:
        """The same loop, between the heirs of its ends."""
        if not len(self.table):
            return loop
        ends, (a, b) = self.find(np.array([loop.from_stamp, loop.to_stamp]))
        carry, pose = se3.adjoint(b), se3.compose(se3.compose(a, loop.pose), se3.inverse(b))
        return Loop(ends[0], ends[1], pose, carry @ loop.covariance @ carry.T)
