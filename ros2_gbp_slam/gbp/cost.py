"""What the awake tiles' estimates cost."""

from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.gbp import edge_messages, observation_messages
from ros2_gbp_slam.gbp.observation_messages import COST_TOTALS
from ros2_gbp_slam.gbp.sleep import add_keyframe_cost, add_sleeping_cost
from ros2_gbp_slam.gbp.work import Work
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.allocation import clear
from ros2_gbp_slam.tiles.layout import (
    Item,
    Rows,
    edge_at,
    keyframe_at,
    landmark_at,
    tile_at,
)
from ros2_gbp_slam.tiles.stages import new_scratch

ROUNDING = 1e-6  # float32's part in an observation's cost


class Cost(NamedTuple):
    awake: float  # robust for observations, half of chi-squared for edges
    error: float  # the sum of the inliers' errors, in sigmas
    inliers: float
    outliers: float
    sleeping: float  # up to a constant, by the sleeping tiles' quadratics

    @property
    def mean_error(self) -> float:
        return self.error / max(self.inliers, 1.0)

    def is_under(self, mean_error: float) -> bool:
        """A low mean counts only if it is that of most observations."""
        return self.mean_error < mean_error and self.outliers <= self.inliers

    def share(self, fraction: float) -> float:
        """That much of the cost, plus what rounding can add to it."""
        return fraction * self.awake + ROUNDING * self.inliers + 1e-12


@kernel
def measure(work: Work) -> tuple[float, float, float, float, float]:
    """The fields of `Cost`."""
    memory, keyframes, routes, stand_ins, settings, _ = work
    totals, scratch = np.zeros(COST_TOTALS), new_scratch()
    for tile in routes.tiles:
        clear(scratch, 0, COST_TOTALS)
        _measure_tile(memory, scratch, settings[0], tile, totals)
        for row in range(COST_TOTALS):
            for lane in range(LANES):
                totals[row] += scratch[row, lane]
    sleeping = np.zeros(1)
    for stand_in in stand_ins:
        add_sleeping_cost(landmark_at(memory, stand_in.next), stand_in, sleeping)
    for index in routes.keyframes:
        address = keyframes[index].first_copy
        while address:
            copy = keyframe_at(memory, address)
            if not tile_at(memory, copy.tile).awake:
                add_keyframe_cost(copy, sleeping)
            address = copy.next
    return totals[0], totals[1], totals[2], totals[3], sleeping[0]


@inline
def _measure_tile(memory: Rows, scratch: Rows, settings: Item, tile: int, cost: Floats) -> None:
    address = tile_at(memory, tile).first_keyframe
    while address:
        keyframe = keyframe_at(memory, address)
        block = np.int64(keyframe.first_block)
        while block:
            observation_messages.find_points(memory, scratch, settings, keyframe, block)
            block = observation_messages.measure(memory, scratch, settings, keyframe, block)
        address = keyframe.next_in_tile
    address = tile_at(memory, tile).first_edge
    while address:
        edge = edge_at(memory, address)
        a, b = keyframe_at(memory, edge.ends[0]), keyframe_at(memory, edge.ends[1])
        edge_messages.measure(edge, a, b, cost)
        address = edge.next
