"""Images of `(N, C, H, W)` whose channels are adjacent in memory."""

from __future__ import annotations

from functools import lru_cache

import pyptx as px

from ..support.arguments import Call, Layout, permuted
from ..support.types import DType, Shape

TO_NHWC = (0, 2, 3, 1)  # the axes in the order of memory
TO_NCHW = (0, 3, 1, 2)  # and back


@lru_cache(1024)
def is_channels_last(layout: Layout) -> bool:
    _, channels, height, width = layout.shape
    dense_steps = height * width * channels, 1, width * channels, channels
    axes = zip(layout.shape, layout.strides, dense_steps, strict=True)
    return all(length == 1 or stride == step * layout.itemsize for length, stride, step in axes)


def empty_channels_last(call: Call, shape: Shape, dtype: DType) -> px.Array:
    batch, channels, height, width = shape
    return permuted(call.empty((batch, height, width, channels), dtype), *TO_NCHW)
