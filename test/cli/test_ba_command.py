import json
from pathlib import Path

import numpy as np
import pytest

from ros2_gbp_slam.formats.bundle import read_bundle, write_bundle
from ros2_gbp_slam.simulation.scene import simulate_bundle


def write_problem(**options):
    start, truth = simulate_bundle(keyframes=12, landmarks=500, **options)
    write_bundle("problem.txt", start)
    return truth


@pytest.mark.parametrize("solver", ["hybrid", "gbp", "cgnr"])
def test_the_report_describes_the_file_written(gbp_slam, solver):
    truth = write_problem()
    options = "--solver", solver, "--repeat", 2, "--json"
    status, out, _ = gbp_slam("ba", "problem.txt", "--output", "out.txt", *options)
    report, written = json.loads(out), read_bundle("out.txt")
    assert (status, report["converged"], report["outliers"]) == (0, True, 0)
    assert report["cost"] == pytest.approx(written.huber_cost())
    assert report["mean_error"] == pytest.approx(written.reprojection_errors().mean())
    assert report["cost"] < truth.huber_cost()
    assert report["solve_seconds"] > 0
    np.testing.assert_array_equal(written.measurements, truth.measurements)


def test_stop_error_stops_early_or_warns(gbp_slam):
    write_problem()
    loose = gbp_slam("ba", "problem.txt", "-o", "loose.txt", "--stop-error", 5)
    assert "reached --stop-error" in loose.out
    assert "warning" not in loose.err
    tight = gbp_slam("ba", "problem.txt", "-o", "tight.txt", "--stop-error", 0.01)
    assert "did not get under 0.01 px" in tight.err
    errors = [read_bundle(name).reprojection_errors().mean() for name in ("tight.txt", "loose.txt")]
    assert errors[0] < errors[1] < 5


def test_robust_names_the_wrong_associations(gbp_slam):
    wrong = write_problem(wrong_share=0.05).reprojection_errors() > 30
    report = json.loads(gbp_slam("ba", "problem.txt", "-o", "out.txt", "--robust", "--json").out)
    assert np.isin(np.flatnonzero(wrong), report["outlier_indices"]).mean() > 0.8
    assert report["outliers"] < 2 * wrong.sum()
    assert report["inlier_mean_error"] < 1.5 < report["mean_error"]


def test_the_input_and_an_earlier_output_survive_mistakes(gbp_slam):
    Path("problem.txt").write_text("1 1 1\n500 500 320 240\n0 0 oops 1\n0 0 0 0 0 0 0 0 1")
    Path("out.txt").write_text("earlier")
    assert "also an input" in gbp_slam("ba", "problem.txt", "-o", "./problem.txt").error
    assert "line 3: 'oops'" in gbp_slam("ba", "problem.txt", "-o", "out.txt").error
    assert Path("out.txt").read_text() == "earlier"


def test_incremental_reports_each_keyframe(gbp_slam):
    write_problem()
    command = "ba", "problem.txt", "-o", "out.txt", "--incremental"
    report = json.loads(gbp_slam(*command, "--stop-error", 1.5, "--json").out)
    assert [stage["mean_error"] < 1.5 for stage in report["stages"]] == [True] * 12
    assert report["mean_error"] == pytest.approx(report["stages"][-1]["mean_error"], rel=1e-3)
    assert "--incremental goes with none of" in gbp_slam(*command, "--solver", "cgnr").error
