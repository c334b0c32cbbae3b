"""A camera's messages as rigs and frames, and back. Duck-typed, for rclpy and rosbags alike."""

import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.encodings import QUANTISATION, read_depth, read_picture
from ros2_gbp_slam.formats.messages import Encoder, decode_stamp
from ros2_gbp_slam.frontend.frames import Calibration, Depth, Frame, Rig
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.graph.checks import checked_numbers
from ros2_gbp_slam.graph.events import stamp_text

Pixels = TypeVar("Pixels")

JPEG_QUALITY = 95


def decode_rig(infos: Sequence[Any], rectified: bool, readout: float | None = None) -> Rig:
    """From the colour camera's `CameraInfo`, or the left and the right one's."""
    names = ("colour",) if len(infos) == 1 else ("left", "right")
    cameras = []
    for name, info in zip(names, infos, strict=True):
        try:
            cameras.append(_calibration(info, rectified))
        except InputError as error:
            raise InputError(f"the {name} camera_info: {error}") from error
    return Rig(cameras[0], cameras[1] if cameras[1:] else None, None, rectified, readout)


def calibration_key(info: Any) -> tuple[object, ...]:
    """Equal for two `CameraInfo`s that say the same, and cheap enough for every message."""
    sizes = info.width, info.height, info.binning_x, info.binning_y
    window = info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height
    numbers = np.concatenate([info.k, info.r, info.p, info.d]).tobytes()
    return sizes, window, info.distortion_model, numbers


def decode_frame(rig: Rig, image: Any, partner: Any, depth_scale: float = 0.0) -> Frame:
    """`partner` is the depth or the right image. Each is an `Image` or a `CompressedImage`."""
    stamp = decode_stamp(image.header)
    grey, colour = _named("left" if rig.right else "colour", image, read_picture)
    if rig.right:
        frame = Frame(stamp, grey, right=_named("right", partner, read_picture).grey, colour=colour)
    else:
        depth = _registered(_named("depth", partner, read_depth), grey.shape)
        frame = Frame(stamp, grey, depth, depth_scale, colour=colour)
    rig.check(frame)
    return frame


def registration_doubt(image: Any, depth: Any) -> str | None:
    """What to report if a depth image's frame id suggests that it is not registered."""
    ours, theirs = (message.header.frame_id.strip("/") for message in (image, depth))
    if ours == theirs or not (ours and theirs):
        return None
    return (
        f"the depth images are in the frame {theirs[:80]!r} and the colour images in "
        f"{ours[:80]!r}: depth must be registered (aligned) to the colour camera"
    )


def encode_rig(encoder: Encoder, rig: Rig, stamp: int) -> list[Any]:
    """A `CameraInfo` for each camera. All are in the encoder's camera frame."""
    cameras = [rig.camera] if rig.right is None else _as_ros_pair(rig, rig.right)
    return [_camera_info(encoder, camera, stamp) for camera in cameras]


def encode_frame(encoder: Encoder, frame: Frame, compressed: bool = False) -> list[Any]:
    """The colour or left image, then the depth or right one. Compression is JPEG, PNG for depth."""
    encode = _compressed_image if compressed else encode_image
    header = encoder.header(frame.stamp, encoder.camera_frame)
    image = frame.colour() if frame.colour else frame.image
    partner = frame.right if frame.depth is None else _ros_depth(frame, frame.depth, compressed)
    return [encode(encoder, header, pixels) for pixels in (image, partner) if pixels is not None]


def encode_image(encoder: Encoder, header: Any, pixels: NDArray[Any]) -> Any:
    """An `Image` of grey, BGR or depth pixels."""
    return encoder.make(
        "sensor_msgs/msg/Image",
        header=header,
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=_encoding(pixels),
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=array.array("B", pixels.tobytes()),
    )


def _calibration(info: Any, rectified: bool) -> Calibration:
    """Of the images as they come: the message describes the whole sensor, without binning."""
    matrix = checked_numbers("K", info.k, (9,)).reshape(3, 3)
    projection = checked_numbers("P", info.p, (12,)).reshape(3, 4)
    if not matrix.any() and projection.any():
        matrix = projection[:, :3]
    roi, across, down = info.roi, max(info.binning_x, 1), max(info.binning_y, 1)
    crop = np.array([[1, 0, -roi.x_offset], [0, 1, -roi.y_offset], [0, 0, 1]])
    shrink = crop / [[across], [down], [1]]
    return Calibration(
        (roi.width or info.width) // across,
        (roi.height or info.height) // down,
        shrink @ matrix,
        info.distortion_model.lower(),
        None if rectified else np.array(info.d),
        info.r,
        shrink @ projection if projection[0, 0] else None,
    )


def _named(name: str, message: Any, read: Callable[[Any], Pixels]) -> Pixels:
    try:
        return read(message)
    except InputError as error:
        stamp = stamp_text(decode_stamp(message.header))
        raise InputError(f"cannot decode the {name} image at {stamp}: {error}") from error


def _registered(depth: Depth, shape: tuple[int, ...]) -> Depth:
    """Depth that was decimated by a whole number, at the colour image's size again."""
    if depth.shape == shape:
        return depth
    factor = max(shape[1] // depth.shape[1], 1)
    if (factor * depth.shape[0], factor * depth.shape[1]) != shape:
        raise InputError(
            f"the depth image has {depth.shape[1]}x{depth.shape[0]} pixels and the colour image "
            f"{shape[1]}x{shape[0]}: depth must be registered (aligned) to the colour camera, "
            "at its size or decimated by a whole number"
        )
    enlarged: Any = cv2.resize(depth, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(enlarged)


def _as_ros_pair(rig: Rig, right: Calibration) -> list[Calibration]:
    """ROS has no field for the pose between two cameras: it follows from each one's R and P."""
    left = rig.camera
    if rig.left_T_right is None:
        return [left, right]
    right_T_left, plain = se3.to_matrix(se3.inverse(rig.left_T_right)), np.zeros(5)
    turn, shift = right_T_left[:3, :3].copy(), right_T_left[:3, 3:].copy()
    size = left.width, left.height
    found: Any = cv2.stereoRectify(left.matrix, plain, right.matrix, plain, size, turn, shift)
    return [
        replace(camera, rectification=found[side], projection=found[2 + side])
        for side, camera in enumerate((left, right))
    ]


def _camera_info(encoder: Encoder, camera: Calibration, stamp: int) -> Any:
    distortion = np.zeros(5) if camera.distortion is None else camera.distortion
    projection = camera.matrix @ np.eye(3, 4) if camera.projection is None else camera.projection
    whole = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
    return encoder.make(
        "sensor_msgs/msg/CameraInfo",
        header=encoder.header(stamp, encoder.camera_frame),
        height=int(camera.height),
        width=int(camera.width),
        distortion_model="plumb_bob" if camera.distortion is None else camera.model,
        d=array.array("d", distortion),
        k=camera.matrix.flatten(),
        r=(np.eye(3) if camera.rectification is None else camera.rectification).flatten(),
        p=projection.flatten(),
        binning_x=0,
        binning_y=0,
        roi=encoder.make("sensor_msgs/msg/RegionOfInterest", **whole),
    )


def _ros_depth(frame: Frame, depth: Depth, compressed: bool) -> Depth:
    """Millimetres, or metres if it has them already or reaches too far for 16 bits."""
    if compressed or (depth.dtype == np.uint16 and frame.depth_scale <= 1e-3):
        millimetres = np.rint(depth * np.float32(1e3 * frame.depth_scale))
        return np.where((millimetres > 0) & (millimetres < 2**16), millimetres, 0).astype(np.uint16)
    return np.asarray(depth * np.float32(frame.depth_scale), np.float32)


def _encoding(pixels: NDArray[Any]) -> str:
    if pixels.dtype == np.uint8:
        return "mono8" if pixels.ndim == 2 else "bgr8"
    return "16UC1" if pixels.dtype == np.uint16 else "32FC1"


def _compressed_image(encoder: Encoder, header: Any, pixels: NDArray[Any]) -> Any:
    encoding = _encoding(pixels)
    if pixels.dtype == np.uint8:
        codec = f"jpeg compressed {encoding}"
        data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()
    else:
        codec = "compressedDepth png"
        data = QUANTISATION.pack(0, 0) + cv2.imencode(".png", pixels)[1].tobytes()
    fields = {"header": header, "format": f"{encoding}; {codec}", "data": array.array("B", data)}
    return encoder.make("sensor_msgs/msg/CompressedImage", **fields)
