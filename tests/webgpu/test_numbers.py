"""What the WebGPU back end computes in software: 64-bit integers, division, roots and math."""

import math
import operator

import mpmath
import numpy as np
import pytest
from support import all_pairs, apply

import pyptx as px
from benchmarks import accuracy

pytestmark = [
    pytest.mark.webgpu,
    pytest.mark.usefixtures("webgpu"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def any_bits(dtype, seed, count=50_000):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype)


def is_normal(x):
    return ~(abs(x) < np.finfo(x.dtype).tiny)


@pytest.mark.webgpu_needs("f64")
@pytest.mark.parametrize("dtype", [px.i64, px.u64])
def test_integers_of_every_length(dtype):
    a, b = (any_bits(dtype, n) >> (any_bits(px.u8, n + 2) % 64).astype(dtype) for n in range(2))
    found = apply(lambda x, y: (x // y, x % y, x * y, px.mul_hi(x, y)), dtype, a, b, width=4)
    high = (a.astype(object) * b.astype(object) >> 64).astype(dtype)
    np.testing.assert_array_equal(found.T, [a // b, a % b, a * b, high])
    for target in (px.f32, px.f64):
        np.testing.assert_array_equal(apply(target, target, a), a.astype(target))


def test_division_and_roots_are_correctly_rounded():
    a, b = any_bits(px.f32, 0), any_bits(px.f32, 1)
    counts = is_normal(a) & is_normal(b) & is_normal(a / b)
    np.testing.assert_array_equal(apply(operator.truediv, px.f32, a, b)[counts], (a / b)[counts])
    np.testing.assert_array_equal(apply(math.sqrt, px.f32, a)[counts], np.sqrt(a)[counts])


@pytest.mark.parametrize("dtype", [px.f32, px.f64])
def test_fma_rounds_once(dtype):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 2000)).astype(dtype)
    c = (noise * 2.0 ** -np.arange(80).repeat(25) - a * b * (noise > -1)).astype(dtype)
    with mpmath.workprec(np.finfo(dtype).nmant + 1):
        rows = np.transpose([a, b, c]).tolist()
        exact = [float(mpmath.fadd(mpmath.fmul(x, y, exact=True), z)) for x, y, z in rows]
    assert apply(px.fma, dtype, a, b, c).tolist() == exact


@pytest.mark.parametrize("dtype", [px.f32, px.f64])
def test_rounding_to_whole_numbers(dtype):
    def roundings(x):
        return np.rint(x), np.floor(x), np.ceil(x), np.trunc(x)

    ties = np.append(np.arange(9) / 2, 2.0 ** np.arange(20, 66) + 1.5).astype(dtype)
    x = np.concatenate([ties, *(np.nextafter(ties[1:], side) for side in (0, np.inf)), [np.inf]])
    x = np.append(x, -x).astype(dtype)
    found, wanted = apply(roundings, dtype, x, width=4).T, roundings(x)
    np.testing.assert_array_equal([found, np.signbit(found)], [wanted, np.signbit(wanted)])


def test_a_compensated_sum_is_not_simplified():
    def lost(a, b):
        total = a + b
        return b - (total - a), a * 0.0, a - a, b / 0.0, total - total

    a, b = np.float32([1, np.inf]), np.float32([2**-30, 1])
    np.testing.assert_array_equal(apply(lost, px.f32, a, b, width=5).T, lost(a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", accuracy.DOMAINS)
def test_math(name, dtype, webgpu, monkeypatch):
    """Within 4 units of mpmath on its domain, and like C's at the edges."""
    monkeypatch.setattr(accuracy, "SAMPLES", 200)
    with mpmath.workprec(100):
        assert next(accuracy.errors(name, dtype, [webgpu])) < 4
    info = np.finfo(dtype)
    edges = np.array(
        [0, info.tiny * 8, 0.5, 1, 2, 2.5, 3, 1e4, 1e22, info.max, np.inf, np.nan], dtype
    )
    edges = np.concatenate([edges, -edges])
    inputs = all_pairs(edges) if len(accuracy.DOMAINS[name]) == 2 else (edges,)
    results = {name: np.empty_like(inputs[0]) for name in ("webgpu", "cpu")}
    for where, out in results.items():
        with px.Device(where):
            accuracy.evaluate[20, 128](getattr(math, name), inputs, out)
    found, wanted = results.values()
    np.testing.assert_allclose(found, wanted, rtol=8 * info.eps, atol=info.tiny)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()
