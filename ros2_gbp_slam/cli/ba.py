"""`gbp-slam ba`: bundle adjustment of one file."""

from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ros2_gbp_slam.cli.options import AsJson, Repeat, positive
from ros2_gbp_slam.cli.terminal import print_json, print_summary, progress_bar, warn
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import check_output


class Solver(str, Enum):
    hybrid = "hybrid"
    gbp = "gbp"
    cgnr = "cgnr"


class Schedule(str, Enum):
    alternating = "alternating"
    published = "published"


def ba(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A monocular problem, in either format.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the result.")
    ],
    stop_error: Annotated[
        float | None,
        typer.Option(
            metavar="PX", callback=positive, help="Stop once the mean error is under PX pixels."
        ),
    ] = None,
    robust: Annotated[bool, typer.Option("--robust", help="Also reject outliers.")] = False,
    incremental: Annotated[
        bool, typer.Option("--incremental", help="Add the keyframes one at a time.")
    ] = False,
    solver: Annotated[
        Solver, typer.Option(help="Hybrid starts with GBP and finishes with CGNR.")
    ] = Solver.hybrid,
    schedule: Annotated[
        Schedule, typer.Option(help="Of GBP. The published one runs to the end, without CGNR.")
    ] = Schedule.alternating,
    threads: Annotated[
        int, typer.Option(min=1, max=1024, metavar="N", help="Threads that share GBP's tiles.")
    ] = 1,
    repeat: Repeat = 1,
    as_json: AsJson = False,
) -> None:
    """Adjust keyframes and landmarks, minimising the Huber cost (3 px)."""
    check_output(output, [file])
    if incremental and (solver is Solver.cgnr or schedule is Schedule.published or threads > 1):
        raise InputError("--incremental goes with none of --solver cgnr, --schedule and --threads")
    from ros2_gbp_slam.formats.bundle import read_bundle, write_bundle

    bundle = read_bundle(file)
    with progress_bar("Adjusting") as update:
        from ros2_gbp_slam.adjust import adjust_bundle
        from ros2_gbp_slam.cli.timing import best_of
        from ros2_gbp_slam.incremental import GrownAdjustment, adjust_incrementally

        def show(iterations: int, mean_error: float) -> None:
            update(detail=f"iteration {iterations}, {mean_error:.3f} px")

        at_once = partial(adjust_bundle, schedule=schedule.value, threads=threads)
        adjust: Any = adjust_incrementally if incremental else at_once
        solve = partial(adjust, bundle, stop_error, robust, solver=solver.value)
        result, seconds = best_of(repeat, solve, partial(solve, progress=show))
    # Scored from what is written, in float64, so that a reader of the file finds the same.
    errors = result.bundle.reprojection_errors()
    inliers = errors[~result.outliers]
    report = {
        "keyframes": len(bundle.poses),
        "landmarks": len(bundle.points),
        "observations": len(errors),
        "solver": solver.value,
        "solve_seconds": seconds,
        "iterations": int(result.iterations),
        "converged": bool(result.converged),
        "mean_error": float(errors.mean()),
        "inlier_mean_error": float(inliers.mean()) if len(inliers) else None,
        "cost": result.bundle.huber_cost(),
        "outliers": len(errors) - len(inliers),
        "outlier_indices": result.outliers.nonzero()[0].tolist(),
    }
    if isinstance(result, GrownAdjustment):
        report["stages"] = [stage._asdict() for stage in result.stages]
    write_bundle(output, result.bundle)
    reached = stop_error is not None and result.mean_error < stop_error
    if stop_error is not None and not reached:
        warn(f"the mean error did not get under {stop_error:g} px")
    if not (reached or result.converged):
        warn(f"not converged after {result.iterations} iterations")
    if as_json:
        print_json(report)
    else:
        print_summary(_summary(report, reached) | {"Wrote": output})


def _summary(report: dict[str, Any], reached: bool) -> dict[str, object]:
    ending = "converged" if report["converged"] else "not converged"
    error = "{mean_error:.3f} px"
    if 0 < report["outliers"] < report["observations"]:
        error = "{inlier_mean_error:.3f} px, or {mean_error:.3f} px with the outliers"
    rows = {
        "Problem": "{keyframes:,} keyframes, {landmarks:,} landmarks, "
        "{observations:,} observations",
        "Solve": f"{report['solve_seconds'] * 1e3:.2f} ms, {report['iterations']} iterations, "
        + ("reached --stop-error" if reached else ending),
        "Mean error": error,
        "Huber cost": "{cost:.1f}",
        "Outliers": "{outliers:,} rejected",
    }
    return {label: text.format_map(report) for label, text in rows.items()}
