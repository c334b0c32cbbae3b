import numpy as np
import pytest

pytest.importorskip("rclpy")

from nav_msgs.msg import Path
from rclpy.serialization import deserialize_message
from visualization_msgs.msg import Marker, MarkerArray

from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.ros.serialised import serialised_markers, serialised_path


@pytest.mark.parametrize("count", [0, 1, 4])
@pytest.mark.parametrize("frame", ["", "m", "map", "odom", "karte/ü", "robot/map", "robot_12/map"])
def test_ros_reads_the_path_that_we_serialise(frame, count):
    header, stamps = (
        ENCODER.header(7_000_000_123, frame),
        1_700_000_000_999_999_998 + np.arange(count),
    )
    poses = np.random.default_rng(0).normal(size=(count, 7))
    expected = [ENCODER.pose_stamped(t, frame, pose) for t, pose in zip(stamps, poses, strict=True)]
    read = deserialize_message(serialised_path(header, stamps, poses), Path)
    assert read == Path(header=header, poses=expected)


@pytest.mark.parametrize("name", ["", "loops", "keyframes"])
def test_ros_reads_the_markers_that_we_serialise(name):
    points = [np.random.default_rng(0).normal(size=(count, 3)) for count in (3, 0, 2)]
    read = deserialize_message(
        serialised_markers([(Marker(ns=name, text=name), each) for each in points]), MarkerArray
    )
    listed = [[ENCODER.geometry("Point", point) for point in each] for each in points]
    assert read.markers == [Marker(ns=name, text=name, points=each) for each in listed]
