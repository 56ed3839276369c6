"""Calls that are replaced with the function's one expression.

That keeps a use of CUDA's headers as short as it is in C++, and lets `v[i] = x` be a plain store.
"""

from __future__ import annotations

from collections.abc import Hashable

from pyptx.translate import assignments, operands
from pyptx.translate.ctype import is_stateless
from pyptx.translate.places import Part, Place, Variable
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import THIS, Usage, arguments_of
from pyptx.translate.values import sized


def _expression(function: Node) -> Node | None:
    only = function.body.children[0] if function.body and len(function.body.children) == 1 else None
    if only and only.kind == "RETURN_STMT" and only.operands:
        return only.operands[0]
    return only if only and only.is_expression else None


def suits(function: Node) -> bool:
    is_accessor = function.kind == "CXX_METHOD" and function.result.kind == "reference"
    if function.kind == "CONSTRUCTOR" or not (function.is_builtin or is_accessor):
        return False
    if not (expression := _expression(function)):
        return False
    usage = Usage(expression)
    copies = [x.key for x in function.arguments if x.type.kind != "reference"]
    if any(x in usage.boxed or x in usage.assigned for x in copies):
        return False
    if not function.is_builtin and any(x.kind == "CALL_EXPR" for x in expression.walk()):
        return False
    owners = sum(x.is_own_member for x in expression.walk())
    return owners < 2 and all(usage.mentions[x.key] < 2 for x in function.arguments)


def only_fills(constructor: Node) -> bool:
    """Whether it only gives each field, in order, the argument in that place."""
    fields = constructor.parent.fields if constructor.parent else []
    written = [x.name for x in constructor.children if x.kind == "MEMBER_REF"]
    given = [x.bare.referenced for x in constructor.operands]
    parameters = constructor.arguments
    return bool(
        constructor.body
        and not constructor.body.children
        and written == [x.name for x in fields] != []
        and [x and x.key for x in given] == [x.key for x in parameters]
        and all(
            x.type == y.type and x.type.is_number for x, y in zip(fields, parameters, strict=False)
        )
    )


def _bound(s: Scope, parameter: Node, argument: Node) -> Place:
    type = parameter.type
    target = type.target if type.kind == "reference" else type
    if is_stateless(target.inner or target):
        return Part(Variable(sized("None", target)), target)
    if type.kind == "reference" and not argument.is_converted:
        return operands.place(s, argument)
    if target.kind in ("pointer", "array"):
        return Part(Variable(operands.pointer(s, argument)), target)
    return Part(Variable(s.once(operands.value(s, argument, target))), target)


def expand(s: Scope, node: Node, function: Node, owner: Place | None) -> Place:
    if not function.is_builtin:
        s.program.faults.require_sound(function.pattern)
    expression = _expression(function)
    assert expression
    pairs = zip(function.arguments, arguments_of(node, function), strict=True)
    bound: dict[Hashable, Place] = {x.key: _bound(s, x, y) for x, y in pairs}
    outer = s.places
    s.places = outer | bound | ({THIS: owner} if owner else {})
    try:
        return _result(s, function, expression)
    except Refusal as refusal:
        if refusal.is_builtin:
            raise Refusal(node, f"in `{function.name}`, {refusal.reason}") from None
        raise
    finally:
        s.places = outer


def _result(s: Scope, function: Node, expression: Node) -> Place:
    type = function.result
    if type.kind == "reference":
        return operands.place(s, expression)
    if type.kind == "void":
        assignments.discard(s, expression)
        return Part(Variable(sized("None", type)), type)
    return Part(Variable(operands.initial(s, expression, type)), type)
