import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats import text
from ros2_gbp_slam.formats.text import Lines, format_rows


def read(tmp_path, content):
    path = tmp_path / "table.txt"
    path.write_bytes(content)
    return Lines.read(path).without_title().table(3, "a b c")


@pytest.mark.parametrize(
    "content",
    [
        b"1 2 3\n4 5 6",
        b"\xef\xbb\xbf1 2 3\r\n4 5 6\r\n",
        b"1 2 3\r4 5 6\r",
        b"\n  1\t2 3  \n\n4 5\t\t6\n\n",
        b"# caf\xe9\n1 2 3 # first\n4 5 6\n",
        b"Sequence 00\na b c\n1.0 +2 3E0\n4 5 .6e1\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize("row", [0, 1, 499, 999])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 2", "found 2 values, not 3"),
        (b"1 2 3 4", "found 4 values, not 3"),
        (b"1 2,5 3", "'2,5' is not a number"),
        (b"l 2 3", "'l' is not a number"),
        (b"1 nan 3", "a number is NaN or infinite"),
        (b"1 1e999 3", "a number is NaN or infinite"),
    ],
)
def test_the_bad_line_is_named(tmp_path, row, line, cause):
    lines = [b"1 2 3"] * 1000
    lines[row] = line
    with pytest.raises(InputError, match=f"table.txt, line {row + 3}: {cause}"):
        read(tmp_path, b"# comment\n\n" + b"\n".join(lines))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# only this\n", "holds no data"),
        (b"just words\n", "expected numbers"),
        ("1 2 3".encode("utf-16"), "not UTF-8"),
        (b"1 2 3\n" * 100, "larger than the limit"),
    ],
)
def test_files_that_are_no_table(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(text, "MAX_BYTES", 100)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_records_keep_64_bit_ids(tmp_path):
    path = tmp_path / "records.txt"
    path.write_text("TAG 6989586621679009793 0.5\nTAG 1.5 0.5\n")
    lines, fields = Lines.read(path), [("tag", "U3"), ("id", "i8"), ("value", "f8")]
    assert lines[:1].records(fields, "").tolist() == [("TAG", 6989586621679009793, 0.5)]
    with pytest.raises(InputError, match=r"line 2: '1\.5' is not a valid integer"):
        lines.records(fields, "")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_written_digits_read_back_exactly(values):
    lines = format_rows(np.arange(len(values)), np.array(values)).splitlines()
    assert [(int(i), float(v)) for i, v in map(str.split, lines)] == list(enumerate(values))
