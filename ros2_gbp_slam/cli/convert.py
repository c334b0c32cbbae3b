"""`gbp-slam convert`: a data set as a bag of the node's topics."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ros2_gbp_slam.cli.options import GroundTruth, Source
from ros2_gbp_slam.cli.terminal import print_summary, progress_bar, warn
from ros2_gbp_slam.formats.atomic import check_new_folder


def convert(
    source: Source,
    bag: Annotated[Path, typer.Argument(metavar="BAG", help="The folder to create.")],
    ground_truth: GroundTruth = None,
    storage: Annotated[Literal["mcap", "sqlite3"], typer.Option(help="The bag's format.")] = "mcap",
) -> None:
    """Turn a data set into a bag of the node's topics."""
    check_new_folder(bag)
    with progress_bar("Converting") as update:
        from ros2_gbp_slam.cli.recordings import open_recording, with_progress
        from ros2_gbp_slam.formats.bag import write_bag

        recording = open_recording(source, ground_truth, warn)
        write_bag(bag, with_progress(recording, update), storage)
    print_summary({"Wrote": bag})
