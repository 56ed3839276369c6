"""Rules for the functions that make something to loop over."""

from __future__ import annotations

import itertools
import math

from pyptx.errors import CompileError
from pyptx.frontend.core.context import MAX_UNROLL, Context
from pyptx.frontend.core.promotion import to_int
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    NONE,
    Compound,
    Const,
    Iterator,
    Tuple,
    Value,
    constant_int,
    describe,
    integer,
    is_a,
    is_none,
    known_number,
)
from pyptx.frontend.semantics import structs
from pyptx.frontend.semantics.iteration import check_unroll, items_of, range_bounds, source_of
from pyptx.frontend.semantics.iterators import as_generator, new_iterator
from pyptx.frontend.semantics.repetition import all_items
from pyptx.ir import nodes as ir
from pyptx.lang import sequences
from pyptx.lang.compile_time import unroll

_MAX_FACTORS = 64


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
        return cx.call_function(sequences.enumerate_, iterable, first)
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
        return cx.call_function(sequences.map_, function, first)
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
    if len(known) < len(lengths) or math.prod(known) * cx.nesting.copies > MAX_UNROLL:
        return cx.call_function(sequences.product, *factors)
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
