"""Calls of functions, methods and constructors that are written in C++."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pyptx.translate import (
    aliasing,
    assignments,
    declarations,
    inlining,
    intrinsics,
    operands,
    places,
    pointers,
    storing,
    tensors,
    values,
)
from pyptx.translate.ctype import BOOL, LONG, CType, is_stateless
from pyptx.translate.places import ZERO, Element, Part, Place, Pointer, Variable
from pyptx.translate.program import Function, Variant
from pyptx.translate.scope import Scope
from pyptx.translate.structs import has_pointers, pointee, struct_name
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import THIS, Slot, arguments_of, by_reference, receiver, referent
from pyptx.translate.values import Value, exact, literal, sized

Argument = Value | str


def _callee(node: Node) -> Node | None:
    """None for a call through a pointer."""
    callee = node.callee
    if not callee or callee.kind in ("VAR_DECL", "PARM_DECL", "FIELD_DECL"):
        return None
    if callee.has("global"):
        raise Refusal(node, "a launch from a kernel is not supported")
    return callee.definition or callee


def call(s: Scope, node: Node) -> Value | Pointer:
    return operands.read(s, node, place(s, node))


def place(s: Scope, node: Node) -> Place:
    """What a call gives. It is a place of its own unless the function returns a reference."""
    if not node.referenced and not node.operands and node.type.is_number:  # as in `T()`
        return Part(Variable(literal(0, node.type)), node.type)
    if not (callee := _callee(node)):
        return Part(Variable(_indirect(s, node)), node.type)
    if callee.parent and callee.parent.type.kind == "tensor" and callee.kind == "CXX_METHOD":
        return tensors.method(s, node, callee)
    result: Value | Pointer
    if callee.does_nothing:
        s.program.faults.require_sound(callee.pattern)
        for argument in node.arguments:
            assignments.discard(s, argument)
        result = sized("None", node.type)
    elif callee.kind == "CONSTRUCTOR" and callee.cursor.is_default_method():
        result = _copy(s, node)
    elif callee.kind == "CONSTRUCTOR" and inlining.only_fills(callee):
        result = operands.members(s, node, node.type, arguments_of(node, callee))
    elif callee.kind == "CONSTRUCTOR" and callee.is_builtin and is_stateless(node.type):
        result = _copy(s, node)
    elif intrinsics.is_intrinsic(callee):
        result = intrinsics.call(s, node, callee)
    elif inlining.suits(callee):
        return inlining.expand(s, node, callee, _owner(s, node, callee))
    else:
        result = _written(s, node, callee)
    if isinstance(result, Pointer) and callee.result.kind == "reference":
        return places.dereference(result)
    return Part(Variable(result), node.type)


def _indirect(s: Scope, node: Node) -> Value:
    function = operands.value(s, node.operands[0])
    if re.search(r"&|\[", function.type.name) or node.type.kind == "pointer":
        raise Refusal(
            node,
            "a pointer to a function with references, or that gives a pointer, is not supported",
        )
    args: list[Argument] = []
    for argument in (x for x in node.arguments if not is_stateless(x.type.inner or x.type)):
        found = operands.initial(s, argument, argument.type)
        args += (
            [found.base, found.offset] if isinstance(found, Pointer) else [storing.passed(found)]
        )
    s.has_effects = True
    return values.call(function.at(values.ATOM), node.type, *args, has_effects=True)


def _copy(s: Scope, node: Node) -> Value:
    if len(node.arguments) == 1 and not is_stateless(node.type):
        return operands.value(s, node.arguments[0], node.type)
    return operands.zero(s, node, node.type)


def _owner(s: Scope, node: Node, callee: Node) -> Place | None:
    """The object of a method's call."""
    if not ((owner := receiver(node)) and callee.parent):
        return None
    if is_stateless(type := callee.parent.type):
        return Part(Variable(sized("None", type)), type)
    if owner.bare.kind == "CXX_THIS_EXPR" or owner.type.kind == "other":
        whole = s.places[THIS]
    elif owner.type.kind == "pointer":
        whole = places.dereference(operands.pointer(s, owner))
    else:
        whole = operands.place(s, owner)
    return operands.as_base(s, node, whole, type)


def _written(s: Scope, node: Node, callee: Node) -> Value | Pointer:
    owner = _owner(s, node, callee)
    given: dict[Slot, Argument | Pointer] = {}
    if owner and not is_stateless(owner.type) and owner.type.kind != "function":
        given[None] = _referred(s, node, owner, callee, None)
    for number, argument in enumerate(arguments_of(node, callee)):
        if found := _argument(s, callee, number, argument):
            given[number] = found
    args = _in_order(s, callee, given)
    if owner and owner.type.kind == "function":
        closure = operands.read(s, node, owner)
        assert isinstance(closure, Value)
        function = Function(callee, closure.text, callee.result)
    else:
        function = s.program.call(callee, node, _variant(s, node, callee, given))
        s.trusts_alignment |= function.trusts_alignment
        args += _template_arguments(s, node, callee)
    s.globals |= function.globals
    args += map(s.program.global_name, function.globals.values())
    s.has_effects |= function.has_effects
    result = values.call(function.name, function.result, *args, has_effects=function.has_effects)
    if function.result.kind not in ("pointer", "reference"):
        return result
    base, offset = s.name("array"), s.name("offset")
    s.emit(f"{base}, {offset} = {result.text}")
    return Pointer(base, declarations.offset_named(offset), pointee(function.result), True)


def _in_order(s: Scope, callee: Node, given: Mapping[Slot, Argument | Pointer]) -> list[Argument]:
    """A copy for a reference must see what the other arguments do, so those come first."""
    args: list[Argument] = []
    for x in given.values():
        args += (x.base, x.offset) if isinstance(x, Pointer) else (x,)
    if args[1:] and any(isinstance(x, Value) and referent(callee, y) for y, x in given.items()):
        return [s.once(x) if isinstance(x, Value) else x for x in args]
    return args


def _variant(
    s: Scope, node: Node, callee: Node, given: Mapping[Slot, Argument | Pointer]
) -> Variant:
    found = {slot: x for slot, x in given.items() if isinstance(x, Pointer)}
    aliased = (x for x in found if aliasing.may_change(callee, x) and not by_reference(callee, x))
    variant = Variant(aliased=frozenset(aliased))
    trusts_alignment = s.program.function(callee, node, variant).trusts_alignment
    return variant._replace(
        is_shifted=trusts_alignment and any(x.is_shifted for x in found.values())
    )


def _referred(s: Scope, node: Node, place: Place, callee: Node, slot: Slot) -> Value | Pointer:
    """For `this` or a reference: the object's address, or a copy where that is as good."""
    # A lambda has only one translation, so all its calls must pass the same.
    is_lambda = callee.parent and callee.parent.type.kind == "function"
    is_exposed = (is_lambda or isinstance(place, Element)) and aliasing.may_change(callee, slot)
    if is_exposed or by_reference(callee, slot):
        type = referent(callee, slot)
        is_const = callee.cursor.is_const_method() if slot is None else type and type.is_const
        return _address(s, node, place, bool(is_const))
    copy = operands.read(s, node, place)
    assert isinstance(copy, Value)
    return storing.passed(copy)


def _address(s: Scope, node: Node, place: Place, is_const: bool) -> Pointer:
    """Or that of a copy, if the place is not in memory and no change to it would be lost."""
    if isinstance(place, Element):
        return pointers.address(s, node, place)
    value = operands.read(s, node, place)
    if isinstance(value, Pointer):
        raise Refusal(node, "a reference to a pointer is not supported")
    if has_pointers(value.type):
        raise Refusal(node, f"`{value.type.name}` holds a pointer, so a call cannot change it")
    if not is_const and (s.is_named(place) or node.bare.kind == "CONDITIONAL_OPERATOR"):
        raise Refusal(
            node, "this is part of a struct that holds a pointer, so a call cannot change it"
        )
    return _boxed(s, node, value)


def reference(s: Scope, node: Node) -> Pointer:
    """To the expression, or to a copy if it is not in memory."""
    return _address(s, node, operands.place(s, node), node.type.is_const)


def alternative(s: Scope, node: Node) -> Pointer:
    """To an arm of a choice. A variable that could be in memory, and is not, is only read."""
    place = operands.place(s, node)
    is_read = isinstance(place, Part) and s.is_named(place) and not place.is_beside_pointers
    return _address(s, node, place, node.type.is_const or is_read)


def _boxed(s: Scope, node: Node, value: Value) -> Pointer:
    name = s.name("argument")
    s.emit(f"{name} = px.local(1, {s.program.type_name(value.type, node)})")
    s.emit(f"{name}[0] = {value.text}")
    return Pointer(name, ZERO, value.type)


def _array(s: Scope, node: Node) -> str:
    """For a reference to one."""
    array = operands.place(s, node)
    if isinstance(array, Element) and not array.indices:
        return array.base
    row = pointers.address(s, node, array)
    return f"{row.base}[{row.offset.text}]"


def _argument(s: Scope, callee: Node, number: int, node: Node) -> Argument | Pointer | None:
    type = callee.arguments[number].type
    target = type.target if type.kind == "reference" else type
    if is_stateless(target.inner or target):
        return None
    if type.kind == "reference" and target.kind == "array":
        return _array(s, node)
    if target.kind in ("pointer", "array"):
        if by_reference(callee, number):
            raise Refusal(node, "a reference to a pointer is not supported")
        found = pointers.recast(s, node, operands.pointer(s, node), pointee(target))
        return found.base if s.program.takes_whole_arrays(callee, number) else found
    if not (by_reference(callee, number) or aliasing.may_change(callee, number)):
        return storing.passed(operands.value(s, node, target))
    if node.is_converted or node.bare.kind == "INIT_LIST_EXPR":
        source: Place = Part(Variable(operands.value(s, node, target)), target)
    else:
        source = operands.place(s, node)
    return _referred(s, node, source, callee, number)


def _type_argument(s: Scope, node: Node, type: CType) -> str:
    return f'"{struct_name(type)}"' if is_stateless(type) else s.program.type_name(type, node)


def _template_arguments(s: Scope, node: Node, callee: Node) -> list[Argument]:
    parameters = s.program.template_parameters(callee)
    name = next((x.bare for x in node.operands if x.bare.name == callee.name), None)
    # A type among the arguments may have numbers of its own, which clang lists beside these.
    is_plain = name and not any(x.kind == "TEMPLATE_REF" for x in name.children)
    written = list(name.operands) if name and is_plain else []
    found: list[Argument] = []
    for i, parameter in enumerate(parameters):
        if type := callee.template_type(i):
            found.append(_type_argument(s, node, type))
            continue
        type = parameter.type if parameter.type.is_integer else LONG
        number = literal(callee.cursor.get_template_argument_value(i), type)
        if written and written[0].constant == number.number:
            number = exact(declarations.known(s, written.pop(0), type))
        elif not (parameter.operands and parameter.operands[-1].constant == number.number):
            s.generics.pin_all()  # it was deduced, or its default depends on other arguments
        is_plain_number = number.held == "constant" or type == BOOL
        found.append(number if is_plain_number else f"int({number.text})")
    return found
