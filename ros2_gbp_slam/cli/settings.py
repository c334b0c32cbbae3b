"""`--set NAME=VALUE`: the node's parameters, on the command line."""

from dataclasses import asdict
from typing import Any, NamedTuple

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.dense_maps import DenseSettings
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.aiding import RobotSettings
from ros2_gbp_slam.formats.pairing import ImageSettings
from ros2_gbp_slam.frontend.settings import TrackingConfig


class Settings(NamedTuple):
    config: Config = Config()
    tracking: TrackingConfig = TrackingConfig()
    images: ImageSettings = ImageSettings()
    dense: DenseSettings = DenseSettings()
    robot: RobotSettings = RobotSettings()

    def values(self) -> dict[str, Any]:
        return {name: value for group in self for name, value in asdict(group).items()}


def split_assignment(assignment: str) -> tuple[str, str]:
    """`name=value` or, as ROS spells it, `name:=value`."""
    name, _, text = assignment.partition("=")
    return name.removesuffix(":").strip(), text.strip()


def settings_from(assignments: list[str]) -> Settings:
    """The defaults, changed by the assignments."""
    values = Settings().values()
    for name, text in map(split_assignment, assignments):
        if name not in values:
            raise InputError(f"there is no setting {name!r}; there are {', '.join(values)}")
        kind = type(values[name])
        try:
            values[name] = (
                bool(("false", "true").index(text.lower())) if kind is bool else kind(text)
            )
        except ValueError as error:
            raise InputError(f"{name} must be of type {kind.__name__}, not {text!r}") from error
    groups: list[Any] = [
        type(group)(**{name: values[name] for name in asdict(group)}) for group in Settings()
    ]
    return Settings(*groups)
