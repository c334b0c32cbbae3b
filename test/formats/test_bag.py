import dataclasses

import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag import read_bag, write_bag
from ros2_gbp_slam.formats.bag_files import BAG_ENCODER, is_bag, open_bag
from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.formats.recording import Recording
from ros2_gbp_slam.geometry.se3 import IDENTITY
from ros2_gbp_slam.graph.events import Keyframe, Loop
from ros2_gbp_slam.simulation.drive import simulate_drive

DRIVE = simulate_drive(30, features=20, step_covariance=True)
CAMERA, FIRST, FIRST_SEEN, SECOND, SECOND_SEEN = DRIVE.events[:5]
STORE = get_typestore(Stores.ROS2_HUMBLE)


def assert_same_events(events, expected):
    for event, wanted in zip(events, expected, strict=True):
        assert type(event) is type(wanted)
        for name, value in vars(wanted).items():
            if value is None or isinstance(value, int):
                assert getattr(event, name) == value
            else:
                np.testing.assert_allclose(getattr(event, name), value, rtol=0, atol=1e-12)


def row(event, namespace="/"):
    topic = TOPICS[type(event)]
    return namespace + topic.name, topic.type_name, BAG_ENCODER.event(event)


def record(path, rows):
    """Write messages in the order of their arrival, as a recorder would."""
    with Writer(path, version=9) as writer:
        kinds = {name: kind for name, kind, _ in rows}
        opened = {name: writer.add_connection(name, kinds[name], typestore=STORE) for name in kinds}
        for time, (name, kind, message) in enumerate(rows):
            data = message if isinstance(message, bytes) else STORE.serialize_cdr(message, kind)
            writer.write(opened[name], 10**9 + time * 10**6, data)
    return path


@pytest.mark.parametrize(("storage", "suffix"), [("mcap", "mcap"), ("sqlite3", "db3")])
def test_a_drive_survives_a_bag(tmp_path, storage, suffix):
    write_bag(tmp_path / "drive", DRIVE, storage)
    assert any(isinstance(event, Loop) for event in DRIVE.events)
    for path in (tmp_path / "drive", tmp_path / "drive" / f"drive.{suffix}"):
        assert is_bag(path)
        recording = read_bag(path)
        assert_same_events(recording.events, DRIVE.events)
        assert recording.keyframe_count == 30
        np.testing.assert_array_equal(recording.ground_truth.stamps, DRIVE.ground_truth.stamps)
        np.testing.assert_allclose(recording.ground_truth.poses, DRIVE.ground_truth.poses)
    assert not is_bag(tmp_path)


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_a_bag_plays_in_time_order_and_lasts_as_long_as_its_keyframes(tmp_path, storage):
    drive = simulate_drive(400, laps=0.9)  # Several chunks of an mcap file.
    part = Recording([drive.events[0], *drive.events[21:-20]], None, drive.ground_truth)
    write_bag(tmp_path / "part", part, storage)
    with open_bag(tmp_path / "part") as reader:
        times = [time for _, time, _ in reader.messages()]
    assert times == sorted(times)
    stamps = read_bag(tmp_path / "part").ground_truth.stamps
    assert stamps.tolist() == drive.ground_truth.stamps[10:-10].tolist()


def test_a_recorded_bag_is_put_in_order_whatever_its_namespace(tmp_path):
    loop = Loop(FIRST.stamp, SECOND.stamp, IDENTITY, np.eye(6))
    arrivals = [loop, FIRST_SEEN, FIRST, SECOND, CAMERA, CAMERA, SECOND_SEEN]
    other = row(dataclasses.replace(CAMERA, fx=1.0), "/other_camera/")
    bag = record(tmp_path / "bag", [other, *(row(event, "/robot/") for event in arrivals)])
    assert_same_events(read_bag(bag).events, [*DRIVE.events[:5], loop])


def test_bad_messages_are_reported_and_skipped(tmp_path):
    name, kind, zero = row(Keyframe(5, IDENTITY))
    zero.pose.pose.orientation.w = 0.0
    good = [row(event) for event in DRIVE.events[:5]]
    bad = [(name, kind, zero), (name, kind, b"\0\1\0\0cut"), (name, kind, b"")]
    bag = record(tmp_path / "bag", [*good[:3], *bad, *good[3:]])
    errors = []
    assert_same_events(read_bag(bag, errors.append).events, DRIVE.events[:5])
    assert len(errors) == 3
    assert "/keyframe at 1.003 s" in str(errors[0])
    assert "quaternion" in str(errors[0])
    with pytest.raises(InputError, match="quaternion"):
        list(read_bag(bag).events)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([("/odom", *row(FIRST)[1:])], r"no keyframe topic .* it has /odom \(nav_msgs/msg/Odom"),
        ([], "it has no messages"),
        ([row(FIRST), row(FIRST_SEEN)], "no camera_info"),
        ([row(FIRST), row(FIRST_SEEN), (*row(CAMERA)[:2], b"cut")], "no valid camera_info"),
        ([row(FIRST, "/a/"), row(FIRST, "/b/")], "several robots: /a/keyframe, /b/keyframe"),
        ([row(FIRST), ("/landmarks", *row(FIRST)[1:])], "/landmarks is nav_msgs/msg/Odometry"),
    ],
)
def test_a_bag_that_cannot_be_used_says_why(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        list(read_bag(record(tmp_path / "bag", rows), lambda _: None).events)


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_a_truncated_bag_is_named(tmp_path, storage):
    write_bag(tmp_path / "cut", DRIVE, storage)
    (file,) = (tmp_path / "cut").glob("cut.*")
    file.write_bytes(file.read_bytes()[:20_000])
    with pytest.raises(InputError, match="cut: not a readable ROS 2 bag"):
        list(read_bag(tmp_path / "cut").events)


def test_a_failed_write_leaves_nothing(tmp_path):
    too_late = Keyframe(2**62, IDENTITY)
    with pytest.raises(InputError, match="does not fit a ROS message"):
        write_bag(tmp_path / "bag", Recording([*DRIVE.events, too_late]))
    assert list(tmp_path.iterdir()) == []
