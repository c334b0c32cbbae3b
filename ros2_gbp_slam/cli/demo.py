"""`gbp-slam demo`: a simulated drive, before and after its loop closes."""

from pathlib import Path
from typing import Annotated

import typer

from ros2_gbp_slam.cli.options import AsJson
from ros2_gbp_slam.cli.terminal import note, print_json, print_summary, progress_bar
from ros2_gbp_slam.formats.atomic import check_new_folder, check_output


def demo(
    ros: Annotated[
        bool, typer.Option("--ros", help="Go through the real node over topics, on localhost only.")
    ] = False,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PNG", help="Where to save the picture.")
    ] = Path("gbp-slam-demo.png"),
    bag: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the drive as a bag.")
    ] = None,
    keyframes: Annotated[int, typer.Option(min=50, max=20_000, help="A metre apart.")] = 400,
    seed: Annotated[int, typer.Option(min=0, help="Picks the landmarks and the noise.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Simulate a looped stereo drive, and show the drift before and after the loop closes."""
    check_output(output)
    if bag is not None:
        check_new_folder(bag)

    with progress_bar("Driving") as update:
        from ros2_gbp_slam.cli.drift import Drift, close_loop_offline, demo_drive
        from ros2_gbp_slam.ros.demo import run_through_node

        drive = demo_drive(keyframes, seed)
        result = run_through_node(drive, update, note) if ros else close_loop_offline(drive, update)
        drift = Drift(drive, *result)
        drift.draw(output)
    if bag is not None:
        from ros2_gbp_slam.formats.bag import write_bag

        write_bag(bag, drive)
    if as_json:
        print_json(drift.report())
    else:
        print_summary(drift.summary() | {"Wrote": f"{output} and {bag}" if bag else output})
