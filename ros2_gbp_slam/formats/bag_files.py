"""ROS 2 bags as files, whatever their topics: mcap or sqlite3, whole, split or compressed."""

import array
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rosbags import interfaces
from rosbags.interfaces import Connection
from rosbags.rosbag2 import Reader, StoragePlugin, Writer
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_folder
from ros2_gbp_slam.formats.messages import Encoder
from ros2_gbp_slam.formats.recording import OnReject
from ros2_gbp_slam.formats.trajectory import SECOND

STORAGES = {"mcap": StoragePlugin.MCAP, "sqlite3": StoragePlugin.SQLITE3}
_ADVICE = {  # For files that cannot be opened themselves.
    ".bag": "it is a ROS 1 bag; `rosbags-convert --src FILE --dst FOLDER` makes a ROS 2 bag of it",
    ".zstd": "it is one compressed part of a bag; give the bag's folder instead",
}
_MOST_LISTED = 60  # topics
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


class Entry(NamedTuple):
    """A message to write."""

    time: int
    topic: str
    message: Any
    latched: bool = False


class _AnyQos:
    """rosbags skips a topic whose QoS differs between metadata.yaml and the storage file.

    In bags that rosbag2 has converted or indexed again, it does.
    """

    def __eq__(self, _: object) -> bool:
        return True


def is_bag(path: Path) -> bool:
    """Whether `path` looks like a bag's folder or one of its storage files."""
    if not path.is_dir():
        return path.name == "metadata.yaml" or path.suffix in (".mcap", ".db3", *_ADVICE)
    return any(f.name == "metadata.yaml" or f.suffix in (".mcap", ".db3") for f in path.iterdir())


@contextmanager
def open_bag(path: Path) -> Iterator[Reader]:
    """Open a bag's folder, or one of its storage files."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_file() and path.suffix in _ADVICE:
        raise InputError(f"{path}: {_ADVICE[path.suffix]}")
    if path.is_dir() and not is_bag(path):
        raise InputError(f"{path} is no bag: it holds no .mcap or .db3 file")
    if path.is_dir() and not (path / "metadata.yaml").exists():
        raise InputError(
            f"{path}: it has no metadata.yaml; run `ros2 bag reindex` on it, "
            "or give the .mcap or .db3 file instead"
        )
    with _naming_damage(path):
        reader = Reader(path.parent if path.name == "metadata.yaml" else path)
        reader.open()
    with closing(reader):
        yield reader


def topic_types(reader: Reader) -> dict[str, str]:
    """Of the topics that hold messages."""
    return {each.topic: each.msgtype for each in reader.connections if each.msgcount}


def describe_topics(reader: Reader) -> str:
    """A list for someone whose bag cannot be used."""
    lines = [f"{topic} ({kind})" for topic, kind in sorted(topic_types(reader).items())]
    more = f" and {len(lines) - _MOST_LISTED:,} more" if len(lines) > _MOST_LISTED else ""
    return ", ".join(lines[:_MOST_LISTED]) + more or "no messages"


def raw_messages(
    reader: Reader, connections: list[Connection]
) -> Iterator[tuple[Connection, int, bytes]]:
    """The connection, time in nanoseconds and bytes of each message on `connections`."""
    any_qos: Any = _AnyQos()
    by_id = {each.id: each for each in connections}
    tolerant = [each._replace(ext=any_qos) for each in connections]
    missing = sum(each.msgcount for each in connections)
    with _naming_damage(reader.path):
        for connection, time, data in reader.messages(tolerant) if connections else ():
            missing -= 1
            yield by_id[connection.id], time, data
    if missing > 0:
        raise InputError(f"{reader.path}: it is damaged: it lacks {missing:,} of its messages")


def messages(
    reader: Reader, topics: Collection[str], on_reject: OnReject
) -> Iterator[tuple[str, int, Any]]:
    """Each message's topic, time and fields. A bag that is damaged ends there."""
    types = topic_types(reader)
    wanted = [
        c for c in reader.connections if c.topic in topics and c.msgtype == types.get(c.topic)
    ]
    stored = raw_messages(reader, wanted)
    while True:
        try:
            connection, time, data = next(stored)
        except StopIteration:
            return
        except InputError as error:
            on_reject(error)
            return
        try:
            message = _typestore().deserialize_cdr(data, connection.msgtype)
        except SerdeError as error:
            on_reject(blamed(reader, connection.topic, time, error))
        else:
            yield connection.topic, time, message


def blamed(reader: Reader, topic: str, time: int, error: Exception) -> InputError:
    """The same error, naming the message that caused it."""
    return InputError(f"{reader.path}: {topic} at {time / SECOND:.3f} s: {error}")


def write_entries(path: Path, entries: Iterable[Entry], storage: str) -> None:
    """Write a new bag, whole or not at all."""
    if storage not in STORAGES:
        raise InputError(f"the storage must be {' or '.join(STORAGES)}, not {storage!r}")
    store = _typestore()
    connections: dict[str, Connection] = {}
    with (
        atomic_folder(path) as staged,
        Writer(staged, version=8, storage_plugin=STORAGES[storage]) as writer,
    ):
        for time, topic, message, latched in entries:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, kind, typestore=store, offered_qos_profiles=[_LATCHED] * latched
                )
            writer.write(connections[topic], time, store.serialize_cdr(message, kind))


def _make_message(type_name: str, /, **fields: Any) -> Any:
    arrays = {name: np.asarray(v) for name, v in fields.items() if isinstance(v, array.array)}
    return _typestore().types[type_name](**fields | arrays)


BAG_ENCODER = Encoder(_make_message)


@cache
def _typestore() -> Typestore:
    return get_typestore(Stores.ROS2_JAZZY)  # Our messages are the same in every distribution.


@contextmanager
def _naming_damage(path: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each storage and codec underneath has errors of its own.
        cause = f"not a readable ROS 2 bag, perhaps damaged or cut short: {error}"
        raise InputError(f"{path}: {cause}") from error
