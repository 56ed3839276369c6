"""The kernel of `matmul` for a few rows, as in decoding. It takes as long as reading `b` does.

A sum may take its terms in any order. So each lane loads adjacent bytes of both factors straight
into `mma`'s registers, wherever the instruction's own layout would have put them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyptx as px
from pyptx import cuda, tile

from ..support.dtypes import HALVES
from ..support.hardware import VECTOR_BYTES, WARP_SIZE
from ..support.indexing import ceil_div
from ..support.layouts import has_vectors
from .matmul_tiles import Epilogue, EpilogueArgs

_MOST_ROWS = 16
_SIDE, _HALF = 16, 8  # of the matrices that `mma` takes; a lane has parts of rows half as far apart
_WORDS = 4  # that a lane loads at once
_CHUNK = 4 * _WORDS  # words of a row that a warp loads at once
_LOADS = 8  # of `b`, that a lane has under way
_MOST_WARPS = 16
_EARLY_BYTES = 8 << 20  # of `b`, asked for while earlier kernels run; the L2 cache must keep them


class Plan(NamedTuple):
    rows: int  # of the result, rounded up to 1, 8 or 16
    columns: int  # of the result, for a block
    warps: int
    dtype: Any


def _add_products(
    sums: tile.Accumulator,
    weights: Sequence[Sequence[px.u32]],
    inputs: Sequence[Sequence[px.u32]],
    dtype: Any,
) -> None:
    """Of one chunk. There are a lane's four words for each 8 columns, and for each 8 rows."""
    left = [
        weights[top + half][k + word]
        for top in range(0, len(weights), 2)
        for k in (0, 2)
        for word in (0, 1)
        for half in (0, 1)
    ]
    right = [own[k + word] for k in (0, 2) for own in (inputs[0], inputs[-1]) for word in (0, 1)]
    columns, rows = sums.shape
    a = tile.Operand((columns, 2 * _CHUNK), dtype, "a", 1, tuple(left))
    cuda.mma(sums, a, tile.Operand((2 * _CHUNK, rows), dtype, "b", 1, tuple(right)))


def _own_sums(x: px.Array, w: px.Array, first: int, plan: Plan) -> tile.Accumulator:
    """A warp's part of the transposed result from column `first` on. Warps take turns along K."""
    (row, place), words = divmod(px.lane_id(), 4), w.shape[1]
    # Beyond either edge, the last is taken again, and those results are dropped.
    of_w = [min(first + row + i, len(w) - 1) for i in range(0, plan.columns, _HALF)]
    of_x = [min(row + i, len(x) - 1) for i in range(0, plan.rows, _HALF)]
    sums, reach = tile.zeros((plan.columns, _HALF * len(of_x))), _LOADS // len(of_w) * _CHUNK

    def take(start: int, is_last: bool) -> None:
        places = [start + k + place * _WORDS for k in range(0, reach, _CHUNK)]
        inside = [min(k, words - _WORDS) if is_last else k for k in places]
        weights = [[cuda.load_once(w, (i, k)) for i in of_w] for k in inside]
        inputs = [[px.load(x, (i, k), _WORDS, aligned=True) for i in of_x] for k in inside]
        for k, left, right in px.unroll(zip(places, weights, inputs, strict=True)):
            mask = px.u32(0 if is_last and k >= words else 0xFFFF_FFFF)
            both = [[[px.u32(y & mask) for y in run] for run in side] for side in (left, right)]
            _add_products(sums, both[0], both[1], plan.dtype)

    start = px.warp_id() * reach
    while start + reach <= words:
        take(start, is_last=False)
        start += plan.warps * reach
    if start < words:
        take(start, is_last=True)
    return sums


@px.kernel(max_threads=_MOST_WARPS * WARP_SIZE, wraparound=False)
def _by_streams(
    x: px.Array,
    w: px.Array,
    c: px.Array,
    early: int,
    plan: px.Const[Plan],
    epilogue: px.Const[Epilogue | None],
    args: EpilogueArgs,
) -> None:
    """`c = x @ w.T`, where both are seen as words. A block takes a few columns.

    While earlier kernels still run, it asks the cache for the first `early` words of each.
    """
    first = px.block_idx.x * plan.columns
    if px.lane_id() == 0:
        for row in range(first + px.warp_id(), min(first + plan.columns, len(w)), plan.warps):
            cuda.prefetch(w, (row, 0), early)
    cuda.wait_for_last_launch()
    cuda.start_next_launch()  # any sooner, and several kernels' weights would crowd the cache
    sums = _own_sums(x, w, first, plan)
    shares = px.shared((plan.warps, plan.rows, plan.columns + 4), px.f32)  # padded, for the banks
    for value, (j, i) in zip(sums.values, sums.positions, strict=True):
        if i < plan.rows:
            shares[px.warp_id(), i, j] = value
    px.sync_threads()
    for number in range(px.thread_idx.x, len(x) * plan.columns, plan.warps * WARP_SIZE):
        i, j = divmod(number, plan.columns)
        if first + j < len(w):
            total, index = sum([shares[k, i, j] for k in range(plan.warps)]), (i, first + j)
            c[index] = total if epilogue is None else epilogue(total, index, *args)


def can_compute(a: px.Array, b: px.Array, processors: int) -> bool:
    """And there are enough columns to occupy a GPU, or too little work for that to matter."""
    if not (a.ndim == b.ndim == 2 and a.dtype in HALVES and a.shape[0] <= _MOST_ROWS):
        return False
    depth, columns = b.shape
    is_readable = has_vectors(a) and has_vectors(b, -2) and depth * 2 % VECTOR_BYTES == 0
    return is_readable and (3 * columns >= processors * _SIDE or depth <= 8192)


def launch(
    a: px.Array,
    b: px.Array,
    c: px.Array,
    epilogue: Epilogue | None,
    args: EpilogueArgs,
    processors: int,
) -> None:
    (m, n), x, w = c.shape, a.view(px.u32), b.T.view(px.u32)
    # Each block reads all of `a`, so wider ones pay if there are enough of them.
    columns = 2 * _SIDE if m > 2 and n >= 2 * _SIDE * (processors - 8) else _SIDE
    blocks, turns = ceil_div(n, columns), w.shape[1] * columns // (_LOADS * _HALF * _CHUNK)
    is_long = blocks <= 2 * processors and turns >= 4 * _MOST_WARPS
    warps = _MOST_WARPS if is_long else 8 if turns >= 8 else 4
    early = min(w.shape[1], _EARLY_BYTES // (4 * columns * min(blocks, 4 * processors)))
    plan = Plan(next(x for x in (1, _HALF, _SIDE) if m <= x), columns, warps, a.dtype)
    _by_streams[blocks, warps * WARP_SIZE](x, w, c, early, plan, epilogue, args)
