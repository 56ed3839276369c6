"""What can be iterated, seen as a length and a way to get each item."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from pyptx.errors import CompileError
from pyptx.frontend.core import failures, flow
from pyptx.frontend.core.context import MAX_UNROLL, Context
from pyptx.frontend.core.promotion import to_int
from pyptx.frontend.core.values import (
    NONE,
    Compound,
    Const,
    Iterator,
    Number,
    Tuple,
    Value,
    View,
    describe,
    is_none,
)
from pyptx.frontend.semantics import (
    natives,
    operators,
    optionals,
    places,
    structs,
    views,
)
from pyptx.frontend.semantics.iterators import as_generator, note_named, use_up
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL, I64, U64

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
    computes: bool = False  # whether `get` runs the kernel's own code
    finish: Callable[[], None] = lambda: None  # what happens as they run out


def _fixed(values: Sequence[Value]) -> Items:
    return Items(constant(len(values)), lambda i: values[_known(i)], len(values))


def _known(index: ir.Value) -> int:
    assert isinstance(index, ir.Constant)
    return int(index.value)


def source_of(cx: Context, value: Value) -> Value:
    """`value`, or what its own `__iter__` gives."""
    value = optionals.present(cx, value)
    return structs.special(cx, "__iter__", value) or value


def items_of(cx: Context, value: Value) -> Items:
    value = views.as_view(cx, structs.unpack(cx, source_of(cx, value)))
    if isinstance(value, View) and value.shape:
        return Items(value.shape[0], lambda i: places.loaded(cx, views.row(cx, value, i)))
    if (items := structs.sequence_items(cx, value)) is not None:
        return _fixed(items)._replace(get=lambda i: _current_item(cx, value, len(items), _known(i)))
    if as_generator(value):
        hint = "loop over it with `for`, or collect its items with tuple(...)"
        raise CompileError("a generator cannot be used in this way", hint)
    if isinstance(value, Compound) and value.kind in _ADAPTERS:
        parts = use_up(cx, value) if isinstance(value, Iterator) else value.items
        return _ADAPTERS[value.kind](cx, *parts)
    if isinstance(value, Compound) and value.kind == "keywords":
        return _fixed([Const(name) for name in value.detail])
    if isinstance(value, Const) and (isinstance(value.value, _COLLECTIONS) or cx.nesting.static):
        return items_of(cx, natives.call_natively(cx, _first_items, [value.value], {}))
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
    if count * cx.nesting.copies > MAX_UNROLL:
        raise CompileError(
            f"this would unroll {count * cx.nesting.copies} times; the limit is {MAX_UNROLL}",
            "use an ordinary loop, or px.unroll(..., by=n) to unroll part of it",
        )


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
            failures.require(
                cx, same, "the arguments of zip() differ in length", "drop `strict=True`"
            )
    length = reduce(lambda a, b: cx.b.apply(ops.MIN, a, b), [items.length for items in every])
    bound = min((items.unrolled for items in every if items.unrolled is not None), default=None)

    def finish() -> None:
        """Python takes one more item from each iterable before the one that has run out."""
        has_more: ir.Value = constant(True, BOOL)
        for items in every[:-1]:
            has_more = cx.b.apply(ops.AND, has_more, cx.b.apply(ops.LT, length, items.length))
            if items.computes:
                flow.when(cx, has_more, partial(_take_one, cx, items, length))

    def get(index: ir.Value) -> Value:
        return Tuple(tuple(items.get(index) for items in every))

    return Items(length, get, bound, any(items.computes for items in every), finish)


def _take_one(cx: Context, items: Items, index: ir.Value) -> None:
    def take(at: ir.Value) -> None:
        items.get(at)

    if items.unrolled is None:
        take(index)
    for i in range(items.unrolled or 0):
        flow.when(cx, cx.b.apply(ops.EQ, index, i), partial(take, constant(i)))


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

    def get(index: ir.Value) -> Value:
        args = items.get(index)
        assert isinstance(args, Tuple)
        for arg in args.items:
            if isinstance(arg, Iterator):
                note_named(cx, arg)
        return cx.call(function, list(args.items), {})

    return items._replace(get=get, computes=True)


def _generated_items(cx: Context, function: Value, *columns: Value) -> Items:
    """Like a comprehension, it is unrolled if it can be."""
    items = _map_items(cx, function, *columns)
    if (
        isinstance(items.length, ir.Constant)
        and items.length.value * cx.nesting.copies <= MAX_UNROLL
    ):
        return items._replace(unrolled=items.length.value)
    return items


def _unrolled_items(cx: Context, iterable: Value, by: Value) -> Items:
    items = items_of(cx, iterable)
    return items._replace(unrolled=static_length(items)) if is_none(by) else items


_ADAPTERS: dict[str, Callable[..., Items]] = {
    "range": _range_items,
    "zip": _zip_items,
    "enumerate": _enumerate_items,
    "reversed": _reversed_items,
    "map": _map_items,
    "generator expression": _generated_items,
    "iter": items_of,
    "unroll": _unrolled_items,
}
