"""The sum of an array, in two passes and a fixed order, so that it is the same at every run."""

from __future__ import annotations

import builtins
from typing import Any

import pyptx as px

from ..support.arguments import Call, permuted
from ..support.dtypes import is_scalar_type, sum_type
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import ceil_div

_THREADS = 512
_LOADS = 4  # in flight for each thread
_BLOCK_BYTES = VECTOR_BYTES * _THREADS * _LOADS
_MAX_BLOCKS = 4096


@px.kernel(max_threads=_THREADS)
def _partial_sums(values: Any, sums: Any) -> None:
    flat, width = values.reshape(-1), max(1, VECTOR_BYTES // values.itemsize)
    stride = _THREADS * width
    totals = [sums.dtype(0)] * width
    for start in range(
        px.block_idx.x * stride * _LOADS, len(flat), px.grid_dim.x * stride * _LOADS
    ):
        mine = start + px.thread_idx.x * width
        if start + stride * _LOADS <= len(flat):
            for run in [px.load(flat, mine + i * stride, width) for i in range(_LOADS)]:
                for i, value in enumerate(run):
                    totals[i] += sums.dtype(value)
        else:
            for i in px.unroll(range(start + px.thread_idx.x, len(flat), _THREADS), by=8):
                totals[0] += sums.dtype(flat[i])
    total = px.block.sum(builtins.sum(totals[1:], totals[0]))
    if px.thread_idx.x == 0:
        sums.reshape(-1)[px.block_idx.x] = total


def sum(x: Any, out: Any = None) -> Any:
    """The sum of all elements, as a 0-D array. Integers add in 64 bits, narrow floats in f32."""
    call = Call("sum", x, out=out)
    (values,), (layout,) = call.arrays, call.layouts
    hint = 'pass one field, as x["name"]'
    call.require(is_scalar_type(layout.dtype), "the elements must be numbers", hint)
    if layout.ndim > 1 and not layout.is_contiguous:
        order = sorted(range(layout.ndim), key=lambda axis: -layout.strides[axis])
        values = call.contiguous(permuted(values, *order))
    dtype = sum_type(layout.dtype)
    total = call.output((), dtype)
    if (count := min(ceil_div(layout.size * layout.itemsize, _BLOCK_BYTES), _MAX_BLOCKS)) > 1:
        _partial_sums[count, _THREADS](values, partial := call.empty((count,), dtype))
        values = partial
    _partial_sums[1, _THREADS](values, total)
    return call.finish(total)
