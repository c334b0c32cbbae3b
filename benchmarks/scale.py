"""What a keyframe costs as the map grows: a simulated stereo drive along a real route, with loops.

    scripts/isolated .venv/bin/python benchmarks/scale.py DATA/trajectories/kitti_00.txt

Keyframes go to `Slam` as fast as it takes them, and out through the node's own publishers. Times
are CPU times of that one thread. Solves of the whole map run on another, as they do in the node.
"""

import argparse
import pickle
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from multiprocessing import Process
from pathlib import Path

import numpy as np
import rclpy
from reporting import Row, ms, print_table, times

from ros2_gbp_slam import Camera, Keyframe, Slam, simulate_drive
from ros2_gbp_slam.formats.trajectory import read_trajectory
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.ros.map_outputs import MapOutputs
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.pose_outputs import PoseOutputs
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.slam import compile_kernels

KITTI = Camera(fx=718.856, fy=718.856, cx=607.19, cy=185.22, baseline=0.537)
FEATURES = 300  # Some leave the image, and about 250 remain.
STRETCH = 1000  # keyframes in a row of the table
KEYFRAME_RATE = 10.0  # Hz, which sets how often the map's timer would fire


def record(route: Path, keyframes: int, file: Path) -> None:
    """Write each keyframe's events. This runs in a process of its own, whose memory is apart."""
    poses = read_trajectory(route).poses
    events = list(simulate_drive(keyframes, camera=KITTI, features=FEATURES, route=poses).events)
    starts = [k for k, event in enumerate(events) if isinstance(event, Keyframe)]
    with file.open("wb") as out:
        for start, end in pairwise([0, *starts[1:], len(events)]):
            pickle.dump(events[start:end], out)


def drive(file: Path, keyframes: int, seconds: list[float]) -> Iterator[Row]:
    node = rclpy.create_node("scale")
    parameters = Parameters(node)
    pose, whole_map = PoseOutputs(node, parameters, Problems(print)), MapOutputs(node, "map")
    settings = parameters.live
    period = round(settings.map_publish_period * KEYFRAME_RATE)
    with closing(Slam(background=True)) as slam, file.open("rb") as recording:
        for count in range(1, keyframes + 1):
            events, start = pickle.load(recording), time.thread_time()
            for event in events:
                slam.add(event)
            slam.step()
            snapshot = slam.snapshot()
            pose.publish_pose(
                snapshot.latest.stamp, snapshot.latest.pose, snapshot.latest.covariance
            )
            if count % period == 0:
                whole_map.publish_graph(snapshot, se3.IDENTITY, settings)
            seconds.append(time.thread_time() - start)
            if count % STRETCH == 0:
                yield {
                    "keyframes": f"{count:,}",
                    "observations": f"{snapshot.observation_count:,}",
                    "loops": str(len(snapshot.loops)),
                    "mean ms": ms(np.mean(seconds[-STRETCH:])),
                    "median ms": ms(np.median(seconds[-STRETCH:])),
                    "worst ms": ms(max(seconds[-STRETCH:])),
                    "other threads so far, s": f"{time.process_time() - time.thread_time():.1f}",
                    "peak MB": peak_megabytes(),
                }


def peak_megabytes() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 977:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("route", type=Path, help="camera poses, in KITTI's or TUM's layout")
    parser.add_argument("--keyframes", type=int, default=20_000)
    arguments, seconds = parser.parse_args(), list[float]()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "events"
        recorder = Process(target=record, args=(arguments.route, arguments.keyframes, file))
        recorder.start()
        recorder.join()
        compile_kernels()
        rclpy.init()
        print_table("A long drive", drive(file, arguments.keyframes, seconds))
    print(f"Peak MB, once the last solve has ended: {peak_megabytes()}")
    for name, average in ("mean", np.mean), ("median", np.median):
        ratio = average(seconds[-STRETCH:]) / average(seconds[:STRETCH])
        print(f"The last {STRETCH:,} keyframes over the first, {name}: {times(ratio)}")


if __name__ == "__main__":
    main()
