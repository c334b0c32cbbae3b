"""Arguments and options that mean the same in several commands."""

from pathlib import Path
from typing import Annotated

import typer

Repeat = Annotated[
    int,
    typer.Option(min=1, max=10_000, metavar="N", help="Report the fastest of N cold solves."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only one JSON object on stdout.")]
Source = Annotated[
    Path, typer.Argument(metavar="INPUT", help="A bag of our topics, or a folder of stereo tracks.")
]
GroundTruth = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="True camera poses, in TUM's, KITTI's or GTSAM's layout."),
]


def positive(value: float | None) -> float | None:
    """An option callback. Unlike `min=`, it also refuses zero, NaN and infinity."""
    if value is not None and not 0 < value < float("inf"):
        raise typer.BadParameter(f"{value:g} is not a number above zero")
    return value
