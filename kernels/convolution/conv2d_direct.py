"""The kernel of `conv2d` for groups too narrow for tensor cores, such as depthwise ones."""

from __future__ import annotations

from collections.abc import Sequence

import pyptx as px
from pyptx import cuda

from ..support.indexing import ceil_div, unravel
from ..support.layouts import has_vectors
from .channels_last import TO_NHWC
from .conv2d_tiles import RUN_CHANNELS
from .windows import Window

_PIXELS = 4  # side by side, for a thread
_THREADS = 128
_MOST_UNROLLED_TAPS = 9  # of a row


@px.kernel(max_threads=_THREADS, wraparound=False)
def _directly(
    x: px.Array,
    weight: px.Array,
    bias: px.Array | None,
    y: px.Array,
    group_filters: int,
    window: px.Const[Window],
    width: px.Const[int | None],
) -> None:
    """A thread computes a run of filters for a few pixels. The channels are last in all arrays.

    `weight` is (R, S, C, K). With a `width`, each group has that many channels and filters, and
    whole groups make a run; so the thread's inputs are one run too.
    """
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    shape = *y.shape[:2], ceil_div(y.shape[2], _PIXELS), ceil_div(y.shape[3], RUN_CHANNELS)
    image, down, across, run = unravel(px.global_idx.x, shape)
    if image >= len(y):
        return
    first, left = run * RUN_CHANNELS, across * _PIXELS
    count = None if width else y.shape[3] - first
    filters = [min(first + k, y.shape[3] - 1) for k in range(RUN_CHANNELS)]
    start = [px.f32(0 if bias is None else bias[k]) for k in filters]
    sums = [list(start) for _ in range(_PIXELS)]

    def inputs_at(row: int, column: int, channel: int) -> Sequence[px.f32]:
        """For each filter, that channel of its group."""
        is_inside = (0 <= row < x.shape[1]) & (0 <= column < x.shape[2])
        pixel = x[image, row if is_inside else 0, column if is_inside else 0]
        if width:
            words = px.load(pixel.view(px.u32), first // 2, RUN_CHANNELS // 2, aligned=True)
            pairs = [cuda.Packed(x.dtype, px.u32(word if is_inside else 0)) for word in words]
            own = [value for pair in pairs for value in pair.unpack()]
            return [own[k // width * width + channel] for k in range(RUN_CHANNELS)]
        places = [k // group_filters * weight.shape[2] + channel for k in filters]
        return [px.f32(pixel[k]) if is_inside else px.f32(0) for k in places]

    def add_tap(i: int, j: int, channel: int) -> None:
        factors = px.load(weight, (i, j, channel, first), RUN_CHANNELS, count)
        for p in px.unroll(range(_PIXELS)):
            inputs = inputs_at(window.source(0, down, i), window.source(1, left + p, j), channel)
            for k in px.unroll(range(RUN_CHANNELS)):
                sums[p][k] += inputs[k] * px.f32(factors[k])

    for i in px.unroll(range(window.size[0]), by=1):
        if width:
            for j, channel in px.unroll(
                [(j, c) for j in range(window.size[1]) for c in range(width)]
            ):
                add_tap(i, j, channel)
        else:
            for number in px.unroll(range(window.size[1] * weight.shape[2]), by=1):
                add_tap(i, *divmod(number, weight.shape[2]))
    for p in px.unroll(range(_PIXELS)):
        if left + p < y.shape[2]:
            px.store(y, (image, down, left + p, first), tuple(sums[p]), count)


def launch(
    x: px.Array, weight: px.Array, bias: px.Array | None, y: px.Array, window: Window, groups: int
) -> None:
    batch, filters, height, length = y.shape
    channels = int(weight.shape[1])
    is_regular = channels in (1, 2, 4) and channels * groups == filters and has_vectors(x, 1)
    is_regular = (
        is_regular and filters % RUN_CHANNELS == 0 and window.size[1] <= _MOST_UNROLLED_TAPS
    )
    threads = batch * height * ceil_div(length, _PIXELS) * ceil_div(filters, RUN_CHANNELS)
    arrays = x.transpose(TO_NHWC), weight.transpose(2, 3, 1, 0).copy(), bias, y.transpose(TO_NHWC)
    _directly.over(threads)(*arrays, filters // groups, window, channels if is_regular else None)
