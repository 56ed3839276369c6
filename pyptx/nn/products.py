"""`linear`, and the product that other layers are built on."""

from __future__ import annotations

import operator

import pyptx as px
from pyptx import kernels
from pyptx.nn import machine
from pyptx.nn.support import FACTORS, Checks, DType, Tensor, as_rows, converted


def _plus_bias(total: float, index: tuple[int, int], bias: px.Array) -> px.f32:
    return px.f32(total + bias[index[1]])


def _plus_matrix(total: float, index: tuple[int, int], matrix: px.Array) -> px.f32:
    return px.f32(total + matrix[index])


def multiply(a: px.Array, b: px.Array, out: px.Array, addend: px.Array | None = None) -> px.Array:
    """`out` becomes `a @ b`, plus a row or a matrix. Sums are in f32."""
    has_matmul = px.Device().kind == "cpu" or machine.current().has_tensor_cores_for(a)
    if has_matmul and a.dtype is not px.f32:
        epilogue = None if addend is None else _plus_bias if addend.ndim == 1 else _plus_matrix
        kernels.matmul(a, b, out, epilogue=epilogue, args=() if addend is None else (addend,))
    elif addend is None and out.dtype is px.f32:
        kernels.sgemm(converted(a, px.f32), converted(b, px.f32), out)
    else:
        sums = kernels.sgemm(converted(a, px.f32), converted(b, px.f32))
        kernels.add(sums, 0.0 if addend is None else addend, out)
    return out


def _as_f32(x: float) -> px.f32:
    return px.f32(x)


def column_sums(matrix: px.Array, dtype: DType) -> px.Array:
    sums = px.empty(matrix.shape[1], dtype)
    px.reduce(operator.add, matrix, map=_as_f32, initial=0.0, axis=0, out=sums)
    return sums


def check_factors(
    check: Checks, x: px.Array, shape: tuple[int, ...], bias: px.Array | None
) -> None:
    """`shape` is the weight's."""
    fits = x.ndim >= 1 and len(shape) == 2 and x.shape[-1] == shape[1]
    if not fits:
        check.fail(
            f"the input must be (..., in) for a weight of (out, in), which is {shape}",
            "check the shapes",
            x,
        )
    fits = bias is None or bias.shape == shape[:1]
    check.require(fits, "the bias must have one number for each output", "flatten it", bias)


@px.op(autocast=True)
def _linear(x: px.Array, weight: px.Array, bias: px.Array | None) -> px.Array:
    check = Checks("linear")
    check.same_type(FACTORS, input=x, weight=weight)
    check.types(FACTORS, bias=bias)
    check_factors(check, x, weight.shape, bias)
    y = px.empty((*x.shape[:-1], weight.shape[0]), x.dtype)
    multiply(as_rows(x), weight.T, as_rows(y), bias)
    return y


@_linear.backward
def _(dy: px.Array, y: px.Array, x: px.Array, weight: px.Array, bias: px.Array | None) -> Tensor:
    dx, slopes = px.empty_like(x), as_rows(dy)
    multiply(slopes, weight, as_rows(dx))
    dweight = multiply(slopes.T, as_rows(x), px.empty_like(weight))
    return dx, dweight, None if bias is None else column_sums(slopes, bias.dtype)


def linear(input: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    """`input @ weight.T + bias`, for f16, bf16 or f32."""
    return _linear(input, weight, bias)
