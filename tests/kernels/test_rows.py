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


def norm(x, is_centred, eps=1e-5):
    x = x - x.mean(-1, keepdims=True) * is_centred
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def pulled_back(function, x, slope):
    """These functions' Jacobians are symmetric, so one step along `slope` gives the gradient."""
    return function(x.astype(float) + 1e-30j * slope).imag * 1e30


@pytest.mark.parametrize(("shape", "dtype"), CASES)
def test_softmax(either_plan, shape, dtype):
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
def test_norms(either_plan, shape, dtype, is_centred):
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
    assert_rounded(dx, pulled_back(lambda z: norm(z, True), x[:, 1:], dy), unit(px.f32))
    assert_rounded(weight, (dy * plain).sum(0), 1e-3)
    assert_rounded(bias, dy.astype(float).sum(0), 1e-3)
    assert kernels.layer_norm(view, out=view) is view
    assert_rounded(view, plain, unit(px.f32))


@pytest.mark.parametrize(
    "length", [5, costly(40, on=["webgpu"]), costly(1000, on=["webgpu"]), costly(33_000)]
)
def test_hard_rows_beside_ordinary_ones(device, length):
    """Rows that share a warp or a block take extra turns together, which must not harm them."""
    x, dy = normal(16, length), normal(16, length, seed=1)
    x[1:12:2] = np.array([[12345.678], [0.1], [-1e-7], [7e18], [-3.4e38], [np.nan]])
    x[13], x[15] = x[13] * 2.0**100, x[15] + 1e6
    varied = [*range(0, 16, 2), 13, 15]
    dx = pulled_back(lambda z: norm(z, True), x[varied], dy[varied].astype(float))
    slack = unit(px.f32) * abs(dx).max(-1, keepdims=True)
    assert_rounded(kernels.layer_norm_backward(dy, x)[0].numpy()[varied], dx, slack)
    for eps in (1e-5, 1e-30):
        y = kernels.layer_norm(x, eps=eps).numpy()
        assert (y[1:10:2] == 0).all() and np.isnan(y[11]).all()
        assert_rounded(y[varied], norm(x[varied].astype(float), True, eps), unit(px.f32))


def test_bad_arguments(cpu):
    for call, message in [
        (lambda: kernels.softmax(np.arange(3)), "type must be"),
        (lambda: kernels.softmax(np.float32(1)), "needs an axis"),
        (lambda: kernels.layer_norm(normal(2, 3), normal(2)), "one for each column"),
        (lambda: kernels.rms_norm_backward(normal(2, 3), normal(3, 3)), "differ"),
    ]:
        with pytest.raises(px.LaunchError, match=message):
            call()
