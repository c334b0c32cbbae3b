"""What the awake tiles' estimates cost."""

from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.gbp import edge_messages, observation_messages
from ros2_gbp_slam.gbp.observation_messages import COST_TOTALS
from ros2_gbp_slam.gbp.sleep import add_keyframe_cost, add_sleeping_cost
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.layout import (
    Item,
    Rows,
    block2_at,
    block3_at,
    edge_at,
    keyframe_at,
    landmark_at,
    tile_at,
)
from ros2_gbp_slam.tiles.routes import Routes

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

    def share(self, fraction: float) -> float:
        """That much of the cost, plus what rounding can add to it."""
        return fraction * self.awake + ROUNDING * self.inliers + 1e-12


@kernel
def measure(
    memory: Rows, keyframes: Records, routes: Routes, stand_ins: Records, settings: Records
) -> tuple[float, float, float, float, float]:
    """The fields of `Cost`."""
    totals, lanes = np.zeros(COST_TOTALS), np.zeros((COST_TOTALS, LANES), np.float32)
    for tile in routes.tiles:
        _measure_tile(memory, tile, settings[0], lanes, totals)
        for row in range(COST_TOTALS):
            for lane in range(LANES):
                totals[row] += lanes[row, lane]
                lanes[row, lane] = 0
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
def _measure_tile(memory: Rows, tile: int, setting: Item, lanes: Rows, cost: Floats) -> None:
    huber, gate, address = setting.huber, setting.gate, tile_at(memory, tile).first_keyframe
    while address:
        keyframe = keyframe_at(memory, address)
        block = keyframe.first_block
        while block:
            two, three = block2_at(memory, block), block3_at(memory, block)
            if two.sensor:
                observation_messages.measure(memory, keyframe, three, huber, gate, lanes)
            else:
                observation_messages.measure(memory, keyframe, two, huber, gate, lanes)
            block = two.next
        address = keyframe.next_in_tile
    address = tile_at(memory, tile).first_edge
    while address:
        edge = edge_at(memory, address)
        a, b = keyframe_at(memory, edge.ends[0]), keyframe_at(memory, edge.ends[1])
        edge_messages.measure(edge, a, b, cost)
        address = edge.next
