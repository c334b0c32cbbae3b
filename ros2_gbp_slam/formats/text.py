"""Text files of numbers: parsed at NumPy's speed, with errors that name the line."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.geometry.matrices import Floats, Ints

MAX_BYTES = 2**30
LAST_STAMP = 2**31 * 10**9 - 1  # Of a ROS message, in nanoseconds.
_CSV_MARKS = str.maketrans(',;"', "   ")


@dataclass(frozen=True)
class Lines:
    """Lines of a file that hold something, without their `#` comments."""

    path: Path
    text: list[str]
    numbers: Ints  # Of each line in the file, from 1.

    @classmethod
    def read(cls, path: Path) -> Lines:
        """Read `path`, which must not be empty."""
        lines = [line.partition("#")[0].strip() for line in read_text(path).split("\n")]
        numbers = np.flatnonzero(np.fromiter(map(bool, lines), bool, len(lines))) + 1
        if not len(numbers):
            raise InputError(f"{path} holds no data")
        return cls(path, list(filter(None, lines)), numbers)

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, rows: slice | Ints) -> Lines:
        text = self.text[rows] if isinstance(rows, slice) else [self.text[i] for i in rows.tolist()]
        return Lines(self.path, text, self.numbers[rows])

    def without_title(self) -> Lines:
        """Drop the lines of words, such as a title or column names, above the first numbers."""
        for row, line in enumerate(self.text):
            words = line.split()
            if not line[0].isalpha() or 2 * sum(map(_is_number, words)) > len(words):
                return self[row:]
        if not self.text:
            raise InputError(f"{self.path} holds no data")
        raise self.error(0, f"expected numbers, found {_quote(self.text[0])}")

    def without_commas(self) -> Lines:
        """The same lines with spaces between their values, for a CSV file."""
        text = [line.translate(_CSV_MARKS).strip() for line in self.text]
        return Lines(self.path, text, self.numbers)[np.flatnonzero(list(map(bool, text)))]

    def stamps(self, unit: int) -> Ints:
        """Each line's first value, a time in `unit` nanoseconds, as nanoseconds to the digit."""
        stamps = np.empty(len(self), np.int64)
        for row, line in enumerate(self.text):
            word = line.split(maxsplit=1)[0]
            try:
                stamp = (Decimal(word) * unit).quantize(1)
                valid = 0 <= stamp <= LAST_STAMP
            except ArithmeticError:
                valid = False
            if not valid:
                name = "seconds" if unit > 1 else "nanoseconds"
                raise self.error(row, f"{_quote(word)} is not a time in {name}")
            stamps[row] = int(stamp)
        return stamps

    def words(self) -> Lines:
        """The same text with a word on each line, for numbers that may be wrapped in any way."""
        counts = [len(line.split()) for line in self.text]
        return Lines(self.path, " ".join(self.text).split(), self.numbers.repeat(counts))

    def error(self, row: int, cause: str) -> InputError:
        """An error that names the file and the line of `row`."""
        return InputError(f"{self.path}, line {self.numbers[row]}: {cause}")

    @contextmanager
    def blame(self, row: int) -> Iterator[None]:
        """Add the file and the line of `row` to an error raised by what is built from it."""
        try:
            yield
        except InputError as error:
            raise self.error(row, str(error)) from error

    def require(self, valid: NDArray[np.bool_], cause: str) -> None:
        """Raise for the first line on which `valid`, a value or a row for each line, is false."""
        if not valid.all():
            raise self.error(int(np.argwhere(~valid)[0, 0]), cause)

    def table(self, columns: int, layout: str) -> Floats:
        """Finite numbers, shape (lines, columns). `layout` tells the user what a line holds."""
        table: Floats = self.records([("row", float, (columns,))], layout)["row"]
        self.require(np.isfinite(table), "a number is NaN or infinite")
        return table

    def ids(self, column: Floats, name: str, limit: int) -> Ints:
        """A column of a table as whole numbers from 0 to `limit` - 1."""
        valid = (column == np.floor(column)) & (column >= 0) & (column < limit)
        self.require(valid, f"{name} must be a whole number from 0 to {limit - 1}")
        return column.astype(np.int64)

    def records(self, fields: DTypeLike, layout: str) -> NDArray[Any]:
        """One record for each line, of a structured type: for lines that mix words and numbers."""
        dtype = np.dtype(fields)
        records = _parse(self.text, dtype)
        if records is not None:
            return records
        low, high = 0, len(self)
        while high - low > 1:
            middle = (low + high) // 2
            parses = _parse(self.text[low:middle], dtype) is not None
            low, high = (middle, high) if parses else (low, middle)
        raise self.error(low, f"{_fault(self.text[low].split(), dtype)}; expected {layout}")


def format_rows(*columns: NDArray[Any]) -> str:
    """A line for each row of the arrays set side by side, in digits that read back exactly."""
    fields = [map(str, field) for array in columns for field in np.atleast_2d(array.T).tolist()]
    return "".join([" ".join(row) + "\n" for row in zip(*fields, strict=True)])


def read_text(path: Path, limit: int | None = None) -> str:
    """The text of a file of at most `limit` bytes."""
    limit = limit or MAX_BYTES
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text")
    return text


def _parse(lines: list[str], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    try:
        with warnings.catch_warnings():  # Older NumPy only warns as it reads 3.5 as 3.
            warnings.filterwarnings("error", "loadtxt", DeprecationWarning)
            return np.loadtxt(lines, dtype, comments=None, ndmin=1) if lines else np.empty(0, dtype)
    except (ValueError, OverflowError):
        return None


def _fault(words: list[str], dtype: np.dtype[Any]) -> str:
    """Why `words` are no record of `dtype`."""
    fields = [dtype[name] for name in dtype.names or ()]
    kinds = [field.base for field in fields for _ in np.ndindex(field.shape)]
    for word, kind in zip(words, kinds, strict=False):
        if _parse([word], kind) is None:
            return f"{_quote(word)} is not a {'number' if kind.kind == 'f' else 'valid integer'}"
    return f"found {len(words)} values, not {len(kinds)}"


def _is_number(word: str) -> bool:
    return _parse([word], np.dtype(float)) is not None


def _quote(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:40] + "...")
