"""The parameters of functions and lambdas, and `this`."""

from __future__ import annotations

from dataclasses import replace

from pyptx.translate import declarations, operands, places
from pyptx.translate.ctype import CType, is_stateless
from pyptx.translate.places import ZERO, Part, Pointer, Variable
from pyptx.translate.program import Parameter
from pyptx.translate.scope import Scope
from pyptx.translate.structs import has_pointers, pointee
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import THIS, by_reference, sides
from pyptx.translate.values import sized


def annotation(s: Scope, node: Node, type: CType) -> str:
    if type.kind == "function" and s.node.has("global") and node in s.node.arguments:
        raise Refusal(node, "a kernel cannot be given a pointer to a function, or a lambda")
    if type.kind == "tensor":
        return f"px.Array[{s.program.type_name(type.target, node)}, {type.length}]"
    if type.is_opaque:
        return ""
    if type.kind not in ("pointer", "array"):
        return s.program.type_name(type, node)
    target = pointee(type)
    if target.element.kind == "pointer":
        raise Refusal(node, "a pointer to a pointer is not supported")
    if has_pointers(target):
        raise Refusal(node, f"`{target.element.name}` holds a pointer, so it cannot be in memory")
    return f"px.Array[{s.program.type_name(target.element, node)}, {len(target.shape) + 1}]"


def bind(s: Scope, function: Node, node: Node, number: int, is_aliased: bool) -> list[Parameter]:
    """What one parameter is in Python. A pointer may be an array and an offset."""
    type = node.type
    target = type.target if type.kind == "reference" else type
    if is_stateless(target.inner or target):
        return []
    name = s.name(node.name or f"_unused_{number}")
    if type.kind == "reference" and target.kind == "array":
        s.generics.excuse(node)  # an array knows its own lengths
        s.places[node.key] = declarations.in_memory(name, target)
        return [Parameter(name)]
    is_shared = is_aliased or by_reference(function, number)
    if target.kind == "pointer" and is_shared:
        raise Refusal(node, "a reference to a pointer is not supported")
    text = annotation(s, node, CType("pointer", target) if is_shared else target)
    if is_shared or target.kind in ("pointer", "array"):
        array = Parameter(name, text if function.has("global") else "", text)
        return [array, *_pointer(s, function, node, name, number, is_shared)]
    if node.key in s.usage.boxed and declarations.can_box(target):
        s.emit(f"{name}, {name}[0] = px.local(1, {text}), {name}")
        s.places[node.key] = declarations.in_memory(name, target)
    elif s.may_change(node):
        s.places[node.key] = declarations.changing(s, name, target, s.usage.assigned[node.key])
    else:
        s.places[node.key] = Part(Variable(sized(name, target)), target)
    return [Parameter(name, text, text)]


def _pointer(
    s: Scope, function: Node, node: Node, name: str, number: int, is_reference: bool
) -> list[Parameter]:
    key = node.key
    if is_reference:
        offset = replace(declarations.offset_named(s.name(f"{name}_at")), held="signed")
        s.places[key] = places.dereference(Pointer(name, offset, node.type.target, s.is_shifted))
        return [Parameter(offset.text)]
    if key in s.usage.boxed:
        raise Refusal(node, "a pointer to a pointer is not supported")
    target = pointee(node.type.target if node.type.kind == "reference" else node.type)
    is_changed = any(sides(x)[0].bare.kind == "DECL_REF_EXPR" for x in s.usage.assigned[key])
    is_whole = function.has("global") or s.program.takes_whole_arrays(function, number)
    offset = ZERO
    if is_changed or not is_whole:
        offset = declarations.offset_named(s.name(f"{name}_at"))
    if is_whole and is_changed:
        s.emit(f"{offset.text} = 0")
    is_rebound = is_changed and declarations.is_rebound(s, key)
    pointer = Pointer(name, offset, target, s.is_shifted or is_rebound, not is_rebound)
    s.places[key] = Part(Variable(pointer, is_changed), CType("pointer", target))
    return [] if is_whole else [Parameter(offset.text, "px.i64")]


def bind_this(s: Scope, node: Node, is_aliased: bool) -> list[Parameter]:
    is_method = node.kind in ("CXX_METHOD", "CONSTRUCTOR", "CONVERSION_FUNCTION")
    if not (is_method and node.parent) or node.cursor.is_static_method():
        return []
    if is_stateless(type := node.parent.type):
        s.places[THIS] = Part(Variable(sized("None", type)), type)
        return []
    name = s.program.type_name(type, node)
    is_made = node.kind == "CONSTRUCTOR"
    if is_aliased or by_reference(node, None):
        annotation(s, node, CType("pointer", type))
        offset = replace(declarations.offset_named("self_at"), held="signed")
        s.places[THIS] = places.Element("self", (offset,), type, is_shifted=s.is_shifted)
        return [Parameter("self"), Parameter("self_at")]
    if is_made:
        s.emit(f"self = {operands.members(s, node, type, []).text}")
    if THIS in s.usage.boxed and declarations.can_box(type):
        s.emit(f"self, self[0] = px.local(1, {name}), self")
        s.places[THIS] = declarations.in_memory("self", type)
    else:
        s.places[THIS] = Part(Variable(sized("self", type), is_changed=is_made), type)
    return [] if is_made else [Parameter("self", name)]
