"""Arrays as values. A small array belongs to a thread, and a tile to a block.

Each is a box, so that all its aliases see a change, and an arrangement, which says how this alias
looks at the box. A small array's box has a number for each element. A tile's has one `Whole`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from pyptx.errors import CompileError
from pyptx.frontend.core.captures import CAPTURED, capture
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.state import State
from pyptx.frontend.core.values import (
    Box,
    Complex,
    Compound,
    Const,
    Contents,
    Number,
    Value,
    View,
    Whole,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.builder import Builder

Shape = tuple[int, ...]
Positions = NDArray[Any]  # for each element, its place in the box

SMALL, TILE = "small array", "tile"
# After a run-time branch, a view on some paths and a small array on others. Its items are whether
# it is the view, the view, and the small array.
EITHER = "view or small array"
# A part of a small array at a run-time index. Its items are that index, and each possible part.
CHOICE = "part of a small array"
MAX_SMALL_SIZE = 256
_WORD = np.dtype(np.intp).itemsize


class Elements:
    """The class of an array's box."""


class WideningElements(Elements):
    """Its type widens to that of what is written to it, as a variable's does."""


class Arrangement(NamedTuple):
    """As NumPy describes a view, in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, shape: Sequence[int]) -> Arrangement:
        strides = [math.prod(shape[axis + 1 :]) if n > 1 else 0 for axis, n in enumerate(shape)]
        return cls(tuple(shape), tuple(strides))

    @classmethod
    def of(cls, positions: Positions) -> Arrangement:
        """Of a view that NumPy has taken of some `positions()`."""
        pairs = zip(positions.shape, positions.strides, strict=True)
        strides = tuple(stride // _WORD if n > 1 else 0 for n, stride in pairs)
        return cls(positions.shape, strides, int(positions.flat[0]) if positions.size else 0)

    def positions(self) -> Positions:
        """So NumPy itself can work out what an index or a transposition means."""
        pairs = zip(self.shape, self.strides, strict=True)
        reach = sum(max(0, (n - 1) * stride) for n, stride in pairs)
        places = np.arange(self.offset + reach + 1, dtype=np.intp)[self.offset :]
        return as_strided(places, self.shape, [stride * _WORD for stride in self.strides])


def is_small(value: Value) -> TypeGuard[Compound]:
    return isinstance(value, Compound) and value.kind == SMALL


def is_tile(value: Value) -> TypeGuard[Compound]:
    return isinstance(value, Compound) and value.kind == TILE


def is_array_value(value: Value) -> TypeGuard[Compound]:
    return isinstance(value, Compound) and value.kind in (SMALL, TILE, EITHER, CHOICE)


def is_undecided(value: Value) -> TypeGuard[Compound]:
    """Which array it is, is known only at run time. Its last item has the shape of them all."""
    return isinstance(value, Compound) and value.kind in (EITHER, CHOICE)


def shape_of(array: Compound) -> Shape:
    last = array.items[-1]
    return shape_of(last) if isinstance(last, Compound) else tuple(array.detail.shape)


def is_captured_array(value: Value) -> TypeGuard[Const]:
    return isinstance(value, Const) and isinstance(value.value, np.ndarray)


def is_any_array(value: Value) -> bool:
    """One without axes that is in memory is a number instead."""
    if isinstance(value, View):
        return bool(value.shape)
    return is_array_value(value) or is_captured_array(value)


def box_of(array: Compound) -> Box:
    box = array.items[0]
    assert isinstance(box, Box)
    return box


def require_small(shape: Shape) -> None:
    if math.prod(shape) > MAX_SMALL_SIZE:
        raise CompileError(
            f"an array of shape {shape} is too large for a thread's registers; the limit is "
            f"{MAX_SMALL_SIZE} elements",
            "use px.local, or let the block hold it as a tile",
        )


def new_small(
    items: Sequence[Value], shape: Shape, widens: bool = False, lock: str | None = None
) -> Compound:
    """`items` are numbers of one type, in C's order."""
    if not items:
        raise CompileError("a small array cannot be empty", "give each axis at least one element")
    box = Box(WideningElements if widens else Elements, (), Contents(tuple(items), lock))
    return Compound(SMALL, (box,), Arrangement.dense(shape))


def elements(state: State, array: Compound) -> list[Value]:
    """Of a small array, in C's order."""
    items = state.read(box_of(array)).items
    if is_plain(state, array):
        return list(items)
    return [items[place] for place in array.detail.positions().flat]


def chosen(b: Builder, state: State, array: Compound, lock: str | None = None) -> Compound:
    """A copy of what a CHOICE has now."""
    index, *parts = array.items
    assert isinstance(index, Number)
    options = [chosen(b, state, x) if is_undecided(x) else x for x in parts]

    def either(condition: ir.Value, x: Any, y: Any) -> Any:
        if isinstance(x, Complex):
            return Complex(either(condition, x.real, y.real), either(condition, x.imag, y.imag))
        return Number(b.select(condition, x.ir, y.ir), x.weak, x.variable)

    items, *earlier = (elements(state, x) for x in reversed(options) if is_small(x))
    for number, option in enumerate(reversed(earlier)):
        is_this = b.apply(ops.EQ, index.ir, number)
        items = [either(is_this, x, y) for x, y in zip(option, items, strict=True)]
    return new_small(items, shape_of(array), lock=lock)


def from_captured(cx: Context, array: NDArray[Any]) -> Compound:
    require_small(array.shape)
    if hasattr(array, "mask") or array.dtype.kind not in "biufcV" or array.dtype.names:
        problem = "a kernel can compute only with plain arrays of numbers"
        raise CompileError(problem, "convert it, or take one field")
    cx.dependencies.read("content", array)
    return new_small([capture(cx, x) for x in array.flat], array.shape, lock=CAPTURED)


def new_tile(whole: Whole, lock: str | None = None) -> Compound:
    box = Box(Elements, (), Contents((whole,), lock))
    return Compound(TILE, (box,), Arrangement.dense(whole.type.shape))


def whole_of(b: Builder, state: State, tile: Compound) -> Whole:
    """What a tile holds now."""
    (whole,) = state.read(box_of(tile)).items
    assert isinstance(whole, Whole)
    if is_plain(state, tile):
        return whole
    shape, strides, offset = tile.detail
    type = tiles.tile_type(whole.type.element, shape)
    view = b.emit(tiles.VIEW, [whole.ir], [type], strides=strides, offset=offset)
    return Whole(view.result, whole.weak)


def is_plain(state: State, array: Compound) -> bool:
    """Whether it shows all of its box, in order."""
    shape, items = array.detail.shape, state.read(box_of(array)).items
    is_all = (
        items[0].type.shape == shape
        if isinstance(items[0], Whole)
        else len(items) == math.prod(shape)
    )
    return is_all and array.detail == Arrangement.dense(shape)
