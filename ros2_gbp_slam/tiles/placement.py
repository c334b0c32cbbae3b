"""Put new factors on tiles, with copies of the variables that they need.

A factor goes to a tile that already has its keyframe, and otherwise spills to the open tile.
Nothing that is placed ever moves. Placing stops when the arena is full, and can be repeated.
"""

import numpy as np

from ros2_gbp_slam.geometry.matrices import Ints, invert, pack
from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.graph.losses import NO_GATE
from ros2_gbp_slam.graph.tables import NONE, Records
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.allocation import Needs, allocate, distance, spill_tile, suits, wake
from ros2_gbp_slam.tiles.layout import (
    BLOCK2_CLASS,
    BLOCK3_CLASS,
    COPY_ROWS,
    EDGE_CLASS,
    KEYFRAME_CLASS,
    LANDMARK_CLASS,
    SPARE_LANDMARK,
    Item,
    Rows,
    block2_at,
    block3_at,
    edge_at,
    keyframe_at,
    landmark_at,
    tile_at,
)

ALL_LANES = 2**LANES - 1
NO_MESSAGE = 1e9  # the variance of a message that says nothing
FRESH = -1.0  # the damping of a copy that has had no belief yet
# A keyframe sees from at most this many ranges away from its tile's origin, which keeps float32's
# rounding near 0.01 px.
REACH = 200.0
EDGE_NEEDS = (0, 2, 0, 0, 1)


@kernel
def place_observations(memory: Rows, tables: tuple[Records, Records, Records], of: Ints) -> bool:
    """Place what these keyframes have newly observed. Returns whether all of it fitted."""
    keyframes, landmarks, observations = tables
    for owner in of:
        keyframe = keyframes[owner]
        index = _unplaced(observations, keyframe.first_observation if keyframe.unplaced else NONE)
        while index != NONE:
            first = observations[index]
            block = _find_block(memory, keyframe, landmarks[first.landmark], first)
            if not block:
                return False
            index = _fill_block(memory, block, landmarks, observations, index)
        keyframe.unplaced = False
    return True


@kernel
def place_edges(memory: Rows, keyframes: Records, edges: Records, indices: Ints) -> bool:
    """Place edges beside their later keyframes. Returns whether all of them fitted."""
    for index in indices:
        edge = edges[index]
        if edge.slot or not edge.alive:
            continue
        a, b = edge.pair
        later = keyframes[a if a != WORLD and keyframes[a].stamp > keyframes[b].stamp else b]
        address = keyframe_at(memory, later.first_copy).tile if later.first_copy else 0
        if not suits(memory, address, EDGE_NEEDS, later.pose, np.inf):
            address = spill_tile(memory, EDGE_NEEDS, later.pose, np.inf)
        if not address:
            return False
        tile = tile_at(memory, address)
        edge.slot = allocate(memory, tile, EDGE_CLASS)
        item = edge_at(memory, edge.slot)
        item.next, item.tile, tile.first_edge = tile.first_edge, address, edge.slot
        _load_edge(item, edge)
        item.is_prior = a == WORLD
        for end in range(2):
            k = b if end or a == WORLD else a
            item.ends[end] = _keyframe_copy(memory, address, keyframes[k], np.int64(k))
            keyframe_at(memory, item.ends[end]).users += 1
        tile.factors += 1
        wake(memory, address)
    return True


@inline
def forget_lane(memory: Rows, block: int, lane: int) -> None:
    """Replace a lane's message by one that says nothing."""
    if block2_at(memory, block).sensor:
        _forget(block3_at(memory, block), lane)
    else:
        _forget(block2_at(memory, block), lane)


@inline
def forget_block(memory: Rows, block: int) -> None:
    """Likewise for all its lanes."""
    if block2_at(memory, block).sensor:
        _forget_all(block3_at(memory, block))
    else:
        _forget_all(block2_at(memory, block))


@traced
def _forget_all(block: Record) -> None:
    block.pull, block.uncertainty = 0.0, pack(np.eye(len(block.pull)) * NO_MESSAGE)


@inline
def _forget(block: Item, lane: int) -> None:
    size, entry = len(block.pull), 0
    for row in range(size):
        block.pull[row, lane] = 0
        for column in range(row, size):
            block.uncertainty[entry, lane] = NO_MESSAGE if row == column else 0
            entry += 1


@traced
def _load_edge(item: Record, edge: Record) -> None:
    """What the edge does not measure gets a vast variance."""
    information = edge.information
    ridge = np.diag(information.diagonal() * 1e-11 + 1e-14)
    item.measurement, item.information = edge.measurement, pack(information)
    item.covariance = pack(invert(information + ridge))


@inline
def _unplaced(observations: Records, index: int) -> int:
    """The first such observation in a keyframe's chain, from this one on."""
    while index != NONE and observations[np.uint64(index)].slot:
        index = observations[np.uint64(index)].next_of_keyframe
    return index


@inline
def _find_block(memory: Rows, keyframe: Item, landmark: Item, observation: Item) -> int:
    """A block with an empty lane, on a tile with room for the landmark; 0 if the arena is full."""
    sensor, reach = observation.sensor, REACH * distance(keyframe.pose, landmark.position)
    address = keyframe.first_copy
    while address:
        copy = keyframe_at(memory, address)
        needs = _observation_needs(sensor, not copy.holes[sensor], False)
        if suits(memory, copy.tile, needs, keyframe.pose, np.inf if copy.first_block else reach):
            break
        address = copy.next
    if not address:
        home = spill_tile(memory, _observation_needs(sensor, True, True), keyframe.pose, reach)
        if not home:
            return 0
        address = _keyframe_copy(memory, home, keyframe, np.int64(observation.keyframe))
    copy = keyframe_at(memory, address)
    wake(memory, copy.tile)
    if not copy.holes[sensor]:
        return _new_block(memory, address, sensor)
    block = copy.first_block
    while not (block2_at(memory, block).holes and block2_at(memory, block).sensor == sensor):
        block = block2_at(memory, block).next
    return int(block)


@inline
def _observation_needs(sensor: int, block: bool, keyframe: bool) -> Needs:
    return 1, int(keyframe), int(block and sensor == 0), int(block and sensor != 0), 0


@inline
def _new_block(memory: Rows, keyframe: int, sensor: int) -> int:
    size_class = BLOCK3_CLASS if sensor else BLOCK2_CLASS
    copy = keyframe_at(memory, keyframe)
    address = allocate(memory, tile_at(memory, copy.tile), size_class)
    block = block2_at(memory, address)
    block.next, copy.first_block = copy.first_block, address
    block.sensor, block.keyframe, block.holes = sensor, keyframe, ALL_LANES
    copy.holes[sensor] += LANES
    for lane in range(LANES):
        block.landmarks[lane] = copy.tile + SPARE_LANDMARK
    forget_block(memory, address)
    return address


@inline
def _fill_block(
    memory: Rows, address: int, landmarks: Records, observations: Records, index: int
) -> int:
    """Take observations from a chain for as long as they fit. Returns the next one."""
    block = block3_at(memory, address)  # the two kinds agree as far as the pixel
    keyframe, sensor, holes = keyframe_at(memory, block.keyframe), int(block.sensor), block.holes
    home, filled = keyframe.tile, 0
    tile = tile_at(memory, home)
    for lane in range(LANES):
        if not holes >> lane & 1:
            continue
        observation = observations[np.uint64(index)]
        fits = tile.back - tile.front >= COPY_ROWS or tile.free[LANDMARK_CLASS] != 0
        if observation.sensor != sensor or not fits:
            break
        landmark = landmarks[np.uint64(observation.landmark)]
        block.landmarks[lane] = _landmark_copy(memory, home, landmark, observation.landmark)
        block.weight[lane], observation.slot = observation.weight, address * LANES + lane
        for k in range(2):
            block.measurement[k, lane] = observation.measurement[k]
        if sensor:
            block.measurement[2, lane] = observation.measurement[2]
        if block.holes != ALL_LANES:  # An empty lane has been sending with the others.
            forget_lane(memory, address, lane)
        holes, filled = holes ^ 1 << lane, filled + 1
        index = _unplaced(observations, observation.next_of_keyframe)
        if index == NONE:
            break
    block.holes = holes
    keyframe.holes[sensor] -= filled
    keyframe.users += filled
    tile.factors += filled
    return index


@inline
def _landmark_copy(memory: Rows, tile: int, landmark: Item, index: int) -> int:
    """The landmark's copy on this tile, made if need be, with one more user."""
    address = landmark.first_copy
    while address and landmark_at(memory, address).tile != tile:
        address = landmark_at(memory, address).next
    if not address:
        address = allocate(memory, tile_at(memory, tile), LANDMARK_CLASS)
        copy = landmark_at(memory, address)
        copy.next, landmark.first_copy = landmark.first_copy, address
        copy.landmark, copy.tile = index, tile
    landmark_at(memory, address).users += 1
    return int(address)


@inline
def _keyframe_copy(memory: Rows, tile: int, keyframe: Item, index: np.int64) -> int:
    """The keyframe's copy on this tile, made if need be."""
    address = keyframe.first_copy
    while address and keyframe_at(memory, address).tile != tile:
        address = keyframe_at(memory, address).next
    if not address:
        header = tile_at(memory, tile)
        address = allocate(memory, header, KEYFRAME_CLASS)
        copy = keyframe_at(memory, address)
        copy.next, keyframe.first_copy = keyframe.first_copy, address
        copy.next_in_tile, header.first_keyframe = header.first_keyframe, address
        copy.keyframe, copy.tile, copy.gate, copy.damping = index, tile, NO_GATE, FRESH
    return int(address)
