import cmath
import itertools
import math

import numpy as np
import pytest
from support import INTEGERS, all_pairs, apply, edge_values, like_python

import pyptx as px

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ANYWHERE = (
    "asinh atan cbrt cos cosh erf erfc exp exp2 expm1 fabs gamma lgamma sin sinh tan tanh "
    "degrees radians ulp"
)
REAL_FUNCTIONS = [getattr(math, name) for name in ANYWHERE.split()]


@like_python(0.3, -1.7, 5.5)
def test_math_of_one_float(x):
    inside, positive = x / 6, abs(x)
    limited = math.acos(inside), math.asin(inside), math.atanh(inside), math.acosh(positive + 1)
    logs = (
        math.log(positive),
        math.log2(positive),
        math.log10(positive),
        math.log1p(positive),
        math.log(positive, 3),
    )
    return (
        [f(x) for f in REAL_FUNCTIONS],
        limited,
        logs,
        math.sqrt(positive),
        math.frexp(x),
        math.modf(x),
    )


@like_python((0.3, 2.0), (-1.7, -0.4), (5.5, 5.5))
def test_math_of_two_floats(x, y):
    pairs = (
        math.atan2(x, y),
        math.copysign(x, y),
        math.hypot(x, y, 1),
        math.remainder(x, y),
        math.pow(abs(x), y),
    )
    tests = (
        math.isclose(x, y),
        math.isnan(x),
        math.isinf(x * 1e308),
        math.isfinite(y),
        x.is_integer(),
        y.is_integer(),
    )
    return (
        pairs,
        tests,
        math.nextafter(x, y) - x,
        math.ldexp(x, 5),
        math.dist((x, 1), (y, 2)),
        math.prod((x, y, 3)),
    )


@like_python(*itertools.product((0, 1, 12, 20), (0, 3, 18)))
def test_math_of_integers(n, k):
    counts = math.comb(n, k), math.perm(n, k), math.factorial(n), math.isqrt(n * 2**58 + k)
    return counts, math.gcd(-n, k), math.lcm(n, k, 4), (n - k).bit_length(), (n - k).bit_count()


COMPLEX_FUNCTIONS = [
    getattr(cmath, name) for name in "exp log log10 sqrt sin cos tan sinh cosh tanh".split()
]


@like_python((0.5, 1.25), (-2.0, -0.5))
@pytest.mark.thorough("webgpu")
def test_cmath(x, y):
    values = [f(complex(x, y)) for f in COMPLEX_FUNCTIONS] + [cmath.rect(x, y)]
    return [(z.real, z.imag) for z in values], cmath.polar(complex(x, y))


UNARY = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt square reciprocal floor ceil trunc rint sign signbit isnan isinf isfinite absolute negative deg2rad logical_not"  # noqa: E501
BINARY = "add subtract multiply divide floor_divide remainder fmod power arctan2 hypot copysign minimum maximum fmin fmax heaviside logaddexp less logical_xor"  # noqa: E501


@pytest.mark.parametrize(("dtype", "tolerance"), [(px.f16, 2e-3), (px.f32, 2e-6), (px.f64, 1e-14)])
@pytest.mark.parametrize("names", [UNARY, BINARY], ids=["unary", "binary"])
@pytest.mark.thorough("webgpu")
def test_ufuncs_on_floats(device, dtype, tolerance, names):
    ufuncs = tuple(getattr(np, name) for name in names.split())
    args = all_pairs(edge_values(dtype))[: ufuncs[0].nin]
    got = apply(lambda *x: [f(*x) for f in ufuncs], dtype, *args, width=len(ufuncs))
    for column, ufunc in zip(got.T, ufuncs, strict=True):
        margin = tolerance * (ufunc is np.logaddexp)
        np.testing.assert_allclose(column, ufunc(*args), tolerance, margin, err_msg=ufunc.__name__)


def test_ufuncs_on_integers(device):
    ufuncs = (
        np.gcd,
        np.lcm,
        np.fmod,
        np.minimum,
        np.bitwise_xor,
        np.floor_divide,
        lambda a, b: np.clip(a, -3, 5),
    )
    a, b = all_pairs(np.arange(-9, 10, dtype=np.int32))
    got = apply(lambda a, b: [f(a, b) for f in ufuncs], px.i32, a, b, width=len(ufuncs))
    np.testing.assert_array_equal(got.T, [f(a, b) for f in ufuncs])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_bit_operations(device, dtype):
    def bits(a, b):
        return px.popcount(a), px.clz(a), px.ffs(a), px.bit_reverse(a), px.mul_hi(a, b)

    def in_python(a, b):
        text = format(a % 2**width, f"0{width}b")
        return [
            text.count("1"),
            width - len(text.lstrip("0")),
            text[::-1].find("1") + 1,
            dtype(int(text[::-1], 2)),
            a * b >> width,
        ]

    width, (a, b) = 8 * dtype.itemsize, all_pairs(edge_values(dtype))
    assert apply(bits, dtype, a, b, width=5).tolist() == list(
        map(in_python, a.tolist(), b.tolist())
    )


@pytest.mark.parametrize(
    ("source", "target"),
    [(px.f32, px.u32), (px.i16, px.bf16), (px.f64, px.c64), (px.c64, px.i64), (px.f8e4m3, px.u8)],
)
def test_bitcast(device, source, target):
    a = np.arange(1, 9).astype(source)
    assert apply(lambda x: px.bitcast(x, target), target, a).tobytes() == a.tobytes()


@pytest.mark.webgpu_needs("f64")
def test_types_are_compile_time_values(device):
    def facts(x):
        t = type(x)
        return (
            t == np.float32,
            t.itemsize,
            np.finfo(t).eps,
            np.iinfo(px.i16).min,
            np.finfo(px.bf16).eps,
            np.int8(x),
            px.rsqrt(x),
        )

    got = apply(facts, px.f64, np.array([4], np.float32), width=7)
    np.testing.assert_allclose(got[0], [1, 4, 2.0**-23, -32768, 2.0**-7, 4, 0.5], rtol=3e-7)


@pytest.mark.parametrize("spelling", [np.int16, np.dtype("i2")])
def test_numpy_types_and_dtypes_serve_as_types(cpu, spelling):
    @px.kernel
    def run(a, kind: px.Const):
        a[:] = kind(a[0]), kind.itemsize, isinstance(kind(1), kind), kind == px.i16

    run[1, 1](a := np.int32([65543, 0, 0, 0]), spelling)
    assert a.tolist() == [7, 2, 1, 1]


def test_fastmath_stays_close(device):
    @px.kernel(fastmath=True)
    def run(a):
        i = px.thread_idx.x
        a[i] = max(math.exp(a[i]) / math.sqrt(a[i]), math.sin(a[i]))

    x = np.linspace(0.1, 3, 32, dtype=np.float32)
    run[1, 32](a := x.copy())
    np.testing.assert_allclose(a, np.exp(x) / np.sqrt(x), rtol=1e-5)


def test_only_fastmath_multiplies_an_integer_in_f32(device):
    def run(a):
        a[px.thread_idx.x] += (px.thread_idx.x - 7) * 0.01

    for fastmath in False, True:
        kernel, a = px.kernel(run, fastmath=fastmath), np.zeros(32, np.float32)
        assert (".f64" in kernel.compile(a, arch="sm_90").ptx) != fastmath
        kernel[1, 32](a)
        np.testing.assert_allclose(a, (np.arange(32) - 7) * 0.01, rtol=3e-7)


@pytest.mark.parametrize(("source", "bits"), [(px.f16, px.u16), (px.f32, px.u32), (px.f64, px.u64)])
@pytest.mark.parametrize("target", [px.u8, px.u16, px.u32])
def test_storing_the_low_bits_of_a_computed_float(device, source, bits, target):
    a = np.linspace(1, 9, 7).astype(source)
    np.testing.assert_array_equal(
        apply(lambda x: px.bitcast(x + x, bits), target, a), (a + a).view(bits).astype(target)
    )


def test_a_python_float_is_not_rounded_to_a_half_before_a_function(device):
    x = np.array([60000, 3, -20000], np.float16)
    found = apply(lambda x: (math.atan2(x, 1e5), math.fmod(x, 0.1)), px.f16, x, width=2)
    wide = x.astype(np.float32)
    expected = np.stack([np.arctan2(wide, np.float32(1e5)), np.fmod(wide, np.float32(0.1))], 1)
    assert np.array_equal(found, expected.astype(np.float16))
