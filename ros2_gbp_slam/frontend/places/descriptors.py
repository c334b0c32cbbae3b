"""Describe the patch around a blob in a few words of bits.

A patch is turned to face its own slope. Harmonics of its gradients' directions are pooled with
smooth weights, which forgives shifts and shears as SIFT's histograms do. Each bit is the sign of
one whitened mixture of those sums. The whitening is worked out from a synthetic picture.

Arrays hold blobs along their last axis, so that the loops over it become vector code.
"""

import functools

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.frontend.places.blobs import Singles, find_blobs, scale_space
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.simd.jit import inline, kernel

Codes = NDArray[np.uint64]

WORDS = 2  # of 64 bits, in a code
KEY_BITS = 16  # a code's first bits: the steadiest, and uncorrelated, to serve as a hash key
SIDE = 12  # gradients along each side of a patch
SPACING = 1.8  # pixels between them
REACH = 7  # pixels: of the slope that turns the patch
CHANNELS = 7  # a gradient's strength, and three harmonics of its direction
WAVES = 4  # pooling weights along each side
SUMS = CHANNELS * WAVES**2
WHITENING = 0.35  # 0.5 would be complete, and amplify noise
KEY_WHITENING = -0.25

_PLACES = (np.arange(SIDE) + 0.5) / SIDE
_POOLING = np.cos(np.pi * np.outer(_PLACES, np.arange(WAVES))) * np.exp(
    -4 * (_PLACES[:, None] - 0.5) ** 2
)
_POOLING = (_POOLING / np.linalg.norm(_POOLING, axis=0)).astype(np.float32)
_OFFSETS = np.arange(-REACH, REACH + 1)
_BELL = np.exp(-2.0 * (_OFFSETS / REACH) ** 2).astype(np.float32)


@kernel
def sample_patches(smooth: Singles, blobs: Singles) -> Singles:
    """(SIDE + 1, SIDE + 1, n) grey levels. Beyond the image its edge continues."""
    count, (height, width), pixels = len(blobs), smooth.shape, smooth.ravel()
    frames = np.empty((4, count), np.float32)
    xs, ys, cosines, sines = frames[0], frames[1], frames[2], frames[3]
    for i in range(count):
        xs[i], ys[i] = blobs[i, 0], blobs[i, 1]
        cosines[i], sines[i] = _direction(smooth, int(xs[i] + 0.5), int(ys[i] + 0.5))
    patches = np.empty((SIDE + 1, SIDE + 1, count), np.float32)
    zero, right, bottom = np.float32(0), np.float32(width - 1.01), np.float32(height - 1.01)
    stride, one = np.uint64(width), np.uint64(1)
    for row in range(SIDE + 1):
        for column in range(SIDE + 1):
            across, down = (
                np.float32((column - SIDE / 2) * SPACING),
                np.float32((row - SIDE / 2) * SPACING),
            )
            out = patches[row, column]
            for i in range(count):
                x = min(max(xs[i] + across * cosines[i] - down * sines[i], zero), right)
                y = min(max(ys[i] + across * sines[i] + down * cosines[i], zero), bottom)
                left, top = np.int32(x), np.int32(y)
                at = np.uint64(top) * stride + np.uint64(left)
                x, y = x - np.float32(left), y - np.float32(top)
                upper = pixels[at] + x * (pixels[at + one] - pixels[at])
                at += stride
                lower = pixels[at] + x * (pixels[at + one] - pixels[at])
                out[i] = upper + y * (lower - upper)
    return patches


@inline
def _direction(smooth: Singles, x: int, y: int) -> tuple[np.float32, np.float32]:
    across = down = np.float32(0)
    for a in range(1, REACH + 1, 2):
        for b in range(-REACH, REACH + 1, 2):
            weight = np.float32(a) * _BELL[REACH + a] * _BELL[REACH + b]
            across += weight * (smooth[y + b, x + a] - smooth[y + b, x - a])
            down += weight * (smooth[y + a, x + b] - smooth[y - a, x + b])
    length = np.sqrt(across * across + down * down)
    return (across / length, down / length) if length > 0 else (np.float32(1), np.float32(0))


def encode(patches: Singles) -> tuple[Codes, Singles]:
    """(n, WORDS) codes, and (n, KEY_BITS) margins: how far each key bit was from flipping."""
    mixtures = _mix(_pool(patches), *_whitening())
    bits = np.packbits(np.ascontiguousarray((mixtures > 0).T), axis=1, bitorder="little")
    return bits.view("<u8"), np.ascontiguousarray(np.abs(mixtures[:KEY_BITS].T))


@kernel
def _pool(patches: Singles) -> Singles:
    """(SUMS, n), each column of unit length."""
    count = patches.shape[2]
    sums = np.zeros((CHANNELS, WAVES, WAVES, count), np.float32)
    harmonics, line = np.empty((CHANNELS, SIDE, count), np.float32), np.empty(count, np.float32)
    for row in range(SIDE):
        for column in range(SIDE):
            _harmonics(patches, row, column, harmonics)
        for channel in range(CHANNELS):
            values = harmonics[channel]
            for across in range(WAVES):
                for i in range(count):
                    total = np.float32(0)
                    for column in range(SIDE):
                        total += _POOLING[column, across] * values[column, i]
                    line[i] = total
                for down in range(WAVES):
                    weight, out = _POOLING[row, down], sums[channel, down, across]
                    for i in range(count):
                        out[i] += weight * line[i]
    flat = sums.reshape(SUMS, count)
    for i in range(count):
        line[i] = 1e-12
    for k in range(SUMS):
        for i in range(count):
            line[i] += flat[k, i] * flat[k, i]
    for i in range(count):
        line[i] = 1 / np.sqrt(line[i])
    for k in range(SUMS):
        for i in range(count):
            flat[k, i] *= line[i]
    return flat


@inline
def _harmonics(patches: Singles, row: int, column: int, out: Singles) -> None:
    """Of one gradient in each patch. The root of its length keeps strong edges from ruling."""
    a, b = patches[row, column], patches[row, column + 1]
    c, d = patches[row + 1, column], patches[row + 1, column + 1]
    strength, x, y = out[0, column], out[1, column], out[2, column]
    for i in range(len(a)):
        across, down = d[i] - a[i], c[i] - b[i]
        root = np.sqrt(np.sqrt(across * across + down * down + np.float32(1)))
        scale = np.float32(1) / root
        strength[i], x[i], y[i] = root, across * scale, down * scale
    for channel in range(3, CHANNELS, 2):
        cosine, sine = out[channel - 2, column], out[channel - 1, column]
        next_cosine, next_sine = out[channel, column], out[channel + 1, column]
        for i in range(len(a)):
            scale = np.float32(0.8) / strength[i]
            next_cosine[i] = (cosine[i] * x[i] - sine[i] * y[i]) * scale
            next_sine[i] = (cosine[i] * y[i] + sine[i] * x[i]) * scale


@kernel
def _mix(sums: Singles, weights: Singles, offsets: Singles) -> Singles:
    """weights @ sums + offsets. BLAS would wake a pool of threads, which then spin."""
    mixtures = np.empty((len(weights), sums.shape[1]), np.float32)
    for bit in range(len(weights)):
        out = mixtures[bit]
        for i in range(len(out)):
            out[i] = offsets[bit]
        for first in range(0, SUMS, 8):
            some, rows = weights[bit, first:], sums[first:]
            for i in range(len(out)):
                total = out[i]
                for k in range(8):
                    total += some[k] * rows[k, i]
                out[i] = total
    return mixtures


@functools.cache
def _whitening() -> tuple[Singles, Singles]:
    """The mixtures' weights and offsets.

    They vary smoothly with the picture's statistics (no eigenvector's sign or order matters), so
    codes saved on one machine match those made on another.
    """
    levels = (smooth for smooth, _, _ in scale_space(dead_leaves(480, 640)))
    sums = np.hstack([_pool(sample_patches(each, find_blobs(each, 1500))) for each in levels])
    covariance = np.cov(sums)
    directions = _uniform(1, 64 * WORDS, SUMS) - 0.5
    directions = directions @ _power(directions.T @ directions, -0.5)
    weights = directions @ _power(covariance, -WHITENING)
    keys = directions[:KEY_BITS] @ _power(covariance, -KEY_WHITENING)
    weights[:KEY_BITS] = _power(keys @ covariance @ keys.T, -0.5) @ keys
    return weights.astype(np.float32), (-weights @ sums.mean(axis=1)).astype(np.float32)


def dead_leaves(height: int, width: int, seed: int = 0) -> NDArray[np.uint8]:
    """Overlapping boxes of all sizes, which have much the statistics of a photograph."""
    picture = np.full((height, width), 128, np.uint8)
    for x, y, size, shape, angle, grey in _uniform(seed, height * width // 100, 6).tolist():
        side = 5 / (size + 0.002) ** 0.5
        box = cv2.boxPoints(
            ((x * width, y * height), (side, side * (0.3 + 2 * shape)), 180 * angle)
        )
        cv2.fillConvexPoly(picture, box.astype(np.int32), (40 + 170 * grey,))
    return np.asarray(cv2.GaussianBlur(picture, (3, 3), 0), np.uint8)


def _uniform(seed: int, *shape: int) -> Floats:
    """NumPy keeps a bit generator's raw stream the same in every version."""
    return np.asarray(np.random.PCG64(seed).random_raw(shape) / 2.0**64)


def _power(symmetric: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(symmetric)
    return np.asarray(vectors * (values + 1e-4 * values.mean()) ** exponent @ vectors.T)
