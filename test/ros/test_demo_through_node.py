import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("rclpy")

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.events import Loop
from ros2_gbp_slam.ros.demo import run_through_node, track_through_node
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.panels import distances_to
from ros2_gbp_slam.simulation.stages import room

LISTENERS = """
import os
from pathlib import Path
from ros2_gbp_slam.ros.context import keep_to_localhost
keep_to_localhost()
from ros2_gbp_slam.ros.messages import temporary_node
with temporary_node("probe"):
    own = {os.readlink(fd) for fd in Path("/proc/self/fd").iterdir() if fd.exists()}
    for row in Path("/proc/net/udp").read_text().splitlines()[1:]:
        if f"socket:[{row.split()[9]}]" in own:
            print(row.split()[1])
"""


def test_the_demo_shows_the_map_before_and_after_its_loop(drive, offline):
    counted = []
    result = run_through_node(drive, lambda *done_of_total: counted.append(done_of_total))
    before = offline([event for event in drive.events if not isinstance(event, Loop)])
    after = offline(drive.events)
    assert np.abs(before.poses - after.poses).max() > 0.03
    np.testing.assert_allclose(result.before[:, :3], before.poses[:, :3], atol=0.01)
    np.testing.assert_allclose(result.after[:, :3], after.poses[:, :3], atol=0.01)
    assert result.points.shape == after.points.shape
    assert counted[-1] == (drive.keyframe_count, drive.keyframe_count)


def test_the_demo_tours_a_room_from_images():
    stage, notes = room(laps=0.15), []
    sequence = film(stage, size=(320, 240), rate=15)
    tour = track_through_node(sequence, note=notes.append)
    stamps, truth = sequence.ground_truth
    expected = se3.between(truth[0], truth[np.searchsorted(stamps, tour.final.stamps)])
    assert len(expected) > 3
    for poses in tour.live.poses, tour.final.poses:
        np.testing.assert_allclose(poses[:, :3], expected[:, :3], atol=0.03)
    points = se3.transform_points(truth[0], tour.points[::50])
    assert np.median(distances_to(stage.panels, points)) < 0.02
    assert tour.counts["frames"] == sequence.frame_count
    assert tour.tracks.shape == (240, 320, 3)
    assert "node: ready" in notes


def test_the_demo_listens_on_loopback_without_help_from_the_environment():
    bare = {name: value for name, value in os.environ.items() if not name.startswith("FAST")}
    command = [sys.executable, "-c", LISTENERS]
    printed = subprocess.run(command, env=bare, capture_output=True, check=True, timeout=60).stdout
    sockets = [line.split(":") for line in printed.decode().split()]
    listening = {address for address, port in sockets if int(port, 16) < 32768}
    assert listening == {"0100007F"}
