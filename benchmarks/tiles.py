"""One GBP iteration beside the machine's limits, and on threads. docs/benchmarks.md explains."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from reporting import Row, ms, print_tables, times

from ros2_gbp_slam import Bundle, Config, read_bundle, simulate_bundle
from ros2_gbp_slam.gbp.propagation import BeliefPropagation, Damping, settings_of
from ros2_gbp_slam.gbp.work import Work, prepare
from ros2_gbp_slam.graph.factor_graph import FactorGraph

ITERATIONS = 10
FLOPS = 400  # in an iteration, for a certain keyframe's monocular observation, counted in AVX2 code


def wall_seconds(call: Callable[[], object], repeats: int) -> float:
    """The best, after one call that loads the kernels."""
    stamps = [(call(), time.perf_counter())[1] for _ in range(repeats + 1)]
    return float(np.diff(stamps).min())


@cache
def large_bundle(observations: int) -> Bundle:
    """A long monocular walk with 250 observations in a keyframe, near its optimum."""
    return simulate_bundle(keyframes=observations // 250, landmarks=observations * 2 // 11)[1]


def warmed_up(bundle: Bundle, **settings: object) -> tuple[BeliefPropagation, Work]:
    config = Config(sleep_threshold=0.0, **settings)
    gbp = BeliefPropagation(FactorGraph.from_bundle(bundle), config, hold_gauge=False)
    gbp.run(ITERATIONS)
    return gbp, prepare(gbp.arena, settings_of(config, Damping()), Damping().first)


def iteration_seconds(bundle: Bundle, repeats: int, **settings: object) -> float:
    gbp, work = warmed_up(bundle, **settings)
    return wall_seconds(partial(gbp.executor, work, ITERATIONS, 0.0), repeats) / ITERATIONS


def least_traffic(work: Work, observations: int) -> float:
    """Bytes that a monocular iteration must move if no cache holds the tiles.

    A block's observations are read twice, and what it remembers is written and read once. A
    landmark's copy has its belief read twice and written once, and its sums written and read once.
    """
    copies = len(work.routes.landmarks) + len(work.routes.links)
    return 2 * (20 + 16) * observations + 5 * 64 * copies


def limits(arguments: argparse.Namespace) -> Iterator[Row]:
    """One iteration on one core, beside a float32 matrix product and a large copy on that core."""
    square, source = np.ones((1500, 1500), np.float32), np.ones(2**26)
    peak = 2 * len(square) ** 3 / wall_seconds(lambda: square @ square, 5)
    bandwidth = 2 * source.nbytes / wall_seconds(partial(np.copyto, source.copy(), source), 5)
    small = read_bundle(arguments.data / "ba/fr1xyz.txt")
    for name, bundle in ("fr1xyz", small), ("simulated", large_bundle(arguments.observations)):
        count, seconds = len(bundle.keyframes), iteration_seconds(bundle, arguments.repeats)
        moved = least_traffic(warmed_up(bundle)[1], count)
        yield {
            "problem": name,
            "observations": f"{count:,}",
            "ns for each": f"{1e9 * seconds / count:.1f}",
            "arithmetic": f"{FLOPS * count / seconds / peak:.0%} of {peak / 1e9:.0f} GFLOP/s",
            "bandwidth": f"{moved / seconds / bandwidth:.0%} of {bandwidth / 1e9:.0f} GB/s",
        }


def threads(arguments: argparse.Namespace) -> Iterator[Row]:
    """One iteration on a large graph, in milliseconds by the wall clock."""
    bundle, alone = large_bundle(arguments.observations), None
    for count in arguments.threads:
        seconds = iteration_seconds(bundle, arguments.repeats, threads=count)
        alone = alone or seconds
        yield {"threads": str(count), "ms": ms(seconds), "ratio": times(alone / seconds)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observations", type=int, default=2_000_000, help="of the large graph")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    print_tables(parser, limits, threads)
