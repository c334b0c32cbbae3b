from dataclasses import replace

import pytest

from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import room
from ros2_gbp_slam.visual_slam import VisualSlam


@pytest.mark.parametrize("sensor", ["rgbd", "stereo"])
def test_every_frame_gets_an_accurate_pose(sensor):
    sequence = film(replace(room(), seconds=3.0), sensor, (320, 240), rate=15)
    slam = VisualSlam(sequence.rig)
    for frame in sequence.frames:
        slam.track(frame)
    slam.finish()
    trajectory = Trajectory(*slam.trajectory())
    assert len(trajectory.stamps) == sequence.frame_count
    assert measure_accuracy(trajectory, sequence.ground_truth).ate < 0.02
