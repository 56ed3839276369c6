"""Places a module's shared buffers, one after another, with dynamic shared memory behind them."""

from __future__ import annotations

from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.nodes import Buffer, Module
from pyptx.ir.types import round_up


class SharedLayout(NamedTuple):
    offsets: dict[Buffer, int]
    size: int  # of the static part, which is also where the dynamic part starts
    align: int


def lay_out_shared(module: Module) -> SharedLayout:
    offsets: dict[Buffer, int] = {}
    size, dynamic_align = 0, 1
    for op in module.walk():
        if op.spec is ops.DYNAMIC_SHARED:
            dynamic_align = max(dynamic_align, op.attrs["align"])
        elif op.spec is ops.SHARED and (buffer := op.attrs["buffer"]) not in offsets:
            offsets[buffer] = round_up(size, buffer.align)
            size = offsets[buffer] + buffer.size
    align = max([16, dynamic_align, *(buffer.align for buffer in offsets)])
    return SharedLayout(offsets, round_up(size, dynamic_align), align)
