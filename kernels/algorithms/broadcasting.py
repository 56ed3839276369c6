"""How a kernel reads arguments that broadcast to one shape, in runs of 16 bytes where it can."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import pyptx as px

from ..support.arguments import Layout, interned
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import broadcast_index, unravel
from ..support.types import Index, Run, Scalar, Shape

_MAX_RUN_BYTES = 64  # of the array with the widest elements

# The kinds of argument, each of which is read in its own way.
NUMBER = 0  # no array at all
FLAT = 1  # contiguous and not broadcast, so it needs no index
REPEATED = 2  # broadcast along the last axis, so one element serves a whole run
ROW = 3  # a run lies along its last axis, so it is indexed once for each run
SCATTERED = 4  # runs cross the ends of its rows, so it is indexed for each element


class Access(NamedTuple):
    width: int  # elements in a run
    kinds: tuple[int, ...]  # one for each argument


@lru_cache(1024)
def choose_access(
    shape: Shape, layouts: tuple[Layout | None, ...], result_itemsizes: tuple[int, ...]
) -> Access:
    """For runs that start at a multiple of the width. A layout of None stands for a number."""
    sizes = list(result_itemsizes)
    sizes += [layout.itemsize for layout in layouts if layout and layout.size > 1]
    width = 1
    if sizes:
        width = max(1, min(VECTOR_BYTES // min(sizes), _MAX_RUN_BYTES // max(sizes)))

    def kind(layout: Layout | None) -> int:
        if layout is None:
            return NUMBER
        if layout.is_contiguous and layout.shape == shape:
            return FLAT
        if layout.size > 1 and shape[-1] % width:
            return SCATTERED
        if layout.ndim == 0 or layout.shape[-1] == 1:
            return REPEATED
        return ROW

    return interned(Access(width, tuple(map(kind, layouts))))


# In the functions below, `kind` tells whether `argument` is a number or an array.


def read_run(
    argument: Any, kind: px.Const[int], shape: Shape, run: int, width: px.Const[int]
) -> Run:
    """Elements `run * width` and on, in C order, of an argument that is broadcast to `shape`."""
    start = run * width
    px.assume(run >= 0 and start >= 0)
    values: Run
    if kind == NUMBER:
        values = (argument,) * width
    elif kind == FLAT:
        values = px.load(argument.reshape(-1), start, width)
    elif kind == SCATTERED:
        values = [read_one(argument, kind, shape, start + i) for i in range(width)]
    elif argument.ndim == 0:
        values = (argument[()],) * width
    else:
        runs_in_row = max(shape[-1] // width, 1)
        *outer, run_in_row = unravel(run, (*shape[:-1], runs_in_row))
        row = argument[broadcast_index(tuple(outer), argument.shape[:-1])]
        values = (row[0],) * width if kind == REPEATED else px.load(row, run_in_row * width, width)
    return values


def read_one(argument: Any, kind: px.Const[int], shape: Shape, number: int) -> Scalar:
    """Element `number`, in C order, of an argument that is broadcast to `shape`."""
    value: Scalar
    if kind == NUMBER:
        value = argument
    elif kind == FLAT:
        value = argument.reshape(-1)[number]
    else:
        value = argument[broadcast_index(unravel(number, shape), argument.shape)]
    return value


def read_at(argument: Any, kind: px.Const[int], index: Index) -> Scalar:
    """The element at `index` of the shape that the argument is broadcast to."""
    value: Scalar
    value = argument if kind == NUMBER else argument[broadcast_index(index, argument.shape)]
    return value
