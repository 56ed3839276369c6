"""How a kernel reads arguments that broadcast to one shape, in runs of 16 bytes where it can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import pyptx as px

from ..support.hardware import VECTOR_BYTES
from ..support.indexing import broadcast_index, unravel
from ..support.types import Index, Run, Scalar, Shape

Argument: TypeAlias = px.Array | Scalar  # as a kernel sees it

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


def choose_access(
    shape: Shape, arrays: Sequence[px.Array | None], result_itemsizes: tuple[int, ...]
) -> Access:
    """For runs that start at a multiple of the width. None stands for a number."""
    sizes = list(result_itemsizes)
    sizes += [array.itemsize for array in arrays if array is not None and array.size > 1]
    width = 1
    if sizes:
        width = max(1, min(VECTOR_BYTES // min(sizes), _MAX_RUN_BYTES // max(sizes)))

    def kind(array: px.Array | None) -> int:
        if array is None:
            return NUMBER
        if array.is_contiguous and array.shape == shape:
            return FLAT
        if array.size > 1 and shape[-1] % width:
            return SCATTERED
        if array.ndim == 0 or array.shape[-1] == 1:
            return REPEATED
        return ROW

    return Access(width, tuple([kind(array) for array in arrays]))


def read_run(
    argument: Argument, kind: px.Const[int], shape: Shape, run: int, width: px.Const[int]
) -> Run:
    """Elements `run * width` and on, in C order, of an argument that is broadcast to `shape`."""
    start = run * width
    px.assume(run >= 0 and start >= 0)
    if not isinstance(argument, px.Array):
        return (argument,) * width
    if kind == FLAT:
        return tuple(px.load(argument.reshape(-1), start, width))
    if kind == SCATTERED:
        return [read_at(argument, unravel(start + i, shape)) for i in range(width)]
    if argument.ndim == 0:
        return (argument[()],) * width
    runs_in_row = max(shape[-1] // width, 1)
    *outer, run_in_row = unravel(run, (*shape[:-1], runs_in_row))
    row = argument[broadcast_index(tuple(outer), argument.shape[:-1])]
    if kind == REPEATED:
        return (row[0],) * width
    return tuple(px.load(row, run_in_row * width, width))


def read_one(argument: Argument, kind: px.Const[int], shape: Shape, number: int) -> Scalar:
    """Element `number`, in C order, of an argument that is broadcast to `shape`."""
    if not isinstance(argument, px.Array):
        return argument
    if kind == FLAT:
        element: Scalar = argument.reshape(-1)[number]
        return element
    return read_at(argument, unravel(number, shape))


def read_at(argument: Argument, index: Index) -> Scalar:
    """The element at `index` of the shape that the argument is broadcast to."""
    if not isinstance(argument, px.Array):
        return argument
    element: Scalar = argument[broadcast_index(index, argument.shape)]
    return element
