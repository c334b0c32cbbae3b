"""In a large map, old keyframes retire: they leave the tiles, and stay where they are.

Their observations still hold the landmarks that the tiles work on, through the same stand-ins as a
sleeping tile's. Only a solve of the whole map moves them, unless they gain observations.
"""

import numpy as np

from ros2_gbp_slam.geometry.matrices import Ints, pack, unpack
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.losses import robust_scale
from ros2_gbp_slam.graph.tables import NONE, Records, Row
from ros2_gbp_slam.simd.jit import inline
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import Number

LARGE_MAP, RECENT = 100_000, 20_000  # sizes, in observations
OTHER_SIZE = 10  # of a keyframe or an edge
LEAST_RECENT = 32  # keyframes
MOST_STRAIN = 1e-3  # squared sigmas for each observation, by which a landmark may leave its fold


def is_large(graph: FactorGraph) -> bool:
    return _size(graph) > LARGE_MAP


def recent_keyframes(graph: FactorGraph) -> Ints:
    """Those that do not retire: all of a map that is not large."""
    alive = graph.keyframes.alive()
    if not is_large(graph):
        return alive
    rows = graph.keyframes.rows
    has_factors = (rows["first_observation"] != NONE) | rows["metric"]
    tied: Ints = alive[has_factors[alive]]
    count = max(LEAST_RECENT, RECENT * len(tied) // _size(graph))
    return tied.take(np.argsort(rows["stamp"][tied])[-count:])


def _size(graph: FactorGraph) -> int:
    return len(graph.observations) + OTHER_SIZE * (len(graph.keyframes) + len(graph.edges))


@inline
def renew_fold(
    fold: Row, landmark: Row, keyframes: Records, observations: Records, settings: Row
) -> None:
    """Sum up a landmark's observations that are on no tile, unless the old sums will do."""
    if landmark.folded:
        _measure_strain(fold, landmark)
        if fold.strain <= MOST_STRAIN * fold.views:
            return
    _clear(fold, landmark)
    landmark.folded, link = True, landmark.first_observation
    while link != NONE:
        seen = observations[link]
        if not seen.slot:
            _add(fold, keyframes[seen.keyframe], landmark, seen, float(seen.sensor), settings)
        link = seen.next_of_landmark


@traced
def _measure_strain(fold: Record, landmark: Record) -> None:
    way = landmark.position - fold.position
    fold.strain = way @ unpack(fold.information) @ way


@traced
def _clear(fold: Record, landmark: Record) -> None:
    fold.position = landmark.position
    fold.information = fold.force = fold.damping = fold.views = 0.0


@traced
def _add(
    fold: Record,
    keyframe: Record,
    landmark: Record,
    seen: Record,
    sensor: Number,
    settings: Record,
) -> None:
    view = keyframe.calibration, sensor, keyframe.pose
    error, length, _, jacobian = factors.observation(*view, landmark.position, seen.measurement)
    weighted = jacobian.T * robust_scale(length, seen.weight, settings.huber, settings.gate) ** 2
    fold.information = fold.information + pack(weighted @ jacobian)
    fold.force = fold.force - weighted @ error
    stiffness = ((jacobian * seen.weight) ** 2).sum()
    fold.damping = fold.damping + settings.least_damping * stiffness
    fold.views = fold.views + 1
