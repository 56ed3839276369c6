"""The sum of an array, in two passes and a fixed order, so that it is the same at every run."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

import pyptx as px

from ._arguments import Call, blocks

_THREADS = 512
_LOADS = 4  # in flight for each thread
_MAX_BLOCKS = 4096


@px.kernel(max_threads=_THREADS)
def _partial_sums(values: Any, sums: Any) -> None:
    flat, width = values.reshape(-1), max(1, 16 // values.itemsize)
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
            for i in range(start + px.thread_idx.x, len(flat), _THREADS):
                totals[0] += sums.dtype(flat[i])
    total = px.block.sum(builtins.sum(totals[1:], totals[0]))
    if px.thread_idx.x == 0:
        sums.reshape(-1)[px.block_idx.x] = total


@px.kernel(max_threads=_THREADS)
def _finish(partial: Any, total: Any, source: Any) -> None:
    """`source` is not read: passing it puts this launch on the same stream as the first."""
    result = px.block.sum(builtins.sum(partial[px.thread_idx.x :: _THREADS], total.dtype(0)))
    if px.thread_idx.x == 0:
        total[()] = result


def _sum_type(dtype: Any) -> Any:
    if dtype in (px.f64, px.c64, px.c128):
        return dtype
    return {"b": px.i64, "i": px.i64, "u": px.u64}.get(np.dtype(dtype).kind, px.f32)


def sum(x: Any, out: Any = None) -> Any:
    """The sum of all elements, as a 0-D array. Integers add in 64 bits, narrow floats in f32."""
    call = Call("sum", x, out=out)
    (array,), (values,) = call.inputs, call.operands
    call.require(
        type(array.dtype) is type(px.f32),
        "the elements must be numbers",
        'pass one field, as x["name"]',
    )
    if array.ndim > 1 and not array.is_contiguous:
        values = array.T if array.T.is_contiguous else array.copy()
    dtype = _sum_type(array.dtype)
    count = min(blocks(array.nbytes, 16 * _THREADS * _LOADS), _MAX_BLOCKS)
    with call.output((), dtype) as total:
        if count > 1:
            partial = px.empty(count, dtype, call.device)
            _partial_sums[count, _THREADS](values, partial)
            _finish[1, _THREADS](partial, total, values)
        else:
            _partial_sums[1, _THREADS](values, total)
    return call.result
