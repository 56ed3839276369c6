"""The kernels of `matmul` and `sgemm` for the CPU."""

from __future__ import annotations

import math

import pyptx as px

from ..support.indexing import broadcast_index, ceil_div, unravel
from ..support.types import Index, Scalar
from .factors import sum_type
from .matmul_tiles import Epilogue, EpilogueArgs, Transposed, tile_corner
from .panels import SIZE, THREADS, fill_from, multiply

_MAX_DOT_ROWS = 8  # with more, it pays to copy `b` into panels
_STREAM_COLUMNS = 4  # that are read one after another; a block follows several such streams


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


def _add_products(totals: list[Scalar], vector: px.Array, columns: list[px.Array], k: int) -> None:
    wide = sum_type(vector.dtype)
    factor = wide(vector[k])
    for j, column in px.unroll(enumerate(columns)):
        totals[j] += factor * wide(column[k])


@px.kernel(max_threads=THREADS)
def _by_dots(
    a: px.Array, b: px.Array, c: px.Array, epilogue: px.Const[Epilogue | None], args: EpilogueArgs
) -> None:
    """A block computes an element of a row of `c` for each thread. They walk along `b` together.

    Each column of `b` is adjacent in memory, and is read where it lies. So a product with a single
    row takes little longer than reading `b` does.
    """
    rows, columns = c.shape[-2:]
    *outer, part, row = unravel(px.block_idx.x, (*c.shape[:-2], ceil_div(columns, THREADS), rows))
    batch, first, me = tuple(outer), part * THREADS, px.thread_idx.x
    vector = a[broadcast_index(batch, a.shape[:-2])][row]
    matrix = b[broadcast_index(batch, b.shape[:-2])]
    wide = sum_type(a.dtype)
    shares = px.shared((THREADS, THREADS), wide)  # for each column, each thread's
    whole = len(vector) // THREADS * THREADS

    for start in px.unroll(range(_STREAM_COLUMNS), by=1):
        places = [start + j for j in range(0, THREADS, _STREAM_COLUMNS)]
        chosen = [matrix[:, min(first + place, columns - 1)] for place in places]
        totals = [wide(0)] * len(places)
        for k in px.unroll(range(0, whole, THREADS), by=1):
            _add_products(totals, vector, chosen, k + me)
        if whole + me < len(vector):
            _add_products(totals, vector, chosen, whole + me)
        for place, total in zip(places, totals, strict=True):
            shares[place, me] = total
    px.sync_threads()
    if first + me < columns:
        total = sum(px.load(shares, (me, 0), THREADS), wide(0))
        _store(c, (*batch, row, first + me), total, epilogue, args)


def _is_transposed(matrix: px.Array) -> bool:
    return matrix.strides[-2] == matrix.itemsize and matrix.strides[-1] != matrix.itemsize


def launch(
    a: px.Array, b: px.Array, c: px.Array, epilogue: Epilogue | None, args: EpilogueArgs
) -> None:
    *batch, m, n = c.shape
    transposed = bool(_is_transposed(a)), bool(_is_transposed(b))
    if (transposed[1] and m <= _MAX_DOT_ROWS) or a.dtype == px.i8:  # panels hold f32
        _by_dots[math.prod(batch) * m * ceil_div(n, THREADS), THREADS](a, b, c, epilogue, args)
    else:
        grid = math.prod(batch) * ceil_div(m, SIZE) * ceil_div(n, SIZE)
        _by_panels[grid, THREADS](a, b, c, transposed, epilogue, args)
