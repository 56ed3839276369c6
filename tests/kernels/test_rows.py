"""Softmax and the norms. All arithmetic is in f32 or f64, so the slack is a few dozen of its units
at the size of the terms. The gradients' oracle is the derivative along a complex step."""

import numpy as np
import pytest
from support import assert_rounded, costly, normal

import pyptx as px
from pyptx import kernels

CASES = [
    ((37, 5), px.f32),
    ((2, 3, 768), px.bf16),
    costly((9, 4096), px.f16),
    costly((3, 1001), px.f64, on=["webgpu"]),
    ((5, 33_000), px.f32),
    costly((1,), px.f32, on=["webgpu"]),
    ((0, 8), px.f16),
]


def unit(dtype):
    return 32 * np.finfo(np.float64 if dtype == px.f64 else np.float32).eps


def softmax(x):
    weights = np.exp(x - x.real.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def norm(x, is_centred):
    x = x - x.mean(-1, keepdims=True) * is_centred
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def pulled_back(function, x, slope):
    """These functions' Jacobians are symmetric, so one step along `slope` gives the gradient."""
    return function(x.astype(float) + 1e-30j * slope).imag * 1e30


@pytest.mark.parametrize(("shape", "dtype"), CASES)
def test_softmax(device, shape, dtype):
    x, dy = (normal(*shape) * 3 + 90).astype(dtype), normal(*shape, dtype=dtype, seed=1)
    x[..., 1:2] = -np.inf
    exact, y = softmax(x.astype(float)), kernels.softmax(x).numpy()
    assert_rounded(y, exact, unit(dtype) * exact)
    y64, dy64 = y.astype(float), dy.astype(float)
    gradient = (dy64 - (dy64 * y64).sum(-1, keepdims=True)) * y64
    assert_rounded(kernels.softmax_backward(dy, y), gradient, unit(dtype) * y64)
    if dtype == px.f64:
        np.testing.assert_allclose(gradient, pulled_back(softmax, x, dy), atol=1e-14)


@pytest.mark.parametrize(("shape", "dtype"), CASES)
@pytest.mark.parametrize("is_centred", [True, False])
def test_norms(device, shape, dtype, is_centred):
    x, dy = (normal(*shape) + 2).astype(dtype), normal(*shape, dtype=dtype, seed=1)
    weight, bias = (normal(shape[-1], dtype=dtype, seed=i) for i in (2, 3))
    plain, slope = norm(x.astype(float), is_centred), dy.astype(float)
    if is_centred:
        y, found = kernels.layer_norm(x, weight, bias), kernels.layer_norm_backward(dy, x, weight)
    else:
        y, found = kernels.rms_norm(x, weight), kernels.rms_norm_backward(dy, x, weight)
    slack, rows = 4 * unit(dtype), tuple(range(len(shape) - 1))
    assert_rounded(y, plain * weight.astype(float) + bias.astype(float) * is_centred, slack)
    dx = pulled_back(lambda z: norm(z, is_centred), x, slope * weight.astype(float))
    for result, exact in zip(found, (dx, (slope * plain).sum(rows), slope.sum(rows)), strict=False):
        assert_rounded(result, np.asarray(exact), slack)
    assert len(found) == 2 + is_centred


@pytest.mark.thorough("webgpu")
def test_many_rows_views_and_no_weights(device):
    x, dy = normal(2600, 41) + 1000, normal(2600, 40)
    view, plain = px.asarray(x)[:, 1:], norm(x[:, 1:].astype(float), True)
    dx, weight, bias = kernels.layer_norm_backward(dy, view)
    assert_rounded(dx, pulled_back(lambda z: norm(z, True), x[:, 1:], dy), 1e-3)
    assert_rounded(weight, (dy * plain).sum(0), 2e-2)
    assert_rounded(bias, dy.astype(float).sum(0), 1e-3)
    assert kernels.layer_norm(view, out=view) is view
    assert_rounded(view, plain, 3e-4)  # the mean's own rounding, at 1000


def test_bad_arguments(cpu):
    for call, message in [
        (lambda: kernels.softmax(np.arange(3)), "type must be"),
        (lambda: kernels.softmax(np.float32(1)), "needs an axis"),
        (lambda: kernels.layer_norm(normal(2, 3), normal(2)), "one for each column"),
        (lambda: kernels.rms_norm_backward(normal(2, 3), normal(3, 3)), "differ"),
    ]:
        with pytest.raises(px.LaunchError, match=message):
            call()
