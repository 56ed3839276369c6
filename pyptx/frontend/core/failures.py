"""Run-time checks. A thread that fails one ends, and the host raises a KernelError."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from pyptx.errors import CompileError
from pyptx.frontend.core import flow
from pyptx.frontend.core.context import Context, Unreachable
from pyptx.frontend.core.values import Compound, Const, Value
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import U32
from pyptx.lang import grid

# The attributes of an atomic on pyptx's own words, which no user's data depends on.
OWN_ATOMIC: dict[str, Any] = {
    "order": "relaxed",
    "scope": "device",
    "space": "global",
    "private": True,
}


def text(parts: Sequence[Value | str]) -> Value:
    """The concatenation of what `str` gives for each part."""
    values = [Const(part) if isinstance(part, str) else part for part in parts]
    strings = [x.value for x in values if isinstance(x, Const) and type(x.value) is str]
    return (
        Const("".join(strings)) if len(strings) == len(values) else Compound("text", tuple(values))
    )


def halt(cx: Context) -> NoReturn:
    if words := cx.function.hidden.get("grid"):  # or other blocks would wait for ever
        cx.b.emit(
            ops.ATOMIC_STORE, [cx.b.offset(words, grid.FAILED, 4), constant(1, U32)], **OWN_ATOMIC
        )
    if cx.options.check and cx.target.has_monitor:
        cx.b.emit(ops.OBSERVE, event="fail")
    if cx.function.before_halt:
        cx.function.before_halt()
    cx.function.halts.append(cx.b.emit(ops.RETURN, failed=True))
    raise Unreachable


def check(cx: Context, condition: ir.Value, parts: Sequence[Value | str]) -> None:
    flow.when(cx, cx.b.negate(condition), lambda: cx.language.fail(cx, text(parts)))


def require(cx: Context, condition: ir.Value, problem: str, hint: str) -> None:
    """Like `check`, but a compile error if it is sure to fail."""
    if ir.is_constant(condition, False):
        raise CompileError(problem, hint)
    check(cx, condition, [problem])
