"""The kernel of `conv2d` for Hopper."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import pyptx as px
from pyptx import cuda, tile

from ..linalg.hopper import Tiling, load_shared_factor, multiply
from ..linalg.warpgroups import STORE_COLUMNS, STORE_ROWS, THREADS, staging_tiles, store_through
from ..support.indexing import ceil_div, unravel
from ..support.layouts import contiguous
from ..support.types import Index, Shape
from .channels_last import TO_NCHW, TO_NHWC, is_channels_last
from .conv2d_tiles import (
    RUN_CHANNELS,
    STEP_CHANNELS,
    count_steps,
    shared_factors,
    tap_at,
    with_bias,
)
from .windows import ONE_TAP, Pair, Window

_MAX_TMA_STEP = 8
_MAX_TMA_REACH = 256  # elements that a box may span along one axis
_BOX_LENGTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# Rows and columns, and the time that a step takes: small tiles wait for their factors.
_COSTS = {(128, 256): 256, (256, 128): 280, (128, 128): 170, (256, 64): 190, (128, 64): 120}

Box: TypeAlias = tuple[int, int, int]  # how many images, rows and columns


@px.kernel(max_threads=THREADS, min_blocks=1)
def _by_wgmma(
    images: px.Array,
    filters: px.Array,
    bias: px.Array | None,
    results: px.Array,
    count: int,
    window: px.Const[Window],
    tiling: px.Const[Tiling],
    box: px.Const[Box],
) -> None:
    """A resident block computes tile after tile by `wgmma`. A tile's rows are a `box` of pixels.

    So the left factor of a step is that box of the images, shifted by the tap, and one TMA copy
    brings it into shared memory. TMA also takes the stride, and its zeros outside the images are
    the padding. No thread computes an address for a pixel.

    `images` and `results` are (N, H, W, groups, channels), and `filters` (K, R, S, channels).
    """
    groups, group_filters = results.shape[3:]
    staging = staging_tiles(results.dtype, tiling.staging_count)
    # The part of the box that a warp stores at a time.
    across = min(box[2], STORE_ROWS)
    down = min(box[1], STORE_ROWS // across)
    warp_box = STORE_ROWS // (across * down), down, across, 1, STORE_COLUMNS

    def locate(number: int) -> Index:
        """The tile's first image, row and column, its group, and its first filter in that."""
        turn, group, column = unravel(number, (1, groups, ceil_div(group_filters, tiling.columns)))
        boxes = [ceil_div(length, size) for length, size in zip(results.shape, box, strict=False)]
        box_index = unravel(turn * tiling.cluster + px.cluster_rank(), boxes)
        corner = [i * size for i, size in zip(box_index, box, strict=True)]
        return (*corner, group, column * tiling.columns)

    def load(
        left: tile.SharedTile,
        right: tile.SharedTile,
        place: Index,
        step: int,
        barrier: cuda.Mbarrier,
    ) -> None:
        image, top, first_column, group, first_filter = place
        channel, i, j = tap_at(step, window)

        def load_part(part: tile.SharedTile, row: int, column: int, receivers: int) -> None:
            index = group * group_filters + first_filter + column, i, j, channel
            shape = part.shape[1], 1, 1, STEP_CHANNELS
            cuda.tma_load(part.T, filters, index, barrier, receivers, box=shape)

        index = image, window.source(0, top, i), window.source(1, first_column, j), group, channel
        strides = (1, *window.stride, 1, 1)
        cuda.tma_load(left, images, index, barrier, box=(*box, 1, STEP_CHANNELS), step=strides)
        load_shared_factor(right, load_part)

    def finish(sums: tile.Accumulator, place: Index, row: int, column: px.Const[int]) -> None:
        def store(source: tile.SharedTile, first_row: int) -> None:
            shifts = (*unravel(row + first_row, box), 0, column)
            index = tuple([start + shift for start, shift in zip(place, shifts, strict=True)])
            cuda.tma_store(results, index, source, box=warp_box)

        sums = with_bias(sums, bias, place[3] * group_filters + place[4] + column)
        store_through(staging, column // STORE_COLUMNS, sums, store)

    factors = shared_factors(images, tiling.stages, tiling.rows, tiling.columns)
    multiply(tiling, factors, count, count_steps(images.shape[4], window), locate, load, finish)


class _Option(NamedTuple):
    time: int
    boxes: int  # that cover the result
    box: Box
    tiling: Tiling
    turns: int  # the kernel's `count`

    def rank(self) -> tuple[int, int, int, int, Tiling]:
        """The fastest comes first; then the one that wastes least, and then the widest box."""
        _, down, across = self.box
        return self.time, self.boxes, -across, -down, self.tiling


@lru_cache(1024)
def _choose(
    shape: Shape, groups: int, blocks: int, stride: Pair, processors: int
) -> tuple[Tiling, Box, int]:
    """The best tiling and box for a result of `shape`, and the kernel's `count`."""
    batch, filters, height, width = shape
    options = []
    for (rows, columns), cost in _COSTS.items():
        if blocks > 1 and columns != STEP_CHANNELS:
            continue
        for down, across in itertools.product(_BOX_LENGTHS, repeat=2):
            if down * across > rows or max(down * stride[0], across * stride[1]) > _MAX_TMA_REACH:
                continue
            images = rows // (down * across)
            boxes = ceil_div(batch, images) * ceil_div(height, down) * ceil_div(width, across)
            tiling = Tiling(rows, columns, cluster=2 if boxes > 1 else 1, blocks=blocks)
            turns = ceil_div(boxes, tiling.cluster) * groups * ceil_div(filters // groups, columns)
            time = ceil_div(turns * tiling.cluster, processors) * cost
            options.append(_Option(time, boxes, (images, down, across), tiling, turns))
    best = min(options, key=_Option.rank)
    return best.tiling, best.box, best.turns


def can_compute(shape: Shape, window: Window) -> bool:
    """TMA limits the stride, and needs each pixel of the result to start at 16 bytes."""
    return max(window.stride) <= _MAX_TMA_STEP and shape[1] % RUN_CHANNELS == 0


def _by_groups(array: px.Array, groups: int) -> px.Array:
    pixels = array.transpose(TO_NHWC)
    if groups == 1:
        return pixels[:, :, :, None]  # type: ignore[no-any-return]
    return contiguous(pixels).reshape(*pixels.shape[:3], groups, -1)


def launch(
    x: px.Array,
    weight: px.Array,
    bias: px.Array | None,
    y: px.Array,
    window: Window,
    groups: int,
    processors: int,
) -> None:
    # With all the pixels in one row, no box is ragged.
    if window == ONE_TAP and is_channels_last(x) and y.size // y.shape[1] < 1 << 30:
        x, y = (
            array.transpose(TO_NHWC).reshape(1, 1, -1, array.shape[1]).transpose(TO_NCHW)
            for array in (x, y)
        )
    # Narrow groups share a tile, as blocks on its diagonal.
    width = weight.shape[1]
    is_narrow = groups > 1 and width in (16, 32) and x.shape[1] == y.shape[1]
    blocks = int(STEP_CHANNELS // width) if is_narrow and x.shape[1] % STEP_CHANNELS == 0 else 1
    groups //= blocks
    tiling, box, count = _choose(y.shape, groups, blocks, window.stride, processors)
    args = (
        _by_groups(x, groups),
        weight.transpose(TO_NHWC),
        bias,
        _by_groups(y, groups),
        count,
        window,
        tiling,
        box,
    )
    grid = tiling.grid(count, processors)
    _by_wgmma.launch(*args, grid=grid, block=THREADS, cluster=tiling.cluster)
