"""The kernel of `matmul` for every GPU from sm_80 on, except Hopper."""

from __future__ import annotations

import math
from typing import NamedTuple

import pyptx as px
from pyptx import tile

from ..support.indexing import broadcast_index, ceil_div
from .ampere import SIZE, STAGES, THREADS, multiply
from .factors import DEPTH_BYTES
from .matmul_tiles import (
    Epilogue,
    EpilogueArgs,
    Transposed,
    is_split,
    shared_factors,
    steps_of,
    tile_corner,
    transposed_factors,
    with_epilogue,
)


class Plan(NamedTuple):
    transposed: Transposed
    is_whole: bool  # whether the tiles divide all three lengths


@px.kernel(max_threads=THREADS)
def _by_mma(
    a: px.Array,
    b: px.Array,
    c: px.Array,
    plan: px.Const[Plan],
    epilogue: px.Const[Epilogue | None],
    args: EpilogueArgs,
) -> None:
    """A block computes one tile of `c`, and each of its warps a part of that by `mma.sync`.

    Slabs of both factors arrive in shared memory by `cp.async` while earlier ones are multiplied,
    so each element that is loaded serves a whole row or column of the tile. The sums stay in
    registers, through the epilogue, until they are stored.
    """
    depth, steps = DEPTH_BYTES // a.itemsize, steps_of(a, b, c)
    has_edges = not plan.is_whole
    *outer, top, first_column = tile_corner(c, px.block_idx.x, SIZE, SIZE)
    batch = tuple(outer)
    a_matrix = a[broadcast_index(batch, a.shape[:-2])]
    b_matrix = b[broadcast_index(batch, b.shape[:-2])]

    def load(left: tile.SharedTile, right: tile.SharedTile, step: int) -> None:
        if is_split(a, b, c):
            step += batch[0] * steps
        tile.copy_async(left, a_matrix, (top, step * depth), THREADS, has_edges)
        tile.copy_async(right, b_matrix, (step * depth, first_column), THREADS, has_edges)

    def finish(sums: tile.Accumulator, row: int, column: int) -> None:
        corner = top + row, first_column + column
        sums = with_epilogue(sums, c, (*batch, *corner), plan.is_whole, epilogue, args)
        tile.store(c[batch], corner, sums, has_edges)

    factors = shared_factors(a, b, STAGES, SIZE, SIZE, plan.transposed)
    multiply(factors, steps, load, finish)


def launch(
    a: px.Array, b: px.Array, c: px.Array, epilogue: Epilogue | None, args: EpilogueArgs
) -> None:
    *batch, m, n = c.shape
    step_bytes = DEPTH_BYTES * (c.shape[0] if is_split(a, b, c) else 1)
    is_whole = m % SIZE == 0 and n % SIZE == 0 and a.shape[-1] * a.itemsize % step_bytes == 0
    grid = math.prod(batch) * ceil_div(m, SIZE) * ceil_div(n, SIZE)
    _by_mma[grid, THREADS](a, b, c, Plan(transposed_factors(a, b), is_whole), epilogue, args)
