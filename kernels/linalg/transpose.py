"""Matrix transpose through shared memory, so that both reads and writes are 16 adjacent bytes."""

from __future__ import annotations

from typing import Any

import pyptx as px

from ..support.arguments import Call
from ..support.indexing import ceil_div

_THREADS = 256


def _tile_size(itemsize: int) -> int:
    return 64 if itemsize <= 8 else 32 if itemsize <= 32 else 16


@px.kernel(max_threads=_THREADS)
def _transpose(source: Any, target: Any) -> None:
    size = _tile_size(source.itemsize)
    width = 4 if source.itemsize <= 4 else 2 if source.itemsize <= 8 else 1
    tile = px.shared((size, size + 1), source.dtype)  # odd, to spread a column over the banks
    across, down = divmod(px.block_idx.x, max(1, ceil_div(len(source), size)))
    top, left = down * size, across * size
    first, run = divmod(px.thread_idx.x, size // width)
    rows = [first + i for i in range(0, size, _THREADS * width // size)]
    start = run * width

    if top + size <= source.shape[0] and left + size <= source.shape[1]:
        runs = [px.load(source, (top + row, left + start), width) for row in rows]
        for row, values in zip(rows, runs, strict=True):
            px.store(tile, (row, start), values)
    else:
        for row in rows:
            for column in range(start, start + width):
                if top + row < source.shape[0] and left + column < source.shape[1]:
                    tile[row, column] = source[top + row, left + column]
    px.sync_threads()
    for row in rows:
        if left + row < len(target) and top + start + width <= len(source):
            px.store(
                target, (left + row, top + start), [tile[start + i, row] for i in range(width)]
            )
        elif left + row < len(target):
            for i in px.unroll(range(start, len(source) - top), by=1):
                target[left + row, top + i] = tile[i, row]


def transpose(x: Any, out: Any = None) -> Any:
    """`x.T`, copied so that its rows are contiguous."""
    call = Call("transpose", x, out=out)
    (array,) = call.layouts
    call.require(array.ndim == 2, "the array must be 2-D", "reshape it first")
    (m, n), size = array.shape, _tile_size(array.itemsize)
    target = call.output((n, m), array.dtype)
    _transpose[ceil_div(m, size) * ceil_div(n, size), _THREADS](*call.arrays, target)
    return call.finish(target)
