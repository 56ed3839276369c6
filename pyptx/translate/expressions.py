"""Expressions. What Python can do only in a statement is written before the one that needs it."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from pyptx.translate import (
    assignments,
    calls,
    declarations,
    lambdas,
    operands,
    places,
    pointers,
    printing,
    values,
)
from pyptx.translate.ctype import BOOL, INT, LONG, UINT, CType, is_stateless
from pyptx.translate.intrinsics import MAX_THREADS
from pyptx.translate.operands import combine, condition, place, pointer, read, value
from pyptx.translate.places import ZERO, Part, Place, Pointer, Variable
from pyptx.translate.program import Variant
from pyptx.translate.scope import Scope
from pyptx.translate.structs import has_pointers, pointee
from pyptx.translate.syntax import Node, Refusal, unsupported
from pyptx.translate.usage import STEPS, THIS, gives_its_target, is_assignment, roots
from pyptx.translate.values import Value, literal, sized

_LITERALS = ("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR")
_CASTS = "CSTYLE CXX_STATIC CXX_REINTERPRET CXX_CONST CXX_FUNCTIONAL".split()
_MAX_GRID_X = (1 << 31) - 1
_MAX_GRID_Y = 65535
_COORDINATES = {  # its name in pyptx, its least value, and its most along x and along y or z
    "threadIdx": ("thread_idx", 0, MAX_THREADS - 1, MAX_THREADS - 1),
    "blockDim": ("block_dim", 1, MAX_THREADS, MAX_THREADS),
    "blockIdx": ("block_idx", 0, _MAX_GRID_X - 1, _MAX_GRID_Y - 1),
    "gridDim": ("grid_dim", 1, _MAX_GRID_X, _MAX_GRID_Y),
}


def evaluate(s: Scope, node: Node) -> Value | Pointer:
    count, written = len(s.lines), set(s.generics.written)
    try:
        result = _evaluate(s, node)
    except Refusal:
        if not (node.type.is_number and node.is_known):
            raise
        # What only C++ can compute, such as a trait, is often a constant.
        del s.lines[count:]
        s.generics.written = written
        return literal(node.constant or 0, node.type)
    return s.noted(result) if isinstance(result, Value) else result


def _evaluate(s: Scope, node: Node) -> Value | Pointer:
    kind = node.kind
    if node.type.kind == "other":
        raise s.program.faults.refusal(node, f"the type `{node.type.name}` is not supported")
    if node.kind != "UNEXPOSED_EXPR" and (named := s.program.macro_at(node)):
        return named
    if is_stateless(node.type) and node.bare.kind != "CALL_EXPR":
        return sized("None", node.type)
    if node.type.kind == "function" and node.bare.type.kind in ("null", "i32", "i64"):
        return sized("None", node.type)
    if node.is_reference_cast:
        return read(s, node, place(s, node))
    if node.is_wrapper or kind.removesuffix("_CAST_EXPR") in _CASTS:
        return _cast(s, node)
    if kind in (*_LITERALS, "CXX_UNARY_EXPR") and node.constant is not None:
        return literal(node.constant, node.type, s.program.source.text(node)[:2].lower() == "0x")
    if kind == "UNEXPOSED_EXPR" and not node.operands and node.type.kind in ("struct", "array"):
        return operands.zero(s, node, node.type)
    if node.type.kind == "function" and (function := _function(s, node)):
        return function
    if kind == "STRING_LITERAL":
        return printing.pointer_to(node)
    if kind == "LAMBDA_EXPR":
        return lambdas.define(s, node, "function")
    if kind == "DECL_REF_EXPR" and (constant := _constant(s, node)):
        return constant
    if kind == "MEMBER_REF_EXPR" and (coordinate := _coordinate(node)):
        return coordinate
    if is_assignment(node) or node.operator in STEPS:
        result = assignments.assign(s, node, is_used=True)
        assert result
        return result
    if kind == "CALL_EXPR":
        return calls.call(s, node)
    if kind == "CXX_THIS_EXPR":
        return pointers.address(s, node, s.places[THIS])
    if kind == "INIT_LIST_EXPR":
        return operands.braced(s, node, node.type)
    if kind == "CONDITIONAL_OPERATOR":
        return _choice(s, node)
    if kind == "BINARY_OPERATOR":
        return _binary(s, node)
    if kind == "UNARY_OPERATOR" and node.operator != "*":
        return _unary(s, node)
    if not is_place(node):
        raise unsupported(node)
    return read(s, node, place(s, node))


def is_place(node: Node) -> bool:
    node = node.bare
    kinds = ("DECL_REF_EXPR", "MEMBER_REF_EXPR", "ARRAY_SUBSCRIPT_EXPR")
    return (
        node.kind in kinds
        or node.is_reference_cast
        or (node.kind == "UNARY_OPERATOR" and node.operator == "*")
    )


def _function(s: Scope, node: Node) -> Value | None:
    """One that is passed as a value."""
    if node.kind == "UNARY_OPERATOR" or node.is_substituted:
        return value(s, node.operands[0])
    target = node.referenced if node.kind == "DECL_REF_EXPR" else None
    if not (target and target.kind in ("FUNCTION_DECL", "CXX_METHOD")):
        return None
    variant = Variant(is_shifted=s.program.function(target, node).trusts_alignment)
    function = s.program.call(target, node, variant)
    if function.globals:
        raise Refusal(node, f"`{target.name}` uses a global variable, so it cannot be passed on")
    if not function.settings:
        return sized(function.name, node.type)
    s.generics.pin_all()
    settings = ", ".join(function.settings.values())
    return sized(f"(lambda *args: {function.name}(*args, {settings}))", node.type)


def _constant(s: Scope, node: Node) -> Value | None:
    if name := s.generics.mention(node):
        return name
    if node.is_substituted:
        return value(s, node.operands[0], node.type)
    target = node.referenced
    return s.program.constant(target) if target and target.key not in s.places else None


def _coordinate(node: Node) -> Value | None:
    owner = node.operands[0].bare.referenced if node.operands else None
    if not (owner and owner.is_builtin and owner.name in _COORDINATES):
        return None
    return _axis(owner.name, node.name)


def _axis(variable: str, axis: str) -> Value:
    name, least, most_x, most_y = _COORDINATES[variable]
    return Value(
        f"px.{name}.{axis}", UINT, "int", bounds=(least, most_x if axis == "x" else most_y)
    )


def find_place(s: Scope, node: Node) -> Place:
    first = node.operands[0] if node.operands else None
    if node.kind == "DECL_REF_EXPR" and (target := node.referenced) and not _constant(s, node):
        if target.is_builtin and target.name in _COORDINATES:
            axes = (_axis(target.name, axis) for axis in "xyz")
            whole = values.call(s.program.type_name(node.type, node), node.type, *axes)
            return Part(Variable(whole), node.type)
        return s.places.get(target.key) or declarations.global_variable(s, node, target)
    if node.kind == "MEMBER_REF_EXPR" and not _coordinate(node):
        return _member(s, node, first)
    if node.kind == "ARRAY_SUBSCRIPT_EXPR":
        base, index = node.operands
        if base.type.is_integer:  # C allows `i[array]`
            base, index = index, base
        if base.bare.type.kind == "array" and is_place(base):
            array = place(s, base)
            if array.type.kind == "array":
                return places.item(array, value(s, index))
        return places.dereference(pointer(s, base).moved("+", value(s, index)))
    if node.kind == "UNARY_OPERATOR" and node.operator == "*" and first:
        if first.bare.kind == "CXX_THIS_EXPR":
            return s.places[THIS]
        return places.dereference(pointer(s, first))
    if gives_its_target(node) and not is_stateless(node.type):
        return assignments.changed(s, node)
    if node.operator == "," and first:
        assignments.discard(s, first)
        return place(s, node.operands[1])
    if node.kind == "CONDITIONAL_OPERATOR" and _is_in_memory(s, node):
        test = s.kept(_question(s, node), "is_first")  # a write to the place may change it
        return places.dereference(_pointer_choice(s, node, test, node.type, calls.alternative))
    if node.kind == "CALL_EXPR" and not is_assignment(node):
        return calls.place(s, node)
    if node.is_reference_cast:
        inner = place(s, node.operands[-1])
        if inner.type == node.type:
            return inner
        if inner.type.kind == "pointer":
            raise Refusal(node, "a reference to a pointer is not supported")
        start = pointers.address(s, node, inner)
        return places.dereference(pointers.recast(s, node, start, node.type))
    return Part(Variable(evaluate(s, node)), node.type)


def _is_in_memory(s: Scope, node: Node) -> bool:
    """Whether an arm of a choice is an lvalue that another name could change."""
    arms = node.operands[1:]
    if has_pointers(node.type) or not (node.type.is_number or node.type.kind == "struct"):
        return False
    if not all(map(_is_lvalue, arms)):
        return False
    return not all(isinstance(s.places.get(key), Part) for key in roots(node))


def _is_lvalue(node: Node) -> bool:
    inner = node.bare
    if inner.kind == "CONDITIONAL_OPERATOR":
        return not node.is_converted and all(map(_is_lvalue, inner.operands[1:]))
    callee = inner.callee if inner.kind == "CALL_EXPR" else None
    gives_reference = callee and callee.result.kind == "reference"
    return not node.is_converted and bool(is_place(inner) or gives_reference)


def _member(s: Scope, node: Node, owner: Node | None) -> Place:
    declared = node.referenced
    if not declared or declared.kind not in ("VAR_DECL", "ENUM_CONSTANT_DECL", "FIELD_DECL"):
        raise unsupported(node)
    if declared.kind != "FIELD_DECL":  # a static one
        found = s.program.constant(declared)
        return (
            Part(Variable(found), node.type)
            if found
            else declarations.global_variable(s, node, declared)
        )
    if owner is None or owner.bare.kind == "CXX_THIS_EXPR":
        whole = s.places[THIS]
    elif owner.type.kind in ("pointer", "array"):
        whole = places.dereference(pointer(s, owner))
    else:
        whole = s.language.find_place(s, owner.bare)
    return operands.field_of(s, node, whole, declared)


def _cast(s: Scope, node: Node) -> Value | Pointer:
    type = node.type
    if not node.operands:  # as in `float()`
        return operands.zero(s, node, type)
    inner = node.operands[-1]
    if type.kind == "pointer":
        return pointers.recast(s, node, pointer(s, inner), type.target)
    if type.kind in ("array", "function"):  # a parameter may be declared as an array
        return evaluate(s, inner)
    if type.kind == "struct" and inner.type != type and inner.kind != "INIT_LIST_EXPR":
        return read(s, node, operands.as_base(s, node, place(s, inner), type))
    if type.kind == "void":
        assignments.discard(s, inner)
        return sized("None", type)
    result = value(s, inner, type)
    return (
        values.held_as(result, type) if result.held == "integer" and not node.is_wrapper else result
    )


def _unary(s: Scope, node: Node) -> Value | Pointer:
    symbol = node.operator
    inner = node.operands[0]
    if symbol == "&":
        return pointers.address(s, node, place(s, inner))
    if symbol == "!":
        test = condition(s, inner)
        if test.number is not None:
            return literal(not test.number, BOOL)
        if test.text.endswith(" is not None") and test.level == values.COMPARISON:
            return replace(test, text=test.text.replace(" is not ", " is "))
        return sized(f"not {test.at(values.COMPARISON + 1)}", BOOL, values.NOT, test.has_effects)
    if symbol in ("-", "~"):
        return values.negation(symbol, value(s, inner, node.type))
    if symbol not in ("+", "__extension__"):
        raise unsupported(node)
    return evaluate(s, inner)


def _binary(s: Scope, node: Node) -> Value | Pointer:
    symbol = node.operator
    left, right = node.operands
    if symbol == ",":
        assignments.discard(s, left)
        return evaluate(s, right)
    if symbol in ("&&", "||"):
        return _logical(s, node, left, right)
    if {left.type.kind, right.type.kind} & {"pointer", "array"}:
        return _pointer_operation(s, node, left, right)
    a, b = value(s, left), value(s, right)
    if node.is_builtin and node.constant is not None and None not in (a.number, b.number):
        return literal(node.constant, node.type)
    if node.is_builtin and symbol in ("<<", ">>") and b.number == 0:
        return a
    return _global_coordinate(symbol, a, b) or combine(node, symbol, a, b)


def _global_coordinate(symbol: str, a: Value, b: Value) -> Value | None:
    """A grid is taken to have fewer than 2**31 threads along each axis."""
    words = sorted(re.split(" [+*] ", f"{a.text} + {b.text}"))
    axis = words[0][-1]
    names = [word.removeprefix("px.").removesuffix(f".{axis}") for word in words]
    is_index = symbol == "+" and names == ["block_dim", "block_idx", "thread_idx"]
    if is_index and f"px.thread_idx.{axis}" in (a.text, b.text) and " * " in a.text + b.text:
        return Value(f"px.global_idx.{axis}", a.type, "int", bounds=(0, INT.bounds[1] - 1))
    if symbol == "*" and names == ["block_dim", "grid_dim"]:
        return Value(f"px.global_dim.{axis}", a.type, "int", bounds=(1, INT.bounds[1]))
    return None


def _logical(s: Scope, node: Node, left: Node, right: Node) -> Value:
    word, level = ("and", values.AND) if node.operator == "&&" else ("or", values.OR)
    with s.capture() as lines:
        a = value(s, left, BOOL)
    s.lines += lines
    if a.number is not None:
        is_decided = bool(a.number) == (word == "or")
        return a if is_decided else value(s, right, BOOL)
    with s.capture() as lines:
        b = value(s, right, BOOL)
    if not lines and b.number == (word == "and"):
        return a
    if not lines:
        text = f"{a.at(level if a.level == level else values.NOT)} {word} {b.at(values.NOT)}"
        return sized(text, BOOL, level, a.has_effects or b.has_effects)
    name = s.name("holds")
    s.emit(f"{name} = {a.text}")
    s.block(f"if not {name}:" if word == "or" else f"if {name}:", [*lines, f"{name} = {b.text}"])
    return sized(name, BOOL)


def _choice(s: Scope, node: Node) -> Value | Pointer:
    question, *answers = node.operands
    if (
        (node.is_builtin or s.node.template)
        and question.is_known
        and not s.generics.depends(question)
    ):
        s.generics.excuse(answers[bool(question.constant)])
        return evaluate(s, answers[not question.constant])
    if node.type.kind in ("pointer", "array"):
        return _pointer_choice(s, node, s.once(_question(s, node)), pointee(node.type), pointer)
    test = _question(s, node)
    with s.capture() as first:
        a = value(s, answers[0], node.type)
    with s.capture() as second:
        b = value(s, answers[1], node.type)
    return _chosen(s, test, first, second, *values.alike(a, b))


def _question(s: Scope, choice: Node) -> Value:
    with s.capture() as lines:  # its increments cannot wait, as an arm may read them
        test = condition(s, choice.operands[0])
    s.lines += lines
    return test


def _pointer_choice(
    s: Scope, node: Node, test: Value, target: CType, arm: Callable[[Scope, Node], Pointer]
) -> Pointer:
    with s.capture() as first:
        a = arm(s, node.operands[1])
    with s.capture() as second:
        b = arm(s, node.operands[2])
    if "None" not in (a.base, b.base) and a.target != b.target:
        a, b = (pointers.recast(s, node, x, target) for x in (a, b))
    base = a.base
    if a.base != b.base and (first or second):  # an arm's array may be made by its own lines
        base = s.name("array")
        first.append(f"{base} = {a.base}")
        second.append(f"{base} = {b.base}")
    elif a.base != b.base:
        base = f"({a.base} if {test.at(values.OR)} else {b.base})"
    offset = _chosen(s, test, first, second, *values.alike(a.offset, b.offset))
    offset = ZERO if a.offset.number == b.offset.number == 0 else offset
    is_steady = a.is_steady and a.base == b.base
    target = (b if a.base == "None" else a).target
    return Pointer(base, offset, target, a.is_shifted or b.is_shifted, is_steady)


def _chosen(
    s: Scope, test: Value, first: list[str], second: list[str], a: Value, b: Value
) -> Value:
    if first or second:
        name = s.name("chosen")
        s.block(f"if {test.text}:", [*first, f"{name} = {a.text}"])
        s.block("else:", [*second, f"{name} = {b.text}"])
        return replace(a, text=name, level=values.ATOM, number=None, has_effects=False)
    text = f"{a.at(values.OR)} if {test.at(values.OR)} else {b.text}"
    effects = a.has_effects or b.has_effects or test.has_effects
    return replace(a, text=text, level=values.CHOICE, number=None, has_effects=effects)


def _pointer_operation(s: Scope, node: Node, left: Node, right: Node) -> Value | Pointer:
    if left.type.is_integer or right.type.is_integer:
        start, step = (right, left) if left.type.is_integer else (left, right)
        return pointer(s, start).moved(node.operator, value(s, step))
    a, b = pointer(s, left), pointer(s, right)
    if "None" in (a.base, b.base) and node.operator in ("==", "!="):
        other = b.base if a.base == "None" else a.base
        test = f"{other} is None" if node.operator == "==" else f"{other} is not None"
        return sized(test, BOOL, values.COMPARISON)
    if a.base == b.base:
        return combine(node, node.operator, a.offset, b.offset)
    addresses = (values.convert(pointers.as_number(s, node, x), LONG) for x in (a, b))
    result = combine(node, node.operator, *addresses)
    if node.operator == "-":
        return combine(node, "/", result, literal(a.target.size, LONG))
    return result
