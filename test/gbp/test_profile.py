from dataclasses import replace

import numpy as np
import pytest
import reference

from ros2_gbp_slam import InputError
from ros2_gbp_slam.gbp.profile import KEYFRAME_BYTES, LANDMARK_BYTES, profile_tiles
from ros2_gbp_slam.graph.factors import Sensor


@pytest.mark.parametrize("tiles", [1, 7, 100])
def test_a_problem_is_spread_over_about_as_many_tiles_as_asked(tiles):
    start, truth = reference.problem(Sensor.STEREO, 0, 12, 300)
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 11)]))
    profile = profile_tiles(start, tiles)
    assert 0.85 * tiles <= len(profile.factors) <= tiles
    assert profile.factors.sum() == len(start.keyframes) + 1
    assert profile.used_bytes.max() <= profile.tile_bytes
    assert profile.exchanged_bytes.any() == (tiles > 1)
    assert profile.seconds.shape == (len(profile.factors), 4) and 0 < profile.load_balance <= 1


def test_with_a_tile_for_each_observation_every_further_copy_is_exchanged():
    start = reference.problem(Sensor.STEREO)[0]
    profile, count = profile_tiles(start, 1216), len(start.keyframes)
    assert list(profile.factors) == [1] * count
    further = count - len(start.points), count - len(start.poses)
    assert profile.exchanged_bytes.sum() == np.dot(further, (LANDMARK_BYTES, KEYFRAME_BYTES))


def test_a_map_too_wide_for_one_tile_is_refused():
    start = reference.problem(Sensor.STEREO)[0]
    start.poses[4, 0] += 1e6
    start.points[start.landmarks[start.keyframes == 4], 0] += 1e6
    with pytest.raises(InputError, match="too wide"):
        profile_tiles(start, 1)
