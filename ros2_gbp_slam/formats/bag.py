"""Bags of an outside front end's keyframes, landmarks and loops, and any bag's ground truth."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from rosbags.rosbag2 import Reader

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag_files import (
    BAG_ENCODER,
    Entry,
    blamed,
    describe_topics,
    messages,
    open_bag,
    topic_types,
    write_entries,
)
from ros2_gbp_slam.formats.messages import TOPICS, Topic, decode_pose, decode_stamp
from ros2_gbp_slam.formats.recording import OnReject, Recording, Trajectory, refuse
from ros2_gbp_slam.formats.sequencer import QueueSettings, Sequencer
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Event, Keyframe, Observations

# A true pose has what a keyframe has, and gets the same checks.
GROUND_TRUTH = Topic(
    "ground_truth",
    "geometry_msgs/msg/PoseStamped",
    lambda message: Keyframe(decode_stamp(message.header), decode_pose(message.pose)),
)

_TRUTH_MARGIN = SECOND // 20  # Truth further from the keyframes would only lengthen the bag.


def read_bag(path: Path | str, on_reject: OnReject | None = None) -> Recording:
    """Read a bag lazily, in the order in which the node would use its messages.

    A bad message goes to `on_reject` and is skipped; without `on_reject` it raises InputError.
    """
    path, on_reject = Path(path), on_reject or refuse
    with open_bag(path) as reader:
        topics = find_topics(path, reader)
        counts = {topic: reader.topics[name].msgcount for name, topic in topics.items()}
        truth = read_truth(reader, next(iter(topics)), on_reject)
    if TOPICS[Observations] in counts and TOPICS[Camera] not in counts:
        raise InputError(f"{path}: it has landmarks, but no camera_info in their namespace")
    return Recording(_sequence(path, topics, on_reject), counts[TOPICS[Keyframe]], truth)


def write_bag(path: Path | str, recording: Recording, storage: str = "mcap") -> None:
    """Write a new bag, whole or not at all, that plays at the pace of the keyframes' stamps."""
    write_entries(Path(path), _entries(recording), storage)


def keyframe_topics(reader: Reader) -> list[str]:
    return [name for name in topic_types(reader) if name.endswith(f"/{TOPICS[Keyframe].name}")]


def find_topics(path: Path, reader: Reader) -> dict[str, Topic]:
    """Which of the bag's topics are ours: those in the namespace of its keyframes."""
    held, found, keyframe = topic_types(reader), keyframe_topics(reader), TOPICS[Keyframe]
    if not found:
        listing = describe_topics(reader)
        raise InputError(f"{path}: no keyframe topic ({keyframe.type_name}); it has {listing}")
    if len(found) > 1:
        raise InputError(f"{path}: it has keyframes of several robots: {', '.join(sorted(found))}")
    namespace = found[0].removesuffix(keyframe.name)
    ours = {namespace + topic.name: topic for topic in TOPICS.values()}
    for name, topic in ours.items():
        if held.get(name, topic.type_name) != topic.type_name:
            raise InputError(f"{path}: {name} is {held[name]}, not {topic.type_name}")
    return {name: topic for name, topic in ours.items() if name in held}


def read_truth(reader: Reader, sensor_topic: str, on_reject: OnReject) -> Trajectory | None:
    """The camera's true poses, from the namespace of `sensor_topic` or the nearest above it."""
    types, found = topic_types(reader), {}
    for namespace in PurePosixPath(sensor_topic).parents:
        if types.get(name := str(namespace / GROUND_TRUTH.name)) == GROUND_TRUTH.type_name:
            found = {name: GROUND_TRUTH}
            break
    arrivals = _decode(reader, found, on_reject)
    poses = {event.stamp: event.pose for _, event in arrivals if isinstance(event, Keyframe)}
    stamps = sorted(poses)
    return Trajectory(np.array(stamps), np.array([poses[s] for s in stamps])) if poses else None


def truth_entries(truth: Trajectory | None, start: int, end: int) -> Iterator[Entry]:
    for stamp, pose in zip(*truth or (), strict=True):
        if max(start - _TRUTH_MARGIN, 0) <= stamp <= end + _TRUTH_MARGIN:
            message = BAG_ENCODER.pose_stamped(stamp, "world", pose)
            yield Entry(int(stamp), f"/{GROUND_TRUTH.name}", message)


def _decode(
    reader: Reader, topics: dict[str, Topic], on_reject: OnReject
) -> Iterator[tuple[int, Event]]:
    for name, time, message in messages(reader, topics, on_reject):
        try:
            event = topics[name].decode(message)
        except InputError as error:
            on_reject(blamed(reader, name, time, error))
        else:
            yield time, event


def _sequence(path: Path, topics: dict[str, Topic], on_reject: OnReject) -> Iterator[Event]:
    sequencer = Sequencer(QueueSettings())
    with open_bag(path) as reader:
        for time, event in _decode(reader, topics, on_reject):
            try:
                sequencer.put(event, time / SECOND)
            except InputError as error:
                on_reject(InputError(f"{path}: {error}"))
            while events := sequencer.take(time / SECOND):
                yield from events
    while events := sequencer.take(math.inf):
        yield from events
    if sequencer.needs_camera:
        raise InputError(f"{path}: it has landmarks, but no valid camera_info")


def _entries(recording: Recording) -> Iterator[Entry]:
    """Events' times only rise, which keeps their order."""
    start: int | None = None
    time = -1
    untimed: list[Event] = []  # The camera takes its time from the first keyframe.
    for event in recording.events:
        untimed.append(event)
        if isinstance(event, Keyframe):
            start = event.stamp if start is None else start
            time = max(time, event.stamp - 1)
        if start is not None:
            for timed in untimed:
                time += 1
                topic, message = f"/{TOPICS[type(timed)].name}", BAG_ENCODER.event(timed, time)
                yield Entry(time, topic, message, latched=isinstance(timed, Camera))
            untimed.clear()
    if start is None:
        raise InputError("there is no keyframe to write")
    yield from truth_entries(recording.ground_truth, start, time)
