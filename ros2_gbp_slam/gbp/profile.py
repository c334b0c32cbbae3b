"""What each tile holds, computes and exchanges in one iteration, on a chosen number of tiles."""

import time
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.gbp.propagation import Damping, settings_of
from ros2_gbp_slam.gbp.supersteps import SUPERSTEPS, iterate
from ros2_gbp_slam.gbp.work import Work, prepare
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.tables import record
from ros2_gbp_slam.simd.trace import ROW_BYTES
from ros2_gbp_slam.tiles.arena import Arena
from ros2_gbp_slam.tiles.layout import (
    BELIEF_LANES,
    CLASS_ROWS,
    HEADER_ROWS,
    KEYFRAME_COPY,
    KEYFRAME_SUMS,
)

WARM_UP = 5  # iterations, so that messages are typical ones
TRIALS = 3
REPEATED_BYTES = 1 << 17  # a small tile repeats its superstep, since a call takes longer than it
LANDMARK_BYTES = ROW_BYTES + 4 * BELIEF_LANES  # sums to the home, and the belief back
KEYFRAME_BYTES = record(**KEYFRAME_SUMS).itemsize + sum(
    KEYFRAME_COPY[name].itemsize for name in ("pose", "step", "precision", "covariance")
)


@dataclass(frozen=True, eq=False)
class TileProfile:
    """Arrays have a row for each tile."""

    tile_bytes: int  # each tile's budget
    used_bytes: Ints
    factors: Ints
    exchanged_bytes: Ints  # in one iteration, between a tile's homes and their other copies
    seconds: Floats  # a column for each of `SUPERSTEPS`, on one core of this CPU

    @property
    def parallel_seconds(self) -> float:
        """An estimate of an iteration with a core for each tile, and free barriers."""
        return float(self.seconds.max(axis=0).sum())

    @property
    def load_balance(self) -> float:
        """The share of that time in which the mean tile works."""
        return float(self.seconds.mean(axis=0).sum()) / self.parallel_seconds


def profile_tiles(bundle: Bundle, tiles: int = 1216) -> TileProfile:
    """Spread a problem over at most that many tiles, with the smallest budget that holds it."""
    if tiles < 1 or not len(bundle.keyframes):
        raise InputError("a profile needs at least one tile and one observation")
    arena = _place(bundle, _smallest_budget(bundle, tiles))
    work = prepare(arena, settings_of(Config(), Damping()), Damping().first)
    count, tile_bytes = len(work.routes.tiles), arena.tile_rows * ROW_BYTES
    iterate(work, (0, len(SUPERSTEPS)), (0, count), WARM_UP, 0.0)
    seconds = _time_supersteps(work, max(1, REPEATED_BYTES // tile_bytes))
    order = np.argsort(work.routes.tiles)
    factors, exchanged = arena.headers()["factors"].astype(np.int64), _exchanged_bytes(work)[order]
    return TileProfile(tile_bytes, arena.used_bytes(), factors, exchanged, seconds[order])


def _place(bundle: Bundle, tile_rows: int) -> Arena:
    arena = Arena(FactorGraph.from_bundle(bundle), tile_rows * ROW_BYTES)
    arena.follow_graph()
    return arena


def _smallest_budget(bundle: Bundle, tiles: int) -> int:
    """In rows."""
    landmark, keyframe, _, block, edge = CLASS_ROWS
    has_edges = len(bundle.edges.pairs) > 0
    low = high = HEADER_ROWS + keyframe + max(landmark + block, (keyframe + edge) * has_edges)
    while (needed := len(_place(bundle, high))) > tiles:
        if needed == len(arena := _place(bundle, 2 * high)) and _is_roomy(arena):
            raise InputError(f"the map is too wide for float32 on fewer than {needed} tiles")
        low, high = high, 2 * high
    return low + bisect_left(range(low, high), True, key=lambda r: len(_place(bundle, r)) <= tiles)


def _is_roomy(arena: Arena) -> bool:
    return bool(arena.used_bytes().max() < arena.tile_rows * ROW_BYTES // 4)


def _time_supersteps(work: Work, repeats: int) -> Floats:
    def timed(superstep: int, tile: int, count: int) -> float:
        start = time.perf_counter()
        iterate(work, (superstep, superstep + 1), (tile, tile + 1), count, 0.0)
        return time.perf_counter() - start

    count, start = len(work.routes.tiles), work.memory.copy()
    call = min(timed(0, 0, 0) for _ in range(100))
    seconds = np.empty((TRIALS, count, len(SUPERSTEPS)))
    for trial, superstep in np.ndindex(TRIALS, len(SUPERSTEPS)):
        work.memory[:] = start
        iterate(work, (0, superstep), (0, count), 1, 0.0)
        seconds[trial, :, superstep] = [timed(superstep, tile, repeats) for tile in range(count)]
    return np.asarray(np.maximum(seconds.min(axis=0) - call, 0) / repeats)


def _exchanged_bytes(work: Work) -> Ints:
    routes, others = work.routes, []
    following = work.memory.view(np.int32)[:, 0]  # a keyframe copy's `next`
    for address in work.keyframes["first_copy"][routes.keyframes].tolist():
        others.append(0)
        while address := following[address]:
            others[-1] += 1
    keyframe_links = np.cumsum([0, *others])[routes.starts["keyframe"]]
    links = routes.starts["link"].astype(np.int64)
    return np.asarray(np.diff(links * LANDMARK_BYTES + keyframe_links * KEYFRAME_BYTES))
