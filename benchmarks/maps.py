"""Saved maps: localising in one, and the time to save and load. docs/benchmarks.md has them."""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ros2_gbp_slam import VisualSlam, read_map, write_map
from ros2_gbp_slam.formats.folders import read_folder
from ros2_gbp_slam.formats.recording import ImageSequence, nearest_stamps
from ros2_gbp_slam.frontend.frames import Frame
from ros2_gbp_slam.frontend.tracked import State
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.saved import SavedMap


def mapped(sequence: ImageSequence, frames: list[Frame]) -> VisualSlam:
    slam = VisualSlam(sequence.rig)
    for frame in frames:
        slam.track(frame)
    slam.finish()
    return slam


def halves(sequence: ImageSequence, path: Path) -> None:
    """The map's frame is aligned with the truth by the mapping run alone."""
    frames, truth = list(sequence.frames), sequence.ground_truth
    first, second = frames[: len(frames) // 2], frames[len(frames) // 2 :]

    def true_positions(stamps: np.ndarray) -> np.ndarray:
        return truth.poses[nearest_stamps(stamps, truth.stamps), :3]

    for name, old, new in ("first", first, second), ("second", second, first):
        slam = mapped(sequence, old)
        stamps, poses = slam.trajectory()
        true, own = true_positions(stamps), poses[:, :3]
        turn = Rotation.align_vectors(true - true.mean(axis=0), own - own.mean(axis=0))[0]
        world_T_map = np.append(true.mean(axis=0) - turn.apply(own.mean(axis=0)), turn.as_quat())
        write_map(path, slam.save())
        for localising in True, False:
            slam = VisualSlam(sequence.rig, saved=read_map(path))
            slam.localising, start = localising, time.process_time()
            states = [slam.track(frame).state for frame in new]
            cpu = 1e3 * (time.process_time() - start) / len(new)
            slam.finish()
            stamps, poses = slam.trajectory()
            errors = se3.transform_points(world_T_map, poses[:, :3]) - true_positions(stamps)
            median, worst = 100 * np.percentile(np.linalg.norm(errors, axis=1), [50, 100])
            print(
                f"{name} half mapped, {'localising' if localising else 'extending'}: "
                f"poses for {len(stamps) / len(new):.0%}, {states.count(State.COASTING)} coasted, "
                f"median {median:.1f} cm, worst {worst:.1f} cm, {cpu:.1f} ms a frame"
            )
        found = 0
        for frame in new[::5]:
            slam = VisualSlam(sequence.rig, saved=read_map(path))
            slam.localising = True
            found += slam.track(frame).state is State.TRACKING
        print(f"  found from one frame, after a restart: {found} of {len(new[::5])}")


def repeated(saved: SavedMap, count: int) -> SavedMap:
    """That many copies of a map, each with its own keyframes and landmarks."""
    old = saved.tables
    span, ids = int(np.ptp(old["keyframes"]["stamp"])) + 1, int(old["tracker"]["next_id"][0])
    keyframes = len(old["keyframes"])
    steps = {
        "keyframes": {"stamp": span},
        "landmarks": {"id": ids},
        "observations": {"keyframe": keyframes, "landmark": len(old["landmarks"])},
        "edges": {"pair": keyframes},
        "loops": {"stamps": span},
        "anchors": {"stamp": span},
        "links": {"pair": keyframes},
        "patches": {"id": ids, "anchor": keyframes},
        "sightings": {"patch": len(old["patches"])},
        "views": {"stamp": span},
        "features": {},
        "thumbnails": {},
    }
    new = {name: rows.copy() for name, rows in old.items()}
    new["tracker"]["next_id"] *= count
    for name, fields in steps.items():
        new[name] = np.tile(old[name].view(np.uint8), count).view(old[name].dtype)
        for field, step in fields.items():
            for copy, rows in enumerate(np.split(new[name], count)):
                rows[field] += copy * step
    return SavedMap(lambda: new)


def speed(sequence: ImageSequence, path: Path, sizes: list[int]) -> None:
    frames = list(sequence.frames)
    original = mapped(sequence, frames).save()
    for size in sizes:
        write_map(path, repeated(original, -(-size // len(original.tables["keyframes"]))))
        start = time.perf_counter()
        slam = VisualSlam(sequence.rig, saved=read_map(path))
        loaded = time.perf_counter()
        saved = slam.save()
        copied = last = time.perf_counter()
        writer, gap = threading.Thread(target=write_map, args=(path, saved)), 0.0
        writer.start()
        while writer.is_alive():  # as the thread that publishes tf would
            time.sleep(0.002)
            gap, last = max(gap, time.perf_counter() - last), time.perf_counter()
        print(
            f"{len(slam.atlas.keyframes)} keyframes, {path.stat().st_size / 1e6:.0f} MB: "
            f"load {loaded - start:.2f} s, copy {1e3 * (copied - loaded):.0f} ms, "
            f"write {last - copied:.2f} s, longest pause of another thread {1e3 * gap:.0f} ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["halves", "speed"])
    parser.add_argument("sequence", type=Path)
    parser.add_argument("--keyframes", type=int, nargs="+", default=[1000, 10_000])
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        sequence, path = read_folder(arguments.sequence), Path(folder, "map.gbp")
        if arguments.table == "halves":
            halves(sequence, path)
        else:
            speed(sequence, path, arguments.keyframes)


if __name__ == "__main__":
    main()
