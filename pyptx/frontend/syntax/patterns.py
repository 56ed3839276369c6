"""The `match` statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import reduce

from pyptx.errors import CompileError, locate
from pyptx.frontend.core import flow
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.state import Label
from pyptx.frontend.core.values import Const, Tuple, Value, View
from pyptx.frontend.semantics import (
    attributes,
    comparisons,
    names,
    operators,
    optionals,
    structs,
)
from pyptx.frontend.syntax import dispatch
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL

Captures = dict[str, Value]
_TRUE, _FALSE = constant(True, BOOL), constant(False, BOOL)


def run_match(cx: Context, node: ast.Match) -> None:
    subject, done = dispatch.evaluate(cx, node.subject), Label()

    def attempt(case: ast.match_case) -> None:
        captures: Captures = {}

        def chosen() -> None:
            dispatch.run(cx, case.body)
            flow.leave(cx, done)

        def matched() -> None:
            for name, value in captures.items():
                names.assign(cx, name, value)
            flow.when(cx, dispatch.condition(cx, case.guard) if case.guard else _TRUE, chosen)

        flow.when(cx, _test(cx, case.pattern, subject, captures), matched)

    def cases() -> None:
        for case in node.cases:
            attempt(case)

    flow.block(cx, done, cases, cx.frame.code.scope.live_after[node])


def _test(cx: Context, pattern: ast.pattern, value: Value, captures: Captures) -> ir.Value:
    try:
        return _test_unlocated(cx, pattern, value, captures)
    except CompileError as error:
        locate(error, cx.span(pattern))
        raise


def _test_all(
    cx: Context, pairs: Iterable[tuple[ast.pattern, Value]], captures: Captures
) -> ir.Value:
    tests = (_test(cx, pattern, value, captures) for pattern, value in pairs)
    return reduce(lambda a, b: cx.b.apply(ops.AND, a, b), [_TRUE, *tests])


def _test_unlocated(
    cx: Context, pattern: ast.pattern, value: Value, captures: Captures
) -> ir.Value:
    if isinstance(pattern, ast.MatchValue):
        return operators.truth(
            cx, comparisons.compare(cx, "eq", value, dispatch.evaluate(cx, pattern.value))
        )
    if isinstance(pattern, ast.MatchSingleton):
        return operators.truth(cx, comparisons.identical(cx, value, Const(pattern.value)))
    if isinstance(pattern, (ast.MatchAs, ast.MatchStar)):
        if pattern.name:
            captures[pattern.name] = value
        inner = getattr(pattern, "pattern", None)
        return _test(cx, inner, value, captures) if inner else _TRUE
    if isinstance(pattern, ast.MatchOr):
        inside: Captures = {}
        tests = [_test(cx, option, value, inside) for option in pattern.patterns]
        if inside:
            raise CompileError(
                "the alternatives of a pattern cannot capture names", "write a case for each"
            )
        return reduce(lambda a, b: cx.b.apply(ops.OR, a, b), tests)
    if optional := optionals.parts(cx, value):
        return cx.b.apply(ops.AND, optional[0], _test(cx, pattern, optional[1], captures))
    if isinstance(pattern, ast.MatchSequence) and not isinstance(value, View):
        return _test_sequence(cx, pattern.patterns, value, captures)
    if isinstance(pattern, ast.MatchClass):
        return _test_class(cx, pattern, value, captures)
    raise CompileError("kernels cannot use this pattern", "match constants, tuples or structs")


def _test_sequence(
    cx: Context, patterns: list[ast.pattern], value: Value, captures: Captures
) -> ir.Value:
    if (found := structs.sequence_items(cx, value)) is None:
        return _FALSE
    items = list(found)
    for i, pattern in enumerate(patterns):
        if isinstance(pattern, ast.MatchStar) and (end := i + len(items) - len(patterns) + 1) >= i:
            items[i:end] = [structs.new_list(items[i:end])]
    if len(items) != len(patterns):
        return _FALSE
    return _test_all(cx, zip(patterns, items, strict=True), captures)


def _test_class(cx: Context, pattern: ast.MatchClass, value: Value, captures: Captures) -> ir.Value:
    cls = dispatch.evaluate(cx, pattern.cls)
    if ir.is_constant(operators.truth(cx, cx.call_function(isinstance, value, cls)), False):
        return _FALSE
    parts = [value]  # `int(n)` matches the number itself
    if structs.class_of(value) and pattern.patterns:
        order = attributes.get(cx, cls, "__match_args__")
        fields = (
            [x.value for x in order.items if isinstance(x, Const)]
            if isinstance(order, Tuple)
            else []
        )
        parts = [attributes.get(cx, value, name) for name in fields]
    if len(pattern.patterns) > len(parts):
        raise CompileError("this pattern has more parts than the class has fields", "remove some")
    named = [attributes.get(cx, value, name) for name in pattern.kwd_attrs]
    pairs = [
        *zip(pattern.patterns, parts, strict=False),
        *zip(pattern.kwd_patterns, named, strict=True),
    ]
    return _test_all(cx, pairs, captures)
