"""The geometry of a window that slides over images, for convolution and pooling."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from ..support.arguments import Call, Layout, interned, is_integer, permuted

Pair = tuple[int, int]


class Window(NamedTuple):
    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    def source(self, axis: int, position: Any, tap: Any) -> Any:
        return position * self.stride[axis] - self.padding[axis] + tap * self.dilation[axis]


def window_for(call: Call, *settings: Any) -> tuple[Window, Pair]:
    """From a Window's settings, each one integer or two. Also the result's height and width."""
    given = [tuple(x) if isinstance(x, list) else x for x in settings]
    try:
        return _window(call.layouts[0].shape[2:], *given)
    except (TypeError, ValueError) as error:
        call.require(False, str(error), "use one or two integers for each, and pad a small image")
        raise


@lru_cache(1024, typed=True)
def _window(lengths: Pair, *settings: Any) -> tuple[Window, Pair]:
    pairs = []
    for name, value in zip(Window._fields, settings, strict=True):
        pair = value if isinstance(value, tuple) else (value, value)
        if len(pair) != 2 or not all(is_integer(n, name != "padding", 1 << 15) for n in pair):
            raise ValueError(f"`{name}` cannot be {value!r}")
        pairs.append((int(pair[0]), int(pair[1])))
    height, width = (
        (n + 2 * padding - dilation * (size - 1) - 1) // stride + 1
        for n, size, stride, padding, dilation in zip(lengths, *pairs, strict=True)
    )
    if min(height, width, *lengths) <= 0:
        raise ValueError("the window is larger than the image")
    return interned(Window(*pairs)), (height, width)


@lru_cache(1024)
def is_channels_last(layout: Layout) -> bool:
    _, channels, height, width = layout.shape
    dense = height * width * channels, 1, width * channels, channels
    triples = zip(layout.shape, layout.strides, dense, strict=True)
    return all(n == 1 or stride == step * layout.itemsize for n, stride, step in triples)


def empty_channels_last(call: Call, shape: Any, dtype: Any) -> Any:
    batch, channels, height, width = shape
    return permuted(call.empty((batch, height, width, channels), dtype), 0, 3, 1, 2)
