"""The algorithm's settings. ROS parameters and the reference table derive from these."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from ros2_gbp_slam.errors import InputError

T = TypeVar("T")


def setting(
    default: T,
    description: str,
    low: float | None = None,
    high: float | None = None,
    choices: tuple[str, ...] = (),
) -> T:
    """A dataclass field with its description, and a number's range or a word's choices."""
    metadata = {"description": description, "low": low, "high": high, "choices": choices}
    return field(default=default, metadata=metadata)


def check_settings(settings: Any) -> None:
    """Refuse a value of the wrong type or outside its range."""
    for each in fields(settings):
        value, kind = getattr(settings, each.name), type(each.default)
        if not isinstance(value, (int, float) if kind is float else kind):
            raise InputError(f"{each.name} must be of type {kind.__name__}, not {value!r}")
        low, high = each.metadata["low"], each.metadata["high"]
        if low is not None and not low <= value <= high:
            raise InputError(f"{each.name} is {value!r}, outside its range of {low:g} to {high:g}")
        if (choices := each.metadata["choices"]) and value not in choices:
            raise InputError(f"{each.name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class Config:
    """Settings of `Slam`. The defaults serve every sensor."""

    solver: str = setting(
        "gbp", "Belief propagation on tiles, or CGNR on a sliding window.", choices=("gbp", "cgnr")
    )
    iterations: int = setting(12, "The most iterations in one round.", 1, 10_000)
    window: int = setting(50, "Keyframes that the cgnr solver adjusts.", 2, 1000)
    pixel_sigma: float = setting(
        1.0, "Noise of an observation that states none, in pixels.", 1e-3, 100.0
    )
    depth_sigma: float = setting(
        0.003, "Noise of a depth of 1 m, in metres. It grows with the depth squared.", 1e-5, 1.0
    )
    huber: float = setting(3.0, "Error at which the loss turns linear, in sigmas.", 0.1, 1e3)
    outlier_gate: float = setting(
        10.0, "Error beyond which an observation is rejected, in sigmas.", 1.0, 1e12
    )
    initial_depth: float = setting(
        1.0, "Depth at which the first monocular landmarks start, in metres.", 1e-3, 1e4
    )
    memory_budget: float = setting(
        0.0,
        "Megabytes for the graph, beyond which old parts are thinned. 0 for any.",
        0.0,
        1e6,
    )
    tile_bytes: int = setting(262_144, "Memory of one tile, in bytes.", 8192, 2**26)
    threads: int = setting(1, "Threads that share the tiles of a large graph.", 1, 1024)
    sleep_threshold: float = setting(
        3e-4, "Motion in one iteration under which a tile sleeps, in sigmas. 0 for never.", 0.0, 1.0
    )
    precision: str = setting(
        "mixed", "Arithmetic of the CGNR solvers.", choices=("mixed", "float32", "float64")
    )

    def __post_init__(self) -> None:
        check_settings(self)

    @property
    def loss(self) -> tuple[float, float]:
        """The arguments of the functions in `graph.losses`."""
        return float(self.huber), float(self.outlier_gate)
