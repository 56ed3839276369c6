"""Matrix transpose through shared memory, so that both reads and writes are 16 adjacent bytes."""

from __future__ import annotations

from typing import Any

import pyptx as px

from ..support.arguments import Call
from ..support.indexing import ceil_div
from ..support.types import ArrayLike

_THREADS = 256


def _tile_size(itemsize: int) -> int:
    """Large elements get smaller tiles, which must fit in shared memory."""
    if itemsize <= 8:
        return 64
    return 32 if itemsize <= 32 else 16


def _run_width(itemsize: int) -> int:
    """Up to four elements, in up to 16 bytes."""
    if itemsize <= 4:
        return 4
    return 2 if itemsize <= 8 else 1


@px.kernel(max_threads=_THREADS)
def _transpose(source: px.Array, target: px.Array) -> None:
    """A block copies one square tile into shared memory by rows, and out again by columns.

    A thread moves a run in each of several rows. Global memory thus sees only wide accesses side by
    side, and the scattered ones go to shared memory, where they are cheap.
    """
    size = _tile_size(source.itemsize)
    width = _run_width(source.itemsize)
    tile = px.shared((size, size + 1), source.dtype)  # odd, to spread a column over the banks
    across, down = divmod(px.block_idx.x, max(1, ceil_div(len(source), size)))
    top, left = down * size, across * size
    first_row, run = divmod(px.thread_idx.x, size // width)
    rows = [first_row + i for i in range(0, size, _THREADS * width // size)]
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
            corner = left + row, top + start
            px.store(target, corner, [tile[start + i, row] for i in range(width)])
        elif left + row < len(target):  # the run is cut short by the edge
            for i in px.unroll(range(start, len(source) - top), by=1):
                target[left + row, top + i] = tile[i, row]


@px.op
def transpose(x: ArrayLike, out: ArrayLike | None = None) -> Any:
    """`x.T`, copied so that its rows are contiguous."""
    call = Call("transpose", x, out=out)
    (source,) = call.arrays
    call.require(source.ndim == 2, "the array must be 2-D", "reshape it first")
    m, n = source.shape
    size = _tile_size(source.itemsize)
    target = call.output((n, m), source.dtype)
    _transpose[ceil_div(m, size) * ceil_div(n, size), _THREADS](source, target)
    return call.finish(target)
