"""Layer and RMS normalisation along the last axis, and their gradients."""

from __future__ import annotations

import operator
from typing import Any

import pyptx as px
from pyptx import cuda

from ..algorithms.reduce import reduce
from ..support.arguments import Call, as_rows, is_contiguous
from ..support.dtypes import FLOATS, compute_type
from ..support.hardware import multiprocessors
from .moments import moments
from .rows import Plan, Row, plan_for, row_kernel

_RESIDENT_THREADS = 512  # on a multiprocessor, in the backward pass


def _forward(
    x: Any,
    y: Any,
    weight: Any,
    bias: Any,
    eps: float,
    is_centred: px.Const[bool],
    plan: px.Const[Plan],
) -> None:
    row = Row.of(plan, number := px.global_idx.x // plan.group, x)

    def terms(value: Any) -> Any:
        return (value * value, value) if is_centred else (value * value,)

    row, scale, means = moments(row, compute_type(x.dtype)(1) / x.shape[1], eps, is_centred, terms)
    shift = means[1] * scale if is_centred else 0.0

    def result(value: Any, *column: Any) -> Any:
        value = value * scale - shift
        value = value if weight is None else value * column[0]
        return value if bias is None else value + column[-1]

    row.write(y, number, result, *[x for x in (weight, bias) if x is not None])


def _backward(
    x: Any,
    dy: Any,
    dx: Any,
    partial: Any,
    weight: Any,
    eps: float,
    is_centred: px.Const[bool],
    plan: px.Const[Plan],
) -> None:
    """A group takes many rows. It adds the weight's and the bias's gradients in its `partial`."""
    (rows, length), dtype, groups = x.shape, compute_type(x.dtype), px.global_dim.x // plan.group
    mine, vectors = partial[px.global_idx.x // plan.group], () if weight is None else (weight,)
    sums = [[[dtype(0)] * plan.width for _ in range(1 + is_centred)] for _ in range(plan.runs)]
    share = dtype(1) / length  # a division would be a long step between the loads and the stores

    def terms(value: Any, slope: Any, factor: Any = 1) -> Any:
        if is_centred:
            return value * value, value, slope * factor, slope * factor * value
        return value * value, slope * factor * value

    def take_row(number: int) -> None:
        row = Row.of(plan, number, x, dy)
        for start in row.starts():
            if number + groups < rows and start < length:
                cuda.prefetch(x, (number + groups, start))
                cuda.prefetch(dy, (number + groups, start))
        row, scale, means = moments(row, share, eps, is_centred, terms, *vectors)
        gain = scale * row.factor  # the scale of the values as they were given
        if is_centred:
            _, mean, mean_slope, dot = means
            shift, drift, dot = mean * scale, mean_slope * gain, dot - mean * mean_slope
        else:
            shift, dot = 0.0, means[1]
        tilt = dot * scale * gain  # in this order, no product is much smaller than the result

        def add(i: Any, start: int, runs: Any, _: Any) -> None:
            shares = [s * (v * scale - shift) for v, s in zip(*runs, strict=True)], runs[1]
            for n in px.unroll(range(1 + is_centred)):
                before = px.load(mine[n], start, plan.width) if i is None else sums[i][n]
                after = list(map(operator.add, before, shares[n]))
                if i is None:
                    px.store(mine[n], start, after)
                else:
                    sums[i][n][:] = after

        def result(value: Any, slope: Any, factor: Any = 1) -> Any:
            along = (value * scale - shift) * tilt
            return slope * factor * gain - (along + drift if is_centred else along)

        if number < rows:
            row.visit(add)
        row.write(dx, number, result, *vectors)

    first = px.block_idx.x * (plan.block // plan.group)
    for base in px.unroll(range(first, rows, groups), by=1):
        take_row(base + px.thread_idx.x // plan.group)
    for start, totals in zip(Row(plan, (), ()).starts(), sums, strict=True):
        if start < length:
            for n, run in px.unroll(enumerate(totals)):
                px.store(mine[n], start, run)


_FORWARD, _BACKWARD = row_kernel(_forward, 1024), row_kernel(_backward, 512, _RESIDENT_THREADS)


def _check(call: Call, matrices: int) -> Any:
    first = call.layouts[0]
    call.require_type(*FLOATS)
    call.require(first.ndim, "the array needs an axis", "reshape it")
    is_alike = all(
        (x.shape, x.dtype) == (first.shape, first.dtype) for x in call.layouts[:matrices]
    )
    call.require(is_alike, "the arrays differ in shape or type", "pass the input and its gradient")
    for vector in filter(None, call.layouts[matrices:]):
        fits = vector.shape == first.shape[-1:] and vector.dtype in FLOATS
        call.require(fits, "a weight or a bias must be floats, one for each column", "flatten it")
    return call.output(first.shape, first.dtype, is_contiguous, in_place=True)


def _normalize(call: Call, eps: float, is_centred: bool) -> Any:
    result, (x, weight, bias) = _check(call, 1), call.arrays
    if call.layouts[0].size:
        x, y = as_rows(call, x), as_rows(call, result)
        plan = plan_for(x, y, values=32, most_threads=1024)
        launch = _FORWARD[plan.block][plan.grid(len(x)), plan.block]
        launch(x, y, weight, bias, float(eps), is_centred, plan)
    return call.finish(result)


def _differentiate(call: Call, eps: float, is_centred: bool) -> Any:
    result, (dy, x, weight) = _check(call, 2), call.arrays
    (first, _, factors), count = call.layouts, 1 + is_centred
    shape = count, first.shape[-1]
    totals = call.empty(shape, (factors or first).dtype)
    if first.size:
        x, dy, dx = (as_rows(call, array) for array in (x, dy, result))
        plan = plan_for(x, dy, dx, values=16, most_threads=512)
        grid = min(
            plan.grid(len(x)), multiprocessors(call.device) * _RESIDENT_THREADS // plan.block
        )
        make = call.empty if plan.runs else call.zeros
        partial = make((grid * plan.block // plan.group, *shape), compute_type(first.dtype))
        _BACKWARD[plan.block][grid, plan.block](
            x, dy, dx, partial, weight, float(eps), is_centred, plan
        )
    else:
        partial = call.empty((0, *shape), px.f32)
    reduce(operator.add, partial, initial=0.0, axis=0, out=totals)
    return call.finish(result), *(totals[i] for i in range(count))


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, out: Any = None, *, eps: float = 1e-5
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along the last axis."""
    return _normalize(Call("layer_norm", x, weight, bias, out=out), eps, True)


def rms_norm(x: Any, weight: Any = None, out: Any = None, *, eps: float = 1e-5) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight` along the last axis."""
    return _normalize(Call("rms_norm", x, weight, None, out=out), eps, False)


def layer_norm_backward(
    dy: Any, x: Any, weight: Any = None, out: Any = None, *, eps: float = 1e-5
) -> tuple[Any, Any, Any]:
    """The gradients at `x` (into `out`), the weight and the bias, given `dy` at the result."""
    return _differentiate(Call("layer_norm_backward", dy, x, weight, out=out), eps, True)  # type: ignore[no-any-return]


def rms_norm_backward(
    dy: Any, x: Any, weight: Any = None, out: Any = None, *, eps: float = 1e-5
) -> tuple[Any, Any]:
    """The gradients at `x` (into `out`) and at the weight, given `dy` at the result."""
    return _differentiate(Call("rms_norm_backward", dy, x, weight, out=out), eps, False)  # type: ignore[no-any-return]
