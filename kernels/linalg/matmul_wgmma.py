"""The kernel of `matmul` for Hopper."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import pyptx as px
from pyptx import cuda, tile

from ..support import layouts
from ..support.dtypes import HALVES
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import broadcast_index, ceil_div
from ..support.types import Index, Scalar
from .choices import TILE_ROWS, Choice
from .factors import DEPTH_BYTES
from .hopper import Tiling, load_shared_factor, multiply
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
from .warpgroups import STORE_COLUMNS, THREADS, staging_tiles, store_through

_STRIP = 16  # rows that are copied at a time, at an edge

Place: TypeAlias = tuple[Index, int, int]  # a tile's batch, first row and first column


class Plan(NamedTuple):
    tiling: Tiling
    transposed: Transposed
    is_whole: bool  # whether the tiles divide the result
    has_strips: tuple[bool, bool]  # for each factor: it has an edge, and its depth is adjacent
    stores_by_tma: bool
    is_swapped: bool  # it computes `b.T @ a.T` of the caller's, whose result is `c.T`


def _count_strips(rows: int, rest: int) -> int:
    return ceil_div(min(max(rest, 0), rows), _STRIP)


def _copy_rows(
    target: tile.SharedTile,
    rest: int,
    has_strips: px.Const[bool],
    copy: Callable[[tile.SharedTile, int], None],
) -> None:
    """By `copy(part, first row)`, where the array has `rest` rows left.

    TMA takes several times as long over a row outside it, and their results are dropped anyway.
    """
    rows, depth = target.shape
    if not has_strips or rest > rows - _STRIP:
        copy(target, 0)
        return
    for number in px.unroll(range(_count_strips(rows, rest)), by=1):
        copy(target.part((_STRIP, depth), number), number * _STRIP)


@px.kernel(max_threads=THREADS, min_blocks=1)
def _by_wgmma(
    a: px.Array,
    b: px.Array,
    c: px.Array,
    count: int,
    plan: px.Const[Plan],
    epilogue: px.Const[Epilogue | None],
    args: EpilogueArgs,
) -> None:
    """A resident block computes tile after tile of `c`, of which each cluster has `count` in all.

    One thread has TMA fill a ring of shared tiles, from which two warpgroups multiply by `wgmma`.
    While they run the epilogue on their registers, the next tile's factors are already arriving.
    Results of 16 bits leave through shared memory by TMA too, so that no warp waits for a store.
    """
    tiling = plan.tiling
    depth, steps = DEPTH_BYTES // a.itemsize, steps_of(a, b, c)
    factors = shared_factors(a, b, tiling.stages, tiling.rows, tiling.columns, plan.transposed)
    if plan.stores_by_tma:
        staging = staging_tiles(c.dtype, tiling.staging_count, transposed=plan.is_swapped)

    def locate(number: int) -> Place:
        *batch, top, left = tile_corner(c, number, tiling.rows * tiling.cluster, tiling.columns)
        return tuple(batch), top + px.cluster_rank() * tiling.rows, left

    def load(
        left: tile.SharedTile,
        right: tile.SharedTile,
        place: Place,
        step: int,
        barrier: cuda.Mbarrier,
    ) -> None:
        batch, top, first_column = place
        if is_split(a, b, c):
            step += batch[0] * steps

        def load_part(part: tile.SharedTile, row: int, column: int, receivers: int) -> None:
            def copy(strip: tile.SharedTile, first: int) -> None:
                corner = step * depth + row, first_column + column + first
                index = *broadcast_index(batch, b.shape[:-2]), *corner
                cuda.tma_load(strip.T, b, index, barrier, receivers)

            _copy_rows(part.T, b.shape[-1] - first_column - column, plan.has_strips[1], copy)

        def copy_left(strip: tile.SharedTile, first: int) -> None:
            index = *broadcast_index(batch, a.shape[:-2]), top + first, step * depth
            cuda.tma_load(strip, a, index, barrier)

        _copy_rows(left, a.shape[-2] - top, plan.has_strips[0], copy_left)
        # Half of three panels would be no whole number.
        load_shared_factor(right, load_part, not plan.transposed[1] and tiling.columns % 128 > 0)

    def skipped_bytes(place: Place) -> int:
        rests = a.shape[-2] - place[1], b.shape[-1] - place[2]
        sides = zip((tiling.rows, tiling.columns), rests, plan.has_strips, strict=True)
        skipped = [
            side - _STRIP * _count_strips(side, rest) if has else 0 for side, rest, has in sides
        ]
        return sum(skipped) * DEPTH_BYTES

    def swapped_epilogue(total: Scalar, index: Index, *args: object) -> object:
        assert epilogue is not None
        return epilogue(total, (*index[:-2], index[-1], index[-2]), *args)

    def finish(sums: tile.Accumulator, place: Place, row: int, column: px.Const[int]) -> None:
        batch, top, left = place
        top += row
        left += column
        own = swapped_epilogue if plan.is_swapped and epilogue is not None else epilogue
        sums = with_epilogue(sums, c, (*batch, top, left), plan.is_whole, own, args)

        def store(source: tile.SharedTile, first_row: int) -> None:
            cuda.tma_store(c, (*batch, top + first_row, left), source)

        if plan.stores_by_tma:
            store_through(staging, column // STORE_COLUMNS, sums, store)
        else:
            tile.store(c[batch], (top, left), sums, edge=not plan.is_whole)

    multiply(tiling, factors, count, steps, locate, load, finish, skipped_bytes)


def launch(
    a: px.Array,
    b: px.Array,
    c: px.Array,
    epilogue: Epilogue | None,
    args: EpilogueArgs,
    processors: int,
    choice: Choice,
    promotes: bool,
) -> None:
    stores_by_tma = c.dtype in HALVES and layouts.has_vectors(c)
    stores_by_tma = stores_by_tma and c.shape[-1] * c.itemsize % VECTOR_BYTES == 0
    if choice.is_swapped:
        a, b, c = (layouts.transposed(x) for x in (b, a, c))
    *batch, m, n = c.shape
    tiling = Tiling(TILE_ROWS, choice.columns, 2 if choice.is_paired else 1, promotes)
    cluster_rows = tiling.rows * tiling.cluster
    count = math.prod(batch) * ceil_div(m, cluster_rows) * ceil_div(n, tiling.columns)
    is_whole = m % cluster_rows == 0 and n % tiling.columns == 0
    transposed = transposed_factors(a, b)
    has_strips = not (is_whole or transposed[0]), transposed[1] and not is_whole
    plan = Plan(tiling, transposed, is_whole, has_strips, stores_by_tma, choice.is_swapped)
    grid, cluster = tiling.grid(count, processors), tiling.cluster
    _by_wgmma.launch(
        a, b, c, count, plan, epilogue, args, grid=grid, block=THREADS, cluster=cluster
    )
