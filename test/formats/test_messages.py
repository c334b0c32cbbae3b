import dataclasses
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.bag_files import BAG_ENCODER
from ros2_gbp_slam.formats.messages import TOPICS
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.graph.events import Keyframe, Loop, Observations

POSE = np.array([1.0, 2, 3, 0.5, 0.5, -0.5, 0.5])
STAMP = 1_700_000_000_123_456_789
ROWS = [
    {"id": 7, "u": 1.5, "v": 2.25, "depth": 3.0, "rgb": 9},
    {"id": 2**32 - 1, "u": 640.0, "v": 0.0, "depth": 0.0, "rgb": 9},
    {"id": 0, "u": 17.0, "v": 479.5, "depth": 0.125, "rgb": 9},
    {"id": 3, "u": 5.0, "v": 6.0, "depth": 7.0, "rgb": 9},
]
DATATYPES = {"I": 6, "f": 7, "d": 8}
PLAIN = [("id", "I"), ("u", "f"), ("v", "f")]


def packed_cloud(layout=PLAIN, gap=0, height=1, row_gap=0, big=False):
    """A cloud packed with `struct`, independently of the encoder."""
    fields, form = [], ">" if big else "<"
    for name, code in layout:
        offset = struct.calcsize(form) + gap
        fields.append(SimpleNamespace(name=name, offset=offset, datatype=DATATYPES[code], count=1))
        form += "x" * gap + code
    points = [struct.pack(form, *(row[name] for name, _ in layout)) for row in ROWS]
    width = len(ROWS) // height
    rows = [b"".join(points[r * width :][:width]) + b"\xff" * row_gap for r in range(height)]
    return SimpleNamespace(
        header=BAG_ENCODER.header(STAMP, ""),
        height=height,
        width=width,
        fields=fields,
        is_bigendian=big,
        point_step=len(points[0]),
        row_step=len(rows[0]),
        data=b"".join(rows),
    )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    names=st.permutations(list(ROWS[0])),
    floats=st.lists(st.sampled_from("fd"), min_size=5, max_size=5),
    gap=st.integers(0, 5),
    height=st.sampled_from([1, 2, 4]),
    row_gap=st.integers(0, 9),
    big=st.booleans(),
)
def test_any_cloud_layout_gives_the_same_observations(names, floats, gap, height, row_gap, big):
    layout = [(n, "I" if n == "id" else code) for n, code in zip(names, floats, strict=True)]
    seen = TOPICS[Observations].decode(packed_cloud(layout, gap, height, row_gap, big))
    assert seen.stamp == STAMP
    assert seen.ids.tolist() == [row["id"] for row in ROWS]
    assert seen.pixels.tolist() == [[row["u"], row["v"]] for row in ROWS]
    assert seen.depth.tolist() == [row["depth"] for row in ROWS]
    assert seen.right_u is None
    assert seen.points is None


def test_a_single_row_may_leave_row_step_and_counts_unset():
    cloud = packed_cloud()
    cloud.row_step = cloud.fields[1].count = 0
    assert TOPICS[Observations].decode(cloud).pixels[:, 0].tolist() == [row["u"] for row in ROWS]


def test_an_empty_cloud_needs_no_fields():
    cloud = packed_cloud()
    vars(cloud).update(width=0, row_step=0, fields=[], data=b"")
    assert TOPICS[Observations].decode(cloud).pixels.shape == (0, 2)


def test_a_cloud_that_is_empty_may_still_list_fields():
    cloud = packed_cloud()
    vars(cloud).update(width=0, row_step=0, data=b"")
    assert len(TOPICS[Observations].decode(cloud).ids) == 0


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda c: setattr(c, "data", c.data[:-1]), "too short: it has 47 bytes"),
        (lambda c: setattr(c, "data", c.data * 2), "too long"),
        (lambda c: setattr(c, "width", 2**32 - 1), "too short"),
        (lambda c: vars(c).update(height=2, width=2, row_step=5), "row_step is 5"),
        (lambda c: vars(c).update(point_step=0, row_step=0, data=b""), "beyond point_step 0"),
        (lambda c: c.fields.pop(), "'v' is missing .the cloud has 'id', 'u'"),
        (lambda c: c.fields.append(c.fields[1]), "'u' appears twice"),
        (lambda c: setattr(c.fields[0], "datatype", 7), "'id' must be an integer"),
        (lambda c: setattr(c.fields[0], "datatype", 5), "ids must be whole numbers from 0"),
        (lambda c: setattr(c.fields[1], "datatype", 0), "unknown datatype 0"),
        (lambda c: setattr(c.fields[1], "count", 2), "one number, not 2"),
        (lambda c: setattr(c.fields[2], "offset", 9), "'v' ends beyond"),
        (lambda c: c.fields.append(SimpleNamespace(**vars(c.fields[1]) | {"name": "x"})), "'y'"),
        (lambda c: setattr(c, "data", c.data[:-4] + struct.pack("<f", np.nan)), "pixels"),
    ],
)
def test_a_bad_cloud_is_rejected_with_its_cause(damage, cause):
    cloud = packed_cloud()
    damage(cloud)
    with pytest.raises(InputError, match=cause):
        TOPICS[Observations].decode(cloud)


@pytest.mark.parametrize(
    "event",
    [
        Camera(500.0, 510.0, 320.5, 240.5, 0.125),
        Camera(500.0, 510.0, 320.5, 240.5),
        Keyframe(STAMP, POSE),
        Keyframe(0, POSE, np.diag([1.0, 2, 3, 4, 5, 6]) + 0.1),
        Loop(STAMP, 5, POSE, np.eye(6)),
        Observations(STAMP, [1, 2**32 - 1], [[0.1, 0.2], [0.3, 0.4]]),
        Observations(1, [1], [[0.1, 0.2]], [0.3], [0.05], [0.5], [[0.6, 0.7, 0.8]]),
    ],
)
def test_an_event_survives_its_message_exactly(event):
    decoded = TOPICS[type(event)].decode(BAG_ENCODER.event(event))
    np.testing.assert_equal(dataclasses.asdict(decoded), dataclasses.asdict(event))


def test_intrinsics_and_baseline_come_from_the_projection_matrix():
    info = BAG_ENCODER.event(Camera(1, 1, 1, 1))
    info.p = np.array([400.0, 0, 300, -48, 0, 410, 200, 0, 0, 0, 1, 0])
    assert TOPICS[Camera].decode(info) == Camera(400, 410, 300, 200, 0.12)
    info.p[3] = 48
    with pytest.raises(InputError, match="swapped"):
        TOPICS[Camera].decode(info)
    info.p[:] = 0
    with pytest.raises(InputError, match=r"P\[0\] is 0"):
        TOPICS[Camera].decode(info)


def test_a_covariance_marked_unknown_is_no_factor():
    odometry = BAG_ENCODER.event(Keyframe(1, POSE))
    odometry.pose.covariance[0] = -1
    assert TOPICS[Keyframe].decode(odometry).step_covariance is None


@pytest.mark.parametrize("text", ["", "base_link", "1.5", "-3", "1_000", "9" * 5000])
def test_a_loop_must_name_stamps(text):
    odometry = BAG_ENCODER.event(Loop(1, 2, POSE, np.eye(6)))
    odometry.child_frame_id = text
    with pytest.raises(InputError, match="child_frame_id must be a keyframe's stamp in nano"):
        TOPICS[Loop].decode(odometry)
