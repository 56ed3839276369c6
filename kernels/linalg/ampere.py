"""A matrix product by `mma.sync`, for any way of finding its factors. A block computes one tile."""

from __future__ import annotations

from typing import Any

import pyptx as px
from pyptx import cuda, tile

THREADS = 256
SIZE = 128  # of a tile, both ways
STAGES = 3  # 96 KiB, which every GPU with these instructions has
_WARP_ROWS, _WARP_COLUMNS = 64, 32


def multiply(factors: Any, steps: Any, load: Any, finish: Any) -> None:
    """`load(left, right, step)` starts fetching, and `finish(sums, row, column)` takes a part."""
    (lefts, rights), (i, j) = factors, divmod(px.warp_id(), SIZE // _WARP_COLUMNS)
    depth = 32 // lefts[0].dtype.itemsize
    px.assume(steps > 0)
    sums = tile.zeros((_WARP_ROWS, _WARP_COLUMNS))

    def fetch(step: int, stage: Any) -> None:
        if step < steps:
            load(lefts[stage], rights[stage], step)
        cuda.cp_async_commit()

    for step in px.unroll(range(STAGES - 1), by=1):
        fetch(step, step)
    stage, free = 0, STAGES - 1
    for step in px.unroll(range(steps), by=1):
        cuda.cp_async_wait(pending=STAGES - 2)
        px.sync_threads()  # all are now done with the step before
        fetch(step + STAGES - 1, free)
        left, right = lefts[stage], rights[stage]
        stage, free = stage + 1 if stage < STAGES - 1 else 0, stage
        for k in px.unroll(range(left.shape[1] // depth)):
            a = cuda.ldmatrix(left.part((_WARP_ROWS, depth), i, k), "a")
            b = cuda.ldmatrix(right.part((depth, _WARP_COLUMNS), k, j), "b")
            cuda.mma(sums, a, b)
    finish(sums, i * _WARP_ROWS, j * _WARP_COLUMNS)
