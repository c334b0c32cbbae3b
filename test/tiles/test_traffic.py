"""An executor that sees only the listed spans computes what one with the whole arena does."""

import numpy as np
import reference

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp.propagation import BeliefPropagation
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import Sensor
from ros2_gbp_slam.tiles.traffic import take_traffic


class Remote:
    def __init__(self, executor):
        self.executor, self.memory, self.edited_rows = executor, np.empty((0, 16), np.int32), []

    def __call__(self, work, count, stop_error):
        host = work.memory.view(np.int32)
        self.memory = np.pad(
            self.memory, [(0, len(host) - len(self.memory)), (0, 0)], "constant", constant_values=-1
        )
        traffic = take_traffic(work.memory, work.keyframes, work.routes)
        copy(self.memory, host, [*traffic.edits, *traffic.beliefs])
        self.memory[traffic.blocks, 0] = host[traffic.blocks, 0]  # A CPU follows their chains.
        self.edited_rows.append(traffic.edits[:, 1].sum())
        aligned = np.empty(self.memory.size + 16, np.float32)
        aligned = aligned[-aligned.ctypes.data % 64 // 4 :][: self.memory.size].reshape(-1, 16)
        aligned.view(np.int32)[:] = self.memory
        done = self.executor(work._replace(memory=aligned), count, stop_error)
        self.memory = aligned.view(np.int32)
        copy(host, self.memory, traffic.beliefs)
        return done


def copy(target, source, spans):
    for first, rows, lanes in spans:
        at = slice(first, first + rows), np.flatnonzero(lanes >> np.arange(16) & 1)
        target[at] = source[at]


def history(wrap):
    """Growth, sleep, removal, lanes that are used again, and a restart."""
    start, truth = reference.problem(list(Sensor), 0, 30, 500)
    graph = FactorGraph()
    gbp = BeliefPropagation(graph, Config(tile_bytes=16_384, sleep_threshold=0.003))
    gbp.executor = executor = wrap(gbp.executor)
    graph.add_keyframes(np.arange(30), start.poses, start.calibrations)
    graph.add_landmarks(np.arange(len(start.points)), start.points)
    columns = start.keyframes, start.landmarks, start.measurements, start.sensors, start.weights
    graph.add_edges(*vars(reference.noisy_edges(truth.poses, [(0, 1), (5, 4)])).values())
    costs = []
    for k in range(30):
        rows = np.flatnonzero(start.keyframes == k)
        added = graph.add_observations(*(column[rows] for column in columns))
        costs.append(gbp.run(8).cost)
        graph.remove_observations(added[:20])
        costs.append(gbp.run(2).cost)
        graph.add_observations(*(column[rows[:10]] for column in columns))
    gbp.restart()
    while gbp.busy:
        costs.append(gbp.run(20).cost)
    return executor, (costs, graph.to_bundle().points.tobytes())


def test_the_listed_spans_are_enough_and_blocks_cross_only_when_edited():
    remote, result = history(Remote)
    assert result == history(lambda executor: executor)[1]
    assert remote.edited_rows[-1] == 0 < remote.edited_rows[50] < remote.edited_rows[60] / 10
