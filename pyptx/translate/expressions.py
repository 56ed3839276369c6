"""Expressions. What Python can do only in a statement is written before the one that needs it."""

from __future__ import annotations

import re
from dataclasses import replace

from pyptx.translate import assignments, calls, declarations, operands, places, pointers, values
from pyptx.translate.ctype import BOOL, INT
from pyptx.translate.intrinsics import MAX_THREADS
from pyptx.translate.operands import combine, condition, place, pointer, read, value
from pyptx.translate.places import ZERO, Element, Part, Place, Pointer, Variable
from pyptx.translate.pointers import moved
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal, unsupported
from pyptx.translate.usage import STEPS, THIS, is_assignment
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
    kind = node.kind
    if node.type.kind == "other":
        raise Refusal(node, f"the type `{node.type.name}` is not supported")
    if node.kind != "UNEXPOSED_EXPR" and (named := s.program.macro_at(node)):
        return named
    if node.is_wrapper or kind.removesuffix("_CAST_EXPR") in _CASTS:
        return _cast(s, node)
    if kind in (*_LITERALS, "CXX_UNARY_EXPR") and node.constant is not None:
        text = s.program.source.text(node)
        size = re.fullmatch(r"sizeof *\((\w+)\)", text)
        if size and size[1] in s.type_names.values():
            return Value(f"{size[1]}.itemsize", node.type, "constant", bounds=(1, 8))
        return literal(node.constant, node.type, text.lower().startswith("0x"))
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
    return node.kind in kinds or (node.kind == "UNARY_OPERATOR" and node.operator == "*")


def _constant(s: Scope, node: Node) -> Value | None:
    if node.operands and not node.name:  # a template's parameter, which clang has replaced
        if not s.constants:  # of a class, each instance of which stands alone
            return value(s, node.operands[0], node.type)
        if (name := s.program.source.text(node)) not in s.constants:
            raise Refusal(node, "a template's parameter is used inside a macro")
        return s.constants[name]
    target = node.referenced
    return s.program.constant(target) if target and target.key not in s.places else None


def _coordinate(node: Node) -> Value | None:
    owner = node.operands[0].bare.referenced if node.operands else None
    if not (owner and owner.is_builtin and owner.name in _COORDINATES):
        return None
    name, least, most_x, most_y = _COORDINATES[owner.name]
    most = most_x if node.name == "x" else most_y
    return Value(f"px.{name}.{node.name}", node.type, "int", bounds=(least, most))


def find_place(s: Scope, node: Node) -> Place:
    first = node.operands[0] if node.operands else None
    if node.kind == "DECL_REF_EXPR" and (target := node.referenced) and not _constant(s, node):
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
        return places.dereference(pointers.moved(node, pointer(s, base), "+", value(s, index)))
    if node.kind == "UNARY_OPERATOR" and node.operator == "*" and first:
        if first.bare.kind == "CXX_THIS_EXPR":
            return s.places[THIS]
        return places.dereference(pointer(s, first))
    if node.kind == "CALL_EXPR":
        result = calls.call(s, node, wants_place=True)
        if isinstance(result, Pointer):
            return places.dereference(result)
        return Part(Variable(result), node.type)
    if node.kind.endswith("_CAST_EXPR") and node.type != node.operands[-1].type:
        if "&" in s.program.source.text(node).partition(node.operands[-1].bare.name or "(")[0]:
            raise Refusal(node, "a cast to a reference is not supported: cast a pointer")
    return Part(Variable(evaluate(s, node)), node.type)


def _member(s: Scope, node: Node, owner: Node | None) -> Place:
    if node.referenced and node.referenced.kind == "VAR_DECL":  # a static one
        return Part(
            Variable(s.program.constant(node.referenced) or value(s, node.referenced)), node.type
        )
    if owner is None or owner.bare.kind == "CXX_THIS_EXPR":
        whole = s.places[THIS]
    elif owner.type.kind == "pointer":
        whole = places.dereference(pointer(s, owner))
    else:
        whole = place(s, owner)
    s.program.fields(whole.type, node)
    return replace(whole, path=(*whole.path, s.program.field_name(node.name)), type=node.type)


def _cast(s: Scope, node: Node) -> Value | Pointer:
    type = node.type
    inner = node.operands[-1]
    if type.kind == "pointer":
        return pointers.recast(s, node, pointer(s, inner), type.target)
    if type.kind == "array":  # a parameter that was declared as one
        return evaluate(s, inner)
    if type.kind == "struct" and inner.type != type and inner.kind != "INIT_LIST_EXPR":
        raise Refusal(node, "a cast between structs is not supported")
    if not node.is_wrapper and re.search(
        r"&\s*[>)]", s.program.source.text(node)[: inner.span[0] - node.span[0]]
    ):
        raise Refusal(node, "a cast to a reference is not supported: cast a pointer")
    result = value(s, inner, type)
    return (
        values.held_as(result, type) if result.held == "integer" and not node.is_wrapper else result
    )


def _unary(s: Scope, node: Node) -> Value | Pointer:
    symbol = node.operator
    inner = node.operands[0]
    if symbol == "&":
        target = place(s, inner)
        if target.type.kind == "array" and isinstance(target, Element) and not target.indices:
            return pointers.address(s, node, places.item(target, ZERO))
        return pointers.address(s, node, target)
    if symbol == "!":
        test = condition(s, inner)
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
    with s.capture() as lines:
        b = value(s, right, BOOL)
    if not lines:
        text = f"{a.at(level if a.level == level else values.NOT)} {word} {b.at(values.NOT)}"
        return sized(text, BOOL, level, a.has_effects or b.has_effects)
    name = s.name("holds")
    s.emit(f"{name} = {a.text}")
    s.block(f"if not {name}:" if word == "or" else f"if {name}:", [*lines, f"{name} = {b.text}"])
    return sized(name, BOOL)


def _choice(s: Scope, node: Node) -> Value | Pointer:
    with s.capture() as lines:
        test = condition(s, node.operands[0])
    s.lines += lines
    arms = []
    for operand in node.operands[1:]:
        with s.capture() as lines:
            is_pointer = node.type.kind == "pointer"
            arms.append(
                (lines, pointer(s, operand) if is_pointer else value(s, operand, node.type))
            )
    (first, a), (second, b) = arms
    if isinstance(a, Value) and isinstance(b, Value):
        return _chosen(s, test, first, second, *values.alike(a, b))
    assert isinstance(a, Pointer) and isinstance(b, Pointer)
    test = s.once(test)
    base = a.base
    offset = _chosen(s, test, first, second, *values.alike(a.offset, b.offset))
    if a.base != b.base:
        base = f"({a.base} if {test.at(values.OR)} else {b.base})"
    offset = ZERO if a.offset.number == b.offset.number == 0 else offset
    is_steady = a.is_steady and a.base == b.base
    return Pointer(base, offset, node.type.target, a.is_field or b.is_field, is_steady)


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
        return moved(node, pointer(s, start), node.operator, value(s, step))
    a, b = pointer(s, left), pointer(s, right)
    if "None" in (a.base, b.base) and node.operator in ("==", "!="):
        other = b.base if a.base == "None" else a.base
        test = f"{other} is None" if node.operator == "==" else f"{other} is not None"
        return sized(test, BOOL, values.COMPARISON)
    if a.base != b.base:
        raise Refusal(node, "these pointers may be into different arrays")
    return combine(node, node.operator, a.offset, b.offset)
