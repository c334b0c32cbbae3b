"""In a large map, old keyframes retire: they leave the tiles, and stay where they are.

Their observations still hold the landmarks that the tiles work on, through the same stand-ins as a
sleeping tile's. Only a solve of the whole map moves them.
"""

import numpy as np

from ros2_gbp_slam.geometry.matrices import Ints, pack
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.losses import noise_inflation
from ros2_gbp_slam.graph.tables import NONE, Records, Row
from ros2_gbp_slam.simd.jit import inline
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import Number

LARGE_MAP, RECENT = 100_000, 20_000  # sizes, in observations
OTHER_SIZE = 10  # of a keyframe or an edge
LEAST_RECENT = 32  # keyframes


def is_large(graph: FactorGraph) -> bool:
    return _size(graph) > LARGE_MAP


def recent_keyframes(graph: FactorGraph) -> Ints:
    """Those that do not retire: all of a map that is not large."""
    alive = graph.keyframes.alive()
    if not is_large(graph):
        return alive
    count = max(LEAST_RECENT, RECENT * len(alive) // _size(graph))
    return alive[np.argsort(graph.keyframes.rows["stamp"][alive])[-count:]]


def _size(graph: FactorGraph) -> int:
    return len(graph.observations) + OTHER_SIZE * (len(graph.keyframes) + len(graph.edges))


@inline
def fold_retired(
    stand_in: Row, landmark: Row, keyframes: Records, observations: Records, settings: Row
) -> None:
    """Add to a landmark's stand-in its observations that are on no tile."""
    link = landmark.first_observation if landmark.retired else NONE
    while link != NONE:
        seen = observations[link]
        if not seen.slot:
            _fold(stand_in, keyframes[seen.keyframe], landmark, seen, float(seen.sensor), settings)
        link = seen.next_of_landmark


@traced
def _fold(
    stand_in: Record,
    keyframe: Record,
    landmark: Record,
    seen: Record,
    sensor: Number,
    settings: Record,
) -> None:
    view = keyframe.calibration, sensor, keyframe.pose
    error, length, _, jacobian = factors.observation(*view, landmark.position, seen.measurement)
    noise = noise_inflation(length * seen.weight, settings.huber, settings.gate)
    weighted = jacobian.T * (seen.weight**2 / noise)
    stand_in.information = stand_in.information + pack(weighted @ jacobian)
    stand_in.force = stand_in.force - weighted @ error
    stiffness = ((jacobian * seen.weight) ** 2).sum()
    stand_in.damping = stand_in.damping + settings.least_damping * stiffness
