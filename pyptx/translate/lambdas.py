"""Lambdas, which become nested functions."""

from __future__ import annotations

import re

from pyptx.translate import parameters
from pyptx.translate.ctype import VOID, CType
from pyptx.translate.places import Element, Part, Pointer, Variable
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import Usage
from pyptx.translate.values import Value, sized


def _result(node: Node) -> CType:
    for inner in node.children:
        if inner.kind == "RETURN_STMT":
            return inner.operands[0].type if inner.operands else VOID
        if not inner.is_expression and (found := _result(inner)) != VOID:
            return found
    return VOID


def _copies(s: Scope, node: Node, body: Node) -> list[str]:
    """The variables that it captures by value and that may change later, as default arguments."""
    head = re.match(r"\[([^\]]*)\]", s.program.source.text(node))
    if not head or re.search(r"\w\s*[=({]|\*", head[1]):
        raise Refusal(node, "this lambda's captures are not supported")
    captures = head[1].replace(" ", "").split(",")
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
            if target.type.kind == "array" or target.key in Usage(body).assigned:
                raise Refusal(node, f"capture `{target.name}` by reference")
            copy = s.kept(sized(place.text, place.type), target.name)
            s.places[target.key] = Part(Variable(copy), place.type)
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
        given = [
            found
            for number, x in enumerate(declared)
            for found in parameters.bind(s, x.parent or node, x, number)
        ]
        s.language.statement(s, body)
    s.result, s.loops, s.is_shifted = outer
    s.places = places
    texts = [f"{x.name}: {x.annotation}" if x.annotation else x.name for x in given]
    annotation = f" -> {s.program.type_name(result, node)}" if result.is_number else ""
    s.block(f"def {name}({', '.join(texts + copies)}){annotation}:", lines)
    return sized(name, node.type)
