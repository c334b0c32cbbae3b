from types import SimpleNamespace

import numba
import pytest

from ros2_gbp_slam.cli import timing


@pytest.mark.parametrize(
    ("durations", "best"), [([0.1, 0.5, 0.25, 0.75], 0.25), ([8, 16, 32], 8)], ids=["short", "long"]
)
def test_the_first_call_counts_only_if_it_is_long(monkeypatch, durations, best):
    spent, left = [], list(durations)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    _, seconds = timing.best_of(3, lambda: spent.append(left.pop(0)))
    assert seconds == pytest.approx(best)
    assert spent == durations


def test_compiling_is_announced_once_and_only_when_it_happens(capsys):
    double = numba.njit(lambda x: 2 * x)
    for expected in 1, 0:
        assert timing.best_of(2, lambda: double(2) + double(2.5))[0] == 9
        assert capsys.readouterr().err.count("compiling") == expected
