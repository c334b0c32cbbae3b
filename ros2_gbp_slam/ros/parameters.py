"""ROS parameters, derived from a dataclass of settings."""

from dataclasses import Field, fields
from typing import Any, TypeVar

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from ros2_gbp_slam.errors import InputError

Settings = TypeVar("Settings")


def declare_settings(node: Node, kind: type[Settings]) -> Settings:
    """Declare a read-only parameter for each field, and return the values that the user chose."""
    declared: Any = kind
    return kind(**{each.name: _declare(node, each) for each in fields(declared)})


def _declare(node: Node, setting: Field[Any]) -> Any:
    kind, low, high = type(setting.default), setting.metadata["low"], setting.metadata["high"]
    # Typed dynamically, or ROS would refuse `huber:=3` for not being `3.0`.
    descriptor = ParameterDescriptor(
        description=setting.metadata["description"], read_only=True, dynamic_typing=True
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
    return float(value) if kind is float and type(value) is int else value
