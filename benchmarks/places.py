"""Place recognition: recall, false matches and speed. docs/place-recognition.md has the method."""

import argparse
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from ros2_gbp_slam.formats.folders import read_folder
from ros2_gbp_slam.formats.recording import ImageSequence, nearest_stamps
from ros2_gbp_slam.frontend import revisits as front
from ros2_gbp_slam.frontend.frames import Frame, Image
from ros2_gbp_slam.frontend.places.recognition import Places, Prior
from ros2_gbp_slam.frontend.places.view import View, describe
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import circuit, corridors, room

RECENT = 45  # frames: keyframes nearer in time than this are no revisits
WRONG_METRES, WRONG_DEGREES = 0.2, 7.0
DRIFT = np.array([0, 0, 0.01, 0, 0.0005, 0])  # for each metre
CROWD, IN_ROOM = 10**6, 50  # the rendered keyframes' first stamp, and how many a room has
OVERLAPS = 0.3, 0.5, 0.7, 1.01


class Sample(NamedTuple):
    frame: Frame
    grey: Image
    camera: Camera
    pose: Floats  # the true world_T_camera

    def view(self) -> View:
        frame = self.frame
        return describe(self.grey, self.camera, frame.depth, frame.depth_scale, frame.right)


def samples(sequence: ImageSequence) -> Iterator[Sample]:
    rig, truth = sequence.rig, sequence.ground_truth
    camera = replace(rig.camera.pinhole(rig.rectified), baseline=rig.baseline)
    for frame in sequence.frames:
        image = frame.image
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
        yield Sample(frame, grey, camera, truth.poses[nearest_stamps(frame.stamp, truth.stamps)])


def timed(times: list[float], function: Callable[..., Any], *arguments: Any) -> Any:
    """Notes the thread's CPU time, in milliseconds."""
    start = time.thread_time()
    result = function(*arguments)
    times.append(1e3 * (time.thread_time() - start))
    return result


def spread(times: list[float]) -> str:
    return "median {:.2f} ms, 99th percentile {:.2f} ms".format(*np.percentile(times, [50, 99]))


def is_wrong(keyframe: Floats, keyframe_T_view: Floats, truth: Floats, metres: float) -> bool:
    error = se3.between(se3.compose(keyframe, keyframe_T_view), truth)
    return np.linalg.norm(error[:3]) > metres or abs(error[6]) < np.cos(
        np.radians(WRONG_DEGREES) / 2
    )


def overlap(query: Sample, keyframe: Sample) -> float:
    """The share of the query's surfaces that the keyframe sees too, by the true poses."""
    (height, width), scale = query.grey.shape, query.frame.depth_scale
    rows, columns = np.mgrid[8:height:24, 8:width:24].reshape(2, -1)
    depth = query.frame.depth[rows, columns] * scale
    points = query.camera.unproject(np.column_stack([columns, rows]), depth)[depth > 0]
    points = se3.transform_points(se3.between(keyframe.pose, query.pose), points)
    u, v = keyframe.camera.project(points).T
    inside = (points[:, 2] > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    seen = keyframe.frame.depth[v[inside].astype(int), u[inside].astype(int)] * scale
    return np.count_nonzero(np.abs(seen / points[inside, 2] - 1) < 0.1) / len(points)


class Orb:
    """OpenCV's ORB, matched with every keyframe: the recall that a bag of words approximates."""

    FEATURES, RATIO, CANDIDATES, LEAST_INLIERS = 1000, 0.8, 4, 20

    def __init__(self) -> None:
        self._orb, self._matcher = cv2.ORB_create(self.FEATURES), cv2.BFMatcher(cv2.NORM_HAMMING)
        self.keyframes: dict[int, Any] = {}

    def describe(self, sample: Sample) -> tuple[Floats, Floats, Any]:
        corners, codes = self._orb.detectAndCompute(sample.grey, None)
        pixels = np.array([corner.pt for corner in corners])
        depth = sample.frame.depth[tuple(pixels.round().astype(int).T[::-1])]
        return pixels, sample.camera.unproject(pixels, depth * sample.frame.depth_scale), codes

    def recognise(self, view: Any, camera: Camera, exclude: range) -> tuple[int, Floats] | None:
        pairs = {}
        for stamp, (_, points, codes) in self.keyframes.items():
            if stamp not in exclude:
                pairs[stamp] = [
                    (best.queryIdx, best.trainIdx)
                    for best, second in self._matcher.knnMatch(view[2], codes, 2)
                    if best.distance < self.RATIO * second.distance and points[best.trainIdx, 2]
                ]
        fx, fy, cx, cy = camera.intrinsics
        matrix, most, result = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), 0, None
        for stamp in sorted(pairs, key=lambda each: -len(pairs[each]))[: self.CANDIDATES]:
            if len(pairs[stamp]) < self.LEAST_INLIERS:
                break
            new, old = np.array(pairs[stamp]).T
            found, turn, shift, inliers = cv2.solvePnPRansac(
                self.keyframes[stamp][1][old], view[0][new], matrix, None, iterationsCount=300
            )
            if found and len(inliers) >= max(most, self.LEAST_INLIERS):
                transform = np.eye(4)
                transform[:3] = np.column_stack([cv2.Rodrigues(turn)[0], shift])
                most, result = len(inliers), (stamp, se3.inverse(se3.from_matrix(transform)))
        return result


def revisits(data: Path, crowd: Places | None = None) -> None:
    """Every tenth frame of redkitchen is a keyframe, and those halfway between are queries."""
    frames = list(samples(read_folder(data / "sequences/redkitchen")))
    places, orb, keyframes = Places() if crowd is None else crowd, Orb(), range(0, len(frames), 10)
    for index in keyframes:
        places.add(index, frames[index].view())
        orb.keyframes[index] = orb.describe(frames[index])
    names = ["ours"] if crowd else ["ours", "ORB"]
    outcomes, describing, querying = ({name: [] for name in names} for _ in range(3))
    overlaps, poses = [], np.array([each.pose for each in frames])

    def locate(stamps: Ints) -> tuple[Floats, Ints]:  # each of the crowd is its own component
        return poses[stamps % len(poses)], stamps * (stamps >= len(poses))

    for index in range(2, len(frames), 5):
        query, recent = frames[index], range(index - RECENT, index + RECENT + 1)
        overlaps.append(max(overlap(query, frames[k]) for k in keyframes if k not in recent))
        view = timed(describing["ours"], query.view)
        matches = timed(querying["ours"], places.recognise, view, recent, locate)
        sure = ((each.stamp, each.pose) for each in matches if not each.ambiguous)
        found = {"ours": next(sure, None)}
        if "ORB" in names:
            view = timed(describing["ORB"], orb.describe, query)
            found["ORB"] = timed(querying["ORB"], orb.recognise, view, query.camera, recent)
        for name, match in found.items():
            wrong = match and (
                match[0] not in keyframes
                or is_wrong(frames[match[0]].pose, match[1], query.pose, WRONG_METRES)
            )
            outcomes[name].append(0 if match is None else -1 if wrong else 1)
    bins = np.digitize(overlaps, OVERLAPS)
    for name in names:
        outcome = np.array(outcomes[name])
        print(f"redkitchen among {len(places)} keyframes, {name}:")
        for index, top in enumerate(OVERLAPS):
            right = outcome[bins == index] > 0
            print(f"  overlap up to {top:.0%}: {right.sum()} of {len(right)} recognised")
        print(f"  wrong poses: {(outcome < 0).sum()}")
        print(f"  describing: {spread(describing[name])}\n  querying: {spread(querying[name])}")


def drift(metres: Floats, keyframes: Ints) -> tuple[Floats, Floats]:
    """As much as the front end allows for."""
    return (
        front.DRIFT_ALLOWANCE + front.DRIFT * metres,
        front.TURN_ALLOWANCE + front.TURN_DRIFT * keyframes,
    )


def walk(name: str, sequence: ImageSequence, recent: int) -> None:
    """Look for loops while mapping, on a path that drifts. Then look again as if lost."""
    frames = list(samples(sequence))
    truth = np.array([sample.pose for sample in frames])
    steps = se3.between(truth[:-1], truth[1:])
    lengths = np.linalg.norm(steps[:, :3], axis=1)
    drifted = [truth[0]]
    for step, length in zip(steps, lengths, strict=True):
        drifted.append(se3.retract(se3.compose(drifted[-1], step), length * DRIFT))
    poses, travelled = np.array(drifted), np.append(0, np.cumsum(lengths))
    places, views = Places(), [sample.view() for sample in frames]

    def outcome(index: int, **known: Any) -> str:
        matches = places.recognise(views[index], locate=lambda at: (poses[at], 0 * at), **known)
        sure = [each for each in matches if not each.ambiguous]
        if any(is_wrong(truth[each.stamp], each.pose, truth[index], 1.0) for each in sure):
            return "false"
        return "right" if sure else "ambiguous" if matches else "none"

    def prior(index: int) -> Prior:
        return Prior(
            poses[index], 0, lambda at: drift(travelled[index] - travelled[at], index - at)
        )

    mapping, unaided = Counter(), Counter()
    for index in range(0, len(frames), 2):
        before = range(index - recent, index)
        mapping[outcome(index, exclude=before, prior=prior(index))] += 1
        unaided[outcome(index, exclude=before)] += 1
        places.add(index, views[index])
    poses[:] = truth  # as after its loops have closed
    lost = Counter(outcome(index) for index in range(1, len(frames), 2))
    print(name)
    for label, counts in ("mapping", mapping), ("with no prior", unaided), ("lost", lost):
        print(f"  {label}:", ", ".join(f"{counts[each]} {each}" for each in sorted(counts)))


def crowd(count: int) -> Places:
    """Views of many rendered rooms, no two the same."""
    places, views, poses, times = Places(), [], [], []
    while len(views) < count:
        sequence = film(room(len(views), laps=1), size=(320, 240), rate=IN_ROOM / 12)
        views += [replace(sample.view(), margins=None) for sample in samples(sequence)]
        poses.append(sequence.ground_truth.poses)
    tracemalloc.start()
    for index, view in enumerate(views[:count]):
        timed(times, places.add, CROWD + index, view)
    index_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    own = np.mean([view.features.nbytes + view.thumbnail.layers.nbytes for view in views])
    print(f"{count} keyframes: {(own + index_bytes / count) / 1e3:.1f} kB each")
    print(f"  adding: {spread(times)}, longest {max(times):.0f} ms")
    times, found, truth = [], 0, np.concatenate(poses)

    def locate(stamps: Ints) -> tuple[Floats, Ints]:
        return truth[stamps - CROWD], stamps // IN_ROOM

    for seed in range(0, count, 250):  # later laps of rooms that are in the map
        for sample in list(samples(film(room(seed, laps=2), size=(320, 240), rate=0.43)))[6:]:
            matches = timed(times, places.recognise, sample.view(), (), locate)
            found += bool(matches) and 0 <= matches[0].stamp - CROWD - seed < IN_ROOM
    print(f"  rendered revisits: {found} of {len(times)} recognised; querying: {spread(times)}")
    return places


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["revisits", "corridors", "crowd"])
    parser.add_argument("--data", type=Path, help="the folder that holds sequences/redkitchen")
    parser.add_argument("--keyframes", type=int, default=10_000)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    first = next(samples(film(room()))).view()
    Places({0: first}).recognise(first)  # loads the kernels
    if arguments.table == "revisits":
        revisits(arguments.data)
    elif arguments.table == "crowd":
        revisits(arguments.data, crowd(arguments.keyframes))
    else:
        for sensor in "rgbd", "stereo":
            walk(f"circuit, {sensor}", film(circuit(laps=1.5), sensor, rate=3.7), 40)
            for seed in range(4):
                walk(f"corridors {seed}, {sensor}", film(corridors(seed), sensor, rate=6), 30)


if __name__ == "__main__":
    main()
