"""Settled tiles stop computing, and wake when their variables are moved for them.

A sleeping tile's sums stay in its neighbours' beliefs, as a quadratic about the place where they
were computed. A copy's strain is the chi-squared of its variable's way from that place.
"""

import numpy as np

from ros2_gbp_slam.gbp.retired import renew_fold
from ros2_gbp_slam.geometry.matrices import Ints, unpack
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.simd.jit import inline, kernel
from ros2_gbp_slam.simd.trace import Memory, Record, traced
from ros2_gbp_slam.simd.value import Number
from ros2_gbp_slam.tiles.allocation import wake
from ros2_gbp_slam.tiles.layout import (
    LANDMARK_COPY,
    Rows,
    arena_at,
    keyframe_at,
    landmark_at,
    tile_at,
)
from ros2_gbp_slam.tiles.routes import Routes, gather_sums, landmark_copies


@kernel
def fold_sleepers(
    memory: Rows,
    tables: tuple[Records, Records, Records],
    borders: Ints,
    folds: Records,
    settings: Records,
) -> Records:
    """For each border landmark, one stand-in copy at its home with all its sums from outside."""
    keyframes, landmarks, observations = tables
    stand_ins = np.zeros(len(borders), LANDMARK_COPY)
    for i, address in enumerate(borders):
        stand_in, home = stand_ins[i], landmark_at(memory, address)
        stand_in.next = address
        for k in range(3):
            stand_in.position[k] = home.position[k]
        landmark = landmarks[home.landmark]
        if landmark.retired:
            renew_fold(folds[home.landmark], landmark, keyframes, observations, settings[0])
            _add_fold(stand_in, folds[home.landmark], landmark)
        other = landmark.first_copy
        while other:
            copy = landmark_at(memory, other)
            if not tile_at(memory, copy.tile).awake:
                _fold(stand_in, copy, landmark, tile_at(memory, copy.tile))
            other = copy.next
    return stand_ins


@inline
def add_sleeping_sums(memory: Rows, stand_ins: Records, sign: float) -> None:
    """Add them to the homes' sums before an update, or with a sign of -1 take them out after."""
    for stand_in in stand_ins:
        _add_stand_in(landmark_at(memory, stand_in.next), stand_in, np.float32(sign))


@traced
def add_sleeping_cost(home: Record, stand_in: Record, cost: Memory) -> None:
    """How the sleeping tiles' cost has changed as this landmark moved."""
    moved = home.position - stand_in.position
    change = moved @ (0.5 * unpack(stand_in.information) @ moved - stand_in.force)
    cost.write(cost.read(()) + change)


@traced
def add_keyframe_cost(copy: Record, cost: Memory) -> None:
    """Likewise for a sleeping keyframe copy, whose force has followed its step."""
    change = -copy.step @ (0.5 * unpack(copy.information) @ copy.step + copy.force)
    cost.write(cost.read(()) + change)


@kernel
def settle(
    memory: Rows,
    keyframes: Records,
    landmarks: Records,
    routes: Routes,
    stand_ins: Records,
    limits: tuple[float, float],
) -> None:
    """After a round: tiles that hardly moved sleep, and strained sleepers wake.

    `limits` are the strains for each factor under which a tile sleeps and over which it wakes.
    """
    gather_sums(memory, routes.links, -1.0)  # a home must fall asleep with its own tile's sums
    add_sleeping_sums(memory, stand_ins, -1.0)
    arena_at(memory, 0).first_awake = 0
    for t in range(len(routes.tiles) - 1, -1, -1):
        _measure_strain(memory, routes.tiles[t], landmarks)
    for index in routes.keyframes:
        address = keyframes[index].first_copy
        while address:
            copy = keyframe_at(memory, address)
            _strain_keyframe(copy, tile_at(memory, copy.tile))
            _wake_if_strained(memory, copy.tile, limits[1])
            address = copy.next
    for home in routes.borders:
        landmark = landmarks[landmark_at(memory, home).landmark]
        address = landmark.first_copy
        while address:
            copy = landmark_at(memory, address)
            _strain_landmark(copy, landmark, tile_at(memory, copy.tile))
            _wake_if_strained(memory, copy.tile, limits[1])
            address = copy.next
    for t in range(len(routes.tiles) - 1, -1, -1):
        tile = tile_at(memory, routes.tiles[t])
        tile.awake = 0
        if not tile.strain < limits[0] * tile.factors:
            wake(memory, routes.tiles[t])


@inline
def _measure_strain(memory: Rows, address: int, landmarks: Records) -> None:
    """Start an awake tile's strain afresh from its landmarks. Its keyframes' is added later."""
    tile = tile_at(memory, address)
    tile.strain = 0
    for place in landmark_copies(memory, address):
        copy = landmark_at(memory, place)
        if copy.users:
            copy.strain = 0
            _strain_landmark(copy, landmarks[copy.landmark], tile)
    place = tile.first_keyframe
    while place:
        keyframe_at(memory, place).strain = 0
        place = keyframe_at(memory, place).next_in_tile


@inline
def _wake_if_strained(memory: Rows, address: int, limit: float) -> None:
    tile = tile_at(memory, address)
    if tile.strain > limit * tile.factors:
        wake(memory, address)


def _way(copy: Record, landmark: Record, tile: Record) -> Number:
    """From where the copy's sums were computed to where the graph has the landmark."""
    return landmark.position - tile.origin - copy.position + copy.step


def _add_shifted(total: Record, copy: Record, way: Number, sign: Number) -> None:
    total.information = total.information + copy.information * sign
    total.force = total.force + (copy.force - unpack(copy.information) @ way) * sign
    total.damping = total.damping + copy.damping * sign


def _set_strain(copy: Record, tile: Record, way: Number) -> None:
    strain = way @ unpack(copy.information) @ way
    tile.strain = tile.strain + (strain - copy.strain)
    copy.strain = strain


@traced
def _fold(stand_in: Record, copy: Record, landmark: Record, tile: Record) -> None:
    _add_shifted(stand_in, copy, _way(copy, landmark, tile), 1)


@traced
def _add_fold(stand_in: Record, fold: Record, landmark: Record) -> None:
    _add_shifted(stand_in, fold, landmark.position - fold.position, 1)


@traced
def _add_stand_in(home: Record, stand_in: Record, sign: Number) -> None:
    before_update = home.position - home.step * (0.5 - 0.5 * sign)
    _add_shifted(home, stand_in, before_update - stand_in.position, sign)


@traced
def _strain_landmark(copy: Record, landmark: Record, tile: Record) -> None:
    _set_strain(copy, tile, _way(copy, landmark, tile))


@traced
def _strain_keyframe(copy: Record, tile: Record) -> None:
    _set_strain(copy, tile, copy.step)
