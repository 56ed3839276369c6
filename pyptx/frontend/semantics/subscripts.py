"""`container[index]`, read and written."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from pyptx.abi.elements import Struct
from pyptx.abi.signature import KernelBase
from pyptx.capture.reads import MISSING
from pyptx.errors import CompileError
from pyptx.frontend.core import captures, extents, failures, merging, promotion
from pyptx.frontend.core.aggregates import NotStatic, is_static, to_python
from pyptx.frontend.core.array_values import is_any_array, is_array_value, is_tile, shape_of
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import METHODS
from pyptx.frontend.core.values import (
    Box,
    Compound,
    Const,
    Number,
    Tuple,
    Value,
    View,
    describe,
    integer,
    is_a,
    is_numeric,
)
from pyptx.frontend.semantics import (
    comparisons,
    iteration,
    natives,
    operators,
    optionals,
    places,
    repetition,
    structs,
    views,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.lang import small_arrays

_MAX_COPY = 256


def get(cx: Context, container: Value, index: Value) -> Value:
    container = optionals.present(cx, container)
    if isinstance(container, places.Place):
        if part := _part(cx, container, index):
            return part
        container = places.load(cx, container)
    if isinstance(container, Const) and isinstance(container.value, KernelBase):
        return cx.call_function(METHODS["kernel"]["__getitem__"], container, index)
    if (
        isinstance(container, Const)
        and isinstance(container.value, np.ndarray)
        and is_static(cx, index)
    ):
        if not cx.nesting.static:  # each launch compares the array, so the limit on its size holds
            views.as_view(cx, container)
        return natives.call_natively(
            cx, operator.getitem, [container.value, to_python(cx, index)], {}
        )
    if isinstance(container := views.as_view(cx, container), View):
        if _has_arrays(index):
            return cx.call_function(small_arrays.take, container, index)
        return views.get(cx, container, index)
    if result := structs.special(cx, "__getitem__", container, index):
        return result
    if (items := structs.sequence_items(cx, container)) is not None:
        return _sequence_item(cx, items, index, isinstance(container, Tuple))
    container = structs.unpack(cx, container) if _is_record(container) else container
    if isinstance(container, Box) and container.cls is None and isinstance(index, Const):
        if index.value in container.names:
            return structs.get_field(cx, container, index.value)
    if (
        isinstance(container, Compound)
        and container.kind == "keywords"
        and isinstance(index, Const)
    ):
        if index.value in container.detail:
            return container.items[int(container.detail.index(index.value))]
    if is_a(container, "range") and not is_a(index, "slice"):
        every = iteration.items_of(cx, container)
        return every.get(views.position(cx, index, every.length))
    if isinstance(container, Const) and not is_numeric(container):
        return _constant_item(cx, container, index)
    if result := natives.try_natively(cx, operator.getitem, [container, index], {}):
        return result
    raise CompileError(
        f"cannot index {describe(container)} with {describe(index)}", "index an array or a tuple"
    )


def _has_arrays(index: Value) -> bool:
    return any(map(is_any_array, index.items if isinstance(index, Tuple) else [index]))


def _is_record(value: Value) -> bool:
    return isinstance(value, Const) and isinstance(value.value, np.void)


def _part(cx: Context, place: places.Place, index: Value) -> Value | None:
    """A field of a record, or an item of a fixed-length field, still in memory."""
    struct = place.element
    if not isinstance(struct, Struct) or is_a(index, "slice") or struct.cls not in (None, tuple):
        return None
    if (
        isinstance(index, Const)
        and (field := places.field_of(struct, index.value))
        and not struct.cls
    ):
        return views.field_at(cx, place, field)
    at = views.position(cx, index, constant(len(struct.fields)))
    if isinstance(at, ir.Constant):
        return views.field_at(cx, place, struct.fields[at.value])
    if not struct.cls or len({field.element for field in struct.fields}) > 1:
        return None
    item = struct.fields[0].element
    pointer = cx.b.offset(place.pointer, at, item.itemsize, small=True)
    return places.Place(pointer, item, places.align_at(place.align, item.itemsize), place.space)


def _constant_item(cx: Context, container: Const, index: Value) -> Value:
    thing = container.value
    _refuse_device_array(thing)
    if type(thing) is dict and isinstance(index, Const) and type(index.value) in (str, int):
        if (found := cx.dependencies.read("item", thing, index.value)) is not MISSING:
            return captures.capture(cx, found)
    if result := natives.try_natively(cx, operator.getitem, [container, index], {}):
        return result
    if isinstance(thing, bytes):
        return _sequence_item(cx, [Const(byte) for byte in thing], index, True)
    if not (isinstance(thing, dict) and thing):
        raise CompileError(
            f"the index of {describe(container)} must be a constant", "use a tuple or an array"
        )
    cx.dependencies.read("content", thing)
    at: ir.Value = constant(-1)
    for i, key in enumerate(thing):
        equal = comparisons.compare(cx, "eq", index, captures.capture(cx, key))
        at = cx.b.select(operators.truth(cx, equal), i, at)
    failures.check(cx, cx.b.apply(ops.LE, 0, at), ["the dictionary has no key ", index])
    return merging.pick(cx, [captures.capture(cx, value) for value in thing.values()], at)


def _refuse_device_array(thing: object) -> None:
    if hasattr(type(thing), "__dlpack__") or hasattr(type(thing), "__cuda_array_interface__"):
        raise CompileError("a kernel cannot capture a device array", "pass it as an argument")


def _static_slice(cx: Context, index: Value) -> slice:
    try:
        result: slice = to_python(cx, index)
        result.indices(0)
    except (NotStatic, TypeError, ValueError):
        hint = "use constant integers, with a step that is not zero, or slice an array"
        raise CompileError("this is not a valid slice of a tuple or a list", hint) from None
    return result


def _position(cx: Context, index: Value, length: int) -> ir.Value:
    number = integer(promotion.to_int(cx, structs.as_number(cx, index), "an index"))
    if not length:
        raise CompileError("cannot index an empty sequence", "test its length first")
    return views.position(cx, number, constant(length))


def _sequence_item(cx: Context, items: Sequence[Value], index: Value, is_tuple: bool) -> Value:
    if is_a(index, "slice"):
        chosen = tuple(items[_static_slice(cx, index)])
        return Tuple(chosen) if is_tuple else structs.new_list(chosen)
    if isinstance(at := _position(cx, index, len(items)), ir.Constant):
        result: Value = items[at.value]
        return result
    cx.loops.local_accesses += 1
    merging.freeze(cx, items)
    return merging.pick(cx, items, at)


def put(cx: Context, container: Value, index: Value, value: Value) -> None:
    container = optionals.present(cx, container)
    if isinstance(container, places.Place):
        if part := _part(cx, container, index):
            fill(cx, part, value)
            return
        container = places.load(cx, container)
    if isinstance(container := views.as_view(cx, container), View):
        if _has_arrays(index):
            cx.call_function(small_arrays.put, container, index, value)
        else:
            fill(cx, views.get(cx, container, index), value)
    elif structs.special(cx, "__setitem__", container, index, value):
        pass
    elif isinstance(box := structs.unpack(cx, container), Box) and box.cls is list:
        _put_item(cx, box, index, value)
    elif isinstance(box, Box) and box.cls is None and isinstance(index, Const):
        structs.set_attribute(cx, box, index.value, value)
    else:
        _refuse_device_array(getattr(container, "value", None))
        raise CompileError(
            f"cannot assign to an item of {describe(container)}", "use a list or an array"
        )


def _put_item(cx: Context, box: Box, index: Value, value: Value) -> None:
    items = list(cx.items(box))
    if is_a(index, "slice"):
        where, new = _static_slice(cx, index), repetition.all_items(cx, value)
        if where.step not in (None, 1) and len(items[where]) != len(new):
            raise CompileError(
                "the slice and the new items differ in length", "give one item for each place"
            )
        items[where] = map(promotion.as_variable, new)
    elif isinstance(at := _position(cx, index, len(items)), ir.Constant):
        items[at.value] = promotion.as_variable(value)
    else:
        cx.loops.local_accesses += 1
        merging.freeze(cx, [*items, value])
        tests = [cx.b.apply(ops.EQ, at, i) for i in range(len(items))]
        items = [
            merging.choose(cx, t, value, x, merging.ALIASED)
            for t, x in zip(tests, items, strict=True)
        ]
    cx.write(box, tuple(items))


def fill(cx: Context, target: Value, value: Value) -> None:
    """Assign to an element, or to every element of a view."""
    if isinstance(target, View) and not target.shape:
        target = views.first_element(cx, target)
    if isinstance(target, places.Place):
        places.store(cx, target, value)
        return
    assert isinstance(target, View)
    if is_tile(value):
        raise CompileError("a tile cannot be assigned to an array", "use px.tile.store")
    if is_array_value(value):
        extents.specialise(cx, target.shape[-len(shape_of(value)) :])
        value = _as_tuples(cx, value)
    if isinstance(value := views.as_view(cx, value), View):
        extents.specialise(cx, [*value.shape, *target.shape[-len(value.shape) :]])
        value = _snapshot(cx, views.small(cx, value))
    rows = structs.sequence_items(cx, value)
    if rows and len(rows) == 1 and _depth(cx, value) - _depth_of(target) >= len(target.shape):
        value, rows = rows[0], None  # an axis of length 1 is broadcast
        if _depth(cx, value) - _depth_of(target) >= len(target.shape):
            fill(cx, target, value)
            return
    if rows is None or _depth(cx, value) - _depth_of(target) < len(target.shape):

        def visit(i: Value) -> None:
            assert isinstance(i, Number)
            fill(cx, views.row(cx, target, i.ir), value)

        repetition.repeat(
            cx, Compound("range", (Const(0), integer(target.shape[0]), Const(1))), visit
        )
        return
    same = cx.b.apply(ops.EQ, target.shape[0], len(rows))
    failures.require(
        cx,
        same,
        f"cannot assign {len(rows)} values to an axis of another length",
        "give one for each",
    )
    for i, item in enumerate(rows):
        fill(cx, views.row(cx, target, constant(i)), item)


def _as_tuples(cx: Context, value: Value) -> Value:
    if not is_array_value(value):
        return value
    rows = repetition.all_items(cx, cx.call_function(np.array, value))
    return Tuple(tuple(_as_tuples(cx, row) for row in rows))


def _depth(cx: Context, value: Value) -> int:
    if isinstance(value, Box) and value.names:
        return 1 + _depth(cx, cx.items(value)[0])
    items = structs.sequence_items(cx, value)
    return 0 if items is None else 1 + (_depth(cx, items[0]) if items else 0)


def _depth_of(view: View) -> int:
    depth, element = 0, view.element
    while isinstance(element, Struct):
        depth, element = depth + 1, element.fields[0].element
    return depth


def _snapshot(cx: Context, view: View) -> Value:
    """The elements, read before any is written: the two arrays may overlap."""
    size = views.product(cx, view.shape)
    if not (isinstance(size, ir.Constant) and size.value <= _MAX_COPY):
        hint = "write a loop over the elements"
        raise CompileError(
            f"only an array of constant shape, up to {_MAX_COPY} elements, can be assigned whole",
            hint,
        )
    if not view.shape:
        return places.load(cx, views.first_element(cx, view))
    return Tuple(
        tuple(
            _snapshot(cx, x) if isinstance(x, View) else x for x in repetition.all_items(cx, view)
        )
    )
