"""Complex functions and powers on a grid of hard values.

The oracles are `cmath`, and NumPy in its widest type. Where those two differ, as in the sign of a
zero beside a NaN, C leaves the matter open and either will do. mpmath stands in where NumPy's own
formula is inaccurate.
"""

import cmath
import itertools
import math
import operator
import sys

import mpmath
import numpy as np
import pytest
from support import all_pairs, apply, costly, like_python

import pyptx as px

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ULPS = 16  # in each part; up to four results of the real functions are multiplied
# On Windows NumPy has no wider type, so it overflows early, and it has other infinities and NaNs
# than C's standard. There it is no oracle for them.
NUMPY_KNOWS_EDGES = sys.platform != "win32"


def from_parts(real, imag, dtype):
    z = np.empty(len(real), dtype)
    z.real, z.imag = real, imag
    return z


def grid(dtype):
    limits = np.finfo(dtype)
    big, tiny, eps = float(limits.max), float(limits.tiny), float(limits.eps)
    sizes = [
        0,
        tiny * 2**20,
        tiny**0.5 / 9,
        eps / 3,
        1e-3,
        0.4,
        0.8,
        1 - eps,
        1,
        1 + eps,
        2,
        math.pi,
    ]
    sizes += [25, math.log(big) + 0.3, 1.4 * math.log(big), 3 / eps, big**0.5 * 9, big, math.inf]
    if px.Device().kind != "webgpu":  # it may flush them
        sizes.append(tiny * eps * 12)
    return from_parts(*all_pairs([*sizes, *(-float(x) for x in sizes), math.nan]), dtype)


def few(dtype):
    return from_parts(*all_pairs([0, -0.0, 1, -2.5, math.inf, -math.inf, math.nan]), dtype)


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(float)


def agree(found, expected, ulps, signed=True):
    """For each number: whether both parts are near, or are the same infinity, zero or NaN."""
    limits, found, expected = np.finfo(found.dtype), parts(found), parts(expected)
    floor = limits.tiny if px.Device().kind == "webgpu" else 2 * limits.smallest_subnormal
    tolerance = np.expand_dims(ulps, -1) * float(limits.eps)
    is_near = abs(found - expected) <= tolerance * abs(expected) + float(floor)
    is_same = np.where(np.isfinite(expected), is_near, found == expected)
    if signed:
        is_same &= np.signbit(found) == np.signbit(expected)
    return (is_same | np.isnan(found) & np.isnan(expected)).all(-1)


def assert_all(is_right, *columns):
    assert is_right.all(), [
        (~is_right).sum(),
        *zip(*[x[~is_right][:6] for x in columns], strict=True),
    ]


def in_python(function, z, otherwise):
    try:
        return function(complex(z))
    except (ValueError, OverflowError):
        return otherwise


STANDARD = "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()
TYPES = [px.c64, costly(px.c128, on=["webgpu"])]


def widely(ufunc, *args):
    result = ufunc(*[x.astype(np.clongdouble) for x in args])
    return result.astype(args[0].dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", STANDARD)
@pytest.mark.thorough("webgpu")
def test_functions(device, name, dtype):
    function, ufunc, z = getattr(cmath, name), getattr(np, name), grid(dtype)
    if not NUMPY_KNOWS_EDGES:
        z = z[np.isfinite(z) & [in_python(function, x, None) is not None for x in z]]
    found, through_numpy = apply(lambda z: (function(z), ufunc(z)), dtype, z, width=2).T
    by_numpy = widely(ufunc, z)
    by_cmath = np.array([in_python(function, *x) for x in zip(z, by_numpy, strict=True)], dtype)
    assert_all(agree(found, by_numpy, ULPS) | agree(found, by_cmath, ULPS), z, found, by_numpy)
    assert_all(agree(through_numpy, found, 2), z, through_numpy, found)


def is_close(found, expected, ulps):
    """As whole numbers, so that a part may be lost beside the other."""
    limits, wide = np.finfo(found.dtype), expected.astype(np.clongdouble)
    is_near = abs(found - wide) <= ulps * limits.eps * abs(wide) + limits.tiny
    return is_near & np.isfinite(wide) | agree(found, expected.astype(found.dtype), ulps, False)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("ufunc", "exactly"),
    [
        (np.exp2, lambda z: 2**z),
        (np.expm1, mpmath.expm1),
        (np.log1p, mpmath.log1p),
        (np.log2, lambda z: mpmath.log(z, 2)),
        (np.sign, mpmath.sign),
    ],
)
def test_numpys_further_functions(device, ufunc, exactly, dtype):
    z = grid(dtype)
    is_tame = np.isfinite(z) & (z.imag != 0)
    if ufunc in (np.exp2, np.expm1):
        is_tame &= (abs(z.real) < 2000) & (abs(z.imag) < 4)
    z = z[is_tame]
    with mpmath.workprec(120):
        expected = np.array([complex(exactly(mpmath.mpc(complex(x)))) for x in z])
    found = apply(ufunc, dtype, z)
    assert_all(is_close(found, expected, ULPS), z, found, expected)

    z = few(dtype)
    found, expected = apply(ufunc, dtype, z), widely(ufunc, z)
    if ufunc is np.expm1:  # NumPy's has NaN for `0 * inf`
        expected = np.where(np.isfinite(z), expected, np.exp(z) - 1)
    assert_all(agree(found, expected, ULPS, signed=False), z, found, expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_parts_and_tests(device, dtype):
    def facts(z):
        return *cmath.polar(z), np.abs(z), np.angle(z), cmath.isnan(z), np.isinf(z), np.isfinite(z)

    z = grid(dtype)
    size, angle = abs(z.astype(np.clongdouble)).astype(z.real.dtype), np.angle(z)
    expected = np.array([size, angle, size, angle, np.isnan(z), np.isinf(z), np.isfinite(z)]).T
    limits = np.finfo(dtype)
    found = apply(facts, size.dtype, z, width=7)
    assert np.isinf(found[np.isinf(z), 0]).all()
    found, expected = (np.minimum(x, limits.max) for x in (found, expected))  # an ulp may overflow
    np.testing.assert_allclose(found, expected, 4 * limits.eps, limits.tiny)


@pytest.mark.parametrize("dtype", TYPES)
def test_rect_rint_and_reciprocal(device, dtype):
    z = few(dtype)
    found = apply(
        lambda z: (cmath.rect(z.real, z.imag), np.rint(z), np.reciprocal(z)), dtype, z, width=3
    )
    by_rect = [in_python(lambda z: cmath.rect(z.real, z.imag), x, None) for x in z]
    for i in np.flatnonzero(
        [x is None for x in by_rect]
    ):  # an infinite angle, which C treats as NaN
        by_rect[i] = cmath.rect(z[i].real, math.nan)
    assert_all(agree(found[:, 0], np.array(by_rect), 4, signed=False), z, found[:, 0])
    inverse = np.where(z == 0, complex(math.nan, math.nan), np.reciprocal(z))  # inf in NumPy 2.6
    for column, expected in zip(found.T[1:], (np.rint(z), inverse), strict=True):
        assert_all(agree(column, expected, 4), z, column, expected)


def test_numpys_order(device):
    ufuncs = np.less, np.less_equal, np.greater, np.greater_equal, np.equal
    ufuncs += np.minimum, np.maximum, np.fmin, np.fmax, np.logical_and, np.logical_xor
    a, b = all_pairs(few(px.c64))
    found = apply(lambda a, b: [f(a, b) for f in ufuncs], px.c64, a, b, width=len(ufuncs))
    for column, ufunc in zip(found.T, ufuncs, strict=True):
        expected = ufunc(a, b).astype(px.c64)
        np.testing.assert_array_equal(parts(column), parts(expected), ufunc.__name__)


@pytest.mark.thorough("webgpu")
@like_python((0.5, 1.25), (-2.0, 1e-12), (-2.0, 1e-7), (3.0, -0.0))
def test_log_with_a_base_isclose_and_real_arguments(x, y):
    z = complex(x, y)
    values = cmath.log(z, 2), cmath.log(z, 1j), cmath.log(7, z), cmath.sqrt(x), cmath.acos(x)
    tests = (
        cmath.isclose(z, x),
        cmath.isclose(z, x, rel_tol=1e-3),
        cmath.isclose(y * 1j, 0, abs_tol=1e-9),
        cmath.isclose(complex(math.inf, y), math.inf),
    )
    constant = cmath.sqrt(1.5e308 + 1.5e308j)
    return [(w.real, w.imag) for w in (*values, constant, cmath.rect(2, int(x)))], tests


def exact_power(z, n):
    with mpmath.workprec(200):
        return complex(mpmath.mpc(complex(z)) ** int(n))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("exponent_type", [px.i64, costly(px.i8), px.f32, costly(px.c64)])
def test_whole_powers_at_run_time(device, dtype, exponent_type):
    bases = [1j, -1, 1 + 1j, -2, 0.5j, 1.1 - 0.3j, -0.6 + 0.8j, 1e-3 + 1j, 1e9 + 1e9j]
    exponents = [-128, -100, -99, -7, -2, -1, 0, 1, 2, 3, 8, 31, 64, 99, 100, 127]
    z, n = np.repeat(bases, len(exponents)).astype(dtype), np.tile(exponents, len(bases))
    found = apply(operator.pow, dtype, z, n.astype(exponent_type))
    expected = np.array(list(map(exact_power, z, n)))
    overflows = ~np.isfinite(expected.astype(dtype))
    is_right = np.where(
        overflows, np.isinf(found) | np.isnan(found), is_close(found, expected, 2 + 2 * abs(n))
    )
    assert_all(is_right, z, n, found, expected)
    is_exact = np.isin(z, [1j, -1, 1 + 1j, -2]) & (abs(n) <= 100)
    np.testing.assert_array_equal(found[is_exact], expected[is_exact])


@pytest.mark.thorough("webgpu")
@pytest.mark.parametrize("dtype", TYPES)
def test_huge_exponents(device, dtype):
    n = np.array([2**24 + 1, 2**53 + 3, 2**63 - 2, -(2**63), -(2**40) - 1])
    turned = apply(lambda n: dtype(1j) ** n, dtype, n)
    assert turned.tolist() == [1j ** (int(x) % 4) for x in n]
    assert apply(lambda n: dtype(1j) ** n, dtype, np.array([2**64 - 1], np.uint64)) == -1j
    z = np.array([2, 0.5, 3 + 4j, 0.3 - 0.4j], dtype)
    for n in (2001, -2001, 10**30):
        found = apply(lambda z, n=n: z**n, dtype, z)
        grows = (abs(z) > 1) == (n > 0)
        assert (found[~grows] == 0).all()
        assert np.isinf(found.real[grows]).all() and not np.isnan(found[grows]).any()


@pytest.mark.thorough("webgpu")
@pytest.mark.parametrize("dtype", TYPES)
def test_constant_powers_agree_with_those_at_run_time(device, dtype):
    exponents = 0, 1, 2, 2.0, 5, 64, 70.0, 101, -1, -2.0, -9, -65, 2 + 0j, True, 0.5, -1.5j
    z = np.array([0, 1j, -2, 1 + 1j, 0.9 - 0.5j, 1e30j, complex(math.nan, 1)], dtype)
    found = apply(lambda z: [z**n for n in exponents], dtype, z, width=len(exponents))
    for column, n in zip(found.T, exponents, strict=True):
        expected = apply(operator.pow, dtype, z, np.full(len(z), n, dtype))
        is_lost = ~np.isfinite(column) & ~np.isfinite(expected)
        assert_all(is_close(column, expected, 4 + 2 * abs(n)) | is_lost, z, column, expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_powers_follow_numpy(device, dtype):
    bases = [0, 1, -2, complex(-2, -0.0), 0.3 + 4j, 1e-20j, math.inf, complex(1, math.nan)]
    exponents = [0, 1, 2, 0.5, -0.5, 1j, 2 - 1j, -1 + 1j, math.nan]
    pairs = [*itertools.product(bases, exponents), (0, -1), (0, -200), (0, 200)]
    pairs += [(2, -math.inf), (math.inf, -1)]
    z, w = np.array([x for x in pairs if NUMPY_KNOWS_EDGES or np.isfinite(x).all()], dtype).T
    found = apply(lambda z, w: (z**w, np.power(z, w)), dtype, z, w, width=2)
    expected = widely(np.power, z, w)
    for column in found.T:
        assert_all(is_close(column, expected, 400), z, w, column, expected)


def test_result_types():
    functions = [getattr(cmath, name) for name in STANDARD] + [np.expm1, np.log1p, np.exp2, np.sign]
    functions += [lambda z: z**-3, lambda z: z**0.5, lambda z: cmath.log(z, 2)]
    for function in functions:
        assert px.result_type(function, px.c64) == px.c64
        assert px.result_type(lambda z, x, f=function: f(z) * x, complex, px.f32) == px.c64
    assert px.result_type(operator.pow, px.c64, int) == px.c64
    assert px.result_type(np.float_power, px.c64, px.c64) == px.c128


def test_c64_needs_no_f64():
    functions = [getattr(cmath, name) for name in STANDARD] + [np.expm1, np.log1p, np.exp2, np.sign]

    def run(a, n):
        z, w = a[0], a[1]
        a[0] = sum([f(z) for f in functions]) + z**w + z**n + z**-2 + cmath.isclose(z, w)

    assert "f64" not in px.kernel(run).compile(px.Array[px.c64, 1], int, arch="webgpu").wgsl


@pytest.mark.parametrize("function", [np.cbrt, np.floor, math.sqrt, lambda z: np.clip(z, 0, 1)])
def test_real_functions_refuse_complex_numbers(function):
    with pytest.raises(px.CompileError, match=r"complex|c64"):
        px.result_type(function, px.c64)
