"""`gbp-slam profile`: how one GBP iteration spreads over tiles."""

from pathlib import Path
from typing import Annotated

import typer

from ros2_gbp_slam.cli.options import AsJson
from ros2_gbp_slam.cli.terminal import print_json, print_summary, progress_bar
from ros2_gbp_slam.formats.atomic import check_output


def profile(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A problem, as for `ba`.")],
    tiles: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Use at most N tiles.")
    ] = 1216,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PNG", help="Draw the tiles' timeline there."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each tile's time, memory and traffic in one iteration of GBP."""
    if output:
        check_output(output, [file])
    from ros2_gbp_slam.formats.bundle import read_bundle

    bundle = read_bundle(file)
    with progress_bar("Profiling"):
        from ros2_gbp_slam.cli.timing import announce_compiling
        from ros2_gbp_slam.gbp.profile import profile_tiles
        from ros2_gbp_slam.gbp.supersteps import SUPERSTEPS

        with announce_compiling():
            result = profile_tiles(bundle, tiles)
        if output:
            from ros2_gbp_slam.cli.tile_view import draw_tiles

            draw_tiles(output, file.name, result)
    used, factors, seconds = result.used_bytes, result.factors, result.seconds
    if as_json:
        print_json(
            {
                "tiles": len(used),
                "tile_bytes": result.tile_bytes,
                "load_balance": result.load_balance,
                "one_core_seconds": float(seconds.sum()),
                "estimated_parallel_seconds": result.parallel_seconds,
                "used_bytes": used.tolist(),
                "factors": factors.tolist(),
                "exchanged_bytes": result.exchanged_bytes.tolist(),
                "superstep_seconds": dict(zip(SUPERSTEPS, seconds.T.tolist(), strict=True)),
            }
        )
        return
    rows = {
        "Tiles": f"{len(used):,} of {result.tile_bytes:,} bytes",
        "Memory of a tile": f"{used.mean():,.0f} bytes on average, {used.max():,} at most",
        "Factors on a tile": f"{factors.mean():,.1f} on average, {factors.max():,} at most",
        "Exchanged": f"{result.exchanged_bytes.sum():,} bytes an iteration",
        "Load balance": f"{result.load_balance:.0%}",
        "Iteration": f"{seconds.sum() * 1e6:,.1f} us, tile after tile on one core",
        "Estimate": f"{result.parallel_seconds * 1e6:,.1f} us with such a core for each tile",
    }
    print_summary(rows | ({"Wrote": str(output)} if output else {}))
