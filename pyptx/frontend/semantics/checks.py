"""What `check=True` adds on every device, and what it tells the CPU's monitor."""

from __future__ import annotations

from typing import Any

from pyptx.frontend.core import failures, promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Number, Tuple, Value, integer
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import BOOL, U64

SET = "?"  # after a variable's name: a hidden one that says whether this path has set it


def index(
    cx: Context, shown: Value, number: ir.Value, length: ir.Value, wraps: bool, where: Any
) -> None:
    """`where` is the array and the axis, or None for a sequence."""
    b = cx.b
    lowest = b.apply(ops.SUB, 0, length) if wraps else 0
    is_inside = b.apply(ops.AND, b.apply(ops.LE, lowest, number), b.apply(ops.LT, number, length))
    extent: list[Value | str] = ["a length of ", integer(length)]
    if where:
        extent = [f"axis {where[1]} of shape ", Tuple(tuple(map(integer, where[0].shape)))]
    note = "" if cx.options.wraparound else ", with wraparound=False"
    failures.check(cx, is_inside, ["index ", shown, " is out of bounds for ", *extent, note])


def alignment(cx: Context, pointer: ir.Value, align: int, what: str) -> None:
    address = cx.b.value(ops.ADDRESS, [pointer], U64, read_only=True)
    excess = cx.b.apply(ops.AND, address, align - 1)
    problem = f"misaligned {what}: it needs a multiple of {align} bytes, and is off by "
    failures.check(cx, cx.b.apply(ops.EQ, excess, 0), [problem, Number(excess)])


def divisor(cx: Context, x: Number, y: Number, symbol: str) -> None:
    if cx.options.check and not cx.frame.code.is_library:
        parts: list[Value | str] = ["integer division by zero: ", x, f" {symbol} 0"]
        failures.check(cx, cx.b.apply(ops.NE, y.ir, 0), parts)


def variable(cx: Context, name: str) -> None:
    if flag := cx.state.variables.get(name + SET):
        problem = f"`{name}` is read, but this path has not set it"
        failures.check(cx, promotion.to_ir(cx, flag, BOOL), [problem])


def observe(cx: Context, event: str, *args: ir.Value) -> None:
    if cx.options.check and cx.target.has_monitor:
        cx.b.emit(ops.OBSERVE, args, event=event)
