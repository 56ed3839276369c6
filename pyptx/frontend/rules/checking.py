"""Rules for what the library asks about checks and failures."""

from __future__ import annotations

from typing import Any

from pyptx.abi import messages
from pyptx.abi.types import u32
from pyptx.frontend.core import failures, flow, promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import Const, Number, Tuple, Value, View
from pyptx.frontend.semantics import views
from pyptx.frontend.semantics.checks import observe
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.types import I64, PTR, U32, U64
from pyptx.lang import internal


@rule(internal.observe)
def _observe(cx: Context, event: Any, args: Tuple) -> None:
    def word(value: Value) -> ir.Value:
        if not isinstance(value, View):
            return promotion.to_ir(cx, value, I64)
        pointer = views.first_element(cx, value).pointer
        return cx.b.convert(cx.b.value(ops.ADDRESS, [pointer], U64, read_only=True), I64)

    observe(cx, event.value, *map(word, args.items))


rule(internal.is_checked)(lambda cx: Const(cx.options.check))


@rule(internal.can_fail)
def _can_fail(cx: Context) -> Value:
    cx.kernel.asked_about_failure = True
    return Const(cx.decisions.can_fail)


def clear_meeting_words(cx: Context, module: ir.Module) -> None:
    """Start each kernel by zeroing what `internal.meeting_words` gave."""
    if buffer := cx.kernel.buffers.get(internal.meeting_words):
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
    buffer = cx.kernel.buffers.setdefault(
        internal.meeting_words, ir.Buffer(U32.size * count.value, 16)
    )
    start = cx.b.value(ops.SHARED, [], PTR, buffer=buffer)
    return views.dense(cx, start, [constant(count.value, I64)], u32, "shared")


@rule(internal.anyone_failed)
def _anyone_failed(cx: Context) -> Number:
    flag = cx.b.offset(cx.function.hidden["log"], messages.FAILED, 8)
    settings = {"order": "relaxed", "scope": "system", "space": "global", "private": True}
    cx.kernel.uses_log = True
    return Number(cx.b.apply(ops.NE, cx.b.value(ops.ATOMIC_LOAD, [flag], U64, **settings), 0))


@rule(internal.stop_after_failure)
def stop_after_failure(cx: Context) -> None:
    """What this thread waits for may never come, if another thread has failed."""
    flow.when(cx, _anyone_failed(cx).ir, lambda: failures.halt(cx))
