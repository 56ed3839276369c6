"""Small ops, which the tests of each framework share."""

import contextlib
import math
from unittest import mock

import pyptx as px
from pyptx.runtime.launch import requests
from pyptx.runtime.launch.native import loading


@px.kernel
def scale_kernel(x, k, out):
    if (i := px.global_idx.x) < len(x):
        out[i] = k * x[i]


@px.op
def scale(x, k):
    out = px.empty_like(x)
    scale_kernel.over(len(x))(x, k, out)
    return out


@scale.backward
def _(gradient, result, x, k):
    return scale(gradient, k), None


@px.kernel
def multiply_kernel(x, y, out):
    if (i := px.global_idx.x) < len(x):
        out[i] = x[i] * y[i]


@px.op
def multiply(x, y):
    out = px.empty_like(x)
    multiply_kernel[(len(x) + 63) // 64, 64](x, y, out)
    return out


@multiply.backward
def _(gradient, result, x, y):
    return multiply(gradient, y), multiply(gradient, x)


@px.kernel
def exp_kernel(x, bias, out):
    if (i := px.global_idx.x) < len(x):
        out[i] = math.exp(x[i] + (0 if bias is None else bias[i]))


@px.op
def exp(x, bias=None):
    out = px.empty_like(x)
    exp_kernel.over(len(x))(x, bias, out)
    return out


@exp.backward
def _(gradient, result, x, bias):
    slope = multiply(gradient, result)
    return slope, None if bias is None else slope


@px.kernel
def add_to_kernel(x, y):
    if (i := px.global_idx.x) < len(x):
        x[i] += y[i]


@px.op
def add_to(x, y):
    add_to_kernel.over(len(x))(x, y)


@px.op
def square_in_place(x):
    multiply_kernel.over(len(x))(x, x, x)
    return x


@square_in_place.backward
def _(gradient, result, x):
    return scale(multiply(gradient, x), 2)


@px.kernel
def sum_of_squares_kernel(x, total):
    if (i := px.global_idx.x) < len(x):
        px.atomic.add(total, 0, x[i] * x[i])


@px.kernel
def divide_kernel(x, squares, out, norm):
    if (i := px.global_idx.x) < len(x):
        norm[0] = math.sqrt(squares[0])
        out[i] = x[i] / math.sqrt(squares[0])


@px.kernel
def normalize_backward_kernel(gradient, result, norm, out):
    if (i := px.global_idx.x) < len(out):
        along = sum(gradient[j] * result[j] for j in range(len(out)))
        out[i] = (gradient[i] - result[i] * along) / norm[0]


@px.op
def normalize(x):
    """Two launches, a scratch array, and a statistic."""
    squares, out, norm = px.zeros(1, x.dtype), px.empty_like(x), px.empty(1, x.dtype)
    sum_of_squares_kernel.over(len(x))(x, squares)
    divide_kernel.over(len(x))(x, squares, out, norm)
    return out, px.stop_gradient(norm)


@normalize.backward
def _(gradients, results, x):
    out = px.empty_like(x)
    normalize_backward_kernel.over(len(x))(gradients[0], *results, out)
    return out


@contextlib.contextmanager
def python_launches():
    """A mock that counts the launches which Python makes, and the native launcher does not."""
    with mock.patch.object(requests, "run", wraps=requests.run) as run:
        yield run


def has_plans(device):
    return device.kind != "webgpu" and loading.is_supported()
