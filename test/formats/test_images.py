import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag_files import BAG_ENCODER
from ros2_gbp_slam.formats.encodings import read_depth, read_picture
from ros2_gbp_slam.formats.images import (
    calibration_key,
    decode_frame,
    decode_rig,
    encode_frame,
    encode_rig,
    registration_doubt,
)
from ros2_gbp_slam.formats.pairing import ImageSettings, Pairer
from ros2_gbp_slam.frontend.frames import Calibration, Frame, Rig
from ros2_gbp_slam.frontend.rectifier import Rectifier
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.camera import Camera

ROWS, COLUMNS = np.indices((128, 160))
BGR = np.dstack([40 + COLUMNS // 2, 90 + ROWS // 2, 230 - COLUMNS // 4]).astype(np.uint8)
GREY = np.rint(BGR @ [0.114, 0.587, 0.299]).astype(np.uint8)
DEPTH = np.where((ROWS + COLUMNS) % 37 < 5, 0, 900 + 11 * COLUMNS - 3 * ROWS).astype(np.uint16)
CAMERA = Camera(150, 151, 80, 64)
RIG = Rig(Calibration.of(CAMERA, 160, 128))
HEADER = BAG_ENCODER.header(10**9, "camera")


def image(encoding, pixels, padding=0, big=False, height=None):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big else "<"), order="C")
    rows = np.pad(rows.reshape(len(rows), -1).view(np.uint8), [(0, 0), (0, padding)], "wrap")
    return BAG_ENCODER.make(
        "sensor_msgs/msg/Image",
        header=HEADER,
        height=height or len(pixels),
        width=pixels.shape[1],
        encoding=encoding,
        is_bigendian=big,
        step=rows.shape[1],
        data=rows.ravel(),
    )


def compressed(described, data):
    fields = {"header": HEADER, "format": described, "data": np.frombuffer(data, np.uint8)}
    return BAG_ENCODER.make("sensor_msgs/msg/CompressedImage", **fields)


def encoded(suffix, pixels):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def mosaic(pattern):
    channels = np.array(["bgr".index(letter) for letter in pattern])
    return BGR[ROWS, COLUMNS, channels[2 * (ROWS % 2) + COLUMNS % 2]]


def rvl(depth):
    numbers, previous, pixels = [], 0, depth.ravel().tolist()
    while pixels:
        zeros = next((i for i, pixel in enumerate(pixels) if pixel), len(pixels))
        end = [*pixels, 0].index(0, zeros)
        numbers += [zeros, end - zeros]
        for pixel in pixels[zeros:end]:
            numbers.append(2 * abs(pixel - previous) - (pixel < previous))
            previous = pixel
        pixels = pixels[end:]
    octals = [f"{number:o}"[::-1] for number in numbers]
    nibbles = "".join("".join(f"{int(d) + 8:x}" for d in o[:-1]) + o[-1] for o in octals)
    words = np.frombuffer(bytes.fromhex(nibbles + "0" * (-len(nibbles) % 8)), ">u4")
    return struct.pack("<II", *depth.shape[::-1]) + words.astype("<u4").tobytes()


def assert_near(pixels, expected, tolerance):
    assert pixels.shape == expected.shape
    assert abs(pixels.astype(int) - expected)[2:-2, 2:-2].max() <= tolerance


Y, U, V = np.rint(
    (BGR @ np.array([[25, 112, -18], [129, -74, -94], [66, -38, 112]]) / 256 + [16, 128, 128]).T
).astype(np.uint8).transpose(0, 2, 1)  # fmt: skip
OPAQUE = np.dstack([BGR, np.full_like(GREY, 255)])
COLOURED = {
    "bgr8": BGR,
    "8UC3": BGR,
    "rgb8": BGR[..., ::-1],
    "bgra8": OPAQUE,
    "rgba8": OPAQUE[..., [2, 1, 0, 3]],
    "rgb16": BGR[..., ::-1] * np.uint16(257),
    "bayer_rggb16": mosaic("rggb").astype(np.uint16) * 16,
    **{f"bayer_{each}8": mosaic(each) for each in ("rggb", "bggr", "gbrg", "grbg")},
    "yuv422": np.dstack([np.where(COLUMNS % 2, V, U), Y]),
    "yuv422_yuy2": np.dstack([Y, np.where(COLUMNS % 2, V, U)]),
    "nv12": np.vstack([Y, np.where(COLUMNS % 2, V, U)[::2]]),
    "nv21": np.vstack([Y, np.where(COLUMNS % 2, U, V)[::2]]),
}


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("encoding", COLOURED)
def test_every_colour_encoding_gives_the_same_picture(encoding, padding):
    grey, colour = read_picture(image(encoding, COLOURED[encoding], padding, height=128))
    assert_near(colour(), BGR, 3)
    assert_near(grey, Y if encoding[:2] in ("yu", "nv") else GREY, 1)
    assert grey.flags.writeable and grey.flags.c_contiguous


@pytest.mark.parametrize("big", [False, True])
@pytest.mark.parametrize("gain", [1, 4, 16, 256])
def test_grey_of_16_bits_keeps_its_contrast(gain, big):
    grey, colour = read_picture(image("mono16", GREY.astype(np.uint16) * gain, 1, big))
    assert (grey == GREY).all()
    assert colour is None


@pytest.mark.parametrize(("padding", "big"), [(0, False), (5, False), (8, True)])
def test_both_depth_encodings_give_the_same_distances(padding, big):
    metres = np.where(DEPTH, DEPTH / 1000, np.choose(COLUMNS % 4, [np.nan, np.inf, -np.inf, 0]))
    for depth in (
        image("16UC1", DEPTH, padding, big),
        image("32FC1", metres.astype(np.float32), padding, big),
    ):
        frame = decode_frame(RIG, image("mono8", GREY, padding), depth)
        np.testing.assert_allclose(frame.depth * frame.depth_scale, DEPTH / 1000, rtol=1e-6)
        assert (frame.image == GREY).all()
    assert decode_frame(RIG, image("mono8", GREY), depth, 0.25).depth_scale == 0.25


@pytest.mark.parametrize(
    ("described", "data"),
    [
        ("jpeg", encoded(".jpg", BGR)),
        ("rgb8; jpeg compressed bgr8", encoded(".jpg", BGR)),
        ("rgb8; png compressed bgr8", encoded(".png", BGR)),
        ("rgb8; png compressed rgb8", encoded(".png", BGR[..., ::-1])),
        ("bayer_grbg8; png compressed ", encoded(".png", mosaic("grbg"))),
    ],
    ids=lambda value: str(value)[:30],
)
def test_compressed_pictures(described, data):
    grey, colour = read_picture(compressed(described, data))
    assert_near(grey, GREY, 2)
    assert_near(colour(), BGR, 4)


@pytest.mark.parametrize("codec", ["", " png", " rvl"])
def test_compressed_depth(codec):
    def message(encoding, pixels, a=0, b=0):
        data = rvl(pixels) if codec == " rvl" else encoded(".png", pixels)
        return compressed(f"{encoding}; compressedDepth{codec}", struct.pack("iff", 0, a, b) + data)

    assert (read_depth(message("16UC1", DEPTH)) == DEPTH).all()
    a, b = 100 * 101, 1 - 100 * 101 / 10  # image_transport's defaults
    inverse = np.where(DEPTH, a / np.maximum(DEPTH / 1000, 0.2) + b, 0).astype(np.uint16)
    np.testing.assert_allclose(read_depth(message("32FC1", inverse, a, b)), DEPTH / 1000, atol=1e-3)


GOOD, GOOD_DEPTH = image("bgr8", BGR), image("16UC1", DEPTH)


@pytest.mark.parametrize(
    ("colour", "depth", "cause"),
    [
        (replace(GOOD, data=GOOD.data[:-1]), GOOD_DEPTH, "colour image at 1.0+: .* too short"),
        (replace(GOOD, step=160), GOOD_DEPTH, "step is 160, but .* 480 bytes"),
        (replace(GOOD, encoding="h264"), GOOD_DEPTH, "'h264' is none of"),
        (replace(GOOD, width=10**6), GOOD_DEPTH, "1000000x128"),
        (GOOD, GOOD, "depth image .* 'bgr8'; depth is 16UC1 or 32FC1"),
        (GOOD, image("16UC1", DEPTH[:100, :150]), "150x100 .* 160x128: depth must be registered"),
        (image("bgr8", BGR[:64]), image("16UC1", DEPTH[:64]), "160x64 .* is for 160x128"),
        (compressed("jpeg", encoded(".jpg", BGR)[:900]), GOOD_DEPTH, "ends early"),
        (compressed("jpeg", b""), GOOD_DEPTH, "empty"),
        (GOOD, compressed("16UC1; jpeg compressed", encoded(".jpg", GREY)), "compressedDepth"),
        (GOOD, compressed("16UC1; compressedDepth rvl", bytes(12) + rvl(DEPTH)[:-9]), "RVL"),
        (GOOD, compressed("32FC1; compressedDepth", encoded(".png", DEPTH)), "quantised"),
    ],
)
def test_a_bad_frame_names_its_cause(colour, depth, cause):
    with pytest.raises(InputError, match=cause):
        decode_frame(RIG, colour, depth)


def test_decimated_depth_is_accepted_and_another_frame_is_doubted():
    frame = decode_frame(RIG, GOOD, image("16UC1", DEPTH[::4, ::4]))
    assert (frame.depth == DEPTH[::4, ::4].repeat(4, 0).repeat(4, 1)).all()
    assert registration_doubt(GOOD, GOOD_DEPTH) is None
    doubt = registration_doubt(GOOD, replace(GOOD_DEPTH, header=BAG_ENCODER.header(0, "infra")))
    assert "'infra'" in doubt and "'camera'" in doubt


@pytest.mark.parametrize("compress", [False, True])
def test_a_frame_survives_its_messages(compress):
    sent = Frame(123, GREY, 5 * DEPTH, 1 / 5000, colour=lambda: BGR)
    frame = decode_frame(RIG, *encode_frame(BAG_ENCODER, sent, compress))
    assert (frame.stamp, frame.depth_scale) == (123, 1e-3)
    assert (frame.depth == DEPTH).all()
    assert_near(frame.colour(), BGR, 4 * compress)


def test_calibration_follows_binning_and_the_region_of_interest():
    (info,) = encode_rig(BAG_ENCODER, Rig(Calibration.of(Camera(600, 600, 320, 240), 640, 480)), 0)
    roi = replace(info.roi, x_offset=100, y_offset=40, width=400, height=300)
    cropped = replace(info, binning_x=2, binning_y=2, roi=roi)
    camera = decode_rig([cropped], rectified=True).camera
    assert (camera.width, camera.height) == (200, 150)
    assert camera.pinhole(True) == camera.pinhole(False) == Camera(300, 300, 110, 100)
    assert calibration_key(cropped) != calibration_key(info)
    assert calibration_key(replace(info, header=HEADER)) == calibration_key(info)


def test_calibrations_that_cannot_be_used_say_why():
    right = Calibration.of(replace(CAMERA, baseline=0.1), 160, 128)
    left, right = encode_rig(BAG_ENCODER, Rig(RIG.camera, right), 0)
    assert decode_rig([left, right], True).baseline == pytest.approx(0.1)
    odd = replace(left, distortion_model="double_sphere", d=np.ones(6))
    assert decode_rig([odd], rectified=True).camera.distortion is None
    for infos, cause in [
        ([odd], "'double_sphere' is not one of"),
        ([replace(left, k=np.zeros(9), p=np.zeros(12))], "colour camera_info: .* fx=0"),
        ([right, left], "baseline is -0.1 m: are left and right swapped"),
        ([left, left], "baseline is 0 m"),
    ]:
        with pytest.raises(InputError, match=cause):
            decode_rig(infos, rectified=False)


def test_an_unrectified_pair_keeps_its_geometry():
    lens = replace(RIG.camera, distortion=np.array([-0.2, 0.05, 0, 0]))
    rig = Rig(lens, lens, se3.exp(np.array([0.11, 0.002, -0.003, 0.01, -0.02, 0.015])))
    again = decode_rig(encode_rig(BAG_ENCODER, rig, 0), rectified=False)
    left, right = again.camera.rectification, again.right.rectification
    np.testing.assert_allclose(left.T @ right, se3.rotation_matrix(rig.left_T_right), atol=1e-9)
    np.testing.assert_allclose(left[0] * again.baseline, rig.left_T_right[:3], atol=1e-9)
    assert Rectifier(again).camera.fx == pytest.approx(Rectifier(rig).camera.fx, rel=0.03)


def paired(arrivals, stereo=False):
    reports = []
    pairer = Pairer(ImageSettings(), stereo, reports.append)
    pairs = [pair for side, ms in arrivals for pair in pairer.put(side, ms * 10**6, ms)]
    return pairs + pairer.flush(), reports


def test_images_pair_with_the_nearest_and_stale_ones_are_dropped():
    pairs, reports = paired([(0, 100), (1, 85), (0, 133), (0, 133), (1, 104), (1, 130), (1, 129)])
    assert pairs == [(100, 104), (133, 130)]
    assert sum("no newer" in line for line in reports) == 2


def test_an_offset_between_the_streams_is_measured():
    pairs, reports = paired(
        [(side, 100 * n + 12 * side) for n in range(9) for side in (0, 1)], True
    )
    assert not pairs
    assert "12.0 ms away, and stereo_sync_interval is 5 ms" in reports[-1]


def test_the_topic_says_whether_images_are_rectified():
    for topic in "/left/image_rect", "/infra1/image_rect_raw", "/zed/left/color/rect/image":
        assert ImageSettings().is_rectified(topic)
        assert not ImageSettings(rectified="false").is_rectified(topic)
    assert not ImageSettings().is_rectified("/direct/image_raw")
