"""What can be iterated, seen as a length and a way to get each item."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from pyptx.errors import CompileError
from pyptx.frontend import calls, flow, loops, operators, optionals, places, reports, structs, views
from pyptx.frontend.context import MAX_UNROLL, Context
from pyptx.frontend.promotion import to_int
from pyptx.frontend.rules import rule
from pyptx.frontend.values import (
    NONE,
    Box,
    Compound,
    Const,
    Contents,
    Iterator,
    Number,
    Progress,
    Tuple,
    Value,
    View,
    constant_int,
    describe,
    integer,
    is_a,
    is_none,
    known_number,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL, I64, U64
from pyptx.lang import sequences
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

_MAX_FACTORS = 64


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


def new_iterator(kind: str, *parts: Value, detail: object = None) -> Iterator:
    return Iterator(kind, (Box(Progress, (), Contents((Const(False),))), *parts), detail)


def note_named(cx: Context, iterator: Iterator) -> None:
    iterator.is_named |= not cx.frame.code.is_library


def use_up(cx: Context, iterator: Iterator) -> tuple[Value, ...]:
    """What `iterator` was made from. Only one loop may ask, as no place in it is kept."""
    progress, *parts = iterator.items
    assert isinstance(progress, Box)
    if known_number(cx.items(progress)[0]) is not False:
        raise CompileError(
            f"this {iterator.kind} may be used up already",
            "make a new one for each loop, or keep its items with tuple(...)",
        )
    if iterator.is_named:
        cx.write(progress, (Const(True),))
    return tuple(parts)


def source_of(cx: Context, value: Value) -> Value:
    """`value`, or what its own `__iter__` gives."""
    value = optionals.present(cx, value)
    return structs.special(cx, "__iter__", value) or value


def as_generator(value: Value) -> Iterator | None:
    while is_a(value, "unroll"):
        value = value.items[0]
    return value if isinstance(value, Iterator) and value.kind == "generator" else None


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
    value = source_of(cx, value)
    if as_generator(value):
        found = gather(cx, lambda visit: loops.repeat(cx, value, visit))
    else:
        items = items_of(cx, value)
        check_unroll(cx, count := static_length(items))
        found = [items.get(constant(i)) for i in range(count)]
        items.finish()
    for item in found:
        if isinstance(item, Iterator):  # as in `zip(*[iter(x)] * 2)`
            note_named(cx, item)
    return found


def gather(cx: Context, walk: Callable[[loops.Visit], None]) -> list[Value]:
    """What `walk` visits. In a list, it is refused unless every path visits as many items."""
    found = structs.new_list(())
    with cx.holding(found):
        walk(lambda item: cx.write(found, (*cx.items(found), item)))
    return list(cx.state.heap.pop(found, found.initial).items)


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
    return items._replace(
        get=lambda i: calls.call(cx, function, all_items(cx, items.get(i)), {}), computes=True
    )


def _generated_items(cx: Context, function: Value, *columns: Value) -> Items:
    """Like a comprehension, it is unrolled if it can be."""
    items = _map_items(cx, function, *columns)
    if (
        isinstance(items.length, ir.Constant)
        and items.length.value * cx.unroll_factor <= MAX_UNROLL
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
    return new_iterator("zip", strict, *iterables)


@rule(enumerate)
def _enumerate(cx: Context, iterable: Value, start: Value = Const(0)) -> Value:
    if as_generator(iterable := source_of(cx, iterable)):
        first = integer(to_int(cx, start, "the start of enumerate()"))
        return calls.call_function(cx, sequences.enumerate_, iterable, first)
    return new_iterator("enumerate", iterable, start)


@rule(reversed)
def _reversed(cx: Context, iterable: Value, /) -> Value:
    if result := structs.special(cx, "__reversed__", iterable):
        return result
    if isinstance(iterable, Iterator) or structs.has_method(cx, iterable, "__iter__"):
        raise CompileError(f"{describe(iterable)} cannot be reversed", "make a tuple of it first")
    return new_iterator("reversed", iterable)


@rule(map)
def _map(cx: Context, function: Value, first: Value, /, *others: Value) -> Value:
    if as_generator(first := source_of(cx, first)) and not others:
        return calls.call_function(cx, sequences.map_, function, first)
    return new_iterator("map", function, first, *others)


@rule(iter)
def _iter(cx: Context, iterable: Value, /) -> Value:
    iterable = source_of(cx, iterable)
    return iterable if isinstance(iterable, Iterator) else new_iterator("iter", iterable)


@rule(itertools.product)
def _product(cx: Context, *iterables: Value, repeat: Value = Const(1)) -> Value:
    """Unrolled if its factors are constant and not too large; otherwise a nest of loops."""
    times = constant_int(repeat, "`repeat`")
    if not 0 <= times * len(iterables) <= _MAX_FACTORS:
        raise CompileError(f"`repeat` cannot be {times}", f"use at most {_MAX_FACTORS} factors")
    # Python reads its factors at once, which makes no difference to a range.
    factors = [x if is_a(x, "range") else Tuple(tuple(all_items(cx, x))) for x in iterables] * times
    lengths = [items_of(cx, factor).length for factor in factors]
    known = [n.value for n in lengths if isinstance(n, ir.Constant)]
    if len(known) < len(lengths) or math.prod(known) * cx.unroll_factor > MAX_UNROLL:
        return calls.call_function(cx, sequences.product, *factors)
    rows = itertools.product(*(all_items(cx, factor) for factor in factors)) if all(known) else ()
    return new_iterator("iter", Tuple(tuple(Tuple(row) for row in rows)))


@rule(unroll)
def _unroll(cx: Context, iterable: Value, by: Value = NONE) -> Value:
    if not is_none(by):
        by = Const(constant_int(by, "`by`"))
        if by.value < 1:
            raise CompileError("`by` must be at least 1", "`by=1` forbids unrolling")
        check_unroll(cx, by.value)
    return Compound("unroll", (iterable, by))
