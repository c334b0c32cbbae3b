"""The maps as messages. All are latched."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from nav_msgs.msg import MapMetaData, OccupancyGrid, Path
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from ros2_gbp_slam.formats.cloud import cloud_of_records, make_cloud
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.mapping.dense import DenseCloud
from ros2_gbp_slam.mapping.grid import Grid
from ros2_gbp_slam.mapping.landmark_sample import LandmarkSample
from ros2_gbp_slam.mapping.snapshot import Snapshot, StampPairs, thinned
from ros2_gbp_slam.ros.messages import ENCODER, LATCHED
from ros2_gbp_slam.ros.serialised import serialised_markers, serialised_path
from ros2_gbp_slam.ros.settings import LiveSettings

BLUE, GREEN, RED = (0.3, 0.6, 1.0), (0.2, 0.9, 0.3), (1.0, 0.25, 0.2)


class MapOutputs:
    def __init__(self, node: Node, map_frame: str) -> None:
        self._clock, self._frame = node.get_clock(), map_frame
        self._path = node.create_publisher(Path, "path", LATCHED)
        self._landmarks = node.create_publisher(PointCloud2, "landmark_map", LATCHED)
        self._graph = node.create_publisher(MarkerArray, "graph", LATCHED)
        self._cloud = node.create_publisher(PointCloud2, "cloud_map", LATCHED)
        self._grid = node.create_publisher(OccupancyGrid, "map", LATCHED)
        self._sample = LandmarkSample()

    @property
    def is_cloud_wanted(self) -> bool:
        return bool(self._cloud.get_subscription_count())

    def publish_graph(
        self, snapshot: Snapshot, keyframe_T_base: Floats, limits: LiveSettings
    ) -> None:
        def bases(rows: Ints) -> Floats:
            return np.asarray(se3.compose(snapshot.poses.take(rows, axis=0), keyframe_T_base))

        def ends(loops: StampPairs) -> Floats:
            stamps = [loops[index] for index in thinned(len(loops), limits.max_path_poses)]
            return bases(np.searchsorted(snapshot.stamps, np.array(stamps, np.int64).ravel()))

        header, kept = self._header(), thinned(snapshot.keyframe_count, limits.max_path_poses)
        path, points = bases(kept), self._sample.of(snapshot, limits.max_landmarks)
        self._path.publish(serialised_path(header, snapshot.stamps[kept], path))
        self._landmarks.publish(cloud_of_records(ENCODER.make, header, points))
        lines = ends(snapshot.loops), ends(snapshot.rejected_loops)
        self._graph.publish(_graph(header, *(poses[:, :3] for poses in (path, *lines))))

    def publish_cloud(self, cloud: DenseCloud) -> None:
        """Colours are packed as PCL and RViz have them: blue, green, red and alpha as a float."""
        points, colours = cloud.points()
        packed = np.zeros((len(colours), 4), np.uint8)
        packed[:, 2::-1] = colours
        columns = dict(zip("xyz", points.astype(np.float32).T, strict=True))
        columns["rgb"] = packed.view(np.float32).ravel()
        self._cloud.publish(make_cloud(ENCODER.make, self._header(), columns))

    def publish_grid(self, grid: Grid) -> None:
        self._grid.publish(self.grid_message(grid))

    def grid_message(self, grid: Grid) -> OccupancyGrid:
        """An empty grid becomes one unknown cell, since Nav2 cannot resize to nothing."""
        header = self._header()
        cells = grid.cells if grid.cells.size else np.full((1, 1), -1, np.int8)
        info = MapMetaData(
            map_load_time=header.stamp,
            resolution=grid.resolution,
            width=cells.shape[1],
            height=cells.shape[0],
            origin=ENCODER.pose(np.array([*grid.origin, 0, 0, 0, 0, 1])),
        )
        return OccupancyGrid(header=header, info=info, data=array.array("b", cells.tobytes()))

    def _header(self) -> Any:
        return ENCODER.header(self._clock.now().nanoseconds, self._frame)


def _graph(header: Any, keyframes: Floats, loops: Floats, rejected: Floats) -> bytes:
    steps = np.linalg.norm(np.diff(keyframes, axis=0), axis=1)
    size = max(0.4 * float(np.median(steps)) if len(steps) else 0.0, 0.01)  # Suits any scale.

    def marker(name: str, shape: int, colour: Sequence[float], points: Floats) -> Any:
        described = Marker(
            header=header,
            ns=name,
            type=shape,
            action=Marker.ADD if len(points) else Marker.DELETE,
            scale=ENCODER.geometry("Vector3", (size, size, size)),
            color=ColorRGBA(**dict(zip("rgb", colour, strict=True)), a=1.0),
        )
        return described, points

    return serialised_markers(
        [
            marker("keyframes", Marker.SPHERE_LIST, BLUE, keyframes),
            marker("loops", Marker.LINE_LIST, GREEN, loops),
            marker("rejected_loops", Marker.LINE_LIST, RED, rejected),
        ]
    )
