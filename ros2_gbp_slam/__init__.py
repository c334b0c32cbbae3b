"""Visual SLAM for ROS 2 by Gaussian belief propagation.

The names in `__all__` are the Python API. Each loads on first use, since importing numba takes a
while and the command line should start at once.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "adjust": ["adjust_bundle"],
    "config": ["Config"],
    "errors": ["InputError"],
    "formats.bundle": ["read_bundle", "write_bundle"],
    "formats.g2o": ["read_g2o", "write_g2o"],
    "formats.map_file": ["read_map", "write_map"],
    "formats.stereo_tracks": ["read_stereo_tracks"],
    "frontend.aids": ["Aids"],
    "frontend.frames": ["Calibration", "Frame", "Rig"],
    "frontend.settings": ["TrackingConfig"],
    "geometry.camera": ["Camera"],
    "graph.bundle": ["Bundle"],
    "graph.events": ["Keyframe", "Loop", "Observations"],
    "graph.sensors": ["Measurement"],
    "incremental": ["adjust_incrementally"],
    "simulation.drive": ["simulate_drive"],
    "simulation.scene": ["simulate_bundle"],
    "slam": ["Slam"],
    "solvers.bundle.batch": ["solve_bundle"],
    "solvers.bundle.marginals": ["bundle_marginals"],
    "solvers.pose_graph": ["PoseGraph", "marginal_covariances", "solve_pose_graph"],
    "visual_slam": ["VisualSlam"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
