"""Calls of the file's own functions, methods and constructors."""

from __future__ import annotations

from dataclasses import replace

from pyptx.translate import declarations, intrinsics, operands, places, pointers, storing, values
from pyptx.translate.ctype import BYTE, from_clang, is_stateless
from pyptx.translate.places import Element, Pointer
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import THIS, arguments_of, by_reference, receiver
from pyptx.translate.values import Value, exact


def call(s: Scope, node: Node, wants_place: bool = False) -> Value | Pointer:
    callee = node.referenced
    if not callee or callee.kind in ("VAR_DECL", "PARM_DECL", "FIELD_DECL"):
        raise Refusal(node, "a call through a pointer is not supported")
    if callee.kind == "CONSTRUCTOR" and (callee.cursor.is_default_method() or callee.is_builtin):
        if len(node.arguments) == 1 and not is_stateless(node.type):
            return operands.value(s, node.arguments[0], node.type)
        return operands.zero(s, node, node.type)
    if callee.is_builtin:
        return intrinsics.call(s, node, callee)
    if callee.has("global"):
        raise Refusal(node, "a launch from a kernel is not supported")
    function = s.program.function(callee, node)
    args: list[Value | str] = []
    if (owner := receiver(node)) and callee.parent and not is_stateless(callee.parent.type):
        is_this = owner.bare.kind == "CXX_THIS_EXPR" or owner.type.kind == "other"
        if is_this:
            whole = s.places[THIS]
        elif owner.type.kind == "pointer":
            whole = places.dereference(operands.pointer(s, owner))
        else:
            whole = operands.place(s, owner)
        args += _object(s, node, whole, by_reference(callee, None))
    for parameter, argument in zip(callee.arguments, arguments_of(node, callee), strict=True):
        args += _argument(s, callee, parameter, argument, function.stepped)
    args += _template_arguments(s, node, callee)
    s.globals |= function.globals
    args += map(s.program.global_name, function.globals.values())
    s.has_effects |= function.has_effects
    result = values.call(function.name, function.result, *args, has_effects=function.has_effects)
    if function.result.kind not in ("pointer", "reference"):
        return result
    base, offset = s.name("array"), s.name("offset")
    s.emit(f"{base}, {offset} = {result.text}")
    found = Pointer(base, declarations.offset_named(offset), function.result.target)
    is_read = function.result.kind == "reference" and not wants_place
    return operands.read(s, node, places.dereference(found)) if is_read else found


def _object(s: Scope, node: Node, place: places.Place, is_shared: bool) -> list[Value | str]:
    if is_shared and isinstance(place, Element):
        found = pointers.address(s, node, place)
        return [found.base, found.offset]
    value = operands.read(s, node, place)
    assert isinstance(value, Value)
    return _boxed(s, node, value) if is_shared else [value]


def _boxed(s: Scope, node: Node, value: Value) -> list[Value | str]:
    name = s.name("argument")
    s.emit(f"{name} = px.local(1, {s.program.type_name(value.type, node)})")
    s.emit(f"{name}[0] = {value.text}")
    return [name, "0"]


def _argument(
    s: Scope, callee: Node, parameter: Node, node: Node, stepped: set[int]
) -> list[Value | str]:
    type = parameter.type
    target = type.target if type.kind == "reference" else type
    if is_stateless(target):
        return []
    if type.kind in ("pointer", "array"):
        found = operands.pointer(s, node)
        if found.is_field and callee.arguments.index(parameter) in stepped:
            raise Refusal(node, "a pointer to a struct's field cannot step to other fields")
        if type.target.kind == "void":
            found = pointers.recast(s, node, found, BYTE)
        is_whole = s.program.takes_whole_arrays(callee, callee.arguments.index(parameter))
        return [found.base] if is_whole else [found.base, found.offset]
    if not by_reference(callee, parameter):
        return [storing.passed(operands.value(s, node, target))]
    if target.kind in ("pointer", "array"):
        raise Refusal(node, "a reference to a pointer or an array is not supported")
    if node.bare.type == target:
        place = operands.place(s, node)
        if isinstance(place, Element) or target.is_const:
            return _object(s, node, place, True)
    if not target.is_const:
        raise Refusal(node, "a reference to this is not supported")
    return _boxed(s, node, operands.value(s, node, target))


def _template_arguments(s: Scope, node: Node, callee: Node) -> list[Value | str]:
    if not callee.template or callee.template.kind != "FUNCTION_TEMPLATE":
        return []
    name = next(x for x in node.operands if x.bare.name == callee.name).bare
    written = [x for x in name.operands if x.type.is_integer]
    found: list[Value | str] = []
    for i, parameter in enumerate(s.program.template_parameters(callee.template)):
        if parameter.kind == "TEMPLATE_TYPE_PARAMETER":
            type = from_clang(callee.cursor.get_template_argument_type(i))
            found.append(
                s.program.type_name(replace(type, is_parameter=type in s.type_names), node)
            )
        elif written:
            found.append(exact(operands.value(s, written.pop(0), parameter.type)))
        else:
            found.append(
                values.literal(callee.cursor.get_template_argument_value(i), parameter.type)
            )
    return found
