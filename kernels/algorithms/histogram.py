"""Histograms with equal bins. A block counts in shared memory if the bins fit there."""

from __future__ import annotations

import math
from typing import Any

import pyptx as px

from ..support.arguments import Call, is_integer
from ..support.dtypes import is_real
from ..support.hardware import VECTOR_BYTES, multiprocessors
from ..support.indexing import ceil_div
from ..support.layouts import (
    contiguous,
)
from ..support.types import ArrayLike, Scalar

_THREADS = 512
_SHARED_BINS = 8192
_RUNS_IN_FLIGHT = 2  # for a thread
_MAX_WIDTH = 8  # elements in a run
_MIN_ELEMENTS_PER_BLOCK = 16 * _THREADS  # to make up for clearing and adding its own bins
_MAX_ELEMENTS_PER_BLOCK = 1 << 30  # so that no block counts past 32 bits
_BLOCKS_PER_MULTIPROCESSOR = 4
_MAX_CLEARING_BLOCKS = 1024
_MIN_ULPS_PER_BIN = 4  # so that rounding keeps the edges apart
_TINY = 1e-290  # nearer to zero, a bin could be too narrow to have a finite reciprocal


@px.kernel(max_threads=_THREADS)
def _clear(counts: px.Array) -> None:
    """The grid strides over the bins, with neighbouring threads on neighbouring ones."""
    for i in px.grid_range(len(counts)):
        counts[i] = 0


@px.kernel(max_threads=_THREADS, fma=False, wraparound=False)
def _count(
    x: px.Array, counts: px.Array, low: float, high: float, is_private: px.Const[bool]
) -> None:
    """The blocks stride over the elements. A thread loads a few runs, and counts each by an atomic.

    If `is_private`, a block counts in bins of its own in shared memory, where atomics are cheap,
    and adds those to `counts` once at the end. The edges are computed without fused operations, to
    be exactly NumPy's.
    """
    flat = x.reshape(-1)
    bins = len(counts)
    width = min(VECTOR_BYTES // x.itemsize, _MAX_WIDTH)
    bin_size = (high - low) / bins
    bins_per_unit = bins / (high - low)
    last_bin = px.i32(bins - 1)
    tally = px.shared(_SHARED_BINS, px.u32) if is_private else counts

    def add(element: Scalar) -> None:
        value = px.f64(element)
        if low <= value <= high:
            # Rounding can put this one off, so the value is compared with the bin's edges.
            guess = min(px.i32((value - low) * bins_per_unit), last_bin)
            edge = px.f64(guess)
            is_above = guess < last_bin and value >= (edge + 1) * bin_size + low
            place = guess + px.i32(is_above)
            is_below = value < edge * bin_size + low
            place -= px.i32(is_below)
            px.atomic.add(tally, place, 1, scope="block" if is_private else "device")

    if is_private:
        for i in range(px.thread_idx.x, bins, _THREADS):
            tally[i] = 0
        px.sync_threads()

    size = _THREADS * _RUNS_IN_FLIGHT * width
    for start in range(px.block_idx.x * size, len(flat), px.grid_dim.x * size):
        if start + size <= len(flat):
            places = [
                start + (px.thread_idx.x + i * _THREADS) * width for i in range(_RUNS_IN_FLIGHT)
            ]
            loaded = [px.load(flat, place, width) for place in places]
            for run in loaded:
                for element in run:
                    add(element)
        else:
            for i in px.unroll(range(start + px.thread_idx.x, len(flat), _THREADS), by=1):
                add(flat[i])

    if is_private:
        px.sync_threads()
        for i in range(px.thread_idx.x, bins, _THREADS):
            if tally[i]:
                px.atomic.add(counts, i, tally[i])


def _checked_range(call: Call, given: tuple[float, float], bins: int) -> tuple[float, float]:
    try:
        low, high = (float(end) for end in given)
    except (TypeError, ValueError):
        low = high = math.nan
    narrowest = _MIN_ULPS_PER_BIN * math.ulp(max(abs(low), abs(high), _TINY)) * bins
    hint = "pass finite (low, high), far enough apart for the bins' edges to differ"
    call.require(narrowest < high - low < math.inf, "`range` cannot be {!r}", hint, given)
    return low, high


@px.op
def histogram(
    x: ArrayLike, bins: int, range: tuple[float, float], out: ArrayLike | None = None
) -> Any:
    """How many elements lie in each of `bins` equal parts of `range`, as i64.

    The counts are `np.histogram`'s for the same values in f64: the last bin has both its ends.
    """
    call = Call("histogram", x, out=out)
    (values,) = call.arrays
    call.require(is_real(values.dtype), "the elements must be real numbers", "pass one part")
    is_count = is_integer(bins, 1, 1 << 31)
    call.require(is_count, "`bins` cannot be {!r}", "pass a positive integer", bins)
    low, high = _checked_range(call, range, bins)
    counts = call.output((int(bins),), px.i64)
    if values.ndim != 1:
        values = contiguous(values)

    _clear[min(ceil_div(bins, _THREADS), _MAX_CLEARING_BLOCKS), _THREADS](counts)
    blocks_to_fill = _BLOCKS_PER_MULTIPROCESSOR * multiprocessors(call.device)
    grid = min(ceil_div(values.size, _MIN_ELEMENTS_PER_BLOCK), blocks_to_fill)
    grid = max(grid, values.size // _MAX_ELEMENTS_PER_BLOCK)
    _count[grid, _THREADS](values, counts, low, high, bins <= _SHARED_BINS)
    return call.finish(counts)
