"""Convolutions of few channels, such as a network's first. Taps are folded into the channels.

A step of the tensor core kernels takes 64 channels of one tap, and most of those would be zeros.
"""

from __future__ import annotations

import pyptx as px
from pyptx import cuda

from ..support.indexing import ceil_div, unravel
from .channels_last import TO_NCHW
from .conv2d_tiles import RUN_CHANNELS, STEP_CHANNELS
from .windows import ONE_TAP, Window


@px.kernel(wraparound=False)
def _gather(x: px.Array, out: px.Array, window: px.Const[Window], channels: px.Const[int]) -> None:
    """`out` has its channels last: all of `x`'s, for each tap. A thread writes one run of them."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    count = window.size[0] * window.size[1] * channels
    rest, run = divmod(px.u32(px.thread_idx.x + px.block_idx.y * px.block_dim.x), _runs(count))
    (image, down), across = divmod(px.u32(px.block_idx.x), px.u32(out.shape[1])), int(rest)
    if across >= out.shape[2]:
        return
    values = []
    for place in px.unroll(range(RUN_CHANNELS)):
        i, j, channel = unravel(int(run) * RUN_CHANNELS + place, (1, window.size[1], channels))
        row, column = window.source(0, int(down), i), window.source(1, across, j)
        is_inside = (i < window.size[0]) & (0 <= row < x.shape[2]) & (0 <= column < x.shape[3])
        values.append(x[image, channel, row, column] if is_inside else x.dtype(0))
    px.store(out, (image, down, across, run * RUN_CHANNELS), tuple(values), aligned=True)


def _runs(channels: int) -> int:
    return ceil_div(channels, RUN_CHANNELS)


def _folded(array: px.Array, window: Window) -> px.Array:
    (count, channels, *lengths), threads = array.shape, 128
    height, width = (window.result_length(axis, n) for axis, n in enumerate(lengths))
    runs = _runs(window.size[0] * window.size[1] * channels)
    out = px.empty((count, height, width, runs * RUN_CHANNELS), array.dtype)
    grid = count * height, ceil_div(width * runs, threads)
    _gather[grid, threads](array, out, window, int(channels))
    return out.transpose(TO_NCHW)


def pays(x: px.Array, window: Window) -> bool:
    is_narrow = x.shape[3] * window.size[1] < 1 << 20  # so that the grid above is possible
    return 0 < x.shape[1] <= STEP_CHANNELS // 4 and 1 < window.size[1] <= 64 and is_narrow


def fold(x: px.Array, weight: px.Array, window: Window) -> tuple[px.Array, px.Array, Window]:
    """The same convolution, with a window of one column; or of one tap, if that copies little."""
    rows, columns = window.size
    if rows * columns * x.shape[1] <= STEP_CHANNELS or rows <= min(window.stride[0], 64):
        taken, left = window, ONE_TAP
    else:
        taken = Window(*((a[0], b[1]) for a, b in zip(ONE_TAP, window, strict=True)))
        left = Window(*((a[0], b[1]) for a, b in zip(window, ONE_TAP, strict=True)))
    return _folded(x, taken), _folded(weight, ONE_TAP._replace(size=taken.size)), left
