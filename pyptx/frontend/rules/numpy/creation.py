"""Making small arrays, and rearranging their elements into new ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pyptx.frontend.core import array_values, promotion
from pyptx.frontend.core.array_values import is_any_array, is_small, is_tile
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import method, rule
from pyptx.frontend.core.values import NONE, Const, Tuple, Value, is_none, wrap
from pyptx.frontend.rules.numpy import elementwise, operands, shapes
from pyptx.frontend.rules.numpy.operands import grid_of, read
from pyptx.frontend.semantics import repetition
from pyptx.lang import internal
from pyptx.lang.tile.values import triangle


def _typed(cx: Context, array: Value, dtype: Value) -> Value:
    return array if is_none(dtype) else elementwise.astype(cx, array, dtype)


@rule(np.array)
def _array(cx: Context, items: Value, /, dtype: Value = NONE) -> Value:
    return _typed(cx, operands.copy(cx, items), dtype)


@rule(np.asarray)
def _asarray(cx: Context, items: Value, /, dtype: Value = NONE) -> Value:
    if is_any_array(items):
        if is_none(dtype) or operands.scalar_from(dtype).value is operands.dtype_of(cx, items):
            return items
    return _array(cx, items, dtype)


rule(np.copy)(lambda cx, array, /: operands.copy(cx, array))
method("any array", "copy")(lambda cx, array, /: operands.copy(cx, array))


@rule(np.full)
def _full(cx: Context, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    array_values.require_small(lengths := shapes.shape_from(cx, shape))
    fill = grid_of(cx, read(cx, fill_value))
    with shapes.as_numpy_says():
        grid = np.broadcast_to(fill, lengths)
    return _typed(cx, operands.small_from(cx, grid), dtype)


@rule(np.full_like)
def _full_like(cx: Context, model: Value, /, fill_value: Value, dtype: Value = NONE) -> Value:
    if is_none(dtype):
        return elementwise.call(cx, internal.like, fill_value, model)
    return elementwise.apply(cx, lambda x: cx.call(dtype, x[:1], {}), [fill_value, model])


def _filled(number: float, cx: Context, shape: Value, dtype: Value = NONE) -> Value:
    return _full(cx, shape, Const(number), dtype)


def _filled_like(number: int, cx: Context, model: Value, /, dtype: Value = NONE) -> Value:
    return _full_like(cx, model, Const(number), dtype)


rule(np.zeros, np.empty)(partial(_filled, 0.0))
rule(np.ones)(partial(_filled, 1.0))
rule(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
rule(np.ones_like)(partial(_filled_like, 1))


def _of_constants(function: Any, cx: Context, /, *args: Value, **keywords: Value) -> Value:
    """NumPy computes the numbers, which are then Python's unless there is a `dtype`."""
    dtype, what = keywords.pop("dtype", NONE), f"the arguments of np.{function.__name__}"
    given = [shapes.setting(cx, _fixed_length(cx, x), what) for x in args]
    named = {name: shapes.setting(cx, x, what) for name, x in keywords.items()}
    array_values.require_small(_least_shape(function, given))
    with shapes.as_numpy_says():
        numbers = function(*given, **named)
    grid = np.fromiter(map(wrap, numbers.ravel().tolist()), object).reshape(numbers.shape)
    return _typed(cx, operands.small_from(cx, grid), dtype)


def _fixed_length(cx: Context, value: Value) -> Value:
    """As in `np.eye(len(v))`."""
    if getattr(value, "weak", False) and not promotion.kind_of(value).type.is_float:
        return Const(shapes.shape_from(cx, value)[0])
    return value


def _least_shape(function: Any, args: list[Any]) -> array_values.Shape:
    """So that NumPy is not asked for a huge array."""
    if function is np.arange and args and all(type(x) is int for x in args) and args[2:] != [0]:
        return (len(range(*args[:3])),)
    counts = args[2:3] if function is np.linspace else [] if function is np.arange else args[:2]
    return tuple(n for n in counts if type(n) is int)


for _function in (np.eye, np.identity, np.arange, np.linspace):
    rule(_function)(partial(_of_constants, _function))


def _rearranged(
    function: Callable[..., Any], cx: Context, first: Value, /, *args: Value, **keywords: Value
) -> Value:
    """NumPy moves the elements of a grid about, and adds zeros where it wants any."""
    if function in _JOINING:
        source: Any = [
            grid_of(cx, x) for x in operands.read_all(cx, repetition.all_items(cx, first))
        ]
    else:
        source = grid_of(cx, read(cx, first))
    given = [shapes.setting(cx, x, "this argument") for x in args]
    named = {name: shapes.setting(cx, x, f"`{name}`") for name, x in keywords.items()}
    with shapes.as_numpy_says():
        grid = np.array(function(source, *given, **named), object)
    array_values.require_small(grid.shape)
    items = [x if isinstance(x, Value) else Const(False) for x in grid.flat]
    return operands.small_from(cx, np.fromiter(items, object).reshape(grid.shape))


_JOINING = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)
for _mover in (*_JOINING, np.diag, np.roll, np.tile, np.repeat):
    rule(_mover)(partial(_rearranged, _mover))


def _triangle(function: Any, cx: Context, matrix: Value, /, k: Value = Const(0)) -> Value:
    if not is_tile(matrix):
        return _rearranged(function, cx, matrix, k)
    return cx.call_function(triangle, matrix, k, Const(function is np.tril))


for _half in (np.tril, np.triu):
    rule(_half)(partial(_triangle, _half))


@method("any array", "flatten")
def _flatten(cx: Context, array: Value, /) -> Value:
    return operands.copy(cx, cx.call_function(np.reshape, read(cx, array), Const(-1)))


@method("any array", "tolist")
def _tolist(cx: Context, value: Value, /) -> Value:
    array = read(cx, value)
    if is_tile(array):
        grid_of(cx, array)  # which refuses it
    if not is_small(array):
        return array
    rows = [_tolist(cx, row) for row in repetition.all_items(cx, array)]
    return cx.call_function(list, Tuple(tuple(rows)))


method("array value", "__repr__")(lambda cx, array: _tolist(cx, array))
