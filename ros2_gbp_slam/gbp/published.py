"""The schedule of Ortiz et al., *Bundle Adjustment on a Graph Processor*, on the same tiles.

All factors send to both ends at once. Each keeps both messages and its own linearisation, and
every variable has a prior where it started. It serves a graph that does not change.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp import estimates
from ros2_gbp_slam.gbp.beliefs import KEYFRAME_BELIEF, take_totals
from ros2_gbp_slam.gbp.cost import Cost, measure
from ros2_gbp_slam.gbp.observation_messages import (
    Linearised,
    cavity_gain,
    choose,
    in_camera,
    information,
    linearise,
)
from ros2_gbp_slam.gbp.propagation import TOLERATED_RISE, Round
from ros2_gbp_slam.gbp.supersteps import (
    clear_landmark_sums,
    exchange_keyframes,
    exchange_landmarks,
    finish_messages,
    is_under,
)
from ros2_gbp_slam.gbp.work import SETTINGS, Work, prepare
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import Floats, invert, mirrored, pack, unpack
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.bundle import Bundle
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.losses import noise_inflation, tally
from ros2_gbp_slam.graph.tables import Records, record
from ros2_gbp_slam.simd.jit import kernel
from ros2_gbp_slam.simd.trace import Record, traced
from ros2_gbp_slam.simd.value import LANES, Number, select
from ros2_gbp_slam.tiles.allocation import clear
from ros2_gbp_slam.tiles.arena import Arena
from ros2_gbp_slam.tiles.layout import (
    LANDMARK_COPY,
    SIZES,
    block_record,
    class_rows,
    keyframe_at,
    message_fields,
    tile_at,
)
from ros2_gbp_slam.tiles.stages import TOTALS, Lanes, new_scratch, stage

RELINEARISE_BEYOND, RELINEARISE_AFTER = 0.01, 10  # metres and radians; iterations
DAMPING, UNDAMPED = 0.4, 8  # of a message's force; iterations after linearising
WEAKENING, WEAKEN_OVER = 100.0, 10  # of a prior's standard deviation; iterations
PRIOR = record(pose="7f8", strength="f8")
BLOCKS = [
    block_record(  # `pull` and `uncertainty` are what the keyframe was sent
        size,
        **message_fields(size),
        **message_fields(size, "landmark_"),
        jacobian=f"({size},9,{LANES})f4",  # for the keyframe, then for the landmark
        error=f"({size},{LANES})f4",  # by that linear model
        noise=f"{LANES}f4",  # the loss's, at the linearisation point
        way=f"(9,{LANES})f4",  # from the linearisation point
        age=f"{LANES}f4",  # of the linearisation, or 0 before the first
    )
    for size in SIZES
]


class PublishedPropagation:
    """Runs in rounds, as `BeliefPropagation` does. A round that does worse stays on the tiles."""

    def __init__(self, bundle: Bundle, config: Config) -> None:
        self.graph, self.iterations = FactorGraph.from_bundle(bundle), 0
        arena = Arena(self.graph, config.tile_bytes, class_rows(*BLOCKS))
        work = prepare(arena, np.array([(*config.loss, 0, 0, 1, False)], SETTINGS), 0.0)
        self._cost = self._accepted_cost = Cost(*measure(work))
        self._priors = np.zeros(len(bundle.poses), PRIOR)
        self._priors["pose"] = bundle.poses
        self._priors["strength"], landmark_strengths = _strengths(bundle)
        self._work = _with_landmark_priors(work, landmark_strengths)
        _iterate(self._work, self._priors, False, 0.0)

    def run(self, iterations: int, stop_error: float = 0.0) -> Round:
        work, done, reached = self._work, 0, False
        while done < iterations and not reached:
            if self.iterations + done < WEAKEN_OVER:
                self._priors["strength"] *= (weaker := WEAKENING ** (-2 / WEAKEN_OVER))
                work.stand_ins["information"] *= weaker
            done, reached = done + 1, _iterate(work, self._priors, True, float(stop_error))
        self.iterations += done
        before, self._cost, best = self._cost, Cost(*measure(work)), self._accepted_cost
        if accepted := self._cost.awake <= best.awake + best.share(TOLERATED_RISE):
            self._accepted_cost = self._cost
            estimates.commit(work.memory, work.keyframes, self.graph.landmarks.rows, work.routes)
        gain, routes = before.awake - self._cost.awake, work.routes
        return Round(done, accepted, self._accepted_cost, gain, routes.keyframes, routes.landmarks)


def _strengths(bundle: Bundle) -> tuple[Floats, Floats]:
    """For keyframes and for landmarks, the most information that one observation gives."""
    rotations = se3.rotation_matrix(bundle.poses)[bundle.keyframes]
    jacobians = factors.reprojection_jacobians(
        bundle.linearise()[1], bundle.points_in_cameras(), rotations
    )
    most = (np.concatenate(jacobians, axis=2) ** 2).sum(axis=1).max(axis=1)
    strengths = np.zeros(len(bundle.poses)), np.zeros(len(bundle.points))
    np.maximum.at(strengths[0], bundle.keyframes, most)
    np.maximum.at(strengths[1], bundle.landmarks, most)
    return strengths


def _with_landmark_priors(work: Work, strengths: Floats) -> Work:
    """A prior is a fixed quadratic at a landmark's home, as a sleeping tile's stand-in is."""
    homes, starts = work.routes.homes, work.routes.starts.copy()
    priors = work.memory[np.column_stack([homes, homes + 1])].reshape(-1).view(LANDMARK_COPY)
    strength = strengths[priors["landmark"]] * (priors["users"] > 0)
    priors["next"], priors["information"] = homes, np.outer(strength, pack(np.eye(3)))
    starts["border"] = starts["group"] * LANES
    return work._replace(routes=work.routes._replace(starts=starts), stand_ins=priors)


@kernel
def _iterate(work: Work, priors: Records, send: bool, stop_error: float) -> bool:
    """Returns whether the mean error was under `stop_error`. Without `send`, beliefs are priors."""
    memory, routes, scratch = work.memory, work.routes, new_scratch()
    clear(scratch, 0, TOTALS)
    for t, tile in enumerate(routes.tiles):
        clear_landmark_sums(memory, tile)
        address = tile_at(memory, tile).first_keyframe
        while address:
            keyframe = keyframe_at(memory, address)
            block = np.int64(keyframe.first_block * send)
            while block:
                block = _send_to_both_ends(memory, scratch, work.settings[0], keyframe, block)
            take_totals(keyframe, scratch)
            if work.keyframes[keyframe.keyframe].first_copy == address:
                _add_prior(keyframe, priors[keyframe.keyframe])
            address = keyframe.next_in_tile
        if send:
            finish_messages(work, t)
    beliefs = np.empty(1, KEYFRAME_BELIEF)
    for t in range(len(routes.tiles)):
        exchange_landmarks(work, t)
        exchange_keyframes(work, t, beliefs[0], True)
    return is_under(work.errors, stop_error)


@traced
def _add_prior(keyframe: Record, prior: Record) -> None:
    error, _, jacobian = factors.relative_pose(se3.IDENTITY, keyframe.pose, prior.pose)
    keyframe.information = keyframe.information + pack(np.eye(6)) * prior.strength
    keyframe.force = keyframe.force - error @ jacobian * prior.strength


class _End(NamedTuple):
    """One end of each lane's factor: its belief, and the message from them that it holds."""

    covariance: Number
    jacobian: Number  # of that message
    pull: Number  # at the belief's present mean
    uncertainty: Number

    @classmethod
    def after(cls, step: Number, covariance: Number, *message: Number) -> "_End":
        jacobian, pull, uncertainty = message[0], message[1], unpack(message[2])
        pull = pull - invert(uncertainty, [1.0] * len(pull)) @ (jacobian @ step)
        return cls(unpack(covariance), jacobian, pull, uncertainty)

    def cavity(self, jacobian: Number) -> tuple[Number, Number]:
        """Mean and covariance of `jacobian @ step`, by the belief without that message."""
        lever = self.covariance @ self.jacobian.T
        spread, mixed = mirrored(self.jacobian @ lever), jacobian @ lever
        inverse, limit = cavity_gain(spread, self.uncertainty)
        gain = mixed @ inverse * limit
        covariance = jacobian @ self.covariance @ jacobian.T + gain @ mixed.T
        return -(mixed + gain @ spread) @ self.pull, covariance


@partial(stage, kinds=BLOCKS)
def _send_to_both_ends(at: Lanes) -> None:
    block, keyframe, landmarks = at.block, at.keyframe, at.landmarks
    view = linearise(at, *in_camera(at))
    size, (for_keyframe, for_landmark) = len(view.error), np.hsplit(block.jacobian, [6])
    to_landmark = choose(block.age < 1, pack(np.eye(size)), block.landmark_uncertainty)
    ends = (
        _End.after(
            keyframe.short_step, keyframe.covariance, for_keyframe, block.pull, block.uncertainty
        ),
        _End.after(
            landmarks.step, landmarks.covariance, for_landmark, block.landmark_pull, to_landmark
        ),
    )
    _relinearise(at, view)
    jacobians, noise, sent = np.hsplit(block.jacobian, [6]), np.diag([block.noise] * size), []
    damping = select(block.age > UNDAMPED + 0.5, DAMPING, 0.0)
    for end, other in (0, 1), (1, 0):
        offset, spread = ends[other].cavity(jacobians[other])
        uncertainty = mirrored(spread + noise)
        certainty = invert(uncertainty, [1.0] * size)
        pull = ends[end].pull * damping - certainty @ (block.error + offset) * (1 - damping)
        message = [*information(jacobians[end], certainty)], pull @ jacobians[end]
        sent.append((pull, pack(uncertainty), *message))
    block.pull, block.uncertainty, precision, force = sent[0]
    at.add_to_totals([*precision, *force, 0, 0, *tally(view.length, keyframe.gate, view.seen)])
    block.landmark_pull, block.landmark_uncertainty, precision, force = sent[1]
    landmarks.add(information=precision, force=force)


def _relinearise(at: Lanes, view: Linearised) -> None:
    """Where that is due. Elsewhere the error follows the last steps linearly."""
    block, steps = at.block, np.array([*at.keyframe.short_step, *at.landmarks.step])
    way = block.way + steps
    due = select(block.age > RELINEARISE_AFTER - 0.5, way @ way, 0.0)
    anew = select(block.age < 1, 1.0, due) > RELINEARISE_BEYOND**2
    noise = noise_inflation(view.length, at.settings.huber, at.keyframe.gate)
    block.error = choose(anew, view.error, block.error + block.jacobian @ steps)
    block.jacobian = choose(anew, np.hstack([view.for_keyframe, view.for_landmark]), block.jacobian)
    block.noise, block.way = select(anew, noise, block.noise), choose(anew, 0.0, way)
    block.age = select(anew, 1.0, block.age + 1)
