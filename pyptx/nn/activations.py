"""Functions of each element, and softmax. Types of 16 bits are computed in f32."""

from __future__ import annotations

import math
from collections.abc import Callable

import pyptx as px
from pyptx import cuda, kernels
from pyptx.nn.support import FLOATS, Checks, Tensor, converted, type_from

_CUBIC = 0.044715
_TANH_SCALE = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(y)) / 2 is the sigmoid of 2 * y
_BELL_HEIGHT = (2 * math.pi) ** -0.5
# The normal distribution's tail, by formula 7.1.26 of Abramowitz and Stegun.
_TAIL_SCALE = 0.3275911 * 0.5**0.5
_TAIL_SERIES = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592

Gate = Callable[[float, bool], tuple[float, float]]


def _wide(x: float) -> float:
    return x if isinstance(x, px.f64) else px.f32(x)


def _exp(x: float, is_rough: bool) -> float:
    return cuda.approx_exp2(x * math.log2(math.e)) if is_rough else math.exp(x)


def _inverse(x: float, is_rough: bool) -> float:
    return cuda.approx_reciprocal(x) if is_rough else 1 / x


# Each activation is `x * gate(x)`. These give the gate, and its slope. For a result of 16 bits they
# may be rough, by about 2e-7; else they would take longer than the memory does.


def _normal_gate(x: float, is_rough: bool) -> tuple[float, float]:
    bell = _exp(-0.5 * x * x, is_rough)
    if not is_rough:
        return math.erfc(-x * 0.5**0.5) / 2, bell * _BELL_HEIGHT
    t = _inverse(1 + _TAIL_SCALE * abs(x), is_rough)
    tail = _TAIL_SERIES[0] / 2 * t
    for coefficient in _TAIL_SERIES[1:]:
        tail = (tail + coefficient / 2) * t
    return tail * bell if x < 0 else 1 - tail * bell, bell * _BELL_HEIGHT


def _sigmoid_gate(x: float, is_rough: bool) -> tuple[float, float]:
    gate = _inverse(1 + _exp(-x, is_rough), is_rough)
    return gate, gate * (1 - gate)


def _tanh_gate(x: float, is_rough: bool) -> tuple[float, float]:
    gate, slope = _sigmoid_gate(x * (_TANH_SCALE + _TANH_SCALE * _CUBIC * x * x), is_rough)
    return gate, slope * (_TANH_SCALE + 3 * _TANH_SCALE * _CUBIC * x * x)


def _value_and_slope(gate_of: Gate, x: float) -> tuple[float, float]:
    gate, slope = gate_of(_wide(x), isinstance(x, (px.f16, px.bf16)))
    return _wide(x) * gate, gate + _wide(x) * slope


def _activation(gate_of: Gate) -> tuple[px.Op[..., Tensor], ...]:
    return (
        px.elementwise(lambda x: type(x)(_value_and_slope(gate_of, x)[0])),
        px.elementwise(lambda dy, x: type(x)(dy * _value_and_slope(gate_of, x)[1])),
    )


_ACTIVATIONS = {
    "none": _activation(_normal_gate),
    "tanh": _activation(_tanh_gate),
    "silu": _activation(_sigmoid_gate),
}


@px.op
def _activate(x: px.Array, kind: str) -> Tensor:
    Checks("silu" if kind == "silu" else "gelu").types(FLOATS, input=x)
    return _ACTIVATIONS[kind][0](x)


@_activate.backward
def _(dy: px.Array, y: px.Array, x: px.Array, kind: str) -> Tensor:
    return _ACTIVATIONS[kind][1](dy, x), None


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution's share below it; or with "tanh", an approximation."""
    is_known = approximate in ("none", "tanh")
    Checks("gelu").require(is_known, f"`approximate` cannot be {approximate!r}", 'use "tanh"')
    return _activate(input, approximate)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    Checks("silu").lacks(inplace=inplace)
    return _activate(input, "silu")


@px.elementwise
def _gated(gate: float, up: float) -> float:
    return type(up)(_value_and_slope(_sigmoid_gate, gate)[0] * up)


@px.elementwise
def _gated_gradients(dy: float, gate: float, up: float) -> tuple[float, float]:
    value, slope = _value_and_slope(_sigmoid_gate, gate)
    return type(gate)(slope * dy * up), type(up)(value * dy)


@px.op
def _swiglu(gate: px.Array, up: px.Array) -> Tensor:
    check = Checks("swiglu")
    check.same_type(FLOATS, gate=gate, up=up)
    check.require(gate.shape == up.shape, "the shapes differ", "pass two of one shape", gate, up)
    return _gated(gate, up)


@_swiglu.backward
def _(dy: px.Array, y: px.Array, gate: px.Array, up: px.Array) -> Tensor:
    return _gated_gradients(dy, gate, up)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, in one pass."""
    return _swiglu(gate, up)


def _swapped(array: px.Array, axis: int) -> px.Array:
    """With that axis and the last one exchanged."""
    order = list(range(array.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    return array.transpose(order)


@px.op(autocast=px.f32)
def _softmax(x: px.Array, dim: int, dtype: object) -> Tensor:
    check = Checks("softmax")
    check.types(FLOATS, input=x)
    is_axis = dim is not None and -x.ndim <= dim < x.ndim
    check.require(is_axis, "`dim` must name an axis", "for the last, pass dim=-1", x)
    wanted = converted(x, type_from(dtype)) if dtype else x
    return _swapped(kernels.softmax(_swapped(wanted, dim)), dim)


@_softmax.backward
def _(dy: px.Array, y: px.Array, x: px.Array, dim: int, dtype: object) -> Tensor:
    dx = kernels.softmax_backward(_swapped(dy, dim), _swapped(y, dim))
    return _swapped(converted(dx, x.dtype), dim), None, None


def softmax(input: Tensor, dim: int | None = None, *, dtype: object = None) -> Tensor:
    """`exp(input)`, scaled to a sum of 1 along `dim`. It is first converted to `dtype`."""
    return _softmax(input, dim, dtype)  # type: ignore[arg-type]
