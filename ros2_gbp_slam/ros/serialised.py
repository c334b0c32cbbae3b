"""Long messages as CDR bytes. As objects, each pose or point holds the GIL for microseconds."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from rclpy.serialization import serialize_message
from visualization_msgs.msg import Marker, MarkerArray

from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry.matrices import Floats, Ints
from ros2_gbp_slam.ros.messages import ENCODER

LITTLE_ENDIAN_CDR = b"\0\1\0\0"
_STAND_IN = np.pi * 1e300, np.e * 1e300, 0.0  # A point that no other bytes will be taken for.


def serialised_path(header: Any, stamps: Ints, poses: Floats) -> bytes:
    """A `nav_msgs/Path`."""
    frame: bytes = header.frame_id.encode() + b"\0"
    data = struct.pack("<iII", header.stamp.sec, header.stamp.nanosec, len(frame)) + frame
    data += bytes(-len(data) % 4) + struct.pack("<I", len(stamps))
    for part in slice(1), slice(1, None):  # Only the first may start between multiples of 8.
        padded = len(frame) + -(len(data) + 12 + len(frame)) % 8
        rows = np.empty(len(stamps[part]), f"<i4,<u4,<u4,S{padded},(7,)<f8")
        rows["f0"], rows["f1"] = np.divmod(stamps[part], SECOND)
        rows["f2"], rows["f3"], rows["f4"] = len(frame), frame, poses[part]
        data += rows.tobytes()
    return LITTLE_ENDIAN_CDR + data


def serialised_markers(markers: Sequence[tuple[Marker, Floats]]) -> bytes:
    """A `MarkerArray` with these points. rclpy writes the other fields, which vary by release."""
    for marker, _ in markers:
        marker.points = [ENCODER.geometry("Point", _STAND_IN)]
    template = serialize_message(MarkerArray(markers=[marker for marker, _ in markers]))
    data, *tails = bytes(template).split(struct.pack("<I3d", 1, *_STAND_IN))
    for (_, points), tail in zip(markers, tails, strict=True):
        data += struct.pack("<I", len(points)) + points.astype("<f8").tobytes() + tail
    return data
