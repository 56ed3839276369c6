"""Softmax along the last axis, and its gradient."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

import pyptx as px
from pyptx import cuda

from ..support.arguments import Call, as_rows, is_contiguous
from ..support.dtypes import FLOATS
from .rows import Plan, Row, plan_for, row_kernel


def _exp(x: Any) -> Any:
    return math.exp(x) if type(x) is px.f64 else cuda.approx_exp2(x * math.log2(math.e))


def _forward(x: Any, y: Any, plan: px.Const[Plan]) -> None:
    row = Row.of(plan, number := px.global_idx.x // plan.group, x)
    (peak,) = row.reduce(lambda value: (value,), np.fmax, (-math.inf,))
    (total,) = row.reduce(lambda value: (_exp(value - peak),), operator.add, (0,))
    scale = 1 / total
    row.write(y, number, lambda value: _exp(value - peak) * scale)


def _backward(dy: Any, y: Any, dx: Any, plan: px.Const[Plan]) -> None:
    row = Row.of(plan, number := px.global_idx.x // plan.group, dy, y)
    (total,) = row.reduce(lambda slope, value: (slope * value,), operator.add, (0,))
    row.write(dx, number, lambda slope, value: (slope - total) * value)


_FORWARD, _BACKWARD = row_kernel(_forward, 1024), row_kernel(_backward, 1024)


def _run(call: Call, kernels: Any, values: int) -> Any:
    first = call.layouts[0]
    call.require_type(*FLOATS)
    call.require(first.ndim, "the array needs an axis", "reshape it")
    is_alike = all((x.shape, x.dtype) == (first.shape, first.dtype) for x in call.layouts)
    call.require(is_alike, "the arrays differ in shape or type", "pass what softmax returned")
    result = call.output(first.shape, first.dtype, is_contiguous, in_place=True)
    if first.size:
        arrays = [as_rows(call, x) for x in (*call.arrays, result)]
        plan = plan_for(*arrays, values=values, most_threads=1024)
        kernels[plan.block][plan.grid(len(arrays[0])), plan.block](*arrays, plan)
    return call.finish(result)


def softmax(x: Any, out: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` along the last axis."""
    return _run(Call("softmax", x, out=out), _FORWARD, 32)


def softmax_backward(dy: Any, y: Any, out: Any = None) -> Any:
    """The gradient at the input of `y = softmax(x)`, given the gradient `dy` at its output."""
    return _run(Call("softmax_backward", dy, y, out=out), _BACKWARD, 16)
