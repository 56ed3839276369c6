"""The geometry of a window that slides over images, for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ..support.arguments import Call, is_integer

Pair: TypeAlias = tuple[int, int]  # down, and across
Setting: TypeAlias = int | Sequence[int]  # one for both axes, or one for each

_SETTING_END = 1 << 15  # so that the product of two fits in 32 bits
_HINT = "use one or two integers for each, and pad a small image"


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


ONE_TAP = Window((1, 1), (1, 1), (0, 0), (1, 1))


def window_for(
    call: Call, size: Setting, stride: Setting, padding: Setting, dilation: Setting
) -> tuple[Window, Pair]:
    """The window over the call's first array, and the result's height and width."""
    window = Window(
        _pair(call, "size", size, least=1),
        _pair(call, "stride", stride, least=1),
        _pair(call, "padding", padding, least=0),
        _pair(call, "dilation", dilation, least=1),
    )
    image = call.arrays[0].shape[2:]
    result = window.result_length(0, image[0]), window.result_length(1, image[1])
    call.require(
        all(n > 0 for n in (*result, *image)), "the window is larger than the image", _HINT
    )
    return window, result


def _pair(call: Call, name: str, setting: Setting, least: int) -> Pair:
    pair = tuple(setting) if isinstance(setting, (tuple, list)) else (setting, setting)
    is_valid = len(pair) == 2 and all(is_integer(n, least, _SETTING_END) for n in pair)
    call.require(is_valid, "`{}` cannot be {!r}", _HINT, name, setting)
    return int(pair[0]), int(pair[1])
