"""Launches from the device, through CUDA's device runtime."""

from __future__ import annotations

from pyptx.ir.nodes import Op
from pyptx.ir.types import round_up
from pyptx.llvm.emitter import Emitter

_DIM3 = "{i32, i32, i32}"
_OUT_OF_RESOURCES = 701
_DECLARATIONS = f"""\
declare ptr @__cudaCDP2GetParameterBufferV2(ptr, {_DIM3}, {_DIM3}, i32)
declare i32 @__cudaCDP2LaunchDeviceV2(ptr, ptr)"""


def launch(e: Emitter, op: Op) -> str:
    e.globals["device runtime"] = _DECLARATIONS
    grid, block = op.args[:3], op.args[3:6]
    shared_bytes, *arguments = op.args[6:]
    extents = []
    for words in (grid, block):
        extent = "poison"
        for i, word in enumerate(words):
            extent = e.let(f"insertvalue {_DIM3} {extent}, {e.typed(word)}, {i}")
        extents.append(f"{_DIM3} {extent}")
    kernel = e.symbol(op.attrs["function"])
    settings = f"ptr {kernel}, {', '.join(extents)}, {e.typed(shared_bytes)}"
    buffer = e.let(f"call ptr @__cudaCDP2GetParameterBufferV2({settings})")
    before = e.block
    start, end = e.fresh("launch"), e.fresh("launched")
    e.do(f"br i1 {e.let(f'icmp eq ptr {buffer}, null')}, label %{end}, label %{start}")
    e.start_block(start)
    offset = 0
    for arg in arguments:
        offset = round_up(offset, arg.type.size)
        e.do(f"store {e.typed(arg)}, ptr {e.let(f'getelementptr i8, ptr {buffer}, i32 {offset}')}")
        offset += arg.type.size
    status = e.let(f"call i32 @__cudaCDP2LaunchDeviceV2(ptr {buffer}, ptr null)")
    e.do(f"br label %{end}")
    e.start_block(end)
    return e.let(f"phi i32 [{_OUT_OF_RESOURCES}, %{before}], [{status}, %{start}]")
