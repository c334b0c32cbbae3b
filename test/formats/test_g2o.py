from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.g2o import read_g2o, write_g2o
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph
from ros2_gbp_slam.solvers.pose_graph import PoseGraphSolution

SQUARE = """\
VERTEX_SE2 10 0 0 0
VERTEX_SE2 20 1 0 1.5
VERTEX_SE2 35 1 1 3
EDGE_SE2 10 20 1 0 1.5 11 1 2 22 3 33
EDGE_SE2 35 20 -0.1 1 -1.5 11 1 2 22 3 33
EDGE_SE2 10 35 1 1 3 11 1 2 22 3 33
"""
UNIT = "1 0 0 0 0 0 1 0 0 0 0 1 0 0 0 1 0 0 1 0 1"


@pytest.fixture
def read(tmp_path):
    def parse(text):
        (tmp_path / "graph.g2o").write_bytes(text.encode())
        return read_g2o(tmp_path / "graph.g2o")

    return parse


def assert_same(a, b):
    for field in "poses", "edges", "measurements", "information", "fixed", "loops":
        np.testing.assert_allclose(getattr(a, field), getattr(b, field), rtol=1e-15, atol=1e-15)


def test_reads_ids_with_gaps_and_edges_in_either_direction(read):
    file = read(SQUARE + "FIX 35 20\n")
    assert file.ids.tolist() == [10, 20, 35]
    assert file.graph.edges.tolist() == [[0, 1], [2, 1], [0, 2]]
    assert file.graph.loops.tolist() == [False, False, True]
    assert file.graph.fixed.tolist() == [False, True, True]
    assert file.graph.information[0].tolist() == [[11, 1, 2], [1, 22, 3], [2, 3, 33]]
    assert (file.edge_lines.tolist(), file.notes) == ([4, 5, 6], ())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SQUARE.lower().replace(" ", "\t").replace("\n", " # note\r\n\r\n"),
        "Second floor, 3 May\n" + SQUARE,
        SQUARE.replace("_SE2", "2").replace("11 1 2 22 3 33", "11 1 22 33 2 3"),
        "".join(SQUARE.splitlines(True)[k] for k in (3, 2, 4, 0, 5, 1, 0)),
    ],
    ids=["as typed", "title", "TORO", "shuffled"],
)
def test_other_spellings_give_the_same_graph(read, text):
    assert_same(read(text).graph, read(SQUARE).graph)


def test_chi_squared_is_g2os_in_space(read):
    vertices = "VERTEX_SE3:QUAT 0 0 0 0 0 0 0 1\nVERTEX_SE3:QUAT 1 3 0 0 0.6 0 0 -0.8\n"
    coupled = UNIT.replace("1 0 0 0", "1 0 0 0.5", 1)
    graph = read(f"{vertices}EDGE_SE3:QUAT 0 1 1 0 0 0 0 0 2 {coupled}").graph
    assert graph.edge_chi2() == pytest.approx(2**2 + 0.6**2 + 2 * 0.5 * 2 * -0.6)


def test_toro_in_space_has_euler_angles(read):
    graph = read(f"EDGE3 0 1 1 2 3 0.1 0.2 0.3 {UNIT}").graph
    x, y, z = (Rotation.from_rotvec(axis) for axis in np.diag([0.1, 0.2, 0.3]))
    np.testing.assert_allclose(graph.poses[1], [1, 2, 3, *(z * y * x).as_quat()])
    np.testing.assert_array_equal(graph.information[0], np.eye(6))


def test_missing_vertices_are_chained_from_the_known_ones(read):
    edges = "".join(
        f"EDGE_SE2 {pair} 0 0 1 0 0 1 0 1\n" for pair in ("0 2 9", "0 1 1", "2 1 -2", "7 8 4")
    )
    assert read(edges).graph.poses[:, 0].tolist() == [0, 1, 3, 0, 4]
    assert read(edges + "VERTEX_SE2 2 5e6 0 0").graph.poses[:, 0].tolist() == [
        5e6 - 3,
        5e6 - 2,
        5e6,
        0,
        4,
    ]


def test_indefinite_information_is_repaired_and_reported(read):
    file = read(SQUARE + "EDGE_SE2 20 35 0 0 0 4 1 9 5 0 6\nEDGE_SE2 20 35 0 0 0 1 2 0 1 0 6")
    np.testing.assert_array_equal(file.graph.information[3], [[4, 1, 0], [1, 5, 0], [0, 0, 6]])
    np.testing.assert_allclose(np.linalg.eigvalsh(file.graph.information[4]), [1, 3, 6])
    assert file.notes == ("line 7: repaired indefinite information (2 of 5 edges)",)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("VERTEX_XY 3 0 0", "unsupported record 'VERTEX_XY'"),
        ("EDGE_SE2 10 20 1 0 0 1 0 0 1", "found 10 values, not 12"),
        ("VERTEX_SE2 3 0 1,5 0", "'1,5' is not a number"),
        ("VERTEX_SE2 3.5 0 1 0", "'3.5' is not a valid integer"),
        ("VERTEX_SE2 3 0 nan 0", "NaN"),
        ("VERTEX_SE2 3 0 1e200 0", "beyond"),
        ("VERTEX_SE2 20 0 0 0", "already has a different vertex"),
        ("VERTEX_SE3:QUAT 3 0 0 0 0 0 0 1", "in a 2D graph"),
        ("EDGE_SE2 10 10 1 0 0 1 0 0 1 0 1", "to itself"),
        ("EDGE_SE2 10 20 1 0 0 1 0 0 -1 0 1", "negative number on its diagonal"),
        ("EDGE_SE2 10 20 1 0 0 1 0 1 1 0 0", "another order"),
        ("FIX 99", "99, which no vertex"),
        ("FIX", "expected FIX and ids"),
    ],
)
def test_a_broken_record_is_named_with_its_line(read, line, cause):
    with pytest.raises(InputError, match=f"graph.g2o, line 7: .*{cause}"):
        read(SQUARE + line)


@pytest.mark.parametrize("line", ["VERTEX_SE2 x 0 0 0", "VERTX_SE2 1 0 0 0", "ERTEX_SE2 1 0 0 0"])
def test_a_broken_first_record_is_not_taken_for_a_title(read, line):
    with pytest.raises(InputError, match="line 1: "):
        read(f"{line}\n{SQUARE}")


@pytest.mark.parametrize("planar", [True, False])
def test_what_is_written_reads_back(tmp_path, planar):
    graph = replace(simulate_pose_graph(60, planar)[0], fixed=np.arange(60) == 7)
    ids = (ord("x") << 56) + 3 * np.arange(60)  # GTSAM's symbols need all 64 bits.
    write_g2o(tmp_path / "out.g2o", graph, ids=ids)
    file = read_g2o(tmp_path / "out.g2o")
    assert_same(file.graph, graph)
    np.testing.assert_array_equal(file.ids, ids)


def test_fixes_and_comments_follow_the_edges_as_gtsam_needs(tmp_path):
    graph = replace(simulate_pose_graph(20, planar=True)[0], fixed=np.arange(20) == 7)
    rejected = np.arange(len(graph.edges)) == 3
    solution = PoseGraphSolution(graph.poses, 0.0, True, 0, rejected, 0, 0, 0)
    write_g2o(tmp_path / "out.g2o", graph, solution)
    tags = [line.split()[0] for line in (tmp_path / "out.g2o").read_text().splitlines()]
    assert tags == ["VERTEX_SE2"] * 20 + ["EDGE_SE2"] * (len(graph.edges) - 1) + ["FIX", "#"]
