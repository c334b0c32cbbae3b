import numpy as np
import pytest

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.graph.events import MOST_OBSERVATIONS, Keyframe, Loop, Observations, stamp_text

POSE = [1, 2, 3, 0, 0, 0, 2]
GOOD = {
    Keyframe: {"stamp": 5, "pose": POSE},
    Observations: {"stamp": 5, "ids": [7, 2**32 - 1], "pixels": [[1, 2], [3, 4]]},
    Loop: {"from_stamp": 5, "to_stamp": 6, "pose": POSE, "covariance": np.eye(6)},
}


@pytest.mark.parametrize(
    ("kind", "fault", "cause"),
    [
        (Keyframe, {"stamp": -1}, "non-negative"),
        (Keyframe, {"stamp": 1.5}, "whole"),
        (Keyframe, {"stamp": 2**63}, "nanoseconds"),
        (Keyframe, {"pose": [0] * 7}, "zero quaternion"),
        (Keyframe, {"pose": [np.nan] * 7}, "pose holds NaN"),
        (Keyframe, {"pose": np.eye(4)}, r"shape \(4, 4\), not \(7,\)"),
        (Keyframe, {"pose": [1e13, 0, 0, 0, 0, 0, 1]}, "the limit is"),
        (Keyframe, {"pose": "here"}, "not an array of numbers"),
        (Keyframe, {"step_covariance": np.zeros((6, 6))}, "variance of zero"),
        (Observations, {"ids": [1, -1]}, "whole numbers"),
        (Observations, {"ids": [1, 1.5]}, "whole numbers"),
        (Observations, {"ids": [1, 2**32]}, "the limit is"),
        (Observations, {"ids": [1, 10**400]}, "ids is not an array of numbers"),
        (Observations, {"ids": [1, [2, 3]]}, "ids is not an array of numbers"),
        (Observations, {"ids": np.arange(MOST_OBSERVATIONS + 1)}, "at once"),
        (Observations, {"ids": []}, "pixels has shape"),
        (Observations, {"pixels": None}, "pixels has shape"),
        (Observations, {"pixels": []}, "pixels has shape"),
        (Observations, {"depth": [1]}, "depth has shape"),
        (Observations, {"depth": [1, -2]}, "depth is negative"),
        (Observations, {"right_u": [1, np.inf]}, "right_u holds infinity"),
        (Observations, {"sigma": [1, 0]}, "a sigma is 0"),
        (Observations, {"points": np.ones((2, 2))}, "points has shape"),
        (Loop, {"to_stamp": 5}, "to itself"),
        (Loop, {"covariance": np.ones((6, 6))}, "not positive definite"),
        (Loop, {"covariance": np.eye(6) + 0.1 * np.eye(6, k=1)}, "not symmetric"),
    ],
)
def test_a_bad_event_is_refused_with_its_cause(kind, fault, cause):
    with pytest.raises(InputError, match=cause):
        kind(**GOOD[kind] | fault)


def test_events_keep_clean_private_copies():
    pose, covariance = np.array(POSE, float), np.diag([1e6] * 3 + [1e-12] * 3)
    keyframe = Keyframe(np.uint64(5), pose, covariance)
    assert pose[6] == 2
    pose[:] = covariance[:] = 0
    assert list(keyframe.pose) == [1, 2, 3, 0, 0, 0, 1] and keyframe.step_covariance[0, 0] == 1e6
    assert type(keyframe.stamp) is int
    assert Observations(**GOOD[Observations]).ids.tolist() == [7, 2**32 - 1]


def test_a_keyframe_may_see_nothing():
    nothing = Observations(5, [], [], depth=[])
    assert nothing.pixels.shape == (0, 2) and nothing.depth.shape == (0,)


def test_stamps_are_written_exactly():
    assert stamp_text(1_700_000_000_000_000_001) == "1700000000.000000001"
