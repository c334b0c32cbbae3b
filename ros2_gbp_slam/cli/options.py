"""Options that mean the same in several commands."""

from typing import Annotated

import typer

Repeat = Annotated[
    int,
    typer.Option(min=1, max=10_000, metavar="N", help="Report the fastest of N cold solves."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only one JSON object on stdout.")]
