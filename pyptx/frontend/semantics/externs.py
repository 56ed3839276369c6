"""Calls of the CUDA code that `px.extern` declares."""

from __future__ import annotations

from dataclasses import replace

from pyptx.abi.signature import ArrayAnnotation
from pyptx.abi.types import ir_type
from pyptx.errors import CompileError
from pyptx.frontend.core import promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import NONE, Const, Number, Value
from pyptx.frontend.semantics import binding, coordinates, views
from pyptx.ir import ops
from pyptx.ir.types import I32, U32, Type
from pyptx.lang.cuda.foreign_code import Extern, declaration_of


def _promoted(type: Type) -> Type:
    """C passes nothing smaller than 32 bits."""
    return type if type.bits >= 32 else I32 if type.is_signed else U32


def call_extern(
    cx: Context, function: Extern, args: list[Value], keywords: dict[str, Value]
) -> Value:
    name, (code, wanted, returns, stand_in) = function.__name__, declaration_of(function)
    if keywords or len(args) != len(wanted):
        raise CompileError(
            f"{name}() takes {len(wanted)} positional arguments", "check `args=` in px.extern"
        )
    coordinates.refuse_in_batch(cx, "foreign code")
    values = [
        binding.annotated(cx, x, t, f"argument {i + 1} of {name}()")
        for i, (x, t) in enumerate(zip(args, wanted, strict=True))
    ]
    if not cx.target.has_ptx:
        if stand_in is None:
            raise CompileError(
                f"{name}() is CUDA code, and cannot run on {cx.target.title}",
                "give px.extern a Python function as `cpu=`",
            )
        result = cx.call(Const(stand_in), values, {})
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
            operands.append(
                cx.b.convert(promotion.to_ir(cx, value, ir_type(type)), _promoted(ir_type(type)))
            )
    op = cx.b.emit(
        ops.EXTERN,
        operands,
        [_promoted(ir_type(returns))] if returns else [],
        symbol=name,
        code=code,
    )
    return Number(cx.b.convert(op.result, ir_type(returns))) if returns else NONE
