"""Pose graphs in the plane and in space: the optimum, the false loops, and covariances."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry import se2, se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.graph.checks import checked_numbers, checked_poses
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.false_loops import fit_robustly
from ros2_gbp_slam.solvers.gauss_newton import Report
from ros2_gbp_slam.solvers.information import LARGEST_INFORMATION, is_definite
from ros2_gbp_slam.solvers.marginals import inverse_diagonal
from ros2_gbp_slam.solvers.pose_problem import Constraints, Method, PoseProblem, fit, pose_blocks
from ros2_gbp_slam.solvers.precision import precision_named

PRECONDITIONERS = ("complete", "incomplete")


@dataclass(frozen=True, eq=False)
class PoseGraph:
    """Poses, and measurements between pairs of them. It holds checked, read-only copies.

    The error of edge (i, j) comes from E = measurement^-1 * pose_i^-1 * pose_j: its translation,
    then its angle (in space, twice the vector part of its quaternion).
    """

    poses: Floats  # (n, 7) as in `geometry.se3`, or (n, 3): x y angle
    edges: Ints  # (m, 2): indices i, j
    measurements: Floats  # (m, 7) or (m, 3): i_T_j
    information: Floats  # (m, 6, 6) or (m, 3, 3), in metres and radians
    fixed: Flags | None = None  # (n,): poses that must not move
    loops: Flags | None = None  # (m,): edges that may be false; by default all but i to i +- 1
    _constraints: Constraints = field(init=False, repr=False)  # As the kernels read them.
    _start: Blocks = field(init=False, repr=False)

    def __post_init__(self) -> None:
        planar = np.shape(self.poses)[1:] == (3,)
        check, width, size = (checked_numbers, 3, 3) if planar else (checked_poses, 7, 6)
        poses = check("poses", self.poses, (None, width))
        edges = _checked_indices("edges", self.edges, (None, 2), len(poses))
        if (same := np.flatnonzero(edges[:, 0] == edges[:, 1])).size:
            raise InputError(f"edge {same[0]} joins pose {edges[same[0], 0]} to itself")
        measurements = check("measurements", self.measurements, (len(edges) or None, width))
        information = _checked_information(self.information, (len(edges) or None, size, size))
        if not len(edges) and len(measurements) + len(information):
            raise InputError("there are measurements or information, but no edges")
        fixed = _checked_flags("fixed", self.fixed, np.zeros(len(poses), bool))
        loops = _checked_flags("loops", self.loops, np.abs(edges[:, 0] - edges[:, 1]) > 1)
        for name, array in zip(
            self.__dataclass_fields__,
            (poses, edges, measurements, information, fixed, loops),
            strict=False,
        ):
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        weight = float(np.einsum("eii->", information))
        known = edges, pose_blocks(measurements), Blocks(information), fixed, weight
        object.__setattr__(self, "_constraints", Constraints(*known))
        object.__setattr__(self, "_start", pose_blocks(poses))

    def edge_chi2(self, poses: ArrayLike | None = None) -> Floats:
        """Each edge's chi-squared, at these poses or at the graph's own."""
        at = self.poses if poses is None else checked_numbers("poses", poses, self.poses.shape)
        return self._constraints.errors(pose_blocks(at))[1]


@dataclass(frozen=True, eq=False)
class PoseGraphSolution:
    poses: Floats
    chi2: float  # Of the edges that were not rejected.
    converged: bool
    iterations: int  # Gauss-Newton steps; with `robust`, those of the last solve.
    rejected: Flags  # (m,)
    cg_iterations: int
    factorisations: int
    factor_bytes: int  # Of the preconditioner, as the triangular solves read it.


def solve_pose_graph(
    graph: PoseGraph,
    precision: str = "mixed",
    robust: bool = False,
    initialise: bool = True,
    *,
    preconditioner: str = "complete",
    tolerance: float = 1e-4,
    progress: Report | None = None,
) -> PoseGraphSolution:
    """Minimise chi-squared. Fixed poses do not move, nor does the first of a component with none.

    precision: "mixed", "float32" or "float64".
    robust: reject the `loops` that the rest of the graph contradicts.
    initialise: use the chordal start if it is better than the graph's poses.
    preconditioner: "complete" Cholesky, or "incomplete", which is factored once.
    tolerance: stop when chi-squared is estimated to be within this share of its minimum.
    progress: called with the steps taken and chi-squared.
    """
    if preconditioner not in PRECONDITIONERS:
        raise InputError(f"preconditioner must be complete or incomplete, not {preconditioner!r}")
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be from 0 to below 1, not {tolerance}")
    method = Method(precision_named(precision), preconditioner == "complete", tolerance, progress)
    constraints, kept = graph._constraints, np.ones(len(graph.edges), bool)
    if not len(graph.edges):
        return PoseGraphSolution(graph.poses.copy(), 0.0, True, 0, ~kept, 0, 0, 0)
    if robust and graph.loops is not None and graph.loops.any():
        result, kept = fit_robustly(constraints, graph.loops, graph._start, method, initialise)
    else:
        result = fit(constraints, kept, graph._start, method, initialise)
    cost, converged, steps, *work = result.outcome
    size = result.problem.preconditioner.nbytes
    return PoseGraphSolution(result.poses, cost, converged, steps, ~kept, work[0], work[1], size)


def marginal_covariances(graph: PoseGraph, indices: ArrayLike | None = None) -> Floats:
    """The covariances of these poses (by default all), in their own frames, translation first.

    The graph's poses must be its optimum, and every edge counts. Poses that a solve would not
    move have zero covariance.
    """
    count, size = len(graph.poses), graph.information.shape[1]
    wanted = (
        np.arange(count)
        if indices is None
        else _checked_indices("indices", indices, (None,), count)
    )
    if not len(graph.edges):
        return np.zeros((len(wanted), size, size))
    used = np.arange(len(graph.edges), dtype=np.uint32)
    problem = PoseProblem(graph._constraints, used, graph._start, Method(), hold_anchors=True)
    in_anchor_axes = inverse_diagonal(problem.exact_factor(), problem.pattern.ranks[wanted])
    rotations = (se2 if size == 3 else se3).rotation_matrix(
        problem.poses[problem.pattern.ranks[wanted], :, 0]
    )
    axes = np.tile(np.eye(size), (len(wanted), 1, 1))
    axes[:, : rotations.shape[1], : rotations.shape[1]] = rotations
    axes[:, 3:, 3:] = rotations[:, : size - 3, : size - 3]
    return axes.transpose(0, 2, 1) @ in_anchor_axes @ axes


def compile_robust_solve(precision: str = "mixed", planar: bool = False) -> None:
    """Compile or load every kernel of a robust solve, by rejecting a loop of a tiny graph."""
    space, size = (se2, 3) if planar else (se3, 6)
    edges = np.array([[0, 1], [1, 2], [2, 3], [0, 2], [0, 3]])
    poses = np.tile(space.IDENTITY, (4, 1))
    measurements = space.retract(poses[edges[:, 0]], np.outer([0, 0, 0, 0.1, 50], np.ones(size)))
    graph = PoseGraph(poses, edges, measurements, np.tile(np.eye(size), (len(edges), 1, 1)))
    solve_pose_graph(graph, precision, robust=True)
    method, every = Method(precision_named(precision)), np.ones(len(edges), bool)
    fit(graph._constraints, every, graph._start, method, False).problem.damp(1.0)  # Takes steps.


def _checked_indices(name: str, values: ArrayLike, shape: Any, count: int) -> Ints:
    numbers = checked_numbers(name, values, shape)
    indices = numbers.astype(np.int64)
    if (wrong := (indices != numbers) | (indices < 0) | (indices >= count)).any():
        raise InputError(f"{name} holds {numbers[wrong][0]:g}, which is none of the {count} poses")
    return indices


def _checked_flags(name: str, values: ArrayLike | None, default: Flags) -> Flags:
    flags: NDArray[Any] = default if values is None else np.array(values)
    if flags.shape != default.shape or (flags.size and flags.dtype != bool):
        raise InputError(f"{name} must be {len(default)} booleans")
    return flags.astype(bool)


def _checked_information(values: ArrayLike, shape: Any) -> Floats:
    information = checked_numbers("information", values, shape, LARGEST_INFORMATION)
    symmetric = np.ascontiguousarray((information + information.transpose(0, 2, 1)) / 2)
    skew = np.abs(information - symmetric).max(axis=(1, 2), initial=0)
    if (wrong := np.flatnonzero(skew > 1e-4 * np.abs(np.einsum("eii->e", symmetric)))).size:
        raise InputError(f"the information of edge {wrong[0]} is not symmetric")
    if (wrong := np.flatnonzero(~is_definite(symmetric))).size:
        raise InputError(f"the information of edge {wrong[0]} has a negative eigenvalue")
    return symmetric
