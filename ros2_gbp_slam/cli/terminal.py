"""What commands show: results on stdout, progress and remarks on stderr."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


def note(message: str) -> None:
    """Say one line on stderr."""
    print(f"gbp-slam: {printable(message)}", file=sys.stderr)


def warn(message: str) -> None:
    """Say on stderr that something is amiss, although the command goes on."""
    note(f"warning: {message}")


def print_json(result: Mapping[str, object]) -> None:
    """Print a result as one object of strict JSON."""
    print(json.dumps(result, allow_nan=False))


def print_summary(rows: Mapping[str, object]) -> None:
    """Print a result for people, as aligned labels and values."""
    width = max(map(len, rows))
    for label, value in rows.items():
        print(f"{label:<{width}}  {printable(str(value))}")


@contextmanager
def progress_bar(label: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Show a bar while the block runs, if stderr is a terminal.

    Yields `update(done=None, total=None, detail=None)`, which changes what it is given.
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[detail]}", style="dim", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(printable(label), total=total, detail="")

        def update(
            done: int | None = None, total: int | None = None, detail: str | None = None
        ) -> None:
            bar.update(task, completed=done, total=total)
            if detail is not None:
                bar.update(task, detail=printable(detail))

        yield update


def printable(text: str) -> str:
    """Keep line breaks and control codes in file names and messages from acting on the terminal."""
    line = " ".join(text.splitlines())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
