"""Images of `(N, C, H, W)` whose channels are adjacent in memory."""

from __future__ import annotations

import pyptx as px

from ..support.types import DType, Shape

TO_NHWC = (0, 2, 3, 1)  # the axes in the order of memory
TO_NCHW = (0, 3, 1, 2)  # and back


def is_channels_last(array: px.Array) -> bool:
    _, channels, height, width = array.shape
    dense_steps = height * width * channels, 1, width * channels, channels
    axes = zip(array.shape, array.strides, dense_steps, strict=True)
    return all(stride == step * array.itemsize or length == 1 for length, stride, step in axes)


def empty_channels_last(shape: Shape, dtype: DType) -> px.Array:
    batch, channels, height, width = shape
    return px.empty((batch, height, width, channels), dtype).transpose(TO_NCHW)
