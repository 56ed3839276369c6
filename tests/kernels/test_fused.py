"""`px.elementwise` and `px.reduce`."""

import math
import operator

import numpy as np
import pytest
from support import normal

import pyptx as px
from pyptx import kernels


def integers(*shape, dtype=px.i32):
    return np.asarray(normal(*shape) * 30).astype(dtype)


@px.elementwise
def affine(a, x, y):
    return a * x + y


@pytest.mark.parametrize(
    "shapes",
    [
        ((3001,), (3001,)),
        ((50, 3, 16), (16,)),
        ((50, 3, 16), (3, 1)),
        ((70, 1, 5), (9, 5)),
        ((), (1300,)),
        ((), ()),
        ((0, 4), (4,)),
    ],
)
def test_broadcasting(device, shapes):
    x, y = (integers(*shape) for shape in shapes)
    np.testing.assert_array_equal(affine(3, x, y).numpy(), 3 * x.astype(int) + y, strict=True)


def test_types_views_and_several_results(device):
    x, y = integers(64, 48, dtype=px.f16), integers(48, 128, dtype=px.u8)
    split = px.elementwise(lambda a, b, c: (a * c, a < b, affine(px.i16(2), b, 1)))
    found = split(px.asarray(x)[::-1], px.asarray(y).T[::2], 0.5)
    expected = x[::-1] * 0.5, x[::-1] < y.T[::2], 2 * y.T[::2].astype(np.int16) + 1
    for result, exact in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result.numpy(), exact, strict=True)


@pytest.mark.webgpu_needs("f64")
def test_outputs(device):
    x = integers(3000)
    array = px.asarray(x)
    assert kernels.add(array, array, array) is array
    kernels.add(array[:-1], 1, out=array[1:])
    np.testing.assert_array_equal(array.numpy(), np.r_[2 * x[0], 2 * x[:-1] + 1])
    kernels.add(x, 0.5, out=(wide := np.zeros((2, 6000)))[:, ::2])
    np.testing.assert_array_equal(wide[:, ::2], [x + 0.5] * 2)
    assert not wide[:, 1::2].any()


def test_the_result_type_follows_a_captured_value(device):
    kind = px.f32
    convert = px.elementwise(lambda x: kind(x))
    assert convert(integers(3)).dtype == px.f32
    kind = px.i8
    assert convert(integers(3)).dtype == px.i8


def test_accesses_move_16_bytes(cpu, monkeypatch):
    from pyptx.kernels.algorithms.elementwise import _apply

    seen, prepare = [], _apply._prepare
    monkeypatch.setattr(_apply, "_prepare", lambda *launch: seen.append(launch) or prepare(*launch))
    affine(2.0, px.zeros((8, 64), px.bf16), px.zeros(64, px.bf16))
    ptx = _apply.compile(*seen[0][-1], arch="sm_90").ptx
    assert (ptx.count("ld.global.nc.v4"), ptx.count("st.global.v4")) == (4, 2)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((200_003,), None),
        ((3, 70_000), -1),
        ((500, 12), 1),
        ((40, 131), 1),
        ((3000, 7), 0),
        ((6, 5, 40), (0, 2)),
        ((4, 0), 1),
        ((0, 4), 1),
        ((), None),
    ],
)
def test_reduce(device, shape, axis):
    x, y = integers(*shape), integers(*shape[-1:], dtype=px.i8)
    found = px.reduce(operator.add, x, y, initial=0, map=operator.mul, axis=axis)
    np.testing.assert_array_equal(found.numpy(), (x * y).sum(axis, np.int64), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_reduce_tuples(device, axis):
    x = normal(2, 40_000, dtype=px.f16)
    x = x if axis else x.T
    positions = np.expand_dims(np.arange(40_000), 1 - axis)
    low, place = px.reduce(min, x, positions, initial=(math.inf, 0), axis=axis)
    assert (low.dtype, place.dtype) == (px.f32, px.i64)
    assert (low.numpy().tolist(), place.numpy().tolist()) == (
        x.min(axis).tolist(),
        x.argmin(axis).tolist(),
    )


def test_mistakes(cpu):
    x = px.zeros((2, 3))
    for call, message in [
        (lambda: kernels.add(x, px.zeros(2)), "do not broadcast"),
        (lambda: kernels.add(x, x, px.zeros(3)), "`out` must be"),
        (lambda: kernels.add(x, x, [0]), "`out` cannot be"),
        (lambda: kernels.add(x, x, np.broadcast_to(np.zeros(3), (2, 3))), "repeats"),
        (lambda: px.reduce(max, x, initial=0, axis=2), "no axis 2"),
        (lambda: px.reduce(max, x, initial=None), "`initial`"),
        (lambda: px.elementwise(lambda a: "a")(x), "the function gives 'a'"),
        (lambda: affine(x), "missing the argument"),
    ]:
        with pytest.raises(px.Error, match=message):
            call()


def test_a_python_float_adds_halves_in_f32(device):
    assert px.reduce(operator.add, np.ones(5000, np.float16), initial=0.0).item() == 5000
