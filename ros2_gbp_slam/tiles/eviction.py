"""Take removed factors off their tiles, and with them the copies that nothing uses any more."""

from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles.allocation import release, wake
from ros2_gbp_slam.tiles.layout import (
    BLOCK2_CLASS,
    BLOCK3_CLASS,
    EDGE_CLASS,
    KEYFRAME_CLASS,
    LANDMARK_CLASS,
    SPARE_LANDMARK,
    Item,
    Rows,
    arena_at,
    block2_at,
    edge_at,
    keyframe_at,
    landmark_at,
    link_at,
    tile_at,
)
from ros2_gbp_slam.tiles.placement import ALL_LANES, forget_lane


@kernel
def evict_observations(memory: Rows, tables: tuple[Records, Records, Records], dead: Ints) -> None:
    keyframes, landmarks, observations = tables
    for index in dead:
        observation = observations[index]
        if not observation.slot:
            continue
        address, lane = divmod(observation.slot, LANES)
        block, sensor = block2_at(memory, address), observation.sensor
        keyframe = keyframe_at(memory, block.keyframe)
        tile = keyframe.tile
        _leave_landmark(memory, block.landmarks[lane], landmarks[observation.landmark])
        block.landmarks[lane], block.weight[lane] = tile + SPARE_LANDMARK, 0
        forget_lane(memory, address, lane)
        block.holes |= 1 << lane
        keyframe.holes[sensor] += 1
        if block.holes == ALL_LANES:
            keyframe.holes[sensor] -= LANES
            keyframe.first_block = _without(memory, keyframe.first_block, address)
            size_class = BLOCK3_CLASS if sensor else BLOCK2_CLASS
            release(memory, tile_at(memory, tile), size_class, address)
        _leave_keyframe(memory, block.keyframe, keyframes)
        _leave_tile(memory, tile)


@kernel
def evict_edges(memory: Rows, keyframes: Records, edges: Records, dead: Ints) -> None:
    for index in dead:
        address = edges[index].slot
        if address:
            edge = edge_at(memory, address)
            tile = tile_at(memory, edge.tile)
            tile.first_edge = _without(memory, tile.first_edge, address)
            release(memory, tile, EDGE_CLASS, address)
            for end in range(2):
                _leave_keyframe(memory, edge.ends[end], keyframes)
            _leave_tile(memory, edge.tile)


@inline
def _without(memory: Rows, first: int, address: int) -> int:
    """Take an item out of a chain, and return the chain's new start."""
    if first == address:
        return int(link_at(memory, address).next)
    before = link_at(memory, first)
    while before.next != address:
        before = link_at(memory, before.next)
    before.next = link_at(memory, address).next
    return first


@inline
def _leave_landmark(memory: Rows, address: int, landmark: Item) -> None:
    copy = landmark_at(memory, address)
    copy.users -= 1
    if copy.users:
        return
    if landmark.first_copy == address:
        landmark.first_copy = copy.next
    other = landmark.first_copy
    while other:
        if landmark_at(memory, other).next == address:
            landmark_at(memory, other).next = copy.next
        wake(memory, landmark_at(memory, other).tile)  # its belief has lost these messages
        other = landmark_at(memory, other).next
    release(memory, tile_at(memory, copy.tile), LANDMARK_CLASS, address)


@inline
def _leave_keyframe(memory: Rows, address: int, keyframes: Records) -> None:
    copy = keyframe_at(memory, address)
    copy.users -= 1
    if copy.users:
        return
    keyframe, tile = keyframes[copy.keyframe], tile_at(memory, copy.tile)
    keyframe.first_copy = _without(memory, keyframe.first_copy, address)
    if keyframe.first_copy:
        wake(memory, keyframe_at(memory, keyframe.first_copy).tile)
    if tile.first_keyframe == address:
        tile.first_keyframe = copy.next_in_tile
    else:
        before = keyframe_at(memory, tile.first_keyframe)
        while before.next_in_tile != address:
            before = keyframe_at(memory, before.next_in_tile)
        before.next_in_tile = copy.next_in_tile
    release(memory, tile, KEYFRAME_CLASS, address)


@inline
def _leave_tile(memory: Rows, address: int) -> None:
    """A tile that loses its last factor stops running, and is ready to be opened again."""
    arena, tile = arena_at(memory, 0), tile_at(memory, address)
    tile.factors -= 1
    wake(memory, address)
    if tile.factors:
        return
    if arena.first_awake == address:
        arena.first_awake = tile.next_awake
    else:
        before = tile_at(memory, arena.first_awake)
        while before.next_awake != address:
            before = tile_at(memory, before.next_awake)
        before.next_awake = tile.next_awake
    tile.awake, tile.next_unused, arena.first_unused = 0, arena.first_unused, address
    arena.tiles_in_use -= 1
    if arena.open_tile == address:
        arena.open_tile = 0
