"""Ceres, GTSAM and g2o behind one interface. README.md says how to install them."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from peers import with_ceres


def installed() -> dict[str, ModuleType]:
    """By name. Each has `bundle_run(problem, options)` and `graph_run(problem, options)`."""
    present = {
        "Ceres": (with_ceres.BUILD / "ceres_pgo").is_file(),
        "GTSAM": find_spec("gtsam") is not None,
        "g2o": find_spec("g2opy") is not None,
    }
    if missing := [name for name in present if not present[name]]:
        print(f"Not installed: {', '.join(missing)}. See benchmarks/peers/README.md.")
    return {name: import_module(f"peers.with_{name.lower()}") for name in present if present[name]}
