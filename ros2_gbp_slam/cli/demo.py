"""`gbp-slam demo`: a simulated loop, before and after it closes."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ros2_gbp_slam.cli.options import AsJson
from ros2_gbp_slam.cli.terminal import note, print_json, print_summary, progress_bar
from ros2_gbp_slam.formats.atomic import check_new_folder, check_output

if TYPE_CHECKING:
    from ros2_gbp_slam.cli.drift import Drift
    from ros2_gbp_slam.cli.room import RoomTour

DRIVE_KEYFRAMES = 400


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PNG", help="Where to save the picture.")
    ] = Path("gbp-slam-demo.png"),
    bag: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also save the input as a bag.")
    ] = None,
    drive: Annotated[
        bool, typer.Option("--drive", help="An outside front end's keyframes in place of images.")
    ] = False,
    keyframes: Annotated[
        int | None, typer.Option(min=50, max=20_000, help="The drive, with this many, 1 m apart.")
    ] = None,
    ros: Annotated[
        bool, typer.Option("--ros", help="Through the real node, on localhost only.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="Picks the world and the noise.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Map a rendered room from its images, and show the drift before and after the loop closes."""
    check_output(output)
    if bag is not None:
        check_new_folder(bag)
    count = keyframes or DRIVE_KEYFRAMES
    result = _drive(count, seed, ros, bag) if drive or keyframes else _room(seed, ros, bag)
    result.draw(output)
    if as_json:
        print_json(result.report())
    else:
        print_summary(result.summary() | {"Wrote": f"{output} and {bag}" if bag else output})


def _room(seed: int, ros: bool, bag: Path | None) -> "RoomTour":
    with progress_bar("Mapping") as update:
        from ros2_gbp_slam.cli.room import RoomTour, demo_room, track_offline
        from ros2_gbp_slam.ros.demo import track_through_node

        sequence = demo_room(seed)
        track = partial(track_through_node, note=note) if ros else track_offline
        tour = RoomTour(sequence, track(sequence, update))
        if bag is not None:
            from ros2_gbp_slam.formats.image_bag_writer import write_image_bag

            write_image_bag(bag, sequence)
    return tour


def _drive(keyframes: int, seed: int, ros: bool, bag: Path | None) -> "Drift":
    with progress_bar("Driving") as update:
        from ros2_gbp_slam.cli.drift import Drift, close_loop_offline, demo_drive
        from ros2_gbp_slam.ros.demo import run_through_node

        drive = demo_drive(keyframes, seed)
        result = run_through_node(drive, update, note) if ros else close_loop_offline(drive, update)
        if bag is not None:
            from ros2_gbp_slam.formats.bag import write_bag

            write_bag(bag, drive)
    return Drift(drive, *result)
