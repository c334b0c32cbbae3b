"""The memory of all tiles, kept in step with a factor graph."""

import numpy as np

from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.tables import GROWTH, Records
from ros2_gbp_slam.simd.trace import ROW_BYTES
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.eviction import evict_edges, evict_observations
from ros2_gbp_slam.tiles.layout import ARENA, CLASS_ROWS, FIRST_TILE, FOLD, TILE, Rows
from ros2_gbp_slam.tiles.placement import place_edges, place_observations

ROWS_FOR_AN_OBSERVATION = 1.5  # a first guess, so that a batch problem seldom grows the arena
MOST_ROWS = 2**31 // LANES  # an observation's slot is an int32


class Arena:
    """Tiles of `tile_bytes` each, as many as the graph needs."""

    def __init__(
        self, graph: FactorGraph, tile_bytes: int, class_rows: tuple[int, ...] = CLASS_ROWS
    ) -> None:
        self.graph, self.tile_rows = graph, tile_bytes // ROW_BYTES
        expected = 0 if graph.has_retired else len(graph.observations)
        tiles = 1 + int(expected * ROWS_FOR_AN_OBSERVATION) // self.tile_rows
        self.folds = np.empty(len(graph.landmarks.rows) * graph.has_retired, FOLD)
        self._allocate(tiles)
        self._header[()] = (self.tile_rows, FIRST_TILE, 0, 0, 0, 0, FIRST_TILE, class_rows)

    def __len__(self) -> int:
        """The number of tiles that hold factors."""
        return int(self._header["tiles_in_use"])

    @property
    def any_awake(self) -> bool:
        return bool(self._header["first_awake"])

    def follow_graph(self) -> None:
        """Evict what was removed and place what was added. Their tiles wake."""
        graph, changes = self.graph, self.graph.take_changes()
        for batch in changes.dead_observations:
            evict_observations(self.memory, graph.tables, batch)
        for batch in changes.dead_edges:
            evict_edges(self.memory, graph.keyframes.rows, graph.edges.rows, batch)
        for batch in changes.observing_keyframes:
            while not place_observations(self.memory, graph.tables, batch):
                self._grow()
        for batch in changes.new_edges:
            while not place_edges(self.memory, graph.keyframes.rows, graph.edges.rows, batch):
                self._grow()

    def addresses(self) -> Ints:
        """Of every tile that has been opened."""
        return np.arange(FIRST_TILE, int(self._header["end"]), self.tile_rows)

    def headers(self) -> Records:
        """A view of those tiles' headers."""
        count, stride = len(self.addresses()), self.tile_rows * ROW_BYTES
        return np.ndarray(count, TILE, self.memory, FIRST_TILE * ROW_BYTES, (stride,))

    def used_bytes(self) -> Ints:
        """What each of those tiles has handed out, its header included."""
        headers = self.headers()
        used: Ints = (self.tile_rows - (headers["back"] - headers["front"])) * ROW_BYTES
        return used

    def _grow(self) -> None:
        old = self.memory
        self._allocate(1 + int(len(old) // self.tile_rows * GROWTH))
        self.memory[: len(old)] = old

    def _allocate(self, tiles: int) -> None:
        """Rows that start on cache lines."""
        rows = FIRST_TILE + tiles * self.tile_rows
        if rows > MOST_ROWS:
            raise MemoryError(f"tiles are limited to {MOST_ROWS * ROW_BYTES >> 30} GiB in all")
        raw = np.empty((rows + 1) * ROW_BYTES, np.uint8)
        self.memory: Rows = np.ndarray((rows, LANES), np.float32, raw, -raw.ctypes.data % ROW_BYTES)
        self._header: Records = np.ndarray((), ARENA, self.memory)
