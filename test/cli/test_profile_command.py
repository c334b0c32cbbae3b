import json
from pathlib import Path

import pytest

from ros2_gbp_slam.formats.bundle import write_bundle
from ros2_gbp_slam.simulation.scene import simulate_bundle


@pytest.fixture
def observations(gbp_slam):
    start = simulate_bundle(keyframes=8, landmarks=200)[0]
    write_bundle("problem.txt", start)
    return len(start.keyframes)


def test_json_has_a_figure_for_each_tile(gbp_slam, observations):
    report = json.loads(gbp_slam("profile", "problem.txt", "--tiles", 20, "--json").out)
    assert sum(report["factors"]) == observations
    columns = report["used_bytes"], report["exchanged_bytes"], *report["superstep_seconds"].values()
    assert {len(column) for column in columns} == {report["tiles"]} and report["tiles"] <= 20
    assert report["estimated_parallel_seconds"] < report["one_core_seconds"]


def test_it_draws_the_timeline_and_calls_its_estimate_one(gbp_slam, observations):
    status, out, _ = gbp_slam("profile", "problem.txt", "--tiles", 20, "--output", "tiles.png")
    assert status == 0 and "Estimate" in out
    assert Path("tiles.png").read_bytes().startswith(b"\x89PNG")


def test_no_tiles_is_an_error(gbp_slam, observations):
    assert "--tiles" in gbp_slam("profile", "problem.txt", "--tiles", 0).error
