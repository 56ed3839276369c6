"""Lambdas, which become nested functions."""

from __future__ import annotations

import re

from pyptx.translate import aliasing, declarations, parameters
from pyptx.translate.ctype import VOID, CType
from pyptx.translate.places import Element, Part, Place, Pointer, Variable
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import Usage, receiver
from pyptx.translate.values import Value, sized


def _result(node: Node) -> CType:
    for inner in node.children:
        if inner.kind == "RETURN_STMT":
            return inner.operands[0].type if inner.operands else VOID
        if not inner.is_expression and (found := _result(inner)) != VOID:
            return found
    return VOID


def _is_only_called(s: Scope, node: Node) -> bool:
    """Whether a lambda starts a variable, of which no copy is made."""
    nodes = [x for x in s.node.walk() if x.type == node.type]
    calls = [receiver(x) for x in s.node.walk() if x.kind == "CALL_EXPR"]
    called = [x for x in calls if x and x.type == node.type]
    mentions = [x for x in nodes if x.kind == "DECL_REF_EXPR"]
    return any(x.kind == "VAR_DECL" for x in nodes) and len(mentions) == len(called)


def _copy(s: Scope, node: Node, source: Element, name: str, is_changed: bool) -> Place:
    """Of a variable that is in memory."""
    type = source.type
    if type.kind != "array" and not is_changed:
        s.emit(f"{name} = {source.text}")
        return Part(Variable(sized(name, type)), type)
    if type.kind == "array" and source.indices:
        raise Refusal(node, "a copy of a reference to an array cannot be captured")
    shape = f"{source.base}.shape" if type.kind == "array" else "1"
    s.emit(f"{name} = px.local({shape}, {s.program.type_name(type.element, node)})")
    s.emit(f"{name}[:] = {source.base if type.kind == 'array' else source.text}")
    return declarations.in_memory(name, type)


def _copies(s: Scope, node: Node, body: Node) -> list[str]:
    """The variables that it captures by value and that may change later, as default arguments."""
    head = re.match(r"\[([^\]]*)\]", s.program.source.text(node))
    if not head or re.search(r"\w\s*[=({]|\*", head[1]):
        raise Refusal(node, "this lambda's captures are not supported")
    captures = head[1].replace(" ", "").split(",")
    is_mutable = re.search(r"\bmutable\b", s.program.source.text(node).partition("{")[0])
    usage = Usage(body)
    found = []
    targets = (x.referenced for x in body.walk() if x.kind == "DECL_REF_EXPR")
    for target in {x.key: x for x in targets if x and x.key in s.places}.values():
        is_copied = target.name in captures or (
            "=" in captures and f"&{target.name}" not in captures
        )
        place = s.places[target.key]
        if isinstance(place, Element) and not is_copied and s.loops and place.base.isidentifier():
            found.append(f"{place.base}={place.base}")  # else it would outlive the loop's turn
        if not is_copied or target.type.is_const or target.has("shared"):
            continue
        if isinstance(place, Element):
            is_changed = bool(is_mutable) and target.key in usage.assigned.keys() | usage.boxed
            if is_changed and not _is_only_called(s, node):
                problem = f"each copy of this `mutable` lambda would need its own `{target.name}`"
                raise Refusal(node, f"{problem}; keep it in a variable, and only call that")
            copy = s.name(target.name)
            s.places[target.key] = _copy(s, node, place, copy, is_changed)
            if s.loops:
                found.append(f"{copy}={copy}")
        if isinstance(place, Part) and place.variable.is_changed:
            held = place.variable.value
            names = (held.base, held.offset.text) if isinstance(held, Pointer) else (held.text,)
            found += [f"{x}={x}" for x in names if x.isidentifier()]
    return list(dict.fromkeys(found))


def define(s: Scope, node: Node, wanted: str) -> Value:
    body = node.body
    declared = [x for x in node.children if x.kind == "PARM_DECL"]
    if not body or any(
        x.type.kind == "other" or "auto" in x.cursor.type.spelling for x in declared
    ):
        raise Refusal(node, "a lambda with `auto` parameters is not supported")
    result = _result(body)
    head = s.program.source.text(node).partition("{")[0]
    if re.search(r"->.*&", head):
        raise Refusal(node, "a lambda that returns a reference is not supported")
    own = Usage(node).declared
    if any(isinstance(s.places.get(x), Part) for x in Usage(body).assigned.keys() - own):
        raise Refusal(node, "a lambda that changes a pointer from outside it is not supported")
    places = dict(s.places)
    copies = _copies(s, node, body)
    name = s.name(wanted)
    outer = s.result, s.loops, s.is_shifted
    s.result, s.loops, s.is_shifted = result, [], True
    with s.capture() as lines, s.braces():
        given = []
        for number, parameter in enumerate(declared):
            method = parameter.parent or node
            is_aliased = aliasing.may_change(method, number)
            given += parameters.bind(s, method, parameter, number, is_aliased)
        s.language.statement(s, body)
    s.result, s.loops, s.is_shifted = outer
    s.places = places
    texts = [f"{x.name}: {x.annotation}" if x.annotation else x.name for x in given]
    annotation = f" -> {s.program.type_name(result, node)}" if result.is_number else ""
    s.block(f"def {name}({', '.join(texts + copies)}){annotation}:", lines)
    return sized(name, node.type)
