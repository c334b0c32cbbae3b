"""Measure the node in another process: start-up, a recording played as a bag, and a loop solve.

    scripts/isolated .venv/bin/python benchmarks/node.py [--tracks FOLDER] [ROW ...]

The stereo tracks are compared with GTSAM's batch optimum; without them, a simulated drive is
compared with its truth. DDS keeps its default settings, so the script wants a private network.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from tf2_msgs.msg import TFMessage

from ros2_gbp_slam.formats.bag import read_bag, write_bag
from ros2_gbp_slam.formats.messages import decode_stamp
from ros2_gbp_slam.formats.recording import Trajectory
from ros2_gbp_slam.formats.stereo_tracks import read_stereo_tracks
from ros2_gbp_slam.graph.events import Keyframe, Loop, Observations
from ros2_gbp_slam.ros.client import run_node
from ros2_gbp_slam.ros.messages import DEEP
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.drive import simulate_drive
from ros2_gbp_slam.slam import compile_kernels


def arrivals(client, kind, topic):
    """A list that fills with the time and the message of each arrival."""
    heard = []
    client.node.create_subscription(
        kind, topic, lambda m: heard.append((time.monotonic(), m)), DEEP
    )
    return heard


def gtsam_optimum(folder, recording):
    from peers.gtsam_stereo import Tracks

    stamps = np.array([event.stamp for event in recording.events if isinstance(event, Keyframe)])
    positions = Tracks(folder).batch()[-1][2]
    return Trajectory(stamps, np.column_stack([positions, np.tile([0, 0, 0, 1], (len(stamps), 1))]))


def play(bag, reference):
    """Start the node and the player together, as the launch file does."""
    events = list(read_bag(bag).events)
    sent = sum(len(event.ids) for event in events if isinstance(event, Observations))
    start = time.monotonic()
    with run_node({"use_sim_time": True}, namespace="/") as client:
        poses = arrivals(client, PoseWithCovarianceStamped, "pose")
        command = [sys.executable, "-m", "ros2_gbp_slam", "play", "--wait", "60", str(bag)]
        with subprocess.Popen(command):
            client.wait_until(lambda: client.state, "start")
            subscribed = time.monotonic()
            client.sent = len(events) - 1
            client.wait_until(client.is_settled, "settle")
        result = {
            "subscribed_s": subscribed - start,
            "first_pose_s": poses[0][0] - start,
            "keyframes_with_a_pose": len({decode_stamp(pose.header) for _, pose in poses}),
            "observations_lost": sent - client.counts["observations"],
            "ms_per_keyframe": client.counts["ms_per_keyframe"],
        }
        path = client.trajectory()
        result["rms_mm"] = 1e3 * measure_accuracy(path, reference).ate
        result["unaligned_rms_mm"] = 1e3 * measure_accuracy(path, reference, False).ate
        return result


def play_keyframes(options, folder, cold=False):
    recording = read_stereo_tracks(options.tracks) if options.tracks else simulate_drive(80)
    recording = replace(recording, events=list(recording.events))
    reference = recording.ground_truth or gtsam_optimum(options.tracks, recording)
    write_bag(folder / "bag", recording)
    with patch.dict(os.environ, {"NUMBA_CACHE_DIR": str(folder)} if cold else {}):
        return play(folder / "bag", reference)


def close_a_loop(options, folder, rate=20, tail=100):
    """Build a large map, then close its loop amid a steady stream of keyframes."""
    keyframes = options.keyframes
    drive = simulate_drive(keyframes, laps=keyframes / (keyframes - tail), loop_interval=keyframes)
    (loop,) = (event for event in drive.events if isinstance(event, Loop))
    live = drive.events.index(loop) - 2 * rate  # A second before the loop.
    with run_node({}) as client:
        client.connect()
        for event in drive.events[:live]:
            client.send(event)
        client.wait_until(client.is_settled, "settle")
        poses, tf = (
            arrivals(client, PoseWithCovarianceStamped, "pose"),
            arrivals(client, TFMessage, "tf"),
        )
        client.wait_until(lambda: tf, "broadcast")
        sent, due = {}, time.monotonic()
        for event in drive.events[live:]:
            if isinstance(event, Keyframe):
                due += 1 / rate
                client.wait_until(lambda due=due: time.monotonic() >= due, "run")
                sent[event.stamp] = time.monotonic()
            client.send(event)
        client.wait_until(client.is_settled, "settle")
        first_heard = {decode_stamp(pose.header): at for at, pose in reversed(poses)}
        latency = 1e3 * np.array([first_heard[stamp] - at for stamp, at in sent.items()])
        return {
            "keyframes": keyframes,
            "loops_closed": client.counts["loops"],
            "median_pose_latency_ms": np.median(latency),
            "worst_pose_latency_ms": latency.max(),
            "worst_tf_gap_ms": 1e3 * np.diff([at for at, _ in tf]).max(),
        }


ROWS = {"warm": play_keyframes, "loop": close_a_loop, "cold": partial(play_keyframes, cold=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; all if none")
    parser.add_argument("--tracks", type=Path, help="a folder of stereo tracks")
    parser.add_argument("--keyframes", type=int, default=3000, help="of the map with a loop")
    options = parser.parse_args()
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        parser.error("this network leads elsewhere: run under scripts/isolated")
    compile_kernels()
    for name in options.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            result = ROWS[name](options, Path(folder))
        print(name, json.dumps({key: round(float(value), 2) for key, value in result.items()}))


if __name__ == "__main__":
    main()
