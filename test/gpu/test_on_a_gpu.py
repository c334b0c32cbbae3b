"""The GPU against the CPU, which other tests hold to a dense solve."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import reference

from ros2_gbp_slam import (
    Config,
    InputError,
    Keyframe,
    Slam,
    adjust_bundle,
    simulate_bundle,
    simulate_drive,
)
from ros2_gbp_slam.gbp.propagation import BeliefPropagation
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers.bundle.problem import BundleProblem
from ros2_gbp_slam.solvers.precision import PRECISIONS

try:
    Config(device="cuda")
except InputError as error:
    pytest.skip(str(error), allow_module_level=True)

DEVICES = "cpu", "cuda"


@pytest.mark.parametrize("tile_bytes", [8192, 65_536])
def test_each_round_is_the_cpus(tile_bytes):
    start, truth = reference.problem(list(Sensor), 0, 40, 800)
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 39), (5, 4)]))
    pair = [
        BeliefPropagation(FactorGraph.from_bundle(start), Config(tile_bytes=tile_bytes, device=d))
        for d in DEVICES
    ]
    for iterations, stop_error in (1, 0), (20, 1.0), (30, 0):
        cpu, gpu = (gbp.run(iterations, stop_error) for gbp in pair)
        assert gpu.accepted and gpu.iterations == cpu.iterations
        assert gpu.cost.awake == pytest.approx(cpu.cost.awake, rel=1e-3)
    np.testing.assert_allclose(*(gbp.graph.to_bundle().poses for gbp in pair), atol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"memory_budget": 2.0}, {"solver": "cgnr"}], ids=str)
def test_a_map_that_grows_sleeps_and_closes_a_loop_is_the_cpus(settings):
    drive, paths = simulate_drive(150), []
    for device in DEVICES:
        with closing(Slam(config=Config(device=device, tile_bytes=65_536, **settings))) as slam:
            for event in drive.events:
                if isinstance(event, Keyframe):
                    slam.step()
                slam.add(event)
            slam.step()
            paths.append(slam.poses(drive.ground_truth.stamps))
            assert slam.snapshot().loops and not slam.statistics().get("rollbacks")
    np.testing.assert_allclose(*paths, atol=0.01)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_products_are_the_cpus(precision):
    bundle, products = reference.problem(list(Sensor), 0, 40, 800)[0], []
    for device in DEVICES:
        problem = BundleProblem(bundle, (3.0, 1e12), PRECISIONS[precision], device=device)
        step, out = (Blocks.zeros(41, 6, 1, PRECISIONS[precision].products) for _ in range(2))
        step[:] = np.random.default_rng(0).normal(size=(41, 6, 1))
        for damping in 1.0, 0.0:
            problem.linearise()
            problem.damp(damping)
            problem.multiply(step, out)
        products.append(out[:] / abs(out[:]).max())
    np.testing.assert_allclose(*products, atol=1e-12 if precision == "float64" else 1e-5)


@pytest.mark.parametrize("solver", ["gbp", "hybrid", "cgnr"])
def test_batch_reaches_the_cpus_optimum(solver):
    bundle = simulate_bundle()[0]
    cpu, gpu = (adjust_bundle(bundle, solver=solver, device=device) for device in DEVICES)
    assert gpu.converged and gpu.cost == pytest.approx(cpu.cost, rel=1e-3)
