"""Camera calibrations in YAML: ROS's, and the sensor files of EuRoC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.text import read_text
from ros2_gbp_slam.formats.trajectory import is_rotation
from ros2_gbp_slam.frontend.frames import Calibration
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.checks import checked_numbers

MAX_BYTES = 2**20
_EUROC_MODELS = {"radial-tangential": "plumb_bob", "radtan": "plumb_bob", "equi": "equidistant"}

Fields = dict[str, Any]


def read_ros_calibration(path: Path) -> Calibration:
    """The file that `camera_calibration` writes and `camera_info_manager` reads."""
    with _fields_of(path) as fields:
        names = "distortion_coefficients", "rectification_matrix", "projection_matrix"
        width, height = (
            _whole(_numbers(fields, f"image_{side}", 1))[0] for side in ("width", "height")
        )
        return Calibration(
            width,
            height,
            _numbers(fields, "camera_matrix", 9),
            _word(fields, "distortion_model", "plumb_bob"),
            *(_numbers(fields, name) if name in fields else None for name in names),
        )


def read_euroc_camera(path: Path) -> Calibration:
    with _fields_of(path) as fields:
        if (kind := _word(fields, "camera_model", "pinhole")) != "pinhole":
            raise InputError(f"the camera_model is {kind!r}; only pinhole is supported")
        width, height = _whole(_numbers(fields, "resolution", 2))
        ideal = Calibration.of(Camera(*_numbers(fields, "intrinsics", 4).tolist()), width, height)
        model = _word(fields, "distortion_model", "radtan")
        distortion = _numbers(fields, "distortion_coefficients")
        return Calibration(width, height, ideal.matrix, _EUROC_MODELS.get(model, model), distortion)


def read_euroc_mounting(path: Path) -> Floats:
    """body_T_sensor."""
    with _fields_of(path) as fields:
        matrix = _numbers(fields, "T_BS", 16).reshape(4, 4)
        if not (is_rotation(matrix[:3, :3]) and np.allclose(matrix[3], [0, 0, 0, 1])):
            raise InputError("T_BS is not a rigid motion in row-major order")
        return se3.from_matrix(matrix)


@contextmanager
def _fields_of(path: Path) -> Iterator[Fields]:
    """Every value as text. An error in the block gets the file's name."""
    # OpenCV starts its files with a directive that is not valid YAML.
    text = re.sub(r"(?m)^%YAML:.*", "", read_text(path, MAX_BYTES)).expandtabs(2)
    try:
        fields = YAML(typ="base", pure=True).load(text)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where}: not YAML: {getattr(error, 'problem', error)}") from error
    try:
        given = fields.items() if isinstance(fields, dict) else []
        yield {str(name).lower(): value for name, value in given}
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _numbers(fields: Fields, name: str, count: int | None = None) -> Floats:
    """A number, a list of them, or a matrix with its list under `data`."""
    value = fields.get(name.lower())
    if value is None:
        raise InputError(f"it has no {name}")
    value = value.get("data") if isinstance(value, dict) else value
    words: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(word, str) for word in words):
        raise InputError(f"{name} must hold one flat list of numbers")
    if count not in (None, len(words)):
        raise InputError(f"{name} has {len(words)} numbers, not {count}")
    return checked_numbers(name, words, (None,))


def _whole(sizes: Floats) -> list[int]:
    if (sizes % 1).any():
        raise InputError("the image's size must be a whole number of pixels")
    return [int(size) for size in sizes]


def _word(fields: Fields, name: str, default: str) -> str:
    value = fields.get(name, default)
    if not isinstance(value, str):
        raise InputError(f"{name} must be one word")
    return value.lower()
