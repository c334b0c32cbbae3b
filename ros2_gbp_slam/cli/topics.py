"""`gbp-slam topics`: which of a bag's topics stand for the node's inputs."""

from pathlib import Path
from typing import Annotated

import typer

from ros2_gbp_slam.cli.options import AsJson
from ros2_gbp_slam.cli.terminal import print_json, print_summary


def topics(
    bag: Annotated[Path, typer.Argument(metavar="BAG", help="A ROS 2 bag, mcap or sqlite3.")],
    as_json: AsJson = False,
) -> None:
    """Show which topics of a bag `run` and the launch file would use."""
    from ros2_gbp_slam.formats.bag import find_topics, keyframe_topics
    from ros2_gbp_slam.formats.bag_files import open_bag
    from ros2_gbp_slam.formats.image_bag import bag_topics
    from ros2_gbp_slam.formats.messages import TOPICS

    with open_bag(bag) as reader:
        if keyframe_topics(reader):
            ours = find_topics(bag, reader).items()
            found = {topic.name: name for name, topic in ours if topic in TOPICS.values()}
        else:
            found = bag_topics(reader)
    (print_json if as_json else print_summary)(found)
