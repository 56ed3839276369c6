"""What `check=True` adds on every device, and what it tells the CPU's monitor."""

from __future__ import annotations

from typing import Any

from pyptx.frontend import flow, messages, operators, promotion, reports
from pyptx.frontend.context import Context, Restart
from pyptx.frontend.rules import rule
from pyptx.frontend.values import Const, Number, Tuple, Value, View, integer
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.failures import may_fail_apart
from pyptx.ir.types import I64, PTR, U32, U64
from pyptx.lang import internal
from pyptx.lang.types import u32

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
    reports.check(cx, is_inside, ["index ", shown, " is out of bounds for ", *extent, note])


def alignment(cx: Context, pointer: ir.Value, align: int, what: str) -> None:
    address = cx.b.value(ops.ADDRESS, [pointer], U64, read_only=True)
    excess = cx.b.apply(ops.AND, address, align - 1)
    problem = f"misaligned {what}: it needs a multiple of {align} bytes, and is off by "
    reports.check(cx, cx.b.apply(ops.EQ, excess, 0), [problem, Number(excess)])


def divisor(cx: Context, x: Number, y: Number, symbol: str) -> None:
    if cx.options.check and not cx.frame.code.is_library:
        parts: list[Value | str] = ["integer division by zero: ", x, f" {symbol} 0"]
        reports.check(cx, cx.b.apply(ops.NE, y.ir, 0), parts)


def variable(cx: Context, name: str) -> None:
    if flag := cx.state.variables.get(name + SET):
        problem = f"`{name}` is read, but this path has not set it"
        reports.check(cx, operators.truth(cx, flag), [problem])


def observe(cx: Context, event: str, *args: ir.Value) -> None:
    if cx.options.check and cx.target.kind == "cpu":
        cx.b.emit(ops.OBSERVE, args, event=event)


@rule(internal.observe)
def _observe(cx: Context, event: Any, args: Tuple) -> None:
    from pyptx.frontend import views

    def word(value: Value) -> ir.Value:
        if not isinstance(value, View):
            return promotion.to_ir(cx, value, I64)
        pointer = views.first_element(cx, value).pointer
        return cx.b.convert(cx.b.value(ops.ADDRESS, [pointer], U64, read_only=True), I64)

    observe(cx, event.value, *map(word, args.items))


rule(internal.is_checked)(lambda cx: Const(cx.options.check))


@rule(internal.can_fail)
def _can_fail(cx: Context) -> Value:
    cx.asked_about_failure = True
    return Const(cx.decisions.can_fail)


def settle_failure(cx: Context, module: ir.Module) -> None:
    """Compile again if `can_fail()` has turned out to be wrong."""
    if cx.asked_about_failure and not cx.decisions.can_fail and may_fail_apart(module):
        cx.decisions.can_fail = True
        raise Restart
    if buffer := cx.buffers.get(internal.meeting_words):
        for kernel in (function for function in module.functions if function.options):
            kernel.body.ops[:0] = _clearing(buffer).ops


def _clearing(buffer: ir.Buffer) -> ir.Region:
    b = Builder(ir.Region())
    start = b.value(ops.SHARED, [], PTR, buffer=buffer)
    b.emit(ops.STORE, [start, *[constant(0, U32)] * (buffer.size // U32.size)], align=buffer.align)
    b.emit(ops.BARRIER)
    return b.region


@rule(internal.meeting_words)
def _meeting_words(cx: Context, count: Const) -> Value:
    from pyptx.frontend import views

    buffer = cx.buffers.setdefault(internal.meeting_words, ir.Buffer(U32.size * count.value, 16))
    start = cx.b.value(ops.SHARED, [], PTR, buffer=buffer)
    return views.dense(cx, start, [constant(count.value, I64)], u32, "shared")


@rule(internal.anyone_failed)
def _anyone_failed(cx: Context) -> Number:
    flag = cx.b.offset(cx.hidden[cx.function, "log"], messages.FAILED, 8)
    settings = {"order": "relaxed", "scope": "system", "space": "global", "private": True}
    cx.uses_log = True
    return Number(cx.b.apply(ops.NE, cx.b.value(ops.ATOMIC_LOAD, [flag], U64, **settings), 0))


@rule(internal.stop_after_failure)
def stop_after_failure(cx: Context) -> None:
    """What this thread waits for may never come, if another thread has failed."""
    flow.when(cx, _anyone_failed(cx).ir, lambda: reports.halt(cx))
