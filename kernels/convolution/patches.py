"""A convolution as a copy of all its patches and a product. Its gradient is derived from that."""

from __future__ import annotations

import pyptx as px

from ..linalg.matmul import matmul
from ..support.indexing import unravel
from .channels_last import TO_NCHW, TO_NHWC
from .windows import Window


@px.kernel(wraparound=False)
def _copy_patches(x: px.Array, patches: px.Array, window: px.Const[Window]) -> None:
    """`patches` is (groups, images, rows, columns, R, S, a group's channels)."""
    if px.global_idx.x < patches.size:
        group, image, down, across, i, j, channel = index = unravel(px.global_idx.x, patches.shape)
        row, column = window.source(0, down, i), window.source(1, across, j)
        is_inside = 0 <= row < x.shape[2] and 0 <= column < x.shape[3]
        channel += group * patches.shape[-1]
        patches[index] = x[image, channel, row, column] if is_inside else 0


def convolve(x: px.Array, weight: px.Array, window: Window, groups: int) -> px.Array:
    (images, _, *lengths), (filters, channels, *taps) = x.shape, weight.shape
    height, width = (window.result_length(axis, n) for axis, n in enumerate(lengths))
    patches = px.empty((groups, images, height, width, *taps, channels), x.dtype)
    _copy_patches.over(patches.size)(x, patches, window)
    batch, depth = (groups,) if groups > 1 else (), taps[0] * taps[1] * channels
    right = weight.transpose(TO_NHWC).copy().reshape(*batch, filters // groups, depth)
    left = patches.reshape(*batch, images * height * width, depth)
    product = matmul(left, right.transpose(0, 2, 1) if batch else right.T)
    by_pixel = product.transpose(1, 0, 2).copy() if batch else product
    result: px.Array = by_pixel.reshape(images, height, width, filters).transpose(TO_NCHW)
    return result
