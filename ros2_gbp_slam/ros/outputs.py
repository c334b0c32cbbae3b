"""Snapshots as messages: the newest pose at once, and the whole map now and then."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from ros2_gbp_slam.formats.cloud import make_cloud
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.ros.messages import ENCODER, LATCHED
from ros2_gbp_slam.ros.settings import NodeSettings
from ros2_gbp_slam.slam import Snapshot

BLUE, GREEN, RED = (0.3, 0.6, 1.0), (0.2, 0.9, 0.3), (1.0, 0.25, 0.2)
MOST_TIME_SHARE = 0.1  # Of one core, for publishing the map. A large map goes out less often.
POSE_DEPTH = 1000


class PoseOutput:
    """Publishes each keyframe's pose, and the newest again if it has moved once the map rests."""

    def __init__(self, node: Node, map_frame: str) -> None:
        self._publisher = node.create_publisher(PoseWithCovarianceStamped, "pose", POSE_DEPTH)
        self._frame = map_frame
        self._stamp = -1
        self._pose = se3.IDENTITY

    def follow(self, snapshot: Snapshot, is_settled: bool) -> None:
        """Called on the mapper's thread, so that a backlog skips no pose."""
        latest = snapshot.latest
        if latest is None:
            return
        if latest.stamp == self._stamp and (not is_settled or (latest.pose == self._pose).all()):
            return
        self._stamp, self._pose = latest.stamp, latest.pose
        self.publish(latest.stamp, latest.pose, latest.covariance)

    def publish(self, stamp: int, pose: Floats, covariance: Floats) -> None:
        """The covariance comes along the camera's axes, and ROS wants the map's."""
        turn = np.kron(np.eye(2), se3.rotation_matrix(pose))
        located = ENCODER.pose_with_covariance(pose, turn @ covariance @ turn.T)
        header = ENCODER.header(stamp, self._frame)
        self._publisher.publish(PoseWithCovarianceStamped(header=header, pose=located))


class MapOutput:
    """Publishes the path, the landmarks and the graph, latched."""

    def __init__(self, node: Node, settings: NodeSettings) -> None:
        self._settings = settings
        self._path = node.create_publisher(Path, "path", LATCHED)
        self._cloud = node.create_publisher(PointCloud2, "cloud_map", LATCHED)
        self._graph = node.create_publisher(MarkerArray, "graph", LATCHED)
        self._rest_until = 0.0
        self._published: Snapshot | None = None

    def is_current(self, snapshot: Snapshot | None) -> bool:
        """Whether there is nothing to publish."""
        return snapshot is None or snapshot.latest is None or snapshot is self._published

    def publish(self, snapshot: Snapshot | None) -> None:
        """Called by a timer, so the last snapshot always goes out, and only once."""
        start = time.monotonic()
        if snapshot is None or self.is_current(snapshot) or start < self._rest_until:
            return
        self._published = snapshot
        header = ENCODER.header(snapshot.stamps[-1], self._settings.map_frame)
        self._path.publish(_path(header, snapshot, self._settings.max_path_poses))
        self._cloud.publish(_cloud(header, snapshot, self._settings.max_cloud_points))
        self._graph.publish(_graph(header, snapshot, self._settings.max_path_poses))
        self._rest_until = start + (time.monotonic() - start) / MOST_TIME_SHARE


def _thinned(count: int, most: int) -> Ints:
    """Evenly spread indices that keep both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _path(header: Any, snapshot: Snapshot, most: int) -> Path:
    kept = _thinned(snapshot.keyframe_count, most)
    pairs = zip(snapshot.stamps[kept].tolist(), snapshot.poses[kept].tolist(), strict=True)
    poses = [ENCODER.pose_stamped(stamp, header.frame_id, pose) for stamp, pose in pairs]
    return Path(header=header, poses=poses)


def _cloud(header: Any, snapshot: Snapshot, most: int) -> PointCloud2:
    kept = _thinned(len(snapshot.landmark_ids), most)
    columns = dict(zip("xyz", snapshot.points[kept].astype(np.float32).T, strict=True))
    ids = snapshot.landmark_ids[kept].astype(np.uint32)
    return make_cloud(ENCODER.make, header, {**columns, "id": ids})


def _graph(header: Any, snapshot: Snapshot, most: int) -> MarkerArray:
    positions: Floats = snapshot.poses[:, :3]
    keyframes = positions[_thinned(len(positions), most)]
    steps = np.linalg.norm(np.diff(keyframes, axis=0), axis=1)
    size = max(0.4 * float(np.median(steps)) if len(steps) else 0.0, 0.01)  # Suits any scale.

    def marker(name: str, shape: int, colour: Sequence[float], points: Floats) -> Marker:
        return Marker(
            header=header,
            ns=name,
            type=shape,
            action=Marker.ADD if len(points) else Marker.DELETE,
            scale=ENCODER.geometry("Vector3", (size, size, size)),
            color=ColorRGBA(**dict(zip("rgb", colour, strict=True)), a=1.0),
            points=[ENCODER.geometry("Point", point) for point in points.tolist()],
        )

    def ends(loops: Sequence[tuple[int, int]]) -> Floats:
        stamps = [loops[index] for index in _thinned(len(loops), most)]
        rows: Ints = np.searchsorted(snapshot.stamps, np.array(stamps, np.int64).ravel())
        return positions[rows]

    return MarkerArray(
        markers=[
            marker("keyframes", Marker.SPHERE_LIST, BLUE, keyframes),
            marker("loops", Marker.LINE_LIST, GREEN, ends(snapshot.loops)),
            marker("rejected_loops", Marker.LINE_LIST, RED, ends(snapshot.rejected_loops)),
        ]
    )
