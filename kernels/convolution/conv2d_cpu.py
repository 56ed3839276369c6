"""The kernel of `conv2d` for the CPU."""

from __future__ import annotations

import pyptx as px

from ..linalg.panels import SIZE, THREADS, fill, fill_from, multiply
from ..support.indexing import ceil_div, unravel
from ..support.types import Scalar, Shape
from .channels_last import TO_NHWC
from .conv2d_tiles import own_group
from .windows import Window


@px.kernel(max_threads=THREADS, wraparound=False)
def _by_panels(
    x: px.Array,
    weight: px.Array,
    bias: px.Array | None,
    y: px.Array,
    window: px.Const[Window],
    shape: Shape,
) -> None:
    """A block computes one tile of `y`, which has a row for each pixel of `shape`.

    Each step along the depth is some channels of one tap of the filters.
    """
    x, weight, bias, y = own_group(x, weight, bias, y)
    tile_row, tile_column = divmod(px.block_idx.x, ceil_div(y.shape[1], SIZE))
    top, first_filter = tile_row * SIZE, tile_column * SIZE

    def load(left: px.Array, right: px.Array, padded: tuple[int, int], step: int) -> int:
        chunk, i, j = unravel(step, (1, *window.size))  # the first length is not used
        start = chunk * SIZE
        depth: int = min(x.shape[1] - start, SIZE)
        for row in px.unroll(range(padded[0]), by=1):
            image, down, across = unravel(top + row, shape)
            down, across = window.source(0, down, i), window.source(1, across, j)
            if image < len(x) and 0 <= down < x.shape[2] and 0 <= across < x.shape[3]:
                fill_from(left[row:], (1, depth), x[image, start:, down, across : across + 1].T)
            else:
                fill(left[row:], (1, depth), lambda row, column: 0.0)
        fill_from(right, (depth, padded[1]), weight[first_filter:, start:, i, j].T, by_columns=True)
        return depth

    def finish(total: Scalar, row: int, column: int) -> None:
        if bias is not None:
            total += px.f32(bias[first_filter + column])
        y[top + row, first_filter + column] = total

    steps = ceil_div(x.shape[1], SIZE) * window.size[0] * window.size[1]
    multiply((min(len(y) - top, SIZE), min(y.shape[1] - first_filter, SIZE)), steps, load, finish)


def launch(
    x: px.Array, weight: px.Array, bias: px.Array | None, y: px.Array, window: Window, groups: int
) -> None:
    batch, filters, height, width = y.shape
    pixels = y.transpose(TO_NHWC).reshape(-1, filters)
    grid = ceil_div(len(pixels), SIZE) * ceil_div(filters // groups, SIZE), groups
    _by_panels[grid, THREADS](x, weight, bias, pixels, window, (batch, height, width))
