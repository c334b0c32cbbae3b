"""Outputs that appear whole or not at all: write aside, sync, rename."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ros2_gbp_slam.errors import InputError


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is an input."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if path.is_file() and any(source.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"cannot write {path}: it is also an input")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only")
    if not _is_stream(path):
        _check_parent(path)


def check_new_folder(path: Path) -> None:
    """Refuse a folder that cannot be made, or whose place is taken by anything but an empty one."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"cannot write {path}: it already exists; remove it or pick another name")
    _check_parent(path)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block ends without an error."""
    check_output(path)
    try:
        if _is_stream(path):
            yield path
            return
        with _staged(path) as staged:
            yield staged
            if path.exists():
                shutil.copymode(path, staged)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield the name of a folder to create and fill, which then becomes the new folder `path`."""
    check_new_folder(path)
    with _staged(path) as staged:
        yield staged


def write_text(path: Path, text: str) -> None:
    """Replace the file `path` with `text`."""
    with atomic_file(path) as staged:
        staged.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    # Resolving writes through a link. The staged copy keeps the name, which some writers read.
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as aside:
        staged = Path(aside, target.name)
        yield staged
        for file in filter(Path.is_file, [staged, *staged.rglob("*")]):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        staged.replace(target)


def _is_stream(path: Path) -> bool:
    """A device or pipe, such as /dev/null, must be written in place and never replaced."""
    return path.is_char_device() or path.is_fifo()


def _check_parent(path: Path) -> None:
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {folder}: {error.strerror}") from error
