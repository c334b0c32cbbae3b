import numpy as np
import pytest

pytest.importorskip("rclpy")

from nav_msgs.msg import Path
from rclpy.serialization import deserialize_message

from ros2_gbp_slam.ros.map_outputs import serialised_path
from ros2_gbp_slam.ros.messages import ENCODER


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
