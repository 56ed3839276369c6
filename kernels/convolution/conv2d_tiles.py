"""Convolution as a matrix product that is never written down, for both kernels of `conv2d`.

A row of the left factor is one pixel of the result, and a column of the right factor one filter.
Each step along the depth is 64 channels of one tap of the filters.
"""

from __future__ import annotations

import pyptx as px
from pyptx import tile

from ..linalg.factors import DEPTH_BYTES, Factors, factor_tiles
from ..support.hardware import VECTOR_BYTES
from ..support.indexing import ceil_div, unravel
from ..support.types import Scalar
from .windows import Window

STEP_CHANNELS = DEPTH_BYTES // px.f16.itemsize
RUN_CHANNELS = VECTOR_BYTES // px.f16.itemsize


def shared_factors(
    x: px.Array, stages: px.Const[int], rows: px.Const[int], columns: px.Const[int]
) -> Factors:
    """The channels are adjacent in both."""
    lefts = factor_tiles(stages, (rows, STEP_CHANNELS), x.dtype, transposed=False)
    rights = factor_tiles(stages, (STEP_CHANNELS, columns), x.dtype, transposed=True)
    return Factors(lefts, rights)


def count_steps(channels: int, window: px.Const[Window]) -> int:
    return ceil_div(channels, STEP_CHANNELS) * window.size[0] * window.size[1]


def tap_at(step: int, window: px.Const[Window]) -> tuple[int, int, int]:
    """A step's first channel, and its row and column in the filters."""
    chunk, row, column = unravel(step, (1, *window.size))  # the first length is not used
    return chunk * STEP_CHANNELS, row, column


def own_group(
    x: px.Array, weight: px.Array, bias: px.Array | None, y: px.Array
) -> tuple[px.Array, px.Array, px.Array | None, px.Array]:
    """The parts for this block, in a grid that has a row for each group."""
    group, channels, count = px.block_idx.y, weight.shape[1], len(weight) // px.grid_dim.y
    filters = slice(group * count, (group + 1) * count)
    own_bias = None if bias is None else bias[filters]
    return x[:, group * channels : (group + 1) * channels], weight[filters], own_bias, y[:, filters]


def with_bias(sums: tile.Accumulator, bias: px.Array | None, first_filter: int) -> tile.Accumulator:
    if bias is None:
        return sums

    def add(value: Scalar, row: int, column: int) -> Scalar:
        return value + px.f32(bias[min(first_filter + column, len(bias) - 1)])  # never past its end

    return sums.map(add)
