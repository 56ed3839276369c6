"""Takes values apart into IR values, and puts them together again."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyptx.abi.types import c64, c128
from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.state import State
from pyptx.frontend.core.values import (
    Box,
    Cell,
    Closure,
    Complex,
    Compound,
    Const,
    Contents,
    Member,
    Number,
    Tuple,
    Value,
    View,
    Whole,
    describe,
    is_a,
    is_literal,
    known_number,
    scalar_of,
)
from pyptx.ir import nodes as ir
from pyptx.ir.types import BOOL


def children(state: State, value: Value) -> tuple[Value, ...]:
    if isinstance(value, (Tuple, Compound)):
        return value.items
    if isinstance(value, Box):
        return state.read(value).items
    if isinstance(value, Closure):
        return (*value.cells.values(), *value.defaults.values())
    return (value.real, value.imag) if isinstance(value, Complex) else ()


def rebuild(
    state: State,
    value: Value,
    leaf: Callable[[ir.Value], ir.Value],
    const: Callable[[Const], Value] = lambda value: value,
    lock: str | None = None,
    stand_ins: dict[Box, Box] | None = None,
) -> Value:
    """A deep copy of `value` in which `leaf` has replaced each IR value, in a fixed order.

    Boxes get `lock`; or, if there are `stand_ins` for some of them, the others keep their own.
    """
    copies = {} if stand_ins is None else stand_ins

    def copy(value: Value) -> Any:
        if isinstance(value, Const) and isinstance(value := const(value), Const):
            return value
        if isinstance(value, Number):
            return Number(leaf(value.ir), value.weak, value.variable)
        if isinstance(value, Whole):
            return Whole(leaf(value.ir), value.weak)
        if isinstance(value, Complex):
            return Complex(copy(value.real), copy(value.imag))
        if isinstance(value, (Tuple, Compound)):
            return replace(value, items=tuple(map(copy, value.items)))
        if isinstance(value, Member):
            return Member(value.cls, leaf(value.index))
        if isinstance(value, View):
            strides = tuple(s if ir.is_constant(s, 1) else leaf(s) for s in value.strides)
            base, offset, shape = (
                leaf(value.base),
                leaf(value.offset),
                tuple(map(leaf, value.shape)),
            )
            return replace(value, base=base, offset=offset, shape=shape, strides=strides)
        if isinstance(value, Closure):
            cells = {name: copy(cell) for name, cell in value.cells.items()}
            return replace(
                value, cells=cells, defaults={n: copy(v) for n, v in value.defaults.items()}
            )
        if isinstance(value, Box):
            if value not in copies:
                box = copies[value] = Box(value.cls, value.names, Contents(()))
                items, own_lock = state.read(value)
                box.initial = Contents(
                    tuple(map(copy, items)), lock if stand_ins is None else own_lock
                )
            return copies[value]
        return value

    result: Value = copy(value)
    return result


def leaves(state: State, value: Value) -> list[ir.Value]:
    """The IR values in `value`, in the order in which `rebuild` meets them."""
    found: list[ir.Value] = []

    def note(leaf: ir.Value) -> ir.Value:
        found.append(leaf)
        return leaf

    rebuild(state, value, note)
    return found


def shape_of(state: State, value: Value, seen: tuple[Box, ...] = ()) -> object:
    """All that is static about `value`. Values of one shape differ only in their `leaves`."""
    if isinstance(value, Number):
        return value.type, value.weak, value.variable
    if isinstance(value, Whole):
        return value.type, value.weak
    if isinstance(value, Const):
        is_plain = is_literal(value) or isinstance(value.value, str)
        return (type(value.value), repr(value.value)) if is_plain else id(value.value)
    if isinstance(value, View):
        units = tuple(ir.is_constant(stride, 1) for stride in value.strides)
        return (
            value.element,
            units,
            value.unit,
            value.align,
            value.space,
            value.small,
            value.contiguous,
        )
    if isinstance(value, Box):
        if value in seen:
            return seen.index(value)
        seen = (*seen, value)
    tag = [getattr(value, name, None) for name in ("cls", "names", "kind", "detail")]
    code = (value.code.definition.node, value.code.function) if isinstance(value, Closure) else None
    return type(value), code, *tag, *(shape_of(state, x, seen) for x in children(state, value))


def reachable(state: State, values: list[Value]) -> list[Value]:
    """`values` and all that they contain, with each box once."""
    boxes: set[Box] = set()
    for value in (found := list(values)):
        if not isinstance(value, Box) or value not in boxes:
            found += children(state, value)
        if isinstance(value, Box):
            boxes.add(value)
    return found


def zero_like(state: State, value: Value) -> Value:
    if isinstance(value, View):  # keep what is static, so that the other path loses nothing
        return rebuild(state, value, lambda x: x if isinstance(x, ir.Constant) else _zero(x))
    return rebuild(state, value, _zero, lambda c: Const(_zero_of(c)))


def _zero(value: ir.Value) -> ir.Value:
    return ir.Constant(value.type, 0.0 if value.type.is_float else 0)


def _zero_of(const: Const) -> Any:
    is_number = is_literal(const) and not isinstance(const.value, enum.Enum)
    return type(const.value)() if is_number else const.value


class NotStatic(Exception):  # noqa: N818
    pass


def to_python(cx: Context, value: Value) -> Any:
    """The Python object that `value` is. Raises NotStatic if it is only known at run time."""
    if isinstance(value, Const):
        return value.value
    if isinstance(value, Number) and (number := known_number(value)) is not None:
        if value.type is BOOL:
            return bool(number)
        return number if value.weak else scalar_of(value.type)(number)
    if isinstance(value, Complex):
        z = complex(to_python(cx, value.real), to_python(cx, value.imag))
        return z if value.real.weak else (c64 if value.real.type.bits == 32 else c128)(z)
    if isinstance(value, Tuple):
        items = [to_python(cx, item) for item in value.items]
        return tuple(items) if value.cls is tuple else value.cls._make(items)
    if isinstance(value, Box) and value.cls is list:
        return [to_python(cx, item) for item in cx.items(value)]
    if isinstance(value, Compound) and value.kind in ("range", "slice"):
        parts = [to_python(cx, item) for item in value.items]
        return range(*parts) if value.kind == "range" else slice(*parts)
    raise NotStatic


def is_static(cx: Context, value: Value) -> bool:
    try:
        to_python(cx, value)
    except NotStatic:
        return False
    return True


def require_data(cx: Context, value: Value, what: str) -> None:
    """Refuse anything but numbers, and tuples and structs of them."""
    for part in reachable(cx.state, [value]):
        is_container = isinstance(part, Tuple) or (isinstance(part, Box) and part.cls is not Cell)
        is_container |= is_a(part, "small array")
        if not (is_container or isinstance(part, (Number, Complex, Member))):
            raise CompileError(
                f"{what} cannot take {describe(part)}", "pass numbers, tuples or structs"
            )
