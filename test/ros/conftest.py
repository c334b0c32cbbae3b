import gc
import os
from importlib.util import find_spec

import pytest

from ros2_gbp_slam.ros.context import keep_to_localhost

keep_to_localhost()  # Before any test imports rclpy, and with or without scripts/isolated.
os.environ["ROS_DOMAIN_ID"] = str(50 + os.getpid() % 50)  # Away from a robot on this machine.


@pytest.fixture(autouse=True)
def _impatient(monkeypatch, _compiled):
    """The kernel cache is full, so a node that is slow to answer has failed."""
    if find_spec("rclpy"):
        monkeypatch.setattr("ros2_gbp_slam.ros.client.PATIENCE", 60.0)
        monkeypatch.setattr("ros2_gbp_slam.ros.diagnostics.PERIOD", 0.0)


@pytest.fixture(autouse=True)
def _own_ros_home(monkeypatch, tmp_path):
    """Maps without a name are saved there."""
    monkeypatch.setenv("ROS_HOME", str(tmp_path / "ros"))


@pytest.fixture(autouse=True)
def _free_ports():
    """An ended node keeps its DDS ports until it is collected, and discovery tries only 32."""
    gc.collect()


@pytest.fixture(scope="session")
def _compiled():
    if find_spec("rclpy"):
        from ros2_gbp_slam.ros.warmup import compile_camera_kernels
        from ros2_gbp_slam.slam import compile_kernels

        compile_kernels()
        compile_camera_kernels()


@pytest.fixture(scope="session")
def drive():
    from ros2_gbp_slam.simulation.drive import simulate_drive

    return simulate_drive(60, features=60)


@pytest.fixture(scope="session")
def offline():
    """Runs events through `Slam` in this process."""
    from ros2_gbp_slam.cli.replay import Replay
    from ros2_gbp_slam.config import Config

    def run(events):
        replay = Replay(Config(), [])
        replay.feed(events)
        assert replay.rejected == []
        return replay.slam.snapshot()

    return run
