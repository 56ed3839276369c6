"""The sum of an array, in two passes and a fixed order, so that it is the same at every run."""

from __future__ import annotations

import builtins
from typing import Any

import pyptx as px

from ..support.arguments import Call
from ..support.dtypes import is_scalar_type, sum_type
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import ceil_div
from ..support.layouts import (
    contiguous,
)
from ..support.types import ArrayLike

_THREADS = 512
_LOADS_IN_FLIGHT = 4  # for each thread
_BLOCK_BYTES = VECTOR_BYTES * _THREADS * _LOADS_IN_FLIGHT
_MAX_BLOCKS = 4096


@px.kernel(max_threads=_THREADS)
def _partial_sums(values: px.Array, sums: px.Array) -> None:
    """The blocks stride over the elements, and each writes one sum.

    A thread starts several loads of 16 bytes before it adds any, which keeps the memory busy. It
    has a total for each place in a run, so that the additions need not wait for one another. Only
    the block's final sum goes through shuffles and shared memory.
    """
    flat = values.reshape(-1)
    width = max(1, VECTOR_BYTES // values.itemsize)
    stride = _THREADS * width  # elements that the block reads with one load each
    totals = [sums.dtype(0)] * width
    first = px.block_idx.x * stride * _LOADS_IN_FLIGHT
    for start in range(first, len(flat), px.grid_dim.x * stride * _LOADS_IN_FLIGHT):
        mine = start + px.thread_idx.x * width
        if start + stride * _LOADS_IN_FLIGHT <= len(flat):
            loaded = [px.load(flat, mine + i * stride, width) for i in range(_LOADS_IN_FLIGHT)]
            for run in loaded:
                for i, value in enumerate(run):
                    totals[i] += sums.dtype(value)
        else:
            for i in px.unroll(range(start + px.thread_idx.x, len(flat), _THREADS), by=8):
                totals[0] += sums.dtype(flat[i])
    total = px.block.sum(builtins.sum(totals[1:], totals[0]))
    if px.thread_idx.x == 0:
        sums.reshape(-1)[px.block_idx.x] = total


@px.op
def sum(x: ArrayLike, out: ArrayLike | None = None) -> Any:
    """The sum of all elements, as a 0-D array. Integers add in 64 bits, narrow floats in f32."""
    call = Call("sum", x, out=out)
    (values,) = call.arrays
    hint = 'pass one field, as x["name"]'
    call.require(is_scalar_type(values.dtype), "the elements must be numbers", hint)
    dtype = sum_type(values.dtype)
    total = call.output((), dtype)
    if values.ndim > 1 and not values.is_contiguous:
        # With its axes in the order of memory, a transposed array needs no copy.
        order = sorted(range(values.ndim), key=lambda axis: -values.strides[axis])
        values = contiguous(values.transpose(order))
    grid = min(ceil_div(values.size * values.itemsize, _BLOCK_BYTES), _MAX_BLOCKS)
    if grid > 1:
        partial = px.empty((grid,), dtype)
        _partial_sums[grid, _THREADS](values, partial)
        values = partial
    _partial_sums[1, _THREADS](values, total)
    return call.finish(total)
