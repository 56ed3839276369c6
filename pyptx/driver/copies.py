"""Copies of rectangles and boxes, by the copy engines."""

from __future__ import annotations

from typing import Any, NamedTuple

from pyptx.driver import api
from pyptx.driver.stream import Stream

MAX_PITCH = (1 << 31) - 1


class Side(NamedTuple):
    """Host or device memory at `address`; or, if `array` is given, that CUDA array."""

    address: int = 0
    pitch: int = 0  # bytes from one row to the next
    rows: int = 0  # from one slice to the next
    array: Any = None


def copy_box(
    target: Side, source: Side, width_bytes: int, height: int, depth: int, stream: Stream
) -> None:
    settings = api.structure("CUDA_MEMCPY3D", WidthInBytes=width_bytes, Height=height, Depth=depth)
    for prefix, side in (("dst", target), ("src", source)):
        kind = api.enum(
            "CUmemorytype", f"CU_MEMORYTYPE_{'UNIFIED' if side.array is None else 'ARRAY'}"
        )
        fields = {"Device": side.address, "Pitch": side.pitch, "Height": side.rows}
        for name, value in {
            "MemoryType": kind,
            **(fields if side.array is None else {"Array": side.array}),
        }.items():
            setattr(settings, prefix + name, value)
    stream.context.call("cuMemcpy3DAsync", settings, stream.handle)
