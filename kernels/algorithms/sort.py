"""A stable radix sort, one byte and one sweep at a time (Adinets and Merrill, 2022).

One kernel counts every byte's digits. Then, for each byte, a block ranks its tile, learns by
look-back how many of each digit the earlier tiles have, and writes its keys in sorted runs.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import pyptx as px

from ..support.arguments import Call
from ..support.dtypes import is_real
from ..support.hardware import LAST_LANE, REGISTER_BYTES, WARP_SIZE, is_cpu, multiprocessors
from ..support.indexing import ceil_div, next_power_of_two
from ..support.layouts import (
    as_rows,
    is_contiguous,
)
from ..support.types import ArrayLike, Scalar
from . import sort_cpu
from .digits import DIGIT_BITS, DIGITS, Keyed, digit_of
from .scanning import take_ticket, warp_scan

_THREADS = DIGITS  # so that each thread can look after one digit
_WARPS = _THREADS // WARP_SIZE
_KEY_REGISTERS = 16  # for a thread
_COUNTING_BLOCKS_PER_MULTIPROCESSOR = 8
_MAX_KEYS_PER_COUNTING_BLOCK = 1 << 30  # so that none counts past 32 bits

# A tile announces each digit's count on a board, with a mark in the top byte. The mark is
# `2 * byte` plus one of these, so each sweep ignores what the earlier ones left there.
_OWN = 1  # the count in that tile
_RUNNING = 2  # the count in the row up to that tile's end
_MARK_SHIFT = 56
_COUNT_MASK = (1 << _MARK_SHIFT) - 1

Status: TypeAlias = tuple[px.Array, px.Array, px.Array]  # the counts, the boards and the tickets


@px.kernel(max_threads=_THREADS)
def _count(keys: px.Array, counts: px.Array, splits: int, descending: px.Const[bool]) -> None:
    """`splits` blocks share a row, and count how often each byte of its keys has each digit.

    A block counts by atomics in shared memory, and then each thread adds one digit's counts to the
    row's. One read of the keys thus serves all the sweeps.
    """
    tally = px.shared((keys.itemsize, DIGITS), px.u32)
    tally[:, px.thread_idx.x] = 0
    px.sync_threads()
    row, split = divmod(px.block_idx.x, splits)
    first = split * _THREADS + px.thread_idx.x
    for i in px.unroll(range(first, keys.shape[1], splits * _THREADS), by=8):
        key = keys[row, i]
        for byte in px.unroll(range(keys.itemsize)):
            px.atomic.add(tally, (byte, digit_of(key, byte, descending)), 1, scope="block")
    px.sync_threads()
    for byte in px.unroll(range(keys.itemsize)):
        px.atomic.add(counts, (row, byte, px.thread_idx.x), tally[byte, px.thread_idx.x])


def _sum_below(value: Scalar) -> Scalar:
    """The sum over the block's threads before this one."""
    totals = px.shared(_WARPS, type(value))
    scanned = warp_scan(value)
    if px.lane_id() == LAST_LANE:
        totals[px.warp_id()] = scanned
    px.sync_threads()
    earlier: list[Scalar | int] = [totals[i] if i < px.warp_id() else 0 for i in range(_WARPS - 1)]
    below = scanned - value
    for total in earlier:
        below += total
    return below


def _rank_in_warp(digit: int, seen: px.Array) -> px.u32:
    """How many keys with this digit the warp has met before this one. `seen` keeps the counts."""
    peers = ~px.u32(0)  # the lanes that have the same digit, found by a vote on each bit
    for bit in px.unroll(range(DIGIT_BITS)):
        is_set = (digit >> bit) & 1 != 0
        peers &= px.warp.ballot(is_set) ^ (px.u32(0) if is_set else ~px.u32(0))
    before = seen[digit]
    lanes_below = (px.u32(1) << px.lane_id()) - 1
    peers_below = px.popcount(peers & lanes_below)
    px.sync_warp()
    if peers_below == 0:
        seen[digit] = before + px.popcount(peers)
    px.sync_warp()
    return px.u32(before + peers_below)


def _mark(byte: int, kind: px.Const[int]) -> px.u64:
    return px.u64(px.u64(2 * byte + kind) << _MARK_SHIFT)


def _look_back(board: px.Array, number: int, byte: int) -> px.u64:
    """How many keys of the tiles before tile `number` have this thread's digit."""
    before = px.u64(0)
    while number > 0:
        word = px.atomic.load(board, (number - 1, px.thread_idx.x))
        is_announced = word >> _MARK_SHIFT > 2 * byte  # until it is, this thread spins
        if is_announced:
            before += word & _COUNT_MASK
            is_running = word >> _MARK_SHIFT == 2 * byte + _RUNNING
            number = 0 if is_running else number - 1
    return before


@px.kernel(max_threads=_THREADS, min_blocks=3, wraparound=False)
def _sweep(
    source: Keyed,
    target: Keyed,
    status: Status | None,
    byte: int,
    descending: px.Const[bool],
    items: px.Const[int],
) -> None:
    """A block moves one tile of a row, `items` keys for each thread, into the order of one byte.

    Each warp ranks its keys by votes. Then each thread looks after one digit: it finds where that
    digit starts in the tile, and by look-back where it goes in the row. The keys are sorted into
    shared memory first, so that neighbouring threads write to neighbouring places.

    `status` is None if a row is a single tile. The first sweep has no indices in `source`, and
    `target` has none unless they are wanted.
    """
    keys, indices = source
    sorted_keys, sorted_indices = target
    size = items * _THREADS
    me = px.thread_idx.x
    seen = px.shared((_WARPS, DIGITS), px.u32)
    shifts = px.shared(DIGITS, px.i64)  # from a digit's places in the tile to those in the row
    ranked = px.shared(size, keys.dtype)
    seen[:, me] = 0
    if status is None:
        row, number = px.block_idx.x, 0
        px.sync_threads()
    else:
        counts, boards, tickets = status
        row, number = divmod(take_ticket(tickets[byte:]), boards.shape[1])

    # Rank each key among its warp's keys with the same digit.
    start = number * size
    valid = min(keys.shape[1] - start, size)
    px.assume(valid > 0)
    places = [(px.warp_id() * items + i) * WARP_SIZE + px.lane_id() for i in range(items)]
    tile = keys[row, start:]
    mine = [tile[min(place, valid - 1)] for place in places]
    digits = [  # places past the row's end get the last digit, so that they come last
        digit_of(key, byte, descending) if place < valid else DIGITS - 1
        for key, place in zip(mine, places, strict=True)
    ]
    ranks = [_rank_in_warp(digit, seen[px.warp_id()]) for digit in digits]
    px.sync_threads()

    # Turn the counts of digit `me` into the place in the tile where each warp's keys start.
    by_warp = [seen[warp, me] for warp in range(_WARPS)]
    total = sum(by_warp[1:], by_warp[0])
    if status is not None:
        px.atomic.store(boards[row], (number, me), _mark(byte, _OWN) | total)
    first = _sum_below(total)
    running = first
    for warp in px.unroll(range(_WARPS)):
        seen[warp, me] = running
        running += by_warp[warp]
    px.sync_threads()

    # Sort the tile into shared memory. This comes before the look-back, to shorten its wait.
    for i in px.unroll(range(items)):
        ranks[i] += seen[px.warp_id(), digits[i]]
        ranked[ranks[i]] = mine[i]
    if sorted_indices is not None:
        origins = px.shared(size, px.u32 if indices is None else indices.dtype)
        for rank, place in zip(ranks, places, strict=True):
            origins[rank] = (
                place if indices is None else indices[row, start + min(place, valid - 1)]
            )

    # In the row, digit `me` comes after all lower digits, and after the earlier tiles' share of it.
    if status is None:
        shifts[me] = 0
    else:
        before = _look_back(boards[row], number, byte)
        px.atomic.store(boards[row], (number, me), _mark(byte, _RUNNING) | (before + total))
        shifts[me] = px.i64(_sum_below(counts[row, byte, me]) + before) - int(first)
    px.sync_threads()

    for i in px.unroll(range(items)):
        position = i * _THREADS + me
        if position < valid:
            key = ranked[position]
            place = shifts[digit_of(key, byte, descending)] + position
            sorted_keys[row, place] = key
            if sorted_indices is not None:
                origin = int(origins[position])
                sorted_indices[row, place] = origin + start if indices is None else origin


def _count_digits(keys: px.Array, tiles: int, descending: bool) -> Status:
    rows, length = keys.shape
    sweeps = keys.itemsize
    counts = px.zeros((rows, sweeps, DIGITS), px.u64)
    boards = px.zeros((rows, tiles, DIGITS), px.u64)
    tickets = px.zeros((sweeps,), px.u64)
    blocks_to_fill = _COUNTING_BLOCKS_PER_MULTIPROCESSOR * multiprocessors(keys.device)
    splits = min(tiles, ceil_div(blocks_to_fill, rows))
    splits = max(splits, length // _MAX_KEYS_PER_COUNTING_BLOCK)
    _count[rows * splits, _THREADS](keys, counts, splits, descending)
    return counts, boards, tickets


def _sweep_targets(result: Keyed) -> list[Keyed]:
    """Where each sweep writes. None writes where it reads, and the last writes `result`."""
    result_keys, result_indices = result
    shape, dtype = result_keys.shape, result_keys.dtype
    sweeps = dtype.itemsize
    if sweeps == 1:
        return [result]
    # The number of sweeps is even, so the keys can take turns in a spare array and the result.
    keys = [px.empty(shape, dtype), result_keys]
    indices: list[px.Array | None] = [None, None]
    if result_indices is not None:
        index_type = px.u32 if shape[1] <= 1 << 32 else px.i64  # half the traffic, if they fit
        indices = [px.empty(shape, index_type) for _ in range(min(sweeps - 1, 2))]
    return [(keys[byte % 2], indices[byte % 2]) for byte in range(sweeps - 1)] + [result]


def _sort_rows(keys: px.Array, result: Keyed, descending: bool) -> None:
    rows, length = keys.shape
    registers_per_key = ceil_div(keys.itemsize, REGISTER_BYTES)
    items = min(_KEY_REGISTERS // registers_per_key, next_power_of_two(ceil_div(length, _THREADS)))
    tiles = ceil_div(length, items * _THREADS)
    status = _count_digits(keys, tiles, descending) if tiles > 1 else None
    source: Keyed = keys, None
    for byte, target in enumerate(_sweep_targets(result)):
        _sweep[rows * tiles, _THREADS](source, target, status, byte, descending, items)
        source = target


@px.op
def sort(
    x: ArrayLike, out: ArrayLike | None = None, *, descending: bool = False, indices: bool = False
) -> Any:
    """`x` sorted along the last axis. Equal elements keep their order, and NaN is the largest.

    With `indices`, it also returns where each element came from, as i64.
    """
    call = Call("sort", x, out=out)
    (keys,) = call.arrays
    call.require(is_real(keys.dtype), "the elements must be real numbers", "pass one part")
    call.require(keys.ndim, "the array needs an axis", "reshape it")
    result = call.output(keys.shape, keys.dtype, is_contiguous)
    origins = px.empty(keys.shape, px.i64) if indices else None
    if keys.size:
        result_rows = as_rows(result)
        origin_rows = None if origins is None else as_rows(origins)
        sort_rows = sort_cpu.sort_rows if is_cpu(call.device) else _sort_rows
        sort_rows(as_rows(keys), (result_rows, origin_rows), bool(descending))
    if indices:
        return call.finish(result), origins
    return call.finish(result)
