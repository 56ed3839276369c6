"""Variables: what each kind becomes, and its first value."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace

from pyptx.translate import arrays, assignments, operands, places, pointers, storing, values
from pyptx.translate.arrays import leaves
from pyptx.translate.blocks import LOOPS
from pyptx.translate.ctype import LONG, CType, is_stateless
from pyptx.translate.operands import zero
from pyptx.translate.places import ZERO, Element, Part, Place, Pointer, Variable
from pyptx.translate.scope import Scope
from pyptx.translate.structs import Field, has_pointers, pointee
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import root, sides
from pyptx.translate.values import Value, exact, held_as, literal, sized

_ALIGNED = 16  # the bytes that a kernel's own arrays start at


def offset_named(name: str) -> Value:
    return Value(name, LONG, "int", bounds=LONG.bounds)


def in_memory(name: str, type: CType, is_shared: bool = False) -> Element:
    is_window = is_shared and type.shape[:1] == [None]
    return Element(name, () if type.kind == "array" else (ZERO,), type, is_window=is_window)


def _written_shape(s: Scope, node: Node) -> str:
    """With the expressions that the source has, if they can be found."""
    shape = node.type.shape or [1]
    start = node.initializer
    # clang lists the arguments of the item's type, and then the lengths from the last to the first.
    lengths = [x for x in node.operands if not start or x.cursor != start.cursor]
    lengths = lengths[::-1][: len(shape)]
    if not node.type.shape or [x.constant for x in lengths] != shape:
        return arrays.shape_text(shape)
    return arrays.shape_text([exact(known(s, x)).text for x in lengths])


def known(s: Scope, node: Node, type: CType | None = None) -> Value:
    """A value. If C++ knows it while compiling, then pyptx does too."""
    calls = [x.referenced for x in node.walk() if x.kind == "CALL_EXPR"]
    is_computed = any(
        x and (not x.is_builtin or any(operands.is_list(y.type) for y in x.arguments))
        for x in calls
    )
    is_constant = is_computed and node.type.is_number and node.is_known
    if is_constant and (not s.generics.depends(node) or not all(map(_is_formula, calls))):
        return values.convert(literal(node.constant or 0, node.type), type or node.type)
    return operands.value(s, node, type)


def _is_formula(function: Node | None) -> bool:
    """Whether a call of it with constants is a constant to pyptx."""
    body = function.definition.body if function and function.definition else None
    return not (body and any(x.kind in (*LOOPS, "CALL_EXPR") for x in body.walk()))


def _is_default(node: Node | None) -> bool:
    """Whether an initializer is a constructor that has no arguments and that nobody wrote."""
    callee = node.bare.referenced if node and node.bare.kind == "CALL_EXPR" else None
    is_constructor = callee and callee.kind == "CONSTRUCTOR" and not callee.arguments
    return node is None or bool(callee and is_constructor and callee.cursor.is_default_method())


def can_box(type: CType) -> bool:
    """If not, it stays a value, and whatever needs its address is refused."""
    return not type.is_opaque and not has_pointers(type)


def _has_own_start(s: Scope, node: Node, type: CType) -> bool:
    """Whether a struct that is given no value still starts with one."""
    return type.kind == "struct" and bool(
        operands.default_constructor(node, type)
        or any(
            x.default or _has_own_start(s, node, x.type.element)
            for x in s.program.fields(type, node)
        )
    )


def storage(s: Scope, node: Node, name: str, is_named: bool = True) -> str:
    """The statement that makes a variable's memory."""
    type = node.type
    shape = type.shape
    item = pointers.stored(type.element) if None in shape else type.element
    if has_pointers(item):
        raise Refusal(node, "a pointer in memory is not supported")
    element = s.program.type_name(item, node)
    if node.has("shared") and shape[:1] == [None]:
        memory = f"px.dynamic_shared({element})"
        rows = ", ".join(map(str, shape[1:]))
        return f"{name} = c_rows({memory}, {rows})" if rows else f"{name} = {memory}"
    space = "shared" if node.has("shared") else "local"
    lengths = _written_shape(s, node) if is_named else arrays.shape_text(shape or [1])
    wanted = re.search(r"(?:aligned|alignas) ?\((\d+)", node.printed.partition("=")[0])
    align = f", align={wanted[1]}" if wanted and int(wanted[1]) > _ALIGNED else ""
    return f"{name} = px.{space}({lengths}, {element}{align})"


def _is_zero(node: Node) -> bool:
    return node.constant == 0 and node.bare.kind.endswith("_LITERAL")


def _array_values(s: Scope, node: Node, name: str, start: Node) -> None:
    if start.bare.kind == "CALL_EXPR" and not start.bare.arguments:
        s.emit(f"{name}.fill({zero(s, node, node.type.element).text})")
        return
    if start.bare.kind != "INIT_LIST_EXPR":
        raise Refusal(node, "an array needs braces around its values")
    element = node.type.element
    items = list(leaves(node, node.type, list(start.bare.operands)))
    flat = f"{name}.reshape(-1)" if len(node.type.shape) > 1 else name
    while items and (items[-1] is None or _is_zero(items[-1])):
        items.pop()
    if len(node.type.shape) > 1 and any(items):
        s.generics.pin_all()  # where each item lands depends on the lengths
    if len(items) < node.type.size // element.size or s.generics.depends(node):
        s.emit(f"{name}.fill({zero(s, node, element).text})")
        flat += f"[:{len(items)}]"
    else:
        flat += "[:]"
    found = [operands.value(s, x, element) if x else zero(s, node, element) for x in items]
    if found:
        texts = [storing.passed(x).text for x in found]
        s.emit(f"{flat} = {arrays.tuple_text(texts)}")


def declare(s: Scope, node: Node) -> None:
    type = node.type
    key = node.key
    start = None if _is_default(node.initializer) else node.initializer
    if node.is_invalid:
        raise s.program.faults.refusal(node, f"the declaration of `{node.name}` has an error")
    if is_stateless(type.target if type.kind == "reference" else type.element):
        if start and start.bare.kind == "CALL_EXPR":
            assignments.discard(s, start)
        return
    is_static = node.cursor.storage_class.name == "STATIC" and not type.is_const
    if is_static and not node.has("shared"):
        raise Refusal(node, "a static variable is not supported")
    if node.has("shared") and None not in type.shape and s.program.shares_upward(s.node):
        return  # every call must see the same memory, so the kernel makes it
    is_boxed = key in s.usage.boxed or type.is_volatile
    if type.kind in ("pointer", "reference") and not node.has("shared"):
        _declare_pointer(s, node)
    elif type.kind == "array" or node.has("shared") or (is_boxed and can_box(type)):
        _declare_in_memory(s, node, start)
    elif start:
        first = known(s, start, type) if type.is_const else operands.value(s, start, type)
        bind(s, node, replace(first, type=type))
    elif type.kind == "struct":
        bind(s, node, zero(s, node, type))
    else:
        s.program.type_name(type, node)
        s.places[key] = changing(s, s.name(node.name, type), type, s.usage.assigned[key])


def unpack(s: Scope, node: Node) -> None:
    """`auto [a, b] = pair`."""
    if node.type.kind != "struct":
        raise Refusal(node, "only a copy of a struct can be unpacked")
    whole = s.kept(operands.value(s, node.operands[-1], node.type), "whole")
    fields = [x for x in s.program.fields(node.type, node) if x.node]
    names = [x for x in node.children if x.kind == "UNEXPOSED_DECL"]
    for name, field in zip(names, fields, strict=True):
        found = operands.read(s, name, places.member(Part(Variable(whole), node.type), field))
        if isinstance(found, Value) and name.key not in s.usage.boxed:
            bind(s, name, found)
        else:
            raise Refusal(
                name, "a pointer, or an address, from an unpacked struct is not supported"
            )


def _declare_in_memory(s: Scope, node: Node, start: Node | None) -> None:
    type = node.type
    start = None if node.has("shared") else start
    first = operands.value(s, start, type) if start and type.kind != "array" else None
    name = own_name(s, node)
    s.emit(storage(s, node, name))
    is_volatile = type.is_volatile and node.has("shared")
    s.places[node.key] = in_memory(name, replace(type, is_volatile=is_volatile), node.has("shared"))
    if first:
        s.emit(f"{name}[0] = {storing.passed(first).text}")
    elif start:
        _array_values(s, node, name, start)
    elif not node.has("shared") and _has_own_start(s, node, type.element):
        s.emit(f"{name}.fill({zero(s, node, type.element).text})")


def own_name(s: Scope, node: Node) -> str:
    """One that is never read starts with an underscore, as linters want."""
    writes = [
        x
        for x in s.usage.assigned[node.key]
        if x.operator == "=" and sides(x)[0].bare.kind == "DECL_REF_EXPR"
    ]
    is_unread = s.usage.mentions[node.key] == len(writes) and node.key not in s.usage.boxed
    is_unread &= not s.generics.has_holes
    return s.name(f"_{node.name}" if is_unread else node.name)


def changing(s: Scope, name: str, type: CType, changes: Sequence[Node]) -> Part:
    held = type.kind if s.generics.has_holes else storing.held_by_variables(type, changes)
    return Part(Variable(replace(sized(name, type), held=held), is_changed=True), type)


def bind(s: Scope, node: Node, first: Value) -> None:
    type = first.type
    name = own_name(s, node)
    if s.may_change(node):
        s.places[node.key] = found = changing(s, name, type, s.usage.assigned[node.key])
        assert isinstance(found.variable.value, Value)
        first = storing.for_variable(first, found.variable.value.held)
    else:
        first = held_as(first, type) if type.is_float else exact(first)
        value = replace(first, text=name, level=values.ATOM, number=None, has_effects=False)
        s.places[node.key] = Part(Variable(value), type)
    s.emit(f"{name} = {first.text}")


def is_rebound(s: Scope, key: Hashable) -> bool:
    """Whether a pointer is ever made to point into another array."""

    def is_step(node: Node) -> bool:
        source = sides(node)[-1].bare
        while source.operator in ("+", "-") and source.kind == "BINARY_OPERATOR":
            source = source.operands[0].bare
        return node.operator != "=" or (source.kind == "DECL_REF_EXPR" and root(source) == key)

    return not all(map(is_step, s.usage.assigned[key]))


def _declare_copy(s: Scope, node: Node, start: Node, source: Place | None) -> None:
    """A reference to what is not in memory."""
    target = node.type.target
    is_named = isinstance(source, Part) and s.is_named(source)
    if source and is_named and all(isinstance(x, Field) for x in source.path):
        s.places[node.key] = source  # another name for a variable, or for a field of one
        return
    first = operands.read(s, start, source) if source else operands.value(s, start, target)
    is_changed = s.usage.assigned[node.key] or node.key in s.usage.boxed
    if isinstance(first, Pointer) or (is_changed and not target.is_const):
        raise Refusal(node, "a reference to this is not supported; name a variable or an element")
    bind(s, node, first)


def _declare_pointer(s: Scope, node: Node) -> None:
    key = node.key
    start = node.initializer
    target = node.type.target
    if key in s.usage.boxed and node.type.kind == "pointer":
        raise Refusal(node, "a pointer to a pointer is not supported")
    if node.type.kind == "reference" and start:
        source = None if start.is_converted else operands.place(s, start)
        if isinstance(source, Element) and not source.indices:  # a whole array
            s.places[key] = source
            return
        if not isinstance(source, Element):
            _declare_copy(s, node, start, source)
            return
        first = pointers.address(s, node, source)
    else:
        first = operands.pointer(s, start) if start else Pointer("None", ZERO, target)
        first = pointers.recast(s, node, first, pointee(node.type))
    is_changed = node.type.kind == "pointer" and bool(s.usage.assigned[key])
    name = own_name(s, node)
    rebound = is_changed and is_rebound(s, key)
    is_simple = first.base.isidentifier() and first.is_steady and not rebound
    base, offset = first.base, first.offset
    if not is_simple or (offset.number == 0 and not is_changed):
        if start:
            s.emit(f"{name} = {base}")
        base = name
        name = s.name(f"{name}_at")
    if is_changed or offset.number != 0:
        if start:
            s.emit(f"{name} = {storing.for_variable(offset, 'int').text}")
        is_constant = offset.held == "constant" and not is_changed
        offset = replace(offset_named(name), held="constant" if is_constant else "int")
    found = replace(first, base=base, offset=offset, is_steady=not rebound)
    if rebound:
        found = replace(found, is_shifted=True, is_window=False)
    if node.type.kind == "reference":
        s.places[key] = places.dereference(found)
    else:
        s.places[key] = Part(Variable(found, is_changed), node.type)


def global_variable(s: Scope, use: Node, node: Node) -> Place:
    """One that is not the function's own. Those that can change are passed to it."""
    if node.kind == "FUNCTION_DECL":
        raise Refusal(use, f"a pointer to the function `{node.name}` is not supported")
    if node.kind != "VAR_DECL":
        raise Refusal(use, f"`{node.name}` cannot be used as a value")
    node = node.definition or node
    if name := s.program.constant_array(node):
        return in_memory(name, node.type)
    is_written = node.initializer and not _is_default(node.initializer)
    if node.type.is_const and node.type.kind == "struct" and node.initializer and is_written:
        return Part(Variable(operands.value(s, node.initializer, node.type)), node.type)
    if not any(map(node.has, ("shared", "device", "constant"))):
        raise Refusal(use, f"`{node.name}` is a variable of the host")
    if has_pointers(node.type):
        raise Refusal(use, f"`{node.name}` is a pointer in memory, which is not supported")
    s.globals[node.key] = node
    return in_memory(s.program.global_name(node), node.type, node.has("shared"))
