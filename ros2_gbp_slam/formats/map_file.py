"""`map.gbp`: a ZIP archive of a JSON header and NumPy tables. docs/maps.md describes it."""

import json
import shutil
import struct
import time
import tokenize
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_file, check_output
from ros2_gbp_slam.formats.map_checks import check_tables
from ros2_gbp_slam.graph.saved import GRAPH, RECORDS, VERSION, SavedMap
from ros2_gbp_slam.graph.tables import Records
from ros2_gbp_slam.mapping.intake import MOST_KEYFRAMES, MOST_OBSERVATIONS

HEADER, FORMAT, DENSE = "map.json", "ros2_gbp_slam map", "dense/"
MOST_BYTES, MOST_HEADER_BYTES, MOST_TABLES = 16 << 30, 1 << 16, 100
MOST_ROWS = {"keyframes": MOST_KEYFRAMES, "observations": MOST_OBSERVATIONS}
PIECE = 1 << 20  # bytes: other threads run while each is summed and written
ABANDONED = 60.0  # seconds since a partial file was last written to
# What zipfile and NumPy raise for bytes that make no sense.
NONSENSE = (
    zipfile.BadZipFile,
    struct.error,
    tokenize.TokenError,
    EOFError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def write_map(path: Path | str, saved: SavedMap) -> None:
    """Replace the file whole, or raise `InputError` and leave it as it was."""
    path = Path(path)
    check_map_output(path)
    tables = {**saved.tables, **{DENSE + name: rows for name, rows in saved.dense.items()}}
    try:  # A good map must not give way to one that could not be read.
        _check_size(sum(rows.nbytes + MOST_HEADER_BYTES for rows in tables.values()))
        check_tables(saved.tables)
    except InputError as error:
        raise InputError(f"cannot write {path}: {error}") from error
    _remove_abandoned(path)
    with atomic_file(path) as staged, zipfile.ZipFile(staged, "w") as archive:
        header = json.dumps({"format": FORMAT, "version": VERSION})
        archive.writestr(zipfile.ZipInfo(HEADER), header)
        for name, rows in tables.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                _write_table(entry, name, rows)


def read_map(path: Path | str) -> SavedMap:
    """Read and check a map, or raise `InputError` with the cause."""
    with _opened(Path(path)) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        wanted = RECORDS if set(names) & (RECORDS.keys() - GRAPH) else GRAPH
        if missing := [name for name in wanted if name not in names]:
            raise InputError(f"it is damaged: it has no table {missing[0]}")
        tables = {name: _read_table(archive, name) for name in wanted}
        dense = {
            name.removeprefix(DENSE): _read_table(archive, name)
            for name in names
            if name.startswith(DENSE)
        }
        try:
            check_tables(tables)
        except InputError as error:
            raise InputError(f"it is damaged: {error}") from error
    return SavedMap(lambda: tables, dense)


def check_map_output(path: Path | str, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that cannot be written, is an input, or holds anything but a sound map."""
    check_output(path := Path(path), inputs)
    if path.is_file():
        with _opened(path, "will not overwrite") as archive:
            if damaged := archive.testzip():
                raise InputError(f"it is damaged: {damaged} does not match its checksum")


@contextmanager
def _opened(path: Path, refusal: str = "cannot read") -> Iterator[zipfile.ZipFile]:
    """Every fault in the block becomes an `InputError` that names the file."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "it is not a regular file")
        with path.open("rb") as file:
            start, size = file.read(30 + len(HEADER)), file.seek(0, 2)
            _check_size(size)
            if not zipfile.is_zipfile(file):
                is_ours = b"PK\3\4".startswith(start[:4]) and HEADER.encode().startswith(start[30:])
                cause = "it is truncated" if is_ours else "it is not a map: it is no ZIP archive"
                raise InputError(cause if size else "it is empty")
            with zipfile.ZipFile(file) as archive:
                _check_archive(archive, size)
                yield archive
    except InputError as error:
        raise InputError(f"{refusal} {path}: {error}") from error
    except OSError as error:
        raise InputError(f"{refusal} {path}: {error.strerror or error}") from error
    except NONSENSE as error:
        raise InputError(f"{refusal} {path}: it is damaged: {str(error)[:200]}") from error


def _check_archive(archive: zipfile.ZipFile, size: int) -> None:
    entries = archive.infolist()
    if HEADER not in archive.namelist():
        raise InputError(f"it is not a map: the archive has no {HEADER}")
    if archive.getinfo(HEADER).compress_type == zipfile.ZIP_STORED:
        with archive.open(HEADER) as entry:
            _check_header(entry.read(MOST_HEADER_BYTES))
    # Uncompressed, and so bounded by the file's size, whatever its tables claim.
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise InputError("it is compressed: pack its contents again with `zip -0`")
    if len(entries) > MOST_TABLES or sum(entry.file_size for entry in entries) > size:
        raise InputError("it is damaged: its directory lists more than a map can hold")


def _check_header(text: bytes) -> None:
    header = None
    with suppress(ValueError):
        header = json.loads(text)
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError(f"it is not a map: {HEADER} does not name the format {FORMAT!r}")
    version = header.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"it has version {version} of the format, and this program knows only version "
            f"{VERSION}: a newer ros2_gbp_slam wrote it"
        )
    if version != VERSION:
        raise InputError(f"it is damaged: its version is {version!r:.40}")


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"it takes {size / 2**30:.1f} GiB; the limit is {MOST_BYTES >> 30} GiB")


def _write_table(entry: IO[bytes], name: str, rows: Records) -> None:
    if rows.ndim != 1 or rows.dtype.hasobject:
        raise InputError(f"{name} is not a flat table of numbers")
    npy.write_array_header_1_0(entry, npy.header_data_from_array_1_0(rows))
    data = np.ascontiguousarray(rows).view(np.uint8).data
    for start in range(0, len(data), PIECE):
        entry.write(data[start : start + PIECE])


def _read_table(archive: zipfile.ZipFile, name: str) -> Records:
    """`np.load` would allocate whatever a table claims, and can leave its checksum unread."""
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as entry:
        npy.read_magic(entry)
        shape, _, dtype = npy.read_array_header_1_0(entry)
        if len(shape) != 1 or dtype.hasobject or dtype != RECORDS.get(name, dtype):
            raise InputError(f"it is damaged: {name} does not have the right columns")
        if shape[0] > MOST_ROWS.get(name, MOST_BYTES):
            raise InputError(f"it has {shape[0]} {name}; the limit is {MOST_ROWS.get(name)}")
        size = info.file_size - entry.tell()
        if shape[0] * dtype.itemsize != size:
            raise InputError(f"it is damaged: {name} is not as long as it says")
        data = np.empty(size, np.uint8)
        for start in range(0, size, PIECE):
            data.data[start : start + PIECE] = entry.read(PIECE)
    return data.view(dtype)


def _remove_abandoned(path: Path) -> None:
    """What writers of this file left when they were killed."""
    target = path.resolve()
    for folder in target.parent.glob(".partial-*"):
        with suppress(OSError):
            if time.time() - (folder / target.name).stat().st_mtime > ABANDONED:
                shutil.rmtree(folder)
