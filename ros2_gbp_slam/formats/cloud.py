"""The columns of a `sensor_msgs/PointCloud2`, however its publisher laid them out."""

import array
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError

# `make(type_name, **fields)` builds a message. It is all that differs between rclpy and rosbags.
Make = Callable[..., Any]

_DATATYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], start=1))
_CODES = {np.dtype(name): code for code, name in _DATATYPES.items()}


def read_columns(cloud: Any, wanted: Collection[str]) -> dict[str, NDArray[Any]]:
    """Copy out those of the `wanted` fields that the cloud has. Other fields are ignored."""
    data = memoryview(cloud.data)
    row_step = _row_step(cloud, data.nbytes)
    columns: dict[str, NDArray[Any]] = {}
    for field in cloud.fields:
        if field.name in columns:
            raise InputError(f"the field '{field.name}' appears twice")
        if field.name in wanted:
            dtype = _dtype(field, cloud)
            shape, strides = (cloud.height, cloud.width), (row_step, cloud.point_step)
            stored = np.ndarray(shape, dtype, data[field.offset :], strides=strides)
            columns[field.name] = stored.astype(dtype.newbyteorder("=")).ravel()
    return columns


def make_cloud(make: Make, header: Any, columns: Mapping[str, NDArray[Any]]) -> Any:
    """Build an unordered cloud with one field for each column, aligned and little-endian."""
    layout = [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()]
    points = np.zeros(len(next(iter(columns.values()))), np.dtype(layout, align=True))
    for name, column in columns.items():
        points[name] = column
    return cloud_of_records(make, header, points)


def cloud_of_records(make: Make, header: Any, points: NDArray[Any]) -> Any:
    """Likewise, from records that are laid out as they are to be sent."""
    placed: Any = points.dtype.fields
    fields = [
        make("sensor_msgs/msg/PointField", name=name, offset=at, datatype=_CODES[kind], count=1)
        for name, (kind, at) in placed.items()
    ]
    data = array.array("B")  # rclpy copies any other type byte by byte.
    data.frombytes(points.view(np.uint8).data)
    return make(
        "sensor_msgs/msg/PointCloud2",
        header=header,
        height=1,
        width=len(points),
        fields=fields,
        is_bigendian=False,
        point_step=points.itemsize,
        row_step=points.nbytes,
        data=data,
        is_dense=True,
    )


def _row_step(cloud: Any, size: int) -> int:
    """Check the stated shape against the buffer, so that no point is invented or left out."""
    packed = int(cloud.width * cloud.point_step)
    row_step = int(cloud.row_step) if cloud.height > 1 else max(int(cloud.row_step), packed)
    needed = max(cloud.height - 1, 0) * row_step + min(cloud.height, 1) * packed
    if row_step < packed:
        raise InputError(f"row_step is {cloud.row_step}, but a row takes {packed} bytes")
    if not needed <= size <= cloud.height * row_step:
        raise InputError(
            f"the buffer is too {'short' if size < needed else 'long'}: it has {size} bytes, "
            f"but {cloud.width} x {cloud.height} points take {needed}"
        )
    return row_step


def _dtype(field: Any, cloud: Any) -> np.dtype[Any]:
    if field.datatype not in _DATATYPES:
        raise InputError(f"the field '{field.name}' has the unknown datatype {field.datatype}")
    if field.count > 1:  # Some publishers leave it at 0.
        raise InputError(f"the field '{field.name}' must hold one number, not {field.count}")
    dtype = np.dtype((">" if cloud.is_bigendian else "<") + _DATATYPES[field.datatype])
    if field.offset + dtype.itemsize > cloud.point_step:
        raise InputError(f"the field '{field.name}' ends beyond point_step {cloud.point_step}")
    return dtype
