"""A matrix product on Hopper, for any way of finding its factors.

Blocks stay resident and take tiles in turn. One thread feeds a ring of shared tiles by TMA, and two
warpgroups multiply, each half of the rows. The blocks of a cluster work on tiles above one another,
so each fetches a part of the right factor for all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

import pyptx as px
from pyptx import cuda, tile

from .factors import DEPTH_BYTES, Factors, sum_type
from .warpgroups import (
    CONSUMER_WARPS,
    CONSUMERS,
    GROUP_WARPS,
    STORE_COLUMNS,
    WGMMA_ROWS,
    split_roles,
)

Place = TypeVar("Place")  # where a tile lies, in whatever form suits the caller
TilePair: TypeAlias = tuple[tile.SharedTile, tile.SharedTile]

_RING_BYTES = 192 * 1024
_PRODUCER_REGISTERS = 40
_PROMOTED_COLUMNS = 128  # of the partial sums, which need registers beside the full ones
_MAX_STAGING_TILES = 2  # for a warp


class Tiling(NamedTuple):
    rows: int
    columns: int
    cluster: int = 1
    promotes: bool = False  # tensor cores add fp8 products in fewer bits than f32 has
    blocks: int = 1  # with more, the right factor is the diagonal of that many, side by side

    @property
    def stages(self) -> int:
        return _RING_BYTES // ((self.rows + self.columns) * DEPTH_BYTES)

    @property
    def staging_count(self) -> int:
        """How many `staging_tiles` a warp has use for."""
        return min(_MAX_STAGING_TILES, self.columns // STORE_COLUMNS)

    def grid(self, count: int, processors: int) -> int:
        """A cluster for each of `count` turns of work, but no more than can be resident."""
        return min(count, processors // self.cluster) * self.cluster


def load_shared_factor(
    target: tile.SharedTile,
    load: Callable[[tile.SharedTile, int, int, int], None],
    by_depth: px.Const[bool] = False,
) -> None:
    """Have `load(part, row, column, receivers)` fetch this block's share of the right factor."""
    blocks, rank = px.cluster_dim.x, px.cluster_rank()
    depth, columns = target.shape
    shape = (depth // blocks, columns) if by_depth else (depth, columns // blocks)
    i, j = (rank, 0) if by_depth else (0, rank)
    every_block = (1 << blocks) - 1  # a bit for each
    load(target.part(shape, i, j), i * shape[0], j * shape[1], every_block)


def multiply(
    tiling: px.Const[Tiling],
    factors: Factors,
    count: int,
    steps: int,
    locate: Callable[[int], Place],
    load: Callable[[tile.SharedTile, tile.SharedTile, Place, int, cuda.Mbarrier], None],
    finish: Callable[[tile.Accumulator, Place, int, int], None],
    skipped_bytes: Callable[[Place], int] = lambda place: 0,
) -> None:
    """Compute `count` tiles for each block of a cluster, in `steps` along the depth.

    `locate(number)` gives a place. `load(left, right, place, step, barrier)` fetches the factors,
    and `finish(sums, place, row, column)` takes 64 by 64 of the result. `skipped_bytes(place)` are
    those of a step's two tiles that `load` leaves out.
    """
    px.assume(steps > 0)
    pipe = tile.pipeline(tiling.stages, CONSUMER_WARPS, multicast=True)
    numbers = range(px.cluster_idx.x, count, px.grid_dim.x // px.cluster_dim.x)
    lefts, rights = factors
    group = cuda.warpgroup_id()
    height = tiling.rows // CONSUMERS

    def produce() -> None:
        for number in px.unroll(numbers, by=1):
            place = locate(number)
            nbytes = lefts[0].nbytes + rights[0].nbytes - skipped_bytes(place)
            for step in px.unroll(range(steps), by=1):
                stage, barrier = pipe.acquire(nbytes)
                load(lefts[stage], rights[stage], place, step, barrier)
        pipe.drain()

    def next_factors() -> TilePair:
        stage = pipe.wait()
        return lefts[stage].part((height, lefts[0].shape[1]), group - 1), rights[stage]

    def consume() -> None:
        for number in px.unroll(numbers, by=1):
            place = locate(number)
            sums = tile.zeros((height, tiling.columns), GROUP_WARPS, sum_type(lefts[0].dtype))
            if tiling.promotes:
                _add_promoted(sums, steps, next_factors, pipe)
            elif tiling.blocks > 1:
                sums = _diagonal_sums(sums, tiling.blocks, steps, next_factors, pipe)
            else:
                _add(sums, steps, next_factors, pipe)
            for i in px.unroll(range(height // WGMMA_ROWS)):
                for j in px.unroll(range(tiling.columns // STORE_COLUMNS)):
                    part = sums.part((WGMMA_ROWS, STORE_COLUMNS), i, j)
                    finish(part, place, (group - 1) * height + WGMMA_ROWS * i, STORE_COLUMNS * j)

    split_roles(group, produce, consume, _PRODUCER_REGISTERS)


def _add(
    sums: tile.Accumulator, steps: int, next_factors: Callable[[], TilePair], pipe: tile.Pipeline
) -> None:
    """Each step starts before the last has ended, so that the tensor cores never run dry."""
    for step in px.unroll(range(steps), by=1):
        cuda.wgmma(sums, *next_factors())
        cuda.wgmma_wait(pending=1)
        if step > 0:
            pipe.release()  # the stage of the step before
    cuda.wgmma_wait(sums)
    pipe.release()


def _diagonal_sums(
    model: tile.Accumulator,
    count: px.Const[int],
    steps: int,
    next_factors: Callable[[], TilePair],
    pipe: tile.Pipeline,
) -> tile.Accumulator:
    """Each of `count` runs of columns takes only its own run of the depth."""
    rows, side = model.shape[0], model.shape[1] // count
    parts = [tile.zeros((rows, side), warps=GROUP_WARPS) for _ in range(count)]
    for step in px.unroll(range(steps), by=1):
        left, right = next_factors()
        for j in px.unroll(range(count)):
            cuda.wgmma(parts[j], left.part((rows, side), 0, j), right.part((side, side), 0, j))
        cuda.wgmma_wait(pending=count)
        if step > 0:
            pipe.release()
    cuda.wgmma_wait(*parts)
    pipe.release()
    shape, tops = (WGMMA_ROWS, side), range(rows // WGMMA_ROWS)
    return model.like([x for i in tops for part in parts for x in part.part(shape, i, 0).values])


def _add_promoted(
    sums: tile.Accumulator, steps: int, next_factors: Callable[[], TilePair], pipe: tile.Pipeline
) -> None:
    """Each step's product is added to the sums in f32, while the other warpgroup multiplies."""
    rows = sums.shape[0]
    columns = STORE_COLUMNS if sums.shape[1] % _PROMOTED_COLUMNS else _PROMOTED_COLUMNS
    parts = sums.shape[1] // columns
    for _ in px.unroll(range(steps), by=1):
        left, right = next_factors()
        for j in px.unroll(range(parts)):
            part = tile.zeros((rows, columns), warps=GROUP_WARPS)
            cuda.wgmma(part, left, right.part((right.shape[0], columns), 0, j), add=False)
            cuda.wgmma_wait(part)
            if j == parts - 1:
                pipe.release()
            sums.add_part(part, 0, j)
