"""One iteration's timeline, with a row for each tile, beside each tile's memory and traffic."""

from pathlib import Path

import numpy as np

from ros2_gbp_slam.cli.plots import BEFORE, ESTIMATE, LANDMARK, LOOP, REJECTED, TRUTH, picture
from ros2_gbp_slam.gbp.profile import TileProfile
from ros2_gbp_slam.gbp.supersteps import SUPERSTEPS


def draw_tiles(path: Path, title: str, profile: TileProfile) -> None:
    rows, micros = np.arange(len(profile.seconds) + 1) - 0.5, profile.seconds * 1e6
    with picture(path, 12, 6.4) as figure:
        figure.suptitle(f"{title} on {len(micros):,} tiles")
        timeline, memory, traffic = figure.subplots(1, 3, sharey=True, width_ratios=(4, 1, 1))
        bars, start = {"orientation": "horizontal", "fill": True, "linewidth": 0}, 0.0
        colours = ESTIMATE, BEFORE, LOOP, REJECTED
        for name, times, colour in zip(SUPERSTEPS, micros.T, colours, strict=True):
            timeline.stairs(start + times, rows, baseline=start, color=colour, label=name, **bars)
            start += times.max()
            timeline.axvline(start, color=TRUTH, linewidth=0.5)
        timeline.set(
            title=f"An iteration, estimated for a core a tile: {profile.load_balance:.0%} busy",
            xlabel="µs (white: waiting for the other tiles)",
            ylabel="tile",
            xlim=(0, start * 1.005),
            ylim=(rows[-1], rows[0]),
        )
        timeline.yaxis.get_major_locator().set_params(integer=True)
        figure.legend(loc="outside lower center", ncols=len(SUPERSTEPS))
        for axes, heading, sizes in (
            (memory, "Memory", profile.used_bytes),
            (traffic, "Exchanged", profile.exchanged_bytes),
        ):
            axes.stairs(sizes / 1e3, rows, color=LANDMARK, **bars)
            axes.set(title=heading, xlabel="kB")
        memory.axvline(profile.tile_bytes / 1e3, color=TRUTH, linewidth=0.8)
