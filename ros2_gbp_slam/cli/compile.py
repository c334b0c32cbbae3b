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
        from ros2_gbp_slam.slam import compile_kernels

        with announce_compiling():
            for part in compile_kernels, _compile_adjustment, _compile_pose_graphs:
                part(lambda label: update(detail=label))
    print_summary({"Ready in": f"{time.perf_counter() - start:.1f} s", "Cache": cache_root()})


def _compile_adjustment(progress: Callable[[str], None]) -> None:
    from ros2_gbp_slam.adjust import adjust_bundle
    from ros2_gbp_slam.simulation.scene import simulate_bundle

    progress("bundle adjustment")
    bundle, _ = simulate_bundle(keyframes=5, landmarks=100, wrong_share=0.05)
    for robust in False, True:
        adjust_bundle(bundle, robust=robust)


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
