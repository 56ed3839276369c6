import itertools
import math
import operator
import warnings

import numpy as np
import pytest
from support import FLOATS, INTEGERS, all_pairs, apply, edge_values, like_python

import pyptx as px

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def integer_operators(a, b):
    return (
        a + b,
        a - b,
        a * b,
        a // b,
        a % b,
        a & b,
        a | b,
        a ^ b,
        -a,
        ~a,
        abs(a),
        min(a, b),
        max(a, b),
    )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_floor_as_in_numpy(device, dtype):
    a, b = all_pairs(edge_values(dtype))
    expected = [
        a + b,
        a - b,
        a * b,
        a // b,
        a % b,
        a & b,
        a | b,
        a ^ b,
        -a,
        ~a,
        abs(a),
        np.minimum(a, b),
        np.maximum(a, b),
    ]
    np.testing.assert_array_equal(
        apply(integer_operators, dtype, a, b, width=13), np.transpose(expected)
    )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_of_any_size(device, dtype):
    values = edge_values(dtype)
    counts = np.array([0, 1, 7, 8, 15, 16, 31, 32, 63, 64, 65, 256, 2**32, -1])
    a, n = np.repeat(values, len(counts)), np.tile(counts, len(values))
    got = apply(lambda a, n: (a << n, a >> n), dtype, a, n, width=2)
    wide = [(int(x), k if 0 <= k < 99 else 99) for x, k in zip(a, n.tolist(), strict=True)]
    assert got.tolist() == [[dtype(x << k), dtype(x >> k)] for x, k in wide]


@like_python((-7, 2), (7, -2), (-7, -2), (2**62, 3), (-(2**63), 7), (0, -5))
def test_floor_division(a, b):
    return a // b, a % b, divmod(a, b), -7 // 2, 7 % -2, a // 4, a % 8, a // -4, a / b


@like_python(*itertools.product((-7.5, 1e10, 0.0, 5.0, 0.3), (3.0, -2.0, 0.1, math.inf)))
def test_float_floor_division(a, b):
    return a // b, a % b, math.copysign(1, a % b), math.fmod(a, b)


@pytest.mark.parametrize(
    ("left", "right"),
    [(px.i8, px.u8), (px.i32, px.u32), (px.i64, px.u64), (px.u64, px.i16), (px.u32, px.i64)],
)
def test_integer_comparisons_are_exact(device, left, right):
    def compare(a, b):
        return a < b, a <= b, a == b, a != b, a > b, a >= b, a > -1, b < 2**70, int(px.i32(a)) < b

    a, b = np.repeat(edge_values(left), 24), np.tile(edge_values(right), 24)
    expected = [list(compare(x, y)) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert apply(compare, px.bool, a, b, width=9).tolist() == expected


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_as_in_numpy(device, dtype):
    a, b = all_pairs(edge_values(dtype))
    got = apply(
        lambda a, b: (a + b, a - b, a * b, a / b, -a, abs(a), a < b, a != b), dtype, a, b, width=8
    )
    expected = [
        x.astype(dtype).astype(float)
        for x in (a + b, a - b, a * b, a / b, -a, abs(a), a < b, a != b)
    ]
    np.testing.assert_array_equal(got.astype(float), np.transpose(expected))


@pytest.mark.parametrize("dtype", [px.f16, px.bf16, px.f8e4m3, px.f8e5m2])
def test_every_narrow_float_converts_both_ways(device, dtype):
    narrow = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    wide = narrow.astype(np.float32)
    np.testing.assert_array_equal(apply(px.f32, px.f32, narrow), wide)
    finite = np.sort(wide[np.isfinite(wide)])
    ties = finite[:-1] / 2 + finite[1:] / 2
    probes = np.concatenate(
        [ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), finite[-1:] * 1.2]
    )
    np.testing.assert_array_equal(
        apply(dtype, px.f32, probes), probes.astype(dtype).astype(np.float32)
    )


@pytest.mark.webgpu_needs("f64")
def test_double_to_half_rounds_once(device):
    just_above_a_tie = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40])
    got = apply(lambda x: (px.f16(x), px.bf16(x)), px.f64, just_above_a_tie, width=2)
    assert got.diagonal().tolist() == [1 + 2.0**-10, 1 + 2.0**-7]


@pytest.mark.parametrize("source", [px.f16, px.f32, px.f64])
@pytest.mark.parametrize("target", INTEGERS)
def test_float_to_integer_truncates_and_saturates(device, source, target):
    a = np.array(
        [0.9, -0.9, 2.5, -2.5, 200.0, -200.0, 6e4, 3e9, -3e9, 1e19, 1e30, np.inf, -np.inf, np.nan]
    ).astype(source)
    info = np.iinfo(target)
    expected = [0 if x != x else int(max(info.min, min(info.max, x))) for x in a.tolist()]
    assert apply(target, target, a).tolist() == expected


def result_type(function, *dtypes):
    """The type that `function` returns for elements of these types; None stands for an `int`."""
    found = []

    def note(cls):
        type(found).append(found, cls)

    @px.kernel
    def run(*arrays):
        px.static(note(type(function(*[len(a) if a.ndim == 2 else a[0] for a in arrays]))))

    run.compile(*[px.Array[t or px.u8, 1 if t else 2] for t in dtypes], arch="sm_80")
    return found[-1]


@pytest.mark.parametrize(("a", "b"), list(itertools.combinations(INTEGERS[:-1], 2)))
def test_sized_integers_promote_as_in_numpy(a, b):
    assert result_type(operator.add, a, b) == np.result_type(a.dtype, b.dtype)


def accumulate(start, x):
    total = start
    for _ in range(3):
        total += x
    return total


@pytest.mark.parametrize(
    ("function", "dtypes", "expected"),
    [
        (lambda a: a + 1, [px.u8], px.u8),
        (lambda a: a * 0.5, [px.f16], px.f16),
        (lambda a: a * 0.5, [px.i32], float),
        (operator.add, [px.u32, None], px.u32),
        (operator.add, [px.u64, None], px.u64),
        (operator.add, [px.i8, None], int),
        (operator.add, [px.i64, px.f16], px.f16),
        (operator.add, [px.f16, px.bf16], px.f32),
        (operator.add, [px.bool, px.bool], int),
        (operator.and_, [px.bool, px.bool], bool),
        (operator.lshift, [px.u8, px.i64], px.u8),
        (operator.truediv, [px.i32, px.i32], float),
        (operator.mul, [px.c64, px.f64], px.c128),
        (lambda a: a * 1j, [px.f32], px.c64),
        (math.sqrt, [px.f32], px.f32),
        (math.floor, [px.f32], int),
        (lambda a: accumulate(0, a), [px.u8], int),
        (lambda a: accumulate(0.0, a), [px.f16], px.f32),
        (lambda a: accumulate(0.0, a), [px.f32], px.f32),
        (lambda a: accumulate(px.f16(0), a), [px.f16], px.f16),
    ],
)
def test_result_types(function, dtypes, expected):
    assert result_type(function, *dtypes) is expected


def test_a_python_number_does_not_wrap_in_an_unrolled_sum(device):
    def totals(a):
        s = 0
        for k in px.unroll(range(3)):
            s += a[k]
        return s, sum((a[0], a[1], a[2])), sum(x for x in a)

    assert apply(totals, px.i64, np.full((1, 3), 200, np.uint8), width=3).tolist() == [[600] * 3]


def test_python_float_compares_as_the_sized_float(device):
    assert apply(lambda x: x == 0.1, px.bool, np.array([0.1], np.float32)).all()


@like_python(*itertools.product((-3, 0, 2, 7), (0, 1, 5, 13)))
def test_powers(a, n):
    return (
        a**n,
        a**3,
        2**n,
        1.5**a,
        pow(a, n, 1000003),
        pow(a, n, -(2**61)),
        (a + 0.5) ** -2,
        (n + 1) ** -1,
    )


@like_python(0.5, 1.5, 2.5, -0.5, -2.675, 2.675, 1234.5678, 0.125)
def test_round(x):
    return (
        round(x),
        round(x, 2),
        round(x, -2),
        round(int(x * 100), -1),
        int(x),
        math.ceil(x),
        math.floor(x),
    )


@like_python((1.0, math.nan), (math.nan, 1.0), (2.0, -1.0))
def test_min_and_max_treat_nan_as_python_does(a, b):
    return min(a, b), max(a, b), max(a, b, 1.5), min((b, 3, a))


@pytest.mark.parametrize("dtype", [px.f32, px.f64])
def test_a_choice_by_comparison_is_not_a_min_or_a_max(device, dtype):
    """Hardware's min and max drop a NaN, and order the zeros."""

    def choices(a, b):
        tests = a < b, a <= b, a > b, a >= b, a == b, not a < b
        return [x if test else y for test in tests for x, y in ((a, b), (b, a))]

    a, b = all_pairs(edge_values(dtype.dtype, 14))
    wanted = np.array([choices(*pair) for pair in zip(a, b, strict=True)])
    found = apply(choices, dtype, a, b, width=12)
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(wanted))


@like_python((1.5, -2.0), (0.25, 3.0))
def test_complex_numbers(x, y):
    z, w = complex(x, y), y + 2j * x
    results = z + w, z * w, z / w, z**2, z**-1, -z, z.conjugate(), 1 / z, z**w
    return [(r.real, r.imag) for r in results], abs(z), z == w


def test_complex_arrays(device):
    z = (np.arange(8) + 1j * np.arange(8, 0, -1)).astype(np.complex64)
    np.testing.assert_allclose(apply(lambda z: z * z + 1, px.c64, z), z * z + 1)


def test_fma_can_be_forbidden(device):
    def run(a):
        a[0] = a[0] * a[0] - a[1]

    x = np.float32(1 + 2**-12)
    px.kernel(run, fma=False)[1, 1](a := np.array([x, x * x]))
    assert a[0] == 0
    assert apply(lambda x: px.fma(x, x, -px.f32(1 + 2**-11)), px.f32, np.array([x]))[0] == 2**-24


@pytest.mark.webgpu_needs("f64")
def test_literals_follow_the_same_rules_as_run_time_values(device):
    def literals(_):
        return (
            1 // 0,
            1 % 0,
            1.0 / 0,
            math.sqrt(-1),
            (-8) ** 0.5,
            px.u8(300),
            px.i8(-1.9),
            int(1e30),
        )

    with warnings.catch_warnings():
        got = apply(literals, px.f64, np.zeros(1), width=8)[0]
    np.testing.assert_array_equal(got, [0, 0, np.inf, np.nan, np.nan, 44, -1, 2.0**63])


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("dtype", [px.f16, px.bf16, px.f8e4m3])
@pytest.mark.parametrize("number", [0.998, 65536.0, 1e-8, 70001])
def test_python_numbers_are_not_rounded_to_a_narrow_float(device, dtype, number):
    def each(x, k):
        return x + k, k - x, x * k, x / k, k / x, x % k

    @px.kernel
    def run(out, values, k):
        x = values[px.thread_idx.x]
        out[0, px.thread_idx.x], out[1, px.thread_idx.x] = each(x, k), each(x, number)

    values = np.array([0.0, 1.5, 3.0, -7.0, 0.015625, 240.0]).astype(dtype)
    run[1, len(values)](out := np.zeros((2, len(values), 6)), values, number)
    with np.errstate(all="ignore"):
        wanted = np.array(each(values.astype(np.float32), np.float32(number))).astype(dtype)
    np.testing.assert_array_equal(out, [wanted.T.astype(float)] * 2)
