"""`--set NAME=VALUE`: the node's algorithm parameters, on the command line."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.errors import InputError

_DEFAULTS = asdict(Config())

Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help=f"Change one of the node's parameters: {', '.join(_DEFAULTS)}. May be repeated.",
    ),
]


def config_from(assignments: list[str]) -> Config:
    """The defaults, changed by `name=value` or, as ROS spells it, `name:=value`."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, _, text = assignment.replace(":=", "=", 1).partition("=")
        if name not in _DEFAULTS:
            raise InputError(f"there is no setting {name!r}; there are {', '.join(_DEFAULTS)}")
        kind = type(_DEFAULTS[name])
        try:
            values[name] = (
                bool(("false", "true").index(text.lower())) if kind is bool else kind(text)
            )
        except ValueError as error:
            raise InputError(f"{name} must be of type {kind.__name__}, not {text!r}") from error
    return Config(**values)
