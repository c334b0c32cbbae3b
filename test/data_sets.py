"""Rendered sequences, saved in the layouts of the public data sets."""

from dataclasses import replace

import cv2
import numpy as np
import yaml

from ros2_gbp_slam.formats.trajectory import write_trajectory
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.events import stamp_text
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import room

BODY_T_LEFT = se3.exp(np.array([0.02, -0.06, 0.01, 0.1, -0.2, 1.5]))


def save(layout, folder, frames=4, size=(96, 72)):
    """Returns the sequence that was saved."""
    write, camera = {
        "tum": (_tum, {"sensor": "rgbd"}),
        "kitti": (_kitti, {"sensor": "stereo"}),
        "euroc": (_euroc, {"sensor": "stereo", "distortion": True, "unrectified": True}),
    }[layout]
    sequence = film(replace(room(), seconds=(frames - 0.5) / 20), size=size, rate=20, **camera)
    folder.mkdir()
    write(folder, sequence)
    return sequence


def _image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)


def _tum(folder, sequence):
    lists = {"rgb": "# color images\n", "depth": "# depth maps\n"}
    for frame in sequence.frames:
        for name, pixels, lag in ("rgb", frame.image, 0), ("depth", 5 * frame.depth, 7_000_000):
            stamp = stamp_text(frame.stamp + lag)[:-3]
            _image(folder / name / f"{stamp}.png", pixels)
            lists[name] += f"{stamp} {name}/{stamp}.png\n"
    for name, text in lists.items():
        (folder / f"{name}.txt").write_text(text)
    camera = sequence.rig.camera
    fields = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_matrix": {"rows": 3, "cols": 3, "data": camera.matrix.ravel().tolist()},
    }
    (folder / "camera.yaml").write_text(yaml.safe_dump(fields, default_flow_style=None))
    write_trajectory(folder / "groundtruth.txt", sequence.ground_truth)


def _kitti(folder, sequence):
    for number, frame in enumerate(sequence.frames):
        _image(folder / f"image_0/{number:06d}.png", cv2.cvtColor(frame.image, cv2.COLOR_BGR2GRAY))
        _image(folder / f"image_1/{number:06d}.png", frame.right)
    np.savetxt(folder / "times.txt", sequence.stamps / 1e9, "%e")
    poses = se3.to_matrix(sequence.ground_truth.poses)[:, :3]
    np.savetxt(folder / "poses.txt", poses.reshape(-1, 12), "%e")
    cameras = sequence.rig.camera, sequence.rig.right
    lines = [" ".join(map(str, each.projection.ravel())) for each in cameras]
    (folder / "calib.txt").write_text(f"P0: {lines[0]}\nP1: {lines[1]}\n")


def _euroc(folder, sequence):
    rig, frames = sequence.rig, list(sequence.frames)
    mountings = BODY_T_LEFT, se3.compose(BODY_T_LEFT, rig.left_T_right)
    for side, camera in enumerate((rig.camera, rig.right)):
        home, text = folder / f"mav0/cam{side}", "#timestamp [ns],filename\r\n"
        for frame in frames:
            _image(home / f"data/{frame.stamp}.png", frame.right if side else frame.image)
            text += f"{frame.stamp},{frame.stamp}.png\r\n"
        (home / "data.csv").write_text(text)
        fields = {
            "T_BS": {"data": se3.to_matrix(mountings[side]).ravel().tolist()},
            "resolution": [camera.width, camera.height],
            "intrinsics": list(camera.pinhole(False).intrinsics),
            "distortion_model": "radial-tangential",
            "distortion_coefficients": camera.distortion[:4].tolist(),
        }
        text = yaml.safe_dump(fields, default_flow_style=None)
        (home / "sensor.yaml").write_text(f"%YAML:1.0\n{text}")
    bodies = se3.compose(sequence.ground_truth.poses, se3.inverse(BODY_T_LEFT))
    rows = zip(sequence.stamps, bodies[:, [0, 1, 2, 6, 3, 4, 5]].tolist(), strict=True)
    states = folder / "mav0/state_groundtruth_estimate0"
    states.mkdir()
    lines = [",".join(map(str, [stamp, *pose, 0, 0, 0])) for stamp, pose in rows]
    (states / "data.csv").write_text("\n".join(lines))
