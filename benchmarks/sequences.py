"""SLAM from images, on real and on rendered sequences. docs/benchmarks.md explains the tables."""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from reporting import Row, best_of, ms, print_table, timed, times

from ros2_gbp_slam.formats.folders import read_folder
from ros2_gbp_slam.formats.recording import ImageSequence, Trajectory
from ros2_gbp_slam.frontend.settings import TrackingConfig
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.robot import film_robot
from ros2_gbp_slam.simulation.stages import circuit, corridors, ring, room
from ros2_gbp_slam.visual_slam import VisualSlam

Rows = Iterator[Row]

SMALL = 320, 240
# RTAB-Map 0.23.8 on another machine: its CPU time for a frame, in decodings of that frame.
RTABMAP_DECODINGS = {"redkitchen": 12, "fr1_rpy_start": 9.5, "kitti_06_start": 8}


@dataclass(frozen=True)
class Run:
    slam: VisualSlam
    live: Trajectory
    truth: Trajectory

    @property
    def ate(self) -> float:
        return measure_accuracy(Trajectory(*self.slam.trajectory()), self.truth).ate

    def row(self) -> Row:
        snapshot = self.slam.slam.snapshot()
        return {
            "ATE, cm": f"{100 * self.ate:.1f}",
            "live": f"{100 * measure_accuracy(self.live, self.truth).ate:.1f}",
            "lost frames": str(self.slam.statistics()["lost_frames"]),
            "keyframes": str(snapshot.keyframe_count),
            "loops": str(len(snapshot.loops)),
        }


def run(sequence: ImageSequence, tracking: TrackingConfig = TrackingConfig()) -> Run:
    slam, live = (
        VisualSlam(sequence.rig, tracking=tracking, base_T_camera=sequence.base_T_camera),
        [],
    )
    for frame in sequence.frames:
        tracked = slam.track(frame, sequence.aids(frame.stamp))
        if tracked.covariance is not None:
            live.append((tracked.stamp, tracked.map_T_camera))
    slam.finish()
    return Run(slam, Trajectory(*map(np.array, zip(*live, strict=True))), sequence.ground_truth)


def speed(folders: list[Path]) -> Rows:
    """CPU for a frame, with decoding and all threads, each sequence in a process of its own"""
    for folder in folders:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield pool.apply(_speed, [folder])


def _speed(folder: Path) -> Row:
    count = read_folder(folder).frame_count
    first = run(read_folder(folder))
    with_start, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = min(timed(lambda: run(read_folder(folder)))[1] for _ in range(2))
    files = [each for each in sorted(folder.glob("*/*")) if each.suffix in (".png", ".jpg")]
    decode = partial(cv2.imread, flags=cv2.IMREAD_UNCHANGED)
    decoding = best_of(1, lambda: all(decode(str(each)).size for each in files))[1]
    return {
        "sequence": folder.name,
        **first.row(),
        "ms": ms(seconds / count),
        "decodings": f"{seconds / decoding:.2f}",
        "RTAB-Map's over ours": times(RTABMAP_DECODINGS.get(folder.name, 0) * decoding / seconds),
        "start-up, s": f"{with_start - seconds:.1f}",
        "peak MiB": f"{peak / 1024:.0f}",
    }


def skipping(folders: list[Path]) -> Rows:
    """The same sequences with frames left out, as under overload"""
    for folder in folders:
        for stride in (2, 4):
            whole = read_folder(folder)
            thinned = replace(whole, frames=islice(whole.frames, 0, None, stride))
            yield {"sequence": folder.name, "one frame in": str(stride), **run(thinned).row()}


def rendered(_: list[Path]) -> Rows:
    """Rendered worlds at 320x240"""
    indoors = partial(film, room(), size=SMALL, rate=15)
    sequences = {
        "room": indoors,
        "room, four people": partial(indoors, people=4),
        "room, distortion, 30 ms readout": partial(indoors, distortion=True, readout=0.03),
        "room, unrectified stereo": partial(indoors, "stereo", distortion=True, unrectified=True),
        "corridors, 70 % alike": partial(film, corridors(), size=SMALL, rate=10),
        "corridors, identical": partial(film, corridors(alike=1), size=SMALL, rate=10),
        "robot, blind corridor": partial(film_robot, ring(), size=SMALL, rate=5),
    }
    for name, make in sequences.items():
        yield {"world": name, **run(make()).row()}


def loops(_: list[Path]) -> Rows:
    """Rendered circuits of 200 m, at 320x240, with and without closing their loop"""
    for sensor in ("stereo", "rgbd"):
        for seed in range(3):
            sequence = film(circuit(seed), sensor, SMALL)
            sequence = replace(sequence, frames=list(sequence.frames))
            closed, open_ = run(sequence), run(sequence, TrackingConfig(close_loops=False))
            yield {
                "circuit": f"{sensor} {seed}",
                **closed.row(),
                "ATE without loops": f"{100 * open_.ate:.1f}",
                "cut": times(open_.ate / closed.ate),
            }


def endurance(_: list[Path]) -> Rows:
    """A robot laps a ring with a blind corridor and two people, run as the node runs it"""
    sequence = film_robot(replace(ring(laps=151), seconds=7200.0), size=SMALL, rate=5, people=2)
    slam = VisualSlam(sequence.rig, background=True, base_T_camera=sequence.base_T_camera)
    seconds, errors = [], []
    for index, frame in enumerate(sequence.frames):
        tracked, took = timed(partial(slam.track, frame, sequence.aids(frame.stamp)))
        seconds.append(took)
        errors.append(
            np.linalg.norm((tracked.map_T_camera - sequence.ground_truth.poses[index])[:3])
        )
        slam.take_notices()
        if (index + 1) % 6000 == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            yield {
                "minutes": str((index + 1) // 300),
                "keyframes": str(len(slam.atlas.keyframes)),
                "landmarks": str(len(slam.atlas.landmarks)),
                "resident MiB": f"{pages * resource.getpagesize() / 2**20:.0f}",
                "median ms": ms(float(np.median(seconds))),
                "95 % ms": ms(float(np.percentile(seconds, 95))),
                "live error, cm": f"{100 * np.sqrt(np.mean(np.square(errors))):.1f}",
            }
            seconds, errors = [], []
    slam.close()


def main() -> None:
    tables = {table.__name__: table for table in (speed, skipping, rendered, loops, endurance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("folders", nargs="*", type=Path, help="for speed and skipping")
    arguments = parser.parse_args()
    table = tables[arguments.table]
    print_table(table.__doc__, table(arguments.folders))


if __name__ == "__main__":
    main()
