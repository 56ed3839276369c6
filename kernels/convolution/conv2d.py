"""Convolution as a matrix product that is never written down.

A row of the left factor is one output pixel. Each step along the depth is 64 channels of one tap of
the filter, so on Hopper it is a shifted box of the images, and TMA's zeros are the padding.
"""

from __future__ import annotations

import itertools
from functools import lru_cache, partial
from typing import Any

import pyptx as px
from pyptx import cuda, tile

from ..linalg import ampere, hopper
from ..linalg.hopper import STORE_COLUMNS, STORE_ROWS, Tiling, factor_tiles
from ..support.arguments import Call, Layout, copy, interned, layout_of, permuted
from ..support.dtypes import FLOATS
from ..support.hardware import capability, multiprocessors
from ..support.indexing import ceil_div, unravel
from .windows import Window, empty_channels_last, is_channels_last, window_for

_DEPTH = 64
_WIDTH = 8  # channels in 16 bytes
_MAX_TMA_STEP, _MAX_TMA_REACH = 8, 256
_MAX_LENGTH = 1 << 30
# Rows and columns, and the time that a step takes: small tiles wait for their factors.
_COSTS = {(128, 256): 256, (256, 128): 280, (128, 128): 170, (256, 64): 190, (128, 64): 120}


def _with_bias(sums: Any, bias: Any, left: int) -> Any:
    if bias is None:
        return sums
    return sums.map(lambda x, _, column: x + px.f32(bias[min(left + column, len(bias) - 1)]))


def _factors(x: Any, stages: px.Const[int], rows: px.Const[int], columns: px.Const[int]) -> Any:
    return (
        factor_tiles(stages, (rows, _DEPTH), x.dtype, False),
        factor_tiles(stages, (_DEPTH, columns), x.dtype, True),
    )


def _tap(step: int, window: px.Const[Window]) -> tuple[int, int, int]:
    chunk, i, j = unravel(step, (1, *window.size))
    return chunk * _DEPTH, i, j


def _steps(x: Any, window: px.Const[Window]) -> int:
    return ceil_div(x.shape[1], _DEPTH) * window.size[0] * window.size[1]


@px.kernel(max_threads=hopper.THREADS, min_blocks=1)
def _by_wgmma(
    x: Any,
    weight: Any,
    bias: Any,
    y: Any,
    count: int,
    window: px.Const[Window],
    tiling: px.Const[Tiling],
    box: px.Const[Any],
) -> None:
    """A tile's rows are a `box` of images, rows and columns of the result."""
    images, filters, results = (array.transpose(0, 2, 3, 1) for array in (x, weight, y))
    staging = hopper.staging_tiles(y.dtype, min(2, tiling.columns // STORE_COLUMNS))
    across = min(box[2], STORE_ROWS)
    down = min(box[1], STORE_ROWS // across)
    warp_box = STORE_ROWS // (across * down), down, across, STORE_COLUMNS

    def locate(number: int) -> Any:
        pixels, column = divmod(number, ceil_div(y.shape[1], tiling.columns))
        counts = [ceil_div(n, size) for n, size in zip(results.shape, box, strict=False)]
        corner = unravel(pixels * tiling.cluster + px.cluster_rank(), counts)
        return (*[i * size for i, size in zip(corner, box, strict=True)], column * tiling.columns)

    def load(left: Any, right: Any, place: Any, step: int, barrier: Any) -> None:
        channel, i, j = _tap(step, window)

        def load_part(part: Any, column: int, receivers: int) -> None:
            index, shape = (place[3] + column, i, j, channel), (part.shape[1], 1, 1, _DEPTH)
            cuda.tma_load(part.T, filters, index, barrier, receivers, box=shape)

        index = place[0], window.source(0, place[1], i), window.source(1, place[2], j), channel
        cuda.tma_load(left, images, index, barrier, box=(*box, _DEPTH), step=(1, *window.stride, 1))
        hopper.load_shared_factor(right, load_part)

    def finish(sums: Any, place: Any, row: int, column: px.Const[int]) -> None:
        def store(source: Any, first: int) -> None:
            shifts = (*unravel(row + first, box), column)
            index = tuple([a + b for a, b in zip(place, shifts, strict=True)])
            cuda.tma_store(results, index, source, box=warp_box)

        sums = _with_bias(sums, bias, place[3] + column)
        hopper.store_through(staging, column // STORE_COLUMNS, sums, store)

    factors = _factors(x, tiling.stages, tiling.rows, tiling.columns)
    hopper.multiply(tiling, factors, count, _steps(x, window), locate, load, finish)


@px.kernel(max_threads=ampere.THREADS, wraparound=False)
def _by_mma(x: Any, weight: Any, bias: Any, y: Any, window: px.Const[Window], shape: Any) -> None:
    """`y` has a row for each pixel of `shape`."""
    images, size, threads = x.transpose(0, 2, 3, 1), ampere.SIZE, ampere.THREADS
    top, first = (n * size for n in divmod(px.block_idx.x, ceil_div(y.shape[1], size)))
    row, run = divmod(px.thread_idx.x, _DEPTH // _WIDTH)
    rows = [row + i for i in range(0, size, threads * _WIDTH // _DEPTH)]
    pixels = [unravel(min(top + row, len(y) - 1), shape) for row in rows]

    def load(left: Any, right: Any, step: int) -> None:
        channel, i, j = _tap(step, window)
        tile.copy_async(right.T, weight[:, :, i, j], (first, channel), threads)
        channel += run * _WIDTH
        for row, (n, down, across) in zip(rows, pixels, strict=True):
            index = n, window.source(0, down, i), window.source(1, across, j), channel
            is_inside = all(0 <= k < end for k, end in zip(index, images.shape, strict=True))
            index, count = (index, x.shape[1] - channel) if is_inside else ((0, 0, 0, 0), 0)
            cuda.cp_async(left, (row, run * _WIDTH), images, index, _WIDTH, count)

    def finish(sums: Any, row: int, column: int) -> None:
        tile.store(y, (top + row, first + column), _with_bias(sums, bias, first + column))

    ampere.multiply(_factors(x, ampere.STAGES, size, size), _steps(x, window), load, finish)


@lru_cache(1024)
def _choose(shape: tuple[int, ...], stride: Any, processors: int) -> tuple[Tiling, Any, int]:
    """The tiling and the box that waste the least, and how many tiles a cluster's block has."""
    (batch, channels, height, width), options = shape, []
    for (rows, columns), cost in _COSTS.items():
        for down, across in itertools.product([1 << n for n in range(9)], repeat=2):
            if (
                down * across <= rows
                and max(down * stride[0], across * stride[1]) <= _MAX_TMA_REACH
            ):
                box = rows // (down * across), down, across
                tiles = ceil_div(batch, box[0]) * ceil_div(height, down) * ceil_div(width, across)
                cluster = 1 + (tiles > 1)
                count = ceil_div(tiles, cluster) * ceil_div(channels, columns)
                time = ceil_div(count * cluster, processors) * cost
                options.append(
                    (time, tiles, -across, -down, Tiling(rows, columns, cluster), box, count)
                )
    tiling, box, count = min(options)[4:]
    return interned(tiling), interned(box), count


def _channels_last(call: Call, array: Any) -> Any:
    """`array`, or a copy padded with zeros, with its channels in runs of 16 bytes."""
    count, channels, height, width = (layout := layout_of(array)).shape
    if layout.has_vectors(1) and channels:
        return array
    padded = ceil_div(max(channels, 1), _WIDTH) * _WIDTH
    result = permuted(call.zeros((count, height, width, padded), layout.dtype), 0, 3, 1, 2)
    copy(result[:, :channels], array)
    return result


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    out: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
) -> Any:
    """The cross-correlation of f16 or bf16 images `(N, C, H, W)` with filters `(K, C, R, S)`.

    It works with the channels last in memory, and returns them so; other layouts cost a copy.
    """
    call = Call("conv2d", x, weight, bias, out=out)
    (x, weight, bias), (images, filters, shifts) = call.arrays, call.layouts
    call.require_type(px.f16, px.bf16)
    call.require(filters.dtype is images.dtype, "the types differ", "convert the filters")
    fits = images.ndim == filters.ndim == 4 and images.shape[1] == filters.shape[1]
    call.require(fits, "the shapes must be (N, C, H, W) and (K, C, R, S)", "there are no groups")
    fits = not shifts or (shifts.shape == filters.shape[:1] and shifts.dtype in FLOATS)
    call.require(fits, "the bias must be a float for each filter", "flatten it")
    call.require(max(images.shape) < _MAX_LENGTH, "an axis is too long", "split it")
    window, lengths = window_for(call, filters.shape[2:], stride, padding, dilation)
    shape, generation = (images.shape[0], filters.shape[0], *lengths), capability(call.device)
    call.require(generation >= 80, "this GPU lacks the instructions", "it needs sm_80")
    by_tma = generation == 90 and max(window.stride) <= _MAX_TMA_STEP and shape[1] % _WIDTH == 0

    def suits(layout: Layout) -> bool:
        return is_channels_last(layout) and layout.is_aligned

    y = call.output(shape, images.dtype, suits, partial(empty_channels_last, call))
    if not layout_of(y).size:
        return call.finish(y)
    x, weight = _channels_last(call, x), _channels_last(call, weight)
    if by_tma:
        tiling, box, count = _choose(
            shape, window.stride, processors := multiprocessors(call.device)
        )
        grid = min(count, processors // tiling.cluster) * tiling.cluster
        args = x, weight, bias, y, count, window, tiling, box
        _by_wgmma.launch(*args, grid=grid, block=hopper.THREADS, cluster=tiling.cluster)
    else:
        rows = permuted(y, 0, 2, 3, 1).reshape(-1, shape[1])
        grid = ceil_div(len(rows), ampere.SIZE) * ceil_div(shape[1], ampere.SIZE)
        _by_mma[grid, ampere.THREADS](x, weight, bias, rows, window, (shape[0], *lengths))
    return call.finish(y)
