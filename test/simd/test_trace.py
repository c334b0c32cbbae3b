import re

import numba
import numpy as np
import pytest

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.geometry.matrices import invert, pack, unpack
from ros2_gbp_slam.graph import factors
from ros2_gbp_slam.graph.losses import noise_inflation, robust_cost
from ros2_gbp_slam.graph.tables import record
from ros2_gbp_slam.simd.jit import OPTIONS
from ros2_gbp_slam.simd.rows import Scattered, lane_sums, splice
from ros2_gbp_slam.simd.trace import ROW_BYTES, traced
from ros2_gbp_slam.simd.value import LANES, maximum, minimum, select

uncached = numba.njit(**OPTIONS)  # The package's cache does not notice edits to what tests import.


def caller(formula):
    call = traced(formula)
    return uncached(lambda a, b, c: call(a, b, c))


def arithmetic(x):
    a, b, c = x[:3]
    folded = (0 + a * 1 - 0) + 0 * b + (0 - c) * -1
    choices = select(a < b, 0.25, 4), select(a > 0, b, 2), maximum(a, b), minimum(0.1, c)
    functions = np.sqrt(a**2), np.sin(b), np.cos(c), np.rint(3 * a), a**0, -(b**3)
    return [folded, 0.5 * a - 2 / b, (3 - c) / a, *choices, *functions]


def geometry(x):
    pose = se3.retract(se3.normalised(x[:7]), x[7:13])
    point = se3.transform_points(se3.between(pose, se3.inverse(pose)), x[13:16])
    return [*pose, *point, *se3.adjoint(pose)[0], *pack(invert(unpack(x[:6] * 0.1) + np.eye(3)))]


def factor(x):
    error, jacobian = factors.reprojection(x[:4], x[4:6], x[6:9] + np.array([0, 0, 5]), x[9:12])
    length = np.sqrt(error @ error)
    return [*error, *jacobian.ravel(), robust_cost(length, 1, 2), noise_inflation(length, 1, 2)]


@pytest.mark.parametrize("formula", [arithmetic, geometry, factor])
@pytest.mark.parametrize(
    ("dtype", "lanes", "tolerance"), [(np.float64, (), 1e-12), (np.float32, (LANES,), 2e-5)]
)
def test_traced_code_equals_numpy_and_keeps_its_precision(formula, dtype, lanes, tolerance):
    numbers = np.random.default_rng(0).normal(size=(17, *lanes)).astype(dtype)
    expected = np.array([formula(x) for x in numbers.reshape(17, -1).T.astype(float)]).T
    results = np.empty((len(expected), *lanes), dtype)

    def run(source, target, _):
        target.write(np.array(formula(source.read(numbers.shape))), shape=results.shape)

    compiled = caller(run)
    compiled(numbers, results, 0)
    np.testing.assert_allclose(results.reshape(expected.shape), expected, tolerance, tolerance)
    code = compiled.inspect_llvm(compiled.signatures[0])
    wide = re.search(r"= (fadd|fsub|fmul|fdiv|fpext)\b.*double", code)
    assert bool(wide) == (dtype == np.float64)


def test_records_mix_precisions_and_spread_scalars_over_lanes():
    kind = record(flag="i1", wide="f8", narrow="2f4", lanes=f"(2,{LANES})f4", sum="f8")
    rows = np.zeros(1, kind)
    rows["wide"], rows["narrow"], rows["lanes"] = 1e9 + 0.125, (1e9, 3), np.arange(LANES)

    def run(row, gain, _):
        row.sum = row.wide - row.narrow[0]
        row.lanes = row.lanes * row.narrow[1] + np.array([gain, row.sum])

    caller(run)(rows[0], 0.5, 0)
    assert rows["sum"] == 0.125
    assert (rows["lanes"] == 3 * np.arange(LANES) + [[0.5], [0.125]]).all()


def test_maximum_and_minimum_give_their_second_argument_for_nan():
    def run(target, nan, one):
        pairs = (nan, one), (one, nan)
        target.write(np.array([pick(*pair) for pick in (maximum, minimum) for pair in pairs]))

    results = np.zeros(4)
    caller(run)(results, np.nan, 1.0)
    np.testing.assert_array_equal(results, [1, np.nan, 1, np.nan])
    assert maximum(np.nan, 1.0) == minimum(np.nan, 1.0) == 1


def test_branches_and_strided_arrays_are_refused():
    with pytest.raises(TypeError, match="use select"):
        caller(lambda a, b, _: max(a, b))(1.0, 2.0, 0)
    with pytest.raises(TypeError, match="C-contiguous"):
        caller(lambda *_: None)(np.zeros(8)[::2], 0, 0)


def test_scattered_records_are_read_stored_and_added_to():
    kind = record(a="3f4", b="f4", kept="12f4", sums="2f4", rest="14f4")
    raw = np.empty(65 * ROW_BYTES, np.uint8)
    memory = np.ndarray((64, LANES), np.float32, raw, -raw.ctypes.data % ROW_BYTES)
    random = np.random.default_rng(0)
    memory[:] = random.integers(-9, 9, memory.shape)
    records, chosen = memory.reshape(-1).view(kind), random.permutation(32)[:LANES]
    chosen[5] = chosen[2]
    expected, totals = records.copy(), np.zeros(18, np.float32)

    def run(memory, rows, totals):
        each = Scattered(memory, rows.read(LANES), kind)
        totals.write(lane_sums(np.array([*each.a, *each.rest, splice(each.b, each.a[0], 5)])))
        each.store(a=each.a * each.b)
        each.add(sums=each.a[:2])

    caller(run)(memory, 2 * chosen, totals)
    a, b, rest = (expected[name][chosen] for name in ("a", "b", "rest"))
    assert list(totals) == [*a.sum(0), *rest.sum(0), b[:5].sum() + a[5:, 0].sum()]
    expected["a"][chosen] = a * b[:, None]
    np.add.at(expected["sums"], chosen, a[:, :2])
    assert (records == expected).all()
