"""All that LLVM's code for the CPU may call must be in this system's C library."""

import math

import numpy as np
import pytest
from support import FLOATS, apply

import pyptx as px
from pyptx.abi.machine import Machine
from pyptx.runtime.devices.device import backend_of
from pyptx.runtime.devices.platform import Platform

OF_ONE = (
    "acos asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 fabs gamma lgamma log log10 "
    "log1p log2 sin sinh sqrt tan tanh"
)
OF_TWO = "atan2 copysign fmod hypot pow remainder"


@pytest.fixture(params=["this processor", "the oldest"], autouse=True)
def processor(request, cpu, monkeypatch):
    """An old one calls the library for rounding, for fused products and for narrow floats."""
    if request.param == "the oldest":
        monkeypatch.setattr(
            backend_of(cpu), "platform", Platform(backend_of(cpu).target, Machine())
        )


def everything(x, y):
    results = [getattr(math, name)(x) for name in OF_ONE.split()]
    results += [getattr(math, name)(x, y) for name in OF_TWO.split()]
    results += [math.acosh(y), math.ldexp(x, int(y)), *math.frexp(y), abs(x + y * 1j)]
    return [*results, np.rint(y), np.floor(y), np.ceil(y), np.trunc(y), 10**x, 2**x, y**5, y // x]


@pytest.mark.parametrize(("dtype", "tolerance"), [(px.f32, 1e-6), (px.f64, 1e-14)])
def test_math(dtype, tolerance):
    x, y = np.array([[0.25, 0.5, 0.75], [2.5, 3.5, 9.25]], dtype)
    expected = np.array([everything(*row) for row in zip(x.tolist(), y.tolist(), strict=True)])
    found = apply(everything, dtype, x, y, width=expected.shape[1])
    np.testing.assert_allclose(found, expected, tolerance)
    np.testing.assert_array_equal(apply(np.nextafter, dtype, x, y), np.nextafter(x, y))
    np.testing.assert_array_equal(apply(px.fma, dtype, x, y, y), x * y + y)


def test_f32_functions_that_go_through_f64():
    x = np.array([3e38, 1e-45, 3 * 2.0**-149, 1.5, -0.0, np.inf, 3e-30], np.float32)
    powers = np.array([1, 270, -1, -149, 5, -9, -(2**31)], np.int32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(apply(np.ldexp, px.f32, x, powers), np.ldexp(x, powers))
        lengths = np.hypot(x.astype(float), x.astype(float)).astype(np.float32)
    np.testing.assert_array_equal(apply(np.hypot, px.f32, x, x), lengths)


@pytest.mark.parametrize("dtype", FLOATS)
def test_conversions(dtype):
    numbers = np.array([0, 1, 3, 96], np.uint64)
    found = apply(lambda n: px.u64(dtype(n) + dtype(px.f64(n))), px.u64, numbers)
    assert found.tolist() == [0, 2, 6, 192]


def test_a_frame_of_many_pages():
    def last(n):
        cells = px.local(100_000, px.i32)
        for i in range(n):
            cells[i * 7] = i
        return cells[7 * (n - 1)]

    assert apply(last, px.i32, np.array([1, 14_000])).tolist() == [0, 13_999]
