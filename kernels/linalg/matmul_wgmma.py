"""The kernel of `matmul` for Hopper."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import pyptx as px
from pyptx import cuda, tile

from ..support.dtypes import HALVES
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import broadcast_index, ceil_div
from ..support.layouts import (
    has_vectors,
)
from ..support.types import Index, Scalar
from .choices import Choice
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

_ROWS = 128  # of a tile

Place: TypeAlias = tuple[Index, int, int]  # a tile's batch, first row and first column


class Plan(NamedTuple):
    tiling: Tiling
    transposed: Transposed
    is_whole: bool  # whether the tiles divide the result
    stores_by_tma: bool
    is_swapped: bool  # it computes `b.T @ a.T` of the caller's, whose result is `c.T`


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
            corner = step * depth + row, first_column + column
            cuda.tma_load(
                part, b, (*broadcast_index(batch, b.shape[:-2]), *corner), barrier, receivers
            )

        cuda.tma_load(left, a, (*broadcast_index(batch, a.shape[:-2]), top, step * depth), barrier)
        # Half of three panels would be no whole number.
        load_shared_factor(right, load_part, not plan.transposed[1] and tiling.columns % 128 > 0)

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

    multiply(tiling, factors, count, steps, locate, load, finish)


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
    stores_by_tma = c.dtype in HALVES and has_vectors(c)
    stores_by_tma = stores_by_tma and c.shape[-1] * c.itemsize % VECTOR_BYTES == 0
    if choice.is_swapped:
        a, b, c = (x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) for x in (b, a, c))
    *batch, m, n = c.shape
    tiling = Tiling(_ROWS, choice.columns, 2 if choice.is_paired else 1, promotes)
    cluster_rows = tiling.rows * tiling.cluster
    count = math.prod(batch) * ceil_div(m, cluster_rows) * ceil_div(n, tiling.columns)
    is_whole = m % cluster_rows == 0 and n % tiling.columns == 0
    plan = Plan(tiling, transposed_factors(a, b), is_whole, stores_by_tma, choice.is_swapped)
    grid, cluster = tiling.grid(count, processors), tiling.cluster
    _by_wgmma.launch(
        a, b, c, count, plan, epilogue, args, grid=grid, block=THREADS, cluster=cluster
    )
