"""Matrix products for the CPU, where a block is one core and its threads are a vector's lanes.

Both factors are first copied into shared memory as f32, a panel at a time, so that the innermost
loop only reads from the cache and multiplies.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import pyptx as px

from ..support.indexing import ceil_div
from ..support.types import Scalar

THREADS = 16
SIZE = 128  # of a panel, both ways
_PATCH_ROWS, _PATCH_COLUMNS = 8, 2 * THREADS  # whose sums stay in registers

Element: TypeAlias = Callable[[int, int], Scalar | float]  # of a matrix, by row and column


def panel(rows: px.Const[int] = SIZE, columns: px.Const[int] = SIZE) -> px.Array:
    """The padding spreads a column over the sets of the cache."""
    padded: px.Array = px.shared((rows, columns + THREADS), px.f32)
    return padded


def whole_patches(rows: int, columns: int) -> tuple[int, int]:
    """How much of a result `add_product` works on. The factors must be filled that far."""
    down, across = ceil_div(rows, _PATCH_ROWS), ceil_div(columns, _PATCH_COLUMNS)
    return down * _PATCH_ROWS, across * _PATCH_COLUMNS


def fill(target: px.Array, shape: tuple[int, int], element: Element) -> None:
    for row in px.unroll(range(shape[0]), by=1):
        for column in px.unroll(range(px.thread_idx.x, shape[1], THREADS), by=1):
            target[row, column] = element(row, column)


def fill_from(
    target: px.Array, shape: tuple[int, int], source: px.Array, by_columns: px.Const[bool] = False
) -> None:
    """What lies beyond `source` becomes zero. Read it `by_columns` if those are adjacent.

    It then goes through shared memory in squares, which `target` must have room for.
    """

    def element(row: int, column: int) -> Scalar | float:
        is_inside = row < source.shape[0] and column < source.shape[1]
        return px.f32(source[row, column]) if is_inside else 0.0

    if not by_columns:
        fill(target, shape, element)
        return
    square, me = px.shared((THREADS, THREADS), px.f32), px.thread_idx.x
    for left in px.unroll(range(0, shape[1], THREADS), by=1):
        for top in px.unroll(range(0, shape[0], THREADS), by=1):
            for j in px.unroll(range(THREADS), by=1):
                square[j, me] = element(top + me, left + j)
            px.sync_threads()
            for i, value in px.unroll(enumerate(px.load(square, (me, 0), THREADS))):
                target[top + i, left + me] = value
            px.sync_threads()


def add_product(
    sums: px.Array, left: px.Array, right: px.Array, shape: tuple[int, int], depth: int
) -> None:
    """`sums += left @ right`. A thread touches only its own columns of `sums` and of `right`."""
    for first in px.unroll(range(0, shape[1], _PATCH_COLUMNS), by=1):
        columns = [first + px.thread_idx.x + j for j in range(0, _PATCH_COLUMNS, THREADS)]
        for top in px.unroll(range(0, shape[0], _PATCH_ROWS), by=1):
            patch = [[sums[top + i, j] for j in columns] for i in range(_PATCH_ROWS)]
            for k in px.unroll(range(depth), by=1):
                values = [right[k, j] for j in columns]
                for i in px.unroll(range(_PATCH_ROWS)):
                    factor = left[top + i, k]
                    patch[i] = [x + factor * y for x, y in zip(patch[i], values, strict=True)]
            for i in px.unroll(range(_PATCH_ROWS)):
                for j, total in zip(columns, patch[i], strict=True):
                    sums[top + i, j] = total


def multiply(
    shape: tuple[int, int],
    steps: int,
    load: Callable[[px.Array, px.Array, tuple[int, int], int], int],
    finish: Callable[[Scalar, int, int], None],
) -> None:
    """Compute the block's part of a product, which has `shape`, in `steps` along the depth.

    `load(left, right, shape, step)` fills both panels, for a result of that shape, and returns
    their depth. `finish(sum, row, column)` takes each element.
    """
    left, right, sums = panel(), panel(), panel()
    padded = whole_patches(*shape)
    fill(sums, padded, lambda row, column: 0.0)
    for step in px.unroll(range(steps), by=1):
        depth = load(left, right, padded, step)
        px.sync_threads()
        add_product(sums, left, right, padded, depth)
        px.sync_threads()
    for row in px.unroll(range(shape[0]), by=1):
        for column in px.unroll(range(px.thread_idx.x, shape[1], THREADS), by=1):
            finish(sums[row, column], row, column)
