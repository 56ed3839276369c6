"""Evaluates expressions."""

from __future__ import annotations

import ast

from pyptx.errors import CompileError
from pyptx.frontend.core import failures, flow
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.state import LoopSite
from pyptx.frontend.core.values import (
    NONE,
    Compound,
    Const,
    Tuple,
    Value,
)
from pyptx.frontend.semantics import (
    attributes,
    comparisons,
    names,
    natives,
    operators,
    repetition,
    reports,
    structs,
    subscripts,
)
from pyptx.frontend.semantics.generators import hand_over
from pyptx.frontend.syntax import comprehensions, dispatch, functions
from pyptx.frontend.syntax.calling import call, evaluate_all
from pyptx.frontend.syntax.dispatch import condition, evaluate, reference, short_circuit

OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.MatMult: "matmul"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


def _constant(cx: Context, node: ast.Constant) -> Value:
    return Const(node.value)


def _bool_op(cx: Context, node: ast.BoolOp) -> Value:
    operands = [lambda x=x: evaluate(cx, x) for x in node.values]
    return short_circuit(cx, isinstance(node.op, ast.And), operands)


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
    return short_circuit(cx, True, [lambda pair=pair: link(*pair) for pair in pairs])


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


def _formatted(cx: Context, node: ast.FormattedValue) -> Value:
    value = evaluate(cx, node.value)
    spec = evaluate(cx, node.format_spec) if node.format_spec else Const("")
    return reports.field(cx, value, spec, chr(node.conversion) if node.conversion > 0 else "")


def _constant_display(cx: Context, node: ast.Set | ast.Dict) -> Value:
    if isinstance(node, ast.Set):
        result = natives.try_natively(
            cx, frozenset, [Tuple(tuple(evaluate_all(cx, node.elts)))], {}
        )
    else:
        keyed = [(key, value) for key, value in zip(node.keys, node.values, strict=True) if key]
        pairs = Tuple(tuple(Tuple(tuple(evaluate_all(cx, pair))) for pair in keyed))
        result = (
            natives.try_natively(cx, dict, [pairs], {}) if len(keyed) == len(node.keys) else None
        )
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


def yield_(cx: Context, node: ast.Yield) -> Value:
    hand_over(cx, evaluate(cx, node.value) if node.value else NONE)
    return NONE


def yield_from(cx: Context, node: ast.YieldFrom) -> Value:
    iterable = evaluate(cx, node.value)
    repetition.repeat(cx, iterable, lambda item: hand_over(cx, item), LoopSite(node))
    return NONE


dispatch.EXPRESSIONS |= {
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
    ast.Call: call,
    ast.Lambda: lambda cx, node: functions.make_closure(cx, node),
    ast.Tuple: lambda cx, node: Tuple(tuple(evaluate_all(cx, node.elts))),
    ast.List: lambda cx, node: structs.new_list(evaluate_all(cx, node.elts)),
    ast.Set: _constant_display,
    ast.Dict: _constant_display,
    ast.ListComp: lambda cx, node: structs.new_list(comprehensions.collect(cx, node)),
    ast.GeneratorExp: lambda cx, node: comprehensions.generate(cx, node),
    ast.JoinedStr: lambda cx, node: failures.text(evaluate_all(cx, node.values)),
    ast.FormattedValue: _formatted,
    ast.Yield: lambda cx, node: yield_(cx, node),
    ast.YieldFrom: lambda cx, node: yield_from(cx, node),
}
