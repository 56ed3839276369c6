"""The largest element, or the mean, of each window of an image."""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np

import pyptx as px

from ..support.arguments import Call
from ..support.dtypes import FLOATS, compute_type
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import ceil_div, unravel
from ..support.types import ArrayLike, Op
from .channels_last import TO_NHWC, empty_channels_last, is_channels_last
from .windows import Setting, Window, window_for

_THREADS = 256
_MAX_UNROLLED_TAPS = 9
_TAPS_AT_A_TIME = 4  # in a larger window
_LARGER = cast(Op, np.maximum)  # which keeps a NaN


@px.kernel(max_threads=_THREADS, wraparound=False)
def _pool(
    x: px.Array,
    y: px.Array,
    window: px.Const[Window],
    is_max: px.Const[bool],
    width: px.Const[int | None],
) -> None:
    """A thread makes one pixel's `width` adjacent channels; or with None, one element.

    Threads are numbered in the order of memory, so a warp's accesses lie side by side, and windows
    that overlap meet in the cache. A tap in the padding reads the image's nearest pixel instead, so
    that no load is behind a branch.
    """
    batch, channels, rows, columns = y.shape
    count = width or 1
    if px.global_idx.x >= y.size // count:
        return
    if width is None:
        image, run, i, j = unravel(px.global_idx.x, y.shape)
    else:
        image, i, j, run = unravel(px.global_idx.x, (batch, rows, columns, channels // width))
    source = x.transpose(*TO_NHWC)
    dtype = compute_type(x.dtype)
    taps = window.size[0] * window.size[1]
    totals = [dtype(-math.inf if is_max else 0)] * count
    for tap in px.unroll(range(taps), by=None if taps <= _MAX_UNROLLED_TAPS else _TAPS_AT_A_TIME):
        row = window.source(0, i, tap // window.size[1])
        column = window.source(1, j, tap % window.size[1])
        nearest_row = min(max(row, 0), x.shape[2] - 1)
        nearest_column = min(max(column, 0), x.shape[3] - 1)
        values = px.load(source, (image, nearest_row, nearest_column, run * count), count)
        for k, value in enumerate(values):
            if is_max:  # the nearest pixel of the image is in the window too
                totals[k] = _LARGER(totals[k], dtype(value))
            else:
                totals[k] += dtype(value) if (nearest_row, nearest_column) == (row, column) else 0
    results = totals if is_max else [total / taps for total in totals]
    px.store(y.transpose(*TO_NHWC), (image, i, j, run * count), results)


def _run(call: Call, size: Setting, stride: Setting | None, padding: Setting, is_max: bool) -> Any:
    (images,) = call.arrays
    call.require_type(*FLOATS)
    call.require(images.ndim == 4, "the shape must be (N, C, H, W)", "add axes of length 1")
    window, lengths = window_for(call, size, size if stride is None else stride, padding, 1)
    fits = all(2 * pad <= n for pad, n in zip(window.padding, window.size, strict=True))
    call.require(fits, "the padding is more than half the window", "use less")
    batch, channels = images.shape[:2]
    shape = (batch, channels, *lengths)
    if is_channels_last(images) and not images.is_contiguous:
        result = call.output(shape, images.dtype, make=empty_channels_last)
        vector = VECTOR_BYTES // images.itemsize
        width = 1 if channels % vector else vector
    else:
        result = call.output(shape, images.dtype)
        width = None
    grid = ceil_div(result.size // (width or 1), _THREADS)
    _pool[grid, _THREADS](images, result, window, is_max, width)
    return call.finish(result)


@px.op
def max_pool2d(
    x: ArrayLike,
    size: Setting,
    stride: Setting | None = None,
    padding: Setting = 0,
    out: ArrayLike | None = None,
) -> Any:
    """The largest element in each window of `(N, C, H, W)`. `stride` is by default `size`."""
    return _run(Call("max_pool2d", x, out=out), size, stride, padding, is_max=True)


@px.op
def avg_pool2d(
    x: ArrayLike,
    size: Setting,
    stride: Setting | None = None,
    padding: Setting = 0,
    out: ArrayLike | None = None,
) -> Any:
    """The mean of each window of `(N, C, H, W)`, in which padding counts as zeros."""
    return _run(Call("avg_pool2d", x, out=out), size, stride, padding, is_max=False)
