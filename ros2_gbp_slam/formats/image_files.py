"""Frames from image files: what the readers of the data sets' folders share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.codecs import decode_picture, decode_pixels
from ros2_gbp_slam.formats.recording import OnReject, Trajectory, nearest_stamps
from ros2_gbp_slam.formats.text import Lines
from ros2_gbp_slam.frontend.frames import Calibration, Frame, Rig
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.events import stamp_text

Pixels = TypeVar("Pixels")

MAX_BYTES = 2**28
_WITNESSES = 3  # Images that vote on a sequence's size, so that one odd image cannot decide it.


class ImageList(NamedTuple):
    """One camera's files, in time order."""

    stamps: Ints
    paths: list[Path]

    @classmethod
    def parse(cls, lines: Lines, unit: int, folder: Path) -> "ImageList":
        """From lines of a time, in `unit` nanoseconds, and a file's name."""
        lines = lines.without_title()
        stamps, parts = lines.stamps(unit), [line.split(maxsplit=1) for line in lines.text]
        lines.require(np.array(list(map(len, parts))) == 2, "expected a time and a file's name")
        order = np.argsort(stamps, kind="stable")
        return cls(stamps[order], [folder / parts[row][1].replace("\\", "/") for row in order])

    def image_size(self) -> tuple[int, int]:
        """The width and height that the first readable images have."""
        sizes: Counter[tuple[int, int]] = Counter()
        faults = []
        for path in self.paths:
            try:
                height, width = _decode(path, decode_picture).grey.shape
            except InputError as error:
                faults.append(error)
                continue
            sizes[width, height] += 1
            if 2 * sizes[width, height] > _WITNESSES:
                break
        if not sizes:
            raise InputError(f"none of {len(faults):,} images can be read; the first: {faults[0]}")
        return sizes.most_common(1)[0][0]

    def check_size(self, calibration: Calibration, origin: object) -> None:
        """Refuse a calibration, read from `origin`, that is for images of another size."""
        width, height = self.image_size()
        if (width, height) != (calibration.width, calibration.height):
            raise InputError(
                f"the calibration in {origin} is for {calibration.width}x{calibration.height} "
                f"pixels, but the images in {self.paths[0].parent} have {width}x{height}"
            )


def find(folder: Path, name: str) -> Path:
    """The entry with that name in any letter case, or the path that it would have."""
    if not (folder / name).exists():
        with suppress(OSError, StopIteration):
            return next(path for path in sorted(folder.iterdir()) if path.name.lower() == name)
    return folder / name


def optional_truth(
    path: Path, read: Callable[[Path], Trajectory], on_reject: OnReject
) -> Trajectory | None:
    """Ground truth only serves the report, so a fault in it does not cost the map."""
    try:
        return read(path) if path.exists() else None
    except InputError as error:
        on_reject(InputError(f"no ground truth: {error}"))
        return None


def read_frames(
    rig: Rig,
    images: ImageList,
    partners: ImageList,  # depth or right images
    interval: float,
    depth_scale: float,
    on_reject: OnReject,
) -> Iterator[Frame]:
    """Each image with the partner nearest in time, if that is within `interval` seconds."""
    previous = None
    for stamp, path, row in _rows(images, partners):
        try:
            if stamp == previous:
                raise InputError(f"{path}: an earlier image has its time, {stamp_text(stamp)}")
            if (gap := abs(int(partners.stamps[row]) - stamp) / 1e9) > interval:
                raise InputError(
                    f"{path}: the nearest {'right' if rig.right else 'depth'} image is "
                    f"{1e3 * gap:,.1f} ms away, more than {1e3 * interval:g} ms"
                )
            frame = _frame(rig, stamp, path, partners.paths[row], depth_scale)
        except InputError as error:
            on_reject(error)
        else:
            previous = stamp
            yield frame


def _rows(images: ImageList, partners: ImageList) -> Iterable[tuple[int, Path, int]]:
    nearest = nearest_stamps(images.stamps, partners.stamps)
    return zip(images.stamps.tolist(), images.paths, nearest.tolist(), strict=True)


def _frame(rig: Rig, stamp: int, path: Path, partner: Path, depth_scale: float) -> Frame:
    grey, colour = _decode(path, decode_picture)
    _check_size(path, grey, rig.camera)
    if rig.right:
        right = _decode(partner, decode_picture).grey
        _check_size(partner, right, rig.right)
        return Frame(stamp, grey, right=right, colour=colour)
    depth = _decode(partner, decode_pixels)
    if depth.dtype != np.uint16 or depth.ndim != 2:
        raise InputError(f"{partner}: a depth image must be a 16-bit grey PNG")
    _check_size(partner, depth, rig.camera)
    return Frame(stamp, grey, depth, depth_scale, colour=colour)


def _decode(path: Path, decode: Callable[[bytes], Pixels]) -> Pixels:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        return decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"cannot decode {path}: {error}") from error


def _check_size(path: Path, pixels: NDArray[Any], calibration: Calibration) -> None:
    if pixels.shape != (calibration.height, calibration.width):
        raise InputError(
            f"{path} has {pixels.shape[1]}x{pixels.shape[0]} pixels, "
            f"but the calibration is for {calibration.width}x{calibration.height}"
        )
