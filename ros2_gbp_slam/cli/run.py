"""`gbp-slam run`: the node's algorithm offline."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from ros2_gbp_slam.cli.options import AsJson, Assignments, CameraOption, GroundTruth, Source, Topics
from ros2_gbp_slam.cli.terminal import print_json, print_summary, progress_bar, warn
from ros2_gbp_slam.formats.atomic import check_output

OUTPUTS = (
    *("trajectory.tum", "map.ply", "report.json", "summary.png"),
    *("cloud.ply", "map.yaml", "map.pgm"),
)
MOST_WARNINGS = 5  # Of each kind. The report has them all.


def run(
    source: Source,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to put the trajectory, maps and report."
        ),
    ],
    ground_truth: GroundTruth = None,
    camera: CameraOption = None,
    topics: Topics = None,
    map_file: Annotated[
        Path | None, typer.Option("--map", metavar="FILE", help="A saved map to continue.")
    ] = None,
    localise: Annotated[
        bool, typer.Option("--localise", "--localize", help="Find poses in --map, and add nothing.")
    ] = False,
    solver: Annotated[
        Literal["gbp", "cgnr"] | None,
        typer.Option(help="Belief propagation (the default), or CGNR on a sliding window."),
    ] = None,
    assignments: Assignments = None,
    picture: Annotated[bool, typer.Option(help="Whether to draw summary.png.")] = True,
    as_json: AsJson = False,
) -> None:
    """Run SLAM on a recording or a data set, without ROS."""
    if localise and map_file is None:
        raise typer.BadParameter("it needs --map FILE", param_hint="--localise")
    with progress_bar("Localising" if localise else "Mapping") as update:
        from ros2_gbp_slam.cli.offline import run_offline
        from ros2_gbp_slam.cli.recordings import Input
        from ros2_gbp_slam.cli.settings import settings_from
        from ros2_gbp_slam.cli.timing import announce_compiling
        from ros2_gbp_slam.formats.map_file import check_map_output, read_map

        settings = settings_from([*(assignments or []), *([f"solver={solver}"] if solver else [])])
        given = Input(source, ground_truth, camera, topics or [])
        for name in OUTPUTS:
            check_output(output / name, given.files())
        saved = read_map(map_file) if map_file else None
        if not localise:
            check_map_output(output / "map.gbp", [map_file] if map_file else [])
        with announce_compiling():
            results = run_offline(given, settings, update, saved, localise)

    with progress_bar("Writing"):
        if picture:
            from ros2_gbp_slam.cli.run_view import draw_run
        written = results.write(
            output, {"summary.png": partial(draw_run, results)} if picture else {}
        )
    if stale := [name for name in OUTPUTS if name not in written and (output / name).exists()]:
        warn(f"left from an earlier run in {output}: {', '.join(stale)}")
    for kind, lines in ("rejections", results.run.rejected), ("notices", results.run.notices):
        for line in lines[:MOST_WARNINGS]:
            warn(line)
        if len(lines) > MOST_WARNINGS:
            warn(f"report.json lists {len(lines) - MOST_WARNINGS:,} more {kind}")
    if as_json:
        print_json(results.report())
    else:
        print_summary(results.summary() | {"Wrote": f"{', '.join(written)} in {output}"})
