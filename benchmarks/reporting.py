"""Timing and tables, for every benchmark."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")
Row = dict[str, str]
Table = Callable[[argparse.Namespace], Iterable[Row]]


def timed(call: Callable[[], Result]) -> tuple[Result, float]:
    """In CPU seconds: on a busy machine, the wall clock would favour short solves."""
    start = time.process_time()
    return call(), time.process_time() - start


def best_of(repeats: int, call: Callable[[], Result]) -> tuple[Result, float]:
    """The first call loads the kernels."""
    return call(), min(timed(call)[1] for _ in range(repeats))


def ms(seconds: float) -> str:
    if not np.isfinite(seconds):
        return "-"
    return f"{1e3 * seconds:.{0 if seconds >= 0.1 else 1 if seconds >= 0.01 else 2}f}"


def times(ratio: float) -> str:
    return f"{ratio:.1f}x" if 0 < ratio < np.inf else "-"


def print_table(title: str | None, rows: Iterable[Row]) -> None:
    """As Markdown, each row as soon as it is known. The first row names the columns."""
    columns: list[str] = []
    print(f"{title}\n")
    for row in rows:
        if not columns:
            columns = list(row)
            print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        print(f"| {' | '.join(row.get(column, '') for column in columns)} |", flush=True)
    print()


def geometric_mean(ratios: list[float]) -> float:
    return float(np.prod(ratios) ** (1 / len(ratios)))


def print_tables(parser: argparse.ArgumentParser, *tables: Table) -> None:
    """The main function of a script that takes a data folder. Docstrings are the titles."""
    names = {table.__name__: table for table in tables}
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these tables")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs; the best counts")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    for name in arguments.only:
        print_table(names[name].__doc__, names[name](arguments))
