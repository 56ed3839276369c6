"""The geometry of a window that slides over images, for convolution and pooling."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

from ._arguments import Call, Layout, permuted

Pair = tuple[int, int]


class Window(NamedTuple):
    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    def source(self, axis: int, position: Any, tap: Any) -> Any:
        return position * self.stride[axis] - self.padding[axis] + tap * self.dilation[axis]


def window_for(
    call: Call, size: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Window, Pair]:
    """Also the height and the width of the result."""
    settings = {"size": size, "stride": stride, "padding": padding, "dilation": dilation}
    pairs: list[Any] = []
    for name, value in settings.items():
        pair, least = (
            value if isinstance(value, (tuple, list)) else (value, value),
            name != "padding",
        )
        fits = len(pair) == 2 and all(
            isinstance(n, numbers.Integral) and least <= n < 1 << 15 for n in pair
        )
        call.require(
            fits, f"`{name}` cannot be {value!r}", f"use one or two integers from {least:d} on"
        )
        pairs.append((int(pair[0]), int(pair[1])))
    lengths = call.layouts[0].shape[2:]
    height, width = (
        (n + 2 * padding - dilation * (size - 1) - 1) // stride + 1
        for n, size, stride, padding, dilation in zip(lengths, *pairs, strict=True)
    )
    call.require(min(height, width, *lengths) > 0, "the window is larger than the image", "pad it")
    return Window(*pairs), (height, width)


def is_channels_last(layout: Layout) -> bool:
    _, channels, height, width = layout.shape
    dense = height * width * channels, 1, width * channels, channels
    triples = zip(layout.shape, layout.strides, dense, strict=True)
    return all(n == 1 or stride == step * layout.itemsize for n, stride, step in triples)


def empty_channels_last(call: Call, shape: Any, dtype: Any) -> Any:
    batch, channels, height, width = shape
    return permuted(call.empty((batch, height, width, channels), dtype), 0, 3, 1, 2)
