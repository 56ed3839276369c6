"""Values that programs pass to each other: taken apart into numbers, and those into words."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pyptx.abi.signature import VECTOR_BYTES
from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, captures, promotion
from pyptx.frontend.core.aggregates import leaves, reachable, rebuild, shape_of, to_python
from pyptx.frontend.core.context import Context, Unreachable
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    NONE,
    Box,
    Complex,
    Conflict,
    Const,
    Contents,
    Member,
    Number,
    Tuple,
    Value,
    View,
    constant_element,
    describe,
    is_a,
    is_none,
    is_real,
)
from pyptx.frontend.semantics import structs, views
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL, F32, PTR, U32, U64, UNSIGNED, Type
from pyptx.lang import rays

MAX_DETAIL_WORDS = 8  # OptiX's limit for a hit's attributes, and for an exception
SEALED = (
    "a ray's programs get a copy of this, so they cannot change it"
    "\nkeep it in the payload, or in an array"
)


def _plain(cx: Context, value: Value) -> Value:
    """With run-time numbers in place of literals, and boxes in place of captured objects."""
    if isinstance(value, Conflict):
        raise CompileError(value.message, value.hint)
    if array_values.is_captured_array(value) or array_values.is_undecided(value):
        return cx.call_function(np.array, value)
    if isinstance(value, Const) and isinstance(value.value, enum.Enum):
        return structs.as_run_time_data(cx, value)
    return promotion.at_run_time(captures.as_box(cx, value))


def _copy(cx: Context, value: Value, number: Callable[[Number], Number]) -> Value:
    """Nothing in the copy is shared, but for arrays in memory."""
    value = _plain(cx, value)
    if isinstance(value, Number):
        return number(value)
    if isinstance(value, Complex):
        return Complex(number(value.real), number(value.imag))
    if isinstance(value, Member):
        return Member(value.cls, number(Number(value.index)).ir)
    if array_values.is_small(value):
        elements = [_copy(cx, x, number) for x in array_values.elements(cx.state, value)]
        return array_values.new_small(elements, value.detail.shape)
    if isinstance(value, Box):
        items = tuple(_copy(cx, x, number) for x in cx.items(value))
        return Box(value.cls, value.names, Contents(items))
    if isinstance(value, Tuple):
        return replace(value, items=tuple(_copy(cx, x, number) for x in value.items))
    return value


def _numbers_in(cx: Context, value: Value) -> list[Number]:
    found: list[Number] = []

    def note(number: Number) -> Number:
        found.append(number)
        return number

    _copy(cx, value, note)
    return found


def split(cx: Context, value: Value, what: str) -> tuple[Value, Tuple]:
    def zero(number: Number) -> Number:
        if number.weak and number.type.is_float:
            return Number(constant(0, F32))
        return Number(constant(0, number.type), number.weak, number.weak)

    if any(is_a(part, "optional") for part in reachable(cx.state, [value])):
        raise CompileError(f"{what} cannot be None on only some paths", "keep a bool beside it")
    layout = _copy(cx, value, zero)
    return layout, Tuple(tuple(_conformed(cx, layout, value, what)))


def _conformed(cx: Context, layout: Value, value: Value, what: str) -> Iterator[Number]:
    value = _plain(cx, value)
    if array_values.is_small(layout) and isinstance(value, (View, Tuple)):
        value = cx.call_function(np.array, value)
    if isinstance(layout, Number) and is_real(value):
        yield _converted(cx, layout, value, what)
    elif isinstance(layout, Complex) and isinstance(value, (Number, Complex)):
        for part, new in zip((layout.real, layout.imag), promotion.parts_of(value), strict=True):
            yield _converted(cx, part, new, what)
    elif isinstance(layout, Member) and isinstance(value, Member) and layout.cls is value.cls:
        yield Number(value.index)
    elif (pairs := _paired_parts(cx, layout, value, what)) is not None:
        for pair in pairs:
            yield from _conformed(cx, *pair)
    elif not _is_same(cx, layout, value):
        hint = "a program can give it new numbers, but nothing of another kind"
        if isinstance(layout, View):
            hint = "an array in memory stays the same one; start it as a small array, with .copy()"
        problem = f"{what} starts as {describe(layout)}, and cannot become {describe(value)}"
        raise CompileError(problem, hint)


def _converted(cx: Context, layout: Number, value: Value, what: str) -> Number:
    given, wanted = promotion.kind_of(value).type, layout.type
    if (given.is_float and not wanted.is_float) or (wanted is BOOL and given is not BOOL):
        problem = f"{what} starts as {describe(layout)}, which cannot hold {describe(value)}"
        raise CompileError(problem, f"start it as {'0.0' if given.is_float else '0'}")
    return replace(layout, ir=promotion.to_ir(cx, value, wanted))


def _paired_parts(
    cx: Context, layout: Value, value: Value, what: str
) -> list[tuple[Value, Value, str]] | None:
    """None, unless the two are containers of one kind."""
    if array_values.is_small(layout) and array_values.is_small(value):
        if layout.detail.shape != value.detail.shape:
            return None
        old, new = (array_values.elements(cx.state, x) for x in (layout, value))
        return [(a, b, f"an element of {what}") for a, b in zip(old, new, strict=True)]
    if not (isinstance(layout, (Box, Tuple)) and isinstance(value, (Box, Tuple))):
        return None
    wanted, given = (cx.items(x) if isinstance(x, Box) else x.items for x in (layout, value))
    if layout.cls is not value.cls or len(wanted) != len(given):
        return None
    fields = [f"`{name}` of {what}" for name in structs.field_names(layout)]
    return list(zip(wanted, given, fields or [f"an item of {what}"] * len(given), strict=True))


def _is_same(cx: Context, a: Value, b: Value) -> bool:
    if shape_of(cx.state, a) != shape_of(cx.state, b):
        return False
    return all(map(ir.same, leaves(cx.state, a), leaves(cx.state, b)))


def join(cx: Context, layout: Value, numbers: Sequence[Value]) -> Value:
    rest = iter(numbers)
    return _copy(cx, layout, lambda old: replace(old, ir=promotion.to_ir(cx, next(rest), old.type)))


def word_count(types: Sequence[Type]) -> int:
    return sum(2 if type.bits == 64 else 1 for type in types)


def to_words(cx: Context, values: Sequence[ir.Value]) -> list[ir.Value]:
    b, words = cx.b, []
    for value in values:
        if value.type is PTR:
            value = b.value(ops.ADDRESS, [value], U64)
        bits = value if value.type is BOOL else b.bitcast(value, UNSIGNED[value.type.bits])
        words.append(b.convert(bits, U32))
        if value.type.bits == 64:
            words.append(b.convert(b.apply(ops.SHR, bits, 32), U32))
    return words


def from_words(cx: Context, types: Sequence[Type], words: Sequence[ir.Value]) -> list[ir.Value]:
    b, rest, values = cx.b, iter(words), []
    for type in types:
        bits = next(rest)
        if type.bits == 64:
            high = b.apply(ops.SHL, b.convert(next(rest), U64), 32)
            bits = b.apply(ops.OR, b.convert(bits, U64), high)
        if type is PTR:
            values.append(b.value(ops.POINTER, [bits], PTR))
        elif type is BOOL:
            values.append(b.convert(bits, BOOL))
        else:
            values.append(b.bitcast(b.convert(bits, UNSIGNED[type.bits]), type))
    return values


def detail_words(cx: Context, numbers: Value, what: str) -> list[ir.Value]:
    words = to_words(cx, leaves(cx.state, numbers))
    if len(words) > MAX_DETAIL_WORDS:
        problem = f"{what} can have {4 * MAX_DETAIL_WORDS} bytes, and this has {4 * len(words)}"
        raise CompileError(problem, "pass less, or use 32-bit types; a Python int has 64 bits")
    return words


def from_details(cx: Context, layout: Value, word: Callable[[int], ir.Value]) -> Value:
    types = [number.type for number in _numbers_in(cx, layout)]
    values = from_words(cx, types, [word(i) for i in range(word_count(types))])
    return join(cx, layout, [Number(x) for x in values])


def require_only_numbers(cx: Context, layout: Value, what: str) -> None:
    if not all(isinstance(x, ir.Constant) for x in leaves(cx.state, layout)):
        raise CompileError(f"{what} cannot hold an array in memory", "take a .copy(), or an index")


rule(rays.split, takes_optionals=True)(lambda cx, value, what: Tuple(split(cx, value, what.value)))
rule(rays.present)(lambda cx, value: value)
rule(rays.join)(lambda cx, layout, numbers: join(cx, layout, numbers.items))


@rule(rays.numbers_for)
def _numbers_for(cx: Context, layout: Value, value: Value, what: Const) -> Value:
    return Tuple(tuple(_conformed(cx, layout, value, what.value)))


@rule(rays.overwrite)
def _overwrite(cx: Context, target: Value, source: Value) -> None:
    target = captures.as_box(cx, target)
    if isinstance(target, Box) and isinstance(source, Box):
        parameters = getattr(target.cls, "__dataclass_params__", None)
        if not (parameters and parameters.frozen):
            cx.write(target, cx.items(source))
    elif array_values.is_small(target):
        cx.call_function(_assign, target, source)


def _assign(target: np.ndarray, source: np.ndarray) -> None:
    target[...] = source


@rule(rays.sealed, takes_optionals=True)
def sealed(cx: Context, value: Value) -> Value:
    return rebuild(cx.state, value, lambda x: x, lock=SEALED)


@rule(rays.layout_of)
def _layout_of(cx: Context, function: Value, what: Const) -> Value:
    go_back = cx.checkpoint()
    try:
        result = cx.call(function, [], {})
        layout, _ = split(cx, result.items[1] if is_a(result, "optional") else result, what.value)
        require_only_numbers(cx, layout, what.value)
    except Unreachable:
        layout = NONE
    go_back()
    return layout


@rule(rays.as_words)
def _as_words(cx: Context, numbers: Value, what: Const) -> Value:
    return Tuple(tuple(map(Number, detail_words(cx, numbers, what.value))))


@rule(rays.from_words)
def _from_words(cx: Context, layout: Value, word: Value) -> Value:
    return from_details(
        cx, layout, lambda i: promotion.to_ir(cx, cx.call(word, [Const(i)], {}), U32)
    )


@rule(rays.struct_of)
def _struct_of(cx: Context, cls: Const, names: Value, items: Tuple) -> Value:
    if not is_none(cls) and issubclass(cls.value, tuple):
        return Tuple(items.items, cls.value)
    return Box(cls.value, to_python(cx, names), Contents(items.items, SEALED))


@rule(rays.array_within)
def _array_within(cx: Context, pool: View, start: Value, shape: Value, dtype: Value) -> Value:
    base = cx.b.offset(pool.base, promotion.to_int(cx, start, "a place"), VECTOR_BYTES)
    view = views.dense(cx, base, views.shape_from(cx, shape), constant_element(dtype), "constant")
    return replace(view, small=pool.small)
