from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.rosbag2 import CompressionFormat, CompressionMode, Writer
from rosbags.typesys import Stores, get_typestore

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag_files import Entry, messages, open_bag, topic_types, write_entries
from ros2_gbp_slam.formats.camera_topics import find_aids, find_camera_topics
from ros2_gbp_slam.formats.image_bag import read_image_bag
from ros2_gbp_slam.formats.image_bag_writer import write_image_bag
from ros2_gbp_slam.formats.recording import refuse
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.robot import film_robot
from ros2_gbp_slam.simulation.stages import ring

UP, TURN = np.array([0, -0.8, 0.6]), np.array([0.1, -0.2, 0.3])
WHEELS = film_robot(replace(ring(), seconds=1.2), size=(96, 72), rate=5)
ROBOT = replace(WHEELS, aids=lambda stamp: replace(WHEELS.aids(stamp), up=UP, turn_rate=TURN))


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    path = tmp_path_factory.mktemp("robot") / "bag"
    write_image_bag(path, ROBOT)
    with open_bag(path) as reader:
        return [
            Entry(time, topic, m)
            for topic, time, m in messages(reader, topic_types(reader), refuse)
        ]


def assert_is_the_robot(read, stamps=ROBOT.stamps):
    np.testing.assert_allclose(read.base_T_camera, ROBOT.base_T_camera, atol=1e-9)
    found = []
    for frame in read.frames:
        aids = read.aids(frame.stamp)
        error = se3.between(aids.odometry, ROBOT.aids(frame.stamp).odometry)
        np.testing.assert_allclose(error[:6], 0, atol=1e-9)
        np.testing.assert_allclose([aids.up, aids.turn_rate], [UP, TURN], atol=1e-9)
        assert (frame.depth == ROBOT.frames[ROBOT.stamps.tolist().index(frame.stamp)].depth).all()
        found.append(frame.stamp)
    assert found == stamps.tolist()


@pytest.mark.parametrize(("storage", "compressed"), [("mcap", False), ("sqlite3", True)])
def test_a_robot_survives_a_bag(tmp_path, storage, compressed):
    write_image_bag(tmp_path / "bag", ROBOT, storage, compressed)
    read = read_image_bag(tmp_path / "bag")
    assert_is_the_robot(read)
    assert read.ground_truth.stamps.tolist() == ROBOT.stamps.tolist()


def test_odometry_may_come_from_tf_alone_and_later_than_its_image(tmp_path, entries):
    delays = {"/tf": 10**8, "/tf_static": 10**9}
    late = [each._replace(time=each.time + delays.get(each.topic, 0)) for each in entries]
    kept = sorted((each for each in late if each.topic != "/odom"), key=lambda each: each.time)
    write_entries(tmp_path / "bag", kept, "mcap")
    assert_is_the_robot(read_image_bag(tmp_path / "bag"))


@pytest.mark.parametrize("mode", [CompressionMode.FILE, CompressionMode.MESSAGE])
def test_a_compressed_bag_whose_metadata_states_another_qos(tmp_path, entries, mode):
    store, writer = get_typestore(Stores.ROS2_HUMBLE), Writer(tmp_path / "bag", version=8)
    writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        kinds = {each.topic: each.message.__msgtype__ for each in entries}
        opened = {name: writer.add_connection(name, kinds[name], typestore=store) for name in kinds}
        for time, topic, message, _ in entries:
            writer.write(opened[topic], time, store.serialize_cdr(message, kinds[topic]))
    metadata = tmp_path / "bag/metadata.yaml"
    times = ", ".join(
        f"{name}: {{sec: 0, nsec: 0}}"
        for name in ("deadline", "lifespan", "liveliness_lease_duration")
    )
    qos = (
        f"'[{{history: 1, depth: 9, reliability: 1, durability: 2, liveliness: 1, {times}, "
        "avoid_ros_namespace_conventions: false}]'"
    )
    assert "profiles: ''" in metadata.read_text()
    metadata.write_text(metadata.read_text().replace("profiles: ''", f"profiles: {qos}"))
    assert_is_the_robot(read_image_bag(tmp_path / "bag"))


def test_a_hole_in_a_bag_or_a_missing_end_is_named(tmp_path, entries):
    write_entries(tmp_path / "bag", entries, "mcap")
    (file,), errors = (tmp_path / "bag").glob("*.mcap"), []
    whole = bytearray(file.read_bytes())
    third = len(whole) // 3
    file.write_bytes(whole[:third] + bytes(third) + whole[2 * third :])
    assert 0 < len(list(read_image_bag(file, errors.append).frames)) < len(ROBOT.stamps)
    assert any("damaged" in str(error) for error in errors)
    file.write_bytes(whole[:third])
    with pytest.raises(InputError, match="cut short"):
        read_image_bag(file, errors.append)


def test_bad_messages_cost_only_themselves(tmp_path, entries):
    def damaged(entry):
        if entry.time == ROBOT.stamps[0] and entry.topic.endswith("camera_info"):
            return replace(entry.message, k=np.zeros(9), p=np.zeros(12))
        if entry.time == ROBOT.stamps[2] and entry.topic == "/depth/image":
            return replace(entry.message, data=entry.message.data[:100])
        return entry.message

    write_entries(tmp_path / "bag", [e._replace(message=damaged(e)) for e in entries], "mcap")
    errors = []
    assert_is_the_robot(read_image_bag(tmp_path / "bag", errors.append), np.delete(ROBOT.stamps, 2))
    (error,) = errors
    assert "depth image at 1.400000000: the buffer is too short" in str(error)


@pytest.mark.parametrize(
    ("without", "topics", "cause"),
    [
        ("image", {}, r"no colour or grey images.* it has .*/odom \(nav_msgs/msg/Odometry\)"),
        ("depth", {}, "no depth or right image"),
        ("camera_info", {}, "no camera_info"),
        ("-", {"rgb/image": "/typo"}, "the topics that do: /depth/image, /rgb/image"),
        ("-", {"colour": "/rgb/image"}, "no input 'colour'"),
    ],
)
def test_a_bag_that_cannot_be_used_lists_what_it_has(tmp_path, entries, without, topics, cause):
    write_entries(tmp_path / "bag", [e for e in entries if without not in e.topic], "sqlite3")
    with pytest.raises(InputError, match=cause):
        read_image_bag(tmp_path / "bag", topics=topics)


def driver(prefix, text):
    """Each line: a topic, its frame, and its encoding unless it is a calibration."""
    firsts = {}
    for topic, frame, *encoding in map(str.split, text.strip().splitlines()):
        fields = (
            {"format" if "compressed" in topic else "encoding": encoding[0]}
            if encoding
            else {"binning_x": 0}
        )
        firsts[prefix + topic] = SimpleNamespace(header=SimpleNamespace(frame_id=frame), **fields)
    return firsts


REALSENSE = """
    color/image_raw color rgb8
    color/image_raw/compressed color rgb8;jpeg
    color/camera_info color
    depth/image_rect_raw depth 16UC1
    depth/camera_info depth
"""
INFRARED = """infra1/image_rect_raw infra1 mono8
    infra2/image_rect_raw infra2 mono8
    infra1/camera_info infra1
    infra2/camera_info infra1
"""
ALIGNED = """aligned_depth_to_color/image_raw/compressedDepth color 16UC1;compressedDepth
    aligned_depth_to_color/image_raw/compressed color 16UC1;jpeg
"""
ZED = """
    rgb/image_rect_color left bgra8
    rgb_raw/image_raw_color left bgra8
    rgb_gray/image_rect_gray left mono8
    left/image_rect_color left bgra8
    right/image_rect_color right bgra8
    confidence/confidence_map left 32FC1
    depth/depth_registered left 32FC1
    rgb/camera_info left
    rgb_raw/camera_info left
    left/camera_info left
    right/camera_info right
"""
OAK = "rgb/image_raw rgb bgr8\n rgb/camera_info rgb\n stereo/image_raw rgb 16UC1"
GAZEBO = "image link rgb8\n depth_image link 32FC1\n camera_info link"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (REALSENSE, "color/image_raw depth/image_rect_raw color/camera_info"),
        (
            REALSENSE + INFRARED,
            "infra1/image_rect_raw infra2/image_rect_raw infra1/camera_info infra2/camera_info",
        ),
        (
            REALSENSE + INFRARED + ALIGNED,
            "color/image_raw aligned_depth_to_color/image_raw/compressedDepth color/camera_info",
        ),
        (ZED, "left/image_rect_color depth/depth_registered left/camera_info"),
        (OAK, "rgb/image_raw stereo/image_raw rgb/camera_info"),
        (GAZEBO, "image depth_image camera_info"),
    ],
    ids=range(6),
)
def test_each_drivers_topics_are_found(text, expected):
    found = find_camera_topics(driver("/robot/camera/", text), {})
    assert list(found.values()) == [f"/robot/camera/{name}" for name in expected.split()]


def test_between_two_cameras_the_user_chooses():
    firsts = driver("/a/", GAZEBO) | driver("/b/", GAZEBO)
    with pytest.raises(InputError, match="--topic rgb/image=/a/image or --topic rgb/image=/b/im"):
        find_camera_topics(firsts, {})
    assert find_camera_topics(firsts, {"rgb/image": "/b/image"})["depth/image"] == "/b/depth_image"


def test_only_the_wheels_count_as_odometry():
    kinds = dict.fromkeys(
        ["/ground_truth/odom", "/zed/odom", "/base/odom"], "nav_msgs/msg/Odometry"
    )
    assert find_aids(kinds, "odom") == ["/base/odom"]
