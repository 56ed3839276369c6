"""The kernels of `matmul` for the CPU."""

from __future__ import annotations

import math

import pyptx as px

from ..support.hardware import LANE_DISTANCES, WARP_SIZE
from ..support.indexing import broadcast_index, ceil_div, unravel
from ..support.types import Index, Scalar
from .matmul_tiles import Epilogue, EpilogueArgs, Transposed, tile_corner
from .panels import SIZE, THREADS, fill_from, multiply

_MAX_DOT_ROWS = 8  # with more, it pays to copy `b` into panels
_COLUMNS_AT_ONCE = 4


def _store(
    c: px.Array, index: Index, total: Scalar, epilogue: Epilogue | None, args: EpilogueArgs
) -> None:
    c[index] = total if epilogue is None else epilogue(total, index, *args)


@px.kernel(max_threads=THREADS)
def _by_panels(
    a: px.Array,
    b: px.Array,
    c: px.Array,
    transposed: px.Const[Transposed],
    epilogue: px.Const[Epilogue | None],
    args: EpilogueArgs,
) -> None:
    """A block computes one tile of `c`, from panels of both factors."""
    *outer, top, first = tile_corner(c, px.block_idx.x, SIZE, SIZE)
    batch = tuple(outer)
    a_rows = a[broadcast_index(batch, a.shape[:-2])][top:]
    b_columns = b[broadcast_index(batch, b.shape[:-2])][:, first:]

    def load(left: px.Array, right: px.Array, shape: tuple[int, int], step: int) -> int:
        start = step * SIZE
        depth: int = min(a.shape[-1] - start, SIZE)
        fill_from(left, (shape[0], depth), a_rows[:, start:], transposed[0])
        fill_from(right, (depth, shape[1]), b_columns[start:], transposed[1])
        return depth

    def finish(total: Scalar, row: int, column: int) -> None:
        _store(c, (*batch, top + row, first + column), total, epilogue, args)

    shape = min(c.shape[-2] - top, SIZE), min(c.shape[-1] - first, SIZE)
    multiply(shape, ceil_div(a.shape[-1], SIZE), load, finish)


@px.kernel(max_threads=WARP_SIZE)
def _by_dots(
    a: px.Array, b: px.Array, c: px.Array, epilogue: px.Const[Epilogue | None], args: EpilogueArgs
) -> None:
    """A warp computes 32 elements of a row of `c`. Its lanes walk along a few columns of `b`.

    Each column is adjacent in memory, and is read where it lies. So a product with a single row
    takes no longer than reading `b` does.
    """
    rows, columns = c.shape[-2:]
    *outer, part, row = unravel(px.block_idx.x, (*c.shape[:-2], ceil_div(columns, WARP_SIZE), rows))
    batch, first, lane = tuple(outer), part * WARP_SIZE, px.thread_idx.x
    vector = a[broadcast_index(batch, a.shape[:-2])][row]
    matrix = b[broadcast_index(batch, b.shape[:-2])]
    mine = px.f32(0)
    for start in px.unroll(range(0, WARP_SIZE, _COLUMNS_AT_ONCE), by=1):
        chosen = [min(first + start + j, columns - 1) for j in range(_COLUMNS_AT_ONCE)]
        totals = [px.f32(0)] * _COLUMNS_AT_ONCE
        for k in px.unroll(range(lane, len(vector), WARP_SIZE), by=1):
            factor = px.f32(vector[k])
            for j in px.unroll(range(_COLUMNS_AT_ONCE)):
                totals[j] += factor * px.f32(matrix[k, chosen[j]])
        for j in px.unroll(range(_COLUMNS_AT_ONCE)):
            for distance in LANE_DISTANCES:
                totals[j] += px.warp.shuffle_xor(totals[j], distance)
            mine = totals[j] if lane == start + j else mine
    if first + lane < columns:
        _store(c, (*batch, row, first + lane), mine, epilogue, args)


def _is_transposed(matrix: px.Array) -> bool:
    return matrix.strides[-2] == matrix.itemsize and matrix.strides[-1] != matrix.itemsize


def launch(
    a: px.Array, b: px.Array, c: px.Array, epilogue: Epilogue | None, args: EpilogueArgs
) -> None:
    *batch, m, n = c.shape
    transposed = bool(_is_transposed(a)), bool(_is_transposed(b))
    if transposed[1] and m <= _MAX_DOT_ROWS:
        _by_dots[math.prod(batch) * m * ceil_div(n, WARP_SIZE), WARP_SIZE](a, b, c, epilogue, args)
    else:
        grid = math.prod(batch) * ceil_div(m, SIZE) * ceil_div(n, SIZE)
        _by_panels[grid, THREADS](a, b, c, transposed, epilogue, args)
