"""`gbp-slam compile`: fill the kernel cache ahead of time."""

import time
from collections.abc import Callable

from ros2_gbp_slam.cli.terminal import print_summary, progress_bar


def compile_all() -> None:
    """Compile every kernel now, so that the node and the other commands start at once."""
    start = time.perf_counter()
    with progress_bar("Compiling") as update:
        from ros2_gbp_slam.cli.timing import announce_compiling
        from ros2_gbp_slam.simd.jit import cache_root

        with announce_compiling():
            for part in (
                _compile_back_end,
                _compile_images,
                _compile_adjustment,
                _compile_pose_graphs,
            ):
                part(lambda label: update(detail=label))
    print_summary({"Ready in": f"{time.perf_counter() - start:.1f} s", "Cache": cache_root()})


def _compile_back_end(progress: Callable[[str], None]) -> None:
    from ros2_gbp_slam.config import Config
    from ros2_gbp_slam.slam import compile_kernels

    for solver in "gbp", "cgnr":
        compile_kernels(progress, Config(solver=solver))


def _compile_images(progress: Callable[[str], None]) -> None:
    from ros2_gbp_slam.dense_maps import compile_dense_maps
    from ros2_gbp_slam.formats.encodings import compile_decoders
    from ros2_gbp_slam.simulation.filming import film
    from ros2_gbp_slam.simulation.stages import room
    from ros2_gbp_slam.visual_slam import compile_front_end

    compile_front_end(progress)
    progress("decoders and dense maps")
    compile_decoders()
    compile_dense_maps()
    progress("the demo's renderer")
    next(iter(film(room(), size=(64, 64)).frames))


def _compile_adjustment(progress: Callable[[str], None]) -> None:
    from ros2_gbp_slam.adjust import adjust_bundle
    from ros2_gbp_slam.incremental import adjust_incrementally
    from ros2_gbp_slam.simulation.scene import simulate_bundle

    progress("bundle adjustment")
    bundle, _ = simulate_bundle(keyframes=5, landmarks=100, wrong_share=0.05)
    for robust in False, True:
        adjust_bundle(bundle, robust=robust)
    adjust_incrementally(bundle)


def _compile_pose_graphs(progress: Callable[[str], None]) -> None:
    from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph, with_false_loops
    from ros2_gbp_slam.solvers.pose_graph import (
        PRECONDITIONERS,
        marginal_covariances,
        solve_pose_graph,
    )
    from ros2_gbp_slam.solvers.precision import PRECISIONS

    for planar in False, True:
        graph, _ = simulate_pose_graph(300, planar)
        for precision in PRECISIONS:
            progress(f"pose graphs, {2 if planar else 3}D, {precision}")
            solve_pose_graph(with_false_loops(graph, 0.3), precision, robust=True)
            for preconditioner in PRECONDITIONERS:
                solve_pose_graph(graph, precision, preconditioner=preconditioner)
        marginal_covariances(graph, [1])
