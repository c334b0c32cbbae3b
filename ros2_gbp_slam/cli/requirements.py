"""ROS is optional: say so in one line when a command needs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from ros2_gbp_slam.errors import InputError


@contextmanager
def needs_ros(command: str) -> Iterator[None]:
    """Wrap the imports of a command that cannot work without ROS."""
    try:
        yield
    except ImportError as error:
        cause = f"{error.name} cannot be imported" if error.name else str(error)
        raise InputError(
            f"`{command}` needs ROS 2, but {cause}: source your ROS installation's setup.bash"
        ) from error
