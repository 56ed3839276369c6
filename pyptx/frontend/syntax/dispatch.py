"""Finds the translation of a node, and gives its errors their place in the source."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pyptx.errors import CompileError, locate
from pyptx.frontend.core import flow
from pyptx.frontend.core.aggregates import NotStatic, to_python
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Const, Iterator, Value, is_bool
from pyptx.frontend.semantics import iterators, names, operators, places
from pyptx.ir import nodes as ir

# By the class of the node. `expressions` and `statements` fill them.
EXPRESSIONS: dict[type, Callable[[Context, Any], Value]] = {}
STATEMENTS: dict[type, Callable[[Context, Any], object]] = {}


def evaluate(cx: Context, node: ast.expr) -> Value:
    value = reference(cx, node)
    if type(value) is Iterator and not isinstance(node, ast.Call):
        iterators.note_named(cx, value)
    return places.load(cx, value) if isinstance(value, places.Place) else value


def reference(cx: Context, node: ast.expr) -> Value:
    """Like `evaluate`, but an array's element stays a place in memory."""
    outer = cx.b.span
    try:
        if (translate := EXPRESSIONS.get(type(node))) is None:
            hint = "use a tuple, or build it outside the kernel"
            raise CompileError(
                f"kernels cannot use this kind of expression ({type(node).__name__})", hint
            )
        if not isinstance(node, ast.Constant):
            cx.b.span = cx.span(node)
        return translate(cx, node)
    except CompileError as error:
        locate(error, cx.span(node))
        raise
    finally:
        cx.b.span = outer


def condition(cx: Context, node: ast.expr) -> ir.Value:
    """The truth of an expression. The operands of `and` and `or` need no common type here."""
    try:
        if isinstance(node, ast.BoolOp):
            tests = [lambda x=x: operators.boolean(condition(cx, x)) for x in node.values]
            return operators.truth(cx, short_circuit(cx, isinstance(node.op, ast.And), tests))
        return operators.truth(cx, evaluate(cx, node))
    except CompileError as error:
        locate(error, cx.span(node))
        raise


def annotation(cx: Context, node: ast.expr) -> Any:
    """The value of an annotation inside a function, or None if it has none that kernels know."""
    if not all(isinstance(n, _IN_ANNOTATIONS) for n in ast.walk(node)):
        return None
    for name in (n.id for n in ast.walk(node) if isinstance(n, ast.Name)):
        if names.was_left_behind(cx, name):
            raise CompileError(
                f"Python did not keep `{name}` for this function, as only annotations mention it",
                f"convert with a call, as in `x = {name}(0)`, or add the statement `_ = {name}`",
            )
    try:
        return to_python(cx, evaluate(cx, node))
    except (CompileError, NotStatic):
        return None


_IN_ANNOTATIONS = (ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.Constant, ast.Load)


def short_circuit(cx: Context, is_and: bool, operands: Sequence[Callable[[], Value]]) -> Value:
    for i, operand in enumerate(operands[:-1]):
        value = operand()
        truth = operators.truth(cx, value)
        if not isinstance(truth, ir.Constant):
            decided = Const(not is_and) if is_bool(value) else value
            rest = partial(short_circuit, cx, is_and, operands[i + 1 :])
            if is_and:
                return flow.branch(cx, truth, rest, lambda: decided)  # noqa: B023
            return flow.branch(cx, truth, lambda: decided, rest)  # noqa: B023
        if truth.value != is_and:
            return value
    return operands[-1]()


_UNSUPPORTED = {
    ast.Raise: (
        "`raise`",
        "use `assert condition, message`, which raises px.KernelError on the host",
    ),
    ast.Try: ("`try`", "test the condition with `if`: nothing raises inside a kernel"),
    ast.With: ("`with`", "call the set-up and the clean-up yourself"),
    ast.Import: ("`import`", "import at the top of the module"),
    ast.ImportFrom: ("`import`", "import at the top of the module"),
    ast.ClassDef: ("`class`", "define the class outside the kernel"),
}


def run(cx: Context, body: Sequence[ast.stmt]) -> None:
    for node in body:
        span = cx.b.span = cx.span(node)
        try:
            if (execute := STATEMENTS.get(type(node))) is None:
                usual = (
                    f"this kind of statement ({type(node).__name__})",
                    "do it outside the kernel",
                )
                what, hint = _UNSUPPORTED.get(type(node), usual)
                raise CompileError(f"kernels cannot use {what}", hint)
            execute(cx, node)
        except CompileError as error:
            locate(error, span)
            raise
