"""Measure the node in another process: start-up, bags played to it, and a loop solve.

    scripts/isolated .venv/bin/python benchmarks/node.py [--tracks DIR] [--images DIR] [ROW ...]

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
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from tf2_msgs.msg import TFMessage

from ros2_gbp_slam.formats.bag import read_bag, write_bag
from ros2_gbp_slam.formats.bag_files import open_bag
from ros2_gbp_slam.formats.folders import read_folder
from ros2_gbp_slam.formats.image_bag_writer import write_image_bag
from ros2_gbp_slam.formats.messages import decode_pose, decode_stamp
from ros2_gbp_slam.formats.recording import ImageSequence, Trajectory, nearest_stamps
from ros2_gbp_slam.formats.stereo_tracks import read_stereo_tracks
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.graph.events import Keyframe, Loop, Observations
from ros2_gbp_slam.ros.client import run_node
from ros2_gbp_slam.ros.messages import DEEP
from ros2_gbp_slam.ros.player import play_bag
from ros2_gbp_slam.ros.warmup import compile_camera_kernels
from ros2_gbp_slam.simulation.accuracy import measure_accuracy
from ros2_gbp_slam.simulation.drive import simulate_drive
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import room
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


def at_30_hz(sequence):
    """The same frames and truth, with a live camera's stamps."""
    stamps = SECOND + np.arange(sequence.frame_count) * (SECOND // 30)
    frames = (replace(f, stamp=int(t)) for f, t in zip(sequence.frames, stamps, strict=True))
    truth = sequence.ground_truth.poses[
        nearest_stamps(sequence.stamps, sequence.ground_truth.stamps)
    ]
    return ImageSequence(sequence.rig, frames, len(stamps), Trajectory(stamps, truth), stamps)


def cpu_seconds(process):
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def play_images(options, folder, clock_rate=100):
    """A latency runs from the player's publishing a frame's first image to the pose's arrival."""
    source = read_folder(options.images) if options.images else film(room())
    sequence, bag = at_30_hz(source), folder / "bag"
    write_image_bag(bag, sequence)
    with open_bag(bag) as reader:
        order = [(connection.topic, stamp) for connection, stamp, _ in reader.messages()]
    published, start = [], time.monotonic()
    with (
        run_node({"use_sim_time": True}, namespace="/") as client,
        ThreadPoolExecutor() as pool,
        patch("ros2_gbp_slam.ros.player.CLOCK_PERIOD", 1 / clock_rate),
        # rclpy waits for acknowledgements with the GIL held, which would delay the last poses here.
        patch("rclpy.publisher.Publisher.wait_for_all_acked", lambda *_: time.sleep(3) or True),
    ):
        poses = arrivals(client, PoseWithCovarianceStamped, "pose")
        tf = arrivals(client, TFMessage, "tf")
        player = pool.submit(
            play_bag, bag, 1, lambda *_: published.append(time.monotonic()), wait=600
        )
        client.wait_until(lambda: published, "subscribe")
        cpu = cpu_seconds(client.process)
        client.wait_until(player.done, "outlast the bag")
        player.result()
        cpu, seconds = cpu_seconds(client.process) - cpu, published[-1] - published[0]
        client.wait_until(lambda: time.monotonic() > published[-1] + 1.5, "report")
        counts = client.counts
    images = [index for index, (topic, _) in enumerate(order) if "image" in topic]
    sent = {int(stamp): published[images[2 * n]] for n, stamp in enumerate(sequence.stamps)}
    stamps = np.array([decode_stamp(pose.header) for _, pose in poses])
    latency = 1e3 * np.array(
        [at - sent[stamp] for (at, _), stamp in zip(poses, stamps, strict=True)]
    )
    live = Trajectory(stamps, np.array([decode_pose(pose.pose.pose) for _, pose in poses]))
    return {
        "subscribed_s": published[0] - start,
        "frames": sequence.frame_count,
        "frames_dropped": sequence.frame_count - len(set(stamps)),
        "frames_lost": counts["lost_frames"],
        "median_latency_ms": np.median(latency),
        "p95_latency_ms": np.percentile(latency, 95),
        "worst_latency_ms": latency.max(),
        "node_cpu_ms_per_frame": 1e3 * cpu / sequence.frame_count,
        "tf_hz": len([at for at, _ in tf if at < published[-1]]) / seconds,
        "live_ate_cm": 100 * measure_accuracy(live, sequence.ground_truth).ate,
    }


ROWS = {
    "warm": play_keyframes,
    "loop": close_a_loop,
    "camera": play_images,
    "fast-clock": partial(play_images, clock_rate=1000),
    "cold": partial(play_keyframes, cold=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; all if none")
    parser.add_argument("--tracks", type=Path, help="a folder of stereo tracks")
    parser.add_argument("--images", type=Path, help="a TUM, KITTI or EuRoC folder")
    parser.add_argument("--keyframes", type=int, default=3000, help="of the map with a loop")
    options = parser.parse_args()
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        parser.error("this network leads elsewhere: run under scripts/isolated")
    compile_kernels()
    compile_camera_kernels()
    for name in options.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            result = ROWS[name](options, Path(folder))
        print(name, json.dumps({key: round(float(value), 2) for key, value in result.items()}))


if __name__ == "__main__":
    main()
