"""All that place recognition keeps of a frame."""

from dataclasses import dataclass

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.frontend.depth import fit_planes
from ros2_gbp_slam.frontend.frames import Depth, Image
from ros2_gbp_slam.frontend.places.blobs import QUOTAS, Singles, find_blobs, scale_space
from ros2_gbp_slam.frontend.places.descriptors import WORDS, Codes, encode, sample_patches
from ros2_gbp_slam.frontend.places.thumbnail import (
    FURTHEST,
    INVERSE_DEPTHS,
    Thumbnail,
    coarse_disparities,
    depth_codes,
    sampled_inverse_depths,
)
from ros2_gbp_slam.frontend.pyramid import Pyramid, build_pyramid
from ros2_gbp_slam.frontend.stereo import match_stereo
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.tables import Records, record

MOST_PIXELS = 150_000  # the image is halved until it has no more
THUMBNAIL_HALVINGS = 2  # after those
BLOB_SIGMA = 0.35  # in pixels of the blob's own scale
DEPTH_SIGMA = 0.003  # of an RGB-D camera's inverse depth
DISPARITY_SIGMA = 0.25  # pixels
RELIEF = 0.005  # the share by which depth varies within the uncertainty of a blob's position
ROUGH_RELIEF = 0.08  # the same where only the thumbnail has a depth, as at an object's edge

FEATURE = record(
    code=("u8", WORDS),
    measurement="3f4",  # u, v and the inverse depth
    pixel_sigma="f4",
    depth_sigma="f4",  # of the inverse depth
)


@dataclass(frozen=True, eq=False)
class View:
    intrinsics: Floats
    features: Records
    thumbnail: Thumbnail
    margins: Singles | None  # see `encode`. Only a query needs them

    @property
    def codes(self) -> Codes:
        return np.ascontiguousarray(self.features["code"])


def describe(
    image: Image | Pyramid,
    camera: Camera,
    depth: Depth | None = None,
    depth_scale: float = 1.0,
    right: Image | Pyramid | None = None,
) -> View:
    """Describe an undistorted grey image, with its depth image or its rectified right image."""
    shape = (image.image() if isinstance(image, Pyramid) else image).shape
    level = max(0, int(np.ceil(np.log2(shape[0] * shape[1] / MOST_PIXELS) / 2)))
    coarsest = level + THUMBNAIL_HALVINGS
    left, step = _pyramid(image, coarsest), 2**coarsest
    pixels, sizes, patches = _blobs(left.image(level), 2**level)
    if depth is not None:
        sigma = rough_sigma = DEPTH_SIGMA
        codes = depth_codes(sampled_inverse_depths(depth, depth_scale, step))
        rough = _at(codes, pixels / step)
        fine = fit_planes(depth, depth_scale, pixels, sigma, FURTHEST)[:, 0]
    else:
        if right is None or not camera.baseline > 0:
            raise InputError("a view needs a depth image, or a right image and a baseline")
        right, at_1m = _pyramid(right, coarsest - 1), camera.fx * camera.baseline
        sigma, rough_sigma = DISPARITY_SIGMA / at_1m, DISPARITY_SIGMA * step / 2 / at_1m
        disparities = coarse_disparities(left.image(coarsest - 1), right.image(coarsest - 1))
        codes = depth_codes(disparities[::2, ::2] * (step / 2 / at_1m))
        rough = _at(codes, pixels / step)
        fine = match_stereo(left, right, pixels, rough * at_1m)[:, 0] / at_1m

    features = np.zeros(len(pixels), FEATURE)
    features["code"], margins = encode(patches)
    features["measurement"][:, :2] = pixels
    features["measurement"][:, 2] = np.where(fine > 0, fine, rough)
    features["pixel_sigma"] = BLOB_SIGMA * sizes
    features["depth_sigma"] = np.where(
        fine > 0, sigma + RELIEF * fine, rough_sigma + ROUGH_RELIEF * rough
    )
    placed, intrinsics = features["measurement"][:, 2] > 0, np.array(camera.intrinsics, float)
    thumbnail = Thumbnail(np.stack([left.image(coarsest), codes]), intrinsics / step, rough_sigma)
    return View(intrinsics, features[placed], thumbnail, margins[placed])


def _pyramid(image: Image | Pyramid, coarsest: int) -> Pyramid:
    if not isinstance(image, Pyramid):
        return build_pyramid(image, coarsest + 1)
    return image if len(image.levels) > coarsest else build_pyramid(image.image(), coarsest + 1)


def _blobs(image: Image, pixel_size: int) -> tuple[Floats, Floats, Singles]:
    """Their pixels in the full image, the sizes of their scales' pixels, and their patches."""
    pixels, sizes, patches = [], [], []
    for (smooth, size, origin), quota in zip(scale_space(image), QUOTAS, strict=True):
        blobs = np.ascontiguousarray(find_blobs(smooth, quota))
        pixels.append((blobs * size + origin) * pixel_size)
        sizes += [size * pixel_size] * len(blobs)
        patches.append(sample_patches(smooth, blobs))
    return np.concatenate(pixels, dtype=float), np.array(sizes), np.concatenate(patches, axis=2)


def _at(codes: Image, pixels: Floats) -> Floats:
    columns, rows = (pixels + 0.5).astype(int).T
    return np.asarray(INVERSE_DEPTHS[codes[rows, columns]])
