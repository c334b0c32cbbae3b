"""Which numbers each part of a solve uses. Residuals, updates and factorising are float64."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.simd.blocks import has_float16


class Precision(NamedTuple):
    products: type[np.floating[Any]]  # The vectors of CGNR, and its products with the Jacobian.
    storage: type[np.floating[Any]]  # The preconditioner, as the triangular solves read it.


PRECISIONS = {
    "mixed": Precision(np.float32, np.float16),
    "float32": Precision(np.float32, np.float32),
    "float64": Precision(np.float64, np.float64),
}


def precision_named(name: str) -> Precision:
    """On a CPU that cannot convert float16, "mixed" stores float32."""
    if name not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {name!r}")
    return PRECISIONS["float32" if name == "mixed" and not has_float16() else name]
