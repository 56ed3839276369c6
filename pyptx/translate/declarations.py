"""Variables: what each kind becomes, and its first value."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from pyptx.translate import assignments, expressions, places, pointers, values
from pyptx.translate.ctype import LONG, CType
from pyptx.translate.places import ZERO, Element, Part, Place, Pointer, Variable
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.usage import root, sides
from pyptx.translate.values import Value, exact, held_as, literal, sized


def is_stateless(type: CType) -> bool:
    """Such a struct, as a cooperative group is, needs no variable and no argument."""
    if type.kind != "struct" or type.size != 1:
        return False
    return not list(type.declaration.type.get_fields())


def offset_named(name: str) -> Value:
    return Value(name, LONG, "int", bounds=LONG.bounds)


def in_memory(name: str, type: CType) -> Element:
    return Element(name, () if type.kind == "array" else (ZERO,), type)


def shape_text(s: Scope | None, node: Node) -> str:
    """With the expressions that the source has, if they can be found."""
    shape, last = node.type.shape or [1], node.initializer
    written = sorted(
        (x for x in node.operands if not last or x.span != last.span), key=lambda x: x.span
    )
    texts = list(map(str, shape))
    if s and [x.constant for x in written] == shape:
        texts = [exact(expressions.value(s, x)).text for x in written]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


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
            found = expressions.pointer(s, items.pop(0)) if items else None
            return sized(assignments.whole_array(s, found) if found else "None", inner)
        return (
            expressions.value(s, items.pop(0), inner)
            if is_whole
            else _filled(s, node, inner, items)
        )

    if type.kind == "array":
        parts = [part(type.target) for _ in range(type.length or 0)]
        parts = [held_as(x, x.type) if x.type.is_number else x for x in parts]
        return sized(f"({', '.join(x.text for x in parts)}{',' * (len(parts) == 1)})", type)
    if type.kind == "struct":
        fields = [assignments.passed(part(x.type)) for x in s.program.fields(type, node)]
        return values.call(s.program.type_name(type, node), type, *fields)
    if not type.is_number:
        raise Refusal(node, f"the type `{type.name or type.kind}` is not supported")
    return expressions.value(s, items.pop(0), type) if items else literal(0, type)


def leaves(node: Node, type: CType, items: list[Node]) -> Iterator[Node | None]:
    """The initializer of each element of an array, in order; None for a zero."""
    for _ in range(type.length or 0):
        is_braced = bool(items) and items[0].bare.kind == "INIT_LIST_EXPR"
        if type.target.kind == "array":
            yield from leaves(
                node, type.target, list(items.pop(0).bare.operands) if is_braced else items
            )
        elif (
            items
            and type.target.kind == "struct"
            and not is_braced
            and items[0].type != type.target
        ):
            raise Refusal(node, "put braces around each struct")
        else:
            yield items.pop(0) if items else None


def _is_default(node: Node | None) -> bool:
    """Whether an initializer is a constructor that does nothing."""
    callee = node.bare.referenced if node and node.bare.kind == "CALL_EXPR" else None
    is_constructor = callee and callee.kind == "CONSTRUCTOR" and not callee.arguments
    return node is None or bool(callee and is_constructor and callee.cursor.is_default_method())


def storage(s: Scope, node: Node, name: str, is_named: bool = True) -> str:
    """The statement that makes a variable's memory."""
    type, shape = node.type, node.type.shape
    if type.element.kind == "pointer":
        raise Refusal(node, "a pointer in memory is not supported")
    element = s.program.type_name(type.element, node)
    if node.has("shared") and shape[:1] == [None]:
        if len(shape) > 1:
            raise Refusal(node, "dynamic shared memory with several dimensions is not supported")
        return f"{name} = px.dynamic_shared({element})"
    space = "shared" if node.has("shared") else "local"
    return f"{name} = px.{space}({shape_text(s if is_named else None, node)}, {element})"


def _array_values(s: Scope, node: Node, name: str, start: Node) -> None:
    if start.bare.kind != "INIT_LIST_EXPR":
        raise Refusal(node, "an array needs braces around its values")
    items, element = list(leaves(node, node.type, list(start.bare.operands))), node.type.element
    flat = name + ".reshape(-1)" * (len(node.type.shape) > 1)
    while items and (items[-1] is None or items[-1].constant == 0):
        items.pop()
    if len(items) < node.type.size // element.size:
        s.emit(f"{name}.fill({zero(s, node, element).text})")
        flat += f"[:{len(items)}]"
    else:
        flat += "[:]"
    found = [expressions.value(s, x, element) if x else zero(s, node, element) for x in items]
    if found:
        texts = [assignments.passed(x).text for x in found]
        s.emit(f"{flat} = ({', '.join(texts)}{',' * (len(texts) == 1)})")


def declare(s: Scope, node: Node) -> None:
    type, start, key = node.type, node.initializer, node.key
    if is_stateless(type):
        for inner in (
            [start] if start and start.bare.kind == "CALL_EXPR" and not _is_default(start) else []
        ):
            assignments.discard(s, inner)
        return
    is_static = node.cursor.storage_class.name == "STATIC" and not type.is_const
    if is_static and not node.has("shared"):
        raise Refusal(node, "a static variable is not supported")
    if node.has("shared") and None not in type.shape and s.program.shares_upward(s.node):
        return  # every call must see the same memory, so the kernel makes it
    if type.kind in ("pointer", "reference") and not node.has("shared"):
        _declare_pointer(s, node)
    elif type.kind == "array" or node.has("shared") or key in s.usage.boxed or type.is_volatile:
        first = (
            None
            if type.kind == "array" or _is_default(start) or not start
            else expressions.value(s, start, type)
        )
        s.emit(storage(s, node, name := own_name(s, node)))
        s.places[key] = in_memory(
            name, replace(type, is_volatile=type.is_volatile and node.has("shared"))
        )
        if first:
            s.emit(f"{name}[0] = {assignments.passed(first).text}")
        elif start and type.kind == "array" and not _is_default(start):
            _array_values(s, node, name, start)
    elif start and not _is_default(start):
        first = expressions.value(s, start, type)
        bind(s, key, own_name(s, node), replace(first, type=type))
    elif type.kind == "struct":
        bind(s, key, own_name(s, node), zero(s, node, type))
    else:
        s.program.type_name(type, node)
        s.places[key] = changing(s.name(node.name, type), type, s.usage.assigned[key])


def own_name(s: Scope, node: Node) -> str:
    """One that is never read starts with an underscore, as linters want."""
    writes = [
        x
        for x in s.usage.assigned[node.key]
        if x.operator == "=" and sides(x)[0].bare.kind == "DECL_REF_EXPR"
    ]
    is_unread = s.usage.mentions[node.key] == len(writes) and node.key not in s.usage.boxed
    return s.name("_" * is_unread + node.name)


def changing(name: str, type: CType, changes: Sequence[Node] = ()) -> Part:
    held = assignments.held_by_variables(type, changes)
    return Part(Variable(replace(sized(name, type), held=held), is_changed=True), type)


def bind(s: Scope, key: Hashable, name: str, first: Value) -> None:
    type = first.type
    if changes := s.usage.assigned[key]:
        s.places[key] = changing(name, type, changes)
        first = assignments.for_variable(first, assignments.held_by_variables(type, changes))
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
    key, start, target = node.key, node.initializer, node.type.target
    if key in s.usage.boxed and node.type.kind == "pointer":
        raise Refusal(node, "a pointer to a pointer is not supported")
    if node.type.kind == "reference" and start:
        source = expressions.place(s, start)
        if isinstance(source, Part) or source.type != target:
            bind(s, key, own_name(s, node), expressions.value(s, start, target))
            return
        first = pointers.address(s, node, source)
    else:
        first = expressions.pointer(s, start) if start else Pointer("None", ZERO, target)
        first = first if target.kind == "void" else pointers.recast(s, node, first, target)
    is_changed = node.type.kind == "pointer" and bool(s.usage.assigned[key])
    name, rebound = own_name(s, node), is_changed and is_rebound(s, key)
    is_simple = first.base.isidentifier() and first.is_steady and not rebound
    base, offset = first.base, first.offset
    if not is_simple or (offset.number == 0 and not is_changed):
        s.lines += [f"{name} = {base}"] * bool(start)
        base, name = name, s.name(f"{name}_at")
    if is_changed or offset.number != 0:
        s.lines += [f"{name} = {assignments.for_variable(offset, 'int').text}"] * bool(start)
        is_constant = offset.held == "constant" and not is_changed
        offset = replace(offset_named(name), held="constant" if is_constant else "int")
    found = replace(first, base=base, offset=offset, is_steady=not rebound)
    is_reference = node.type.kind == "reference"
    s.places[key] = (
        places.dereference(found) if is_reference else Part(Variable(found, is_changed), node.type)
    )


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
