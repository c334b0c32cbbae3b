"""`gbp-slam pgo`: optimise one pose graph."""

from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ros2_gbp_slam.cli.options import AsJson, Repeat
from ros2_gbp_slam.cli.terminal import print_json, print_summary, progress_bar, warn
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import check_output

SHOWN_LOOPS = 8


class Precision(str, Enum):
    mixed = "mixed"
    float32 = "float32"
    float64 = "float64"


class Preconditioner(str, Enum):
    complete = "complete"
    incomplete = "incomplete"


def pgo(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A g2o or TORO file, 2D or 3D.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write the g2o result.")
    ],
    precision: Annotated[
        Precision, typer.Option(help="Of CGNR. Mixed stores the preconditioner in float16.")
    ] = Precision.mixed,
    preconditioner: Annotated[
        Preconditioner,
        typer.Option(help="Cholesky with all its fill, or with none and factored once (slow)."),
    ] = Preconditioner.complete,
    robust: Annotated[bool, typer.Option("--robust", help="Reject false loops.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Draw the graph before and after.")
    ] = None,
    repeat: Repeat = 1,
    as_json: AsJson = False,
) -> None:
    """Optimise a pose graph, minimising g2o's chi-squared."""
    check_output(output, [file])
    if plot:
        check_output(plot, [file])
        if plot.resolve() == output.resolve():
            raise InputError(f"--output and --plot are both {plot}")
    from ros2_gbp_slam.cli.timing import announce_compiling, best_of
    from ros2_gbp_slam.formats.g2o import read_g2o, write_g2o
    from ros2_gbp_slam.solvers.pose_graph import solve_pose_graph

    with announce_compiling():
        source = read_g2o(file)
    graph = source.graph
    for remark in source.notes:
        warn(f"{file}, {remark}")
    solve = partial(
        solve_pose_graph, graph, precision.value, robust, preconditioner=preconditioner.value
    )
    with progress_bar("Optimising") as update:

        def show(iterations: int, chi2: float) -> None:
            update(detail=f"iteration {iterations}, chi-squared {chi2:.6g}")

        solution, seconds = best_of(repeat, solve, partial(solve, progress=show))
    report = {
        "poses": len(graph.poses),
        "edges": len(graph.edges),
        "precision": precision.value,
        "solve_seconds": seconds,
        "iterations": solution.iterations,
        "cg_iterations": solution.cg_iterations,
        "factorisations": solution.factorisations,
        "factor_bytes": solution.factor_bytes,
        "converged": solution.converged,
        "initial_chi2": float(graph.edge_chi2().sum()),
        "chi2": solution.chi2,
        "rejected_loops": source.ids[graph.edges[solution.rejected]].tolist(),
        "rejected_lines": source.edge_lines[solution.rejected].tolist(),
        "notes": source.notes,
    }
    write_g2o(output, graph, solution, source.ids)
    if plot:
        from ros2_gbp_slam.cli.graph_view import draw_pose_graph

        draw_pose_graph(plot, file.name, graph, solution)
    if not solution.converged:
        warn(f"not converged after {solution.iterations} iterations")
    if as_json:
        print_json(report)
    else:
        print_summary(_summary(report, robust) | {"Wrote": f"{output}, {plot}" if plot else output})


def _summary(report: dict[str, Any], robust: bool) -> dict[str, object]:
    ending = "converged" if report["converged"] else "not converged"
    milliseconds = report["solve_seconds"] * 1e3
    rows: dict[str, object] = {
        "Graph": "{poses:,} poses, {edges:,} edges".format_map(report),
        "Solve": f"{milliseconds:.2f} ms, {report['iterations']} iterations, {ending}",
        "Chi-squared": "{initial_chi2:.6g} -> {chi2:.6g}".format_map(report),
    }
    if robust:
        loops = [f"{a}-{b}" for a, b in report["rejected_loops"]]
        more = ", ... (all are comments in the output)" if len(loops) > SHOWN_LOOPS else ""
        rows["Rejected"] = (
            f"{len(loops):,}: {', '.join(loops[:SHOWN_LOOPS])}{more}" if loops else "none"
        )
    return rows
