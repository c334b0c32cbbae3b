"""The guard, sleep and the gauge."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from invariants import check_tiles, item

from ros2_gbp_slam import Observations, Slam, simulate_drive
from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp.propagation import BeliefPropagation, Damping
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.simd.value import LANES
from ros2_gbp_slam.simulation.scene import simulate_bundle
from ros2_gbp_slam.tiles.layout import BLOCK3, KEYFRAME_COPY

RESTLESS = Config(sleep_threshold=0.0, outlier_gate=1e12)


def settle(gbp):
    for _ in range(300):
        gbp.run(20)
        if not gbp.arena.any_awake:
            return
    pytest.fail("the tiles did not fall asleep")


@pytest.fixture
def sleeping():
    start = reference.problem(Sensor.STEREO, 0, 60, 1500)[0]
    gbp = BeliefPropagation(FactorGraph.from_bundle(start), Config(tile_bytes=65_536))
    settle(gbp)
    return gbp


def test_a_cost_is_reported_truly():
    start, truth = reference.problem(list(Sensor))
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 1), (4, 2)]))
    gbp = BeliefPropagation(FactorGraph.from_bundle(start), RESTLESS)
    latest, cost = gbp.run(3), reference.cost(gbp.graph.to_bundle())
    assert latest.cost.awake == pytest.approx(cost, 1e-4)
    assert latest.gain == pytest.approx(reference.cost(start) - cost, 1e-4)


@pytest.mark.parametrize(("poison", "landmarks"), [(np.nan, 30), (1e30, 30), (np.nan, 120)])
def test_the_guard_keeps_broken_messages_out_of_the_map_and_recovers(poison, landmarks):
    start = reference.problem(Sensor.STEREO, landmarks=landmarks)[0]
    gbp = BeliefPropagation(FactorGraph.from_bundle(start), RESTLESS)
    gbp.run(2)
    before = gbp.graph.to_bundle()
    for slot in gbp.graph.observations.rows["slot"]:
        block = item(gbp.arena, slot // LANES, BLOCK3)
        keyframe = item(gbp.arena, block["keyframe"], KEYFRAME_COPY)
        if keyframe["certain"]:  # Its blocks keep no message from one iteration to the next.
            keyframe["step"] = poison
        else:
            block["pull"] = poison
    assert not gbp.run(5).accepted and gbp.rollbacks == 1
    after = gbp.graph.to_bundle()
    assert (after.poses == before.poses).all() and (after.points == before.points).all()
    latest = [gbp.run(20) for _ in range(20)][-1]
    assert latest.accepted and gbp.rollbacks == 1
    assert latest.cost.awake == pytest.approx(reference.cost(reference.dense_solve(start)[0]), 1e-3)


def test_with_far_too_little_damping_the_map_never_gets_worse():
    start, truth = simulate_bundle(3, 20, 400, wrong_share=0.1)
    gbp = BeliefPropagation(FactorGraph.from_bundle(start), RESTLESS, Damping(1e-10, 0.5, 1e-10))
    costs = [start.huber_cost()]
    for _ in range(40):
        gbp.run(10)
        costs.append(gbp.graph.to_bundle().huber_cost())
    assert gbp.rollbacks > 0
    assert (costs <= 1.003 * np.minimum.accumulate(costs)).all()
    assert costs[-1] < truth.huber_cost()


def test_sleeping_tiles_do_no_work(sleeping):
    before, latest = sleeping.graph.to_bundle(), sleeping.run(20)
    assert latest.iterations == len(latest.keyframes) == 0
    assert (sleeping.graph.to_bundle().poses == before.poses).all()


def test_a_small_change_wakes_only_its_neighbourhood(sleeping):
    graph = sleeping.graph
    graph.remove_observations(graph.observations_from([55])[:1])
    assert 55 in (keyframes := sleeping.run(20).keyframes) and len(keyframes) < 10
    settle(sleeping)
    check_tiles(sleeping.arena)


def test_strain_wakes_sleepers_and_the_map_reaches_its_new_optimum(sleeping):
    graph, poses = sleeping.graph, sleeping.graph.to_bundle().poses
    measured = reference.relative(poses[[20]], poses[[30]])
    measured[0, 0] += 0.02
    graph.add_edges([[20, 30]], measured, 1e8 * np.eye(6))
    fresh = BeliefPropagation(FactorGraph.from_bundle(graph.to_bundle()), RESTLESS)
    first = sleeping.run(20).keyframes
    assert len(first) < 15 and 25 not in first
    settle(sleeping)
    for _ in range(100):
        fresh.run(20)
    assert reference.cost(graph.to_bundle()) < 1.002 * reference.cost(fresh.graph.to_bundle())


@pytest.mark.parametrize("sensor", [Sensor.MONOCULAR, Sensor.STEREO])
def test_each_components_first_keyframe_and_a_monocular_scale_hold(sensor):
    start = reference.problem(sensor, 0, 30, 800)[0]
    graph = FactorGraph.from_bundle(start)
    early = start.keyframes < 15
    graph.remove_landmarks(np.intersect1d(start.landmarks[early], start.landmarks[~early]))
    gbp = BeliefPropagation(graph, Config(tile_bytes=32_768))
    gbp.run(20)
    poses = graph.to_bundle().poses
    settle(gbp)
    settled = graph.to_bundle().poses
    assert reference.pose_gap(settled[[0, 15]], start.poses[[0, 15]]) < 1e-12
    assert reference.pose_gap(settled, start.poses) > 0.01
    if sensor == Sensor.MONOCULAR:
        for part in slice(15), slice(15, 30):
            before, after = (np.linalg.norm(p[part, :3] - p[part][0, :3]) for p in (poses, settled))
            assert after == pytest.approx(before, 1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("track_length", [3, 5])
def test_a_growing_stereo_map_needs_no_rollback(seed, track_length):
    slam, drive = Slam(), {"laps": 0.25, "features": 200, "track_length": track_length}
    for event in simulate_drive(50, seed, **drive).events:
        slam.add(event)
        if isinstance(event, Observations):
            slam.step()
    assert slam.solver.rollbacks == 0


def test_it_is_stable_where_every_landmark_is_seen_once():
    slam = Slam()
    for event in list(simulate_drive(2, features=200).events)[:3]:
        slam.add(event)
    graph = FactorGraph.from_bundle(slam.graph.to_bundle())
    assert BeliefPropagation(graph, RESTLESS).run(25).accepted
