"""The coloured cloud and the occupancy grid, fed by what the front end says of each frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.config import check_settings, setting
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.tracked import Tracked
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.mapping.anchors import Arrays
from ros2_gbp_slam.mapping.dense import DenseCloud
from ros2_gbp_slam.mapping.depth_view import DepthView
from ros2_gbp_slam.mapping.grid import OccupancyGrid
from ros2_gbp_slam.mapping.snapshot import Snapshot

STEREO_STRIDE, STEREO_TURN = 7, 0.3  # baselines, radians


@dataclass(frozen=True)
class DenseSettings:
    """Settings of the cloud and the grid."""

    cloud_voxel: float = setting(
        0.0, "Spacing of the dense cloud, in metres. 0 to suit the camera's reach.", 0.0, 10.0
    )
    max_cloud_points: int = setting(
        500_000, "The dense cloud gets coarser to stay under this. 0 for no cloud.", 0, 50_000_000
    )
    resolution: float = setting(0.05, "Side of a cell of the occupancy grid, in metres.", 0.01, 2.0)
    min_obstacle_height: float = setting(
        0.05, "What is lower, in metres above base_frame, counts as floor.", -2.0, 10.0
    )
    max_obstacle_height: float = setting(
        1.5, "What is higher, in metres above base_frame, is no obstacle.", 0.05, 20.0
    )
    scan_period: float = setting(
        0.5, "Most seconds between two frames that are traced into the grid.", 0.0, 3600.0
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if self.min_obstacle_height >= self.max_obstacle_height:
            raise InputError("min_obstacle_height must be less than max_obstacle_height")


class DenseMaps:
    """The grid needs `base_T_camera`, and a map whose z is up.

    One thread owns it, and need not be the tracking thread. Only `wants` may be asked on another.
    """

    def __init__(
        self, settings: DenseSettings = DenseSettings(), base_T_camera: Floats | None = None
    ) -> None:
        self.settings, self.base_T_camera = settings, base_T_camera
        self.cloud = DenseCloud(settings.cloud_voxel, settings.max_cloud_points)
        heights = settings.min_obstacle_height, settings.max_obstacle_height
        self.grid = OccupancyGrid(settings.resolution, heights)
        self._last_wanted = 0
        self._last_coloured: Floats | None = None

    def wants(self, tracked: Tracked) -> bool:
        """Whether to `add` it: each keyframe, and between them a frame now and then."""
        if tracked.reference_stamp is None or self.base_T_camera is None:
            return self._colours(tracked)
        is_due = abs(tracked.stamp - self._last_wanted) >= 1e9 * self.settings.scan_period
        if is_due or tracked.is_keyframe:
            self._last_wanted = tracked.stamp
        return is_due or tracked.is_keyframe

    def add(self, tracked: Tracked) -> None:
        """Raises `InputError` if the grid would outgrow its limit."""
        if tracked.reference_stamp is None:
            return
        images = tracked.images()
        map_T_view = se3.compose(tracked.map_T_camera, images.camera_T_rectified)
        colours = self._colours(tracked) and self._is_new_view(map_T_view, images.camera.baseline)
        if not colours and self.base_T_camera is None:
            return
        if images.depth is not None:
            view = DepthView.of_depth(images.camera, images.depth, images.depth_scale)
        else:
            assert images.right is not None
            view = DepthView.of_pair(images.camera, tracked.grey, images.right)
        if colours and tracked.keyframe_stamp is not None:
            self._last_coloured = map_T_view
            self.cloud.add(tracked.keyframe_stamp, map_T_view, view, images.colour())
        if self.base_T_camera is not None:
            offset = tracked.reference_T_camera
            map_T_keyframe = se3.compose(map_T_view, se3.inverse(offset))
            base_T_view = se3.compose(self.base_T_camera, images.camera_T_rectified)
            self.grid.add(tracked.reference_stamp, map_T_keyframe, offset, base_T_view, view)

    def follow(self, snapshot: Snapshot) -> None:
        """Take up the map's corrections. Call it before reading either map."""
        self.cloud.follow(snapshot.stamps, snapshot.poses)
        self.grid.follow(snapshot.stamps, snapshot.poses)

    def state(self) -> dict[str, NDArray[Any]]:
        """Copies of all that a saved map must hold."""
        return self.cloud.state() | self.grid.state()

    def restore(self, arrays: Arrays) -> None:
        """Fill new maps from `state`, or raise `InputError`."""
        if self.settings.max_cloud_points:
            self.cloud.restore(arrays)
        self.grid.restore(arrays)

    def _colours(self, tracked: Tracked) -> bool:
        return tracked.is_keyframe and self.settings.max_cloud_points > 0

    def _is_new_view(self, map_T_view: Floats, baseline: float) -> bool:
        """Matching a pair costs as much as tracking it, so the cloud passes over similar ones."""
        if self._last_coloured is None:
            return True
        step = se3.between(self._last_coloured, map_T_view)
        is_far = np.linalg.norm(step[:3]) >= STEREO_STRIDE * baseline
        return bool(is_far or abs(step[6]) < np.cos(STEREO_TURN / 2))


def compile_dense_maps() -> None:
    """Compile or load their kernels."""
    cloud, grid, camera = DenseCloud(), OccupancyGrid(), Camera(50, 50, 32, 32)
    for kind in np.uint16, np.float32:
        view = DepthView.of_depth(camera, np.ones((64, 64), kind), 1.0)
    cloud.add(0, se3.IDENTITY, view, np.zeros((64, 64), np.uint8))
    cloud.points()
    grid.add(0, se3.IDENTITY, se3.IDENTITY, se3.IDENTITY, view)
