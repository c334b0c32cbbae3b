import numpy as np
import pytest
from matplotlib.figure import Figure

from ros2_gbp_slam.cli import plots
from ros2_gbp_slam.cli.map_view import MapView
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.drive import simulate_drive


@pytest.mark.parametrize("turn", [(0, 0, 0), (np.pi / 2, 0, 0), (np.pi, 0, 0), (0, np.pi / 2, 0)])
def test_a_left_hand_circuit_is_drawn_anticlockwise_whichever_axis_is_up(turn):
    world = se3.exp(np.array([0, 0, 0, *turn]))
    poses = se3.compose(world, simulate_drive(100, laps=1).ground_truth.poses)
    axes = Figure().subplots()
    MapView(axes, poses).path(poses[:, :3], "Estimate", plots.ESTIMATE)
    x, y = axes.lines[0].get_data()
    y = -y if axes.yaxis_inverted() else y
    assert np.ptp(x) > np.ptp(y)
    assert (
        x * np.roll(y, -1) - y * np.roll(x, -1)
    ).sum() / 2 > 500  # Signed area; a circle's is 796.
