"""What a round of supersteps works on."""

from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.gbp import estimates
from ros2_gbp_slam.gbp.sleep import fold_sleepers
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.tables import Records, record
from ros2_gbp_slam.tiles.arena import Arena
from ros2_gbp_slam.tiles.layout import Rows
from ros2_gbp_slam.tiles.routes import Routes, find_routes

SETTINGS = record(
    huber="f4",
    gate="f4",
    decay="f4",  # of the damping, in one iteration
    least_damping="f4",
    strides="2f4",  # the least and the most factor on a keyframe's step
    pin_firsts="?",  # each component's first keyframe stays where it is
)


class Work(NamedTuple):
    memory: Rows
    keyframes: Records
    routes: Routes
    stand_ins: Records  # for sleeping tiles and retired keyframes, one at each of `routes.borders`
    settings: Records
    errors: Floats  # for each tile, the sum of its inliers' errors, and their number


def prepare(arena: Arena, settings: Records, first_damping: float) -> Work:
    """Bring the awake tiles up to date with the graph."""
    arena.follow_graph()
    memory, (keyframes, landmarks, _) = arena.memory, arena.graph.tables
    routes = find_routes(memory, keyframes, landmarks)
    estimates.load(memory, keyframes, landmarks, routes, first_damping)
    stand_ins = fold_sleepers(memory, arena.graph.tables, routes.borders, arena.folds, settings)
    return Work(memory, keyframes, routes, stand_ins, settings, np.empty((len(routes.tiles), 2)))
