"""Single-precision matrix product, on the ordinary floating-point units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import pyptx as px

from ..support.arguments import Call
from ..support.hardware import WARP_SIZE, is_cpu, multiprocessors
from ..support.indexing import ceil_div, tile_position
from ..support.types import ArrayLike, Run, Scalar
from . import matmul_cpu
from .splitting import add_shares, even_shares

_RUN = 4  # f32 in 16 bytes; also the side of a patch
_LANE_ROWS, _LANE_COLUMNS = 4, 8  # a warp's lanes, as a grid of patches
_BAND = 8  # rows of tiles that run side by side, to share slabs of B in the L2 cache
_MAX_SMALL_RESULT = 1 << 20  # elements; up to here, large tiles would be too few to fill a GPU
_BLOCKS_FOR_PROCESSOR, _LEAST_STEPS = 4, 16  # when blocks share the depth

Places: TypeAlias = Sequence[tuple[int, int]]
SlabRuns: TypeAlias = tuple[
    Sequence[Run], Sequence[Run]
]  # a thread's share of a slab of A and of B
Fragments: TypeAlias = tuple[Run, Run]  # its part of a column of A, and of a row of B


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)


_LARGE = Tiling(rows=128, columns=128, depth=16, thread_rows=16, thread_columns=8)
_SMALL = Tiling(rows=64, columns=64, depth=16, thread_rows=4, thread_columns=8)


def _places(rows: px.Const[int], columns: px.Const[int], threads: px.Const[int]) -> Places:
    """Where the runs that this thread copies lie in a slab."""
    row, run = divmod(px.thread_idx.x, columns // _RUN)
    return [(row + i, _RUN * run) for i in range(0, rows, threads * _RUN // columns)]


def _fetch(
    matrix: px.Array, top: int, left: int, places: Places, is_whole: px.Const[bool]
) -> Sequence[Run]:
    """This thread's runs of the slab at `top` and `left`, with zeros outside the matrix."""
    runs = []
    for down, across in places:
        row, column = top + down, left + across
        count = None
        if not is_whole:
            count = matrix.shape[1] - column if row < matrix.shape[0] else 0
        runs.append(px.load(matrix, (row, column), _RUN, count))
    return tuple(runs)


def _fragment(slab_row: px.Array, first: int, count: px.Const[int], lanes: px.Const[int]) -> Run:
    """`count` elements, in runs that take turns with those of `lanes` lanes."""
    runs = [px.load(slab_row, first + i, _RUN) for i in range(0, count * lanes, _RUN * lanes)]
    return tuple([value for run in runs for value in run])


def _tile_corner(c: px.Array, tiling: px.Const[Tiling]) -> tuple[int, int]:
    down, across = ceil_div(c.shape[0], tiling.rows), ceil_div(c.shape[1], tiling.columns)
    row, column = tile_position(px.block_idx.x, down, across, _BAND)
    return row * tiling.rows, column * tiling.columns


def _first_patch(tiling: px.Const[Tiling]) -> tuple[int, int]:
    """The row and the column in the tile at which this thread's first patch lies."""
    _, columns, _, height, width = tiling
    warps_across = columns // (_LANE_COLUMNS * width)
    warp_row, warp_column = divmod(px.thread_idx.x // WARP_SIZE, warps_across)
    lane = px.thread_idx.x % WARP_SIZE
    # Each half of the warp zigzags along two rows of patches, so that neighbours share their reads.
    row = warp_row * _LANE_ROWS * height
    row += (lane // (2 * _LANE_COLUMNS) * 2 + lane % 2) * _RUN
    column = warp_column * _LANE_COLUMNS * width
    column += lane // 2 % _LANE_COLUMNS * _RUN
    return row, column


def _multiply(
    a: px.Array, b: px.Array, c: px.Array, tiling: px.Const[Tiling], is_whole: px.Const[bool]
) -> None:
    """A block computes one tile of C. Each thread keeps a small tile of that in registers.

    The block walks along K, multiplying one pair of slabs in shared memory while the next pair is
    on its way from global memory. A thread's tile is made of patches of 4 by 4, so that every read
    of shared memory moves 16 bytes without conflicts. Those reads too are made one step ahead.
    """
    rows, columns, depth, height, width = tiling
    # A's slabs are transposed, and the padding spreads their stores over the banks.
    a_slabs = px.shared((2, depth, rows + _RUN), px.f32)
    b_slabs = px.shared((2, depth, columns), px.f32)
    a_places = _places(rows, depth, tiling.threads)
    b_places = _places(depth, columns, tiling.threads)
    top, left = _tile_corner(c, tiling)
    my_row, my_column = _first_patch(tiling)

    def fetch(k: int) -> SlabRuns:
        return _fetch(a, top, k, a_places, is_whole), _fetch(b, k, left, b_places, is_whole)

    def stash(side: int, runs: SlabRuns) -> None:
        a_runs, b_runs = runs
        for (row, column), run in zip(a_places, a_runs, strict=True):
            for i, value in enumerate(run):
                a_slabs[side, column + i, row] = value
        for place, run in zip(b_places, b_runs, strict=True):
            px.store(b_slabs[side], place, run)
        px.sync_threads()

    def fragments(side: int, k: int) -> Fragments:
        return (
            _fragment(a_slabs[side, k], my_row, height, _LANE_ROWS),
            _fragment(b_slabs[side, k], my_column, width, _LANE_COLUMNS),
        )

    zero: Scalar = px.f32(0)
    sums = [[zero] * width for _ in range(height)]
    stash(0, fetch(0))
    ahead = fragments(0, 0)
    last_start = max(a.shape[1] - 1, 0) // depth * depth
    for start in px.unroll(range(0, a.shape[1], depth), by=1):
        side = start // depth % 2
        runs = fetch(min(start + depth, last_start))  # the last slab twice, rather than a branch
        for k in px.unroll(range(depth)):
            a_values, b_values = ahead
            if k < depth - 1:
                ahead = fragments(side, k + 1)
            else:
                stash(1 - side, runs)
                ahead = fragments(1 - side, 0)
            for i in px.unroll(range(height)):
                # Every other row goes backwards, and so starts with the operand that was just used.
                order = range(width)[::-1] if i % 2 else range(width)
                for j in px.unroll(order):
                    sums[i][j] += a_values[i] * b_values[j]

    for i in px.unroll(range(height)):
        row = top + my_row + i // _RUN * _RUN * _LANE_ROWS + i % _RUN
        for j in px.unroll(range(0, width, _RUN)):
            column = left + my_column + j * _LANE_COLUMNS
            if is_whole or row < c.shape[0]:
                count = None if is_whole else c.shape[1] - column
                px.store(c, (row, column), sums[i][j : j + _RUN], count)


@px.kernel(max_threads=_SMALL.threads)
def _multiply_share(
    a: px.Array, b: px.Array, sums: px.Array, steps: int, is_whole: px.Const[bool]
) -> None:
    share, length = px.block_idx.y, steps * _SMALL.depth
    part = slice(share * length, (share + 1) * length)
    _multiply(a[:, part], b[part], sums[share], _SMALL, is_whole)


_KERNELS = {
    _LARGE: px.kernel(_multiply, max_threads=_LARGE.threads, min_blocks=2),
    _SMALL: px.kernel(_multiply, max_threads=_SMALL.threads),
}


@px.op
def sgemm(a: ArrayLike, b: ArrayLike, out: ArrayLike | None = None) -> Any:
    """`a @ b` for f32 matrices of any size and strides, with IEEE arithmetic."""
    call = Call("sgemm", a, b, out=out)
    left, right = call.arrays
    is_typed = left.dtype == right.dtype == px.f32
    call.require(is_typed, "both matrices must be f32", "convert with px.asarray(x, px.f32)")
    fits = left.ndim == right.ndim == 2 and left.shape[1] == right.shape[0]
    call.require(fits, "the shapes must be (M, K) and (K, N)", "transpose one with .T")
    m, k = left.shape
    n = right.shape[1]
    result = call.output((m, n), px.f32)
    if is_cpu(call.device):
        matmul_cpu.launch(left, right, result, None, ())
        return call.finish(result)

    tiling = _LARGE if m * n > _MAX_SMALL_RESULT and call.device.kind == "cuda" else _SMALL
    is_whole = k > 0 and m % tiling.rows == 0 and n % tiling.columns == 0 and k % tiling.depth == 0
    grid = ceil_div(m, tiling.rows) * ceil_div(n, tiling.columns)
    steps, processors = ceil_div(k, tiling.depth), multiprocessors(call.device)
    shares = 1
    if tiling == _SMALL and 0 < grid <= processors and steps:
        shares = even_shares(steps, _BLOCKS_FOR_PROCESSOR * processors // grid, _LEAST_STEPS)
    if shares == 1:
        _KERNELS[tiling][grid, tiling.threads](*call.arrays, result, tiling, is_whole)
    else:
        sums, each = px.empty((shares, m, n), px.f32), ceil_div(steps, shares)
        _multiply_share[(grid, shares), tiling.threads](*call.arrays, sums, each, is_whole)
        add_shares(sums, result)
    return call.finish(result)


@sgemm.backward
def _(dy: px.Array, y: px.Array, a: px.Array, b: px.Array, out: Any) -> Any:
    return sgemm(dy, b.T), sgemm(a.T, dy), None
