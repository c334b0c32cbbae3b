"""The look of every picture. No display is needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from ros2_gbp_slam.formats.atomic import atomic_file

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
ESTIMATE, BEFORE, LOOP, REJECTED = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
TRUTH, LANDMARK = "#222222", "#75818F"

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#9AA5B1",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "figure.titleweight": "bold",
    "font.size": 10,
    "grid.color": "#EBEEF1",
    "legend.frameon": False,
    "text.parse_math": False,  # A file name with two dollar signs is not a formula.
}


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of that many inches to draw on, then save it as the PNG file `path`."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((width, height), dpi=130, layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # Its own labels are formulas.
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
        with atomic_file(path) as staged:
            figure.savefig(staged, format="png")
