"""Whatever damage a file or message has, a reader gives finite numbers or an InputError."""

import struct
from contextlib import suppress
from dataclasses import is_dataclass, replace

import cv2
import numpy as np
import pytest
from data_sets import save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag import read_bag, write_bag
from ros2_gbp_slam.formats.bag_files import BAG_ENCODER
from ros2_gbp_slam.formats.codecs import decode_pixels
from ros2_gbp_slam.formats.folders import read_folder
from ros2_gbp_slam.formats.image_bag import read_image_bag
from ros2_gbp_slam.formats.image_bag_writer import write_image_bag
from ros2_gbp_slam.formats.images import decode_frame, decode_rig, encode_frame, encode_rig
from ros2_gbp_slam.formats.pairing import ImageSettings, Pairer
from ros2_gbp_slam.formats.rvl import decode_rvl
from ros2_gbp_slam.formats.stereo_tracks import read_stereo_tracks
from ros2_gbp_slam.simulation.drive import simulate_drive
from ros2_gbp_slam.simulation.robot import film_robot
from ros2_gbp_slam.simulation.stages import ring

EXAMPLES = 60
seeded = settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
WORDS = (
    b"",
    b"\n",
    b" ",
    b"-",
    b"0",
    b"nan",
    b"1e999",
    b"9" * 30,
    b"\xff\xff\xff\xff",
    b"[",
    b": *a",
)
edits = st.lists(
    st.tuples(
        st.integers(0, 9999), st.integers(0, 6), st.sampled_from(WORDS) | st.binary(max_size=4)
    ),
    min_size=1,
    max_size=3,
)
ROBOT = film_robot(replace(ring(), seconds=0.5), size=(64, 64), rate=5)


def edited(data, changes, in_place=False):
    for place, length, new in changes:
        start = place * 7919 % max(len(data), 1)
        data = data[:start] + new + data[start + (len(new) if in_place else length) :]
    return data


def assert_finite(value):
    if is_dataclass(value):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        for part in value:
            assert_finite(part)
    elif isinstance(value, float | np.ndarray):
        assert np.isfinite(value).all()


def read_all(sequence):
    frames = [(frame, sequence.aids(frame.stamp)) for frame in sequence.frames]
    for frame, _ in frames:
        sequence.rig.check(frame)
    return sequence, frames


def check_damaging(paths, read, in_place=False):
    originals = [path.read_bytes() for path in paths]
    assert_finite(read())

    @seeded
    @given(st.integers(0, len(paths) - 1), edits)
    def check(index, changes):
        paths[index].write_bytes(edited(originals[index], changes, in_place))
        try:
            with suppress(InputError):
                assert_finite(read())
        finally:
            paths[index].write_bytes(originals[index])

    check()


@pytest.mark.parametrize("layout", ["tum", "kitti", "euroc"])
def test_folders(tmp_path, layout):
    save(layout, tmp_path / "set", 2, (64, 64))
    texts = [path for path in sorted(tmp_path.rglob("*.*")) if path.suffix != ".png"]
    check_damaging(texts, lambda: read_all(read_folder(tmp_path / "set", lambda _: None)))


def test_stereo_tracks(tmp_path):
    files = {
        "calibration": "700 700 0 600 180 0.5",
        "camera_poses": "0 1 0 0 0 0 1 0 0 0 0 1 0 0 0 0 1\n1 1 0 0 0 0 1 0 0 0 0 1 1 0 0 0 1",
        "stereo_factors": "0 7 300 280 90 -7 -2 17\n1 7 290 269 85 -7 -2 16",
    }
    for name, text in files.items():
        (tmp_path / f"VO_{name}.txt").write_text(text)
    check_damaging(sorted(tmp_path.iterdir()), lambda: read_stereo_tracks(tmp_path))


@pytest.mark.parametrize("storage", ["mcap", "sqlite3"])
def test_bags(tmp_path, storage):
    images, events = tmp_path / "images", tmp_path / "events"
    write_image_bag(images, ROBOT, storage, compressed=True)
    write_bag(events, simulate_drive(4, laps=0.05, features=5), storage)
    readers = {
        images: lambda: read_all(read_image_bag(images, lambda _: None)),
        events: lambda: list(read_bag(events, lambda _: None).events),
    }
    for folder, read in readers.items():
        check_damaging(sorted(folder.iterdir()), read, in_place=True)


@seeded
@given(st.booleans(), st.booleans(), edits, st.booleans())
def test_compressed_images(is_depth, is_png, changes, in_place):
    pixels = ROBOT.frames[0].depth if is_depth and is_png else ROBOT.frames[0].image
    data = cv2.imencode(".png" if is_png else ".jpg", pixels)[1].tobytes()
    with suppress(InputError):
        assert decode_pixels(edited(data, changes, in_place)).ndim == pixels.ndim


@seeded
@given(st.integers(0, 40), st.integers(0, 3), st.binary(max_size=60))
def test_rvl(width, height, data):
    with suppress(InputError):
        assert decode_rvl(struct.pack("<II", width, height) + data).shape == (height, width)


SIZES = st.sampled_from([0, 1, 32, 63, 64, 65, 128, 192, 2**32 - 1])
ENCODINGS = st.sampled_from(
    ["", "mono8", "rgb16", "bayer_rggb8", "yuyv", "nv12", "16UC1", "32FC1", "64FC1"]
)
LAYOUTS = {"width": SIZES, "height": SIZES, "step": SIZES, "is_bigendian": st.booleans()}


@seeded
@given(st.tuples(*[st.fixed_dictionaries({}, optional=LAYOUTS | {"encoding": ENCODINGS})] * 2))
def test_image_messages(changes):
    sent = zip(encode_frame(BAG_ENCODER, ROBOT.frames[0]), changes, strict=True)
    with suppress(InputError):
        frame = decode_frame(ROBOT.rig, *(replace(message, **new) for message, new in sent))
        assert frame.image.shape == frame.depth.shape == (64, 64)
        assert_finite(frame.depth)


@seeded
@given(st.sampled_from("dkrp"), st.integers(0, 11), st.floats(), SIZES, st.booleans())
def test_calibration_messages(name, index, value, binning, rectified):
    (info,) = encode_rig(BAG_ENCODER, ROBOT.rig, 0)
    np.put(getattr(info, name), index, value, mode="wrap")
    with suppress(InputError):
        assert_finite(decode_rig([replace(info, binning_x=binning % 2)], rectified))


@seeded
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-1200, 60)), max_size=80))
def test_pairing_accounts_for_every_image(steps):
    pairer, pairs, now = Pairer(ImageSettings(), False, lambda _: None), [], 10**6
    for side, step in steps:
        now += step if step < -1100 else step % 30 - 5
        pairs += pairer.put(side, now * 10**6, now)
    pairs += pairer.flush()
    assert all(abs(first - second) <= 20 for first, second in pairs)
    assert 2 * len(pairs) + pairer.stale + pairer.unpaired == len(steps)


def test_an_image_past_the_limit_is_refused_by_its_header():
    data = cv2.imencode(".png", np.zeros((8, 8), np.uint8))[1].tobytes()
    huge = struct.pack(">II", 60_000, 60_000)
    for decode, given_data in (decode_pixels, data[:16] + huge + data[24:]), (decode_rvl, huge):
        with pytest.raises(InputError, match="a side must be from 1 to 8192"):
            decode(given_data)
