"""The gradients of layer and RMS normalisation."""

from __future__ import annotations

import operator
from typing import Any

import pyptx as px
from pyptx import cuda

from ..algorithms.reduce import reduce
from ..support.arguments import Call
from ..support.dtypes import compute_type
from ..support.hardware import multiprocessors
from ..support.layouts import (
    as_rows,
)
from ..support.types import ArrayLike, Scalar
from .moments import moments
from .plans import checked_output, kernels_by_block, plan_for
from .rows import Plan, Row, Runs, Values

_REGISTERS = 16  # in which a thread may hold its part of a row, for each of `x` and `dy`
_RESIDENT_THREADS = 512  # on a multiprocessor; more would leave each too few registers


def _backward(
    x: px.Array,
    dy: px.Array,
    dx: px.Array,
    partial: px.Array,
    weight: px.Array | None,
    eps: float,
    is_centred: px.Const[bool],
    plan: px.Const[Plan],
) -> None:
    """A group of threads takes many rows in turn, and prefetches the next while it works on one.

    One reduction over a row gives both its moments and the sums that `dx` needs. The gradients of
    the weight and the bias are sums down the columns. A thread keeps those of its own columns in
    registers, or for long rows in the group's part of `partial`, where they all end up. So no
    atomics are needed, and the order of the additions is fixed.
    """
    rows, length = x.shape
    dtype = compute_type(x.dtype)
    groups = px.global_dim.x // plan.group
    my_partial = partial[px.global_idx.x // plan.group]
    vectors = () if weight is None else (weight,)
    gradients = 2 if is_centred else 1  # the weight's, and the bias's
    held_sums = [[[dtype(0)] * plan.width for _ in range(gradients)] for _ in range(plan.runs)]
    share = dtype(1) / length  # a division would be a long step between the loads and the stores

    # `slope` is an element of `dy`, and `factor` one of the weight.
    def terms(value: Scalar, slope: Scalar, factor: Scalar | int = 1) -> Values:
        if is_centred:
            return value * value, value, slope * factor, slope * factor * value
        return value * value, slope * factor * value

    def take_row(number: int) -> None:
        row = Row.of(plan, number, x, dy)
        for start in plan.starts():
            if number + groups < rows and start < length:
                cuda.prefetch(x, (number + groups, start))
                cuda.prefetch(dy, (number + groups, start))
        row, row_factor, scale, means = moments(row, share, eps, is_centred, terms, *vectors)
        gain = scale * row_factor  # the scale of the values as they were given
        if is_centred:
            _, mean, mean_slope, mean_product = means
            shift: Scalar | float = mean * scale
            drift = mean_slope * gain
            covariance = mean_product - mean * mean_slope
        else:
            shift = 0.0
            covariance = means[1]
        tilt = (
            covariance * scale * gain
        )  # in this order, no product is much smaller than the result

        def add_to_columns(slot: int | None, start: int, runs: Runs, exist: bool) -> None:
            values, slopes = runs
            pairs = zip(values, slopes, strict=True)
            for_weight = [slope * (value * scale - shift) for value, slope in pairs]
            addends = for_weight, slopes
            for n in px.unroll(range(gradients)):
                if slot is None:
                    before = px.load(my_partial[n], start, plan.width)
                    after = list(map(operator.add, before, addends[n]))
                    px.store(my_partial[n], start, after)
                else:
                    held_sums[slot][n][:] = list(map(operator.add, held_sums[slot][n], addends[n]))

        def result(value: Scalar, slope: Scalar, factor: Scalar | int = 1) -> Scalar:
            along = (value * scale - shift) * tilt  # the part that the normalisation undoes
            return slope * factor * gain - (along + drift if is_centred else along)

        if number < rows:
            row.visit(add_to_columns)
        row.write(dx, number, result, *vectors)

    # The loop counts for the block's first group, so that all groups meet at the same barriers.
    first = px.block_idx.x * (plan.block // plan.group)
    for base in px.unroll(range(first, rows, groups), by=1):
        take_row(base + px.thread_idx.x // plan.group)
    for start, sums in zip(plan.starts(), held_sums, strict=True):
        if start < length:
            for n, run in px.unroll(enumerate(sums)):
                px.store(my_partial[n], start, run)


_BACKWARD = kernels_by_block(_backward, _RESIDENT_THREADS, _RESIDENT_THREADS)


def _together(*values: Scalar) -> Values:
    return values


def _add_each(totals: Values, values: Values) -> Values:
    return tuple(map(operator.add, totals, values))


def _differentiate(call: Call, eps: float, is_centred: bool) -> tuple[Any, ...]:
    """The gradients at the input, at the weight and, if `is_centred`, at the bias."""
    result = checked_output(call, 2, "pass the input and its gradient")
    dy, x, weight = call.arrays
    shape = (2 if is_centred else 1, x.shape[-1])
    dtype = x.dtype if weight is None else weight.dtype
    totals = tuple([px.empty(shape[1], dtype) for _ in range(shape[0])])
    if x.size:
        x, dy, dx = (as_rows(array) for array in (x, dy, result))
        plan = plan_for(x, dy, dx, registers=_REGISTERS, most_threads=_RESIDENT_THREADS)
        resident_blocks = multiprocessors(call.device) * _RESIDENT_THREADS // plan.block
        grid = min(plan.grid(len(x)), resident_blocks)
        groups = grid * plan.block // plan.group
        make = px.empty if plan.runs else px.zeros  # long rows add to what is there
        partial = make((groups, *shape), compute_type(x.dtype))
        launch = _BACKWARD[plan.block][grid, plan.block]
        launch(x, dy, dx, partial, weight, float(eps), is_centred, plan)
    else:
        partial = px.empty((0, *shape), px.f32)
    columns = [partial[:, n] for n in range(len(totals))]
    zeros = (0.0,) * len(totals)
    reduce(_add_each, *columns, map=_together, initial=zeros, axis=0, out=totals)
    return call.finish(result), *totals


@px.op
def layer_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
) -> tuple[Any, Any, Any]:
    """The gradients at `x` (into `out`), the weight and the bias, given `dy` at the result."""
    call = Call("layer_norm_backward", dy, x, weight, out=out)
    return _differentiate(call, eps, is_centred=True)


@px.op
def rms_norm_backward(
    dy: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
) -> tuple[Any, Any]:
    """The gradients at `x` (into `out`) and at the weight, given `dy` at the result."""
    call = Call("rms_norm_backward", dy, x, weight, out=out)
    return _differentiate(call, eps, is_centred=False)
