"""What both kernels of `matmul` do with a tile: find it, hold its factors, and run the epilogue."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import pyptx as px
from pyptx import tile

from ..support.indexing import ceil_div, tile_position, unravel
from ..support.layouts import (
    has_vectors,
)
from ..support.types import Index, Scalar
from .factors import DEPTH_BYTES, Factors, factor_tiles

_BAND_ROWS = 2048  # of the result, whose tiles are worked on together

Epilogue: TypeAlias = Callable[..., object]  # `epilogue(sum, index, *args)` gives an element
EpilogueArgs: TypeAlias = tuple[object, ...]
Transposed: TypeAlias = tuple[bool, bool]  # for each factor, whether its columns are adjacent


def transposed_factors(a: px.Array, b: px.Array) -> Transposed:
    """On the host. Unless they have 16 bits, items are always adjacent along the depth."""
    return not has_vectors(a), b.itemsize != 2 or not has_vectors(b)


def shared_factors(
    a: px.Array,
    b: px.Array,
    stages: px.Const[int],
    rows: px.Const[int],
    columns: px.Const[int],
    transposed: px.Const[Transposed],
) -> Factors:
    depth = DEPTH_BYTES // a.itemsize
    lefts = factor_tiles(stages, (rows, depth), a.dtype, transposed[0])
    rights = factor_tiles(stages, (depth, columns), b.dtype, transposed[1])
    return Factors(lefts, rights)


def is_split(a: px.Array, b: px.Array, c: px.Array) -> bool:
    """Whether `c` has an axis that the factors lack, along which its matrices share the depth."""
    return c.ndim > max(a.ndim, b.ndim)


def steps_of(a: px.Array, b: px.Array, c: px.Array) -> int:
    """Along the depth, for a tile. Those past its end read zeros."""
    steps = ceil_div(a.shape[-1], DEPTH_BYTES // a.itemsize)
    return ceil_div(steps, len(c)) if is_split(a, b, c) else steps


def tile_corner(c: px.Array, number: int, rows: px.Const[int], columns: px.Const[int]) -> Index:
    """The index in `c` of the first element of tile `number`."""
    down, across = ceil_div(c.shape[-2], rows), ceil_div(c.shape[-1], columns)
    *batch, within = unravel(number, (*c.shape[:-2], down * across))
    row, column = tile_position(within, down, across, _BAND_ROWS // rows)
    return (*batch, row * rows, column * columns)


def with_epilogue(
    sums: tile.Accumulator,
    c: px.Array,
    corner: Index,
    is_whole: px.Const[bool],
    epilogue: Epilogue | None,
    args: EpilogueArgs,
) -> tile.Accumulator:
    """The elements of `c` from `corner` on. `is_whole` promises that all lie inside it."""
    if epilogue is None:
        return sums
    *batch, top, left = corner

    def apply(value: Scalar, row: int, column: int) -> object:
        row, column = top + row, left + column
        if not is_whole:  # the result is dropped, but the epilogue must not read outside
            row, column = min(row, c.shape[-2] - 1), min(column, c.shape[-1] - 1)
        px.assume(row >= 0 and column >= 0)
        return epilogue(value, (*batch, row, column), *args)

    return sums.map(apply)
