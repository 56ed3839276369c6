"""Sums, extremes and the like: of small arrays, of tiles, and of views of any length."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, extents
from pyptx.frontend.core.array_values import MAX_SMALL_SIZE, is_tile
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import method, rule
from pyptx.frontend.core.values import NONE, Const, Tuple, Value, View, is_none, wrap
from pyptx.frontend.rules.numpy import elementwise, operands, shapes
from pyptx.frontend.semantics import views
from pyptx.frontend.tiles import building
from pyptx.ir import nodes as ir
from pyptx.lang import reductions, small_arrays
from pyptx.lang.reductions import Reduction

_FALSE = Const(False)


def reduce(
    how: Reduction,
    cx: Context,
    array: Value,
    /,
    axis: Value = NONE,
    *,
    dtype: Value = NONE,
    keepdims: Value = _FALSE,
) -> Value:
    if not is_none(dtype):
        how = reductions.in_type(how, operands.scalar_from(dtype).value)
    if not _is_long(source := views.as_view(cx, array)):
        source = operands.read(cx, array)
    ndim = len(source.shape if isinstance(source, View) else operands.shape_of(source))
    axes = shapes.axes_from(cx, axis, ndim)
    if how.needs_places and 1 < len(axes) < ndim:
        raise CompileError("this takes one axis, or all", "reshape the array first")
    if isinstance(source, View):
        result = _of_view(cx, how, source, axes)
    elif is_tile(source):
        result = building.reduced(cx, how, source, axes)
    else:
        result = _of_grid(cx, how, operands.grid_of(cx, source), axes)
    if not shapes.setting(cx, keepdims, "`keepdims`"):
        return result
    if is_tile(source) and not is_tile(result):
        return building.full(cx, (1,) * ndim, result)
    return cx.call_function(np.expand_dims, result, wrap(axes))


def _is_long(array: Value) -> bool:
    """Such a view is reduced by a loop, and the kernel is not specialised on its length."""
    if not isinstance(array, View):
        return False
    lengths = [n.value if isinstance(n, ir.Constant) else math.inf for n in array.shape]
    return not 0 < math.prod(lengths) <= MAX_SMALL_SIZE


def _last(grid: operands.Grid, axes: tuple[int, ...]) -> operands.Grid:
    """With those axes as one, at the end."""
    moved = np.moveaxis(grid, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: grid.ndim - len(axes)], -1)


def _each_row(cx: Context, rows: operands.Grid, function: Callable[[list[Value]], Value]) -> Value:
    results = [function(list(row)) for row in rows.reshape(-1, rows.shape[-1])]
    return operands.small_from(cx, np.fromiter(results, object).reshape(rows.shape[:-1]))


def _of_grid(cx: Context, how: Reduction, grid: operands.Grid, axes: tuple[int, ...]) -> Value:
    def of_row(row: list[Value]) -> Value:
        parts = [cx.call_function(how.start, x, Const(i)) for i, x in enumerate(row)]
        total = functools.reduce(partial(cx.call_function, how.combine), parts)
        return cx.call_function(how.finish, total, Const(len(row)))

    return _each_row(cx, _last(grid, axes), of_row)


def _of_view(cx: Context, how: Reduction, view: View, axes: tuple[int, ...]) -> Value:
    kept = [axis for axis in range(len(view.shape)) if axis not in axes]
    view = views.transpose(cx, view, wrap((*kept, *axes)))
    outer = views.select(cx, view, Tuple((Const(...), *[Const(0)] * len(axes))), is_used=False)
    array_values.require_small(shape := extents.static_shape(cx, outer))
    view = views.with_shape(cx, view, shape)
    results = [
        cx.call_function(reductions.of_view, wrap(how), views.select(cx, view, wrap(index)))
        for index in itertools.product(*map(range, shape))
    ]
    return operands.small_from(cx, np.fromiter(results, object).reshape(shape))


def _scan(
    how: Reduction, cx: Context, array: Value, /, axis: Value = NONE, *, dtype: Value = NONE
) -> Value:
    if not is_none(dtype):
        how = reductions.in_type(how, operands.scalar_from(dtype).value)
    source = operands.read(cx, array)
    if is_none(axis):
        source, axis = cx.call_function(np.ravel, source), Const(0)
    source = elementwise.call(cx, how.start, source, Const(0))
    axes = shapes.axes_from(cx, axis, len(operands.shape_of(source)))
    if len(axes) != 1:
        raise CompileError("a running total takes one axis", "pass an integer")
    if is_tile(source):
        return building.scanned(cx, how, source, axes[0])
    combine = np.frompyfunc(partial(cx.call_function, how.combine), 2, 1)
    return operands.small_from(cx, combine.accumulate(operands.grid_of(cx, source), axes[0]))


def _define(function: object, name: str, translate: Callable[..., Value]) -> None:
    rule(function)(method("any array", name)(translate))


for _name, _how in reductions.BY_NAME.items():
    _define(getattr(np, _name), _name, partial(reduce, _how))
_define(np.cumsum, "cumsum", partial(_scan, reductions.BY_NAME["sum"]))
_define(np.cumprod, "cumprod", partial(_scan, reductions.BY_NAME["prod"]))
rule(np.amax)(partial(reduce, reductions.BY_NAME["max"]))
rule(np.amin)(partial(reduce, reductions.BY_NAME["min"]))
rule(np.count_nonzero)(partial(reduce, reductions.COUNT))
rule(reductions.sum_of_squares)(
    lambda cx, array, axis, keepdims: reduce(reductions.SQUARES, cx, array, axis, keepdims=keepdims)
)
for _name in ("var", "std", "trace", "dot"):
    _define(
        getattr(np, _name),
        _name,
        partial(
            lambda f, cx, /, *args, **named: cx.call(Const(f), list(args), named),
            getattr(small_arrays, _name),
        ),
    )
