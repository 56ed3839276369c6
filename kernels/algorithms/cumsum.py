"""Running sums in one pass, by decoupled look-back (Merrill and Garland, 2016).

Each block announces the sum of its tile, adds up what the tiles before it have announced, and then
announces its running total, at which later blocks can stop looking.
"""

from __future__ import annotations

from typing import Any

import pyptx as px

from ..support.arguments import Call, type_from
from ..support.dtypes import is_real, sum_type
from ..support.hardware import LAST_LANE, VECTOR_BYTES, WARP_SIZE, is_cpu
from ..support.indexing import ceil_div, next_power_of_two
from ..support.layouts import (
    as_rows,
    is_contiguous,
)
from ..support.types import ArrayLike, DType, DTypeLike, Scalar
from .scanning import take_ticket, warp_scan

_THREADS = 256
_WARPS = _THREADS // WARP_SIZE
_BYTES_PER_THREAD = 128  # of sums
_MAX_WIDTH = 8  # elements in a run

# A sum is announced in pieces of 32 bits. Each shares a u64 with a mark, so that one atomic
# access moves both. A mark of 0 says that nothing has been announced.
_PIECE_BYTES, _PIECE_BITS, _PIECE_MASK = 4, 32, 0xFFFFFFFF
_OWN = 1  # marks the sum of one tile
_RUNNING = 2  # marks the sum of the row up to the tile's end


def _announce(slot: px.Array, mark: px.Const[int], value: Scalar) -> None:
    pieces = value.itemsize // _PIECE_BYTES
    bits = px.u64(px.bitcast(value, px.u32 if pieces == 1 else px.u64))
    for i in px.unroll(range(pieces)):
        piece = (bits >> (_PIECE_BITS * i)) & _PIECE_MASK
        px.atomic.store(slot, i, piece | (mark << _PIECE_BITS))


def _mark_in(word: int) -> int:
    return word >> _PIECE_BITS


def _await(slot: px.Array, dtype: DType) -> tuple[int, Scalar]:
    """Spin until all pieces of a slot have the same mark. Returns the mark and the sum."""
    while True:
        words = [px.atomic.load(slot, i) for i in range(dtype.itemsize // _PIECE_BYTES)]
        if _mark_in(words[0]) and _mark_in(words[0]) == _mark_in(words[-1]):
            if len(words) == 1:
                bits = px.u32(words[0])
            else:
                bits = (words[0] & _PIECE_MASK) | (words[1] << _PIECE_BITS)
            return _mark_in(words[0]), px.bitcast(bits, dtype)


def _look_back(board: px.Array, number: int, own: Scalar) -> Scalar:
    """For one warp: the sum of the row's tiles before this one. Each lane reads one of them."""
    dtype = type(own)
    lane = px.lane_id()
    if lane == 0 and number:
        _announce(board[number], _OWN, own)
    before = dtype(0)
    for nearest in px.unroll(range(number - 1, -1, -WARP_SIZE), by=1):
        mark, value = _await(board[max(nearest - lane, 0)], dtype)
        stop = px.ffs(px.warp.ballot(mark == _RUNNING))  # counts lanes from 1; 0 if there is none
        before += px.warp.shuffle(warp_scan(value), stop - 1)  # -1 is the last lane
        if stop:
            break
    if lane == 0:
        _announce(board[number], _RUNNING, before + own)
    return before


@px.kernel(max_threads=_THREADS, min_blocks=4, wraparound=False)
def _scan(
    x: px.Array,
    y: px.Array,
    status: px.Array | None,
    dtype: px.Const[DType],
    width: px.Const[int],
    runs: px.Const[int],
) -> None:
    """A block scans one tile of a row. Each thread holds `runs` runs of `width` in registers.

    A thread scans each of its runs, and shuffles extend that to the warp. Only the warps' totals go
    through shared memory, where the first warp scans them and adds what came before the tile. So
    each element is read once and written once, as in a copy.

    `status` has a slot for each tile, and last the counter of tickets. It is None if a row is a
    single tile.
    """
    tile_size = px.block_dim.x * runs * width
    length = x.shape[1]
    tiles = 1 if status is None else ceil_div(length, tile_size)
    ticket = px.block_idx.x if status is None else take_ticket(status[-1])
    row, number = divmod(ticket, tiles)
    first_run = (number * px.block_dim.x + px.warp_id() * WARP_SIZE) * runs + px.lane_id()
    starts = [(first_run + WARP_SIZE * i) * width for i in range(runs)]
    is_whole = (number + 1) * tile_size <= length
    if is_whole:
        loaded = [px.load(x, (row, start), width) for start in starts]
    else:
        loaded = [px.load(x, (row, start), width, count=length - start) for start in starts]

    # The sums from the start of this warp's part of the tile.
    sums = []
    total = dtype(0)
    for run in loaded:
        own = [dtype(run[0])]
        for value in run[1:]:
            own.append(own[-1] + dtype(value))
        scanned = warp_scan(own[-1])
        below = px.warp.shuffle_up(scanned, 1)
        base = total + below if px.lane_id() else total
        sums.append([base + value for value in own])
        total += px.warp.shuffle(scanned, LAST_LANE)

    # The sum of all that lies before each warp's part.
    totals = px.shared(_WARPS, dtype)
    bases = px.shared(_WARPS + 1, dtype)
    if px.lane_id() == 0:
        totals[px.warp_id()] = total
    px.sync_threads()
    if px.warp_id() == 0:
        is_used = px.lane_id() < px.block_dim.x // WARP_SIZE
        scanned = warp_scan(totals[px.lane_id()] if is_used else dtype(0))
        before = dtype(0)
        if status is not None:
            board = status[row * tiles :]
            before = _look_back(board, number, px.warp.shuffle(scanned, LAST_LANE))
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


@px.kernel(max_threads=1, wraparound=False)
def _scan_in_order(x: px.Array, y: px.Array, dtype: px.Const[DType]) -> None:
    """On the CPU, one core walks along each row, as fast as it can add."""
    row, total = px.block_idx.x, dtype(0)
    for i in range(x.shape[1]):
        total += dtype(x[row, i])
        y[row, i] = total


def _adds_as_integer(dtype: DType) -> bool:
    return sum_type(dtype) in (px.i64, px.u64)


def _result_type(given: DType, wanted: DTypeLike | None) -> DType:
    if wanted:
        return type_from(wanted)
    return sum_type(given) if _adds_as_integer(given) else given


def _running_type(given: DType, result: DType) -> DType:
    """The low bits of an integer sum do not depend on the high ones, so 32 bits may do."""
    if _adds_as_integer(given) and _adds_as_integer(result) and result.itemsize <= px.u32.itemsize:
        return px.u32
    return sum_type(result)


@px.op
def cumsum(x: ArrayLike, out: ArrayLike | None = None, *, dtype: DTypeLike | None = None) -> Any:
    """Running sums along the last axis, of `dtype`: by default 64 bits for integers, else `x`'s.

    Narrow floats add in f32. Along a long axis, the last bits of floats may differ between runs.
    """
    call = Call("cumsum", x, out=out)
    (values,) = call.arrays
    call.require(is_real(values.dtype), "the elements must be real numbers", "pass one part")
    call.require(values.ndim, "the array needs an axis", "reshape it")
    result_type = _result_type(values.dtype, dtype)
    can_hold_sums = is_real(result_type) and result_type != px.bool
    call.require(can_hold_sums, f"`dtype` cannot be {result_type}", "use a real one")
    result = call.output(values.shape, result_type, is_contiguous, in_place=True)
    if not values.size:
        return call.finish(result)

    running_type = _running_type(values.dtype, result_type)
    source, target = as_rows(values), as_rows(result)
    if is_cpu(call.device):  # adding in order, f32 would lose more than a GPU's trees do
        _scan_in_order[len(source), 1](
            source, target, px.f64 if running_type == px.f32 else running_type
        )
        return call.finish(result)

    length = values.shape[-1]
    width = min(VECTOR_BYTES // max(values.itemsize, result_type.itemsize), _MAX_WIDTH)
    most_runs = _BYTES_PER_THREAD // running_type.itemsize // width
    runs = min(most_runs, next_power_of_two(ceil_div(length, WARP_SIZE * width)))
    threads = min(_THREADS, WARP_SIZE * ceil_div(length, WARP_SIZE * width * runs))
    tiles = ceil_div(length, threads * width * runs)
    grid = values.size // length * tiles
    status = None
    if tiles > 1:
        status = px.zeros((grid + 1, running_type.itemsize // _PIECE_BYTES), px.u64)
    _scan[grid, threads](source, target, status, running_type, width, runs)
    return call.finish(result)
