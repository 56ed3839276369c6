"""Reads whatever NumPy would take for an array, and makes arrays of results."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pyptx.abi.elements import Struct
from pyptx.abi.types import scalar_type
from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, extents, flow, merging, promotion
from pyptx.frontend.core.array_values import (
    CHOICE,
    EITHER,
    Shape,
    is_captured_array,
    is_small,
    is_tile,
)
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    NONE,
    Complex,
    Compound,
    Const,
    Number,
    Value,
    View,
    describe,
    is_a,
    is_numeric,
    known_number,
    scalar_of,
    type_of,
    wrap,
)
from pyptx.frontend.semantics import operators, places, structs, views
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import F64

Grid = np.ndarray[Any, np.dtype[np.object_]]  # of a small array's elements, for NumPy to arrange


def in_each_case(cx: Context, array: Compound, use: Callable[[Value], Value | None]) -> Value:
    """`use` of whichever array an undecided one is at run time."""
    if is_a(array, CHOICE):
        index, *parts = array.items
        assert isinstance(index, Number)
        with cx.holding(array):
            for i, part in enumerate(parts):
                flow.when(cx, cx.b.apply(ops.EQ, index.ir, i), partial(use, part))
        return NONE
    is_view, view, small = array.items
    assert isinstance(view, View) and is_small(small)
    return flow.branch(
        cx,
        operators.truth(cx, is_view),
        lambda: use(views.with_shape(cx, view, small.detail.shape)),
        lambda: use(small),
    )


def part_in_each_case(cx: Context, array: Compound, part_of: Callable[[Value], Value]) -> Value:
    """The same, for a function that only takes a view or an element."""
    if is_a(array, CHOICE):
        return choice(cx, array.items[0], [part_of(x) for x in array.items[1:]])
    return in_each_case(cx, array, part_of)


def choice(cx: Context, index: Value, options: Sequence[Value]) -> Value:
    assert isinstance(index, Number)
    if array_values.is_array_value(options[0]):
        return Compound(CHOICE, (index, *options))
    return merging.pick(cx, options, index.ir)


def read_all(cx: Context, values: Sequence[Value]) -> list[Value]:
    extents.specialise(cx, [n for x in values if isinstance(x, View) for n in x.shape])
    return [read(cx, x) for x in values]


def read(cx: Context, value: Value) -> Value:
    """A small array, a tile, or else the value as a number would be read."""
    if is_a(value, EITHER):
        return in_each_case(cx, value, lambda x: copy(cx, x))
    if is_a(value, CHOICE):
        return array_values.chosen(cx.b, cx.state, value)
    if is_captured_array(value):
        array = array_values.from_captured(cx, value.value)
        return array if array.detail.shape else array_values.elements(cx.state, array)[0]
    if isinstance(value, View) and value.shape:
        return _load(cx, value)
    if (items := structs.sequence_items(cx, value)) is not None:
        return _stacked(cx, read_all(cx, [*map(_as_literal, items)]))
    return structs.as_number(cx, value)


def _as_literal(item: Value) -> Value:
    """A list holds Python's numbers as variables, which would not take their neighbours' type."""
    is_literal = isinstance(item, Number) and item.weak and isinstance(item.ir, ir.Constant)
    return Const(known_number(item)) if is_literal else item


def copy(cx: Context, value: Value) -> Value:
    array = read(cx, value)
    if is_tile(array):
        return array_values.new_tile(array_values.whole_of(cx.b, cx.state, array))
    return small_from(cx, grid_of(cx, array))


def _load(cx: Context, view: View) -> Value:
    if isinstance(view.element, Struct):
        raise CompileError(f"a kernel cannot compute with {describe(view)}", "take one field")
    array_values.require_small(shape := extents.static_shape(cx, view))
    view = views.with_shape(cx, view, shape)
    indices = itertools.product(*map(range, shape))
    items = [places.loaded(cx, views.get(cx, view, wrap(index))) for index in indices]
    return array_values.new_small(items, shape)


def _stacked(cx: Context, rows: Sequence[Value]) -> Value:
    grids = [grid_of(cx, row) for row in rows]
    if not grids or any(x.shape != grids[0].shape for x in grids):
        shown = ", ".join(str(x.shape) for x in grids) or "no"
        raise CompileError(f"an array cannot be made of rows of {shown} shapes", "give rows alike")
    return small_from(cx, np.stack(grids))


def shape_of(value: Value) -> Shape:
    """Of what `read` gave."""
    return tuple(value.detail.shape) if is_small(value) or is_tile(value) else ()


def grid_of(cx: Context, value: Value) -> Grid:
    """Of what `read` gave."""
    if is_tile(value):
        problem = "a tile belongs to the block, and this needs one thread's array"
        hint = (
            "start a sum with px.tile.full; index memory with px.tile.gather; to rearrange or "
            "print a tile, store it first"
        )
        raise CompileError(problem, hint)
    items = array_values.elements(cx.state, value) if is_small(value) else [value]
    return np.fromiter(items, object, len(items)).reshape(shape_of(value))


def small_from(cx: Context, grid: Any, lock: str | None = None) -> Value:
    """A new array; or a number, if there are no axes."""
    if isinstance(grid, Value):
        return grid
    array_values.require_small(grid.shape)
    if not grid.shape:
        return grid.item()  # type: ignore[no-any-return]
    items = of_one_type(cx, list(grid.flat))
    widens = bool(items) and is_weak_float(items[0])
    return array_values.new_small(items, grid.shape, widens, lock)


def is_weak_float(number: Value) -> bool:
    part = number.real if isinstance(number, Complex) else number
    return isinstance(part, Number) and part.weak and part.type is F64


def of_one_type(cx: Context, items: Sequence[Value]) -> list[Value]:
    if other := next((x for x in items if not is_numeric(x)), None):
        raise CompileError(f"an array cannot hold {describe(other)}", "give it numbers")
    if any(map(promotion.is_complex, items)):
        pairs = [promotion.parts_of(x) for x in items]
        parts = [part for pair in pairs for part in pair]
        return [promotion.make_complex(cx, *pair, parts) for pair in pairs]
    kind = promotion.common_kind(items) if items else promotion.INT
    return [promotion.coerce(cx, x, kind) for x in items]


def dtype_of(cx: Context, array: Value) -> Any:
    """Of anything that `read` takes, but a tuple or a list."""
    while array_values.is_undecided(array):
        array = array.items[-1]
    if isinstance(array := views.as_view(cx, array), View):
        return array.element
    if is_tile(array):
        return scalar_of(cx.items(array_values.box_of(array))[0].type.element)  # type: ignore[attr-defined]
    first = cx.items(array_values.box_of(array))[0] if is_small(array) else array
    return scalar_type(type_of(first))


def scalar_from(dtype: Value) -> Const:
    if not (isinstance(dtype, Const) and (scalar := scalar_type(dtype.value))):
        raise CompileError(f"expected a type, not {describe(dtype)}", "use a type such as px.f32")
    return Const(scalar)
