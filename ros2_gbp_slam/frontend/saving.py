"""The atlas and the places, to and from a saved map's tables."""

from collections.abc import Callable

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ros2_gbp_slam.frontend.atlas import Atlas
from ros2_gbp_slam.frontend.places.recognition import Places
from ros2_gbp_slam.frontend.places.thumbnail import Thumbnail
from ros2_gbp_slam.frontend.places.view import FEATURE, View
from ros2_gbp_slam.frontend.search import REST
from ros2_gbp_slam.frontend.self_calibration import SelfCalibration
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.saved import RECORDS, Tables, copy_fields, gathered, ranks, table
from ros2_gbp_slam.graph.tables import Records, Table

NO_ROWS: Ints = np.empty(0, np.int64)


def copy_front_end(atlas: Atlas, places: Places, learnt: SelfCalibration) -> Callable[[], Tables]:
    """Copies what can change, and shares the rest. What it returns may run on any thread."""
    tracker = table("tracker", 1, next_id=atlas.next_id, readout=learnt.readout, bias=learnt.bias)
    anchors = gathered("anchors", atlas.keyframes.rows, np.arange(len(atlas.keyframes)))
    loan, sightings, views = atlas.lend_landmarks(), atlas.sightings.copy(), places.views.copy()
    alive, scores = loan["alive"].copy(), loan[["observers", "hits", "misses"]]
    scores = structured_to_unstructured(scores, copy=True)
    links = [tuple(each) for each in atlas.links]

    def build() -> Tables:
        rows = np.flatnonzero(alive)
        rows = rows[np.argsort(loan["id"][rows])]
        patches = gathered("patches", loan, rows)
        patches["observers"], patches["hits"], patches["misses"] = scores[rows].T
        seen = ranks(rows, len(loan))[np.concatenate([NO_ROWS, *sightings])]
        seers = np.repeat(np.arange(len(sightings)), [len(each) for each in sightings])
        # As in `Atlas.seen_from`: a row that was used again has a later anchor.
        valid = np.append(patches["anchor"], len(anchors))[seen] <= seers
        anchors["sightings"] = np.bincount(seers[valid], minlength=len(anchors))
        pairs = sorted((a, b) for a, others in enumerate(links) for b in others if a < b)
        return {
            "tracker": tracker,
            "anchors": anchors,
            "links": table("links", len(pairs), pair=pairs),
            "patches": patches,
            "sightings": table("sightings", int(valid.sum()), patch=seen[valid]),
            **_view_tables(views),
        }

    return build


def fill_atlas(atlas: Atlas, tables: Tables) -> None:
    """An empty one."""
    anchors, pairs = tables["anchors"], tables["links"]["pair"]
    count = len(anchors)
    _fill(atlas.keyframes, anchors)
    _fill(atlas.landmarks, tables["patches"])
    atlas.landmarks.rows["missed_at"] = -1 - REST
    atlas.sightings = _split(tables["sightings"]["patch"].astype(np.int64), anchors["sightings"])
    atlas.links = [[] for _ in range(count)]
    for a, b in pairs.tolist():
        atlas.links[a].append(b)
        atlas.links[b].append(a)
    labels = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (count, count)), False)[
        1
    ]
    atlas.keyframes.rows["component"] = np.unique(labels, return_index=True)[1][labels]
    atlas.by_stamp = {stamp: number for number, stamp in enumerate(anchors["stamp"].tolist())}
    atlas.next_id = int(tables["tracker"]["next_id"][0])


def places_of(tables: Tables) -> Places:
    rows, features = tables["views"], np.zeros(len(tables["features"]), FEATURE)
    copy_fields(tables["features"], features)
    sizes = 2 * rows["thumbnail_shape"].prod(axis=1, dtype=np.int64)
    parts = _split(features, rows["features"]), _split(tables["thumbnails"]["value"], sizes)
    views = {}
    for row, some, layers in zip(rows.tolist(), *parts, strict=True):
        stamp, intrinsics, _, shape, small, noise = row
        thumbnail = Thumbnail(layers.reshape(2, *shape), small.copy(), noise)
        views[stamp] = View(intrinsics.copy(), some, thumbnail, None)
    return Places(views)


def _view_tables(views: dict[int, View]) -> Tables:
    rows, features, thumbnails = [], [np.empty(0, np.uint8)], [np.empty(0, np.uint8)]
    for stamp, view in views.items():
        layers, small, noise = view.thumbnail
        rows.append((stamp, view.intrinsics, len(view.features), layers.shape[1:], small, noise))
        features.append(view.features.view(np.uint8))
        thumbnails.append(layers.ravel())
    joined = np.concatenate(features).view(FEATURE)
    return {
        "views": np.array(rows, RECORDS["views"]),
        "features": gathered("features", joined, np.arange(len(joined))),
        "thumbnails": np.concatenate(thumbnails).view(RECORDS["thumbnails"]),
    }


def _fill(empty: Table, source: Records) -> None:
    empty.allocate(len(source))
    empty.rows.view(np.uint8)[:] = 0
    copy_fields(source, empty.rows)
    empty.rows["alive"] = True


def _split(rows: Records, counts: Ints) -> list[Records]:
    return np.split(rows, np.cumsum(counts, dtype=np.int64))[:-1]
