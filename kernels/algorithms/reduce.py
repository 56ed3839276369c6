"""`px.reduce`: a map and a reduction as one kernel, and a small second one if the work is split."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import pyptx as px

from ..support.arguments import Call, Layout, interned
from ..support.hardware import multiprocessors
from ..support.indexing import broadcast_index, ceil_div, next_power_of_two, unravel
from .elementwise import (
    FLAT,
    NUMBER,
    Access,
    Elementwise,
    argument_types,
    as_tuple,
    choose_access,
    common_shape,
    is_number,
    operands,
    outputs,
    read_one,
    read_run,
)

_THREADS = 256
_RUNS = 4  # that a thread has in flight
_LOADS = 8  # likewise, of single elements
_BLOCKS_FOR_EACH = 16  # multiprocessor
_MIN_SHARE = 32  # elements for a thread, below which splitting further does not pay


class _Job(NamedTuple):
    op: Any
    function: Any
    types: Any  # of the running total


def _identity(*values: Any) -> Any:
    return values if len(values) > 1 else values[0]


def _total_type(op: Any, function: Any, initial: Any, *args: Any) -> Any:
    """As a loop would type it, in which a Python float is never narrower than f32."""
    parts = [x for x in as_tuple(initial)]  # noqa: C416 (a list's numbers are variables)
    value = function(*args)
    return op(op(tuple(parts) if isinstance(initial, tuple) else parts[0], value), value)


def _typed(job: Any, value: Any) -> Any:
    if isinstance(job.types, tuple):
        return tuple([dtype(x) for dtype, x in zip(job.types, value, strict=True)])
    return job.types(value)


def _fold(job: Any, total: Any, *args: Any) -> Any:
    return _typed(job, job.op(total, _typed(job, job.function(*args))))


def _put(outs: Any, position: Any, total: Any) -> None:
    for out, value in zip(outs, as_tuple(total), strict=True):
        out.reshape(-1)[position] = value


@px.kernel(max_threads=_THREADS)
def _reduce_rows(
    job: px.Const[_Job],
    access: px.Const[Access],
    group: px.Const[int],
    outs: Any,
    args: Any,
    initial: Any,
    shape: Any,
    length: int,
    splits: int,
) -> None:
    """`group` threads share a split of `length` adjacent elements."""
    (width, kinds), (number, place) = access, divmod(px.global_idx.x, group)
    pairs, total = list(zip(args, kinds, strict=True)), _typed(job, initial)
    row, split = divmod(min(number, outs[0].size - 1), splits)
    first, count, stride = row * (length // width), length // width, splits * group
    run = split * group + place
    while run + (_RUNS - 1) * stride < count:
        runs = [first + run + i * stride for i in range(_RUNS)]
        for columns in [[read_run(x, k, shape, at, width) for x, k in pairs] for at in runs]:
            for i in px.unroll(range(width)):
                total = _fold(job, total, *[x[i] for x in columns])
        run += _RUNS * stride
    for at in px.unroll(range(run, ceil_div(length, width), stride), by=1):
        for i in px.unroll(range(at * width, min(at * width + width, length)), by=1):
            total = _fold(job, total, *[read_one(x, k, shape, row * length + i) for x, k in pairs])

    def combine(a: Any, b: Any) -> Any:
        return _typed(job, job.op(a, b))

    if group > 32:
        total = px.block.reduce(total, combine)
    for distance in px.static(tuple([n for n in (1, 2, 4, 8, 16) if n < group <= 32])):
        total = combine(total, px.warp.shuffle_xor(total, distance))
    if place == 0 and number < outs[0].size:
        _put(outs, number, total)


@px.kernel(max_threads=_THREADS)
def _reduce_columns(
    job: px.Const[_Job],
    kinds: px.Const[Any],
    is_reduced: px.Const[Any],
    outs: Any,
    args: Any,
    initial: Any,
    shape: Any,
    length: int,
    splits: int,
) -> None:
    """A thread has one split of one result, and its neighbours have the next results."""
    if px.global_idx.x >= outs[0].size:
        return
    split, result = divmod(px.global_idx.x, outs[0].size // splits)
    kept, gone = (
        [n for n, r in zip(shape, is_reduced, strict=True) if r == x] for x in (False, True)
    )
    outer, total = unravel(result, kept), _typed(job, initial)

    def read(number: int) -> Any:
        sources = [list(outer), list(unravel(number, gone))]
        index = tuple([sources[r].pop(0) for r in is_reduced])
        pairs = zip(args, kinds, strict=True)
        return [x if kind == NUMBER else x[broadcast_index(index, x.shape)] for x, kind in pairs]

    number = split
    while number + (_LOADS - 1) * splits < length:
        for values in [read(number + i * splits) for i in range(_LOADS)]:
            total = _fold(job, total, *values)
        number += _LOADS * splits
    for rest in px.unroll(range(number, length, splits), by=1):
        total = _fold(job, total, *read(rest))
    _put(outs, result * splits + split, total)


def _axes(call: Call, axis: Any, ndim: int) -> tuple[bool, ...]:
    given = range(ndim) if axis is None else as_tuple(axis)
    is_valid = all(hasattr(n, "__index__") and -ndim <= n < ndim for n in given)
    call.require(is_valid, f"there is no axis {axis!r}", "count from 0, or back from -1")
    chosen = {operator.index(n) % ndim for n in given}
    call.require(len(chosen) == len(given), "an axis is repeated", "name each once")
    return tuple(n in chosen for n in range(ndim))


def _run_rows(job: _Job, access: Access, group: int, outs: Any, count: int, *rest: Any) -> None:
    _reduce_rows[ceil_div(count * group, _THREADS), _THREADS](
        interned(job), interned(access), group, outs, *rest
    )


def _group_for(runs: int) -> int:
    wanted = next_power_of_two(ceil_div(runs, _RUNS))
    return _THREADS if wanted > 64 else min(wanted, 32)


@lru_cache(1024)
def _divide(
    shape: tuple[int, ...], is_reduced: tuple[bool, ...], processors: int, *layouts: Layout | None
) -> tuple[tuple[int, ...], int, int, Access, int, int]:
    """The result's shape and size, and the elements for each; then how they are read, by how large
    a group (0 if they are not adjacent), and in how many splits.
    """
    kept = tuple(n for n, r in zip(shape, is_reduced, strict=True) if not r)
    count = math.prod(kept)
    length = math.prod(n for n, r in zip(shape, is_reduced, strict=True) if r)
    access = choose_access(shape, layouts, ())
    if count > 1 and length % access.width:
        access = access._replace(width=1)
    by_rows = list(is_reduced) == sorted(is_reduced) or count == 1
    group = _group_for(ceil_div(length, access.width)) if by_rows else 1
    room = processors * _BLOCKS_FOR_EACH * _THREADS // max(count * group, 1)
    splits = max(1, min(room, length // (group * _MIN_SHARE)))
    return kept, count, length, access, group * by_rows, splits


def reduce(
    op: Callable[[Any, Any], Any],
    *args: Any,
    initial: Any,
    map: Callable[..., Any] | None = None,
    axis: int | tuple[int, ...] | None = None,
    out: Any = None,
) -> Any:
    """Combine `map(*elements)` by `op` along `axis`, or along all axes. `args` broadcast.

    `op` must be associative and commutative, and `initial` must change nothing under it. Both may
    work on tuples, for a tuple of results. The type is the one that `total = op(total, value)` has
    in a kernel. The order is the same at every run.
    """
    first = out[0] if isinstance(out, tuple) and out else out
    call = Call("reduce", *[None if is_number(x) else x for x in args], out=first)
    call.require(any(call.layouts), "there is nothing to reduce", "pass an array after `op`")
    is_initial = all(is_number(x) for x in as_tuple(initial))
    call.require(
        is_initial, f"`initial` cannot be {initial!r}", "pass a number, or a tuple of them"
    )
    op, function = (
        f.__wrapped__ if isinstance(f, Elementwise) else f for f in (op, map or _identity)
    )
    start = tuple([type(x) for x in initial]) if isinstance(initial, tuple) else type(initial)
    types = px.result_type(_total_type, op, function, start, *argument_types(call, args))
    job, shape = _Job(op, function, types), common_shape(call)
    is_reduced, cores = _axes(call, axis, len(shape)), multiprocessors(call.device)
    kept, count, length, access, group, splits = _divide(shape, is_reduced, cores, *call.layouts)
    outs = outputs(call, kept, types, out, in_place=False)
    parts = tuple(call.empty((count * splits,), x) for x in as_tuple(types)) if splits > 1 else outs
    rest = operands(call, args), initial, shape, length, splits
    if group:
        _run_rows(job, access, group, parts, count * splits, *rest)
    else:
        grid = ceil_div(count * splits, _THREADS)
        _reduce_columns[grid, _THREADS](
            interned(job), interned(access.kinds), interned(is_reduced), parts, *rest
        )
    if splits > 1:
        merge = job._replace(function=_as_given if isinstance(types, tuple) else _identity)
        rest = parts, initial, (count * splits,), splits, 1
        _run_rows(merge, Access(1, (FLAT,) * len(parts)), _group_for(splits), outs, count, *rest)
    call.finish(None)
    return out if out is not None else outs if isinstance(types, tuple) else outs[0]


def _as_given(*values: Any) -> Any:
    return values
