"""Are two views of one place? Their features must give a pose, and all else must agree with it."""

from dataclasses import dataclass

import numpy as np

from ros2_gbp_slam.frontend.places.alignment import align, pair_features
from ros2_gbp_slam.frontend.places.thumbnail import Agreement, compare
from ros2_gbp_slam.frontend.places.view import View
from ros2_gbp_slam.geometry.matrices import Floats

LEAST_INLIERS = 12
LEAST_ALIKE = 20  # cells, of about 260 in two thumbnails
MOST_UNLIKE = 0.25  # for each cell that is alike
MOST_MISSING = 0.35  # for each cell that overlaps


@dataclass(frozen=True, eq=False)
class Match:
    """A keyframe that shows the same place as a view."""

    stamp: int
    pose: Floats  # keyframe_T_view
    inliers: int
    ambiguous: bool = False  # the view fits somewhere else too


def verify(stamp: int, keyframe: View, view: View) -> Match | None:
    pairs = pair_features(keyframe.codes, np.ascontiguousarray(view.codes.T))
    if len(pairs) < LEAST_INLIERS:
        return None
    pairs = pairs[np.argsort(pairs[:, 2], kind="stable")]
    old, new = keyframe.features.take(pairs[:, 0]), view.features.take(pairs[:, 1])
    pose, inliers = align(old, new, keyframe.intrinsics, view.intrinsics)
    if inliers < LEAST_INLIERS:
        return None
    agreement = compare(keyframe.thumbnail, view.thumbnail, pose)
    if not _is_convincing(agreement):
        return None
    return Match(stamp, pose, inliers)


def _is_convincing(cells: Agreement) -> bool:
    return (
        cells.alike >= LEAST_ALIKE
        and cells.unlike <= MOST_UNLIKE * cells.alike
        and cells.missing <= MOST_MISSING * cells.overlapping
    )
