"""Arrays: indexing, slicing and reinterpreting them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from pyptx.abi.elements import Element, Field, Struct, alignment, array_field, element_type
from pyptx.abi.signature import VECTOR_BYTES
from pyptx.abi.types import ir_type
from pyptx.errors import CompileError
from pyptx.frontend.core import extents, failures
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.promotion import to_int
from pyptx.frontend.core.values import (
    Compound,
    Const,
    Number,
    Tuple,
    Value,
    View,
    constant_element,
    constant_int,
    describe,
    is_bool,
    is_none,
)
from pyptx.frontend.semantics import checks, places, structs
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import BOOL, I64, PTR, U64

MAX_CONSTANT_BYTES = 64 << 10


def product(cx: Context, values: Sequence[ir.Value]) -> ir.Value:
    return reduce(partial(cx.b.apply, ops.MUL), [constant(1), *values])


def _c_strides(cx: Context, shape: Sequence[ir.Value], last: int = 1) -> tuple[ir.Value, ...]:
    return tuple(product(cx, [constant(last), *shape[axis + 1 :]]) for axis in range(len(shape)))


def dense(
    cx: Context, base: ir.Value, shape: Sequence[ir.Value], element: Element, space: str
) -> View:
    """The array in C order that starts at `base`."""
    strides, is_small = _c_strides(cx, shape), space != "generic"
    size, align = element.itemsize, alignment(element)
    return View(
        base, constant(0), tuple(shape), strides, element, size, align, space, is_small, True
    )


def as_view(cx: Context, value: Value) -> Value:
    """A captured NumPy array as constant memory; anything else as it is."""
    if not (isinstance(value, Const) and isinstance(array := value.value, np.ndarray)):
        return value
    if hasattr(array, "mask"):
        hint = "capture `.filled()` or `.data`"
        raise CompileError("a kernel would ignore the mask of a masked array", hint)
    if array.nbytes > MAX_CONSTANT_BYTES:
        raise CompileError(
            f"a captured array is constant memory, which holds {MAX_CONSTANT_BYTES} bytes; this "
            f"one has {array.nbytes}",
            "pass the array as an argument",
        )
    element, data = element_type(array.dtype), cx.dependencies.read("content", array)[2] or b"\0"
    buffer = cx.kernel.buffers.setdefault(data, ir.Buffer(len(data), VECTOR_BYTES, data))
    base = cx.b.value(ops.CONSTANT, [], PTR, buffer=buffer)
    return dense(cx, base, [constant(n) for n in array.shape], element, "constant")


def require_view(cx: Context, value: Value, what: str) -> View:
    if not isinstance(view := as_view(cx, value), View):
        raise CompileError(
            f"{what} needs an array, not {describe(value)}", "pass the array and the index apart"
        )
    return view


def first_element(cx: Context, view: View) -> places.Place:
    if view.space == "local" and not isinstance(view.offset, ir.Constant):
        cx.loops.local_accesses += 1
    pointer = cx.b.offset(view.base, view.offset, view.unit, view.small)
    return places.Place(pointer, view.element, view.align, view.space)


def advanced(cx: Context, view: View, steps: ir.Value, stride: ir.Value) -> View:
    return replace(
        view, offset=cx.b.apply(ops.ADD, view.offset, cx.b.apply(ops.MUL, steps, stride))
    )


def row(cx: Context, view: View, index: ir.Value) -> Value:
    """`view[index]` for an index that is known to be in bounds."""
    position = cx.b.apply(ops.WRAP, index, view.shape[0], nonnegative=True)
    rest = replace(
        advanced(cx, view, position, view.strides[0]),
        shape=view.shape[1:],
        strides=view.strides[1:],
    )
    return rest if rest.shape else first_element(cx, rest)


def position(
    cx: Context, index: Value, length: ir.Value, where: Any = None, is_used: bool = True
) -> ir.Value:
    """An index as a distance from the start. `where` has its array and its axis."""
    index = structs.as_number(cx, index)
    if is_bool(index):
        raise CompileError("an array's index cannot be a bool", "convert it with int()")
    number = to_int(cx, index, "an index")
    if isinstance(number, ir.Constant) and isinstance(length, ir.Constant):
        if not -length.value <= number.value < length.value:
            hint = "guard the access with a test on constants"
            raise CompileError(
                f"index {number.value} is out of bounds for a length of {length.value}", hint
            )
    is_unsigned = isinstance(index, Number) and not index.type.is_signed
    never_negative = is_unsigned or not (cx.options.wraparound or isinstance(number, ir.Constant))
    if cx.options.check and is_used:
        checks.index(cx, index, number, length, not never_negative, where)
    return cx.b.apply(ops.WRAP, number, length, nonnegative=never_negative)


def _slice(
    cx: Context, parts: Sequence[Value], length: ir.Value
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The first index, the count and the step that Python's rules give."""
    b = cx.b
    start, stop, step = (None if is_none(x) else _slice_part(cx, x) for x in parts)
    step = step or constant(1)
    failures.require(
        cx, b.apply(ops.NE, step, 0), "the step of a slice cannot be zero", "use another step"
    )
    falling = b.apply(ops.LT, step, 0)
    lowest = b.select(falling, -1, 0)
    highest = b.apply(ops.ADD, length, lowest)

    def clamp(bound: ir.Value) -> ir.Value:
        from_end = b.apply(ops.MAX, b.apply(ops.ADD, bound, length), lowest)
        return b.select(b.apply(ops.LT, bound, 0), from_end, b.apply(ops.MIN, bound, highest))

    first = clamp(start) if start else b.select(falling, highest, lowest)
    end = clamp(stop) if stop else b.select(falling, lowest, highest)
    if start is None and stop is None and ir.is_constant(step, 1):
        return first, length, step
    distance = b.apply(
        ops.MAX, b.select(falling, b.apply(ops.SUB, first, end), b.apply(ops.SUB, end, first)), 0
    )
    if not ir.is_constant(size := b.apply(ops.ABS, b.apply(ops.MAX, step, -I64.max)), 1):
        distance = b.apply(ops.ADD, b.apply(ops.FLOORDIV, b.apply(ops.SUB, distance, 1), size), 1)
    if stop and ir.is_constant(step, 1):
        extents.note_slice(cx, distance, start or constant(0), stop)
    return first, distance, step


def with_shape(cx: Context, view: View, shape: Sequence[int]) -> View:
    """`view`, once its first axes have been checked to have these lengths."""
    for length, wanted in zip(view.shape, shape, strict=False):
        problem = f"this needs an array of shape {tuple(shape)}"
        failures.require(cx, cx.b.apply(ops.EQ, length, wanted), problem, "check its shape")
    return replace(view, shape=(*map(constant, shape), *view.shape[len(shape) :]))


def small(cx: Context, view: View) -> View:
    """`view` with constant lengths."""
    return with_shape(cx, view, extents.static_shape(cx, view))


def _slice_part(cx: Context, value: Value) -> ir.Value:
    if isinstance(value, Number) and value.type is U64:
        value = Number(cx.b.apply(ops.MIN, value.ir, I64.max))
    return to_int(cx, structs.as_number(cx, value), "a slice's bound")


def _is_ellipsis(value: Value) -> bool:
    return isinstance(value, Const) and value.value is ...


def select(cx: Context, view: View, index: Value, is_used: bool = True) -> View:
    """`view[index]`, as a view even if no axis is left."""
    indices = list(index.items) if isinstance(index, Tuple) else [index]
    used = sum(not is_none(x) and not _is_ellipsis(x) for x in indices)
    if used > len(view.shape) or sum(map(_is_ellipsis, indices)) > 1:
        raise CompileError(
            f"too many indices for {describe(view)}", "give at most one index for each axis"
        )
    axes = list(zip(view.shape, view.strides, strict=True))
    kept: list[tuple[ir.Value, ir.Value]] = []
    contiguous = view.contiguous
    for item in indices:
        if is_none(item):
            kept.append((constant(1), constant(0)))
        elif _is_ellipsis(item):
            kept += [axes.pop(0) for _ in range(len(view.shape) - used)]
        elif isinstance(item, Compound) and item.kind == "slice":
            length, stride = axes.pop(0)
            first, count, step = _slice(cx, item.items, length)
            contiguous &= ir.is_constant(step, 1) and (not kept or ir.same(count, length))
            kept.append((count, cx.b.apply(ops.MUL, stride, step)))
            view = advanced(cx, view, first, stride)
        else:
            where, (length, stride) = (view, len(view.shape) - len(axes)), axes.pop(0)
            contiguous &= not kept
            view = advanced(cx, view, position(cx, item, length, where, is_used), stride)
    kept += axes
    return replace(
        view,
        shape=tuple(n for n, _ in kept),
        strides=tuple(s for _, s in kept),
        contiguous=contiguous,
    )


def get(cx: Context, view: View, index: Value) -> Value:
    """`view[index]`: a view, or the place of one element."""
    if isinstance(index, Const) and isinstance(index.value, str):
        if not (field := places.field_of(view.element, index.value)):
            raise CompileError(
                f"{describe(view)} has no field {index.value!r}", "index with integers or slices"
            )
        return field_view(cx, view, field)
    result = select(cx, view, index)
    has_ellipsis = any(map(_is_ellipsis, index.items if isinstance(index, Tuple) else [index]))
    return result if result.shape or has_ellipsis else first_element(cx, result)


def element_view(
    cx: Context, array: Value, index: Value, what: str, is_used: bool = True
) -> tuple[View, View]:
    """The array, and the view of the one element that `index` must name."""
    view = require_view(cx, array, what)
    if (element := select(cx, view, index, is_used)).shape:
        hint = "give an integer for each axis, as a tuple"
        raise CompileError(f"{what} needs the index of one element of {describe(view)}", hint)
    return view, element


def field_view(cx: Context, view: View, field: Field) -> View:
    base, align = cx.b.offset(view.base, field.offset, 1), places.align_at(view.align, field.offset)
    return unfolded(
        cx, replace(view, base=base, element=field.element, align=align, contiguous=False)
    )


def unfolded(cx: Context, view: View) -> View:
    """As in NumPy, the axes of a field that is an array follow the view's own."""
    item, shape = array_field(view.element)
    if not shape:
        return view
    unit = math.gcd(view.unit, item.itemsize)
    offset, *strides = (
        cx.b.apply(ops.MUL, x, view.unit // unit) for x in (view.offset, *view.strides)
    )
    lengths = tuple(map(constant, shape))
    return replace(
        view,
        offset=offset,
        shape=(*view.shape, *lengths),
        strides=(*strides, *_c_strides(cx, lengths, item.itemsize // unit)),
        element=item,
        unit=unit,
        align=places.align_at(view.align, item.itemsize),
        small=view.small and unit == view.unit,
        contiguous=not view.shape,
    )


def field_at(cx: Context, place: places.Place, field: Field) -> Value:
    """The place of a struct's field; or a view, if it is an array."""
    found = places.part(cx, place, field)
    if not array_field(field.element)[1]:
        return found
    view = dense(cx, found.pointer, (), found.element, found.space)
    return unfolded(cx, replace(view, align=found.align))


def has_adjacent_items(view: View) -> bool:
    return bool(view.shape) and ir.is_constant(view.strides[-1], view.element.itemsize / view.unit)


def shape_from(cx: Context, value: Value) -> list[ir.Value]:
    items = structs.sequence_items(cx, value)
    return [to_int(cx, item, "a length") for item in ((value,) if items is None else items)]


def reshape(cx: Context, view: View, first: Value, /, *others: Value) -> View:
    b, shape = cx.b, shape_from(cx, Tuple((first, *others)) if others else first)
    if len(view.shape) < 2:
        step: ir.Value = view.strides[0] if view.shape else constant(0)
    elif view.contiguous:
        step = constant(view.element.itemsize // view.unit)
    else:
        raise CompileError(
            "only a contiguous or a 1-D array can be reshaped",
            "pass a contiguous array, or index it",
        )
    size = product(cx, view.shape)
    is_flattening = len(shape) == 1 and ir.is_constant(shape[0], -1)
    shape = _with_missing_length(cx, shape, size)
    fits = b.apply(ops.EQ, product(cx, shape), size)
    for n in shape:
        fits = b.apply(ops.AND, fits, b.apply(ops.LE, 0, n))
    if not is_flattening:
        failures.require(
            cx, fits, "the new shape does not have the array's size", "use -1 for one length"
        )
    strides = tuple(b.apply(ops.MUL, stride, step) for stride in _c_strides(cx, shape))
    return replace(
        view,
        shape=tuple(shape),
        strides=strides,
        contiguous=view.contiguous or has_adjacent_items(view),
    )


def _with_missing_length(cx: Context, shape: list[ir.Value], size: ir.Value) -> list[ir.Value]:
    """Replace the first -1 by what the other lengths leave of `size`."""
    b, shape = cx.b, list(shape)
    surely = [axis for axis, n in enumerate(shape) if ir.is_constant(n, -1)]
    maybe = [axis for axis, n in enumerate(shape) if not isinstance(n, ir.Constant)]
    is_found: ir.Value = constant(False, BOOL)  # a second -1 stays, and is refused
    for axis in surely[:1] or maybe:
        left = b.apply(ops.FLOORDIV, size, product(cx, shape[:axis] + shape[axis + 1 :]))
        is_missing = b.apply(ops.AND, b.apply(ops.EQ, shape[axis], -1), b.negate(is_found))
        shape[axis] = b.select(is_missing, left, shape[axis])
        is_found = b.apply(ops.OR, is_found, is_missing)
    return shape


def reinterpret(cx: Context, view: View, dtype: Value) -> View:
    b, element = cx.b, constant_element(dtype)
    old, new = view.element.itemsize, element.itemsize
    parts = [x if isinstance(x, Struct) else ir_type(x) for x in (view.element, element)]
    if cx.nesting.derivatives and parts[0] != parts[1]:
        view = replace(view, base=b.emit(ops.CONVERT, [view.base], [PTR], pun=True).result)
    if old == new:
        return replace(view, element=element)
    if not has_adjacent_items(view):
        hint = "pass a contiguous array"
        raise CompileError("to change the item size, the last axis must be contiguous", hint)
    unit, size = math.gcd(view.unit, new), b.apply(ops.MUL, view.shape[-1], old)
    if old % new:
        divides = b.apply(ops.EQ, b.apply(ops.MOD, size, new), 0)
        failures.require(
            cx, divides, "the last axis is not a whole number of the new items", "slice it first"
        )
    offset, *strides = (
        b.apply(ops.MUL, x, view.unit // unit) for x in (view.offset, *view.strides[:-1])
    )
    return replace(
        view,
        offset=offset,
        shape=(*view.shape[:-1], b.apply(ops.FLOORDIV, size, new)),
        strides=(*strides, constant(new // unit)),
        element=element,
        unit=unit,
        align=places.align_at(view.align, new),
        small=view.small and (unit == view.unit or view.space in ("shared", "local")),
    )


def transpose(cx: Context, view: View, *axes: Value) -> View:
    given = structs.sequence_items(cx, axes[0]) if len(axes) == 1 else None
    rank = len(view.shape)
    order = [constant_int(x, "an axis") for x in given or axes] or list(reversed(range(rank)))
    if sorted(axis + rank if axis < 0 else axis for axis in order) != list(range(rank)):
        raise CompileError(
            f"{order} is not an order of the axes of {describe(view)}", "name each axis once"
        )
    shape, strides = (
        tuple(values[axis] for axis in order) for values in (view.shape, view.strides)
    )
    return replace(view, shape=shape, strides=strides, contiguous=view.contiguous and rank < 2)
