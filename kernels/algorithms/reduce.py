"""`px.reduce`: a map and a reduction as one kernel, and a small second one if the work is split."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import pyptx as px

from ..support.arguments import Call, is_integer
from ..support.hardware import multiprocessors
from ..support.indexing import ceil_div
from ..support.types import Scalar, Shape
from .broadcasting import FLAT, Access, choose_access
from .elementwise import Elementwise
from .folding import THREADS, Initial, Inputs, Job, Total, fold_columns, fold_rows, group_for
from .operands import (
    NUMBERS,
    Operand,
    Out,
    Outputs,
    argument_types,
    as_tuple,
    common_shape,
    finish_call,
    launch_arguments,
    outputs,
    start_call,
)

_BLOCKS_PER_MULTIPROCESSOR = 16
_MIN_ELEMENTS_PER_THREAD = 32  # below this, splitting further does not pay

Axis: TypeAlias = int | tuple[int, ...] | None


class _Plan(NamedTuple):
    results: int
    length: int  # elements for each result
    access: Access
    by_rows: bool  # whether a result's elements are adjacent in C order
    group: int  # threads for a split
    splits: int  # of each result


def _identity(*values: Scalar) -> Total:
    return values if len(values) > 1 else values[0]


def _gather(*values: Scalar) -> Total:
    return values


def _two_steps(
    op: Callable[..., Total], function: Callable[..., Total], initial: Total, *elements: Scalar
) -> Total:
    """Has the type of a loop's running total, in which a Python float is at least an f32."""
    parts = [x for x in as_tuple(initial)]  # noqa: C416 (a list's numbers are variables)
    total = tuple(parts) if isinstance(initial, tuple) else parts[0]
    value = function(*elements)
    return op(op(total, value), value)


def _unwrapped(function: Callable[..., object]) -> Callable[..., Any]:
    return function.__wrapped__ if isinstance(function, Elementwise) else function


def _reduced_axes(call: Call, axis: Axis, ndim: int) -> tuple[bool, ...]:
    """For each axis, whether it is reduced."""
    given = range(ndim) if axis is None else as_tuple(axis)
    is_valid = all(is_integer(n, -ndim, ndim) for n in given)
    call.require(is_valid, "there is no axis {!r}", "count from 0, or back from -1", axis)
    chosen = {int(n) % ndim for n in given}
    call.require(len(chosen) == len(given), "an axis is repeated", "name each once")
    return tuple(n in chosen for n in range(ndim))


def _plan(call: Call, shape: Shape, is_reduced: tuple[bool, ...], results: int) -> _Plan:
    length = math.prod(size for size, reduced in zip(shape, is_reduced, strict=True) if reduced)
    access = choose_access(shape, call.arrays, ())
    if results > 1 and length % access.width:  # a run would reach into the next row
        access = access._replace(width=1)
    reduces_last_axes = list(is_reduced) == sorted(is_reduced)
    by_rows = reduces_last_axes or results == 1
    group = group_for(ceil_div(length, access.width)) if by_rows else 1

    # Few results would leave most of the device idle, so they are split until they fill it.
    wanted_threads = multiprocessors(call.device) * _BLOCKS_PER_MULTIPROCESSOR * THREADS
    splits_to_fill = wanted_threads // max(results * group, 1)
    splits = max(1, min(splits_to_fill, length // (group * _MIN_ELEMENTS_PER_THREAD)))
    return _Plan(results, length, access, by_rows, group, splits)


def _merge_splits(job: Job, plan: _Plan, parts: Outputs, initial: Initial, outs: Outputs) -> None:
    """A result's partial results are a row of `parts`, and need no map."""
    merge = job._replace(function=_gather if isinstance(job.types, tuple) else _identity)
    access = Access(width=1, kinds=(FLAT,) * len(parts))
    inputs = Inputs(parts, initial, (plan.results * plan.splits,), plan.splits, 1)
    fold_rows(merge, access, group_for(plan.splits), outs, plan.results, inputs)


@px.op
def reduce(
    op: Callable[[Any, Any], object],
    *args: Operand,
    initial: Initial,
    map: Callable[..., object] | None = None,
    axis: Axis = None,
    out: Out = None,
) -> Any:
    """Combine `map(*elements)` by `op` along `axis`, or along all axes. `args` broadcast.

    `op` must be associative and commutative, and `initial` must change nothing under it. Both may
    work on tuples, for a tuple of results. The type is the one that `total = op(total, value)` has
    in a kernel. The order is the same at every run.
    """
    call = start_call("reduce", args, out)
    call.require(
        any(x is not None for x in call.arrays),
        "there is nothing to reduce",
        "pass an array after `op`",
    )
    is_numbers = all(isinstance(part, NUMBERS) for part in as_tuple(initial))
    hint = "pass a number, or a tuple of them"
    call.require(is_numbers, "`initial` cannot be {!r}", hint, initial)

    combine, function = _unwrapped(op), _unwrapped(map or _identity)
    start = tuple([type(part) for part in initial]) if isinstance(initial, tuple) else type(initial)
    types = px.result_type(_two_steps, combine, function, start, *argument_types(call, args))
    job = Job(combine, function, types)
    shape = common_shape(call)
    is_reduced = _reduced_axes(call, axis, len(shape))
    kept = tuple(size for size, reduced in zip(shape, is_reduced, strict=True) if not reduced)
    outs = outputs(call, kept, types, out, in_place=False)
    plan = _plan(call, shape, is_reduced, outs[0].size)
    count = plan.results * plan.splits
    parts = outs
    if plan.splits > 1:
        parts = tuple([px.empty((count,), dtype) for dtype in as_tuple(types)])
    inputs = Inputs(launch_arguments(call, args), initial, shape, plan.length, plan.splits)
    if plan.by_rows:
        fold_rows(job, plan.access, plan.group, parts, count, inputs)
    else:
        fold_columns(job, is_reduced, parts, count, inputs)
    if plan.splits > 1:
        _merge_splits(job, plan, parts, initial, outs)
    return finish_call(call, outs, types, out)
