"""`gbp-slam run`: the node's algorithm offline."""

from pathlib import Path
from typing import Annotated

import typer

from ros2_gbp_slam.cli.options import AsJson, GroundTruth, Source
from ros2_gbp_slam.cli.settings import Settings, config_from
from ros2_gbp_slam.cli.terminal import print_json, print_summary, progress_bar, warn
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import check_output

OUTPUTS = ("trajectory.tum", "map.ply", "report.json", "summary.png")


def run(
    source: Source,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help=f"Where to put {', '.join(OUTPUTS)}."),
    ],
    ground_truth: GroundTruth = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Run SLAM on a recording, one keyframe at a time, without ROS."""
    config = config_from(settings or [])
    from ros2_gbp_slam.cli.recordings import input_files, open_recording, with_progress

    inputs = input_files(source, ground_truth)
    for name in OUTPUTS:
        check_output(output / name, inputs)
    rejected: list[str] = []
    recording = open_recording(source, ground_truth, rejected.append)

    with progress_bar("Mapping") as update:
        from ros2_gbp_slam.cli.replay import Replay
        from ros2_gbp_slam.cli.results import Results
        from ros2_gbp_slam.cli.timing import announce_compiling

        with announce_compiling():
            replay = Replay(config, rejected)
            replay.feed(with_progress(recording, update).events)
    if not replay.keyframes:
        cause = f"; the first rejection: {rejected[0]}" if rejected else ""
        raise InputError(f"{source} holds no usable keyframe{cause}")

    results = Results(source, replay, recording.ground_truth)
    with progress_bar("Writing"):
        results.write(*(output / name for name in OUTPUTS))
    for kind, lines in ("rejected messages", replay.rejected), ("notices", replay.notices):
        if lines:
            warn(f"report.json lists {len(lines):,} {kind}; the first: {lines[0]}")
    if as_json:
        print_json(results.report())
    else:
        print_summary(results.summary() | {"Wrote": f"{', '.join(OUTPUTS)} in {output}"})
