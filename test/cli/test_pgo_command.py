import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from ros2_gbp_slam.formats.g2o import read_g2o, write_g2o
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph, with_false_loops
from ros2_gbp_slam.solvers import pose_problem


@pytest.fixture
def graph(tmp_path):
    graph, _ = simulate_pose_graph(300, planar=True)
    write_g2o(tmp_path / "in.g2o", graph)
    return graph


def test_json_describes_the_file_that_is_written(gbp_slam, graph):
    report = json.loads(gbp_slam("pgo", "in.g2o", "-o", "out.g2o", "--json", "--repeat", 2).out)
    assert report["converged"]
    assert report["solve_seconds"] > 0
    assert report["initial_chi2"] == pytest.approx(graph.edge_chi2().sum())
    assert report["chi2"] == pytest.approx(read_g2o("out.g2o").graph.edge_chi2().sum())
    assert report["chi2"] == pytest.approx(3 * graph.loops.sum(), rel=0.3)


def test_rejected_loops_are_reported_drawn_and_kept_as_comments(gbp_slam, graph):
    spoiled, ids = with_false_loops(graph, 0.1), 5 * np.arange(300)
    write_g2o("$a$.g2o", spoiled, ids=ids)
    arguments = "pgo", "$a$.g2o", "-o", "out.g2o", "--robust"
    report = json.loads(gbp_slam(*arguments, "--json", "--plot", "out.png").out)
    false = ids[spoiled.edges[len(graph.edges) :]].tolist()
    assert report["rejected_loops"] == false
    assert report["rejected_lines"][0] == 300 + len(graph.edges) + 1
    assert len(read_g2o("out.g2o").graph.edges) == len(graph.edges)
    assert Path("out.g2o").read_text().count("# rejected: EDGE_SE2") == len(false)
    assert imread("out.png").std() > 0.02
    assert "{}-{}".format(*false[0]) in gbp_slam(*arguments).out


def test_says_when_it_did_not_converge(gbp_slam, graph, monkeypatch):
    monkeypatch.setattr(pose_problem, "MAX_STEPS", 0)
    outcome = gbp_slam("pgo", "in.g2o", "-o", "out.g2o")
    assert "warning: not converged" in outcome.err
    assert "not converged" in outcome.out


def test_a_broken_file_writes_nothing(gbp_slam):
    Path("in.g2o").write_text("VERTEX_SE2 0 0 0 0\nEDGE_SE2 0 1\n")
    assert "in.g2o, line 2" in gbp_slam("pgo", "in.g2o", "-o", "out.g2o").error
    assert not Path("out.g2o").exists()


def test_no_file_is_overwritten_by_mistake(gbp_slam, graph):
    assert "also an input" in gbp_slam("pgo", "in.g2o", "-o", "in.g2o").error
    assert "both" in gbp_slam("pgo", "in.g2o", "-o", "out", "--plot", "out").error
