"""Other starts for a monocular map, which may have settled in the wrong minimum."""

from dataclasses import replace

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.bundle import Bundle

WIDEST = 4.0  # the most that a mirrored depth differs from the typical one, as a factor


def other_starts(bundle: Bundle) -> tuple[Bundle, Bundle]:
    """The map flattened, with every keyframe at the first; and the map mirrored in depth.

    As with a Necker cube, near and far can be swapped if the cameras swing the other way. Only
    perspective tells the two apart, so each is a minimum of the cost.
    """
    rays, depths, typical = _views(bundle)
    pivot = se3.compose(bundle.poses[0], np.array([0, 0, typical, 0, 0, 0, 1]))
    cameras_T_pivot = se3.between(bundle.poses, pivot) * [1, 1, 1, -1, -1, 1, 1]
    swung = se3.compose(pivot, se3.inverse(cameras_T_pivot))
    swapped = typical / np.clip(2 - typical / depths, 1 / WIDEST, WIDEST)
    still = np.tile(bundle.poses[0], (len(swung), 1))
    return _placed(bundle, still, rays * typical), _placed(bundle, swung, rays * swapped)


def with_even_depths(bundle: Bundle) -> Bundle:
    """The same poses. A landmark that was thrown far off while it had few views starts anew."""
    rays, _, typical = _views(bundle)
    return _placed(bundle, bundle.poses, rays * typical)


def _views(bundle: Bundle) -> tuple[Floats, Floats, float]:
    """Each observation's ray and depth, and the typical depth."""
    local = bundle.points_in_cameras()
    depths = np.maximum(abs(local[:, 2:]), 1e-9)
    rays = local / np.copysign(depths, local[:, 2:])
    twice = np.bincount(bundle.landmarks)[bundle.landmarks] > 1
    typical = float(np.median(depths[twice | ~twice.any()]))
    return rays, depths, typical


def _placed(bundle: Bundle, poses: Floats, local: Floats) -> Bundle:
    """Each landmark goes where one of its observations has it, in that camera's frame."""
    points = bundle.points.copy()
    points[bundle.landmarks] = se3.transform_points(poses[bundle.keyframes], local)
    return replace(bundle, poses=poses, points=points)
