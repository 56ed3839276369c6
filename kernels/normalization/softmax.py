"""Softmax along the last axis, and its gradient."""

from __future__ import annotations

import math
import operator
from typing import Any, cast

import numpy as np

import pyptx as px
from pyptx import cuda

from ..support.arguments import Call
from ..support.hardware import MAX_THREADS
from ..support.layouts import (
    as_rows,
)
from ..support.types import ArrayLike, Op, Scalar
from .plans import KernelsByBlock, checked_output, kernels_by_block, plan_for
from .rows import Plan, Row

_REGISTERS = 32  # in which a thread may hold its part of a row, for all the inputs together
_LOG2_E = math.log2(math.e)
_LARGER = cast(Op, np.fmax)  # one instruction; a NaN loses here, but still reaches the sum


def _exp(x: Scalar) -> Scalar:
    """For an f32, one instruction."""
    dtype = type(x)
    return dtype(math.exp(x) if dtype == px.f64 else cuda.approx_exp2(x * _LOG2_E))


def _forward(x: px.Array, y: px.Array, plan: px.Const[Plan]) -> None:
    """A group of threads loads one row into registers, and finds its peak and then its sum.

    Taking the peak off keeps the exponentials finite. Only a group of several warps sends those two
    numbers through shared memory. So a row that fits is read once and written once, as in a copy.
    """
    number = px.global_idx.x // plan.group
    row = Row.of(plan, number, x)
    (peak,) = row.reduce(lambda value: (value,), _LARGER, (-math.inf,))
    (total,) = row.reduce(lambda value: (_exp(value - peak),), operator.add, (0,))
    scale = 1 / total
    row.write(y, number, lambda value: _exp(value - peak) * scale)


def _backward(dy: px.Array, y: px.Array, dx: px.Array, plan: px.Const[Plan]) -> None:
    """A group of threads loads one row of `dy` and of `y` into registers, and sums their products.

    `dx` is then `(dy - sum) * y`, from the same registers, so rows that fit are read only once.
    """
    number = px.global_idx.x // plan.group
    row = Row.of(plan, number, dy, y)
    (total,) = row.reduce(lambda slope, value: (slope * value,), operator.add, (0,))
    row.write(dx, number, lambda slope, value: (slope - total) * value)


_FORWARD = kernels_by_block(_forward, MAX_THREADS)
_BACKWARD = kernels_by_block(_backward, MAX_THREADS)


def _run(call: Call, kernels: KernelsByBlock, result: px.Array) -> Any:
    if call.arrays[0].size:
        matrices = [as_rows(array) for array in (*call.arrays, result)]
        registers = _REGISTERS // len(call.arrays)
        plan = plan_for(*matrices, registers=registers, most_threads=MAX_THREADS)
        kernels[plan.block][plan.grid(len(matrices[0])), plan.block](*matrices, plan)
    return call.finish(result)


@px.op
def softmax(x: ArrayLike, out: ArrayLike | None = None) -> Any:
    """`exp(x) / sum(exp(x))` along the last axis."""
    call = Call("softmax", x, out=out)
    return _run(call, _FORWARD, checked_output(call))


@px.op
def softmax_backward(dy: ArrayLike, y: ArrayLike, out: ArrayLike | None = None) -> Any:
    """The gradient at the input of `y = softmax(x)`, given the gradient `dy` at its output."""
    call = Call("softmax_backward", dy, y, out=out)
    return _run(call, _BACKWARD, checked_output(call, 2, "pass what softmax returned"))
