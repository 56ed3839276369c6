"""Views of a layout: NumPy's basic indexing, reshaping and reinterpreting."""

from __future__ import annotations

import math
from typing import Any

from pyptx.abi.elements import Element, Struct
from pyptx.abi.layout import Layout, dense
from pyptx.errors import Error
from pyptx.runtime.support.geometry import as_int
from pyptx.runtime.symbolic.symbols import maximum, minimum


class ArrayIndexError(Error, IndexError):
    """Both, so that `for` and `except IndexError` work."""


def shape_from(shape: Any, lowest: int = 0) -> tuple[int, ...]:
    try:
        lengths = tuple(map(as_int, shape if isinstance(shape, (tuple, list)) else (shape,)))
        if all(n >= lowest for n in lengths):
            return lengths
    except TypeError:
        pass
    raise Error(f"{shape!r} is not a shape", "use integers that are not negative")


def select(layout: Layout, index: Any) -> tuple[int, Layout]:
    """The byte offset and the layout of `array[index]`."""
    element = layout.element
    if isinstance(index, str):
        for field in element.fields if isinstance(element, Struct) else ():
            if field.name == index:
                return field.offset, layout._replace(element=field.element)
        raise ArrayIndexError(f"the array has no field {index!r}", "check its dtype")
    items = index if isinstance(index, tuple) else (index,)
    axes, offset = list(zip(layout.shape, layout.strides, strict=True)), 0
    spare = len(axes) - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise ArrayIndexError(
            f"too many indices for shape {layout.shape}", "give at most one for each axis"
        )
    kept = []
    for item in items:
        if item is None:
            kept.append((1, 0))
        elif item is ...:
            kept += [axes.pop(0) for _ in range(spare)]
        else:
            length, stride = axes.pop(0)
            try:
                if isinstance(item, slice):
                    first, count, step = _slice(length, item)
                    kept.append((count, stride if step == 1 or count <= 1 else stride * step))
                else:
                    first = _position(length, item)
            except (TypeError, ValueError):
                hint = "use integers and slices, or call .numpy() first"
                raise ArrayIndexError(f"cannot index a px.Array with {item!r}", hint) from None
            offset += stride * first
    kept += axes
    return offset, Layout(element, tuple(n for n, _ in kept), tuple(stride for _, stride in kept))


def _position(length: int, item: Any) -> int:
    if isinstance(item, bool):
        raise TypeError
    if not -length <= (index := as_int(item)) < length:
        raise ArrayIndexError(f"index {item} is out of bounds for a length of {length}")
    return index + length if index < 0 else index


def _slice(length: int, item: slice) -> tuple[int, int, int]:
    """Its first position, its length and its step. `slice.indices` would pin symbols."""
    step = 1 if item.step is None else as_int(item.step)
    if step == 0:
        raise ValueError
    if item.start is None and item.stop is None and step == 1:
        return 0, length, 1
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(end: Any, default: int) -> Any:
        if end is None:
            return default
        return maximum(as_int(end) + length, low) if end < 0 else minimum(as_int(end), high)

    if step > 0:
        start = clamped(item.start, low)
        distance = clamped(item.stop, high) - start
    else:
        start = clamped(item.start, high)
        distance = start - clamped(item.stop, low)
    count = maximum(distance if step == 1 else -(-distance // abs(step)), 0)
    return start * minimum(count, 1), count, step


def reshape(layout: Layout, shape: Any) -> Layout:
    lengths = list(shape_from(shape, lowest=-1))
    if lengths.count(-1) == 1 and (rest := -math.prod(lengths)):
        lengths[lengths.index(-1)] = layout.size // rest
    if -1 in lengths or math.prod(lengths) != layout.size:
        raise Error(f"cannot reshape {layout.shape} to {shape}", "keep the number of elements")
    result = dense(layout.element, tuple(lengths))
    if layout.is_contiguous:
        return result
    if len(layout.shape) != 1:
        raise Error("only a contiguous or a 1-D array can be reshaped", "call .copy() first")
    return result._replace(
        strides=tuple(n // layout.element.itemsize * layout.strides[0] for n in result.strides)
    )


def transpose(layout: Layout, axes: tuple[int, ...]) -> Layout:
    rank = len(layout.shape)
    order = shape_from(axes, lowest=-rank) or range(rank - 1, -1, -1)
    if sorted(axis + rank if axis < 0 else axis for axis in order) != list(range(rank)):
        raise Error(f"{axes} is not an order of {rank} axes", "name each axis once")
    return Layout(layout.element, *(tuple(values[axis] for axis in order) for values in layout[1:]))


def reinterpret(layout: Layout, element: Element) -> Layout:
    old, new = layout.element.itemsize, element.itemsize
    if old == new:
        return layout._replace(element=element)
    if (
        not layout.shape
        or (layout.shape[-1] > 1 and layout.strides[-1] != old)
        or layout.shape[-1] * old % new
    ):
        hint = "the last axis must be contiguous, and a whole number of the new items"
        raise Error(f"cannot view shape {layout.shape} with items of {new} bytes", hint)
    return Layout(
        element, (*layout.shape[:-1], layout.shape[-1] * old // new), (*layout.strides[:-1], new)
    )


def broadcast(layout: Layout, shape: tuple[int, ...]) -> Layout:
    extra = len(shape) - len(layout.shape)
    lengths, strides = (1,) * extra + layout.shape, (0,) * extra + layout.strides
    if extra < 0 or any(n not in (wanted, 1) for n, wanted in zip(lengths, shape, strict=True)):
        raise Error(f"cannot copy shape {layout.shape} into shape {shape}", "make the shapes agree")
    return Layout(
        layout.element,
        shape,
        tuple(s if n == m else 0 for n, m, s in zip(lengths, shape, strides, strict=True)),
    )
