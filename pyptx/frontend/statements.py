"""Executes statements."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pyptx.errors import CompileError, locate
from pyptx.frontend import (
    attributes,
    binding,
    calls,
    checks,
    expressions,
    flow,
    inlining,
    iteration,
    loops,
    names,
    operators,
    patterns,
    places,
    reports,
    structs,
    subscripts,
)
from pyptx.frontend.context import Context
from pyptx.frontend.values import NONE, UNSET, Box, Const, Value, is_none
from pyptx.ir import nodes as ir
from pyptx.lang.compile_time import static

Bind = Callable[[Context, str, Value], None]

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
            if (execute := _RULES.get(type(node))) is None:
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


def assign(cx: Context, target: ast.expr, value: Value, bind: Bind | None = None) -> None:
    try:
        if isinstance(target, ast.Name):
            (bind or names.assign)(cx, target.id, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for part, item in _unpack(cx, target.elts, iteration.all_items(cx, value)):
                assign(cx, part, item, bind)
        else:
            _accessors(cx, target)[1](value)
    except CompileError as error:
        locate(error, cx.span(target))
        raise


def _unpack(
    cx: Context, targets: list[ast.expr], items: list[Value]
) -> list[tuple[ast.expr, Value]]:
    star = next((i for i, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    spare = len(items) - len(targets)
    if spare < -1 or (star is None and spare):
        raise CompileError(
            f"cannot unpack {len(items)} values into {len(targets)} names",
            "give one name for each value",
        )
    if star is not None:
        end = star + spare + 1
        items = [*items[:star], structs.new_list(items[star:end]), *items[end:]]
    return [
        (t.value if isinstance(t, ast.Starred) else t, x)
        for t, x in zip(targets, items, strict=True)
    ]


def _accessors(
    cx: Context, target: ast.expr
) -> tuple[Callable[[], Value], Callable[[Value], None]]:
    """Evaluate a target's operands once. Returns how to read it and how to write it."""
    if isinstance(target, ast.Name):
        return lambda: expressions.evaluate(cx, target), lambda x: names.assign(cx, target.id, x)
    assert isinstance(target, (ast.Attribute, ast.Subscript))
    owner = expressions.reference(cx, target.value)
    if isinstance(target, ast.Attribute):
        name = names.mangled(cx, target.attr)
        return lambda: attributes.get(cx, owner, name), lambda x: attributes.put(cx, owner, name, x)
    index = expressions.evaluate(cx, target.slice)
    return lambda: subscripts.get(cx, owner, index), lambda x: subscripts.put(cx, owner, index, x)


def _assign(cx: Context, node: ast.Assign) -> None:
    unpacks = len(node.targets) == 1 and isinstance(node.targets[0], (ast.Tuple, ast.List))
    value = (expressions.consumed if unpacks else expressions.evaluate)(cx, node.value)
    for target in node.targets:
        assign(cx, target, value)


def _annotated_assign(cx: Context, node: ast.AnnAssign) -> None:
    if node.value:
        value = expressions.evaluate(cx, node.value)
        annotation = expressions.annotation(cx, node.annotation)
        assign(
            cx,
            node.target,
            binding.annotated(cx, value, annotation, f"`{ast.unparse(node.target)}`"),
        )


def _augmented_assign(cx: Context, node: ast.AugAssign) -> None:
    read, write = _accessors(cx, node.target)
    target = read()
    old = places.load(cx, target) if isinstance(target, places.Place) else target
    name, operand = expressions.OPERATORS[type(node.op)], expressions.evaluate(cx, node.value)
    new = structs.special(cx, f"__i{name}__", old, operand)
    if new is None and isinstance(old := structs.unpack(cx, old), Box) and old.cls is list:
        operand = structs.new_list(iteration.all_items(cx, operand)) if name == "add" else operand
        cx.write(old, tuple(iteration.all_items(cx, operators.binary(cx, name, old, operand))))
        new = old
    new = new or operators.binary(cx, name, old, operand)
    if isinstance(target, places.Place):
        places.store(cx, target, new)
    else:
        write(new)


def _if(cx: Context, node: ast.If) -> None:
    test, live = expressions.condition(cx, node.test), cx.frame.code.scope.live_after[node]
    flow.branch(cx, test, lambda: run(cx, node.body), lambda: run(cx, node.orelse), live)


def _return(cx: Context, node: ast.Return) -> None:
    value = expressions.evaluate(cx, node.value) if node.value else NONE
    if cx.frame.consumer and not is_none(value):
        raise CompileError("a generator cannot return a value in a kernel", "yield it instead")
    if len(cx.frames) == 1:
        checks.observe(cx, "leave")
    flow.leave(cx, cx.frame.returns, cx.frame.check_result(value))


def _assert(cx: Context, node: ast.Assert) -> None:
    def message() -> Value:
        if node.msg is None:
            return Const("assertion failed")
        prefix = "" if cx.frame.code.is_library else "assertion failed: "
        return reports.text([prefix, expressions.evaluate(cx, node.msg)])

    callee = node.test.func if isinstance(node.test, ast.Call) else None
    is_static = callee is not None and expressions.annotation(cx, callee) is static
    if sys.flags.optimize and not (is_static or cx.frame.code.is_library):
        return
    test = expressions.condition(cx, node.test)
    if is_static and ir.is_constant(test, False):
        text = message()
        shown = text.value if isinstance(text, Const) else "assertion failed"
        raise CompileError(shown, "the kernel does not accept these types or constants")
    flow.when(cx, cx.b.negate(test), lambda: reports.fail(cx, message()))


def _define(cx: Context, node: ast.FunctionDef) -> None:
    decorators = expressions.evaluate_all(cx, node.decorator_list)
    function: Value = inlining.make_closure(cx, node)
    for decorator in reversed(decorators):
        function = calls.call(cx, decorator, [function], {})
    names.assign(cx, node.name, function)


def _declare(cx: Context, node: ast.Global | ast.Nonlocal) -> None:
    for name in cx.frame.code.scope.locals.intersection(node.names):
        if isinstance(node, ast.Nonlocal):
            raise CompileError(
                "`nonlocal` must not be inside a block", "move it to the top of the function"
            )
        raise CompileError(
            f"a kernel cannot assign the global `{name}`", "pass an array and write to that"
        )


def _delete(cx: Context, node: ast.Delete) -> None:
    for target in node.targets:
        if not isinstance(target, ast.Name):
            raise CompileError(
                "kernels can `del` only variables", "build a new list without the item"
            )
        names.bind(cx, target.id, UNSET)


_RULES: dict[type, Callable[[Context, Any], object]] = {
    ast.Expr: lambda cx, node: expressions.evaluate(cx, node.value),
    ast.Pass: lambda cx, node: None,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated_assign,
    ast.AugAssign: _augmented_assign,
    ast.If: _if,
    ast.Match: lambda cx, node: patterns.run_match(cx, node),
    ast.For: lambda cx, node: loops.run_for(cx, node),
    ast.While: lambda cx, node: loops.run_while(cx, node),
    ast.Break: lambda cx, node: flow.leave(cx, cx.frame.loops[-1][0]),
    ast.Continue: lambda cx, node: flow.leave(cx, cx.frame.loops[-1][1]),
    ast.Return: _return,
    ast.Assert: _assert,
    ast.FunctionDef: _define,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
    ast.Delete: _delete,
}
