"""`gbp-slam compile`: fill the kernel cache ahead of time."""

import time

from ros2_gbp_slam.cli.terminal import print_summary, progress_bar


def compile_all() -> None:
    """Compile every kernel now, so that the node and the other commands start at once."""
    start = time.perf_counter()
    with progress_bar("Compiling") as update:
        from ros2_gbp_slam.adjust import adjust_bundle
        from ros2_gbp_slam.cli.timing import announce_compiling
        from ros2_gbp_slam.simd.jit import cache_root
        from ros2_gbp_slam.simulation.scene import simulate_bundle
        from ros2_gbp_slam.slam import compile_kernels

        with announce_compiling():
            compile_kernels(lambda label: update(detail=label))
            update(detail="bundle adjustment")
            bundle, _ = simulate_bundle(keyframes=5, landmarks=100, wrong_share=0.05)
            for robust in False, True:
                adjust_bundle(bundle, robust=robust)
    print_summary({"Ready in": f"{time.perf_counter() - start:.1f} s", "Cache": cache_root()})
