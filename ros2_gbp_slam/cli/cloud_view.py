"""A coloured cloud drawn in perspective. Matplotlib's own scatter would take seconds."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats

_SPLAT = np.indices((3, 3)).reshape(2, -1).T - 1  # The pixels that a point covers.


class CloudView:
    """Draws on `axes` what a camera at `eye` sees when it looks at `target`. Up is z."""

    def __init__(self, axes: Axes, eye: Floats, target: Floats, size: tuple[int, int]) -> None:
        forward = (target - eye) / np.linalg.norm(target - eye)
        right = np.cross(forward, [0, 0, 1]) / np.hypot(*forward[:2])
        pose = np.column_stack([right, np.cross(forward, right), forward, eye])
        self._view_T_world, self.axes, self._size = se3.inverse(se3.from_matrix(pose)), axes, size
        self._camera = Camera(1.25 * size[0], 1.25 * size[0], size[0] / 2, size[1] / 2)
        axes.set_axis_off()

    def cloud(self, points: Floats, colours: NDArray[np.uint8]) -> None:
        seen = se3.transform_points(self._view_T_world, points)
        pixels = np.rint(self._camera.project(seen)).astype(int)
        inside = (seen[:, 2] > 0) & ((pixels > 0) & (pixels < np.array(self._size) - 1)).all(axis=1)
        furthest_first = np.flatnonzero(inside)[np.argsort(-seen[inside, 2])]
        u, v = (pixels[furthest_first, None] + _SPLAT).reshape(-1, 2).T
        image = np.full((*self._size[::-1], 3), 255, np.uint8)
        image[v, u] = colours[furthest_first].repeat(len(_SPLAT), axis=0)
        self.axes.imshow(image)

    def path(self, positions: Floats, colour: str) -> None:
        u, v = self._camera.project(se3.transform_points(self._view_T_world, positions)).T
        for shade, width in ("white", 4.0), (colour, 2.2):
            self.axes.plot(u, v, color=shade, linewidth=width, scalex=False, scaley=False)
