from dataclasses import replace

import numpy as np
import pytest
import reference
from invariants import check_graph
from numpy.testing import assert_allclose

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import WORLD, Sensor
from ros2_gbp_slam.graph.gauge import restore_gauge
from ros2_gbp_slam.graph.tables import LANDMARK, Table
from ros2_gbp_slam.graph.triangulation import retriangulate


def odometry_chain(count):
    graph, steps = FactorGraph(), np.arange(count - 1)
    graph.add_keyframes(np.arange(count), [reference.IDENTITY] * count, np.zeros((count, 6)))
    graph.add_edges(np.column_stack([steps, steps + 1]), reference.IDENTITY, np.eye(6))
    return graph


def components(graph):
    return graph.keyframes.rows["component"][graph.keyframes.alive()].tolist()


def test_a_bundle_comes_back_unchanged():
    start, truth = reference.problem(list(Sensor))
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 1), (WORLD, 2)]))
    graph = FactorGraph.from_bundle(start)
    check_graph(graph)
    assert_allclose(reference.residuals(graph.to_bundle()), reference.residuals(start), 1e-6)


def test_a_table_grows_at_amortised_constant_cost_and_keeps_its_rows():
    table, sizes = Table(LANDMARK), set()
    for number in range(3000):
        index = table.allocate(1)
        table.rows["id"][index] = number
        sizes.add(table.nbytes)
    assert table.rows["id"].tolist() == list(range(3000))
    assert sum(sizes) < 6 * table.nbytes < 8 * table.rows.nbytes


def test_rows_are_used_again_only_once_the_executor_has_seen_them_die():
    graph = FactorGraph.from_bundle(reference.problem(Sensor.STEREO)[0])
    graph.remove_landmarks([3, 3])
    graph.remove_landmarks([3])
    assert len(graph.landmarks) == 39
    assert graph.add_landmarks([100], [[0, 0, 1]]) == [40]
    graph.take_changes()
    assert list(graph.add_landmarks([101, 102], np.ones((2, 3)))) == [3, 41]
    check_graph(graph)


def test_components_follow_cuts_joins_and_priors():
    graph = odometry_chain(6)
    graph.remove_keyframes([2])
    assert components(graph) == [0, 0, 3, 3, 3]
    graph.remove_keyframes([3])
    assert components(graph) == [0, 0, 4, 4]
    prior = graph.add_prior(5, reference.IDENTITY, np.eye(6))
    assert components(graph) == [0, 0, WORLD, WORLD]
    loop = graph.add_edges([[5, 1]], reference.IDENTITY, np.eye(6))
    assert components(graph) == [WORLD] * 4
    graph.remove_edges(prior)
    assert components(graph) == [0] * 4
    graph.remove_edges(loop)
    assert components(graph) == [0, 0, 4, 4]


def test_culling_a_connected_map_never_searches_all_of_it():
    graph = FactorGraph.from_bundle(reference.problem(Sensor.STEREO, 0, 40, 800)[0])
    graph.find_components = pytest.fail
    for keyframe in 20, 0, 39, 1, 22:
        graph.remove_keyframes([keyframe])
    graph.remove_landmarks(np.arange(0, 800, 9))
    graph.remove_observations(graph.observations_from([30])[::2])
    check_graph(graph)
    assert set(components(graph)) == {2}


@pytest.mark.parametrize(("sensor", "scale"), [(Sensor.MONOCULAR, 1.7), (Sensor.STEREO, 1)])
def test_the_gauge_is_restored(sensor, scale):
    truth = reference.problem(sensor)[1]
    shift = reference.random_poses(np.random.default_rng(0), 1)[0]
    poses = se3.compose(shift, truth.poses * ([scale] * 3 + [1] * 4))
    points = se3.transform_points(shift, truth.points * scale)
    graph = FactorGraph.from_bundle(replace(truth, poses=poses, points=points))
    restore_gauge(graph.tables, truth.poses, len(poses))
    assert reference.pose_gap(graph.to_bundle().poses, truth.poses) < 1e-12
    assert_allclose(graph.to_bundle().points, truth.points, atol=1e-12)


@pytest.mark.parametrize("sensor", Sensor)
def test_landmarks_behind_their_cameras_are_triangulated_again(sensor):
    truth = reference.problem(sensor, noise=0)[1]
    points = truth.points.copy()
    points[:10] *= -1
    graph = FactorGraph.from_bundle(replace(truth, points=points))
    assert retriangulate(graph.tables, np.arange(len(points)), (3.0, 10.0)) == 10
    assert_allclose(graph.to_bundle().points, truth.points, atol=1e-4)
