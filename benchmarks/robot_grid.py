"""The occupancy grid of a simulated wheeled robot, against the walls that were rendered.

python benchmarks/robot_grid.py [--seeds N] [--sensor rgbd|stereo] [--output DIR]
"""

import argparse
from collections import deque
from pathlib import Path

from ros2_gbp_slam.cli.settings import settings_from
from ros2_gbp_slam.cli.tracking import Tracking
from ros2_gbp_slam.formats.grid_files import write_grid
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.robot import film_robot, grid_errors
from ros2_gbp_slam.simulation.stages import ring


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sensor", choices=["rgbd", "stereo"], default="rgbd")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--output", type=Path, help="a folder for the grids")
    options = parser.parse_args()

    print("| Seed | ATE (cm) | Occupied cells | Over a cell from a wall | On the path |")
    print("|---|---|---|---|---|")
    for seed in range(options.seeds):
        stage = ring(seed)
        robot = film_robot(stage, seed=seed, sensor=options.sensor)
        run = Tracking(robot, settings_from(options.set), [])
        deque(run.frames(), maxlen=0)
        ate = measure_accuracy(run.trajectories()[0], robot.ground_truth).ate
        grid = run.maps.grid.grid()
        occupied, stray, blocked, _ = grid_errors(grid, stage)
        print(f"| {seed} | {100 * ate:.1f} | {occupied} | {stray} | {blocked} |", flush=True)
        if options.output:
            write_grid(options.output / f"ring_{seed}.yaml", grid)


if __name__ == "__main__":
    main()
