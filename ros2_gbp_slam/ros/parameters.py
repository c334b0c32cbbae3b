"""ROS parameters, derived from the dataclasses of settings."""

from dataclasses import Field, fields, replace
from typing import Any, TypeVar, cast

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.ros.settings import SECTIONS, LiveSettings

Settings = TypeVar("Settings")


class Parameters:
    """`parameters[Config]` is the present, checked value. Any thread may read it."""

    def __init__(self, node: Node) -> None:
        self.is_in_use = False  # Then only `LiveSettings` may change.
        self._node = node
        self._values: dict[type, Any] = {
            kind: kind(**{each.name: _declare(node, each) for each in fields(kind)})
            for kind in SECTIONS.values()
        }
        node.add_on_set_parameters_callback(self._on_set)

    def __getitem__(self, kind: type[Settings]) -> Settings:
        return cast(Settings, self._values[kind])

    @property
    def live(self) -> LiveSettings:
        return self[LiveSettings]

    def set(self, name: str, value: object) -> None:
        (result,) = self._node.set_parameters([Parameter(name, value=value)])
        if not result.successful:
            raise InputError(result.reason)

    def _on_set(self, parameters: list[Parameter]) -> SetParametersResult:
        given = {parameter.name: parameter.value for parameter in parameters}
        try:
            self._values = {kind: self._changed(old, given) for kind, old in self._values.items()}
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _changed(self, old: Any, given: dict[str, Any]) -> Any:
        changes = {f.name: _typed(f, given[f.name]) for f in fields(old) if f.name in given}
        new = replace(old, **changes)
        if self.is_in_use and new != old and not isinstance(old, LiveSettings):
            names = ", ".join(changes)
            raise InputError(f"{names} can change only at start-up, or in the state unconfigured")
        return new


def _declare(node: Node, setting: Field[Any]) -> Any:
    kind, low, high = type(setting.default), setting.metadata["low"], setting.metadata["high"]
    # Typed dynamically, or ROS would refuse `huber:=3` for not being `3.0`.
    descriptor = ParameterDescriptor(
        description=setting.metadata["description"],
        additional_constraints=", ".join(setting.metadata["choices"]),
        dynamic_typing=True,
    )
    if low is not None and kind is int:
        descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
    elif low is not None:
        limits = FloatingPointRange(from_value=float(low), to_value=float(high))
        descriptor.floating_point_range = [limits]
    try:
        value = node.declare_parameter(setting.name, setting.default, descriptor).value
    except ParameterException as error:
        raise InputError(f"{setting.name} is outside its range of {low:g} to {high:g}") from error
    return _typed(setting, value)


def _typed(setting: Field[Any], value: Any) -> Any:
    """Undo YAML's guesses: 3 for 3.0, and true for the word."""
    kinds = type(setting.default), type(value)
    if kinds == (str, bool):
        return str(value).lower()
    return float(value) if kinds == (float, int) else value
