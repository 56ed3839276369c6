"""What can be iterated, seen as a length and a way to get each item."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from pyptx.errors import CompileError
from pyptx.frontend import calls, operators, places, reports, structs, views
from pyptx.frontend.context import MAX_UNROLL, Context
from pyptx.frontend.promotion import to_int
from pyptx.frontend.rules import rule
from pyptx.frontend.values import (
    NONE,
    Compound,
    Const,
    Number,
    Tuple,
    Value,
    View,
    constant_int,
    describe,
    integer,
    is_none,
    known_number,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I64, U64
from pyptx.lang.compile_time import unroll

_COLLECTIONS: tuple[type, ...] = (
    str,
    bytes,
    dict,
    set,
    frozenset,
    enum.EnumMeta,
    *(type(getattr({}, n)()) for n in ("keys", "values", "items")),
)


class Items(NamedTuple):
    length: ir.Value
    get: Callable[[ir.Value], Value]
    unrolled: int | None = None  # if `get` needs a constant index: the most items there can be


def _fixed(values: Sequence[Value]) -> Items:
    return Items(constant(len(values)), lambda i: values[_known(i)], len(values))


def _known(index: ir.Value) -> int:
    assert isinstance(index, ir.Constant)
    return int(index.value)


def items_of(cx: Context, value: Value) -> Items:
    value = structs.special(cx, "__iter__", value) or views.as_view(cx, structs.unpack(cx, value))
    if isinstance(value, View) and value.shape:
        return Items(value.shape[0], lambda i: places.loaded(cx, views.row(cx, value, i)))
    if (items := structs.sequence_items(cx, value)) is not None:
        return _fixed(items)._replace(get=lambda i: _current_item(cx, value, len(items), _known(i)))
    if isinstance(value, Compound) and value.kind in _ADAPTERS:
        return _ADAPTERS[value.kind](cx, *value.items)
    if isinstance(value, Compound) and value.kind == "keywords":
        return _fixed([Const(name) for name in value.detail])
    if isinstance(value, Const) and (isinstance(value.value, _COLLECTIONS) or cx.static_depth):
        return items_of(cx, calls.call_natively(cx, _first_items, [value.value], {}))
    raise CompileError(f"cannot iterate over {describe(value)}", "use a range, a tuple or an array")


def _first_items(collection: Sequence[object]) -> tuple[object, ...]:
    return tuple(itertools.islice(collection, MAX_UNROLL + 1))


def _current_item(cx: Context, sequence: Value, length: int, index: int) -> Value:
    items = structs.sequence_items(cx, sequence) or ()
    if len(items) != length:
        raise CompileError(
            "a list changes its length while it is iterated", "iterate over tuple(...) of it"
        )
    return items[index]


def static_length(items: Items) -> int:
    if not isinstance(items.length, ir.Constant):
        raise CompileError(
            "the number of items here must be known at compile time",
            "use a constant or a `px.Const` parameter, or write an ordinary `for` loop",
        )
    return int(items.length.value)


def check_unroll(cx: Context, count: int) -> None:
    if count * cx.unroll_factor > MAX_UNROLL:
        raise CompileError(
            f"this would unroll {count * cx.unroll_factor} times; the limit is {MAX_UNROLL}",
            "use an ordinary loop, or px.unroll(..., by=n) to unroll part of it",
        )


def all_items(cx: Context, value: Value) -> list[Value]:
    items = items_of(cx, value)
    check_unroll(cx, count := static_length(items))
    return [items.get(constant(i)) for i in range(count)]


def range_bounds(cx: Context, parts: Sequence[Value]) -> list[ir.Value]:
    return [to_int(cx, part, "an argument of range()") for part in parts]


def _range_items(cx: Context, *parts: Value) -> Items:
    b, (start, stop, step) = cx.b, range_bounds(cx, parts)
    rising = b.apply(ops.LT, 0, step)
    low, high = b.select(rising, start, stop), b.select(rising, stop, start)
    last = b.convert(b.apply(ops.SUB, b.apply(ops.SUB, high, low), 1), U64)
    steps = b.apply(ops.FLOORDIV, last, b.convert(b.apply(ops.ABS, step), U64))
    count = b.convert(b.apply(ops.ADD, b.apply(ops.MIN, steps, I64.max - 1), 1), I64)
    has_items = b.apply(ops.AND, b.apply(ops.LT, low, high), b.apply(ops.NE, step, 0))

    def get(index: ir.Value) -> Value:
        return Number(cx.b.apply(ops.ADD, start, cx.b.apply(ops.MUL, index, step)), weak=True)

    return Items(b.select(has_items, count, 0), get)


def _zip_items(cx: Context, strict: Value, *iterables: Value) -> Items:
    every = [items_of(cx, iterable) for iterable in iterables] or [_fixed(())]
    if ir.is_constant(operators.truth(cx, strict), True):
        for other in every[1:]:
            same = cx.b.apply(ops.EQ, every[0].length, other.length)
            reports.require(
                cx, same, "the arguments of zip() differ in length", "drop `strict=True`"
            )
    length = reduce(lambda a, b: cx.b.apply(ops.MIN, a, b), [items.length for items in every])
    bound = min((items.unrolled for items in every if items.unrolled is not None), default=None)
    return Items(length, lambda i: Tuple(tuple(items.get(i) for items in every)), bound)


def _enumerate_items(cx: Context, iterable: Value, start: Value) -> Items:
    items, first = items_of(cx, iterable), to_int(cx, start, "the start of enumerate()")
    return items._replace(
        get=lambda i: Tuple((Number(cx.b.apply(ops.ADD, first, i), weak=True), items.get(i)))
    )


def _reversed_items(cx: Context, iterable: Value) -> Items:
    items = items_of(cx, iterable)
    last = cx.b.apply(ops.SUB, items.length, 1)
    if items.unrolled is not None:
        static_length(items)
    return items._replace(get=lambda i: items.get(cx.b.apply(ops.SUB, last, i)))


def _map_items(cx: Context, function: Value, *iterables: Value) -> Items:
    items = _zip_items(cx, NONE, *iterables)
    return items._replace(get=lambda i: calls.call(cx, function, all_items(cx, items.get(i)), {}))


def _product_items(cx: Context, *iterables: Value) -> Items:
    factors = [all_items(cx, iterable) for iterable in iterables]
    check_unroll(cx, math.prod(map(len, factors)))
    return _fixed([Tuple(items) for items in itertools.product(*factors)])


def _unrolled_items(cx: Context, iterable: Value, by: Value) -> Items:
    items = items_of(cx, iterable)
    return items._replace(unrolled=static_length(items)) if is_none(by) else items


_ADAPTERS: dict[str, Callable[..., Items]] = {
    "range": _range_items,
    "zip": _zip_items,
    "enumerate": _enumerate_items,
    "reversed": _reversed_items,
    "map": _map_items,
    "product": _product_items,
    "unroll": _unrolled_items,
}


@rule(range)
def _range(
    cx: Context, first: Value, stop: Value | None = None, step: Value = Const(1), /
) -> Value:
    parts = [
        structs.as_number(cx, x) for x in ((first, stop, step) if stop else (Const(0), first, step))
    ]
    if known_number(step) == 0:
        raise CompileError(
            "the step of a range cannot be zero", "use a positive or a negative step"
        )
    return Compound("range", tuple(map(integer, range_bounds(cx, parts))))


@rule(zip)
def _zip(cx: Context, *iterables: Value, strict: Value = NONE) -> Value:
    return Compound("zip", (strict, *iterables))


@rule(enumerate)
def _enumerate(cx: Context, iterable: Value, start: Value = Const(0)) -> Value:
    return Compound("enumerate", (iterable, start))


@rule(reversed)
def _reversed(cx: Context, iterable: Value, /) -> Value:
    return Compound("reversed", (iterable,))


@rule(map)
def _map(cx: Context, function: Value, first: Value, /, *others: Value) -> Value:
    return Compound("map", (function, first, *others))


@rule(iter)
def _iter(cx: Context, iterable: Value, /) -> Value:
    return Compound("unroll", (iterable, Const(0)))


@rule(itertools.product)
def _product(cx: Context, *iterables: Value, repeat: Value = Const(1)) -> Value:
    return Compound("product", iterables * min(constant_int(repeat, "`repeat`"), MAX_UNROLL))


@rule(unroll)
def _unroll(cx: Context, iterable: Value, by: Value = NONE) -> Value:
    if not is_none(by):
        by = Const(constant_int(by, "`by`"))
        if by.value < 1:
            raise CompileError("`by` must be at least 1", "`by=1` forbids unrolling")
        check_unroll(cx, by.value)
    return Compound("unroll", (iterable, by))
