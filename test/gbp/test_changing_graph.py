"""Random additions, removals and rounds, on tiles small enough to fill, empty and spill."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from invariants import check_graph, check_tiles

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp.propagation import BeliefPropagation
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD, Sensor


class Churn:
    """A live graph that holds a changing part of a fixed problem, and a model of which part."""

    def __init__(self, seed, anchored):
        self.random, self.anchored = np.random.default_rng(seed), anchored
        self.start, self.truth = reference.problem(list(Sensor), seed, 20, 250)
        self.graph = FactorGraph()
        tile_bytes = int(self.random.choice([8192, 12_000, 30_000]))
        self.gbp = BeliefPropagation(self.graph, Config(tile_bytes=tile_bytes, outlier_gate=1e12))
        # From the problem's numbers to the graph's indices.
        self.keyframes, self.landmarks, self.observations, self.edges = {}, {}, {}, {}

    def some(self, things, most):
        things = sorted(things)
        return [things[i] for i in self.random.permutation(len(things))[:most]]

    def add_keyframe(self):
        for k in self.some(set(range(20)) - set(self.keyframes), 1):
            rows = self.start.poses[[k]], self.start.calibrations[[k]]
            self.keyframes[k] = self.graph.add_keyframes([k], *rows)[0]
            if self.anchored:
                self.add_edge((WORLD, k))
            self.observe([k])

    def observe(self, keyframes=None):
        start = self.start
        visible = np.isin(start.keyframes, keyframes or self.some(self.keyframes, 3))
        missing = set(np.flatnonzero(visible)) - set(self.observations)
        rows = self.some(missing, self.random.integers(80))
        new = sorted(set(start.landmarks[rows]) - set(self.landmarks))
        self.landmarks.update(
            zip(new, self.graph.add_landmarks(new, start.points[new]), strict=True)
        )
        indices = self.graph.add_observations(
            [self.keyframes[k] for k in start.keyframes[rows]],
            [self.landmarks[k] for k in start.landmarks[rows]],
            *(column[rows] for column in (start.measurements, start.sensors, start.weights)),
        )
        self.observations.update(zip(rows, indices, strict=True))

    def add_edge(self, pair=None):
        pair = pair or tuple(self.some([*self.keyframes, WORLD], 2))
        if len(pair) == 2 and pair[1] != WORLD and pair not in self.edges:
            edge = reference.noisy_edges(self.truth.poses, [pair], 0.002, len(self.edges))
            ends = [self.keyframes.get(k, WORLD) for k in pair]
            self.edges[pair] = self.graph.add_edges([ends], edge.measurements, edge.information)[0]

    def remove_keyframes(self):
        gone = self.some(self.keyframes, self.random.choice([1, 1, 1, 1, 3]))
        self.graph.remove_keyframes([self.keyframes.pop(k) for k in gone])
        self.edges = {pair: e for pair, e in self.edges.items() if not set(pair) & set(gone)}
        self.forget(self.start.keyframes, gone)

    def remove_landmarks(self):
        gone = self.some(self.landmarks, self.random.integers(25))
        self.graph.remove_landmarks([self.landmarks.pop(k) for k in gone])
        self.forget(self.start.landmarks, gone)

    def remove_observations(self):
        gone = self.some(self.observations, self.random.integers(40))
        self.graph.remove_observations([self.observations.pop(k) for k in gone])

    def remove_edge(self):
        loose = [pair for pair in self.edges if not (self.anchored and WORLD in pair)]
        self.graph.remove_edges([self.edges.pop(pair) for pair in self.some(loose, 1)])

    def forget(self, owners, gone):
        self.observations = {k: v for k, v in self.observations.items() if owners[k] not in gone}

    def run(self):
        self.gbp.run(int(self.random.choice([0, 1, 5, 20, 200])))

    def play(self, moves):
        actions = [self.remove_keyframes, self.remove_landmarks, self.remove_observations]
        actions += [self.remove_edge, self.add_edge]
        actions += 2 * [self.add_keyframe, self.observe] + 4 * [self.run]
        for _ in range(moves):
            actions[self.random.integers(len(actions))]()

    def check(self):
        graph = self.graph
        check_graph(graph)
        for name in "keyframes", "landmarks", "observations", "edges":
            assert sorted(getattr(self, name).values()) == list(getattr(graph, name).alive())
        rows = graph.observations.rows[list(self.observations.values())]
        assert (rows["measurement"] == self.start.measurements[list(self.observations)]).all()
        self.gbp.arena.follow_graph()
        check_tiles(self.gbp.arena)

    def fresh_optimum(self):
        """Of the same factors, in a graph that has seen no change and starts from the truth."""
        graph = self.graph
        poses = self.truth.poses[graph.keyframes.rows["stamp"][graph.keyframes.alive()]]
        points = self.truth.points[graph.landmarks.rows["id"][graph.landmarks.alive()]]
        fresh = FactorGraph.from_bundle(replace(graph.to_bundle(), poses=poses, points=points))
        gbp = BeliefPropagation(fresh, Config(sleep_threshold=0.0, outlier_gate=1e12))
        for _ in range(50):
            gbp.run(20)
        return fresh.to_bundle()


@pytest.mark.parametrize("anchored", [True, False], ids=["a prior on each keyframe", "free"])
@pytest.mark.parametrize("seed", range(4))
def test_a_changed_graph_stays_sound_and_solves_as_a_fresh_one(seed, anchored):
    churn = Churn(seed, anchored)
    for _ in range(20):
        churn.play(15)
        churn.check()
    for _ in range(150):
        churn.gbp.run(20)
    ours, fresh = churn.graph.to_bundle(), churn.fresh_optimum()
    assert reference.cost(ours) == pytest.approx(reference.cost(fresh), 0.01)
    if anchored:
        assert reference.pose_gap(ours.poses, fresh.poses) < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_it_stays_sound_while_keyframes_retire_and_solves_once_all_are_back(seed, small_is_large):
    churn, retired = Churn(seed, True), 0
    for _ in range(12):
        churn.add_keyframe()
    for _ in range(20):
        churn.play(10)
        churn.gbp.restart()
        churn.play(10)
        churn.check()
        retired += churn.graph.keyframes.rows["retired"].sum()
    assert retired > 20
    small_is_large.undo()
    churn.gbp.restart()
    assert not churn.graph.keyframes.rows["retired"].any()
    for _ in range(150):
        churn.gbp.run(20)
    assert reference.pose_gap(churn.graph.to_bundle().poses, churn.fresh_optimum().poses) < 1e-4
