"""Copies between tiles and arrays that need nothing newer than Ampere."""

from __future__ import annotations

from typing import Any

from pyptx.lang import memory
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.cuda.cp_async import cp_async
from pyptx.lang.internal import require, space_of
from pyptx.lang.threads import thread_idx
from pyptx.lang.tile.fragments import Accumulator, require_accumulator
from pyptx.lang.tile.shared import CHUNK, SharedTile, require_tile


def _require_matrix(matrix: Any) -> None:
    is_matrix = space_of(matrix) is not None and matrix.ndim == 2
    require(is_matrix, "this needs a 2-D array", "index its other axes first")


def copy_async(
    tile: SharedTile, matrix: Any, corner: Any, threads: Const[int], edge: Const[bool] = True
) -> None:
    """Start filling `tile` from `matrix` at `corner`, by the block's first `threads` along x.

    Rows and `corner` must be aligned to 16 bytes. What lies beyond the matrix becomes zero;
    `edge=False` promises that nothing does. Finish with `cp_async_commit` and `cp_async_wait`.
    """
    require_tile(tile, "the target")
    _require_matrix(matrix)
    if tile._is_transposed:
        tile, matrix, corner = tile.T, matrix.T, corner[::-1]
    width = CHUNK // tile.dtype.itemsize
    across = tile.shape[1] // width
    hint = f"use a multiple of {across}, the number of 16-byte runs in a row"
    require(threads % across == 0, f"{threads} threads cannot share this copy evenly", hint)
    first, column = thread_idx.x // across, thread_idx.x % across * width
    left = corner[1] + column
    for i in unroll(range(0, tile.shape[0], threads // across)):
        if i + threads // across <= tile.shape[0] or first + i < tile.shape[0]:
            top = corner[0] + first + i
            if edge:
                is_inside = top < matrix.shape[0] and left < matrix.shape[1]
                place = (top if is_inside else 0, left if is_inside else 0)
                count = matrix.shape[1] - left if is_inside else 0
                cp_async(tile, (first + i, column), matrix, place, width, count)
            else:
                cp_async(tile, (first + i, column), matrix, (top, left), width)


def store(matrix: Any, corner: Any, accumulator: Accumulator, edge: Const[bool] = True) -> None:
    """Write an accumulator into `matrix` at `corner`, straight from the registers.

    What lies beyond the matrix is dropped; `edge=False` promises that nothing does.
    """
    _require_matrix(matrix)
    require_accumulator(accumulator)
    values, positions = accumulator.values, accumulator.positions
    for i in unroll(range(0, len(values), 2)):
        row, column = corner[0] + positions[i][0], corner[1] + positions[i][1]
        count = None if not edge else matrix.shape[1] - column if row < matrix.shape[0] else 0
        memory.store(matrix, (row, column), values[i : i + 2], count)
