"""The reference is SciPy's least squares on errors that are written here with its rotations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph
from ros2_gbp_slam.solvers.pose_graph import PoseGraph, marginal_covariances, solve_pose_graph
from ros2_gbp_slam.solvers.pose_problem import Method, PoseProblem

both_spaces = pytest.mark.parametrize("planar", [True, False])


def split(poses):
    if poses.shape[1] == 7:
        return poses[:, :3], Rotation.from_quat(np.array(poses[:, 3:]))
    return poses * [1, 1, 0], Rotation.from_rotvec(poses * [0, 0, 1])


def whitened_errors(graph, poses, tangents):
    """At `poses`, each moved by a tangent in its own frame."""
    planar = poses.shape[1] == 3
    move, turn = (tangents * [1, 1, 0], tangents * [0, 0, 1]) if planar else np.hsplit(tangents, 2)
    (t, r), (zt, zr), (i, j) = split(poses), split(graph.measurements), graph.edges.T
    t, r = t + r.apply(move), r * Rotation.from_rotvec(turn)
    shift, twist = zr.inv().apply(r[i].inv().apply(t[j] - t[i]) - zt), zr.inv() * r[i].inv() * r[j]
    errors = (
        shift + twist.as_rotvec() if planar else np.hstack([shift, 2 * twist.as_quat(True)[:, :3]])
    )
    return np.einsum("eji,ej->ei", np.linalg.cholesky(graph.information), errors).ravel()


def reference(graph, start, held=(0,)):
    tangents = np.zeros((len(start), graph.information.shape[1]))
    free = np.setdiff1d(np.arange(len(start)), held)

    def errors(x):
        tangents[free] = x.reshape(len(free), -1)
        return whitened_errors(graph, start, tangents)

    return least_squares(errors, tangents[free].ravel(), "3-point")


def tangled(planar, count=10, noise=0.1):
    """Edges in both directions, some parallel, with full information matrices."""
    random, space = np.random.default_rng(1), se2 if planar else se3
    size = 3 if planar else 6
    truth = space.retract(space.IDENTITY, random.normal(size=(count, size)) * 2)
    edges = [(k, k + 1) for k in range(count - 1)] + [(7, 1), (1, 7), (0, 9), (5, 2), (4, 3)]
    i, j = np.transpose(edges)
    measured = space.retract(
        space.between(truth[i], truth[j]), random.normal(0, noise, (len(i), size))
    )
    roots = random.normal(size=(len(i), size, 2 * size))
    return PoseGraph(truth, edges, measured, roots @ roots.transpose(0, 2, 1))


@both_spaces
@pytest.mark.parametrize("precision", ["mixed", "float32", "float64"])
def test_reaches_the_reference_optimum(planar, precision):
    graph = tangled(planar)
    solution = solve_pose_graph(graph, precision)
    assert solution.converged
    assert solution.chi2 == pytest.approx(2 * reference(graph, graph.poses).cost, rel=1e-4)
    errors = whitened_errors(graph, solution.poses, np.zeros((10, 3 if planar else 6)))
    assert solution.chi2 == pytest.approx(errors @ errors, rel=1e-9)
    assert solution.chi2 == pytest.approx(graph.edge_chi2(solution.poses).sum(), rel=1e-9)
    np.testing.assert_array_equal(solution.poses[0], graph.poses[0])


@both_spaces
@pytest.mark.parametrize("held", [(4,), (2, 3, 8), tuple(range(1, 10))])
def test_fixed_poses_do_not_move(planar, held):
    graph = replace(tangled(planar), fixed=np.isin(np.arange(10), held))
    solution = solve_pose_graph(graph)
    np.testing.assert_array_equal(solution.poses[graph.fixed], graph.poses[graph.fixed])
    expected = 2 * reference(graph, graph.poses, held).cost
    assert graph.edge_chi2(solution.poses).sum() == pytest.approx(expected, rel=1e-4)


@both_spaces
def test_components_are_solved_as_if_alone_even_1000_km_away(planar):
    near = tangled(planar)
    offset = np.pad([1e6, -1e6], (0, near.poses.shape[1] - 2))
    graph = PoseGraph(
        np.vstack([near.poses, near.poses[3:4], near.poses + offset]),
        np.vstack([near.edges, near.edges + 11]),
        np.vstack([near.measurements] * 2),
        np.vstack([near.information] * 2),
    )
    poses, alone = (
        solve_pose_graph(graph, tolerance=1e-12).poses,
        solve_pose_graph(near, tolerance=1e-12).poses,
    )
    np.testing.assert_array_equal(poses[[0, 10, 11]], graph.poses[[0, 10, 11]])
    np.testing.assert_allclose(poses[:10, :3], alone[:, :3], atol=1e-5)
    np.testing.assert_allclose((poses[11:] - offset)[:, :3], alone[:, :3], atol=1e-5)


@both_spaces
def test_needs_no_starting_guess(planar):
    graph, truth = simulate_pose_graph(1500, planar, rotation_noise=0.05)
    best = solve_pose_graph(replace(graph, poses=truth), initialise=False)
    blank = solve_pose_graph(replace(graph, poses=np.tile(truth[0], (1500, 1))))
    assert blank.converged
    assert blank.chi2 <= 1.001 * best.chi2


@both_spaces
def test_mixed_precision_agrees_with_float64_on_a_building(planar):
    graph, _ = simulate_pose_graph(600, planar)  # 60 m across
    mixed, double = (solve_pose_graph(graph, name) for name in ("mixed", "float64"))
    assert np.abs(mixed.poses[:, :2] - double.poses[:, :2]).max() < 1e-4
    assert mixed.factor_bytes < 0.4 * double.factor_bytes


def test_the_incomplete_preconditioner_is_factored_once_and_gets_there_slowly():
    graph, _ = simulate_pose_graph(200)
    ours, published = (
        solve_pose_graph(graph, preconditioner=name) for name in ("complete", "incomplete")
    )
    assert (published.converged, published.factorisations) == (True, 1)
    assert published.chi2 == pytest.approx(ours.chi2, rel=1e-3)
    assert published.cg_iterations > 10 * ours.cg_iterations


def test_an_incomplete_factor_that_breaks_down_freezes_no_pose():
    graph, _ = simulate_pose_graph(400, position_noise=0.002, rotation_noise=0.05)
    used = np.arange(len(graph.edges), dtype=np.uint32)
    problem = PoseProblem(graph._constraints, used, graph._start, Method(complete=False))
    problem.linearise()
    problem.factor()
    assert np.linalg.eigvalsh(problem.preconditioner.cholesky.pivots[~problem.gauge.held]).min() > 0


@both_spaces
def test_exact_measurements_converge_to_the_truth(planar):
    graph, truth = simulate_pose_graph(300, planar, position_noise=0, rotation_noise=0)
    solution = solve_pose_graph(replace(graph, poses=np.tile(truth[0], (300, 1))))
    assert solution.converged
    np.testing.assert_allclose(solution.poses[:, :2], truth[:, :2], atol=1e-7)


@both_spaces
@pytest.mark.parametrize("scale", [1e-12, 1e15])
def test_the_scale_of_the_information_does_not_matter(planar, scale):
    graph = tangled(planar)
    scaled = solve_pose_graph(replace(graph, information=graph.information * scale))
    assert scaled.chi2 / scale == pytest.approx(solve_pose_graph(graph).chi2, rel=1e-4)


@both_spaces
def test_edges_may_leave_some_axes_unmeasured(planar):
    graph = tangled(planar, noise=0)
    information = np.array(graph.information)
    information[:, 0] = information[:, :, 0] = 0  # The graph can slide, at no cost.
    start = (se2 if planar else se3).retract(
        graph.poses, np.random.default_rng(0).normal(0, 0.1, information[:10, 0].shape)
    )
    solution = solve_pose_graph(
        replace(graph, poses=start, information=information), initialise=False
    )
    assert solution.converged
    assert solution.chi2 < 1e-9
    assert np.abs(solution.poses[:, :2] - start[:, :2]).max() < 5


def test_a_solve_that_is_cut_short_says_so():
    graph, _ = simulate_pose_graph(500, rotation_noise=0.03)
    solution = solve_pose_graph(graph, initialise=False, progress=lambda *_: True)
    assert not solution.converged
    assert solution.chi2 == pytest.approx(graph.edge_chi2(solution.poses).sum())


@pytest.mark.parametrize("count", [0, 2])
def test_a_graph_without_edges_is_already_solved(count):
    graph = PoseGraph(np.tile(se3.IDENTITY, (count, 1)), [], [], [])
    solution = solve_pose_graph(graph, robust=True)
    assert (solution.converged, solution.chi2, len(solution.poses)) == (True, 0, count)
    assert not marginal_covariances(graph).any()


@both_spaces
@pytest.mark.parametrize("held", [(0,), (2, 8)])
def test_marginals_match_the_dense_inverse(planar, held):
    graph = replace(tangled(planar), fixed=np.isin(np.arange(10), held))
    graph = replace(graph, poses=solve_pose_graph(graph, tolerance=1e-12).poses)
    jacobian, free = reference(graph, graph.poses, held).jac, np.flatnonzero(~graph.fixed)
    dense = np.linalg.inv(jacobian.T @ jacobian).reshape(
        [len(free), graph.information.shape[1]] * 2
    )
    marginals = marginal_covariances(graph)
    np.testing.assert_allclose(marginals[free], np.einsum("aiaj->aij", dense), rtol=1e-3, atol=1e-5)
    assert not marginals[graph.fixed].any()
    np.testing.assert_allclose(marginal_covariances(graph, [9, 1]), marginals[[9, 1]], atol=1e-12)


def test_marginals_are_honest():
    squares = []
    for seed in range(150):
        graph, truth = simulate_pose_graph(120, seed=seed)
        poses = solve_pose_graph(graph).poses
        miss = se3.between(poses[-1], truth[-1])
        error = np.append(miss[:3], np.copysign(2, miss[6]) * miss[3:6])
        error[:3] -= np.cross(error[3:], error[:3]) / 2  # The logarithm, to second order.
        (covariance,) = marginal_covariances(replace(graph, poses=poses), [119])
        squares.append(error @ np.linalg.solve(covariance, error))
    assert 5 < np.mean(squares) < 7


def changed(array, at, value):
    array = np.array(array)
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("poses", lambda a: changed(a, (2, 0), np.nan), "poses holds NaN"),
        ("poses", lambda a: a[:, :6], "poses has shape"),
        ("edges", lambda a: changed(a, (2, 0), 10), "10, which is none of the 10 poses"),
        ("edges", lambda a: a + 0.5, "0.5, which is none"),
        ("edges", lambda a: changed(a, 2, 4), "edge 2 joins pose 4 to itself"),
        ("measurements", lambda a: changed(a, 1, 0), "zero quaternion"),
        ("measurements", lambda a: a[1:], "measurements has shape"),
        ("information", lambda a: changed(a, (3, 0, 1), 9), "edge 3 is not symmetric"),
        ("information", lambda a: changed(a, (4, 5, 5), 0.01), "edge 4 has a negative eigenvalue"),
        ("fixed", lambda _: [0], "fixed must be 10 booleans"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(field, spoil, message):
    graph = tangled(planar=False)
    with pytest.raises(InputError, match=message):
        replace(graph, **{field: spoil(getattr(graph, field))})


@pytest.mark.parametrize(
    "option", [{"precision": "half"}, {"preconditioner": "x"}, {"tolerance": -1}]
)
def test_a_bad_option_is_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        solve_pose_graph(tangled(planar=True), **option)
