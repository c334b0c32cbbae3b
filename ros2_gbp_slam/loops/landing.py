"""Move the live map to a solve's result. The map may have changed while the solve ran."""

from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Ints
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.tables import NONE
from ros2_gbp_slam.loops.correction import Correction


class Members(NamedTuple):
    """The graph's indices of the variables that a solve was given."""

    keyframes: Ints
    landmarks: Ints
    landmark_ids: Ints  # a landmark may be removed meanwhile, and its row used again

    @classmethod
    def of(cls, graph: FactorGraph) -> "Members":
        landmarks = graph.landmarks.alive()
        return cls(graph.keyframes.alive(), landmarks, graph.landmarks.rows["id"][landmarks])


def move_map(graph: FactorGraph, members: Members, correction: Correction) -> None:
    """What was added during the solve follows the last keyframe that the solve knew."""
    keyframes, landmarks, observations = graph.tables
    last = np.argmax(keyframes["stamp"][members.keyframes])
    moves = np.empty((len(keyframes), 7))
    solved = se3.compose(correction.poses, se3.inverse(keyframes["pose"][members.keyframes]))
    moves[:], moves[members.keyframes] = solved[last], solved
    same = landmarks["id"][members.landmarks] == members.landmark_ids
    added = landmarks["alive"] & (landmarks["first_observation"] != NONE)
    added[members.landmarks[same]] = False
    anchors = observations["keyframe"][landmarks["first_observation"][added]]
    positions = landmarks["position"]
    positions[added] = se3.transform_points(moves[anchors], positions[added])
    positions[members.landmarks[same]] = correction.points[same]
    keyframes["pose"] = se3.normalised(se3.compose(moves, keyframes["pose"]))
    keyframes["pose"][members.keyframes] = correction.poses
