"""Functions of each element, with broadcasting; and writing their results."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pyptx.abi.types import ir_type, part_count
from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, extents, promotion
from pyptx.frontend.core.array_values import WideningElements, is_small, is_tile
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import method, rule
from pyptx.frontend.core.values import (
    NONE,
    Compound,
    Const,
    Tuple,
    Value,
    View,
    describe,
    is_none,
)
from pyptx.frontend.rules.numpy import operands, shapes
from pyptx.frontend.rules.numpy.operands import Grid, grid_of, shape_of
from pyptx.frontend.semantics import structs, subscripts, views
from pyptx.frontend.tiles import building
from pyptx.lang import internal

OfElements = Callable[[list[Value]], Value]


def apply(cx: Context, function: OfElements, given: Sequence[Value]) -> Value:
    """An array of the function's results; or a tuple of arrays, if it gives tuples."""
    args = operands.read_all(cx, given)
    shape = shapes.broadcast([shape_of(x) for x in args])
    if any(map(is_tile, args)):
        return building.mapped(cx, function, args, shape)
    array_values.require_small(shape)
    grids = [np.broadcast_to(grid_of(cx, x), shape) for x in args]
    results = [function(list(row)) for row in zip(*(x.flat for x in grids), strict=True)]

    def array_of(items: Sequence[Value]) -> Value:
        return operands.small_from(cx, np.fromiter(items, object, len(items)).reshape(shape))

    if isinstance(results[0], Tuple):
        columns = zip(*(x.items for x in results if isinstance(x, Tuple)), strict=True)
        return Tuple(tuple(map(array_of, columns)))
    return array_of(results)


def call(cx: Context, function: object, *args: Value) -> Value:
    """`apply`, for a Python function."""
    return apply(cx, lambda items: cx.call_function(function, *items), args)


@rule(internal.broadcast_call)
def _broadcast_call(cx: Context, function: Const, args: Tuple, keywords: Compound) -> Value:
    named = dict(zip(keywords.detail, keywords.items, strict=True))
    inputs, out = list(args.items), named.pop("out", NONE)
    if function.value is np.clip:
        inputs += [named.pop(x, NONE) for x in ("min", "max")[len(inputs) - 1 :]]
    if function.value is np.round and "decimals" in named:
        inputs.append(named.pop("decimals"))
    if len(inputs) == getattr(function.value, "nin", -2) + 1:
        out = inputs.pop()
    if named:
        problem = f"{function.value.__name__}() has no `{min(named)}` in a kernel"
        raise CompileError(problem, "use np.where, or `.astype`")
    if isinstance(out, View):
        extents.specialise(cx, [n for x in (out, *inputs) if isinstance(x, View) for n in x.shape])
    return deliver(cx, call(cx, function.value, *inputs), out)


def deliver(cx: Context, result: Value, out: Value) -> Value:
    """As a function with `out=` does."""
    if is_none(out):
        return result
    if isinstance(out, Tuple):
        results = result.items if isinstance(result, Tuple) else (result,)
        if len(results) != len(out.items):
            raise CompileError("`out` needs one array for each result", "check the call")
        delivered = [deliver(cx, *pair) for pair in zip(results, out.items, strict=True)]
        return Tuple(tuple(delivered)) if len(delivered) > 1 else delivered[0]
    if not (array_values.is_any_array(out) or isinstance(out, View)):
        raise CompileError(f"`out` cannot be {describe(out)}", "pass an array")
    source, target = operands.dtype_of(cx, result), operands.dtype_of(cx, out)
    if _rank_of_kind(source) > _rank_of_kind(target) and not _widens(out):
        raise CompileError(
            f"cannot cast the result from {source.name} to {target.name} in place",
            "write `a = a + b`, or convert one with `.astype`",
        )
    assign(cx, out, result)
    return out


def _rank_of_kind(scalar: object) -> int:
    """Bools, integers, floats and complex numbers each go into the later kinds."""
    type = ir_type(scalar)  # type: ignore[arg-type]
    return type.is_int + 2 * type.is_float + part_count(scalar)  # type: ignore[arg-type]


def _widens(array: Value) -> bool:
    return is_small(array) and array_values.box_of(array).cls is WideningElements


@method("array value", "fill")
@rule(np.copyto)
def assign(cx: Context, target: Value, value: Value, /) -> None:
    """`target[...] = value`."""
    if array_values.is_undecided(target):
        value = operands.copy(cx, value)
        operands.in_each_case(cx, target, lambda each: assign(cx, each, value))
    elif is_small(target):
        write(cx, target, target.detail.positions(), value)
    elif is_tile(target):
        source = operands.read(cx, value)
        _require_fit(shape_of(source), shape_of(target))
        dtype = Const(operands.dtype_of(cx, target))
        building.overwrite(
            cx, target, apply(cx, lambda x: cx.call(dtype, x[1:], {}), [target, source])
        )
    else:
        subscripts.fill(cx, views.require_view(cx, target, "this assignment"), value)


def _require_fit(source: array_values.Shape, target: array_values.Shape) -> None:
    if shapes.broadcast([source, target])[-len(target) or len(source) :] != target or any(
        n != 1 for n in source[: max(0, len(source) - len(target))]
    ):
        problem = f"could not broadcast input array from shape {source} into shape {target}"
        raise CompileError(problem, "check the shapes")


def write(cx: Context, array: Compound, places: array_values.Positions, value: Value) -> None:
    """Assign to these places in a small array's box."""
    source: Grid = grid_of(cx, operands.read(cx, value))
    _require_fit(source.shape, np.shape(places))
    source = source.reshape(source.shape[max(0, source.ndim - np.ndim(places)) :])
    box = array_values.box_of(array)
    items = list(cx.items(box))
    new: list[Value] = np.broadcast_to(source, np.shape(places)).ravel().tolist()
    if box.cls is WideningElements:
        both = operands.of_one_type(cx, [*map(promotion.as_variable, items), *new])
        items, new = both[: len(items)], both[len(items) :]
    else:
        new = [_like(cx, x, items[0]) for x in new]
    for place, item in zip(np.ravel(places), new, strict=True):
        items[place] = item
    cx.write(box, tuple(items))


def _like(cx: Context, value: Value, model: Value) -> Value:
    return cx.call_function(internal.like, structs.as_number(cx, value), model)


@method("any array", "astype")
@rule(np.astype)
def astype(cx: Context, array: Value, dtype: Value, /) -> Value:
    return call(cx, operands.scalar_from(dtype).value, array)


method("any array", "clip")(
    lambda cx, array, min=NONE, max=NONE: call(cx, np.clip, array, min, max)
)
method("any array", "conj")(lambda cx, array, /: call(cx, np.conjugate, array))
method("any array", "conjugate")(lambda cx, array, /: call(cx, np.conjugate, array))
