"""Layer and RMS normalisation along the last axis."""

from __future__ import annotations

from typing import Any

import pyptx as px

from ..support.arguments import Call
from ..support.dtypes import compute_type
from ..support.hardware import MAX_THREADS
from ..support.layouts import (
    as_rows,
)
from ..support.types import ArrayLike, Scalar
from .moments import moments
from .plans import checked_output, kernels_by_block, plan_for
from .rows import Plan, Row, Values

_REGISTERS = 32  # in which a thread may hold its part of a row


def _forward(
    x: px.Array,
    y: px.Array,
    weight: px.Array | None,
    bias: px.Array | None,
    eps: float,
    is_centred: px.Const[bool],
    plan: px.Const[Plan],
) -> None:
    """A group of threads normalises one row; layer norm `is_centred`, and RMS norm is not.

    The group loads the row into registers, and sums the values and their squares in one go. Only a
    group of several warps sends its sums through shared memory. So a row that fits is read once and
    written once, as in a copy.
    """
    number = px.global_idx.x // plan.group
    row = Row.of(plan, number, x)

    def terms(value: Scalar) -> Values:
        return (value * value, value) if is_centred else (value * value,)

    share = compute_type(x.dtype)(1) / x.shape[1]
    row, _, scale, means = moments(row, share, eps, is_centred, terms)
    shift = means[1] * scale if is_centred else 0.0

    def result(value: Scalar, *weight_and_bias: Scalar) -> Scalar:
        value = value * scale - shift
        if weight is not None:
            value *= weight_and_bias[0]
        if bias is not None:
            value += weight_and_bias[-1]
        return value

    vectors = [vector for vector in (weight, bias) if vector is not None]
    row.write(y, number, result, *vectors)


_FORWARD = kernels_by_block(_forward, MAX_THREADS)


def _normalize(call: Call, eps: float, is_centred: bool) -> Any:
    result = checked_output(call)
    x, weight, bias = call.arrays
    if call.arrays[0].size:
        x, y = as_rows(x), as_rows(result)
        plan = plan_for(x, y, registers=_REGISTERS, most_threads=MAX_THREADS)
        launch = _FORWARD[plan.block][plan.grid(len(x)), plan.block]
        launch(x, y, weight, bias, float(eps), is_centred, plan)
    return call.finish(result)


@px.op
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis."""
    return _normalize(Call("layer_norm", x, weight, bias, out=out), eps, is_centred=True)


@px.op
def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis."""
    return _normalize(Call("rms_norm", x, weight, None, out=out), eps, is_centred=False)
