import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("rclpy")

from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosgraph_msgs.msg import Clock
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag import write_bag
from ros2_gbp_slam.formats.bag_files import open_bag
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.ros.client import run_node
from ros2_gbp_slam.ros.keyframe_session import map_T_upright
from ros2_gbp_slam.ros.messages import DEEP
from ros2_gbp_slam.ros.player import play_bag


def test_a_bag_that_starts_before_the_node_loses_nothing(tmp_path, drive, offline):
    write_bag(tmp_path / "bag", drive)
    expected, ticks, played, notes = offline(drive.events), [], [], []
    with open_bag(tmp_path / "bag") as reader:
        duration, end = reader.duration / SECOND, reader.end_time

    def progress(done, total):
        played.append((time.monotonic(), done, total))

    with (
        ThreadPoolExecutor() as pool,
        run_node({"transform_publish_period": 0}, namespace="/") as client,
    ):
        client.node.create_subscription(Clock, "/clock", ticks.append, DEEP)
        player = pool.submit(play_bag, tmp_path / "bag", 10, progress, wait=60, note=notes.append)
        client.sent = len(drive.events) - 1
        client.wait_until(player.done, "outlast the bag")
        player.result()
        client.wait_until(client.is_settled, "settle", 60)
        path = client.trajectory()

    assert notes == client.problems == []
    assert client.counts["observations"] == expected.observation_count
    np.testing.assert_allclose(path.poses[:, :3], expected.poses[:, :3], atol=0.01)
    assert played[-1][1] == played[-1][2] == len(drive.events) + drive.keyframe_count
    assert played[-1][0] - played[0][0] > 0.5 * duration / 10  # It is paced.
    times = [tick.clock.sec * SECOND + tick.clock.nanosec for tick in ticks]
    assert times == sorted(times)
    assert times[-1] == end


def test_a_foreign_bag_is_listed_and_its_unknown_types_are_named(tmp_path):
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg("int32 data", "absent_msgs/msg/Thing"))
    with Writer(tmp_path / "bag", version=9) as writer:
        connection = writer.add_connection("/thing", "absent_msgs/msg/Thing", typestore=store)
        writer.write(connection, 1, b"\0\1\0\0\7\0\0\0")
    notes = []
    with pytest.raises(InputError, match="no message that can be played"):
        play_bag(tmp_path / "bag", note=notes.append)
    assert "it has /thing (absent_msgs/msg/Thing)" in notes[0]
    assert "skipping /thing" in notes[1]


def test_a_bag_plays_to_nobody_after_the_wait(tmp_path, drive):
    write_bag(tmp_path / "bag", drive)
    notes = []
    play_bag(tmp_path / "bag", 1e6, wait=0.1, note=notes.append)
    assert notes == ["nothing subscribes to /keyframe after 0.1 s; playing all the same"]


def test_a_data_set_in_camera_axes_is_shown_upright():
    tilted = np.array([0, 0, 0, *Rotation.from_euler("x", 10, degrees=True).as_quat()])
    upright_T_map = se3.inverse(map_T_upright(tilted))
    forward, down = se3.transform_points(upright_T_map, np.array([[0.0, 0, 1], [0, 1, 0]]))
    np.testing.assert_allclose([forward, down], [[1, 0, 0], [0, 0, -1]], atol=1e-12)
