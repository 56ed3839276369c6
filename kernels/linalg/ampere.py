"""A matrix product by `mma.sync`, for any way of finding its factors. A block computes one tile."""

from __future__ import annotations

from collections.abc import Callable

import pyptx as px
from pyptx import cuda, tile

from .factors import Factors, sum_type

THREADS = 256
SIZE = 128  # of a tile, both ways
STAGES = 3  # 96 KiB, which every GPU with these instructions has
_WARP_ROWS, _WARP_COLUMNS = 64, 32
_MMA_DEPTH_BYTES = 32  # of one instruction


def multiply(
    factors: Factors,
    steps: int,
    load: Callable[[tile.SharedTile, tile.SharedTile, int], None],
    finish: Callable[[tile.Accumulator, int, int], None],
) -> None:
    """Compute the block's tile in `steps` along the depth. Each warp has a part in its registers.

    All threads fill a ring of shared tiles by `cp.async`, two steps ahead of the one that they
    multiply. `load(left, right, step)` starts those copies, and `finish(sums, row, column)` takes a
    warp's part of the result.
    """
    lefts, rights = factors
    warp_row, warp_column = divmod(px.warp_id(), SIZE // _WARP_COLUMNS)
    depth = _MMA_DEPTH_BYTES // lefts[0].dtype.itemsize
    px.assume(steps > 0)
    sums = tile.zeros((_WARP_ROWS, _WARP_COLUMNS), dtype=sum_type(lefts[0].dtype))

    def fetch(step: int, stage: int) -> None:
        if step < steps:
            load(lefts[stage], rights[stage], step)
        cuda.cp_async_commit()  # even an empty group, so that the wait below counts steps

    for step in px.unroll(range(STAGES - 1), by=1):
        fetch(step, step)
    stage = 0
    free = STAGES - 1
    for step in px.unroll(range(steps), by=1):
        cuda.cp_async_wait(pending=STAGES - 2)
        px.sync_threads()  # all are now done with the step before
        fetch(step + STAGES - 1, free)
        left, right = lefts[stage], rights[stage]
        free = stage
        stage = stage + 1 if stage < STAGES - 1 else 0
        for k in px.unroll(range(left.shape[1] // depth)):
            a = cuda.ldmatrix(left.part((_WARP_ROWS, depth), warp_row, k), "a")
            b = cuda.ldmatrix(right.part((depth, _WARP_COLUMNS), k, warp_column), "b")
            cuda.mma(sums, a, b)
    finish(sums, warp_row * _WARP_ROWS, warp_column * _WARP_COLUMNS)
