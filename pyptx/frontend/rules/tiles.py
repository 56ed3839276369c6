"""Rules for `px.tile`'s words on tiles. NumPy's are in `numpy/`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyptx.abi import questions, types
from pyptx.abi.elements import Struct
from pyptx.abi.types import part_count
from pyptx.errors import CompileError
from pyptx.frontend.core import extents, promotion
from pyptx.frontend.core.array_values import Shape, is_tile, new_tile
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    Compound,
    Const,
    Tuple,
    Value,
    View,
    Whole,
    describe,
    is_none,
    is_real,
)
from pyptx.frontend.rules.numpy import elementwise, operands, products, shapes
from pyptx.frontend.semantics import places, structs, views
from pyptx.frontend.tiles import building
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.lang.cuda.tma import fence_async
from pyptx.lang.tile import values
from pyptx.lang.tile.shared import SharedTile

_TRUE = Const(True)


def _array(cx: Context, value: Value, what: str) -> View:
    view = views.require_view(cx, value, what)
    if isinstance(view.element, Struct) or part_count(view.element) > 1:
        hint = "take one field, or `.real` and `.imag`"
        raise CompileError(f"a tile cannot hold the elements of {describe(view)}", hint)
    if view.space == "local":
        raise CompileError(f"{what} cannot use one thread's px.local array", "use px.shared")
    return view


def _items(cx: Context, value: Value, count: int, what: str) -> Sequence[Value]:
    items = structs.sequence_items(cx, value) or (value,)
    if len(items) != count:
        raise CompileError(
            f"the array has {count} axes, and {what} has {len(items)}",
            "index the array's other axes first, as in `a[batch]`",
        )
    return items


def _window(cx: Context, view: View, corner: Value, shape: Shape) -> list[ir.Value]:
    """The first operands of a load or a store."""
    _items(cx, Tuple(tuple(map(Const, shape))), len(view.shape), "the tile")
    parts = _items(cx, corner, len(view.shape), "the corner")
    numbers = [promotion.to_int(cx, structs.as_number(cx, x), "a corner") for x in parts]
    return [view.base, view.offset, *view.shape, *view.strides, *numbers]


def _require_tile(value: Value, what: str) -> Compound:
    if not is_tile(value):
        raise CompileError(f"{what} needs a tile, not {describe(value)}", "use px.tile.full")
    return value


@rule(values.load)
def _load(cx: Context, array: Value, corner: Value, shape: Value, fill: Value) -> Value:
    lengths = shapes.shape_from(cx, shape)
    if structs.class_of(array) is SharedTile:
        _between_barriers(cx, writes=False)
        tile = _by_elements(cx, values.read_one, array, corner, lengths, fill, trusted=True)
        _between_barriers(cx, writes=False)
        return tile
    view = _array(cx, array, "px.tile.load")
    number = building.number(cx, cx.call_function(view.element, fill))
    args, type = (
        [*_window(cx, view, corner, lengths), number.ir],
        building.typed(number.type, lengths),
    )
    return new_tile(
        Whole(building.emit(cx, tiles.LOAD, args, [type], array=view, read_only=True).result)
    )


@rule(values.store_tile)
def _store(cx: Context, array: Value, corner: Value, tile: Compound) -> None:
    shape = operands.shape_of(tile)
    if structs.class_of(array) is SharedTile:
        _between_barriers(cx, writes=False)
        _by_elements(
            cx, values.write_one, array, corner, shape, tile, trusted=True, read_only=False
        )
        _between_barriers(cx, writes=True)
        return
    view = _array(cx, array, "px.tile.store")
    places.require_writable(view.space)
    converted = building.whole(cx, elementwise.astype(cx, tile, Const(view.element)))
    building.emit(
        cx, tiles.STORE, [*_window(cx, view, corner, shape), converted.ir], [], array=view
    )


def _between_barriers(cx: Context, writes: bool) -> None:
    """Any instruction may have written a shared tile, or may read it next."""
    if writes and cx.target.allows(90):
        cx.call_function(fence_async)
    cx.b.emit(ops.BARRIER)


@rule(values.atomic_add)
def _atomic_add(cx: Context, array: Value, corner: Value, tile: Value) -> None:
    view = _array(cx, array, "px.tile.atomic_add")
    if is_real(tile):  # a block's total, which is added once
        tile = building.full(cx, (1,) * len(view.shape), tile)
    shape = operands.shape_of(tile)
    _window(cx, view, corner, operands.shape_of(_require_tile(tile, "px.tile.atomic_add")))
    _by_elements(cx, values.add_one, view, corner, shape, tile, read_only=False, is_atomic=True)


def _by_elements(
    cx: Context,
    action: object,
    array: Value,
    corner: Value,
    shape: Shape,
    value: Value,
    **attrs: Any,
) -> Value:
    """`action(array, value, whether it is inside, *index)`, for each element of a window."""
    rank = len(array.shape) if isinstance(array, View) else 2
    _items(cx, Tuple(tuple(map(Const, shape))), rank, "the tile")
    indices = []
    for axis, start in enumerate(_items(cx, corner, rank, "the corner")):
        lengths = tuple(n if i == axis else 1 for i, n in enumerate(shape))
        line = building.index(cx, lengths, axis)
        indices.append(
            building.mapped(cx, lambda x: cx.call_function(np.add, *x), [line, start], lengths)
        )

    def act(given: list[Value]) -> Value:
        own, *index = given
        is_inside = cx.call_function(values.is_inside, array, Tuple(tuple(index)))
        return cx.call_function(action, array, own, is_inside, *index)

    return building.mapped(cx, act, [value, *indices], shape, **attrs)


def _indexed(
    cx: Context, action: object, view: View, indices: Value, value: Value, mask: Value, **attrs: Any
) -> Value:
    parts = _items(cx, indices, len(view.shape), "the index")
    args = operands.read_all(cx, [value, _TRUE if is_none(mask) else mask, *parts])
    if not any(map(is_tile, args)):
        raise CompileError("this needs a tile of indices", "for one element, index the array")
    shape = shapes.broadcast([operands.shape_of(x) for x in args])
    return building.mapped(cx, lambda x: cx.call_function(action, view, *x), args, shape, **attrs)


@rule(values.gather)
def _gather(cx: Context, array: Value, indices: Value, mask: Value, fill: Value) -> Value:
    view = _array(cx, array, "px.tile.gather")
    can_read_any = not is_none(mask) and not cx.options.check and _has_elements(cx, view)
    action = values.read_without_branch if can_read_any else values.read_one
    return _indexed(cx, action, view, indices, fill, mask)


def _has_elements(cx: Context, view: View) -> bool:
    """Whether it is all of an argument that is not empty."""
    number, whole = cx.kernel.array_parameters.get(view.base, (0, None))
    if not whole or view.shape != whole.shape or not ir.is_constant(view.offset, 0):
        return False
    return bool(extents.ask(cx, [questions.Question(questions.HAS_ELEMENTS, number)])[0])


@rule(values.scatter)
def _scatter(cx: Context, array: Value, indices: Value, tile: Value, mask: Value) -> None:
    view = _array(cx, array, "px.tile.scatter")
    _indexed(cx, values.write_one, view, indices, tile, mask, read_only=False)


@rule(values.full)
def _full(cx: Context, shape: Value, value: Value, dtype: Value) -> Value:
    value = structs.as_number(cx, value)
    if is_none(dtype) and operands.is_weak_float(building.number(cx, value)):
        dtype = Const(types.f32)
    number = value if is_none(dtype) else cx.call(operands.scalar_from(dtype), [value], {})
    return building.full(cx, shapes.shape_from(cx, shape), number)


@rule(values.arange)
def _arange(cx: Context, n: Value) -> Value:
    return building.index(cx, shapes.shape_from(cx, Tuple((n,))), 0)


@rule(values.map)
def _map(cx: Context, function: Value, tiles: Tuple) -> Value:
    if not any(map(is_tile, tiles.items)):
        raise CompileError("px.tile.map needs a tile", "call the function itself")
    places = [i for i, x in enumerate(tiles.items) if is_tile(x)]

    def of_elements(elements: list[Value]) -> Value:
        given = dict(zip(places, elements, strict=True))
        return cx.call(function, [given.get(i, x) for i, x in enumerate(tiles.items)], {})

    return elementwise.apply(cx, of_elements, [tiles.items[i] for i in places])


@rule(values.dot)
def _dot(cx: Context, a: Value, b: Value, tf32: Value) -> Value:
    return products.product_of_tiles(cx, a, b, bool(shapes.setting(cx, tf32, "`tf32`")))
