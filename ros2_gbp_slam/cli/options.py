"""Arguments and options that mean the same in several commands."""

from pathlib import Path
from typing import Annotated

import typer

from ros2_gbp_slam.errors import InputError


def _existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return path


Repeat = Annotated[
    int,
    typer.Option(min=1, max=10_000, metavar="N", help="Report the fastest of N cold solves."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only one JSON object on stdout.")]
Source = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        callback=_existing,
        help="A bag, or a TUM RGB-D, KITTI, EuRoC or stereo-tracks folder.",
    ),
]
CameraOption = Annotated[
    str | None,
    typer.Option(
        "--camera",
        metavar="FILE|FX,FY,CX,CY",
        help="For a TUM folder: a ROS calibration file, or the intrinsics.",
    ),
]
Topics = Annotated[
    list[str] | None,
    typer.Option(
        "--topic",
        metavar="INPUT=TOPIC",
        help="The bag's topic for one of the node's inputs, such as rgb/image. May be repeated.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="Change one of the node's parameters, such as features=400. May be repeated.",
    ),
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
