"""ROS 2 bags of the node's input topics, in mcap or sqlite3. Needs no ROS."""

import array
import math
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import interfaces
from rosbags.interfaces import Connection
from rosbags.rosbag2 import Reader, StoragePlugin, Writer
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_folder
from ros2_gbp_slam.formats.messages import (
    TOPICS,
    Encoder,
    Topic,
    decode_pose,
    decode_stamp,
)
from ros2_gbp_slam.formats.recording import OnReject, Recording, Trajectory, refuse
from ros2_gbp_slam.formats.sequencer import QueueSettings, Sequencer
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Event, Keyframe, Observations

STORAGES = {"mcap": StoragePlugin.MCAP, "sqlite3": StoragePlugin.SQLITE3}

# A true pose has what a keyframe has, and gets the same checks.
GROUND_TRUTH = Topic(
    "ground_truth",
    "geometry_msgs/msg/PoseStamped",
    lambda message: Keyframe(decode_stamp(message.header), decode_pose(message.pose)),
)

_TRUTH_MARGIN = SECOND // 20  # Truth further from the keyframes would only lengthen the bag.
_LATCHED = interfaces.Qos(
    history=interfaces.QosHistory.KEEP_LAST,
    depth=1,
    reliability=interfaces.QosReliability.RELIABLE,
    durability=interfaces.QosDurability.TRANSIENT_LOCAL,
    deadline=interfaces.QosTime(0, 0),
    lifespan=interfaces.QosTime(0, 0),
    liveliness=interfaces.QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=interfaces.QosTime(0, 0),
    avoid_ros_namespace_conventions=False,
)


def is_bag(path: Path) -> bool:
    """Whether `path` looks like a bag's folder or one of its storage files."""
    files = path.iterdir() if path.is_dir() else [path]
    return any(file.name == "metadata.yaml" or file.suffix in (".mcap", ".db3") for file in files)


def read_bag(path: Path | str, on_reject: OnReject | None = None) -> Recording:
    """Read a bag lazily, in the order in which the node would use its messages.

    A bad message goes to `on_reject` and is skipped; without `on_reject` it raises InputError.
    """
    path, on_reject = Path(path), on_reject or refuse
    with open_bag(path) as reader:
        topics = find_topics(path, reader)
        counts = {topic: reader.topics[name].msgcount for name, topic in topics.items()}
    if TOPICS[Observations] in counts and TOPICS[Camera] not in counts:
        raise InputError(f"{path}: it has landmarks, but no camera_info in their namespace")
    truth = {name: topic for name, topic in topics.items() if topic is GROUND_TRUTH}
    inputs = {name: topic for name, topic in topics.items() if topic is not GROUND_TRUTH}
    return Recording(
        _sequence(path, _decode(path, inputs, on_reject), on_reject),
        counts[TOPICS[Keyframe]],
        _trajectory(_decode(path, truth, on_reject)) if truth else None,
    )


def write_bag(path: Path | str, recording: Recording, storage: str = "mcap") -> None:
    """Write a new bag, whole or not at all, that plays at the pace of the keyframes' stamps."""
    if storage not in STORAGES:
        raise InputError(f"the storage must be {' or '.join(STORAGES)}, not {storage!r}")
    store = _typestore()
    connections: dict[Topic, Connection] = {}
    with (
        atomic_folder(Path(path)) as staged,
        Writer(staged, version=8, storage_plugin=STORAGES[storage]) as writer,
    ):
        for time, topic, message in _encode(recording):
            if topic not in connections:
                offered = [_LATCHED] if topic is TOPICS[Camera] else []
                connections[topic] = writer.add_connection(
                    f"/{topic.name}", topic.type_name, typestore=store, offered_qos_profiles=offered
                )
            writer.write(connections[topic], time, store.serialize_cdr(message, topic.type_name))


def _make_message(type_name: str, /, **fields: Any) -> Any:
    arrays = {name: np.asarray(v) for name, v in fields.items() if isinstance(v, array.array)}
    return _typestore().types[type_name](**fields | arrays)


BAG_ENCODER = Encoder(_make_message)


@contextmanager
def open_bag(path: Path) -> Iterator[Reader]:
    """Open a bag's folder, or one of its storage files."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir() and not (path / "metadata.yaml").exists():
        raise InputError(f"{path}: it has no metadata.yaml; give the .mcap or .db3 file instead")
    with _naming_damage(path):
        reader = Reader(path)
        reader.open()
    with closing(reader):
        yield reader


def raw_messages(
    reader: Reader, connections: list[Connection]
) -> Iterator[tuple[Connection, int, bytes]]:
    """The connection, time in nanoseconds and bytes of each message on `connections`."""
    with _naming_damage(reader.path):
        yield from reader.messages(connections)


def find_topics(path: Path, reader: Reader) -> dict[str, Topic]:
    """Which of the bag's topics are ours: those in the namespace of its keyframes."""
    held = {c.topic: c.msgtype for c in reader.connections if c.msgcount}
    keyframe = TOPICS[Keyframe]
    found = [name for name in held if name.rpartition("/")[2] == keyframe.name]
    if not found:
        listing = ", ".join(f"{name} ({held[name]})" for name in sorted(held)) or "no messages"
        raise InputError(f"{path}: no keyframe topic ({keyframe.type_name}); it has {listing}")
    if len(found) > 1:
        raise InputError(f"{path}: it has keyframes of several robots: {', '.join(sorted(found))}")
    namespace = found[0].removesuffix(keyframe.name)
    ours = {namespace + topic.name: topic for topic in TOPICS.values()}
    for name, topic in ours.items():
        if held.get(name, topic.type_name) != topic.type_name:
            raise InputError(f"{path}: {name} is {held[name]}, not {topic.type_name}")
    if held.get(namespace + GROUND_TRUTH.name) == GROUND_TRUTH.type_name:
        ours[namespace + GROUND_TRUTH.name] = GROUND_TRUTH
    return {name: topic for name, topic in ours.items() if name in held}


@cache
def _typestore() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)  # Our messages are the same in every distribution.


@contextmanager
def _naming_damage(path: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each storage and codec underneath has errors of its own.
        raise InputError(f"{path}: not a readable ROS 2 bag: {error}") from error


def _decode(
    path: Path, topics: dict[str, Topic], on_reject: OnReject
) -> Iterator[tuple[int, Event]]:
    with open_bag(path) as reader:
        connections = [c for c in reader.connections if c.topic in topics]
        for connection, time, data in raw_messages(reader, connections):
            topic = topics[connection.topic]
            try:
                event = topic.decode(_typestore().deserialize_cdr(data, topic.type_name))
            except (InputError, SerdeError) as error:
                where = f"{path}: {connection.topic} at {time / SECOND:.3f} s"
                on_reject(InputError(f"{where}: {error}"))
            else:
                yield time, event


def _sequence(
    path: Path, arrivals: Iterable[tuple[int, Event]], on_reject: OnReject
) -> Iterator[Event]:
    sequencer = Sequencer(QueueSettings())
    for time, event in arrivals:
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


def _trajectory(arrivals: Iterable[tuple[int, Event]]) -> Trajectory | None:
    poses = {event.stamp: event.pose for _, event in arrivals if isinstance(event, Keyframe)}
    stamps = sorted(poses)
    return Trajectory(np.array(stamps), np.array([poses[s] for s in stamps])) if poses else None


def _encode(recording: Recording) -> Iterator[tuple[int, Topic, Any]]:
    """Each message with its time in the bag. Events' times only rise, which keeps their order."""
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
                yield time, TOPICS[type(timed)], BAG_ENCODER.event(timed, time)
            untimed.clear()
    if start is None:
        raise InputError("there is no keyframe to write")
    for stamp, pose in zip(*recording.ground_truth or (), strict=True):
        if max(start - _TRUTH_MARGIN, 0) <= stamp <= time + _TRUTH_MARGIN:
            yield int(stamp), GROUND_TRUTH, BAG_ENCODER.pose_stamped(stamp, "world", pose)
