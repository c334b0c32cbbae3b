"""What a memory budget costs in accuracy and time: python benchmarks/memory_budget.py"""

from contextlib import closing

import numpy as np
from reporting import ms, print_table, timed

from ros2_gbp_slam import Config, Keyframe, Slam, simulate_drive
from ros2_gbp_slam.slam import compile_kernels

KEYFRAMES, SEEDS = 1500, 4


def drive_within(megabytes, drive):
    peak = 0
    with closing(Slam(config=Config(memory_budget=megabytes))) as slam:
        for event in drive.events:
            if isinstance(event, Keyframe):
                slam.step()
                peak = max(peak, slam.solver.statistics()["bytes"])
            slam.add(event)
        slam.finish()
        stamps, truth = drive.ground_truth
        errors = (slam.poses(stamps) - truth)[:, :3]
        return peak, (errors**2).sum(axis=1).mean(), len(slam.graph.keyframes)


def row(megabytes, drives):
    results, seconds = timed(lambda: [drive_within(megabytes, drive) for drive in drives])
    peaks, squares, kept = np.transpose(results)
    return {
        "Budget, MB": f"{megabytes or 'none'}",
        "Peak, MB": f"{peaks.max() / 1e6:.1f}",
        "Keyframes kept": f"{kept.mean():.0f}",
        "RMS error, m": f"{squares.mean() ** 0.5:.2f}",
        "ms a keyframe": ms(seconds / KEYFRAMES / SEEDS),
    }


if __name__ == "__main__":
    compile_kernels()
    drives = [simulate_drive(KEYFRAMES, seed) for seed in range(SEEDS)]
    title = f"{SEEDS} stereo drives of {KEYFRAMES} keyframes, with loops; no alignment"
    print_table(title, (row(megabytes, drives) for megabytes in (0, 16, 8)))
