"""Copies between tiles and arrays that need nothing newer than Ampere."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyptx.lang import memory
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.cp_async import cp_async
from pyptx.lang.internal import require, space_of
from pyptx.lang.threads import thread_idx
from pyptx.lang.tile.fragments import BLOCK_COLUMNS, Accumulator, require_accumulator, row_places
from pyptx.lang.tile.shared import CHUNK, SharedTile, require_tile
from pyptx.lang.tile.values import Index, Tile, store_tile

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pyptx import Array


def _require_matrix(matrix: Array) -> None:
    is_matrix = space_of(matrix) is not None and matrix.ndim == 2
    require(is_matrix, "this needs a 2-D array", "index its other axes first")


def copy_async(
    tile: SharedTile,
    matrix: Array,
    corner: tuple[int, int],
    threads: Const[int],
    edge: Const[bool] = True,
) -> None:
    """Start filling `tile` from `matrix` at `corner`, by the block's first `threads` along x.

    Rows and `corner` must be aligned to 16 bytes. What lies outside the matrix becomes zero;
    `edge=False` promises that nothing does. Finish with `cp_async_commit` and `cp_async_wait`.
    """
    require_tile(tile, "the target")
    _require_matrix(matrix)
    if tile._is_transposed:  # the runs lie along the rows as they are stored
        tile, matrix, corner = tile.T, matrix.T, corner[::-1]
    width = CHUNK // tile.dtype.itemsize
    runs_in_row = tile.shape[1] // width
    hint = f"use a multiple of {runs_in_row}, the number of 16-byte runs in a row"
    require(threads % runs_in_row == 0, f"{threads} threads cannot share this copy evenly", hint)

    # A thread copies the same run of every few rows.
    rows = tile.shape[0]
    rows_at_once = threads // runs_in_row
    first_row = thread_idx.x // runs_in_row
    column = thread_idx.x % runs_in_row * width
    first_top = int(corner[0]) + first_row
    left = int(corner[1]) + column
    is_within_row = 0 <= left < matrix.shape[1]
    for i in unroll(range(0, rows, rows_at_once)):
        if i + rows_at_once <= rows or first_row + i < rows:  # only the last turn needs a test
            top = first_top + i
            if edge:
                is_inside = 0 <= top < matrix.shape[0] and is_within_row
                place = (top if is_inside else 0, left if is_inside else 0)
                count = matrix.shape[1] - left if is_inside else 0
                cp_async(tile, (first_row + i, column), matrix, place, width, count)
            else:
                cp_async(tile, (first_row + i, column), matrix, (top, left), width)


def store(
    matrix: Array | SharedTile,
    corner: Index,
    accumulator: Accumulator | Tile | NDArray[Any],
    edge: Const[bool] = True,
) -> None:
    """Write a tile or an accumulator into an array, from `corner` on.

    What lies outside the array is dropped. For an accumulator, `edge=False` promises that nothing
    does.
    """
    if isinstance(accumulator, Tile):
        store_tile(matrix, corner, accumulator)
    else:
        _store_accumulator(matrix, corner, accumulator, edge)


def _store_accumulator(matrix: Any, corner: Any, accumulator: Any, edge: Const[bool]) -> None:
    _require_matrix(matrix)
    require_accumulator(accumulator)
    values = accumulator.values
    height, width = matrix.shape
    # In each of its rows, a thread has a pair of elements at each of these columns.
    left = int(corner[1]) + accumulator._origin()[1]
    columns = [left + j for j in range(0, accumulator.shape[1], BLOCK_COLUMNS)]
    counts: list[int | None] = [None] * len(columns)
    if edge:
        counts = [width - column if column >= 0 else 0 for column in columns]
    places_by_row = row_places(accumulator.shape, accumulator.warps)
    for i, places in zip(accumulator.rows, places_by_row, strict=True):
        row = int(corner[0]) + i
        if not edge or 0 <= row < height:
            for column, count, k in zip(columns, counts, places, strict=True):
                memory.store(matrix, (row, column), values[k : k + 2], count)
            if edge and left < 0 and width > 0:
                pair, gap = divmod(-1 - left, BLOCK_COLUMNS)
                if gap == 0 and pair < len(places):  # the left edge cuts this pair in two
                    seconds = [values[k + 1] for k in places]
                    matrix[row, 0] = seconds[pair]
