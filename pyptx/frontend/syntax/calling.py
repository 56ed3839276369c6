"""Calls, and the arguments and displays that `*` expands in."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from pyptx.capture.origins import is_library
from pyptx.errors import CompileError
from pyptx.frontend.core import captures
from pyptx.frontend.core.aggregates import is_static, to_python
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule_for
from pyptx.frontend.core.values import Compound, Const, Number, Value, describe, is_a
from pyptx.frontend.semantics import repetition
from pyptx.frontend.syntax import comprehensions
from pyptx.frontend.syntax.comprehensions import consumed
from pyptx.frontend.syntax.dispatch import evaluate
from pyptx.lang.compile_time import static


def evaluate_all(cx: Context, nodes: Sequence[ast.expr]) -> list[Value]:
    """The items of a display or the arguments of a call, with `*` expanded."""
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += repetition.all_items(cx, consumed(cx, node.value))
        else:
            values.append(evaluate(cx, node))
    return values


def call(cx: Context, node: ast.Call) -> Value:
    callee = evaluate(cx, node.func)
    if (
        isinstance(callee, Const)
        and callee.value is static
        and len(node.args) == 1
        and not node.keywords
    ):
        return _static(cx, node.args[0])
    if result := comprehensions.try_fold(cx, callee, node):
        return result
    args: list[Value] = []
    for arg in node.args:
        if isinstance(arg, ast.GeneratorExp) and (cx.nesting.static or _consumes_at_once(callee)):
            args.append(consumed(cx, arg))
        else:
            args += evaluate_all(cx, [arg])
    keywords: dict[str, Value] = {}
    for keyword in node.keywords:
        value = evaluate(cx, keyword.value)
        given = {keyword.arg: value} if keyword.arg else _mapping(cx, value)
        if twice := given.keys() & keywords.keys():
            raise CompileError(f"`{min(twice)}` is passed twice", "remove one of them")
        keywords |= given
    return cx.call(callee, args, keywords)


def _consumes_at_once(callee: Value) -> bool:
    """Whether it goes through an iterable once, before it does anything else."""
    if is_a(callee, "method"):
        return _consumes_at_once(callee.items[0])
    if not isinstance(callee, Const) or any(callee.value is x for x in (enumerate, iter, map, zip)):
        return False
    return bool(is_library(callee.value) or rule_for(callee.value))


def _mapping(cx: Context, value: Value) -> dict[str, Value]:
    if isinstance(value, Compound) and value.kind == "keywords":
        return dict(zip(value.detail, value.items, strict=True))
    if isinstance(value, Const) and isinstance(value.value, dict):
        cx.dependencies.read("content", value.value)
        return {str(key): captures.capture(cx, item) for key, item in value.value.items()}
    raise CompileError(
        f"`**` cannot take {describe(value)}", "pass a dictionary with constant keys"
    )


def _static(cx: Context, node: ast.expr) -> Value:
    cx.nesting.static += 1
    try:
        value = evaluate(cx, node)
    finally:
        cx.nesting.static -= 1
    if not is_static(cx, value):
        hint = "use only literals, globals, types, static shapes and `px.Const` parameters in it"
        raise CompileError(
            f"px.static got {describe(value)}, which is only known at run time", hint
        )
    return Const(to_python(cx, value)) if isinstance(value, Number) and value.weak else value
