"""Assignments and increments."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from pyptx.translate import operands, places, pointers, values
from pyptx.translate.ctype import INT, is_stateless
from pyptx.translate.places import Element, Part, Place, Pointer
from pyptx.translate.pointers import whole_array
from pyptx.translate.scope import Scope
from pyptx.translate.storing import assignment, for_variable, held_by_variables, passed
from pyptx.translate.structs import Field, pointee
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import STEPS, Usage, is_assignment, root, sides
from pyptx.translate.values import Value, convert, literal

_NO_ADDRESS = (
    "a pointer, or a struct that holds one, can be changed only by its own name, "
    "not through a reference or a choice"
)


def discard(s: Scope, node: Node) -> None:
    """An expression that is there for its effects."""
    node = node.bare
    if node.kind == "DECL_REF_EXPR":  # as in `(void)x`
        s.generics.mention(node)
    elif is_assignment(node) or node.operator in STEPS:
        with s.statement(node):
            assign(s, node, is_used=False)
    elif node.operator == "," or (node.kind.endswith("_CAST_EXPR") and node.type.kind == "void"):
        for inner in node.operands if node.operator else node.operands[-1:]:
            discard(s, inner)
    elif node.kind == "CONDITIONAL_OPERATOR" or node.operator in ("&&", "||"):
        test = operands.condition(s, node.operands[0])
        head = f"if not {test.at(values.ATOM)}:" if node.operator == "||" else f"if {test.text}:"
        for line, inner in zip((head, "else:"), node.operands[1:], strict=False):
            with s.capture() as lines:
                discard(s, inner)
            s.block(line, lines)
    else:
        with s.statement(node):
            result = s.language.evaluate(s, node)
            if isinstance(result, Value) and result.has_effects:
                s.emit(result.text)


def write(s: Scope, node: Node, target: Place, value: Value | Pointer) -> None:
    if isinstance(value, Pointer):
        _write_pointer(s, node, target, value)
    elif isinstance(target, Element):
        s.has_effects = True
        if target.type.is_volatile and target.type.is_number:
            target = pointers.direct(s, node, target)
            index = places.index_of(target)
            s.emit(f"px.atomic.store({target.base}, {index}, {passed(value).text})")
        else:
            s.emit(assignment(target.text, passed(value)))
    elif target.path:
        _emit_replacement(s, _replacement(node, target, passed(value).text))
    else:
        old = _own(node, target)
        assert isinstance(old, Value)
        s.emit(assignment(old.text, for_variable(replace(value, type=old.type), old.held)))


def _own(node: Node, target: Part) -> Value | Pointer:
    if not target.variable.is_changed:
        raise Refusal(node, _NO_ADDRESS)
    return target.variable.value


def _replacement(node: Node, target: Part, text: str) -> str:
    whole = _own(node, target)
    assert isinstance(whole, Value)
    for depth in reversed(range(len(target.path))):
        owner = whole.text + places.path_text(target.path[:depth])
        if not isinstance(field := target.path[depth], Field):
            raise Refusal(node, "an array beside a pointer in a struct cannot be changed")
        text = f"{owner}._replace({field.name}={text})"
    return f"{whole.text} = {text}"


def _emit_replacement(s: Scope, line: str) -> None:
    """It joins the one before, if it reads no field that the other sets."""
    pattern = r"(\w+) = \1\._replace\(([^#]*)\)"
    this, last = (re.fullmatch(pattern, x) for x in (line, "".join(s.lines[-1:])))
    if this and last and this[1] == last[1]:
        changed = {*re.findall(r"(\w+)=", last[2]), "", "_replace"}
        read = re.findall(rf"\b{this[1]}\b\.?(\w*)", this[2])
        if changed.isdisjoint([*read, this[2].partition("=")[0]]):
            s.lines[-1] = f"{s.lines[-1][:-1]}, {this[2]})"
            return
    s.emit(line)


def _write_pointer(s: Scope, node: Node, target: Place, new: Pointer) -> None:
    if isinstance(target, Element):
        raise Refusal(node, "a pointer in memory is not supported")
    if target.path:
        new = pointers.recast(s, node, new, pointee(target.type))
        s.emit(_replacement(node, target, whole_array(s, new)))
        return
    old = _own(node, target)
    assert isinstance(old, Pointer)
    offset = for_variable(new.offset, "int")
    cast = pointers.recast(s, node, new, old.target)
    if cast.base == old.base:
        s.emit(assignment(old.offset.text, offset))
    else:
        offset = for_variable(cast.offset, "int")
        s.emit(f"{old.base}, {old.offset.text} = {cast.base}, {offset.text}")


def _steady(target: Place, keep: Callable[[Value], Value]) -> Place:
    if isinstance(target, Part):
        return target
    path = tuple(x if isinstance(x, Field) else keep(x) for x in target.path)
    return replace(target, indices=tuple(map(keep, target.indices)), path=path)


def changed(s: Scope, node: Node) -> Place:
    """Makes an assignment, and gives its target, to which a reference may be bound."""
    target = _steady(operands.place(s, sides(node)[0]), s.kept)
    assign(s, node, is_used=False, target=target)
    return target


def assign(
    s: Scope, node: Node, is_used: bool, target: Place | None = None
) -> Value | Pointer | None:
    left, *rest = sides(node)
    if is_stateless(left.type):
        return operands.zero(s, node, left.type)
    # The arithmetic in `++x` or `x += y`; none for `x = y`.
    symbol = node.operator.removesuffix("=") if rest else node.operator.strip("x")[0]
    right: Value | Pointer
    if not rest:
        right = literal(1, INT)
    elif not symbol and left.type.kind in ("pointer", "array"):
        right = operands.pointer(s, rest[0])
    else:
        right = operands.value(s, rest[0], None if symbol else left.type)
    is_plain = isinstance(s.places.get(root(left)), Part)
    if isinstance(right, Value) and right.has_effects and not is_plain:
        if symbol or is_used or _has_steps(left):
            right = s.kept(right)
    if isinstance(right, Value) and rest and Usage(left).assigned.keys() & Usage(rest[0]).mentions:
        right = s.kept(right)  # C++ evaluates it first
    target = target or operands.place(s, left)
    if symbol or is_used:
        target = _steady(target, s.once)
    if not symbol:
        if is_used and isinstance(target, Element) and isinstance(right, Value):
            right = s.kept(for_variable(right, held_by_variables(right.type)))
        write(s, node, target, right)
        return right if isinstance(target, Element) else operands.read(s, node, target)
    assert isinstance(right, Value)
    old = operands.read(s, node, target)
    is_postfix = is_used and node.operator.startswith("x")
    can_wait = is_postfix and isinstance(target, Part) and s.can_wait(root(left))
    if is_postfix and not can_wait:
        old = s.kept(old, "before") if isinstance(old, Value) else s.kept_pointer(old)
    if isinstance(old, Pointer):
        new: Value | Pointer = old.moved(symbol, right)
    else:
        new = convert(s.noted(operands.combine(node, symbol, s.noted(old), right)), old.type)
    if is_used and not is_postfix and isinstance(target, Element) and isinstance(new, Value):
        new = s.kept(for_variable(new, held_by_variables(new.type)))
    with s.capture() as lines:
        write(s, node, target, new)
    if can_wait and s.later is not None:
        s.later += lines
    else:
        s.lines += lines
    return old if is_postfix or isinstance(target, Part) else new


def _has_steps(node: Node) -> bool:
    return any(is_assignment(x) or x.operator in STEPS for x in node.walk())
