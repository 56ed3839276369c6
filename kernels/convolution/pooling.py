"""Pooling. A thread makes one element, or 16 bytes of channels if those are adjacent."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import pyptx as px

from ..support.arguments import Call, layout_of
from ..support.dtypes import FLOATS, compute_type
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import ceil_div, unravel
from .windows import Window, empty_channels_last, is_channels_last, window_for

_THREADS = 256
_UNROLLED_TAPS = 9


@px.kernel(max_threads=_THREADS, wraparound=False)
def _pool(
    x: Any, y: Any, window: px.Const[Window], is_max: px.Const[bool], width: px.Const[int | None]
) -> None:
    (batch, channels, rows, columns), count = y.shape, width or 1
    if px.global_idx.x >= y.size // count:
        return
    if width is None:
        n, c, i, j = unravel(px.global_idx.x, y.shape)
    else:
        n, i, j, c = unravel(px.global_idx.x, (batch, rows, columns, channels // width))
    source, dtype, taps = (
        x.transpose(0, 2, 3, 1),
        compute_type(x.dtype),
        window.size[0] * window.size[1],
    )
    totals = [dtype(-np.inf if is_max else 0)] * count
    for tap in px.unroll(range(taps), by=None if taps <= _UNROLLED_TAPS else 4):
        row, column = (
            window.source(0, i, tap // window.size[1]),
            window.source(1, j, tap % window.size[1]),
        )
        top, left = min(max(row, 0), x.shape[2] - 1), min(max(column, 0), x.shape[3] - 1)
        for k, value in enumerate(px.load(source, (n, top, left, c * count), count)):
            if is_max:  # the nearest pixel of the image is in the window too
                totals[k] = np.maximum(totals[k], dtype(value))
            else:
                totals[k] += dtype(value) if (top, left) == (row, column) else 0
    results = totals if is_max else [total / taps for total in totals]
    px.store(y.transpose(0, 2, 3, 1), (n, i, j, c * count), results)


def _run(name: str, x: Any, size: Any, stride: Any, padding: Any, out: Any) -> Any:
    call = Call(name, x, out=out)
    (layout,) = call.layouts
    call.require_type(*FLOATS)
    call.require(layout.ndim == 4, "the shape must be (N, C, H, W)", "add axes of length 1")
    window, lengths = window_for(call, size, size if stride is None else stride, padding, 1)
    fits = all(2 * p <= n for p, n in zip(window.padding, window.size, strict=True))
    call.require(fits, "the padding is more than half the window", "use less")
    is_last = is_channels_last(layout) and not layout.is_contiguous
    make = partial(empty_channels_last, call) if is_last else None
    y = call.output((*layout.shape[:2], *lengths), layout.dtype, make=make)
    width = VECTOR_BYTES // layout.itemsize
    width = 1 if layout.shape[1] % width or not is_last else width
    grid = ceil_div(layout_of(y).size // width, _THREADS)
    _pool[grid, _THREADS](*call.arrays, y, window, name == "max_pool2d", width if is_last else None)
    return call.finish(y)


def max_pool2d(x: Any, size: Any, stride: Any = None, padding: Any = 0, out: Any = None) -> Any:
    """The largest element in each window of `(N, C, H, W)`. `stride` is by default `size`."""
    return _run("max_pool2d", x, size, stride, padding, out)


def avg_pool2d(x: Any, size: Any, stride: Any = None, padding: Any = 0, out: Any = None) -> Any:
    """The mean of each window of `(N, C, H, W)`, in which padding counts as zeros."""
    return _run("avg_pool2d", x, size, stride, padding, out)
