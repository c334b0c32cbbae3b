"""The GPU beside one CPU core of the same machine. docs/gpu.md has the method."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
from numba import cuda
from reporting import Row, ms, print_tables, times
from tiles import iteration_seconds, large_bundle, least_traffic, wall_seconds, warmed_up

from ros2_gbp_slam import Config, Keyframe, Slam, adjust_bundle, read_bundle
from ros2_gbp_slam.formats.stereo_tracks import read_stereo_tracks
from ros2_gbp_slam.simd.blocks import Blocks
from ros2_gbp_slam.solvers.bundle.batch import solve_bundle
from ros2_gbp_slam.solvers.bundle.problem import BundleProblem
from ros2_gbp_slam.solvers.precision import PRECISIONS
from ros2_gbp_slam.tiles.traffic import take_traffic

DEVICES = "cpu", "cuda"
ROUND = 25


def optima(arguments: argparse.Namespace) -> Iterator[Row]:
    """The final Huber cost by GBP, and the milliseconds that it took."""
    solves = {
        file.stem: partial(_adjust, read_bundle(file))
        for file in sorted((arguments.data / "ba").glob("*.txt"))
    }
    events = list(read_stereo_tracks(arguments.data / "stereo_tracks").events)
    for name, solve in (solves | {"stereo_tracks, live": partial(_drive, events)}).items():
        results = {device: solve(device) for device in DEVICES}
        gap = np.linalg.norm((results["cpu"].poses - results["cuda"].poses)[:, :3], axis=1).max()
        yield {
            "problem": name,
            **{f"cost, {device}": f"{each.huber_cost():.1f}" for device, each in results.items()},
            "poses apart, mm": f"{1e3 * gap:.2f}",
            **{f"ms, {d}": ms(wall_seconds(partial(solve, d), 1)) for d in DEVICES},
        }


def iterations(arguments: argparse.Namespace) -> Iterator[Row]:
    """Microseconds for an iteration, and milliseconds for a round of 25 with its transfers."""
    source, target = (cuda.device_array(2**27) for _ in range(2))
    copy = partial(_waiting, partial(target.copy_to_device, source), 20)
    bandwidth = 2 * 20 * source.nbytes / wall_seconds(copy, 3)
    small = read_bundle(arguments.data / "ba/fr1xyz.txt")
    for name, bundle, count in ("fr1xyz", small, 1000), ("simulated", _large(arguments), 100):
        gbp, work = warmed_up(bundle, device="cuda")
        traffic = take_traffic(work.memory, work.keyframes, work.routes)
        launch = partial(gbp.executor.launch, *gbp.executor.arguments(work, traffic, count), 0.0)
        seconds = wall_seconds(partial(_waiting, launch), arguments.repeats) / count
        on_cpu, moved = iteration_seconds(bundle, 2), least_traffic(work, len(bundle.keyframes))
        rounds = (wall_seconds(partial(g.run, ROUND), 1) for g in (warmed_up(bundle)[0], gbp))
        yield {
            "problem": name,
            "observations": f"{len(bundle.keyframes):,}",
            "cpu": f"{1e6 * on_cpu:,.0f}",
            "cuda": f"{1e6 * seconds:,.1f}",
            "ratio": times(on_cpu / seconds),
            "bandwidth": f"{moved / seconds / bandwidth:.0%} of {bandwidth / 1e9:,.0f} GB/s",
            **{f"round, {d}": ms(each) for d, each in zip(DEVICES, rounds, strict=True)},
        }


def products(arguments: argparse.Namespace) -> Iterator[Row]:
    """CGNR on the large graph: a product in microseconds, and five steps in milliseconds."""
    truth = _large(arguments)
    bundle = replace(
        truth, points=truth.points + np.random.default_rng(0).normal(0, 2e-3, truth.points.shape)
    )
    for label, precision in ("float16", "mixed"), ("float32", "float32"):
        row = {"Jacobian": label}
        for device in DEVICES:
            problem = BundleProblem(bundle, Config().loss, PRECISIONS[precision], device=device)
            problem.linearise()
            problem.damp(0.0)
            step, out = (Blocks.zeros(len(problem.poses), 6, 1, np.float32) for _ in range(2))
            step[:] = 1e-3
            seconds = wall_seconds(partial(problem.multiply, step, out), arguments.repeats)
            row[f"product, {device}"] = f"{1e6 * seconds:,.0f}"
        launches = partial(_waiting, problem.gpu.launch, 100)
        row["its kernel"] = f"{1e4 * wall_seconds(launches, arguments.repeats):,.0f}"
        for device in DEVICES:
            solve = partial(
                solve_bundle, bundle, precision=precision, max_iterations=5, device=device
            )
            row[f"solve, {device}"] = ms(wall_seconds(solve, 1))
        result = solve()
        yield row | {"products": str(result.cg_iterations), "cost": f"{result.cost:,.0f}"}


def _large(arguments: argparse.Namespace):
    return large_bundle(arguments.observations)


def _waiting(launch, count: int = 1) -> None:
    for _ in range(count):
        launch()
    cuda.synchronize()


def _adjust(bundle, device: str):
    return adjust_bundle(bundle, solver="gbp", device=device).bundle


def _drive(events, device: str):
    with closing(Slam(config=Config(device=device))) as slam:
        for event in events:
            if isinstance(event, Keyframe):
                slam.step()
            slam.add(event)
        slam.finish()
        return slam.graph.to_bundle()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observations", type=int, default=5_000_000, help="of the large graph")
    Config(device="cuda")
    print(cuda.get_current_device().name, end="\n\n")
    print_tables(parser, optima, iterations, products)
