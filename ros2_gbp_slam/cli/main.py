"""The `gbp-slam` command. Its modules import numba, matplotlib and ROS only once they run."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

import typer

from ros2_gbp_slam.cli.ba import ba
from ros2_gbp_slam.cli.compile import compile_all
from ros2_gbp_slam.cli.convert import convert
from ros2_gbp_slam.cli.demo import demo
from ros2_gbp_slam.cli.interrupts import unwinding_on_signals
from ros2_gbp_slam.cli.pgo import pgo
from ros2_gbp_slam.cli.play import play
from ros2_gbp_slam.cli.profile import profile
from ros2_gbp_slam.cli.run import run
from ros2_gbp_slam.cli.terminal import note
from ros2_gbp_slam.cli.topics import topics
from ros2_gbp_slam.errors import InputError

INTERRUPTED = 130

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback()
def describe() -> None:
    """Visual SLAM by Gaussian belief propagation. Start with `gbp-slam demo`."""


app.command()(demo)
app.command()(run)
app.command()(convert)
app.command()(play)
app.command()(topics)
app.command()(ba)
app.command()(pgo)
app.command()(profile)
app.command("compile")(compile_all)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and turn any failure into one line on stderr and an exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Importing numba and matplotlib makes many objects and little garbage. Searching them
    # again and again, and once more at exit, would take longer than most solves.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Our matrices are small: more BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with unwinding_on_signals():
            command = typer.main.get_command(app)
            return int(command.main(arguments, "gbp-slam", standalone_mode=False) or 0)
    except KeyboardInterrupt:
        note("error: interrupted")
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("GBP_SLAM_TRACEBACK"):
            raise
        note(f"error: {_explain(error)}")
        return error.exit_code if isinstance(error, typer.TyperException) else 1


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, typer.TyperException):
        return f"{error.format_message().rstrip('.')} (see --help)"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ModuleNotFoundError):
        return f"the Python package {error.name} is not installed"
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {error} (GBP_SLAM_TRACEBACK=1 shows where)"
