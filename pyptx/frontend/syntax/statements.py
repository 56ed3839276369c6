"""Executes statements."""

from __future__ import annotations

import ast
import sys

from pyptx.errors import CompileError
from pyptx.frontend.core import failures, flow
from pyptx.frontend.core.array_values import is_any_array
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import NONE, UNSET, Box, Const, Value, View, is_none
from pyptx.frontend.semantics import (
    binding,
    checks,
    names,
    operators,
    places,
    repetition,
    reports,
    structs,
)
from pyptx.frontend.syntax import (
    calling,
    comprehensions,
    dispatch,
    expressions,
    functions,
    loops,
    patterns,
)
from pyptx.frontend.syntax.dispatch import run
from pyptx.frontend.syntax.targets import accessors, assign
from pyptx.ir import nodes as ir
from pyptx.lang.compile_time import static


def _assign(cx: Context, node: ast.Assign) -> None:
    unpacks = len(node.targets) == 1 and isinstance(node.targets[0], (ast.Tuple, ast.List))
    value = (comprehensions.consumed if unpacks else dispatch.evaluate)(cx, node.value)
    for target in node.targets:
        assign(cx, target, value)


def _annotated_assign(cx: Context, node: ast.AnnAssign) -> None:
    if node.value:
        value = dispatch.evaluate(cx, node.value)
        annotation = dispatch.annotation(cx, node.annotation)
        assign(
            cx,
            node.target,
            binding.annotated(cx, value, annotation, f"`{ast.unparse(node.target)}`"),
        )


def _augmented_assign(cx: Context, node: ast.AugAssign) -> None:
    read, write = accessors(cx, node.target)
    target = read()
    old = places.load(cx, target) if isinstance(target, places.Place) else target
    name, operand = expressions.OPERATORS[type(node.op)], dispatch.evaluate(cx, node.value)
    if is_any_array(old) and not structs.class_of(operand):
        cx.call(Const(operators.UFUNCS[name]), [old, operand], {"out": old})
        if not isinstance(old, View):  # it may be a copy, made by an index of arrays
            write(old)
        return
    new = structs.special(cx, f"__i{name}__", old, operand)
    if new is None and isinstance(old := structs.unpack(cx, old), Box) and old.cls is list:
        operand = structs.new_list(repetition.all_items(cx, operand)) if name == "add" else operand
        cx.write(old, tuple(repetition.all_items(cx, operators.binary(cx, name, old, operand))))
        new = old
    new = new or operators.binary(cx, name, old, operand)
    if isinstance(target, places.Place):
        places.store(cx, target, new)
    else:
        write(new)


def _if(cx: Context, node: ast.If) -> None:
    test, live = dispatch.condition(cx, node.test), cx.frame.code.scope.live_after[node]
    flow.branch(cx, test, lambda: run(cx, node.body), lambda: run(cx, node.orelse), live)


def _return(cx: Context, node: ast.Return) -> None:
    value = dispatch.evaluate(cx, node.value) if node.value else NONE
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
        return failures.text([prefix, dispatch.evaluate(cx, node.msg)])

    callee = node.test.func if isinstance(node.test, ast.Call) else None
    is_static = callee is not None and dispatch.annotation(cx, callee) is static
    if sys.flags.optimize and not (is_static or cx.frame.code.is_library):
        return
    test = dispatch.condition(cx, node.test)
    if is_static and ir.is_constant(test, False):
        text = message()
        shown = text.value if isinstance(text, Const) else "assertion failed"
        raise CompileError(shown, "the kernel does not accept these types or constants")
    flow.when(cx, cx.b.negate(test), lambda: reports.fail(cx, message()))


def _define(cx: Context, node: ast.FunctionDef) -> None:
    decorators = calling.evaluate_all(cx, node.decorator_list)
    function: Value = functions.make_closure(cx, node)
    for decorator in reversed(decorators):
        function = cx.call(decorator, [function], {})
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


dispatch.STATEMENTS |= {
    ast.Expr: lambda cx, node: dispatch.evaluate(cx, node.value),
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
