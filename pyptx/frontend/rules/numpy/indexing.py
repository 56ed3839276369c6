"""Views of small arrays and of tiles: indices, transposes and new shapes; and their attributes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pyptx.abi.types import scalar_type
from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, merging
from pyptx.frontend.core.aggregates import NotStatic, to_python
from pyptx.frontend.core.array_values import (
    Arrangement,
    Positions,
    is_small,
    is_tile,
    is_undecided,
    shape_of,
)
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import METHODS, method, rule
from pyptx.frontend.core.values import (
    Compound,
    Const,
    Number,
    Tuple,
    Value,
    View,
    describe,
    is_a,
    is_integer,
    is_none,
    wrap,
)
from pyptx.frontend.rules.numpy import elementwise, operands, shapes
from pyptx.frontend.semantics import attributes, operators, places, structs, subscripts, views
from pyptx.ir import nodes as ir
from pyptx.ir.builder import constant
from pyptx.lang import small_arrays


def _rearranged(cx: Context, array: Compound, change: Callable[[Positions], Any]) -> Value:
    """A view where NumPy's would be one, and else a copy."""
    before = array.detail.positions()
    with shapes.as_numpy_says():
        after = change(before)
    if not after.size:
        raise CompileError("an array cannot be empty", "keep at least one element on each axis")
    if after.ndim and np.may_share_memory(before, after):
        return replace(array, detail=Arrangement.of(after))
    if is_small(array):
        items = np.fromiter(cx.items(array_values.box_of(array)), object)
        return operands.small_from(cx, items[after])
    if not after.ndim:
        one = replace(array, detail=Arrangement((1,), (0,), int(after)))
        return cx.call_function(np.max, one)
    copy = operands.copy(cx, array)
    assert is_tile(copy)
    if not np.array_equal(
        change(Arrangement.dense(before.shape).positions()).flat, range(after.size)
    ):
        hint = "use slices, or px.tile.gather on the array that it came from"
        raise CompileError("a tile cannot be indexed with an array", hint)
    return replace(copy, detail=Arrangement.dense(after.shape))


def _parts(cx: Context, index: Value) -> list[Value]:
    parts = index.items if isinstance(index, Tuple) else (index,)
    return [x if is_a(x, "slice") else operands.read(cx, x) for x in parts]


def _constant_index(cx: Context, parts: list[Value]) -> tuple[Any, ...]:
    def plain(part: Value) -> Any:
        if is_small(part):
            numbers = [to_python(cx, x) for x in array_values.elements(cx.state, part)]
            return np.reshape(numbers, part.detail.shape)
        return to_python(cx, part)

    return tuple(map(plain, parts))


def _run_time_part(cx: Context, array: Compound, parts: list[Value]) -> tuple[int, ir.Value, int]:
    """The first integer that is only known at run time: its place, its value, its axis's length."""
    shape = shape_of(array)
    axes = [i for i, x in enumerate(parts) if not is_none(x)]
    for place, part in enumerate(parts):
        if is_integer(part) and isinstance(getattr(part, "ir", None), ir.Value):
            if isinstance(part.ir, ir.Constant) or is_tile(array):  # type: ignore[attr-defined]
                continue
            after_dots = any(isinstance(x, Const) and x.value is ... for x in parts[:place])
            axis = axes.index(place) - (len(axes) if after_dots else 0)
            if not -len(shape) <= axis < len(shape):
                raise CompileError(f"too many indices for {describe(array)}", "give one an axis")
            cx.loops.local_accesses += 1  # so that a short loop around it is unrolled
            return place, views.position(cx, part, constant(shape[axis])), shape[axis]
    hint = "index it with integers"
    if is_tile(array):
        hint = "pick one out with a sum, as in np.where(px.tile.arange(n) == i, t, 0).sum()"
    raise CompileError(f"this index of {describe(array)} must be known at compile time", hint)


def _with_part(parts: list[Value], place: int, number: int) -> Tuple:
    return Tuple((*parts[:place], Const(number), *parts[place + 1 :]))


@method("array value", "__getitem__")
def _get(cx: Context, array: Compound, index: Value) -> Value:
    if is_undecided(array):
        return operands.part_in_each_case(
            cx, array, lambda x: places.loaded(cx, subscripts.get(cx, x, index))
        )
    parts = _parts(cx, index)
    try:
        known = _constant_index(cx, parts)
    except NotStatic:
        if is_small(array) and any(map(is_small, parts)):
            return cx.call_function(small_arrays.take, array, index)
        place, at, length = _run_time_part(cx, array, parts)
        options = [_get(cx, array, _with_part(parts, place, i)) for i in range(length)]
        return operands.choice(cx, Number(at), options)
    return _rearranged(cx, array, lambda positions: positions[known])


@method("array value", "__setitem__")
def _put(cx: Context, array: Compound, index: Value, value: Value) -> None:
    value = operands.read(cx, value)
    if is_undecided(array):
        operands.in_each_case(cx, array, lambda x: subscripts.put(cx, x, index, value))
        return
    if is_tile(array):
        elementwise.assign(cx, _get(cx, array, index), value)
        return
    parts = _parts(cx, index)
    try:
        known = _constant_index(cx, parts)
    except NotStatic:
        if any(map(is_small, parts)):
            cx.call_function(small_arrays.put, array, index, value)
            return
        place, at, length = _run_time_part(cx, array, parts)
        value = operands.copy(cx, value)
        cases = [_with_part(parts, place, i) for i in range(length)]
        choice = Compound(array_values.CHOICE, (Number(at), *cases))
        with cx.holding(array):
            operands.in_each_case(cx, choice, lambda case: _put(cx, array, case, value))
        return
    with shapes.as_numpy_says():
        chosen = array.detail.positions()[known]
    elementwise.write(cx, array, chosen, value)


@method("array value", "__iter__")
def _rows(cx: Context, array: Compound) -> Value:
    if is_tile(array):
        raise CompileError("cannot iterate over a tile", "use its operations, or constant slices")
    return Tuple(tuple(_get(cx, array, Const(i)) for i in range(shape_of(array)[0])))


@method("array value", "__bool__")
def _truth(cx: Context, array: Compound) -> Value:
    if math.prod(shape := shape_of(array)) > 1:
        problem = "the truth value of an array with more than one element is ambiguous"
        raise CompileError(problem, "use .any(), .all() or np.where; `&` stands for `and`")
    return operators.boolean(operators.truth(cx, _get(cx, array, wrap((0,) * len(shape)))))


method("array value", "__len__")(lambda cx, array: Const(shape_of(array)[0]))


def _viewing(function: Any, cx: Context, array: Value, /, *args: Value, **named: Value) -> Value:
    """For a function of NumPy's that gives a view."""
    if is_undecided(array):
        return operands.part_in_each_case(
            cx, array, lambda x: _viewing(function, cx, x, *args, **named)
        )
    array = views.as_view(cx, array)
    if isinstance(array, View) and function in (np.reshape, np.transpose) and not named:
        return cx.call(attributes.get(cx, array, function.__name__), list(args), {})
    given = [shapes.setting(cx, x, "a shape or an axis") for x in args]
    settings = {name: shapes.setting(cx, x, f"`{name}`") for name, x in named.items()}
    source = operands.read(cx, array)
    if not (is_small(source) or is_tile(source)):
        source = operands.small_from(cx, operands.grid_of(cx, source).reshape(1))
        change = lambda positions: function(positions.reshape(()), *given, **settings)  # noqa: E731
    else:
        change = lambda positions: function(positions, *given, **settings)  # noqa: E731
    assert isinstance(source, Compound)
    result = _rearranged(cx, source, change)
    if isinstance(array, View) and is_small(result):
        return operands.small_from(cx, operands.grid_of(cx, result), _COPY_OF_MEMORY)
    return result


_COPY_OF_MEMORY = (
    "this is a copy of an array in memory, where NumPy would give a view, so it cannot be changed"
    "\nindex the array itself, or call .copy()"
)

for _function in (
    *(np.reshape, np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose, np.ravel),
    *(np.squeeze, np.expand_dims, np.flip, np.diagonal, np.broadcast_to),
):
    rule(_function)(partial(_viewing, _function))
for _function in (np.swapaxes, np.ravel, np.squeeze, np.diagonal):
    method("any array", _function.__name__)(partial(_viewing, _function))


def _with_lengths(function: Any, cx: Context, array: Value, /, *numbers: Value) -> Value:
    """A method that takes a tuple, or its items."""
    is_one = len(numbers) == 1 and structs.sequence_items(cx, numbers[0]) is not None
    return _viewing(function, cx, array, *(numbers if is_one or not numbers else [Tuple(numbers)]))


method("array value", "reshape")(partial(_with_lengths, np.reshape))
method("array value", "transpose")(partial(_with_lengths, np.transpose))


def _itemsize(cx: Context, array: Value) -> int:
    scalar = scalar_type(operands.dtype_of(cx, array))
    assert scalar is not None
    return int(scalar.itemsize)


_PROPERTIES: dict[str, Callable[[Context, Any], Value]] = {
    "shape": lambda cx, array: wrap(shape_of(array)),
    "ndim": lambda cx, array: Const(len(shape_of(array))),
    "size": lambda cx, array: Const(math.prod(shape_of(array))),
    "dtype": lambda cx, array: Const(operands.dtype_of(cx, array)),
    "itemsize": lambda cx, array: Const(_itemsize(cx, array)),
    "T": lambda cx, array: _viewing(np.transpose, cx, array),
    "mT": lambda cx, array: _viewing(np.matrix_transpose, cx, array),
    "real": lambda cx, array: _locked(cx, elementwise.call(cx, np.real, array)),
    "imag": lambda cx, array: _locked(cx, elementwise.call(cx, np.imag, array)),
}


def _locked(cx: Context, array: Value) -> Value:
    merging.freeze(cx, [array])
    return array


for _name, _getter in _PROPERTIES.items():
    METHODS["array property"][_name] = rule(_getter)(_getter)
