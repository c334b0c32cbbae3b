"""Pose graphs as g2o and TORO text. They are written as g2o."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import write_text
from ros2_gbp_slam.formats.text import Lines, format_rows
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, Ints, unpack
from ros2_gbp_slam.graph.checks import LARGEST
from ros2_gbp_slam.solvers.cholesky import Flags
from ros2_gbp_slam.solvers.information import LARGEST_INFORMATION, is_definite, repaired
from ros2_gbp_slam.solvers.pose_graph import PoseGraph, PoseGraphSolution
from ros2_gbp_slam.solvers.spanning_tree import complete_poses


class _Record(NamedTuple):
    ids: int  # 1 for a vertex, 2 for an edge.
    pose: str
    toro_order: bool = False  # Of planar information: xx xy yy aa xa ya.

    @property
    def planar(self) -> bool:
        return self.pose == _PLANAR


_PLANAR, _QUATERNION, _EULER = "x y angle", "x y z qx qy qz qw", "x y z roll pitch yaw"
_RECORDS = {
    **dict.fromkeys(("VERTEX_SE2", "VERTEX2", "VERTEX"), _Record(1, _PLANAR)),
    **dict.fromkeys(("VERTEX_SE3", "VERTEX3"), _Record(1, _EULER)),
    "VERTEX_SE3:QUAT": _Record(1, _QUATERNION),
    "EDGE_SE2": _Record(2, _PLANAR),
    **dict.fromkeys(("EDGE2", "EDGE"), _Record(2, _PLANAR, toro_order=True)),
    **dict.fromkeys(("EDGE_SE3", "EDGE3"), _Record(2, _EULER)),
    "EDGE_SE3:QUAT": _Record(2, _QUATERNION),
}
_OFFSETS = ("PARAMS_SE2OFFSET", "PARAMS_SE3OFFSET")  # Only records that we refuse refer to these.
_TAG = re.compile(r"(VERTEX|EDGE|PARAMS)([_\d]|\s+\d)|FIX\b|\S+(\s+[-+.\d]\S*){2,}$", re.IGNORECASE)
# g2o's rotation error is a quaternion's vector part: half of ours, which is in radians.
_G2O_ERROR = np.array([1, 1, 1, 0.5, 0.5, 0.5])


@dataclass(frozen=True, eq=False)
class PoseGraphFile:
    graph: PoseGraph
    ids: Ints  # Of each pose, ascending.
    edge_lines: Ints  # Of each edge, in the file.
    notes: tuple[str, ...]  # What was skipped or repaired.


class _Table(NamedTuple):
    """All the vertices of a file, or all its edges."""

    rows: Ints  # In the file's `Lines`.
    ids: Ints
    poses: Floats
    information: Floats


def read_g2o(path: Path | str) -> PoseGraphFile:
    lines = Lines.read(Path(path))
    rows, notes = _sort_records(lines)
    fixes = lines[rows.pop("FIX", np.empty(0, np.int64))]
    if not rows:
        raise InputError(f"{path} holds no vertices or edges")
    planar = _RECORDS[next(iter(rows))].planar
    for tag, where in rows.items():
        if _RECORDS[tag].planar != planar:
            raise lines.error(where[0], f"{tag} in a {2 if planar else 3}D graph")
    vertices, edges = (_read_table(lines, rows, ends, planar, notes) for ends in (1, 2))
    lines[edges.rows].require(edges.ids[:, 0] != edges.ids[:, 1], "an edge joins a pose to itself")
    ids = np.union1d(vertices.ids, edges.ids)
    pairs, places = np.searchsorted(ids, edges.ids), np.searchsorted(ids, vertices.ids[:, 0])
    poses, known = np.zeros((len(ids), vertices.poses.shape[1])), np.zeros(len(ids), bool)
    poses[places[::-1]], known[places] = vertices.poses[::-1], True
    same = (poses[places] == vertices.poses).all(axis=1)
    lines[vertices.rows].require(same, "this id already has a different vertex")
    poses = complete_poses(poses, known, pairs, edges.poses)
    information = _definite(lines[edges.rows], edges.information, notes)
    graph = PoseGraph(poses, pairs, edges.poses, information, _read_fixes(fixes, ids))
    return PoseGraphFile(graph, ids, lines.numbers[edges.rows], tuple(notes))


def write_g2o(
    path: Path | str,
    graph: PoseGraph,
    solution: PoseGraphSolution | None = None,
    ids: Ints | None = None,
) -> None:
    """Write the graph, with the solution's poses if given. Rejected edges become comments."""
    poses, size = (solution or graph).poses, graph.information.shape[1]
    ids = np.arange(len(poses)) if ids is None else np.asarray(ids)
    kind, information = "SE2", graph.information
    if size == 6:
        kind, information = "SE3:QUAT", information / np.outer(_G2O_ERROR, _G2O_ERROR)
    above, beside = np.triu_indices(size)
    columns = ids[graph.edges], graph.measurements, information[:, above, beside]
    rejected = solution.rejected if solution else np.zeros(len(graph.edges), bool)

    def edges(tag: str, which: Flags) -> str:
        return format_rows(np.full(which.sum(), tag, object), *(each[which] for each in columns))

    # GTSAM stops reading planar edges at a FIX or a comment, so those come last.
    write_text(
        Path(path),
        format_rows(np.full(len(ids), f"VERTEX_{kind}", object), ids, poses)
        + edges(f"EDGE_{kind}", ~rejected)
        + "".join(f"FIX {pose}\n" for pose in ids[np.asarray(graph.fixed)])
        + edges(f"# rejected: EDGE_{kind}", rejected),
    )


def _sort_records(lines: Lines) -> tuple[dict[str, Ints], list[str]]:
    """The rows that have each tag, and notes on those that are skipped."""
    first = next((row for row, line in enumerate(lines.text) if _TAG.match(line)), 0)
    notes = [f"line {lines.numbers[0]}: skipped a title"] if first else []
    rows: dict[str, list[int]] = {}
    for row in range(first, len(lines)):
        rows.setdefault(lines.text[row].split(None, 1)[0].upper(), []).append(row)
    for tag, where in list(rows.items()):
        if tag in _OFFSETS:
            notes.append(f"line {lines.numbers[rows.pop(tag)[0]]}: skipped {tag}, which is unused")
        elif tag not in _RECORDS and tag != "FIX":
            cause = f"unsupported record {tag[:40]!r}: expected poses, edges between poses or FIX"
            raise lines.error(where[0], cause)
    return {tag: np.array(where) for tag, where in rows.items()}, notes


def _read_table(
    lines: Lines, rows: dict[str, Ints], ends: int, planar: bool, notes: list[str]
) -> _Table:
    width, size = (3, 3) if planar else (7, 6)
    none = np.empty(0, np.int64)
    tables = [_Table(none, none.reshape(0, ends), np.empty((0, width)), np.empty((0, size, size)))]
    tables += [
        _read_records(lines, at, tag, notes)
        for tag, at in rows.items()
        if _RECORDS[tag].ids == ends
    ]
    columns = [np.concatenate(column) for column in zip(*tables, strict=True)]
    order = np.argsort(columns[0])
    return _Table(*(column[order] if len(column) else column for column in columns))


def _read_records(all_lines: Lines, rows: Ints, tag: str, notes: list[str]) -> _Table:
    lines, record = all_lines[rows], _RECORDS[tag]
    width, size = len(record.pose.split()), 3 if record.planar else 6
    unweighted = tag == "EDGE3" and len(lines.text[0].split()) == 3 + width  # TORO allows this.
    weights = size * (size + 1) // 2 if record.ids == 2 and not unweighted else 0
    layout = f"{tag} {'from to' if record.ids == 2 else 'id'} {record.pose}"
    layout += f" and {weights} entries of the information" if weights else ""
    fields = [("tag", "U1"), ("ids", "i8", (record.ids,)), ("numbers", "f8", (width + weights,))]
    table = lines.records(fields, layout)
    lines.require(np.isfinite(table["numbers"]), "a number is NaN or infinite")
    poses, packed = np.split(table["numbers"], [width], axis=1)
    lines.require(np.abs(poses) <= LARGEST, f"a coordinate is beyond {LARGEST:g}")
    lines.require(
        np.abs(packed) <= LARGEST_INFORMATION, f"information is over {LARGEST_INFORMATION:g}"
    )
    information = np.tile(np.eye(size), (len(rows) * unweighted, 1, 1))
    if unweighted:
        notes.append(f"line {lines.numbers[0]}: {tag} has no information, so the identity is used")
    if weights:
        information = unpack(packed[:, [0, 1, 4, 2, 5, 3]] if record.toro_order else packed)
    if record.pose == _QUATERNION:
        lines.require(np.linalg.norm(poses[:, 3:], axis=1) > 1e-6, "the quaternion is zero")
        poses, information = se3.normalised(poses), information * np.outer(_G2O_ERROR, _G2O_ERROR)
    elif record.pose == _EULER:
        from scipy.spatial.transform import Rotation  # Slow to import.

        poses = np.hstack([poses[:, :3], Rotation.from_euler("xyz", poses[:, 3:]).as_quat()])
    return _Table(rows, table["ids"], poses, information)


def _read_fixes(lines: Lines, ids: Ints) -> Flags:
    """A FIX line may name several poses."""
    fixed = np.zeros(len(ids), bool)
    for row, line in enumerate(lines.text):
        fields = [("tag", "U1"), ("ids", "i8", (max(len(line.split()) - 1, 1),))]
        named = lines[row : row + 1].records(fields, "FIX and ids")["ids"][0]
        places = np.searchsorted(ids, named) % len(ids)
        if (unknown := named[ids[places] != named]).size:
            raise lines.error(row, f"FIX names {unknown[0]}, which no vertex or edge has")
        fixed[places] = True
    return fixed


def _definite(lines: Lines, information: Floats, notes: list[str]) -> Floats:
    """Repair indefinite information, unless it is more likely to have been misread."""
    weights = np.einsum("eii->ei", information)
    lines.require(weights >= 0, "the information has a negative number on its diagonal")
    lines.require(
        (weights > 0) | ~information.any(axis=2),
        "the information couples an axis that has no weight: are its entries in another order? "
        "(EDGE_SE2 has xx xy xa yy ya aa; EDGE2 has xx xy yy aa xa ya)",
    )
    bad = np.flatnonzero(~is_definite(information))
    if len(bad):
        information[bad] = repaired(information[bad])
        notes.append(
            f"line {lines.numbers[bad[0]]}: repaired indefinite information "
            f"({len(bad):,} of {len(lines):,} edges)"
        )
    return information
