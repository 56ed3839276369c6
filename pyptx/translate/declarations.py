"""Variables: what each kind becomes, and its first value."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from pyptx.translate import arrays, assignments, operands, places, pointers, storing, values
from pyptx.translate.arrays import leaves
from pyptx.translate.ctype import LONG, CType, is_stateless
from pyptx.translate.operands import zero
from pyptx.translate.places import ZERO, Element, Part, Place, Pointer, Variable
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import root, sides
from pyptx.translate.values import Value, exact, held_as, sized


def offset_named(name: str) -> Value:
    return Value(name, LONG, "int", bounds=LONG.bounds)


def in_memory(name: str, type: CType) -> Element:
    return Element(name, () if type.kind == "array" else (ZERO,), type)


def _written_shape(s: Scope, node: Node) -> str:
    """With the expressions that the source has, if they can be found."""
    shape = node.type.shape or [1]
    start = node.initializer
    lengths = [x for x in node.operands if not start or x.span != start.span]
    lengths.sort(key=lambda x: x.span)
    if [x.constant for x in lengths] != shape:
        return arrays.shape_text(shape)
    return arrays.shape_text([exact(operands.value(s, x)).text for x in lengths])


def _is_default(node: Node | None) -> bool:
    """Whether an initializer is a constructor that does nothing."""
    callee = node.bare.referenced if node and node.bare.kind == "CALL_EXPR" else None
    is_constructor = callee and callee.kind == "CONSTRUCTOR" and not callee.arguments
    return node is None or bool(callee and is_constructor and callee.cursor.is_default_method())


def storage(s: Scope, node: Node, name: str, is_named: bool = True) -> str:
    """The statement that makes a variable's memory."""
    type = node.type
    shape = type.shape
    if type.element.kind == "pointer":
        raise Refusal(node, "a pointer in memory is not supported")
    element = s.program.type_name(type.element, node)
    if node.has("shared") and shape[:1] == [None]:
        if len(shape) > 1:
            raise Refusal(node, "dynamic shared memory with several dimensions is not supported")
        return f"{name} = px.dynamic_shared({element})"
    space = "shared" if node.has("shared") else "local"
    lengths = _written_shape(s, node) if is_named else arrays.shape_text(shape or [1])
    return f"{name} = px.{space}({lengths}, {element})"


def _array_values(s: Scope, node: Node, name: str, start: Node) -> None:
    if start.bare.kind != "INIT_LIST_EXPR":
        raise Refusal(node, "an array needs braces around its values")
    element = node.type.element
    items = list(leaves(node, node.type, list(start.bare.operands)))
    flat = f"{name}.reshape(-1)" if len(node.type.shape) > 1 else name
    while items and (items[-1] is None or items[-1].constant == 0):
        items.pop()
    if len(items) < node.type.size // element.size:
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
    if is_stateless(type):
        if start and start.bare.kind == "CALL_EXPR":
            assignments.discard(s, start)
        return
    is_static = node.cursor.storage_class.name == "STATIC" and not type.is_const
    if is_static and not node.has("shared"):
        raise Refusal(node, "a static variable is not supported")
    if node.has("shared") and None not in type.shape and s.program.shares_upward(s.node):
        return  # every call must see the same memory, so the kernel makes it
    if type.kind in ("pointer", "reference") and not node.has("shared"):
        _declare_pointer(s, node)
    elif type.kind == "array" or node.has("shared") or key in s.usage.boxed or type.is_volatile:
        _declare_in_memory(s, node, start)
    elif start:
        first = operands.value(s, start, type)
        bind(s, key, own_name(s, node), replace(first, type=type))
    elif type.kind == "struct":
        bind(s, key, own_name(s, node), zero(s, node, type))
    else:
        s.program.type_name(type, node)
        s.places[key] = changing(s.name(node.name, type), type, s.usage.assigned[key])


def _declare_in_memory(s: Scope, node: Node, start: Node | None) -> None:
    type = node.type
    first = operands.value(s, start, type) if start and type.kind != "array" else None
    name = own_name(s, node)
    s.emit(storage(s, node, name))
    is_volatile = type.is_volatile and node.has("shared")
    s.places[node.key] = in_memory(name, replace(type, is_volatile=is_volatile))
    if first:
        s.emit(f"{name}[0] = {storing.passed(first).text}")
    elif start:
        _array_values(s, node, name, start)


def own_name(s: Scope, node: Node) -> str:
    """One that is never read starts with an underscore, as linters want."""
    writes = [
        x
        for x in s.usage.assigned[node.key]
        if x.operator == "=" and sides(x)[0].bare.kind == "DECL_REF_EXPR"
    ]
    is_unread = s.usage.mentions[node.key] == len(writes) and node.key not in s.usage.boxed
    return s.name(f"_{node.name}" if is_unread else node.name)


def changing(name: str, type: CType, changes: Sequence[Node] = ()) -> Part:
    held = storing.held_by_variables(type, changes)
    return Part(Variable(replace(sized(name, type), held=held), is_changed=True), type)


def bind(s: Scope, key: Hashable, name: str, first: Value) -> None:
    type = first.type
    if changes := s.usage.assigned[key]:
        s.places[key] = changing(name, type, changes)
        first = storing.for_variable(first, storing.held_by_variables(type, changes))
    else:
        first = held_as(first, type) if type.is_float else exact(first)
        value = replace(first, text=name, level=values.ATOM, number=None, has_effects=False)
        s.places[key] = Part(Variable(value), type)
    s.emit(f"{name} = {first.text}")


def is_rebound(s: Scope, key: Hashable) -> bool:
    """Whether a pointer is ever made to point into another array."""

    def is_step(node: Node) -> bool:
        source = sides(node)[-1].bare
        while source.operator in ("+", "-") and source.kind == "BINARY_OPERATOR":
            source = source.operands[0].bare
        return node.operator != "=" or (source.kind == "DECL_REF_EXPR" and root(source) == key)

    return not all(map(is_step, s.usage.assigned[key]))


def _declare_pointer(s: Scope, node: Node) -> None:
    key = node.key
    start = node.initializer
    target = node.type.target
    if key in s.usage.boxed and node.type.kind == "pointer":
        raise Refusal(node, "a pointer to a pointer is not supported")
    if node.type.kind == "reference" and start:
        source = operands.place(s, start)
        if isinstance(source, Part) or source.type != target:
            bind(s, key, own_name(s, node), operands.value(s, start, target))
            return
        first = pointers.address(s, node, source)
    else:
        first = operands.pointer(s, start) if start else Pointer("None", ZERO, target)
        first = pointers.recast(s, node, first, target)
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
    if node.type.kind == "reference":
        s.places[key] = places.dereference(found)
    else:
        s.places[key] = Part(Variable(found, is_changed), node.type)


def global_variable(s: Scope, use: Node, node: Node) -> Place:
    """One that is not the function's own. Those that can change are passed to it."""
    if node.kind != "VAR_DECL" or node.is_builtin:
        raise Refusal(use, f"`{node.name}` cannot be used as a value")
    node = node.definition or node
    if name := s.program.constant_array(node):
        return in_memory(name, node.type)
    if not any(map(node.has, ("shared", "device", "constant"))):
        raise Refusal(use, f"`{node.name}` is a variable of the host")
    if node.type.element.kind == "pointer":
        raise Refusal(use, f"`{node.name}` is a pointer in memory, which is not supported")
    s.globals[node.key] = node
    return in_memory(s.program.global_name(node), node.type)
