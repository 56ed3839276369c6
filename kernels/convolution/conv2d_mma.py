"""The kernel of `conv2d` for every GPU from sm_80 on, and for what Hopper's TMA cannot do."""

from __future__ import annotations

import pyptx as px
from pyptx import cuda, tile

from ..linalg.ampere import SIZE, STAGES, THREADS, multiply
from ..support.indexing import ceil_div, unravel
from ..support.types import Shape
from .channels_last import TO_NHWC
from .conv2d_tiles import (
    RUN_CHANNELS,
    STEP_CHANNELS,
    count_steps,
    own_group,
    shared_factors,
    tap_at,
    with_bias,
)
from .windows import Window

_THREADS_PER_ROW = STEP_CHANNELS // RUN_CHANNELS  # that copy a row of the left factor


@px.kernel(max_threads=THREADS, wraparound=False)
def _by_mma(
    x: px.Array,
    weight: px.Array,
    bias: px.Array | None,
    y: px.Array,
    window: px.Const[Window],
    shape: Shape,
) -> None:
    """A block computes one tile of `y`, which has a row for each pixel of `shape`, by `mma.sync`.

    The left factor is gathered straight into shared memory: each thread finds its few pixels once,
    and at each step copies 16 bytes of their channels by `cp.async`. For a tap in the padding it
    copies no bytes, which fills in zeros.
    """
    x, weight, bias, y = own_group(x, weight, bias, y)
    images = x.transpose(*TO_NHWC)
    tile_row, tile_column = divmod(px.block_idx.x, ceil_div(y.shape[1], SIZE))
    top = tile_row * SIZE
    first_filter = tile_column * SIZE
    first_row, run = divmod(px.thread_idx.x, _THREADS_PER_ROW)
    rows = [first_row + i for i in range(0, SIZE, THREADS // _THREADS_PER_ROW)]
    pixels = [unravel(min(top + row, len(y) - 1), shape) for row in rows]

    def load(left: tile.SharedTile, right: tile.SharedTile, step: int) -> None:
        channel, i, j = tap_at(step, window)
        tile.copy_async(right.T, weight[:, :, i, j], (first_filter, channel), THREADS)
        channel += run * RUN_CHANNELS
        for row, (image, down, across) in zip(rows, pixels, strict=True):
            index = image, window.source(0, down, i), window.source(1, across, j), channel
            is_inside = all(0 <= k < end for k, end in zip(index, images.shape, strict=True))
            if is_inside:
                count = x.shape[1] - channel
            else:
                index = 0, 0, 0, 0
                count = 0
            cuda.cp_async(left, (row, run * RUN_CHANNELS), images, index, RUN_CHANNELS, count)

    def finish(sums: tile.Accumulator, row: int, column: int) -> None:
        corner = top + row, first_filter + column
        tile.store(y, corner, with_bias(sums, bias, first_filter + column))

    multiply(shared_factors(x, STAGES, SIZE, SIZE), count_steps(x.shape[1], window), load, finish)


def launch(
    x: px.Array, weight: px.Array, bias: px.Array | None, y: px.Array, window: Window, groups: int
) -> None:
    batch, filters, height, width = y.shape
    rows = y.transpose(TO_NHWC).reshape(-1, filters)
    grid = ceil_div(len(rows), SIZE) * ceil_div(filters // groups, SIZE), groups
    _by_mma[grid, THREADS](x, weight, bias, rows, window, (batch, height, width))
