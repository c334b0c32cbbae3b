"""Feed a bundle to a live graph, one keyframe at a time."""

import numpy as np

from ros2_gbp_slam.graph.factor_graph import FactorGraph


def with_short_tracks(bundle, span):
    """Only each landmark's observations within `span` keyframes of its first."""
    first = np.full(len(bundle.points), len(bundle.poses))
    np.minimum.at(first, bundle.landmarks, bundle.keyframes)
    return only(bundle, bundle.keyframes < first[bundle.landmarks] + span)


def only(bundle, observations):
    names = "keyframes", "landmarks", "measurements", "sensors", "weights"
    columns = {name: getattr(bundle, name)[observations] for name in names}
    return type(bundle)(**vars(bundle) | columns)


def empty_graph(bundle):
    """It has the landmarks, so that indices will be the bundle's."""
    graph = FactorGraph()
    graph.add_landmarks(np.arange(len(bundle.points)), bundle.points)
    return graph


def add_keyframe(graph, bundle, k, observe=True):
    """With the edges that it completes."""
    graph.add_keyframes([k], bundle.poses[[k]], bundle.calibrations[[k]])
    if len((edges := bundle.edges[bundle.edges.pairs.max(axis=1) == k]).pairs):
        graph.add_edges(edges.pairs, edges.measurements, edges.information)
    if observe:
        add_observations(graph, bundle, k)


def add_observations(graph, bundle, k):
    seen = only(bundle, bundle.keyframes == k)
    graph.add_observations(
        seen.keyframes, seen.landmarks, seen.measurements, seen.sensors, seen.weights
    )
