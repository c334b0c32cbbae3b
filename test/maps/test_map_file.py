"""The file: what is refused, and what survives a failed write."""

import io
import json
import os
import resource
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest

from ros2_gbp_slam import InputError, Slam, VisualSlam, read_map, write_map
from ros2_gbp_slam.formats.map_file import MOST_BYTES
from ros2_gbp_slam.graph.saved import RECORDS, SavedMap


def repacked(data, compression=zipfile.ZIP_STORED, **changes):
    """With those entries replaced, or left out for None."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result, "w", compression) as new:
        for name in old.namelist():
            content = changes.get(name.split(".")[0], old.read(name))
            if content is not None:
                new.writestr(name, content)
    return result.getvalue()


def npy(array):
    np.save(result := io.BytesIO(), array)
    return result.getvalue()


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :]


def header(**fields):
    return json.dumps({"format": "ros2_gbp_slam map", "version": 1} | fields)


def test_numpy_alone_reads_the_tables(half_mapped):
    tables = read_map(half_mapped).tables
    with np.load(half_mapped, allow_pickle=False) as archive:
        assert json.loads(archive["map.json"]) == json.loads(header())
        assert all(np.array_equal(archive[name], tables[name]) for name in RECORDS)


def test_dense_tables_come_back_unchanged(half_mapped, tmp_path):
    dense = {"cloud": np.arange(12.0).view([("point", "3f8")]), "none": np.empty(0, np.int16)}
    write_map(tmp_path / "map.gbp", read_map(half_mapped).with_dense(dense))
    loaded = read_map(tmp_path / "map.gbp").dense
    assert {k: npy(v) for k, v in loaded.items()} == {k: npy(v) for k, v in dense.items()}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:3], "is truncated"),
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: data[:-1], "is truncated"),
        (lambda data: b"SQLite format 3\0" + bytes(999), "not a map: it is no ZIP"),
        (lambda data: repacked(data, map=None), "not a map: the archive has no map.json"),
        (lambda data: repacked(data, map=header(format="other")), "not a map"),
        (lambda data: repacked(data, map="[" * 60_000), "not a map|damaged"),
        (lambda data: repacked(data, map=header(version=2)), "version 2 .* a newer"),
        (lambda data: repacked(data, map=header(version="1")), "its version is '1'"),
        (lambda data: repacked(data, zipfile.ZIP_DEFLATED), "is compressed"),
        (lambda data: flipped(data, len(data) // 2), "is damaged"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_kept(half_mapped, tmp_path, spoil, cause):
    path, data = tmp_path / "bad.gbp", spoil(half_mapped.read_bytes())
    path.write_bytes(data)
    with pytest.raises(InputError, match=rf"cannot read .*bad.gbp: .*({cause})"):
        read_map(path)
    with pytest.raises(InputError, match=rf"will not overwrite .*bad.gbp: .*({cause})"):
        write_map(path, read_map(half_mapped))
    assert path.read_bytes() == data and list(tmp_path.iterdir()) == [path]


def test_a_header_saved_by_an_editor_reads_the_same(half_mapped, tmp_path):
    text = "\ufeff" + json.dumps(json.loads(header()), indent="\t").replace("\n", "\r\n") + "\r\n"
    (path := tmp_path / "edited.gbp").write_bytes(repacked(half_mapped.read_bytes(), map=text))
    write_map(path, read_map(path))
    assert path.read_bytes() == half_mapped.read_bytes()


def claiming(rows, name):
    fields = {"descr": RECORDS[name].descr, "fortran_order": False, "shape": (rows,)}
    np.lib.format.write_array_header_1_0(result := io.BytesIO(), fields)
    return result.getvalue()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"links": None}, "no table links"),
        ({"edges": npy(np.array([{}], object))}, "edges does not have the right columns"),
        ({"landmarks": claiming(10**10, "landmarks")}, "not as long as it says"),
        ({"keyframes": claiming(10**7, "keyframes")}, "10000000 keyframes; the limit is 1000000"),
    ],
)
def test_a_bad_table_is_named(half_mapped, tmp_path, changes, cause):
    (path := tmp_path / "bad.gbp").write_bytes(repacked(half_mapped.read_bytes(), **changes))
    with pytest.raises(InputError, match=cause):
        read_map(path)


def test_what_is_no_file_or_too_large_is_refused_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "vast").open("wb") as file:
        file.truncate(2 * MOST_BYTES)
    causes = {"": "a folder", "pipe": "not a regular", "absent": "No such", "vast": "limit is 16"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_map(tmp_path / name)


def test_any_spoilt_bytes_give_the_same_map_or_a_refusal(tmp_path):
    path, random, refused = tmp_path / "map.gbp", np.random.default_rng(0), 0
    write_map(path, Slam().save().with_dense({"cloud": np.arange(9)}))
    data = path.read_bytes()
    for _ in range(600):
        spoilt, place = bytearray(data), random.integers(len(data))
        spoilt[place : place + random.integers(3)] = random.bytes(random.integers(3))
        path.write_bytes(spoilt)
        try:
            saved = read_map(path)
        except InputError:
            refused += 1
        else:
            assert not any(map(len, saved.tables.values()))
            assert saved.dense["cloud"].tolist() == list(range(9))
    assert refused > 300


def test_any_spoilt_number_is_refused_or_gives_finite_poses(half_mapped, laps, tmp_path):
    """Behind a valid checksum, as another program might write it."""
    data, tables, refused = half_mapped.read_bytes(), read_map(half_mapped).tables, 0
    path, random, frames = tmp_path / "map.gbp", np.random.default_rng(0), laps.frames[125:128]
    for name, rows in tables.items():
        for field in rows.dtype.names if len(rows) else ():
            kind, spoilt = rows.dtype[field].base, rows.copy()
            extremes = [np.nan, -1e20, 0] if kind.kind == "f" else [-2, 0, 2**62 + 2**30 + 77]
            spoilt[field][random.integers(len(rows))] = np.array(random.choice(extremes)).astype(
                kind
            )
            path.write_bytes(repacked(data, **{name: npy(spoilt)}))
            try:
                slam = VisualSlam(laps.rig, saved=read_map(path))
            except InputError as error:
                refused += "damaged" in str(error)
                continue
            assert all(np.isfinite(slam.track(frame).map_T_camera).all() for frame in frames)
            slam.close()
    assert refused > 15


def test_an_unsound_map_does_not_replace_a_sound_one(half_mapped, tmp_path):
    write_map(path := tmp_path / "map.gbp", saved := read_map(half_mapped))
    saved.tables["landmarks"]["position"][3] = np.nan
    with pytest.raises(InputError, match=r"landmarks\.position is not finite"):
        write_map(path, SavedMap(lambda: saved.tables))
    assert path.read_bytes() == half_mapped.read_bytes()


def test_a_disk_that_fills_leaves_the_old_map(half_mapped, tmp_path):
    write_map(path := tmp_path / "map.gbp", Slam().save())
    old, saved, limits = (
        path.read_bytes(),
        read_map(half_mapped),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    for room in 0, 100, 100_000, half_mapped.stat().st_size - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(InputError, match=r"cannot write .*File too large"):
                write_map(path, saved)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert path.read_bytes() == old and list(tmp_path.iterdir()) == [path]


KILLER = """
import os, random, signal, sys, time
import numpy as np
from ros2_gbp_slam import read_map, write_map

source, path = sys.argv[1:]
maps = [read_map(source).with_dense({"number": np.array([number])}) for number in (1, 2)]
start = time.perf_counter()
write_map(path, maps[0])
seconds = time.perf_counter() - start
random.seed(0)
for _ in range(100):
    if not (child := os.fork()):
        for number in range(10**6):
            write_map(path, maps[number % 2])
    time.sleep(random.uniform(0, 4 * seconds))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    print(read_map(path).dense["number"][0])
"""


def test_a_hundred_kills_leave_the_old_or_the_new_map_and_no_lasting_litter(half_mapped, tmp_path):
    command = [sys.executable, "-c", KILLER, half_mapped, path := tmp_path / "map.gbp"]
    numbers = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    assert len(numbers) == 100 and set(numbers) <= {"1", "2"}
    partial = list(tmp_path.glob(".partial-*/map.gbp"))
    assert partial
    for file in partial:
        os.utime(file, (0, time.time() - 100))
    write_map(path, read_map(path))
    assert not list(tmp_path.glob(".partial-*/map.gbp"))
