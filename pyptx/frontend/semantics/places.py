"""Elements in memory: loading and storing them by their layout."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyptx.abi.elements import Element, Field, Struct
from pyptx.abi.types import ScalarType, ir_type, part_count
from pyptx.errors import CompileError
from pyptx.frontend.core import promotion
from pyptx.frontend.core.array_values import is_any_array
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    Box,
    Complex,
    Contents,
    Number,
    Tuple,
    Value,
    describe,
    element_name,
)
from pyptx.frontend.semantics import structs
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import BOOL, U8, Type


@dataclass(slots=True, eq=False)
class Place(Value):
    """An element that has been addressed but not read. No variable ever holds one."""

    pointer: ir.Value
    element: Element
    align: int
    space: str


def align_at(align: int, offset: int) -> int:
    return min(align, offset & -offset) if offset else align


def field_of(element: Element, name: object) -> Field | None:
    fields = element.fields if isinstance(element, Struct) else ()
    return next((field for field in fields if field.name == name), None)


def part(cx: Context, place: Place, field: Field) -> Place:
    pointer = cx.b.offset(place.pointer, field.offset, 1)
    return Place(pointer, field.element, align_at(place.align, field.offset), place.space)


def stored_type(scalar: ScalarType) -> Type:
    return U8 if ir_type(scalar) is BOOL else ir_type(scalar)


def loaded(cx: Context, value: Value) -> Value:
    return load(cx, value) if isinstance(value, Place) else value


def load(cx: Context, place: Place) -> Value:
    element = place.element
    if not isinstance(element, Struct):
        return load_run(cx, place, 1)[0]
    items = tuple(load(cx, part(cx, place, field)) for field in element.fields)
    if element.cls is np.ndarray:
        return structs.as_array_field(cx, Tuple(items), structs.LOADED)
    if element.cls and issubclass(element.cls, tuple):
        return Tuple(items, element.cls)
    return Box(
        element.cls, tuple(field.name for field in element.fields), Contents(items, structs.LOADED)
    )


def load_run(cx: Context, place: Place, count: int) -> list[Value]:
    """`count` adjacent scalars, in one op."""
    scalar = place.element
    assert not isinstance(scalar, Struct)
    types = [stored_type(scalar)] * (count * part_count(scalar))
    op = cx.b.emit(ops.LOAD, [place.pointer], types, align=place.align)
    numbers = [Number(cx.b.convert(result, ir_type(scalar))) for result in op.results]
    if part_count(scalar) == 2:
        return [Complex(*pair) for pair in zip(numbers[::2], numbers[1::2], strict=True)]
    return list(numbers)


def require_writable(space: str) -> None:
    if space == "constant":
        problem = (
            "a captured NumPy array or a scene's data is constant memory, and cannot be written"
        )
        hint = "pass the array as an argument to write to it"
        raise CompileError(problem, hint)


def store(cx: Context, place: Place, value: Value) -> None:
    element = place.element
    if not isinstance(element, Struct):
        store_run(cx, place, [value])
        return
    for field, item in zip(element.fields, _fields(cx, element, value), strict=True):
        store(cx, part(cx, place, field), item)


def _fields(cx: Context, struct: Struct, value: Value) -> list[Value]:
    value, wanted = structs.unpack(cx, value), [field.name for field in struct.fields]
    if (
        isinstance(value, (Box, Tuple))
        and (names := structs.field_names(value))
        and struct.cls not in (tuple, np.ndarray)
    ):
        if sorted(names) == sorted(wanted):
            return [structs.get_field(cx, value, name) for name in wanted]
    elif (items := structs.sequence_items(cx, value)) is not None and len(items) == len(wanted):
        return list(items)
    elif is_any_array(value) and struct.cls in (tuple, np.ndarray):
        return _fields(cx, struct, cx.call_function(tuple, cx.call_function(np.array, value)))
    hint = f"store a struct or a tuple with the fields {', '.join(wanted)}"
    raise CompileError(
        f"cannot store {describe(value)} in an array of {element_name(struct)}", hint
    )


def store_run(cx: Context, place: Place, values: list[Value]) -> None:
    scalar, words = place.element, []
    assert not isinstance(scalar, Struct)
    require_writable(place.space)
    for value in values:
        number = structs.as_number(cx, value)
        for x in promotion.parts_of(number) if part_count(scalar) == 2 else (number,):
            words.append(cx.b.convert(promotion.to_ir(cx, x, ir_type(scalar)), stored_type(scalar)))
    cx.b.emit(ops.STORE, [place.pointer, *words], align=place.align)
