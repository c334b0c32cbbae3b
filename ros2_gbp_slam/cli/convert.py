"""`gbp-slam convert`: a data set as a bag of the node's topics."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ros2_gbp_slam.cli.options import Assignments, CameraOption, GroundTruth, Source, Topics
from ros2_gbp_slam.cli.terminal import print_summary, progress_bar, warn
from ros2_gbp_slam.formats.atomic import check_new_folder


def convert(
    source: Source,
    bag: Annotated[Path, typer.Argument(metavar="BAG", help="The folder to create.")],
    ground_truth: GroundTruth = None,
    camera: CameraOption = None,
    topics: Topics = None,
    assignments: Assignments = None,
    storage: Annotated[Literal["mcap", "sqlite3"], typer.Option(help="The bag's format.")] = "mcap",
    compress: Annotated[
        bool, typer.Option("--compress", help="Write images as JPEG, and depth as PNG.")
    ] = False,
) -> None:
    """Turn a data set into a bag of the node's topics."""
    check_new_folder(bag)
    with progress_bar("Converting") as update:
        from ros2_gbp_slam.cli.recordings import Input, frames_with_progress, with_progress
        from ros2_gbp_slam.cli.settings import settings_from
        from ros2_gbp_slam.formats.bag import write_bag
        from ros2_gbp_slam.formats.image_bag_writer import write_image_bag
        from ros2_gbp_slam.formats.recording import Recording

        given = Input(source, ground_truth, camera, topics or [])
        opened = given.open(settings_from(assignments or []), warn)
        if isinstance(opened, Recording):
            write_bag(bag, with_progress(opened, update), storage)
        else:
            write_image_bag(bag, frames_with_progress(opened, update), storage, compress)
    print_summary({"Wrote": bag})
