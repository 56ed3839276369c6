"""Emits the ops of `ir.tiles`, for the rules of NumPy's words and of `px.tile`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pyptx.errors import CompileError
from pyptx.frontend.core import array_values, promotion
from pyptx.frontend.core.array_values import Shape, is_small, is_tile, new_tile
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    Compound,
    Const,
    Number,
    Tuple,
    Value,
    Whole,
    describe,
    is_real,
    stamp,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.copying import defined_in
from pyptx.ir.types import BOOL, F8E4M3, F8E5M2, F32, I8, I32, I64, Type
from pyptx.lang.reductions import Reduction

_MAX_ELEMENTS = 1 << 18
_FP8 = (F8E4M3, F8E5M2)


@dataclass(eq=False)
class Body:
    """A function of numbers, compiled once. Lowering copies it for each element."""

    region: ir.Region
    results: list[Number]
    is_tuple: bool
    captured: list[ir.Value]  # from around it

    @property
    def is_pure(self) -> bool:
        return all(map(_is_pure, self.region.walk()))


def _is_pure(op: ir.Op) -> bool:
    return op.spec.effect in (ops.Effect.PURE, ops.Effect.CONTROL) and op.spec is not ops.RETURN


def emit(
    cx: Context, spec: ops.OpSpec, args: Sequence[ir.Value], types: Sequence[Type], **attrs: Any
) -> ir.Op:
    if cx.nesting.is_for_element:
        hint = "pass the tile to px.tile.map as a further operand"
        raise CompileError("a function of one element cannot use a whole tile", hint)
    if cx.function.code is not cx.kernel.entry:
        problem = "a recursive function, or one with `inline=False`, cannot use tiles"
        raise CompileError(problem, "use a loop, and let it be inlined")
    cx.kernel.has_tiles = True
    return cx.b.emit(spec, args, types, **attrs)


def typed(element: Type, shape: Shape) -> tiles.TileType:
    if not shape or math.prod(shape) > _MAX_ELEMENTS:
        hint = f"give it an axis, and up to {_MAX_ELEMENTS} elements; loop over the rest"
        raise CompileError(f"a tile cannot have the shape {shape}", hint)
    return tiles.tile_type(element, shape)


def whole(cx: Context, tile: Value) -> Whole:
    assert is_tile(tile)
    return array_values.whole_of(cx.b, cx.state, tile)


def number(cx: Context, value: Value) -> Number:
    if not is_real(value):
        raise CompileError(f"a tile cannot hold {describe(value)}", "use real numbers or bools")
    return promotion.coerce(cx, value, promotion.kind_of(value))


def full(cx: Context, shape: Shape, value: Value) -> Compound:
    x = number(cx, value)
    return new_tile(Whole(emit(cx, tiles.FULL, [x.ir], [typed(x.type, shape)]).result, x.weak))


def index(cx: Context, shape: Shape, axis: int) -> Compound:
    return new_tile(Whole(emit(cx, tiles.INDEX, [], [typed(I64, shape)], axis=axis).result, True))


def _body(cx: Context, models: Sequence[Whole], function: Callable[[list[Value]], Value]) -> Body:
    outer, heap, born = cx.b.region, cx.state.heap.copy(), stamp()
    region = cx.b.region = ir.Region([ir.Value(x.type.element) for x in models])
    was_for_element, cx.nesting.is_for_element = cx.nesting.is_for_element, True
    try:
        result = function([Number(x, m.weak) for x, m in zip(region.params, models, strict=True)])
        given = result.items if isinstance(result, Tuple) else (result,)
        results = [number(cx, x) for x in given]
    finally:
        cx.b.region, cx.nesting.is_for_element = outer, was_for_element
    if any(box.born < born and heap.get(box) is not x for box, x in cx.state.heap.items()):
        raise CompileError("a function of one element cannot change an object", "return the value")
    if any(op.spec.effect is ops.Effect.COLLECTIVE for op in region.walk()):
        problem = "a function of one element cannot have barriers, warp operations or px.asm"
        raise CompileError(problem, "mark such PTX `pure=True`, if it is")
    inside = _hoist(region, outer)
    used = [*(x for op in region.walk() for x in op.args), *(x.ir for x in results)]
    captured = [x for x in dict.fromkeys(used) if not (x in inside or isinstance(x, ir.Constant))]
    return Body(region, results, isinstance(result, Tuple), captured)


def _hoist(region: ir.Region, outer: ir.Region) -> set[ir.Value]:
    """Move out what is the same for all elements. Gives the values that stay."""
    inside, kept = set(region.params), []
    for op in region.ops:
        if op.spec.effect is ops.Effect.PURE and inside.isdisjoint(op.args):
            outer.ops.append(op)
        else:
            kept.append(op)
            inside.update(defined_in(op))
    region.ops = kept
    return inside


def mapped(
    cx: Context,
    function: Callable[[list[Value]], Value],
    args: Sequence[Value],
    shape: Shape,
    **attrs: Any,
) -> Value:
    """`args` are tiles and anything else, which the function gets as it is."""
    args = [_from_small(cx, x) if is_small(x) else x for x in args]
    places = [i for i, x in enumerate(args) if is_tile(x)]
    wholes = [whole(cx, args[i]) for i in places]

    def of_elements(elements: list[Value]) -> Value:
        given = dict(zip(places, elements, strict=True))
        return function([given.get(i, x) for i, x in enumerate(args)])

    body = _body(cx, wholes, of_elements)
    op = emit(
        cx,
        tiles.MAP if body.is_pure else tiles.VISIT,
        [*(x.ir for x in wholes), *body.captured],
        [typed(x.type, shape) for x in body.results],
        **{"body": body, "shape": shape, "read_only": True} | attrs,
    )
    results = [new_tile(Whole(x, y.weak)) for x, y in zip(op.results, body.results, strict=True)]
    return Tuple(tuple(results)) if body.is_tuple else results[0]


def _from_small(cx: Context, array: Compound) -> Value:
    """A small array that meets a tile."""
    shape, items = array.detail.shape, Tuple(tuple(array_values.elements(cx.state, array)))
    places = index(cx, (len(items.items),), 0)
    flat = mapped(
        cx, lambda i: cx.call_function(operator.getitem, items, *i), [places], places.detail.shape
    )
    return Compound(array_values.TILE, flat.items, array_values.Arrangement.dense(shape))  # type: ignore[attr-defined]


def overwrite(cx: Context, tile: Compound, new: Value) -> None:
    if not array_values.is_plain(cx.state, tile):
        hint = "compute a new tile, with np.where if only a part changes"
        raise CompileError("a tile cannot be changed through a view of it", hint)
    cx.write(array_values.box_of(tile), (whole(cx, new),))


def _combining(
    cx: Context, how: Reduction, started: Value
) -> tuple[list[Whole], Body, list[ir.Value]]:
    """The tiles of totals, how two totals combine, and the neutral one."""
    is_tuple = isinstance(started, Tuple)
    wholes = [whole(cx, x) for x in (started.items if isinstance(started, Tuple) else [started])]

    def total(numbers: Sequence[Value]) -> Value:
        return Tuple(tuple(numbers)) if is_tuple else numbers[0]

    def combined(numbers: list[Value]) -> Value:
        half = len(wholes)
        return cx.call_function(how.combine, total(numbers[:half]), total(numbers[half:]))

    zeros = [Number(ir.Constant(x.type.element, 0), x.weak) for x in wholes]
    neutral = cx.call_function(how.neutral, total(zeros))
    neutrals = neutral.items if isinstance(neutral, Tuple) else (neutral,)
    return wholes, _body(cx, wholes * 2, combined), [number(cx, x).ir for x in neutrals]


def reduced(cx: Context, how: Reduction, tile: Compound, axes: tuple[int, ...]) -> Value:
    shape = tile.detail.shape
    lengths = tuple(n if axis in axes else 1 for axis, n in enumerate(shape))
    places: Value = Const(0)
    if how.needs_places:
        flat = index(cx, (math.prod(lengths),), 0)
        places = Compound(flat.kind, flat.items, array_values.Arrangement.dense(lengths))
    started = mapped(cx, lambda x: cx.call_function(how.start, *x), [tile, places], shape)
    wholes, body, neutral = _combining(cx, how, started)
    kept = tuple(n for axis, n in enumerate(shape) if axis not in axes)
    types = [typed(x.type.element, kept) if kept else x.type.element for x in wholes]
    args = [*(x.ir for x in wholes), *body.captured]
    op = emit(cx, tiles.REDUCE, args, types, body=body, axes=axes, neutral=neutral)
    totals: list[Value] = [
        new_tile(Whole(x, model.weak)) if kept else Number(x, model.weak)
        for x, model in zip(op.results, wholes, strict=True)
    ]

    def finished(numbers: list[Value]) -> Value:
        total = Tuple(tuple(numbers)) if body.is_tuple else numbers[0]
        return cx.call_function(how.finish, total, Const(math.prod(lengths)))

    return mapped(cx, finished, totals, kept) if kept else finished(totals)


def scanned(cx: Context, how: Reduction, tile: Compound, axis: int) -> Value:
    (source,), body, neutral = _combining(cx, how, tile)
    args = [source.ir, *body.captured]
    op = emit(cx, tiles.SCAN, args, [source.type], body=body, axis=axis, neutral=neutral)
    return new_tile(Whole(op.result, source.weak))


def can_multiply(cx: Context, a: Value, b: Value) -> bool:
    """Whether they need no conversion first."""
    left, right = (cx.items(array_values.box_of(x))[0].type.element for x in (a, b))  # type: ignore[arg-type, attr-defined]
    return (left is right and left is not BOOL) or (left in _FP8 and right in _FP8)


def product(cx: Context, a: Value, b: Value, tf32: bool) -> Value:
    left, right = whole(cx, a), whole(cx, b)
    element = left.type.element
    if element is BOOL:
        raise CompileError("`@` cannot take tiles of bools", "convert them with `.astype`")
    sum_type = F32 if element.is_narrow_float else I32 if element is I8 else element
    type = typed(sum_type, (left.type.shape[0], right.type.shape[1]))
    op = emit(cx, tiles.PRODUCT, [left.ir, right.ir], [type], tf32=tf32 and element is F32)
    return new_tile(Whole(op.result, left.weak and right.weak))
