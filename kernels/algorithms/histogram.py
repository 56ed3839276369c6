"""Histograms with equal bins. A block counts in shared memory if the bins fit there."""

from __future__ import annotations

import builtins
import math
from typing import Any

import pyptx as px

from ..support.arguments import Call, is_integer
from ..support.dtypes import is_real
from ..support.hardware import VECTOR_BYTES, multiprocessors
from ..support.indexing import ceil_div

_THREADS = 512
_SHARED_BINS = 8192
_RUNS = 2


@px.kernel(max_threads=_THREADS)
def _clear(counts: Any) -> None:
    for i in px.grid_range(len(counts)):
        counts[i] = 0


@px.kernel(max_threads=_THREADS, fma=False, wraparound=False)
def _count(x: Any, counts: Any, low: float, high: float, is_private: px.Const[bool]) -> None:
    flat, bins, width = x.reshape(-1), len(counts), min(VECTOR_BYTES // x.itemsize, 8)
    step, scale, last = (high - low) / bins, bins / (high - low), px.i32(bins - 1)
    tally = px.shared(_SHARED_BINS, px.u32) if is_private else counts

    def add(element: Any) -> None:
        if low <= (value := px.f64(element)) <= high:
            guess = min(px.i32((value - low) * scale), last)  # which rounding can put one off
            edge = px.f64(guess)
            is_above = guess < last and value >= (edge + 1) * step + low
            place = guess + px.i32(is_above) - px.i32(value < edge * step + low)
            px.atomic.add(tally, place, 1, scope="block" if is_private else "device")

    if is_private:
        for i in range(px.thread_idx.x, bins, _THREADS):
            tally[i] = 0
        px.sync_threads()
    size = _THREADS * _RUNS * width
    for start in range(px.block_idx.x * size, len(flat), px.grid_dim.x * size):
        if start + size <= len(flat):
            places = [start + (px.thread_idx.x + i * _THREADS) * width for i in range(_RUNS)]
            for element in [x for place in places for x in px.load(flat, place, width)]:
                add(element)
        else:
            for i in px.unroll(range(start + px.thread_idx.x, len(flat), _THREADS), by=1):
                add(flat[i])
    if is_private:
        px.sync_threads()
        for i in range(px.thread_idx.x, bins, _THREADS):
            if tally[i]:
                px.atomic.add(counts, i, tally[i])


def histogram(x: Any, bins: int, range: tuple[float, float], out: Any = None) -> Any:
    """How many elements lie in each of `bins` equal parts of `range`, as i64.

    The counts are `np.histogram`'s for the same values in f64: the last bin has both its ends.
    """
    call = Call("histogram", x, out=out)
    (values,), (layout,) = call.arrays, call.layouts
    call.require(is_real(layout.dtype), "the elements must be real numbers", "pass one part")
    is_count = is_integer(bins, 1, 1 << 31)
    call.require(is_count, f"`bins` cannot be {bins!r}", "pass a positive integer")
    try:
        low, high = builtins.map(float, range)
    except (TypeError, ValueError):
        low = high = math.nan
    is_range = 4 * math.ulp(max(abs(low), abs(high), 1e-290)) * bins < high - low < math.inf
    hint = "pass finite (low, high), far enough apart for the bins' edges to differ"
    call.require(is_range, f"`range` cannot be {range!r}", hint)
    counts = call.output((int(bins),), px.i64)
    values = values if layout.ndim == 1 else call.contiguous(values)
    _clear[min(ceil_div(bins, _THREADS), 1024), _THREADS](counts)
    grid = min(ceil_div(layout.size, 16 * _THREADS), 4 * multiprocessors(call.device))
    grid = max(grid, layout.size >> 30)  # so that no block counts past 32 bits
    _count[grid, _THREADS](values, counts, low, high, bins <= _SHARED_BINS)
    return call.finish(counts)
