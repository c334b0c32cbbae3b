"""The published experiments, with their pictures. docs/benchmarks.md explains them."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pose_graphs
from bundles import (
    DAMPINGS,
    DENSE,
    ITERATIVE,
    SETTINGS,
    TARGET_ARE,
    Race,
    installed,
    read_bundles,
    score,
)
from reporting import Row, best_of, geometric_mean, ms, print_tables, times

from peers import with_ceres
from peers.problems import BundleProblem
from peers.runs import Step
from ros2_gbp_slam import Bundle, adjust_bundle, adjust_incrementally, read_g2o
from ros2_gbp_slam.adjust import SOLVERS
from ros2_gbp_slam.cli.plots import BEFORE, ESTIMATE, LOOP, REJECTED, TRUTH, picture
from ros2_gbp_slam.cli.tile_view import draw_tiles
from ros2_gbp_slam.gbp.profile import profile_tiles

COLOURS = {"Ceres": BEFORE, "gbp": ESTIMATE, "hybrid": LOOP, "cgnr": REJECTED}
# On a keyframe that starts at its neighbour's pose, Ceres's other settings take ten times as long.
GROWING = [linear | damping for linear in (ITERATIVE, DENSE) for damping in DAMPINGS[1:3]]
NOISES = 0.0, 0.04, 0.08, 0.12, 0.16, 0.2  # Metres.
WRONG_SHARES = 0.03, 0.1
PUBLISHED_TILES = 1216


def batch(arguments: argparse.Namespace) -> Iterator[Row]:
    """Batch: milliseconds to a mean error under 1.5 px, and in brackets the iterations."""
    bundles, ratios = read_bundles(arguments.data), []
    with picture(arguments.output / "batch.png", 11, 3.2) as figure:
        panels = figure.subplots(1, len(bundles), sharey=True, squeeze=False)[0]
        for axes, (name, bundle) in zip(panels, bundles.items(), strict=True):
            race = Race.of(bundle, *arguments.peers)
            theirs = {p: race.theirs(p, _is_close, arguments.repeats) for p in race.traces}
            solve = partial(adjust_bundle, bundle, TARGET_ARE, solver="gbp")
            row, ours = {"problem": name} | {p: ms(each) for p, each in theirs.items()}, {}
            for schedule in "alternating", "published":
                result, seconds = best_of(5 * arguments.repeats, partial(solve, schedule=schedule))
                ours[schedule] = seconds if _is_close(score(result.bundle)) else np.inf
                row[schedule] = f"{ms(ours[schedule])} ({result.iterations})"
            ratios.append(theirs.get("Ceres", np.inf) / ours["alternating"])
            yield row | {"ratio to Ceres": times(ratios[-1])}
            curves = {"gbp": _gbp_trace(bundle, solve().iterations + 4)}
            if "Ceres" in race.traces:
                curves["Ceres"] = min((trace for _, trace in race.traces["Ceres"]), key=_arrival)
            for label, steps in curves.items():
                seconds, errors = np.array([(step.seconds, step.are) for step in steps]).T
                axes.loglog(1e3 * seconds, errors, ".-", color=COLOURS[label], label=label)
            axes.axhline(TARGET_ARE, color=TRUTH, linestyle=":", linewidth=1)
            axes.set(title=name, xlabel="time, with set-up (ms)")
        panels[0].set_ylabel("mean error (px)")
        panels[-1].legend()
    yield {"problem": "geometric mean", "ratio to Ceres": times(geometric_mean(ratios))}


def incremental(arguments: argparse.Namespace) -> Iterator[Row]:
    """Incremental: milliseconds for the first 30 keyframes, each to a mean error under 1.5 px."""
    bundles, ratios = read_bundles(arguments.data), []
    with picture(arguments.output / "incremental.png", 11, 3.2) as figure:
        panels = figure.subplots(1, len(bundles), sharey=True, squeeze=False)[0]
        for axes, (name, whole) in zip(panels, bundles.items(), strict=True):
            bundle = _first_keyframes(whole, 30)
            solve = partial(adjust_incrementally, bundle, TARGET_ARE)
            seconds, stages = best_of(5 * arguments.repeats, solve)[1], solve().stages
            seconds = seconds if all(s.mean_error < TARGET_ARE for s in stages) else np.inf
            curves = {"gbp": [stage.seconds for stage in stages]}
            if "Ceres" in installed():
                curves["Ceres"] = _grow_by_ceres(bundle, arguments.repeats)
            theirs = sum(curves.get("Ceres", [np.inf]))
            ratios.append(theirs / seconds)
            typical = f"{np.median([stage.iterations for stage in stages]):g}"
            row = {"problem": name, "Ceres": ms(theirs), "gbp": ms(seconds)}
            yield row | {"median iterations": typical, "ratio": times(ratios[-1])}
            for label, each in curves.items():
                taken = np.where(each, each, np.nan)  # Ceres is not called if it has no work.
                axes.semilogy(1e3 * taken, ".-", color=COLOURS[label], label=label)
            axes.set(title=name, xlabel="keyframe")
        panels[0].set_ylabel("time for the keyframe (ms)")
        panels[-1].legend()
    yield {"problem": "geometric mean", "ratio": times(geometric_mean(ratios))}


def basin(arguments: argparse.Namespace) -> Iterator[Row]:
    """Convergence basin: the percentage of trials that reach a mean error under 1.5 px."""
    bundle, random, rates = _small_desk(arguments.data), np.random.default_rng(0), []
    optimum, limits = adjust_bundle(bundle).bundle.poses, {"iterations": 50, "stop_are": TARGET_ARE}
    settings = [DENSE | DAMPINGS[2], ITERATIVE | DAMPINGS[3]] if "Ceres" in installed() else []
    for noise in NOISES:
        ours, theirs = [], []
        for _ in range(arguments.trials):
            poses = optimum + random.normal(0, noise, optimum.shape) * [1, 1, 1, 0, 0, 0, 0]
            start = replace(bundle, poses=poses)
            solved = [adjust_bundle(start, TARGET_ARE, solver=each).bundle for each in SOLVERS]
            ours.append([_is_close(score(each)) for each in solved])
            runs = [with_ceres.bundle_run(BundleProblem.of(start), s | limits) for s in settings]
            theirs.append([_is_close(run(limits["iterations"], False)[-1]) for run in runs])
        rates.append(dict(zip(SOLVERS, 100 * np.mean(ours, axis=0), strict=True)))
        if settings:
            rates[-1]["Ceres"] = 100 * np.mean(theirs, axis=0).max()
        yield {"noise, m": f"{noise:g}"} | {who: f"{rate:.0f}" for who, rate in rates[-1].items()}
    with picture(arguments.output / "basin.png", 6, 3.4) as figure:
        axes = figure.subplots()
        for who, marker in zip(rates[0], "osx^", strict=False):
            line = [each[who] for each in rates]
            axes.plot(NOISES, line, color=COLOURS[who], marker=marker, fillstyle="none", label=who)
        axes.set(
            xlabel="noise of the cameras (m)", ylabel="trials that converge (%)", ylim=(0, 104)
        )
        axes.set_title("Convergence basin")
        axes.legend()


def wrong_associations(arguments: argparse.Namespace) -> Iterator[Row]:
    """Wrong associations: precision and recall, then mean errors in pixels. Means of 10 trials."""
    clean, random = _small_desk(arguments.data), np.random.default_rng(0)
    with picture(arguments.output / "wrong_associations.png", 9, 3.2) as figure:
        panels = figure.subplots(1, 2, sharey=True)
        for axes, share in zip(panels, WRONG_SHARES, strict=True):
            trials = [_mislead(clean, share, random) for _ in range(10)]
            figures = {name: np.mean([each[name] for each, _ in trials]) for name in trials[0][0]}
            yield {"wrong": f"{100 * share:g} %"} | {k: f"{v:.2f}" for k, v in figures.items()}
            for label, colour in ("right", ESTIMATE), ("wrong", BEFORE):
                errors = np.concatenate([each[label] for _, each in trials]).clip(0.01, 1000)
                bins = np.geomspace(0.01, 1000, 60)
                axes.hist(errors, bins, color=colour, alpha=0.7, log=True, label=label)
            axes.axvline(10, color=TRUTH, linestyle=":", linewidth=1, label="gate")
            axes.set(title=f"{100 * share:g} % wrong", xscale="log", xlabel="final error (px)")
        panels[0].set_ylabel("observations")
        panels[0].legend()


def tile_activity(arguments: argparse.Namespace) -> Iterator[Row]:
    """Tile activity: one iteration on up to 1,216 tiles."""
    profile = profile_tiles(read_bundles(arguments.data)["fr1desk"], PUBLISHED_TILES)
    draw_tiles(arguments.output / "tiles.png", "fr1desk", profile)
    yield {
        "tiles": f"{len(profile.used_bytes):,}",
        "load balance": f"{profile.load_balance:.0%}",
        "on one core, us": f"{1e6 * profile.seconds.sum():.0f}",
        "estimate with a core for each tile, us": f"{1e6 * profile.parallel_seconds:.1f}",
    }


def precision(arguments: argparse.Namespace) -> Iterator[Row]:
    """Precision: milliseconds / the preconditioner's MB / peak MB; then each fully converged."""
    files = sorted((arguments.data / "pgo").glob("*.g2o"))
    options = argparse.Namespace(repeats=arguments.repeats, plot=arguments.output / "precision.png")
    return pose_graphs.precisions({file.stem: read_g2o(file).graph for file in files}, options)


def _is_close(step: Step) -> bool:
    return step.are < TARGET_ARE


def _arrival(trace: list[Step]) -> float:
    return next((step.seconds for step in trace if _is_close(step)), np.inf)


def _gbp_trace(bundle: Bundle, count: int) -> list[Step]:
    solves = [
        partial(adjust_bundle, bundle, solver="gbp", max_iterations=k + 1) for k in range(count)
    ]
    runs = [best_of(5, solve) for solve in solves]
    return [score(result.bundle)._replace(seconds=seconds) for result, seconds in runs]


def _small_desk(data: Path) -> Bundle:
    return read_bundles(data)["fr1desk_small"]


def _first_keyframes(bundle: Bundle, count: int) -> Bundle:
    seen = bundle.keyframes < count
    viewed, landmarks = np.unique(bundle.landmarks[seen], return_inverse=True)
    variables = bundle.calibrations[:count], bundle.poses[:count], bundle.points[viewed]
    columns = bundle.measurements[seen], bundle.sensors[seen], bundle.weights[seen]
    return Bundle(*variables, bundle.keyframes[seen], landmarks, *columns)


def _grow_by_ceres(bundle: Bundle, repeats: int) -> list[float]:
    """Each keyframe's seconds, at the fastest setting under which all of them get there."""
    problem, count = BundleProblem.of(bundle), len(bundle.poses)

    def grow(place: int) -> list[float]:
        options = GROWING[place] | {"iterations": 20}
        steps = with_ceres.grow_bundle(problem, options, count, TARGET_ARE)
        return [step.seconds if _is_close(step) else np.inf for step in steps]

    fastest = min(range(len(GROWING)), key=lambda place: sum(grow(place)))
    return min((grow(fastest) for _ in range(repeats)), key=sum)


def _mislead(
    clean: Bundle, share: float, random: np.random.Generator
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Give that share of the observations another's pixel. Returns figures, and all the errors."""
    count = len(clean.keyframes)
    wrong, source = random.permutation(count) < share * count, np.arange(count)
    source[wrong] = random.integers(count, size=wrong.sum())
    bundle = replace(clean, measurements=clean.measurements[source])
    result = adjust_bundle(bundle, robust=True)
    errors, flagged = result.bundle.reprojection_errors(), result.outliers
    confirmed = ~wrong & (np.bincount(bundle.landmarks, ~wrong)[bundle.landmarks] > 1)
    figures = {
        "precision": wrong[flagged].mean(),
        "recall": flagged[wrong].mean(),
        "kept": errors[~flagged].mean(),
        "right": errors[~wrong].mean(),
        "right and confirmed": errors[confirmed].mean(),
        "those, Huber only": adjust_bundle(bundle).bundle.reprojection_errors()[confirmed].mean(),
    }
    if "Ceres" in installed():
        problem = BundleProblem.of(bundle)
        state = with_ceres._bundle_states(problem, DENSE | DAMPINGS[2] | {"iterations": 50})[-1]
        part = replace(problem, pairs=problem.pairs[confirmed], pixels=problem.pixels[confirmed])
        figures["those, Ceres"] = part.step(*state).are
    return figures, {"right": errors[~wrong], "wrong": errors[wrong]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(), help="the pictures' folder")
    parser.add_argument("--peers", nargs="+", choices=SETTINGS, default=SETTINGS, help="in batch")
    parser.add_argument("--trials", type=int, default=100, help="at each level of the basin")
    tables = batch, incremental, basin, wrong_associations, tile_activity, precision
    print_tables(parser, *tables)
