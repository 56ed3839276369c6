"""A stable radix sort, one byte and one sweep at a time (Adinets and Merrill, 2022).

One kernel counts every byte's digits. Then, for each byte, a block ranks its tile, learns by
look-back how many of each digit the earlier tiles have, and writes its keys in sorted runs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import pyptx as px

from ..support.arguments import Call, as_rows, is_contiguous
from ..support.dtypes import is_real
from ..support.hardware import multiprocessors
from ..support.indexing import ceil_div, next_power_of_two
from .cumsum import take_ticket, warp_scan

_THREADS = _DIGITS = 256
_WARPS = _THREADS // 32
_ITEMS = 16  # for a thread
_MARK = 56  # above a count on the board: twice the pass, plus 1 for a tile's own or 2 for a total
_WORDS = {1: px.u8, 2: px.u16, 4: px.u32, 8: px.u64}


def _order(key: Any, descending: px.Const[bool]) -> Any:
    """An unsigned integer that sorts as `key` does. NaN is above all else, and -0 equals 0."""
    dtype, word = type(key), _WORDS[key.itemsize]
    if dtype is bool:
        return px.u8(key != descending)
    bits, top = px.bitcast(key, word), word(1 << 8 * key.itemsize - 1)
    if (kind := px.static(np.dtype(dtype).kind)) == "i":
        bits ^= top
    elif kind != "u":
        bits = ~word(0) if key != key else bits | top if bits <= top else ~bits
    return ~bits if descending else bits


def _digit(key: Any, byte: Any, descending: px.Const[bool]) -> int:
    return int(px.u8(_order(key, descending) >> 8 * byte))


@px.kernel(max_threads=_THREADS)
def _count(keys: Any, counts: Any, splits: int, descending: px.Const[bool]) -> None:
    tally = px.shared((keys.itemsize, _DIGITS), px.u32)
    tally[:, px.thread_idx.x] = 0
    px.sync_threads()
    row, split = divmod(px.block_idx.x, splits)
    first = split * _THREADS + px.thread_idx.x
    for i in px.unroll(range(first, keys.shape[1], splits * _THREADS), by=8):
        key = keys[row, i]
        for byte in px.unroll(range(keys.itemsize)):
            px.atomic.add(tally, (byte, _digit(key, byte, descending)), 1, scope="block")
    px.sync_threads()
    for byte in px.unroll(range(keys.itemsize)):
        px.atomic.add(counts, (row, byte, px.thread_idx.x), tally[byte, px.thread_idx.x])


def _sum_below(value: Any) -> Any:
    """Over the threads before this one."""
    totals, scanned = px.shared(_WARPS, type(value)), warp_scan(value)
    if px.lane_id() == 31:
        totals[px.warp_id()] = scanned
    px.sync_threads()
    earlier = [totals[i] if i < px.warp_id() else 0 for i in range(_WARPS - 1)]
    return sum(earlier, scanned - value)


def _rank_in_warp(digit: int, seen: Any) -> Any:
    """How many keys with this digit the warp has met before this one."""
    peers = ~px.u32(0)
    for bit in px.unroll(range(8)):
        is_set = digit >> bit & 1 != 0
        peers &= px.warp.ballot(is_set) ^ (px.u32(0) if is_set else ~px.u32(0))
    before, below = seen[digit], px.popcount(peers & (px.u32(1) << px.lane_id()) - 1)
    px.sync_warp()
    if below == 0:
        seen[digit] = before + px.popcount(peers)
    px.sync_warp()
    return before + below


def _look_back(board: Any, number: int, byte: int) -> Any:
    """How many keys of the earlier tiles have this thread's digit."""
    before = px.u64(0)
    while number > 0:
        word = px.atomic.load(board, (number - 1, px.thread_idx.x))
        if word >> _MARK > 2 * byte:
            before += word & (1 << _MARK) - 1
            number = 0 if word >> _MARK == 2 * byte + 2 else number - 1
    return before


@px.kernel(max_threads=_THREADS, min_blocks=3, wraparound=False)
def _sweep(
    source: Any,
    target: Any,
    status: Any,
    byte: int,
    descending: px.Const[bool],
    items: px.Const[int],
) -> None:
    """`source` and `target` have keys, and indices or None. `status` is None for a single tile."""
    keys, size, me = source[0], items * _THREADS, px.thread_idx.x
    seen, shifts = px.shared((_WARPS, _DIGITS), px.u32), px.shared(_DIGITS, px.i64)
    ranked = px.shared(size, keys.dtype)
    seen[:, me] = 0
    if status is None:
        row, number = px.block_idx.x, 0
        px.sync_threads()
    else:
        counts, boards, tickets = status
        row, number = divmod(take_ticket(tickets[byte:]), boards.shape[1])
    start = number * size
    valid = min(keys.shape[1] - start, size)
    px.assume(valid > 0)
    places = [(px.warp_id() * items + i) * 32 + px.lane_id() for i in range(items)]
    tile = keys[row, start:]
    mine = [tile[min(place, valid - 1)] for place in places]
    digits = [
        _digit(key, byte, descending) if place < valid else _DIGITS - 1  # so that they come last
        for key, place in zip(mine, places, strict=True)
    ]
    ranks = [_rank_in_warp(digit, seen[px.warp_id()]) for digit in digits]
    px.sync_threads()

    each = [seen[warp, me] for warp in range(_WARPS)]
    total = sum(each[1:], each[0])
    if status is not None:
        px.atomic.store(boards[row], (number, me), px.u64(2 * byte + 1) << _MARK | total)
    first = running = _sum_below(total)
    for warp in px.unroll(range(_WARPS)):
        seen[warp, me] = running
        running += each[warp]
    px.sync_threads()
    for i in px.unroll(range(items)):
        ranks[i] += seen[px.warp_id(), digits[i]]
        ranked[ranks[i]] = mine[i]
    if target[1] is not None:
        origins = px.shared(size, px.u32 if source[1] is None else source[1].dtype)
        for rank, place in zip(ranks, places, strict=True):
            origins[rank] = (
                place if source[1] is None else source[1][row, start + min(place, valid - 1)]
            )
    if status is None:
        shifts[me] = 0
    else:
        before = _look_back(boards[row], number, byte)
        px.atomic.store(boards[row], (number, me), px.u64(2 * byte + 2) << _MARK | before + total)
        shifts[me] = px.i64(_sum_below(counts[row, byte, me]) + before) - int(first)
    px.sync_threads()

    for i in px.unroll(range(items)):
        if (rank := i * _THREADS + me) < valid:
            key = ranked[rank]
            place = shifts[_digit(key, byte, descending)] + rank
            target[0][row, place] = key
            if target[1] is not None:
                target[1][row, place] = int(origins[rank]) + (start if source[1] is None else 0)


def sort(x: Any, out: Any = None, *, descending: bool = False, indices: bool = False) -> Any:
    """`x` sorted along the last axis. Equal elements keep their order, and NaN is the largest.

    With `indices`, it also returns where each element came from, as i64.
    """
    call = Call("sort", x, out=out)
    (keys,), (layout,), descending = call.arrays, call.layouts, bool(descending)
    call.require(is_real(layout.dtype), "the elements must be real numbers", "pass one part")
    call.require(layout.ndim, "the array needs an axis", "reshape it")
    result = call.output(layout.shape, layout.dtype, is_contiguous)
    origins = call.empty(layout.shape, px.i64) if indices else None
    if layout.size:
        last = as_rows(call, result), None if origins is None else as_rows(call, origins)
        _sort_rows(call, as_rows(call, keys), last, descending)
    return (call.finish(result), origins) if indices else call.finish(result)


def _sort_rows(call: Call, keys: Any, last: Any, descending: bool) -> None:
    (rows, length), dtype = keys.shape, call.layouts[0].dtype
    items = min(_ITEMS * 4 // max(dtype.itemsize, 4), next_power_of_two(ceil_div(length, _THREADS)))
    tiles, passes, status = ceil_div(length, items * _THREADS), dtype.itemsize, None
    if tiles > 1:
        shapes = (rows, passes, _DIGITS), (rows, tiles, _DIGITS), (passes,)
        status = tuple([call.zeros(shape, px.u64) for shape in shapes])
        splits = max(min(tiles, ceil_div(8 * multiprocessors(call.device), rows)), length >> 30)
        _count[rows * splits, _THREADS](keys, status[0], splits, descending)
    index_type = None if last[1] is None else px.u32 if length <= 1 << 32 else px.i64
    spare_keys = call.empty((rows, length), dtype) if passes > 1 else None
    spare = [
        index_type and call.empty((rows, length), index_type) for _ in range(min(passes - 1, 2))
    ]
    source = keys, None
    for byte in range(passes):
        left = passes - 1 - byte
        target = (spare_keys if left % 2 else last[0], spare[byte % 2]) if left else last
        _sweep[rows * tiles, _THREADS](source, target, status, byte, descending, items)
        source = target
