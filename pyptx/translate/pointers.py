"""Operations on pointers: addresses, casts, and their values as numbers."""

from __future__ import annotations

import math
from dataclasses import replace

from pyptx.translate import places, values
from pyptx.translate.ctype import BYTE, LONG, CType, word
from pyptx.translate.places import ONE, ZERO, Element, Place, Pointer
from pyptx.translate.scope import Scope
from pyptx.translate.structs import Field, has_pointers
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.values import Value, literal


def address(s: Scope, node: Node, target: Place) -> Pointer:
    if not isinstance(target, Element):
        raise Refusal(node, "the address of this is not supported")
    if not target.indices:  # a whole array, which starts where its first item does
        return address(s, node, places.item(target, ZERO))
    if not target.path:
        return places.flattened(target, target.type)
    first = target.path[0]
    assert isinstance(first, Field)
    steps: list[tuple[Value, int]] = []  # how many of how many bytes
    type = first.owner
    for step in target.path:
        type = step.type if isinstance(step, Field) else type.target
        steps.append((ONE, step.offset) if isinstance(step, Field) else (step, type.size))
    return _inside(s, node, places.flattened(target, first.owner), steps, target.type)


def direct(s: Scope, node: Node, place: Element) -> Element:
    """The same place as an item of an array, which is what atomics take."""
    return places.dereference(address(s, node, place)) if place.path else place


def _inside(
    s: Scope, node: Node, whole: Pointer, steps: list[tuple[Value, int]], type: CType
) -> Pointer:
    """A pointer to something in the struct that `whole` points to. Each step is count by size."""
    unit = type.element
    if math.gcd(whole.target.size, *(size for _, size in steps)) % unit.size:
        unit = BYTE
    found = recast(s, node, whole, unit)
    for count, size in steps:
        found = found.moved("+", places.scaled(count, literal(size // unit.size, LONG)))
    return recast(s, node, found, type)


def stored(type: CType) -> CType:
    """Memory may be declared as pointers, as long as it is used only as something else."""
    return word(8) if type.kind == "pointer" else type


def _viewed(s: Scope, node: Node, source: Pointer, new: CType) -> str:
    """An array of numbers or structs, as one of others."""
    base, old, new = source.base, stored(source.target), stored(new)
    if old == new:
        return base
    if has_pointers(old) or has_pointers(new):
        raise Refusal(node, "a pointer in memory is not supported")
    name = s.program.type_name(new, node)
    if source.is_window and old.size > 1:  # a view would lack the bytes after the last old item
        return f"px.dynamic_shared({name})"
    if old.size % new.size == 0 and not s.usage.tests_pointers:
        return f"{base}.view({name})"
    return f"c_cast({base}, {name}, {new.size})"


def recast(s: Scope, node: Node, source: Pointer, target: CType) -> Pointer:
    if target.kind == "void":
        return source
    if target == source.target or source.base == "None":
        return replace(source, target=target)
    if source.target.kind == "array":
        row = replace(places.dereference(source), type=source.target.target)
        first = places.flattened(replace(row, indices=(source.offset, ZERO)), row.type)
        return recast(s, node, first, target)
    old, new = source.target, target.element
    if old.size % target.size and target.size % old.size:
        return recast(s, node, recast(s, node, source, BYTE), target)
    if old.size % target.size == 0:
        offset = places.scaled(source.offset, literal(old.size // target.size, LONG))
    else:
        source, offset = _widened(s, source, target)
    base = _viewed(s, node, source, new)
    if target.kind == "array":
        shape = ", ".join(map(str, target.shape))
        base = f"c_rows({base}, {shape})"
    return replace(source, base=base, offset=offset, target=target)


def _widened(s: Scope, source: Pointer, target: CType) -> tuple[Pointer, Value]:
    """The pointer with an array that starts at a whole `target`, and its offset in those."""
    count = literal(target.size // source.target.size, LONG)
    offset = source.offset
    if offset.number is not None and offset.number % (count.number or 1) == 0:
        return source, literal(offset.number // (count.number or 1), LONG)
    is_aligned = target.align == target.size and not source.is_shifted
    offset = offset if is_aligned else s.once(offset)
    offset = replace(offset, bounds=(0, max(offset.bounds[1], 0)))  # so that `/` rounds down
    if is_aligned:  # C demands it
        s.trusts_alignment = True
    else:
        base = f"c_from({source.base}, {values.arithmetic('%', offset, count).text})"
        source = replace(source, base=base, is_shifted=True, is_steady=False, is_window=False)
    low, high = source.offset.bounds
    return source, replace(
        values.arithmetic("/", offset, count), bounds=(min(low, 0), max(high, 0))
    )


def as_number(s: Scope, node: Node, pointer: Pointer) -> Value:
    """Its address."""
    if pointer.base == "None":
        return literal(0, word(8))
    flat = recast(s, node, pointer, pointer.target.element)
    return values.call("c_address", word(8), flat.base, flat.offset)


def whole_array(s: Scope, pointer: Pointer) -> str:
    """For a struct's field, which has no offset. Nothing before it can be reached."""
    if pointer.offset.number == 0:
        return pointer.base
    offset = s.once(pointer.offset)
    if offset.bounds[0] < 0:
        s.emit(f"assert {offset.text} >= 0")
    return f"c_from({pointer.base}, {offset.text})"
