"""Evaluates expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from pyptx.errors import CompileError, locate
from pyptx.frontend import (
    attributes,
    calls,
    comparisons,
    comprehensions,
    flow,
    generators,
    inlining,
    iteration,
    names,
    operators,
    places,
    reports,
    structs,
    subscripts,
)
from pyptx.frontend.aggregates import NotStatic, is_static, to_python
from pyptx.frontend.context import Context
from pyptx.frontend.origins import is_library
from pyptx.frontend.rules import rule_for
from pyptx.frontend.values import (
    NONE,
    Compound,
    Const,
    Iterator,
    Number,
    Tuple,
    Value,
    describe,
    is_a,
    is_bool,
)
from pyptx.ir import nodes as ir
from pyptx.lang.compile_time import static

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.MatMult: "matmul"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


def evaluate(cx: Context, node: ast.expr) -> Value:
    value = reference(cx, node)
    if type(value) is Iterator and not isinstance(node, ast.Call):
        iteration.note_named(cx, value)
    return places.load(cx, value) if isinstance(value, places.Place) else value


def reference(cx: Context, node: ast.expr) -> Value:
    """Like `evaluate`, but an array's element stays a place in memory."""
    outer = cx.b.span
    try:
        if (translate := _RULES.get(type(node))) is None:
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
            return operators.truth(cx, _short_circuit(cx, isinstance(node.op, ast.And), tests))
        return operators.truth(cx, evaluate(cx, node))
    except CompileError as error:
        locate(error, cx.span(node))
        raise


def annotation(cx: Context, node: ast.expr) -> Any:
    """The value of an annotation inside a function, or None if it has none that kernels know."""
    if not all(isinstance(n, _IN_ANNOTATIONS) for n in ast.walk(node)):
        return None
    try:
        return to_python(cx, evaluate(cx, node))
    except (CompileError, NotStatic):
        return None


_IN_ANNOTATIONS = (ast.Name, ast.Attribute, ast.Subscript, ast.Tuple, ast.Constant, ast.Load)


def _constant(cx: Context, node: ast.Constant) -> Value:
    return Const(node.value)


def _short_circuit(cx: Context, is_and: bool, operands: Sequence[Callable[[], Value]]) -> Value:
    for i, operand in enumerate(operands[:-1]):
        value = operand()
        truth = operators.truth(cx, value)
        if not isinstance(truth, ir.Constant):
            decided = Const(not is_and) if is_bool(value) else value
            arms = [lambda: _short_circuit(cx, is_and, operands[i + 1 :]), lambda: decided]  # noqa: B023
            return flow.branch(cx, truth, arms[not is_and], arms[is_and])
        if truth.value != is_and:
            return value
    return operands[-1]()


def _bool_op(cx: Context, node: ast.BoolOp) -> Value:
    operands = [lambda x=x: evaluate(cx, x) for x in node.values]
    return _short_circuit(cx, isinstance(node.op, ast.And), operands)


def _compare(cx: Context, node: ast.Compare) -> Value:
    values = [evaluate(cx, node.left)]

    def link(op: ast.cmpop, right: ast.expr) -> Value:
        values.append(evaluate(cx, right))
        a, b = values[-2:]
        if isinstance(op, (ast.Is, ast.IsNot)):
            result = comparisons.identical(cx, a, b)
        elif isinstance(op, (ast.In, ast.NotIn)):
            result = comparisons.contains(cx, b, a)
        else:
            return comparisons.compare(cx, OPERATORS[type(op)], a, b)
        return operators.negation(cx, result) if isinstance(op, (ast.IsNot, ast.NotIn)) else result

    pairs = zip(node.ops, node.comparators, strict=True)
    return _short_circuit(cx, True, [lambda pair=pair: link(*pair) for pair in pairs])


def _binary(cx: Context, node: ast.BinOp) -> Value:
    left = evaluate(cx, node.left)
    return operators.binary(cx, OPERATORS[type(node.op)], left, evaluate(cx, node.right))


def _unary(cx: Context, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return operators.boolean(cx.b.negate(condition(cx, node.operand)))
    return operators.unary(cx, OPERATORS[type(node.op)], evaluate(cx, node.operand))


def _conditional(cx: Context, node: ast.IfExp) -> Value:
    test = condition(cx, node.test)
    return flow.branch(cx, test, lambda: evaluate(cx, node.body), lambda: evaluate(cx, node.orelse))


def _named(cx: Context, node: ast.NamedExpr) -> Value:
    value = evaluate(cx, node.value)
    names.assign(cx, node.target.id, value)
    return value


def evaluate_all(cx: Context, nodes: Sequence[ast.expr]) -> list[Value]:
    """The items of a display or the arguments of a call, with `*` expanded."""
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += iteration.all_items(cx, consumed(cx, node.value))
        else:
            values.append(evaluate(cx, node))
    return values


def consumed(cx: Context, node: ast.expr) -> Value:
    """An expression that is iterated at once, so that a generator can be run ahead of time."""
    if isinstance(node, ast.GeneratorExp):
        return Tuple(tuple(comprehensions.collect(cx, node)))
    return evaluate(cx, node)


def _call(cx: Context, node: ast.Call) -> Value:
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
        if isinstance(arg, ast.GeneratorExp) and (cx.static_depth or _consumes_at_once(callee)):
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
    return calls.call(cx, callee, args, keywords)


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
        return {str(key): structs.capture(cx, item) for key, item in value.value.items()}
    raise CompileError(
        f"`**` cannot take {describe(value)}", "pass a dictionary with constant keys"
    )


def _static(cx: Context, node: ast.expr) -> Value:
    cx.static_depth += 1
    try:
        value = evaluate(cx, node)
    finally:
        cx.static_depth -= 1
    if not is_static(cx, value):
        hint = "use only literals, globals, types, static shapes and `px.Const` parameters in it"
        raise CompileError(
            f"px.static got {describe(value)}, which is only known at run time", hint
        )
    return Const(to_python(cx, value)) if isinstance(value, Number) and value.weak else value


def _formatted(cx: Context, node: ast.FormattedValue) -> Value:
    value = evaluate(cx, node.value)
    spec = evaluate(cx, node.format_spec) if node.format_spec else Const("")
    return reports.field(cx, value, spec, chr(node.conversion) if node.conversion > 0 else "")


def _constant_display(cx: Context, node: ast.Set | ast.Dict) -> Value:
    if isinstance(node, ast.Set):
        result = calls.try_natively(cx, frozenset, [Tuple(tuple(evaluate_all(cx, node.elts)))], {})
    else:
        keyed = [(key, value) for key, value in zip(node.keys, node.values, strict=True) if key]
        pairs = Tuple(tuple(Tuple(tuple(evaluate_all(cx, pair))) for pair in keyed))
        result = calls.try_natively(cx, dict, [pairs], {}) if len(keyed) == len(node.keys) else None
    if result is None:
        raise CompileError(
            "a set or a dictionary can hold only constants", "use a tuple or a dataclass"
        )
    return result


def _subscript(cx: Context, node: ast.Subscript) -> Value:
    container = reference(cx, node.value)
    return subscripts.get(cx, container, evaluate(cx, node.slice))


def _slice(cx: Context, node: ast.Slice) -> Value:
    parts = (node.lower, node.upper, node.step)
    return Compound("slice", tuple(evaluate(cx, part) if part else NONE for part in parts))


_RULES: dict[type, Callable[[Context, Any], Value]] = {
    ast.Constant: _constant,
    ast.Name: lambda cx, node: names.read(cx, node.id),
    ast.Attribute: lambda cx, node: attributes.get(
        cx, reference(cx, node.value), names.mangled(cx, node.attr)
    ),
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _bool_op,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.NamedExpr: _named,
    ast.Call: _call,
    ast.Lambda: lambda cx, node: inlining.make_closure(cx, node),
    ast.Tuple: lambda cx, node: Tuple(tuple(evaluate_all(cx, node.elts))),
    ast.List: lambda cx, node: structs.new_list(evaluate_all(cx, node.elts)),
    ast.Set: _constant_display,
    ast.Dict: _constant_display,
    ast.ListComp: lambda cx, node: structs.new_list(comprehensions.collect(cx, node)),
    ast.GeneratorExp: lambda cx, node: comprehensions.generate(cx, node),
    ast.JoinedStr: lambda cx, node: reports.text(evaluate_all(cx, node.values)),
    ast.FormattedValue: _formatted,
    ast.Yield: lambda cx, node: generators.yield_(cx, node),
    ast.YieldFrom: lambda cx, node: generators.yield_from(cx, node),
}
