"""Derivatives that differ from those of the code that computes the value."""

from __future__ import annotations

from dataclasses import replace

from pyptx.frontend.core import promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import Number, Value, is_real
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.gradients import marks
from pyptx.lang import internal


def _with_slopes(cx: Context, value: Number, model: ir.Value) -> Number:
    carried = cx.b.emit(marks.CARRY, [value.ir, model], [value.ir.type], level=None)
    return replace(value, ir=carried.result)


def _is_followed(cx: Context, value: Value) -> bool:
    return bool(cx.nesting.derivatives) and isinstance(value, Number) and value.ir.type.is_float


@rule(internal.with_slopes_of)
def _with_slopes_of(cx: Context, value: Value, model: Value) -> Value:
    if not (isinstance(value, Number) and _is_followed(cx, value)):
        return value
    return _with_slopes(cx, value, promotion.to_ir(cx, model, value.ir.type))


def shared_evenly(cx: Context, chosen: Value, first: Value, second: Value) -> Value:
    """The larger or the smaller of two. If they are equal, each gets half of its derivative.

    Lanes that exchange values name them in opposite orders, and must agree on one derivative.
    """
    if not (isinstance(chosen, Number) and _is_followed(cx, chosen)):
        return chosen
    if not (is_real(first) and is_real(second)):
        return chosen
    b, (x, y) = cx.b, (promotion.to_ir(cx, each, chosen.ir.type) for each in (first, second))
    mean = b.apply(ops.MUL, b.apply(ops.ADD, x, y), 0.5)
    return _with_slopes(cx, chosen, b.select(b.apply(ops.EQ, x, y), mean, chosen.ir))
