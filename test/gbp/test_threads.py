from dataclasses import replace
from threading import get_ident

import pytest
import reference

from ros2_gbp_slam.config import Config
from ros2_gbp_slam.gbp import threads
from ros2_gbp_slam.gbp.propagation import BeliefPropagation
from ros2_gbp_slam.gbp.supersteps import iterate
from ros2_gbp_slam.graph.factor_graph import FactorGraph
from ros2_gbp_slam.graph.factors import Sensor


def history(count):
    """A cold start that stops at an error, rounds until sleep, and one beside sleeping tiles."""
    start, truth = reference.problem(list(Sensor), 0, 40, 800)
    start = replace(start, edges=reference.noisy_edges(truth.poses, [(0, 39), (5, 4)]))
    config = Config(tile_bytes=16_384, threads=count, sleep_threshold=0.003)
    gbp = BeliefPropagation(FactorGraph.from_bundle(start), config)
    rounds = [gbp.run(20, stop_error=1.0)]
    while gbp.busy:
        rounds.append(gbp.run(20))
    gbp.graph.remove_observations(gbp.graph.observations_from([20])[:30])
    rounds.append(gbp.run(20))
    assert rounds[0].iterations < 20 and 0 < len(rounds[-1].keyframes) < 40
    result = gbp.graph.to_bundle()
    return [each[:4] for each in rounds], result.poses.tobytes(), result.points.tobytes()


@pytest.mark.parametrize("count", [2, 5])
def test_results_do_not_depend_on_the_number_of_threads(count, monkeypatch):
    workers = set()
    monkeypatch.setattr(threads, "LEAST_SHARE", 1)
    monkeypatch.setattr(threads, "iterate", lambda *x: workers.add(get_ident()) or iterate(*x))
    assert history(count) == history(1)
    assert len(workers) > 1
