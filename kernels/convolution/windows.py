"""The geometry of a window that slides over images, for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from ..support.arguments import Call, interned, is_integer

Pair: TypeAlias = tuple[int, int]  # down, and across
Setting: TypeAlias = int | Sequence[int]  # one for both axes, or one for each

_SETTING_END = 1 << 15  # so that the product of two fits in 32 bits


class Window(NamedTuple):
    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair

    def source(self, axis: int, position: int, tap: int) -> int:
        """Along `axis`, the pixel that a tap reads for the result at `position`."""
        return position * self.stride[axis] - self.padding[axis] + tap * self.dilation[axis]

    def result_length(self, axis: int, length: int) -> int:
        extent = self.dilation[axis] * (self.size[axis] - 1) + 1
        return (length + 2 * self.padding[axis] - extent) // self.stride[axis] + 1


def window_for(
    call: Call, size: Setting, stride: Setting, padding: Setting, dilation: Setting
) -> tuple[Window, Pair]:
    """The window over the call's first array, and the result's height and width."""
    hashable = [tuple(x) if isinstance(x, list) else x for x in (size, stride, padding, dilation)]
    try:
        return _window(call.layouts[0].shape[2:], *hashable)
    except (TypeError, ValueError) as error:
        call.require(False, str(error), "use one or two integers for each, and pad a small image")
        raise


def _pair(name: str, setting: Setting, least: int) -> Pair:
    pair = setting if isinstance(setting, tuple) else (setting, setting)
    if len(pair) != 2 or not all(is_integer(n, least, _SETTING_END) for n in pair):
        raise ValueError(f"`{name}` cannot be {setting!r}")
    down, across = pair
    return int(down), int(across)


@lru_cache(1024, typed=True)
def _window(
    image: Pair, size: Setting, stride: Setting, padding: Setting, dilation: Setting
) -> tuple[Window, Pair]:
    window = Window(
        _pair("size", size, least=1),
        _pair("stride", stride, least=1),
        _pair("padding", padding, least=0),
        _pair("dilation", dilation, least=1),
    )
    result = window.result_length(0, image[0]), window.result_length(1, image[1])
    if min(*result, *image) <= 0:
        raise ValueError("the window is larger than the image")
    return interned(window), result
