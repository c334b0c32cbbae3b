from dataclasses import replace

import numpy as np
import pytest
import reference
from invariants import check_tiles, item, tiles_of

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD, Sensor
from ros2_gbp_slam.tiles.arena import Arena
from ros2_gbp_slam.tiles.layout import TILE

SMALLEST = 8192


class Track:
    """A graph on tiles, grown as a front end grows it. Only its structure means anything."""

    def __init__(self, tile_bytes=Config().tile_bytes, sensor=Sensor.STEREO):
        self.graph, self.sensor, self.stamp = FactorGraph(), sensor, 0
        self.arena, self.tracked = Arena(self.graph, tile_bytes), np.empty(0, int)

    def add_keyframe(self, x=0.0):
        self.stamp += 1
        pose = [x, 0, 0, 0, 0, 0, 1]
        return self.graph.add_keyframes([self.stamp], [pose], np.ones((1, 6)))[0]

    def new_landmarks(self, count, x=0.0):
        return self.graph.add_landmarks(np.zeros(count), np.tile([x, 0, 2], (count, 1)))

    def observe(self, keyframe, landmarks):
        ones = np.ones(len(landmarks))
        columns = np.ones((len(ones), 3)), self.sensor * ones, ones
        self.graph.add_observations(keyframe * ones, landmarks, *columns)
        self.arena.follow_graph()

    def advance(self):
        """A keyframe with 150 observations, in tracks of five."""
        keyframe = self.add_keyframe()
        self.tracked = np.append(self.tracked[-120:], self.new_landmarks(30))
        self.observe(keyframe, self.tracked)
        return keyframe

    def cull(self, keyframe):
        graph = self.graph
        seen = graph.observations.rows["landmark"][graph.observations_from([keyframe])]
        graph.remove_keyframes([keyframe])
        graph.remove_landmarks(seen[graph.landmarks.rows["first_observation"][seen] < 0])

    @property
    def nbytes(self):
        return self.graph.nbytes + self.arena.memory.nbytes


@pytest.mark.parametrize("tile_bytes", [SMALLEST, SMALLEST + 100, 50_000])
def test_no_tile_exceeds_its_budget(tile_bytes):
    start, truth = reference.problem(list(Sensor), 0, 12, 300)
    pairs = [(WORLD, 0), (11, 0), *((k, k + 1) for k in range(11))]
    graph = FactorGraph.from_bundle(replace(start, edges=reference.noisy_edges(truth.poses, pairs)))
    arena = Arena(graph, tile_bytes)
    arena.follow_graph()
    check_tiles(arena)
    assert len(arena) > 1 and arena.used_bytes().max() <= tile_bytes
    assert np.median(arena.used_bytes()) > 0.8 * tile_bytes


def test_a_large_keyframe_spans_tiles():
    track = Track(SMALLEST)
    track.observe(track.add_keyframe(), track.new_landmarks(500))
    check_tiles(track.arena)
    assert len(tiles_of(track.arena, 0)) == len(track.arena) > 10


def test_a_full_tile_spills_when_an_old_keyframe_gains_factors():
    track = Track(65_536)
    for _ in range(12):
        track.advance()
    (home,), slots = tiles_of(track.arena, 0), track.graph.observations.rows["slot"].copy()
    track.observe(0, track.tracked[:40])
    check_tiles(track.arena)
    assert tiles_of(track.arena, 0)[1:] == [home]
    assert (track.graph.observations.rows["slot"][: len(slots)] == slots).all()


@pytest.mark.parametrize("edge_first", [False, True])
def test_observations_stay_near_their_tiles_origin(edge_first):
    track = Track()
    near, far = track.advance(), track.add_keyframe(x=1e6)
    if edge_first:
        track.graph.add_edges([[near, far]], reference.IDENTITY, np.eye(6))
        track.arena.follow_graph()
    track.observe(far, track.new_landmarks(10, x=1e6))
    check_tiles(track.arena)
    assert item(track.arena, tiles_of(track.arena, far)[0], TILE)["origin"][0] == 1e6


@pytest.mark.parametrize("sensor", [Sensor.MONOCULAR, Sensor.STEREO])
def test_an_observation_takes_under_300_bytes_as_the_map_grows(sensor):
    track = Track(sensor=sensor)
    for count in range(300):
        track.advance()
        assert count < 30 or track.nbytes < 300 * len(track.graph.observations)


@pytest.mark.parametrize("choice", ["oldest", "random"])
def test_memory_stops_growing_under_steady_replacement(choice):
    track, random, sizes = Track(65_536), np.random.default_rng(0), []
    keyframes = [track.advance() for _ in range(60)]
    for _ in range(900):
        track.cull(keyframes.pop(0 if choice == "oldest" else random.integers(50)))
        keyframes.append(track.advance())
        sizes.append(track.nbytes)
    check_tiles(track.arena)
    assert sizes[-1] == sizes[300]


def test_thinned_tiles_are_filled_before_the_arena_grows():
    track = Track()
    keyframes = [track.advance() for _ in range(200)]
    tiles = len(track.arena.addresses())
    for keyframe in set(keyframes[:-10]) - set(keyframes[::8]):
        track.cull(keyframe)
    for _ in range(60):
        track.advance()
    assert len(track.arena.addresses()) == tiles


def test_an_emptied_arena_serves_again():
    track = Track(SMALLEST)
    for _ in range(2):
        track.graph.remove_keyframes([track.advance() for _ in range(3)])
        track.arena.follow_graph()
        check_tiles(track.arena)
        assert len(track.arena) == 0 and not track.arena.any_awake
