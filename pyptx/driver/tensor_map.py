"""Tensor maps: what Hopper's tensor memory accelerator is told about an array."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence

from pyptx.driver.protocols import Gpu

SIZE = 128
_ALIGN = 64
_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # the unsigned integers, by size: a copy only moves bits
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_PROMOTE_TO_128_BYTES = 2


def settings(itemsize: int, swizzle: int) -> tuple[int, ...]:
    """The driver's codes for the type, interleaving, swizzle, L2 promotion and filling."""
    return _TYPES[itemsize], 0, _SWIZZLES[swizzle], _PROMOTE_TO_128_BYTES, 0


def encode(
    context: Gpu,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    step: Sequence[int],
    itemsize: int,
    swizzle: int,
) -> bytes:
    """Axes run from the innermost outwards. `strides` are in bytes, and leave that one out."""
    room = ctypes.create_string_buffer(SIZE + _ALIGN)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % _ALIGN
    type, *rest = settings(itemsize, swizzle)
    lists = [
        struct.pack(f"{len(numbers)}{code}", *numbers)
        for numbers, code in zip((shape, strides, box, step), "QQII", strict=True)
    ]
    context.call("cuTensorMapEncodeTiled_raw", start, type, len(shape), address, *lists, *rest)
    return ctypes.string_at(start, SIZE)
