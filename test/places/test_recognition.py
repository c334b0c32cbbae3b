import cv2
import numpy as np
import pytest

from ros2_gbp_slam.frontend.places.recognition import Places
from ros2_gbp_slam.frontend.places.view import describe
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import room

SIZE = 320, 240


def view_of(sequence, index):
    frame, rig = sequence.frames[index], sequence.rig
    camera = rig.camera.pinhole(True)
    camera = type(camera)(*camera.intrinsics, rig.baseline)
    grey = cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY)
    return describe(grey, camera, frame.depth, frame.depth_scale, frame.right)


@pytest.mark.parametrize("sensor", ["rgbd", "stereo"])
def test_a_second_lap_is_recognised_with_its_pose(sensor):
    sequence, places = film(room(laps=2), sensor, SIZE), Places()
    truth = sequence.ground_truth.poses
    for index in range(0, 360, 20):
        places.add(index, view_of(sequence, index))
    for index in range(370, 720, 50):
        best = places.recognise(view_of(sequence, index))[0]
        error = se3.between(se3.compose(truth[best.stamp], best.pose), truth[index])
        assert np.linalg.norm(error[:3]) < 0.1 and np.linalg.norm(error[3:6]) < 0.02
