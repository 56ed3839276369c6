"""Running sums in one pass, by decoupled look-back (Merrill and Garland, 2016).

Each block announces the sum of its tile, adds up what the tiles before it have announced, and then
announces its running total, at which later blocks can stop looking.
"""

from __future__ import annotations

from typing import Any

import pyptx as px

from ..support.arguments import Call, as_rows, is_contiguous
from ..support.dtypes import is_real, sum_type
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import ceil_div, next_power_of_two

_THREADS = 256
_TILE_BYTES = 128  # of sums, for a thread
_OWN, _RUNNING = 1, 2  # what a tile has announced. Each 32 bits of the sum travel with this mark.


def warp_scan(value: Any) -> Any:
    for distance in (1, 2, 4, 8, 16):
        below = px.warp.shuffle_up(value, distance)
        value = value + below if px.lane_id() >= distance else value
    return value


def take_ticket(counter: Any) -> int:
    """Blocks may start in any order, and one must never wait for another that has not."""
    ticket = px.shared(1, px.u32)
    if px.thread_idx.x == 0:
        ticket[0] = px.atomic.add(counter, 0, 1)
    px.sync_threads()
    return int(ticket[0])


def _announce(slot: Any, mark: px.Const[int], value: Any) -> None:
    bits = px.u64(px.bitcast(value, px.u32 if value.itemsize == 4 else px.u64))
    for i in px.unroll(range(value.itemsize // 4)):
        px.atomic.store(slot, i, bits >> 32 * i & 0xFFFFFFFF | mark << 32)


def _await(slot: Any, dtype: Any) -> tuple[Any, Any]:
    while True:
        words = [px.atomic.load(slot, i) for i in range(dtype.itemsize // 4)]
        if words[0] >> 32 and words[0] >> 32 == words[-1] >> 32:
            bits = px.u32(words[0]) if len(words) == 1 else words[0] & 0xFFFFFFFF | words[1] << 32
            return words[0] >> 32, px.bitcast(bits, dtype)


def _look_back(board: Any, number: int, own: Any) -> Any:
    """For one warp: the sum of the row's tiles before this one."""
    dtype, lane = type(own), px.lane_id()
    if lane == 0 and number:
        _announce(board[number], _OWN, own)
    before = dtype(0)
    for nearest in px.unroll(range(number - 1, -1, -32), by=1):
        mark, value = _await(board[max(nearest - lane, 0)], dtype)
        stop = px.ffs(px.warp.ballot(mark == _RUNNING))
        before += px.warp.shuffle(warp_scan(value), stop - 1)  # -1 is the last lane
        if stop:
            break
    if lane == 0:
        _announce(board[number], _RUNNING, before + own)
    return before


@px.kernel(max_threads=_THREADS, min_blocks=4, wraparound=False)
def _scan(
    x: Any, y: Any, status: Any, dtype: px.Const[Any], width: px.Const[int], runs: px.Const[int]
) -> None:
    size, length = px.block_dim.x * runs * width, x.shape[1]
    tiles = 1 if status is None else ceil_div(length, size)
    row, number = divmod(px.block_idx.x if status is None else take_ticket(status[-1]), tiles)
    first = (number * px.block_dim.x + px.warp_id() * 32) * runs + px.lane_id()
    starts, is_whole = (
        [(first + 32 * i) * width for i in range(runs)],
        (number + 1) * size <= length,
    )
    if is_whole:
        loaded = [px.load(x, (row, start), width) for start in starts]
    else:
        loaded = [px.load(x, (row, start), width, count=length - start) for start in starts]
    sums, total = [], dtype(0)
    for run in loaded:
        own = [dtype(run[0])]
        for value in run[1:]:
            own.append(own[-1] + dtype(value))
        scanned = warp_scan(own[-1])
        below = px.warp.shuffle_up(scanned, 1)
        base = total + below if px.lane_id() else total
        sums.append([base + value for value in own])
        total += px.warp.shuffle(scanned, 31)
    totals, bases = px.shared(_THREADS // 32, dtype), px.shared(_THREADS // 32 + 1, dtype)
    if px.lane_id() == 0:
        totals[px.warp_id()] = total
    px.sync_threads()
    if px.warp_id() == 0:
        is_used = px.lane_id() < px.block_dim.x // 32
        scanned, before = warp_scan(totals[px.lane_id()] if is_used else dtype(0)), dtype(0)
        if status is not None:
            before = _look_back(status[row * tiles :], number, px.warp.shuffle(scanned, 31))
        if is_used:
            bases[px.lane_id() + 1] = before + scanned
        if px.lane_id() == 0:
            bases[0] = before
    px.sync_threads()
    base = bases[px.warp_id()]
    results = [[base + value for value in run] for run in sums]
    if is_whole:
        for start, run in zip(starts, results, strict=True):
            px.store(y, (row, start), run)
    else:
        for start, run in zip(starts, results, strict=True):
            px.store(y, (row, start), run, count=length - start)


def cumsum(x: Any, out: Any = None, *, dtype: Any = None) -> Any:
    """Running sums along the last axis, of `dtype`: by default 64 bits for integers, else `x`'s.

    Narrow floats add in f32. Along a long axis, the last bits of floats may differ between runs.
    """
    call = Call("cumsum", x, out=out)
    (values,), (layout,) = call.arrays, call.layouts
    call.require(is_real(layout.dtype), "the elements must be real numbers", "pass one part")
    call.require(layout.ndim, "the array needs an axis", "reshape it")
    is_integer = sum_type(layout.dtype) in (px.i64, px.u64)
    dtype = (
        px.empty(0, dtype, "cpu").dtype
        if dtype
        else sum_type(layout.dtype)
        if is_integer
        else layout.dtype
    )
    call.require(
        is_real(dtype) and dtype != px.bool, f"`dtype` cannot be {dtype}", "use a real one"
    )
    result = call.output(layout.shape, dtype, is_contiguous, in_place=True)
    if not layout.size:
        return call.finish(result)
    wide = sum_type(dtype)
    wide = px.u32 if dtype.itemsize <= 4 and wide in (px.i64, px.u64) and is_integer else wide
    width, length = VECTOR_BYTES // max(layout.itemsize, dtype.itemsize, 2), layout.shape[-1]
    runs = min(
        _TILE_BYTES // wide.itemsize // width, next_power_of_two(ceil_div(length, 32 * width))
    )
    threads = min(_THREADS, 32 * ceil_div(length, 32 * width * runs))
    tiles = ceil_div(length, threads * width * runs)
    count = layout.size // length * tiles
    status = call.zeros((count + 1, wide.itemsize // 4), px.u64) if tiles > 1 else None
    _scan[count, threads](as_rows(call, values), as_rows(call, result), status, wide, width, runs)
    return call.finish(result)
