"""What joins keyframes directly: the bundle's edges, and the links along which it is damped."""

from __future__ import annotations

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers import edges
from ros2_gbp_slam.solvers.pattern import Pattern

RIDGE = 1e-13
LEAST_LINK = 1e-6  # Of one observation's stiffness: holds a keyframe that sees too little.
LINK = 1.0


class Springs:
    """A link is an edge without information, which only damping stiffens.

    The edges and then the links must come first in the `pattern`.
    """

    def __init__(self, bundle: Bundle, links: Ints, pattern: Pattern, depth: float) -> None:
        self._edges = edge_count = len(bundle.edges.pairs)
        count = edge_count + len(links)
        self._ends, self._slots = pattern.ends[:count], pattern.slots[:count]
        measurements, information = np.tile(se3.IDENTITY, (count, 1, 1)), np.zeros((count, 6, 6))
        measurements[:edge_count, 0] = bundle.edges.measurements
        information[:edge_count] = bundle.edges.information
        self._known = np.arange(count, dtype=np.uint32), Blocks(measurements), Blocks(information)
        self._batch = Blocks.empty(edges.BATCH, 6, 1), Blocks.empty(edges.BATCH, 6, 6)
        self._stiffness, self._levers = Blocks.empty(count, 6, 6), Blocks.empty(count, 3, 1)
        self._link_diagonals = np.einsum("kii->ki", self._stiffness.data[edge_count:, :, :6])
        # Each link is measured by the observations of the end that has fewer.
        sightings = np.bincount(bundle.keyframes, minlength=len(bundle.poses))[links].min(axis=1)
        weight = bundle.weights[:: len(bundle.weights) // 200 + 1].mean() if len(links) else 0
        per_radian = (weight * bundle.calibrations[links[:, 0], 0]) ** 2
        one = np.outer(per_radian, np.repeat([depth**-2, 1], 3))
        self._link_stiffness = one * sightings[:, None] * LINK
        self._least = one * LEAST_LINK
        self._least[:, :3] /= sightings[:, None]

    def linearise(self, poses: Blocks, descent: Blocks) -> float:
        """Set `descent`, and return the edges' chi-squared."""
        out = self._stiffness, self._levers, descent
        return edges.linearise(poses, self._ends, *self._known, *self._batch, *out)

    def damp(self, damping: float) -> None:
        if self._edges:
            edges.stiffen(self._stiffness, damping)
        self._link_diagonals[:] = self._least + damping * self._link_stiffness

    def multiply(self, direction: Blocks, out: Blocks) -> None:
        edges.multiply(self._ends, self._stiffness, self._levers, direction, out)

    def assemble(self, lower: Blocks, diagonal: Blocks) -> None:
        edges.assemble(
            self._ends, self._slots, self._stiffness, self._levers, RIDGE, lower, diagonal
        )
