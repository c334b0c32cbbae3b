"""Estimates on their way between the graph, which holds the accepted ones, and the tiles."""

from ros2_gbp_slam.gbp.beliefs import localise
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.losses import NO_GATE
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.tiles.allocation import clear, wake
from ros2_gbp_slam.tiles.layout import (
    COPY_ROWS,
    SPARE_LANDMARK,
    Item,
    Rows,
    arena_at,
    block2_at,
    edge_at,
    keyframe_at,
    landmark_at,
    tile_at,
)
from ros2_gbp_slam.tiles.placement import FRESH, forget_block
from ros2_gbp_slam.tiles.routes import Routes, return_beliefs

CERTAIN_FROM = 32  # factors of a keyframe, see `certain_messages`


@kernel
def load(
    memory: Rows, keyframes: Records, landmarks: Records, routes: Routes, damping: float
) -> None:
    """Give the awake tiles the graph's estimates. Fresh keyframes start with this damping."""
    for index in routes.keyframes:
        address = keyframes[index].first_copy
        certain = _count_factors(memory, address) >= CERTAIN_FROM
        while address:
            copy = keyframe_at(memory, address)
            if copy.certain and not certain:
                _forget_blocks(memory, copy.first_block)
            copy.certain = certain
            _load_keyframe(copy, keyframes[index])
            localise(copy, tile_at(memory, copy.tile))
            if copy.damping == FRESH:
                copy.damping = damping
            address = copy.next
    for address in routes.homes:
        home = landmark_at(memory, address)
        if home.users:
            _load_landmark(home, landmarks[home.landmark], tile_at(memory, home.tile))
    return_beliefs(memory, routes.links)


@kernel
def commit(memory: Rows, keyframes: Records, landmarks: Records, routes: Routes) -> None:
    """Accept the awake tiles' estimates."""
    for index in routes.keyframes:
        _copy_pose(keyframes[index], keyframe_at(memory, keyframes[index].first_copy))
    for address in routes.homes:
        home = landmark_at(memory, address)
        if home.users:
            _commit_landmark(home, landmarks[home.landmark], tile_at(memory, home.tile))


@kernel
def restart(memory: Rows, keyframes: Records, indices: Ints, damping: float) -> None:
    """Wake these keyframes' tiles, and let all awake tiles start again without their messages.

    The first messages after this are plain gradients, so an optimum stays where it is.
    """
    for index in indices:
        address = keyframes[index].first_copy
        while address:
            wake(memory, keyframe_at(memory, address).tile)
            address = keyframe_at(memory, address).next
    address = arena_at(memory, 0).first_awake
    while address:
        clear(memory, address + SPARE_LANDMARK, COPY_ROWS)
        _restart_tile(memory, tile_at(memory, address), keyframes, damping)
        address = tile_at(memory, address).next_awake


@inline
def _count_factors(memory: Rows, address: int) -> int:
    count = 0
    while address:
        copy = keyframe_at(memory, address)
        count, address = count + copy.users, copy.next
    return count


@inline
def _restart_tile(memory: Rows, tile: Item, keyframes: Records, damping: float) -> None:
    """Its origin moves to where its keyframes now are."""
    address = tile.first_keyframe
    while address:
        copy = keyframe_at(memory, address)
        if copy.first_block:
            for k in range(3):
                tile.origin[k] = keyframes[copy.keyframe].pose[k]
        _forget_belief(copy)
        copy.gate, copy.damping = NO_GATE, damping
        _forget_blocks(memory, copy.first_block)
        address = copy.next_in_tile
    address = tile.first_edge
    while address:
        _forget_edge(edge_at(memory, address))
        address = edge_at(memory, address).next


@inline
def _forget_blocks(memory: Rows, block: int) -> None:
    while block:
        forget_block(memory, block)
        block = block2_at(memory, block).next


@traced
def _load_keyframe(copy: Record, keyframe: Record) -> None:
    copy.pose, copy.calibration = keyframe.pose, keyframe.calibration


@traced
def _load_landmark(home: Record, landmark: Record, tile: Record) -> None:
    home.position = landmark.position - tile.origin


@traced
def _commit_landmark(home: Record, landmark: Record, tile: Record) -> None:
    landmark.position = tile.origin + home.position


@traced
def _copy_pose(target: Record, source: Record) -> None:
    target.pose = source.pose


@traced
def _forget_belief(keyframe: Record) -> None:
    keyframe.step = keyframe.short_step = keyframe.covariance = 0.0
    keyframe.precision = keyframe.freedom = 0.0


@traced
def _forget_edge(edge: Record) -> None:
    edge.message_information = edge.message_force = 0.0
