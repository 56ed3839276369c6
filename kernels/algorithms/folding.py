"""The two kernels of `px.reduce`: for elements that are adjacent in C order, and for the rest.

The elements of one result may be dealt out to several splits, each of which gives a partial result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import pyptx as px

from ..support.hardware import LANE_DISTANCES, WARP_SIZE
from ..support.indexing import ceil_div, next_power_of_two, unravel
from ..support.types import HostNumber, Run, Scalar, Shape
from .broadcasting import Access, Argument, read_at, read_one, read_run
from .operands import Operand, Outputs, ResultTypes, as_tuple

THREADS = 256
_RUNS_IN_FLIGHT = 4  # for a thread
_LOADS_IN_FLIGHT = 8  # likewise, of single elements

Initial: TypeAlias = HostNumber | tuple[HostNumber, ...]
Total: TypeAlias = Scalar | tuple[Scalar, ...]


class Job(NamedTuple):
    op: Callable[..., Total]
    function: Callable[..., Total]  # maps the arguments' elements to what `op` takes
    types: ResultTypes  # of the running total


class Inputs(NamedTuple):
    """The last arguments of both kernels."""

    args: tuple[Operand, ...]
    initial: Initial
    shape: Shape  # to which `args` broadcast
    length: int  # elements for each result
    splits: int


def _typed(job: Job, value: Any) -> Total:
    """`value`, a number or a tuple as the job's types are, converted to them."""
    if isinstance(job.types, tuple):
        return tuple([dtype(part) for dtype, part in zip(job.types, value, strict=True)])
    return job.types(value)


def _fold(job: Job, total: Total, *elements: Scalar) -> Total:
    return _typed(job, job.op(total, _typed(job, job.function(*elements))))


def _put(outs: Outputs, position: int, total: Total) -> None:
    for out, part in zip(outs, as_tuple(total), strict=True):
        out.reshape(-1)[position] = part


@px.kernel(max_threads=THREADS)
def _reduce_rows(
    job: px.Const[Job],
    access: px.Const[Access],
    group: px.Const[int],
    outs: Outputs,
    args: tuple[Argument, ...],
    initial: Initial,
    shape: Shape,
    length: int,
    splits: int,
) -> None:
    """A `group` of threads, up to a warp or else the block, reduces one split of a row.

    The threads read neighbouring runs, several at a time so that their waits overlap, and each
    folds its own into a total in registers. Shuffles then combine the totals; only a group that is
    the whole block needs shared memory.
    """
    width, kinds = access
    sources = list(zip(args, kinds, strict=True))
    number, member = divmod(px.global_idx.x, group)
    total = _typed(job, initial)
    # A group past the end repeats the last one's work, because all lanes must join the shuffles.
    row, split = divmod(min(number, outs[0].size - 1), splits)
    first_run = row * (length // width)
    whole_runs = length // width
    stride = splits * group

    run = split * group + member
    while run + (_RUNS_IN_FLIGHT - 1) * stride < whole_runs:
        runs = [first_run + run + i * stride for i in range(_RUNS_IN_FLIGHT)]
        loaded = [[read_run(arg, kind, shape, at, width) for arg, kind in sources] for at in runs]
        for inputs in loaded:
            for i in px.unroll(range(width)):
                total = _fold(job, total, *[values[i] for values in inputs])
        run += _RUNS_IN_FLIGHT * stride
    for at in px.unroll(range(run, ceil_div(length, width), stride), by=1):
        for i in px.unroll(range(at * width, min(at * width + width, length)), by=1):
            elements = [read_one(arg, kind, shape, row * length + i) for arg, kind in sources]
            total = _fold(job, total, *elements)

    def combine(a: Total, b: Total) -> Total:
        return _typed(job, job.op(a, b))

    if group > WARP_SIZE:
        total = px.block.reduce(total, combine)
    else:
        for distance in LANE_DISTANCES:
            if distance < group:
                total = combine(total, px.warp.shuffle_xor(total, distance))
    if member == 0 and number < outs[0].size:
        _put(outs, number, total)


@px.kernel(max_threads=THREADS)
def _reduce_columns(
    job: px.Const[Job],
    is_reduced: px.Const[tuple[bool, ...]],
    outs: Outputs,
    args: tuple[Argument, ...],
    initial: Initial,
    shape: Shape,
    length: int,
    splits: int,
) -> None:
    """A thread reduces one split of one result by itself, with several loads in flight.

    Its neighbours have the next results, so a warp reads adjacent elements although each thread
    walks down a column. Nothing goes through shared memory.
    """
    if px.global_idx.x >= outs[0].size:
        return
    split, result = divmod(px.global_idx.x, outs[0].size // splits)
    axes = list(zip(shape, is_reduced, strict=True))
    kept_shape = [size for size, reduced in axes if not reduced]
    reduced_shape = [size for size, reduced in axes if reduced]
    result_index = unravel(result, kept_shape)
    total = _typed(job, initial)

    def read(number: int) -> Run:
        """Of each argument, this result's element `number`."""
        outer, inner = list(result_index), list(unravel(number, reduced_shape))
        index = tuple([inner.pop(0) if reduced else outer.pop(0) for reduced in is_reduced])
        return [read_at(arg, index) for arg in args]

    number = split
    while number + (_LOADS_IN_FLIGHT - 1) * splits < length:
        loaded = [read(number + i * splits) for i in range(_LOADS_IN_FLIGHT)]
        for elements in loaded:
            total = _fold(job, total, *elements)
        number += _LOADS_IN_FLIGHT * splits
    for rest in px.unroll(range(number, length, splits), by=1):
        total = _fold(job, total, *read(rest))
    _put(outs, result * splits + split, total)


def group_for(runs: int) -> int:
    """How many threads should share a row of `runs`."""
    wanted = next_power_of_two(ceil_div(runs, _RUNS_IN_FLIGHT))
    if wanted > 2 * WARP_SIZE:
        return THREADS
    return min(wanted, WARP_SIZE)


def fold_rows(
    job: Job, access: Access, group: int, outs: Outputs, count: int, inputs: Inputs
) -> None:
    """Fill `outs`, which have `count` elements: one for each split of each result."""
    grid = ceil_div(count * group, THREADS)
    _reduce_rows[grid, THREADS](job, access, group, outs, *inputs)


def fold_columns(
    job: Job, is_reduced: tuple[bool, ...], outs: Outputs, count: int, inputs: Inputs
) -> None:
    """As `fold_rows`, along any axes."""
    grid = ceil_div(count, THREADS)
    _reduce_columns[grid, THREADS](job, is_reduced, outs, *inputs)
