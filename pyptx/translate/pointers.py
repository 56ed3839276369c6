"""Operations on pointers: addresses, steps, casts and comparisons."""

from __future__ import annotations

from dataclasses import replace

from pyptx.translate import places, values
from pyptx.translate.ctype import LONG, CType
from pyptx.translate.places import ZERO, Element, Place, Pointer
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.values import Value, literal


def address(s: Scope, node: Node, target: Place) -> Pointer:
    if not (isinstance(target, Element) and (result := places.address(target))):
        raise Refusal(node, "the address of this is not supported")
    return result


def moved(node: Node, start: Pointer, symbol: str, step: Value) -> Pointer:
    if start.is_field and step.number != 0:
        raise Refusal(node, "a pointer to a struct's field cannot step to other fields")
    return start.moved(symbol, step)


def recast(s: Scope, node: Node, source: Pointer, target: CType) -> Pointer:
    old = source.target
    if target.kind == "void":
        return source
    if target == old or source.base == "None":
        return replace(source, target=target)
    if (source.is_field and old.size != target.size) or "pointer" in (old.kind, target.kind):
        raise Refusal(node, "this pointer cannot be cast to another type")
    base = f"{source.base}.reshape(-1)" if old.kind == "array" else source.base
    name = s.program.type_name(target.element, node)
    size = target.size
    if old.element != target.element or target.kind == "array":
        is_whole = old.element.size % size == 0
        base = (
            f"{base}.view({name})" if is_whole else f"c_cast({base}, {name}, {target.element.size})"
        )
    if target.kind == "array":
        count = size // target.element.size
        shape = ", ".join(map(str, target.shape))
        base = f"{base}[: len({base}) // {count} * {count}].reshape(-1, {shape})"
    offset = source.offset
    if old.size % size == 0 or offset.number == 0:
        offset = places.scaled(offset, literal(old.size // size, LONG))
    elif size % old.size == 0:  # C demands that it is aligned
        offset = values.arithmetic(
            "/", replace(offset, bounds=(0, offset.bounds[1])), literal(size // old.size, LONG)
        )
    else:
        base = base.replace(source.base, f"{source.base}[{offset.text}:]", 1)
        offset = ZERO
    return replace(source, base=base, offset=offset, target=target)


def whole_array(s: Scope, pointer: Pointer) -> str:
    """For a struct's field, which has no offset. Nothing before it can be reached."""
    if pointer.offset.number == 0:
        return pointer.base
    offset = s.once(pointer.offset)
    if offset.bounds[0] < 0:
        s.emit(f"assert {offset.text} >= 0")
    return f"{pointer.base}[{offset.text}:]"
