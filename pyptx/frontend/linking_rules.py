"""Rules for calls into other code: `px.extern`, and the device's heap."""

from __future__ import annotations

from dataclasses import replace

from pyptx.errors import CompileError
from pyptx.frontend import binding, calls, promotion, reports, views
from pyptx.frontend.context import Context
from pyptx.frontend.rules import rule
from pyptx.frontend.values import NONE, Const, Number, Value, constant_element, integer
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import I32, PTR, U32, U64, Type
from pyptx.lang import internal, memory
from pyptx.lang.cuda.foreign_code import Extern
from pyptx.lang.signature import VECTOR_BYTES, ArrayAnnotation

_MAX_HEAP_BYTES = 1 << 48


def _promoted(type: Type) -> Type:
    """C passes nothing smaller than 32 bits."""
    return type if type.bits >= 32 else I32 if type.is_signed else U32


def call_extern(
    cx: Context, function: Extern, args: list[Value], keywords: dict[str, Value]
) -> Value:
    name, wanted, returns = function.__name__, function._args, function._returns
    if keywords or len(args) != len(wanted):
        raise CompileError(
            f"{name}() takes {len(wanted)} positional arguments", "check `args=` in px.extern"
        )
    values = [
        binding.annotated(cx, x, t, f"argument {i + 1} of {name}()")
        for i, (x, t) in enumerate(zip(args, wanted, strict=True))
    ]
    if cx.target.kind != "cuda":
        if (stand_in := function._cpu) is None:
            raise CompileError(
                f"{name}() is CUDA code, and cannot run on {cx.target.title}",
                "give px.extern a Python function as `cpu=`",
            )
        result = calls.call(cx, Const(stand_in), values, {})
        return promotion.convert(cx, result, returns) if returns else NONE
    operands = []
    for value, type in zip(values, wanted, strict=True):
        if isinstance(type, ArrayAnnotation):
            view = views.require_view(cx, value, f"{name}()")
            if not (view.contiguous or (len(view.shape) == 1 and views.has_adjacent_items(view))):
                raise CompileError(
                    f"{name}() gets only a pointer, so the array must be contiguous",
                    "pass a contiguous one",
                )
            operands.append(views.first_element(cx, replace(view, small=False)).pointer)
        else:
            operands.append(cx.b.convert(promotion.to_ir(cx, value, type._ir), _promoted(type._ir)))
    op = cx.b.emit(
        ops.EXTERN,
        operands,
        [_promoted(returns._ir)] if returns else [],
        symbol=name,
        code=function._code,
    )
    return Number(cx.b.convert(op.result, returns._ir)) if returns else NONE


@rule(memory.malloc)
def _malloc(cx: Context, shape: Value, dtype: Value) -> Value:
    b, element, lengths = cx.b, constant_element(dtype), views.shape_from(cx, shape)
    size: ir.Value = promotion.to_int(cx, Const(element.itemsize), "")
    for length in lengths:
        room = b.apply(ops.FLOORDIV, _MAX_HEAP_BYTES, b.apply(ops.MAX, size, 1))
        fits = b.apply(ops.AND, b.apply(ops.LE, 0, length), b.apply(ops.LE, length, room))
        reports.require(
            cx, fits, "a length for px.malloc is negative or too large", "check the shape"
        )
        size = b.apply(ops.MUL, size, length)
    address = b.value(
        ops.EXTERN, [b.apply(ops.MAX, size, VECTOR_BYTES)], PTR, symbol="malloc", private=True
    )
    found = b.apply(ops.NE, b.value(ops.ADDRESS, [address], U64), 0)
    reports.check(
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
        reports.check(cx, is_whole, ["this frees a part of an array, which px.malloc did not give"])
    cx.b.emit(ops.EXTERN, [view.base], symbol="free", private=True)


@rule(internal.give_way)
def _give_way(cx: Context) -> None:
    if cx.target.kind == "cpu":
        cx.b.emit(ops.EXTERN, [], [I32], symbol="sched_yield")
