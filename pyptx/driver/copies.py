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
        if side.array is None:
            kind = "CU_MEMORYTYPE_UNIFIED"
            fields = {"Device": side.address, "Pitch": side.pitch, "Height": side.rows}
        else:
            kind = "CU_MEMORYTYPE_ARRAY"
            fields = {"Array": side.array}
        setattr(settings, f"{prefix}MemoryType", api.enum("CUmemorytype", kind))
        for name, value in fields.items():
            setattr(settings, prefix + name, value)
    stream.context.call("cuMemcpy3DAsync", settings, stream.handle)
