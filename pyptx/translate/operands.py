"""An expression as what its user needs: a value, a pointer, a condition or a place."""

from __future__ import annotations

from pyptx.translate import arrays, places, pointers, storing, values
from pyptx.translate.ctype import BOOL, INT, CType, is_stateless, promoted, usual
from pyptx.translate.places import ZERO, Element, Part, Place, Pointer, index_of
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal, unsupported
from pyptx.translate.values import Value, convert, exact, held_as, literal, sized

_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")


def value(s: Scope, node: Node, type: CType | None = None) -> Value:
    if type and type.kind == "other":
        raise Refusal(node, f"the type `{type.name}` is not supported")
    if type and node.bare.kind == "INIT_LIST_EXPR":
        return braced(s, node.bare, type)
    if isinstance(result := s.language.evaluate(s, node), Pointer):
        if type != BOOL:
            raise Refusal(node, "a pointer cannot become a number")
        return sized(f"{result.base} is not None", BOOL, values.COMPARISON)
    return convert(result, type) if type else result


def pointer(s: Scope, node: Node) -> Pointer:
    if (
        node.bare.type.kind == "null"
        or node.bare.kind == "GNU_NULL_EXPR"
        or node.bare.constant == 0
    ):
        return Pointer("None", ZERO, node.type.inner or INT)
    if not isinstance(result := s.language.evaluate(s, node), Pointer):
        raise Refusal(node, "a number cannot become a pointer")
    return result


def condition(s: Scope, node: Node) -> Value:
    """Python takes a number as true or false just as C does."""
    while node.is_wrapper and node.type == BOOL:
        node = node.operands[0]
    return exact(value(s, node, BOOL if node.type.kind in ("pointer", "array") else None))


def place(s: Scope, node: Node) -> Place:
    found = s.language.find_place(s, node.bare)
    if isinstance(found, Element) and any(x.bounds[1] < 0 for x in found.indices):
        raise Refusal(node, "this lies before the start of its array")
    return found


def read(s: Scope, node: Node, source: Place) -> Value | Pointer:
    type = source.type
    if isinstance(source, Part) and not source.path:
        return source.variable.value
    if type.kind == "array":
        return pointers.address(s, node, places.item(source, ZERO))
    if isinstance(source, Element):
        if type.kind == "pointer":
            raise Refusal(node, "a pointer in memory is not supported")
        if type.is_volatile and type.is_number and not source.path:
            return values.call(
                "px.atomic.load", type, source.base, index_of(source), has_effects=True
            )
        return sized(source.text, type, has_effects=source.has_effects)
    whole = source.variable.value
    assert isinstance(whole, Value)
    text = whole.at(values.ATOM) + places.path_text(source.path)
    if type.kind == "pointer":
        return Pointer(text, ZERO, type.target, is_steady=not source.variable.is_changed)
    return sized(text, type, has_effects=whole.has_effects)


def combine(node: Node, symbol: str, a: Value, b: Value) -> Value:
    if not (a.type.is_number and b.type.is_number) or symbol not in (*values.LEVELS, *_COMPARISONS):
        raise unsupported(node)
    if symbol in ("<<", ">>"):
        return values.arithmetic(symbol, convert(a, promoted(a.type)), b)
    a, b = (convert(x, usual(a.type, b.type)) for x in (a, b))
    if symbol in _COMPARISONS:
        return values.comparison(symbol, a, b)
    return values.arithmetic(symbol, a, b)


def zero(s: Scope, node: Node, type: CType) -> Value:
    return sized("None", type) if is_stateless(type) else _filled(s, node, type, [])


def braced(s: Scope, node: Node, type: CType) -> Value:
    if any(x.kind == "UNEXPOSED_EXPR" and x.type.kind == "void" for x in node.operands):
        raise Refusal(node, "designated initializers are not supported")
    return _filled(s, node, type, list(node.operands))


def _filled(s: Scope, node: Node, type: CType, items: list[Node]) -> Value:
    """Takes as many of `items` as the type needs."""

    def part(inner: CType) -> Value:
        is_whole = items and (items[0].bare.kind == "INIT_LIST_EXPR" or items[0].type == inner)
        if inner.kind == "pointer":
            found = pointer(s, items.pop(0)) if items else None
            return sized(pointers.whole_array(s, found) if found else "None", inner)
        return value(s, items.pop(0), inner) if is_whole else _filled(s, node, inner, items)

    if type.kind == "array":
        parts = [part(type.target) for _ in range(type.length or 0)]
        parts = [held_as(x, x.type) if x.type.is_number else x for x in parts]
        return sized(arrays.tuple_text([x.text for x in parts]), type)
    if type.kind == "struct":
        fields = [storing.passed(part(x.type)) for x in s.program.fields(type, node)]
        return values.call(s.program.type_name(type, node), type, *fields)
    if not type.is_number:
        raise Refusal(node, f"the type `{type.name or type.kind}` is not supported")
    return value(s, items.pop(0), type) if items else literal(0, type)
