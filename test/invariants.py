"""What must hold of a graph and of its tiles after any sequence of changes."""

from collections import Counter

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ros2_gbp_slam.graph.factors import WORLD
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.tiles import layout


def check_graph(graph):
    keyframes, landmarks, observations = graph.tables
    for table in graph.keyframes, graph.landmarks, graph.observations, graph.edges:
        assert len(table) == table.rows["alive"].sum()
    seen = graph.observations.alive()
    pairs = graph.edges.rows["pair"][graph.edges.alive()]
    assert keyframes["alive"][observations["keyframe"][seen]].all()
    assert landmarks["alive"][observations["landmark"][seen]].all()
    assert keyframes["alive"][pairs[pairs != WORLD]].all()
    for name, rows, chain_of in (
        ("keyframe", keyframes, graph.observations_from),
        ("landmark", landmarks, graph.observations_of),
    ):
        for index in range(len(rows)):
            assert sorted(chain_of([index])) == list(seen[observations[name][seen] == index])
    for index in range(len(keyframes)):
        assert list(graph.edges_at([index])) == list(graph.edges.alive()[(pairs == index).any(1)])
    _check_components(graph, observations[seen], pairs)


def _check_components(graph, observations, pairs):
    keyframes, alive = graph.keyframes.rows, graph.keyframes.alive()
    size = len(keyframes) + len(graph.landmarks.rows) + 1  # WORLD is the last node
    sightings = [observations["keyframe"], observations["landmark"] + len(keyframes)]
    ends = np.hstack([sightings, pairs.T % size])
    labels = connected_components(coo_array((np.ones(ends.shape[1]), ends), (size, size)), False)[1]
    for index in alive:
        members = alive[labels[alive] == labels[index]]
        earliest = members[np.argmin(keyframes["stamp"][members])]
        assert keyframes["component"][index] == (WORLD if labels[index] == labels[-1] else earliest)


def check_tiles(arena):
    """The arena must have followed the graph."""
    graph, header = arena.graph, item(arena, 0, layout.ARENA)
    tiles = dict(zip(arena.addresses().tolist(), arena.headers(), strict=True))
    used = {address for address, tile in tiles.items() if tile["factors"]}
    awake = chain(arena, header["first_awake"], layout.TILE, "next_awake")
    assert sorted(awake) == [address for address, tile in tiles.items() if tile["awake"]]
    assert set(awake) <= used and len(used) == len(arena) and header["open_tile"] in {0, *used}
    unused = chain(arena, header["first_unused"], layout.TILE, "next_unused")
    assert sorted(unused) == sorted(set(tiles) - used)
    assert header["end"] <= len(arena.memory)

    found = {"lanes": [], "edges": [], "keyframe": [], "landmark": []}
    for address in used:
        _check_tile(arena, address, found)
    observations, edges = (t.rows[t.alive()] for t in (graph.observations, graph.edges))
    retired = np.append(graph.keyframes.rows["retired"], True)  # WORLD does not move either
    left_out = observations[observations["slot"] == 0]
    assert retired[left_out["keyframe"]].all() and retired[edges["pair"][edges["slot"] == 0]].all()
    assert graph.landmarks.rows["retired"][left_out["landmark"]].all()
    observations, edges = (rows[rows["slot"] != 0] for rows in (observations, edges))
    assert sorted(found["lanes"]) == sorted(
        (o["slot"], o["keyframe"], o["landmark"], o["sensor"], o["weight"], *o["measurement"][:2])
        for o in observations
    )
    assert sorted(found["edges"]) == sorted((e["slot"], *e["pair"]) for e in edges)
    for name, table, kind in (
        ("keyframe", graph.keyframes, layout.KEYFRAME_COPY),
        ("landmark", graph.landmarks, layout.LANDMARK_COPY),
    ):
        firsts = enumerate(table.rows["first_copy"])
        chained = [(index, copy) for index, first in firsts for copy in chain(arena, first, kind)]
        assert sorted(chained) == sorted(found[name])


def _check_tile(arena, address, found):
    """Its items, used and released, lie inside its budget and cover what it has handed out."""
    tile, end = item(arena, address, layout.TILE), address + arena.tile_rows
    items, users = [], Counter()  # address and size class; by address
    keyframes = chain(arena, tile["first_keyframe"], layout.KEYFRAME_COPY, "next_in_tile")
    for keyframe in keyframes:
        items += _check_blocks(arena, keyframe, users, found["lanes"])
    landmarks, edges = set(users) - set(keyframes), chain(arena, tile["first_edge"])
    for place in edges:
        edge = item(arena, place, layout.EDGE_ITEM)
        users.update(edge["ends"].tolist())
        a, b = (item(arena, end, layout.KEYFRAME_COPY)["keyframe"] for end in edge["ends"])
        found["edges"].append((place, WORLD if edge["is_prior"] else a, b))
    assert users.keys() == {*keyframes, *landmarks}
    assert users.total() == 2 * tile["factors"]
    for name, places, kind, size_class in (
        ("keyframe", keyframes, layout.KEYFRAME_COPY, layout.KEYFRAME_CLASS),
        ("landmark", landmarks, layout.LANDMARK_COPY, layout.LANDMARK_CLASS),
    ):
        copies = {place: item(arena, place, kind) for place in places}
        assert all(c["users"] == users[p] and c["tile"] == address for p, c in copies.items())
        assert len({copy[name] for copy in copies.values()}) == len(copies)
        found[name] += [(copy[name], place) for place, copy in copies.items()]
        items += [(place, size_class) for place in places]
    items += [(place, layout.EDGE_CLASS) for place in edges]
    for size_class, first in enumerate(tile["free"]):
        released = chain(arena, first)
        assert len(released) == tile["free_count"][size_class]
        items += [(place, size_class) for place in released]
    start = address + layout.HEADER_ROWS
    assert start <= tile["front"] <= tile["back"] <= end
    rows = [place + row for place, size in items for row in range(layout.CLASS_ROWS[size])]
    assert sorted(rows) == [*range(start, tile["front"]), *range(tile["back"], end)]


def _check_blocks(arena, keyframe, users, lanes):
    copy, holes, blocks = item(arena, keyframe, layout.KEYFRAME_COPY), [0, 0, 0], []
    for place in chain(arena, copy["first_block"]):
        block = item(arena, place, layout.BLOCK2)
        sensor = int(block["sensor"])
        blocks.append((place, layout.BLOCK3_CLASS if sensor else layout.BLOCK2_CLASS))
        assert block["keyframe"] == keyframe and block["weight"].any()
        for lane, landmark in enumerate(block["landmarks"].tolist()):
            weight = block["weight"][lane]
            if block["holes"] >> lane & 1:
                assert weight == 0 and landmark == copy["tile"] + layout.SPARE_LANDMARK
                holes[sensor] += 1
            else:
                users.update([keyframe, landmark])
                ends = copy["keyframe"], item(arena, landmark, layout.LANDMARK_COPY)["landmark"]
                pixel = block["measurement"][:, lane]
                lanes.append((place * LANES + lane, *ends, sensor, weight, *pixel))
    assert holes == list(copy["holes"])
    return blocks


def item(arena, address, kind):
    return np.ndarray((), kind, arena.memory[address:])[()]


def chain(arena, address, kind=layout.EDGE_ITEM[["next"]], link="next"):
    addresses = []
    while address:
        assert address not in addresses
        addresses.append(int(address))
        address = arena.memory[address:].view(np.int32).flat[kind.fields[link][1] // 4]
    return addresses


def tiles_of(arena, keyframe):
    copies = chain(arena, arena.graph.keyframes.rows["first_copy"][keyframe])
    return [int(item(arena, copy, layout.KEYFRAME_COPY)["tile"]) for copy in copies]
