"""Assignments and increments."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from pyptx.translate import expressions, places, pointers, values
from pyptx.translate.ctype import BOOL, INT, LONG, CType
from pyptx.translate.places import Element, Part, Place, Pointer
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import Usage, is_assignment, root, sides
from pyptx.translate.values import Value, convert, exact, held_as, literal

_STEPS = ("x++", "x--", "++x", "--x")


def discard(s: Scope, node: Node) -> None:
    """An expression that is there for its effects."""
    node = node.bare
    if is_assignment(node) or node.operator in _STEPS:
        with s.statement(node):
            assign(s, node, is_used=False)
    elif node.operator == "," or (node.kind.endswith("_CAST_EXPR") and node.type.kind == "void"):
        for inner in node.operands:
            discard(s, inner)
    elif node.kind == "CONDITIONAL_OPERATOR" or node.operator in ("&&", "||"):
        test = expressions.condition(s, node.operands[0])
        head = f"if not {test.at(values.ATOM)}:" if node.operator == "||" else f"if {test.text}:"
        for line, inner in zip((head, "else:"), node.operands[1:], strict=False):
            with s.capture() as lines:
                discard(s, inner)
            s.block(line, lines)
    else:
        with s.statement(node):
            result = expressions.evaluate(s, node)
            if isinstance(result, Value) and result.has_effects:
                s.emit(result.text)


def passed(value: Value) -> Value:
    """For a store or an annotated parameter, which convert by themselves."""
    inner = re.fullmatch(rf"px\.{value.type.kind}\0?\((.*)\)", value.text)
    if inner and value.type.is_float and _is_expression(inner[1]):
        return replace(value, text=inner[1], level=values.CHOICE)
    return value if value.held != "constant" or not value.type.is_integer else exact(value)


def _is_expression(text: str) -> bool:
    try:
        ast.parse(text.replace("\0", ""), mode="eval")
    except SyntaxError:
        return False
    return True


def held_by_variables(type: CType, changes: Sequence[Node] = ()) -> str:
    """A counter can be a plain `int`. Other variables keep 32 bits, and so wrap as on a GPU."""
    counts = all(x.operator in (*_STEPS, "+=", "-=") for x in changes)
    return "signed" if type == INT and not type.is_parameter and counts else type.kind


def for_variable(value: Value, held: str) -> Value:
    if held == "signed":
        value = exact(value)
        return value if value.held in ("constant", "int", "i32", "signed") else held_as(value, INT)
    if held == "int":  # an offset
        return value if value.held in ("constant", "int", "i64") else held_as(value, LONG)
    is_plain = not value.type.is_number or (value.type == BOOL and value.number is not None)
    return value if is_plain else held_as(value, value.type)


def _statement(target: str, value: Value) -> str:
    """`x = x + y` becomes `x += y`."""
    found = re.fullmatch(rf"{re.escape(target)} ([-+*/%&|^]|//|<<|>>) (.*)", value.text)
    if found and _is_expression(found[2]):
        tree = ast.parse(value.text.replace("\0", ""), mode="eval").body
        whole = ast.parse(target.replace("\0", ""), mode="eval").body
        if isinstance(tree, ast.BinOp) and ast.dump(tree.left) == ast.dump(whole):
            is_wrapped = found[2][0] + found[2][-1] == "()" and _is_expression(found[2][1:-1])
            return f"{target} {found[1]}= {found[2][1:-1] if is_wrapped else found[2]}"
    return f"{target} = {value.text}"


def write(s: Scope, node: Node, target: Place, value: Value | Pointer) -> None:
    if isinstance(value, Pointer):
        _write_pointer(s, node, target, value)
    elif isinstance(target, Element):
        s.has_effects = True
        if target.type.is_volatile and target.type.is_number and not target.path:
            index = expressions.index_of(target)
            s.emit(f"px.atomic.store({target.base}, {index}, {passed(value).text})")
        else:
            s.emit(_statement(target.text, passed(value)))
    elif target.path:
        _emit_replacement(s, _replacement(node, target, passed(value).text))
    else:
        old = _own(node, target)
        assert isinstance(old, Value)
        s.emit(_statement(old.text, for_variable(replace(value, type=old.type), old.held)))


def _own(node: Node, target: Part) -> Value | Pointer:
    if not target.variable.is_changed:
        raise Refusal(node, "this cannot be assigned to")
    return target.variable.value


def _replacement(node: Node, target: Part, text: str) -> str:
    whole = _own(node, target)
    assert isinstance(whole, Value)
    for depth in reversed(range(len(target.path))):
        owner = whole.text + places.path_text(target.path[:depth])
        text = f"{owner}._replace({target.path[depth]}={text})"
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
    if isinstance(target, Element) or new.is_field:
        raise Refusal(node, "a pointer in memory, or to a struct's field, cannot be stored")
    if target.path:
        s.emit(_replacement(node, target, whole_array(s, new)))
        return
    old = _own(node, target)
    assert isinstance(old, Pointer)
    new, offset = pointers.recast(s, node, new, old.target), for_variable(new.offset, "int")
    if new.base != old.base:
        s.emit(
            f"{old.base}, {old.offset.text} = {new.base}, {for_variable(new.offset, 'int').text}"
        )
    else:
        s.emit(_statement(old.offset.text, offset))


def whole_array(s: Scope, pointer: Pointer) -> str:
    """For a struct's field, which has no offset. Nothing before it can be reached."""
    if pointer.offset.number == 0:
        return pointer.base
    offset = s.once(pointer.offset)
    s.lines += [f"assert {offset.text} >= 0"] * (offset.bounds[0] < 0)
    return f"{pointer.base}[{offset.text}:]"


def _steady(s: Scope, target: Place) -> Place:
    if isinstance(target, Part):
        return target
    path = tuple(x if isinstance(x, str) else s.once(x) for x in target.path)
    return replace(target, indices=tuple(map(s.once, target.indices)), path=path)


def assign(s: Scope, node: Node, is_used: bool) -> Value | Pointer | None:
    left, *rest = sides(node)
    symbol = node.operator.strip("x")[0] if not rest else node.operator[:-1]
    if not symbol and left.type.kind in ("pointer", "array"):
        right: Value | Pointer = expressions.pointer(s, rest[0])
    else:
        right = (
            expressions.value(s, rest[0], None if symbol else left.type)
            if rest
            else literal(1, INT)
        )
    is_plain = isinstance(s.places.get(root(left)), Part)
    if isinstance(right, Value) and right.has_effects and not is_plain:
        right = s.kept(right) if symbol or is_used or _has_steps(left) else right
    if isinstance(right, Value) and rest and Usage(left).assigned.keys() & Usage(rest[0]).mentions:
        right = s.kept(right)  # C++ evaluates it first
    target = expressions.place(s, left)
    target = _steady(s, target) if symbol or is_used else target
    if not symbol:
        if is_used and isinstance(target, Element) and isinstance(right, Value):
            right = s.kept(for_variable(right, held_by_variables(right.type)))
        write(s, node, target, right)
        return right if isinstance(target, Element) else expressions.read(s, node, target)
    assert isinstance(right, Value)
    old = expressions.read(s, node, target)
    is_postfix = is_used and node.operator.startswith("x")
    can_wait = is_postfix and isinstance(target, Part) and s.can_wait(root(left))
    if is_postfix and not can_wait:
        old = s.kept(old, "before") if isinstance(old, Value) else s.kept_pointer(old)
    if isinstance(old, Pointer):
        new: Value | Pointer = pointers.moved(node, old, symbol, right)
    else:
        new = convert(expressions.combine(node, symbol, old, right), old.type)
    if is_used and not is_postfix and isinstance(target, Element) and isinstance(new, Value):
        new = s.kept(for_variable(new, held_by_variables(new.type)))
    with s.capture() as lines:
        write(s, node, target, new)
    (s.later if can_wait and s.later is not None else s.lines).extend(lines)
    return old if is_postfix or isinstance(target, Part) else new


def _has_steps(node: Node) -> bool:
    return any(is_assignment(x) or x.operator in _STEPS for x in node.walk())
