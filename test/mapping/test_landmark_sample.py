import numpy as np
import pytest

from ros2_gbp_slam import Observations, Slam, simulate_drive
from ros2_gbp_slam.mapping.landmark_sample import LandmarkSample


@pytest.mark.parametrize("most", [300, 10_000])
def test_it_follows_a_map_that_grows_moves_loses_landmarks_and_is_replaced(most):
    sample = LandmarkSample()
    for keyframes in 40, 6:
        slam = Slam()
        for event in simulate_drive(keyframes, laps=0.2, features=200).events:
            slam.add(event)
            if not isinstance(event, Observations):
                continue
            slam.step()
            slam.remove_landmarks(event.ids[:3])
            snapshot = slam.snapshot()
            points = sample.of(snapshot, most)
            assert 0.95 * min(most, snapshot.landmark_count) <= len(set(points["id"])) <= most
            places = np.column_stack([points[axis] for axis in "xyz"])
            assert (places == slam.positions(points["id"]).astype(np.float32)).all()
            ranks = np.searchsorted(snapshot.landmark_ids, points["id"]) / snapshot.landmark_count
            assert np.percentile(ranks, [10, 50, 90]) == pytest.approx([0.1, 0.5, 0.9], abs=0.05)
