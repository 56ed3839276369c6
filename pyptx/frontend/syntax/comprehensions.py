"""Comprehensions, and generator expressions that are consumed where they stand."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable

from pyptx.errors import CompileError
from pyptx.frontend.core import flow, promotion, values
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.scope import (
    bound_names,
    has_lambda,
    loop_names,
    mentioned_names,
    walrus_targets,
)
from pyptx.frontend.core.state import Label, LoopSite
from pyptx.frontend.core.values import Const, Tuple, Value, is_a
from pyptx.frontend.semantics import (
    iteration,
    iterators,
    names,
    operators,
    repetition,
)
from pyptx.frontend.semantics.repetition import extreme
from pyptx.frontend.syntax import dispatch, functions, targets
from pyptx.frontend.syntax.dispatch import evaluate
from pyptx.ir import nodes as ir

Comprehension = ast.ListComp | ast.GeneratorExp
_MAX_UNROLLED_FOLD = 64


def collect(cx: Context, node: Comprehension) -> list[Value]:
    """Every item. How many there are must be known at compile time."""
    return repetition.gather(cx, lambda visit: _walk(cx, node, visit, is_static=True))


def generate(cx: Context, node: ast.GeneratorExp) -> Value:
    """A generator expression as an iterator, which computes each element when it is asked for."""
    if (element := cx.frame.code.scope.deferred.get(node)) is None or cx.nesting.static:
        return iterators.new_iterator("iter", Tuple(tuple(collect(cx, node))))
    first, function = node.generators[0], functions.make_closure(cx, element)
    if len(node.generators) == 1 and not first.ifs and isinstance(first.target, ast.Name):
        source = iteration.source_of(cx, dispatch.evaluate(cx, first.iter))
        if iterators.as_generator(source):
            return cx.call_function(map, function, source)
        return iterators.new_iterator("generator expression", function, source)
    loads = [ast.copy_location(ast.Name(name, ast.Load()), node) for name in loop_names(node)]
    row = ast.copy_location(ast.Tuple([*loads], ast.Load()), node)
    rows = collect(cx, ast.copy_location(ast.GeneratorExp(row, node.generators), node))
    columns = zip(*(repetition.all_items(cx, row) for row in rows), strict=True)
    return iterators.new_iterator("generator expression", function, *map(Tuple, columns))


def try_fold(cx: Context, callee: Value, call: ast.Call) -> Value | None:
    """A reduction of a generator, which may then loop and filter at run time."""
    if not (
        isinstance(callee, Const)
        and call.args
        and isinstance(node := call.args[0], ast.GeneratorExp)
    ):
        return None
    extra = [
        *call.args[1:],
        *(keyword.value for keyword in call.keywords if keyword.arg == "start"),
    ]
    if len(extra) != len(call.args) - 1 + len(call.keywords):
        return None
    if (callee.value is any or callee.value is all) and not extra:
        return _search(cx, node, callee.value is any)
    if (callee.value is min or callee.value is max) and not extra:
        return extreme(cx, callee.value, lambda visit: _walk(cx, node, visit, is_static=False))
    if (callee.value is sum or callee.value is math.prod) and len(extra) < 2:
        start = dispatch.evaluate(cx, extra[0]) if extra else Const(int(callee.value is not sum))
        return _accumulate(cx, node, "add" if callee.value is sum else "mul", start)
    return None


def _search(cx: Context, node: Comprehension, wanted: bool) -> Value:
    found = Label()

    def visit(item: Value) -> None:
        truth = operators.truth(cx, item)
        flow.when(
            cx,
            truth if wanted else cx.b.negate(truth),
            lambda: flow.leave(cx, found, Const(wanted)),
        )

    def body() -> Value:
        _walk(cx, node, visit, is_static=False)
        return Const(not wanted)

    return flow.block(cx, found, body)


def _accumulate(cx: Context, node: Comprehension, operator: str, start: Value) -> Value:
    total = values.new_cell(promotion.as_variable(start))

    def visit(item: Value) -> None:
        cx.write(total, (operators.binary(cx, operator, cx.items(total)[0], item),))

    with cx.holding(total):
        _walk(cx, node, visit, is_static=False)
    return cx.state.heap.pop(total, total.initial).items[0]


def _walk(cx: Context, node: Comprehension, visit: repetition.Visit, is_static: bool) -> None:
    frame, outer = cx.frame, cx.frame.overlay
    first = dispatch.evaluate(cx, node.generators[0].iter)
    cells = {name: values.new_cell() for name in bound_names(g.target for g in node.generators)}

    def level(depth: int) -> None:
        if depth == len(node.generators):
            visit(dispatch.evaluate(cx, node.elt))
            return
        generator = node.generators[depth]
        iterable = dispatch.evaluate(cx, generator.iter) if depth else first

        def each(item: Value) -> None:
            targets.assign(cx, generator.target, item, names.bind)
            _filter(cx, generator.ifs, lambda: level(depth + 1), is_static)

        if is_static and is_a(iterable, "unroll"):
            iterable = iterable.items[0]
        site = LoopSite(generator, mentioned_names(node), walrus_targets(node))
        repetition.repeat(cx, iterable, each, site, None if is_static else _MAX_UNROLLED_FOLD)

    frame.overlay = outer | cells
    try:
        level(0)
    finally:
        frame.overlay = outer
    if not has_lambda(node):
        for cell in cells.values():
            cx.state.heap.pop(cell, None)


def _filter(cx: Context, tests: list[ast.expr], then: Callable[[], None], is_static: bool) -> None:
    if not tests:
        then()
        return
    test = dispatch.condition(cx, tests[0])
    if is_static and not isinstance(test, ir.Constant):
        hint = "use `a if condition else b` for each item, or write a loop"
        raise CompileError(
            "a comprehension's filter must be known at compile time", hint, cx.span(tests[0])
        )
    flow.when(cx, test, lambda: _filter(cx, tests[1:], then, is_static))


def consumed(cx: Context, node: ast.expr) -> Value:
    """An expression that is iterated at once, so that a generator can be run ahead of time."""
    if isinstance(node, ast.GeneratorExp):
        return Tuple(tuple(collect(cx, node)))
    return evaluate(cx, node)
