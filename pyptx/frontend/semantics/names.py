"""Reading and assigning variables."""

from __future__ import annotations

from itertools import pairwise

from pyptx.capture.reads import MISSING
from pyptx.errors import CompileError
from pyptx.frontend.core import captures, flow, promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    UNSET,
    Box,
    Complex,
    Conflict,
    Const,
    Number,
    Value,
    is_bool,
    is_literal,
)
from pyptx.frontend.semantics import checks

_TRUE = Const(True)


def _cell(cx: Context, name: str) -> Box | None:
    return cx.frame.overlay.get(name) or cx.frame.cells.get(name)


def mangled(cx: Context, name: str) -> str:
    """`__x` as Python spells it inside a class."""
    if name.startswith("__") and not name.endswith("__"):
        parts = cx.frame.code.function.__code__.co_qualname.split(".")
        for owner, inner in reversed(list(pairwise(parts))):
            if "<locals>" not in (owner, inner):
                return f"_{owner.lstrip('_')}{name}"
    return name


def was_left_behind(cx: Context, name: str) -> bool:
    """Whether it means a variable of an enclosing function that the closure lacks.

    From Python 3.14 on, or with postponed annotations, an annotation in a body captures nothing.
    """
    code = cx.frame.code
    if _cell(cx, name) or name in code.scope.locals or name in code.function.__code__.co_freevars:
        return False
    return name in code.definition.outer_variables


def read(cx: Context, name: str) -> Value:
    code = cx.frame.code
    if cell := _cell(cx, name):
        value = cx.items(cell)[0]
    elif name in code.scope.locals:
        value = cx.state.variables.get(name, UNSET)
    else:
        name = mangled(cx, name)
        kind = "cell" if name in code.function.__code__.co_freevars else "global"
        if (thing := cx.dependencies.read(kind, code.function, name)) is MISSING:
            raise CompileError(
                f"name `{name}` is not defined", "define it before the kernel is launched"
            )
        return captures.capture(cx, thing)
    if isinstance(value, Conflict):
        raise CompileError(f"`{name}` cannot be used here: {value.message}", value.hint)
    if value is UNSET:
        error = CompileError(f"`{name}` is read before it is set", "assign it first", cx.b.span)
        if not cx.function.loop_depth:
            raise error
        cx.function.unset_reads.append(error)  # an earlier iteration may turn out to set it
        flow.dead_end(cx)
    if cx.options.check and not cell:
        checks.variable(cx, name)
    return value


def _is_python_number(value: Value) -> bool:
    part = value.real if isinstance(value, Complex) else value
    return not is_bool(value) and (is_literal(value) or (isinstance(part, Number) and part.weak))


def assign(cx: Context, name: str, value: Value) -> None:
    frame = cx.frame
    if name not in frame.overlay and (
        frame.code.scope.bindings[name] > 1 or name not in frame.code.scope.locals
    ):
        if frame.numeric.setdefault(name, _is_python_number(value)):
            value = promotion.widen_variable(cx, value)
        elif not is_literal(value):
            value = promotion.as_variable(value)
    bind(cx, name, value)


def bind(cx: Context, name: str, value: Value) -> None:
    """Assign without widening, as a `for` does."""
    if cell := _cell(cx, name):
        cx.write(cell, (value,))
    elif name not in cx.frame.code.scope.locals:
        raise CompileError(
            f"a kernel cannot assign `{name}`, which belongs to the host",
            captures.CAPTURED.partition("\n")[2],
        )
    elif value is UNSET:
        cx.state.variables.pop(name, None)
        cx.state.variables.pop(name + checks.SET, None)
    else:
        cx.state.variables[name] = value
        if cx.options.check and not cx.frame.code.is_library:
            cx.state.variables[name + checks.SET] = _TRUE
