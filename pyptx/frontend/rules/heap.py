"""Rules for calls into other code: `px.extern`, and the device's heap."""

from __future__ import annotations

from pyptx.abi.signature import VECTOR_BYTES
from pyptx.errors import CompileError
from pyptx.frontend.core import failures, promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import Const, Value, constant_element, integer
from pyptx.frontend.semantics import views
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import I32, PTR, U64
from pyptx.lang import internal, memory

_MAX_HEAP_BYTES = 1 << 48


@rule(memory.malloc)
def _malloc(cx: Context, shape: Value, dtype: Value) -> Value:
    b, element, lengths = cx.b, constant_element(dtype), views.shape_from(cx, shape)
    size: ir.Value = promotion.to_int(cx, Const(element.itemsize), "")
    for length in lengths:
        room = b.apply(ops.FLOORDIV, _MAX_HEAP_BYTES, b.apply(ops.MAX, size, 1))
        fits = b.apply(ops.AND, b.apply(ops.LE, 0, length), b.apply(ops.LE, length, room))
        failures.require(
            cx, fits, "a length for px.malloc is negative or too large", "check the shape"
        )
        size = b.apply(ops.MUL, size, length)
    address = b.value(
        ops.EXTERN, [b.apply(ops.MAX, size, VECTOR_BYTES)], PTR, symbol="malloc", private=True
    )
    found = b.apply(ops.NE, b.value(ops.ADDRESS, [address], U64), 0)
    failures.check(
        cx,
        found,
        ["px.malloc found no room for ", integer(size), " bytes; see the limit malloc_heap_size"],
    )
    return views.dense(cx, address, lengths, element, "generic")


@rule(memory.free)
def _free(cx: Context, array: Value) -> None:
    view = views.require_view(cx, array, "px.free")
    if view.space != "generic":
        raise CompileError(
            f"px.free cannot take {view.space} memory", "pass what px.malloc returned"
        )
    if cx.options.check:
        is_whole = cx.b.apply(ops.EQ, view.offset, 0)
        failures.check(
            cx, is_whole, ["this frees a part of an array, which px.malloc did not give"]
        )
    cx.b.emit(ops.EXTERN, [view.base], symbol="free", private=True)


@rule(internal.give_way)
def _give_way(cx: Context) -> None:
    if cx.target.has_host_calls:
        cx.b.emit(ops.EXTERN, [], [I32], symbol="sched_yield")
