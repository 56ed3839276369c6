"""Single-precision matrix product, on the ordinary floating-point units.

A block computes one tile of C. It walks along K, multiplying one pair of slabs in shared memory
while the next pair is on its way from global memory. Each thread keeps a small tile of C in
registers, as patches of 4x4, so that every shared-memory read moves 16 bytes without conflicts.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import pyptx as px

from ..support.arguments import Call
from ..support.indexing import ceil_div, tile_position

_LANE_ROWS, _LANE_COLUMNS = 4, 8  # a warp's lanes, as a grid of patches
_GROUP = 8  # rows of tiles that run side by side, to share slabs of B in the L2 cache


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)


_LARGE = Tiling(128, 128, 16, 16, 8)
_SMALL = Tiling(64, 64, 16, 4, 8)


def _places(rows: px.Const[int], columns: px.Const[int], threads: px.Const[int]) -> Any:
    """Where this thread's runs of four elements lie in a slab."""
    row, run = divmod(px.thread_idx.x, columns // 4)
    return [(row + i, 4 * run) for i in range(0, rows, threads * 4 // columns)]


def _fetch(matrix: Any, top: int, left: int, places: Any, is_whole: px.Const[bool]) -> Any:
    def run(row: int, column: int) -> Any:
        count = None if is_whole else matrix.shape[1] - column if row < matrix.shape[0] else 0
        return px.load(matrix, (row, column), width=4, count=count)

    return tuple(run(top + row, left + column) for row, column in places)


def _fragment(slab_row: Any, first: int, count: px.Const[int], lanes: px.Const[int]) -> Any:
    return tuple(
        x for i in range(0, count * lanes, 4 * lanes) for x in px.load(slab_row, first + i)
    )


def _tile_position(c: Any, tiling: px.Const[Tiling]) -> tuple[int, int]:
    down, across = ceil_div(c.shape[0], tiling.rows), ceil_div(c.shape[1], tiling.columns)
    row, column = tile_position(px.block_idx.x, down, across, _GROUP)
    return row * tiling.rows, column * tiling.columns


def _multiply(a: Any, b: Any, c: Any, tiling: px.Const[Tiling], is_whole: px.Const[bool]) -> None:
    rows, columns, depth, height, width = tiling
    a_slabs = px.shared((2, depth, rows + 4), px.f32)  # transposed; the padding spreads its stores
    b_slabs = px.shared((2, depth, columns), px.f32)
    a_places, b_places = (
        _places(rows, depth, tiling.threads),
        _places(depth, columns, tiling.threads),
    )
    top, left = _tile_position(c, tiling)
    warp_row, warp_column = divmod(px.thread_idx.x // 32, columns // (_LANE_COLUMNS * width))
    lane = px.thread_idx.x % 32
    my_row = warp_row * _LANE_ROWS * height + (lane // 16 * 2 + lane % 2) * 4
    my_column = warp_column * _LANE_COLUMNS * width + lane // 2 % 8 * 4

    def fetch(k: int) -> Any:
        return _fetch(a, top, k, a_places, is_whole), _fetch(b, k, left, b_places, is_whole)

    def stash(side: int, runs: Any) -> None:
        for (row, column), run in zip(a_places, runs[0], strict=True):
            for i, value in enumerate(run):
                a_slabs[side, column + i, row] = value
        for place, run in zip(b_places, runs[1], strict=True):
            px.store(b_slabs[side], place, run)
        px.sync_threads()

    def fragments(side: int, k: int) -> Any:
        return (
            _fragment(a_slabs[side, k], my_row, height, _LANE_ROWS),
            _fragment(b_slabs[side, k], my_column, width, _LANE_COLUMNS),
        )

    sums = [[px.f32(0)] * width for _ in range(height)]
    stash(0, fetch(0))
    ahead = fragments(0, 0)
    last = max(a.shape[1] - 1, 0) // depth * depth
    for start in px.unroll(range(0, a.shape[1], depth), by=1):
        side = start // depth % 2
        runs = fetch(min(start + depth, last))  # the last slab twice, rather than a branch
        for k in px.unroll(range(depth)):
            xs, ys = ahead
            if k == depth - 1:
                stash(1 - side, runs)
            ahead = fragments(side, k + 1) if k < depth - 1 else fragments(1 - side, 0)
            for i in px.unroll(range(height)):
                for j in px.unroll(range(width)[:: -1 if i % 2 else 1]):  # reuses an operand
                    sums[i][j] += xs[i] * ys[j]

    for i in px.unroll(range(height)):
        row = top + my_row + i // 4 * 4 * _LANE_ROWS + i % 4
        for j in px.unroll(range(0, width, 4)):
            column = left + my_column + j * _LANE_COLUMNS
            if is_whole or row < c.shape[0]:
                px.store(
                    c, (row, column), sums[i][j : j + 4], None if is_whole else c.shape[1] - column
                )


_KERNELS = {
    _LARGE: px.kernel(_multiply, max_threads=_LARGE.threads, min_blocks=2),
    _SMALL: px.kernel(_multiply, max_threads=_SMALL.threads),
}


def sgemm(a: Any, b: Any, out: Any = None) -> Any:
    """`a @ b` for f32 matrices of any size and strides, with IEEE arithmetic."""
    call = Call("sgemm", a, b, out=out)
    x, y = call.layouts
    call.require(
        x.dtype == y.dtype == px.f32,
        "both matrices must be f32",
        "convert with px.asarray(x, px.f32)",
    )
    fits = x.ndim == y.ndim == 2 and x.shape[1] == y.shape[0]
    call.require(fits, "the shapes must be (M, K) and (K, N)", "transpose one with .T")
    (m, k), n = x.shape, y.shape[1]
    tiling = _LARGE if m * n > 1 << 20 and call.device.kind == "cuda" else _SMALL
    is_whole = k > 0 and m % tiling.rows == n % tiling.columns == k % tiling.depth == 0
    c, grid = call.output((m, n), px.f32), ceil_div(m, tiling.rows) * ceil_div(n, tiling.columns)
    _KERNELS[tiling][grid, tiling.threads](*call.arrays, c, tiling, is_whole)
    return call.finish(c)
