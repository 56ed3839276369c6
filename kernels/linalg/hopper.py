"""A matrix product on Hopper, for any way of finding its factors.

Blocks stay resident and take tiles in turn. One thread feeds a ring of shared tiles by TMA, and two
warpgroups multiply, each half of the rows. The blocks of a cluster work on tiles above one another,
so each fetches a part of the right factor for all.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import pyptx as px
from pyptx import cuda, tile

THREADS = 384
DEPTH_BYTES = 128
STORE_ROWS, STORE_COLUMNS = 16, 64  # that a warp writes at a time
_RING_BYTES = 192 << 10
_WARPS = 8  # that multiply


class Tiling(NamedTuple):
    rows: int
    columns: int
    cluster: int = 1
    promotes: bool = False  # tensor cores add fp8 products in fewer bits than f32 has

    @property
    def stages(self) -> int:
        return _RING_BYTES // ((self.rows + self.columns) * DEPTH_BYTES)


def factor_tiles(
    stages: px.Const[int], shape: px.Const[Any], dtype: Any, transposed: px.Const[bool]
) -> Any:
    if transposed:
        return tile.shared((stages, *shape[::-1]), dtype).T
    return tile.shared((stages, *shape), dtype)


def load_shared_factor(target: Any, load: Any) -> None:
    """Have `load(part, first column, blocks)` fetch this block's share of the right factor."""
    count, (depth, columns) = px.cluster_dim.x, target.shape
    part = target.part((depth, columns // count), 0, px.cluster_rank())
    load(part, px.cluster_rank() * (columns // count), (1 << count) - 1)


def multiply(
    tiling: px.Const[Tiling],
    factors: Any,
    count: Any,
    steps: Any,
    locate: Any,
    load: Any,
    finish: Any,
) -> None:
    """Compute `count` tiles for each block of a cluster, in `steps` along the depth.

    `locate(number)` gives a place. `load(left, right, place, step, barrier)` fetches the factors,
    and `finish(sums, place, row, column)` takes 64 by 64 of the result.
    """
    px.assume(steps > 0)
    pipe = tile.pipeline(tiling.stages, _WARPS, multicast=True)
    numbers = range(px.cluster_idx.x, count, px.grid_dim.x // px.cluster_dim.x)
    (lefts, rights), group = factors, cuda.warpgroup_id()
    if group == 0:
        cuda.set_max_registers(40)
        if px.warp_id() == 0 and cuda.elect_one():
            for number in px.unroll(numbers, by=1):
                place = locate(number)
                for step in px.unroll(range(steps), by=1):
                    stage, barrier = pipe.acquire(lefts[0].nbytes + rights[0].nbytes)
                    load(lefts[stage], rights[stage], place, step, barrier)
            pipe.drain()
        return
    cuda.set_max_registers(232)
    height = tiling.rows // 2

    def next_factors() -> Any:
        stage = pipe.wait()
        return lefts[stage].part((height, lefts[0].shape[1]), group - 1), rights[stage]

    for number in px.unroll(numbers, by=1):
        place, sums = locate(number), tile.zeros((height, tiling.columns), warps=4)
        (_add_promoted if tiling.promotes else _add)(sums, steps, next_factors, pipe)
        for i in px.unroll(range(height // 64)):
            for j in px.unroll(range(tiling.columns // STORE_COLUMNS)):
                part = sums.part((64, STORE_COLUMNS), i, j)
                finish(part, place, (group - 1) * height + 64 * i, STORE_COLUMNS * j)
    cuda.tma_store_wait()


def _add(sums: Any, steps: Any, next_factors: Any, pipe: Any) -> None:
    for step in px.unroll(range(steps), by=1):
        cuda.wgmma(sums, *next_factors())
        cuda.wgmma_wait(pending=1)  # so the tensor cores never run dry
        if step > 0:
            pipe.release()
    cuda.wgmma_wait(sums)
    pipe.release()


def _add_promoted(sums: Any, steps: Any, next_factors: Any, pipe: Any) -> None:
    """While one warpgroup adds, the other has the tensor cores."""
    rows, columns = sums.shape[0], min(sums.shape[1], 128)
    for _ in px.unroll(range(steps), by=1):
        left, right = next_factors()
        for j in px.unroll(range(sums.shape[1] // columns)):
            part = tile.zeros((rows, columns), warps=4)
            cuda.wgmma(part, left, right.part((right.shape[0], columns), 0, j), add=False)
            cuda.wgmma_wait(part)
            if (j + 1) * columns == sums.shape[1]:
                pipe.release()
            sums.add_part(part, 0, j)


def staging_tiles(dtype: Any, count: px.Const[int]) -> Any:
    """`count` small tiles for each warp that multiplies."""
    return tile.shared((_WARPS * count, STORE_ROWS, STORE_COLUMNS), dtype)


def store_through(staging: Any, turn: px.Const[int], sums: Any, store: Any) -> None:
    """Have `store(tile, first row)` copy this warp's rows of `sums` out, by TMA.

    A warp's tiles take turns, so that it can fill one while another is being read.
    """
    count, warp = len(staging) // _WARPS, px.warp_id() % _WARPS
    mine = staging[warp * count + turn % count]
    cuda.tma_store_wait(pending=count - 1)
    px.sync_warp()
    cuda.stmatrix(mine, sums)
    cuda.fence_async()
    px.sync_warp()
    if cuda.elect_one():
        store(mine, warp % 4 * STORE_ROWS)
