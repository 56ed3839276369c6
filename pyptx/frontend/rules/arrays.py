"""Rules for the memory that a kernel makes, and for accesses of several elements."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from pyptx.abi import types
from pyptx.abi.elements import Element, Struct, alignment
from pyptx.abi.signature import VECTOR_BYTES
from pyptx.abi.types import ir_type
from pyptx.errors import CompileError
from pyptx.frontend.core import failures, flow, promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    Number,
    Tuple,
    Value,
    View,
    constant_choice,
    constant_element,
    constant_int,
    integer,
    is_integer,
    is_none,
    stamp,
)
from pyptx.frontend.semantics import (
    checks,
    coordinates,
    places,
    repetition,
    views,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I64, PTR, U64
from pyptx.lang import internal, memory

MAX_LOCAL_BYTES = 512 << 10
_MAX_ALIGN = 1024
_MAX_WIDTH = 256


def _alignment(align: Value, element: Element) -> int:
    number = constant_int(align, "`align`")
    if not 0 < number <= _MAX_ALIGN or number & number - 1:
        raise CompileError(f"`align` cannot be {number}", f"use a power of two up to {_MAX_ALIGN}")
    return max(number, alignment(element))


def _allocate(
    cx: Context, space: str, limit: int, shape: Value, dtype: Value, align: Value
) -> View:
    element, lengths = constant_element(dtype), views.shape_from(cx, shape)
    size = element.itemsize
    for length in lengths:
        if (n := constant_int(integer(length), f"the shape of px.{space}")) < 0:
            raise CompileError(f"a length cannot be {n}", "use lengths that are not negative")
        size *= n
    if size > limit:
        problem = f"this array needs {size} bytes of {space} memory; the limit is {limit}"
        raise CompileError(problem, "make it smaller, or pass an array as an argument")
    buffer = ir.Buffer(max(size, 1), _alignment(align, element))
    base = cx.b.value(ops.SHARED if space == "shared" else ops.LOCAL, [], PTR, buffer=buffer)
    return replace(views.dense(cx, base, lengths, element, space), born=stamp())


rule(memory.shared)(lambda cx, **given: _allocate(cx, "shared", cx.target.shared_limit, **given))
rule(memory.local)(lambda cx, **given: _allocate(cx, "local", MAX_LOCAL_BYTES, **given))


@rule(internal.block_word)
def _block_word(cx: Context) -> Value:
    buffer = cx.kernel.buffers.setdefault("block word", ir.Buffer(4, 4))
    return views.dense(
        cx, cx.b.value(ops.SHARED, [], PTR, buffer=buffer), [constant(1)], types.u32, "shared"
    )


@rule(internal.grid_words)
def _grid_words(cx: Context) -> Value:
    if "grid" not in cx.function.hidden:
        hint = "use kernel.launch(..., cooperative=True), and call it outside any recursion"
        raise CompileError("px.sync_grid() needs a cooperative launch", hint)
    return views.dense(cx, cx.function.hidden["grid"], [constant(2)], types.u32, "global")


@rule(memory.dynamic_shared)
def _dynamic_shared(cx: Context, dtype: Value, shape: Value, offset: Value, align: Value) -> Value:
    b, element = cx.b, constant_element(dtype)
    start = promotion.to_int(cx, offset, "`offset`")
    is_aligned = b.apply(ops.EQ, b.apply(ops.MOD, start, alignment(element)), 0)
    problem = f"`offset` must be a multiple of {alignment(element)}, and not negative"
    failures.require(
        cx, b.apply(ops.AND, is_aligned, b.apply(ops.LE, 0, start)), problem, "round it up"
    )
    room = b.apply(ops.SUB, coordinates.register(cx, "dynamic_shared_bytes"), start)
    if is_none(shape):
        lengths = [b.apply(ops.FLOORDIV, b.apply(ops.MAX, room, 0), element.itemsize)]
    else:
        lengths = views.shape_from(cx, shape)
        size = b.apply(ops.MUL, views.product(cx, lengths), element.itemsize)
        if (
            isinstance(end := b.apply(ops.ADD, start, size), ir.Constant)
            and not cx.nesting.branches
        ):
            cx.kernel.dynamic_shared_bytes = max(cx.kernel.dynamic_shared_bytes, end.value)
        else:
            parts: list[Value | str] = [
                "px.dynamic_shared needs `shared=` to be at least ",
                integer(end),
            ]
            failures.check(cx, b.apply(ops.LE, size, room), parts)
    base = b.value(ops.DYNAMIC_SHARED, [], PTR, align=_alignment(align, element))
    return views.dense(cx, b.offset(base, start, 1, small=True), lengths, element, "shared")


@rule(memory.address)
def _address(cx: Context, array: Value) -> Value:
    view = replace(views.require_view(cx, array, "px.address"), small=False)
    return Number(cx.b.value(ops.ADDRESS, [views.first_element(cx, view).pointer], U64))


class _Run:
    """`width` elements along the last axis of an array."""

    def __init__(
        self, cx: Context, array: Value, index: Value, width: int, aligned: Value, what: str
    ) -> None:
        if not 0 < width <= _MAX_WIDTH:
            raise CompileError(
                f"{what} cannot move {width} elements", f"move 1 to {_MAX_WIDTH} at a time"
            )
        whole, self._first = views.element_view(cx, array, index, what, is_used=False)
        self._whole, self._index = whole, index
        if not whole.shape:
            raise CompileError(f"{what} needs an array with at least one axis", "use `array[()]`")
        self._cx, self._stride, self._width = cx, whole.strides[-1], width
        self._is_vector = views.has_adjacent_items(whole) and not isinstance(whole.element, Struct)
        self._promised = constant_choice(aligned, "`aligned`", (False, True))

    def _check(self, i: int) -> None:
        """Only what is accessed must be in bounds: `count` may leave all of a run out."""
        cx, whole = self._cx, self._whole
        if cx.options.check:
            views.select(cx, whole, self._index)
            parts = self._index.items if isinstance(self._index, Tuple) else (self._index,)
            first = views.position(
                cx, next(filter(is_integer, parts[::-1]), parts[-1]), whole.shape[-1], is_used=False
            )
            last, where = cx.b.apply(ops.ADD, first, i), (whole, len(whole.shape) - 1)
            checks.index(cx, integer(last), last, whole.shape[-1], False, where)

    def place(self, i: int) -> places.Place:
        self._check(i)
        return views.first_element(
            self._cx, views.advanced(self._cx, self._first, constant(i), self._stride)
        )

    def _vector(self) -> places.Place:
        self._check(self._width - 1)
        place = views.first_element(self._cx, self._first)
        if self._promised:
            place.align = places.align_at(VECTOR_BYTES, self._width * place.element.itemsize)
            if self._cx.options.check:
                checks.alignment(self._cx, place.pointer, place.align, "vector access")
        return place

    def load(self) -> Value:
        if self._is_vector:
            return Tuple(tuple(places.load_run(self._cx, self._vector(), self._width)))
        return Tuple(tuple(places.load(self._cx, self.place(i)) for i in range(self._width)))

    def store(self, values: list[Value]) -> None:
        if self._is_vector:
            places.store_run(self._cx, self._vector(), values)
            return
        for i, value in enumerate(values):
            self.store_one(i, value)

    def store_one(self, i: int, value: Value) -> None:
        places.store(self._cx, self.place(i), value)


@rule(memory.load)
def _load(
    cx: Context, array: Value, index: Value, width: Value, count: Value, fill: Value, aligned: Value
) -> Value:
    size = constant_int(width, "`width`")
    run = _Run(cx, array, index, size, aligned, "px.load")
    if is_none(count):
        return run.load()
    limit, element = (
        promotion.to_int(cx, count, "`count`"),
        views.require_view(cx, array, "").element,
    )
    padding = fill if isinstance(element, Struct) else promotion.convert(cx, fill, element)

    def item(i: int) -> Value:
        return flow.branch(
            cx, cx.b.apply(ops.LT, i, limit), lambda: places.load(cx, run.place(i)), lambda: padding
        )

    return flow.branch(
        cx,
        cx.b.apply(ops.LE, size, limit),
        run.load,
        lambda: Tuple((*map(item, range(size - 1)), padding)),
    )


@rule(memory.store)
def _store(
    cx: Context, array: Value, index: Value, values: Value, count: Value, aligned: Value
) -> None:
    items = repetition.all_items(cx, values)
    run = _Run(cx, array, index, len(items), aligned, "px.store")
    limit = constant(len(items)) if is_none(count) else promotion.to_int(cx, count, "`count`")

    def tail() -> None:
        for i, item in enumerate(items[:-1]):
            flow.when(cx, cx.b.apply(ops.LT, i, limit), partial(run.store_one, i, item))

    flow.branch(cx, cx.b.apply(ops.LE, len(items), limit), lambda: run.store(items), tail)


@rule(internal.array_at)
def _array_at(cx: Context, address: Value, shape: Value, dtype: Value) -> Value:
    base = cx.b.value(ops.POINTER, [promotion.to_ir(cx, address, U64)], PTR)
    return views.dense(cx, base, views.shape_from(cx, shape), constant_element(dtype), "generic")


@rule(internal.array_beside)
def _array_beside(
    cx: Context, anchor: View, address: Value, align: Any, shape: Tuple, steps: Any, dtype: Value
) -> Value:
    b = cx.b
    origin = b.convert(b.value(ops.ADDRESS, [anchor.base], U64, read_only=True), I64)
    distance = b.apply(ops.SUB, promotion.to_int(cx, address, "an address"), origin)
    base = b.offset(anchor.base, b.apply(ops.FLOORDIV, distance, align.value), align.value, False)
    lengths = [b.apply(ops.MAX, promotion.to_int(cx, x, "a length"), 0) for x in shape.items]
    view = replace(
        views.dense(cx, base, lengths, constant_element(dtype), anchor.space), small=False
    )
    if is_none(steps):
        return view
    strides = tuple(promotion.to_int(cx, x, "a step") for x in steps.items)
    return replace(view, strides=strides, contiguous=False)


@rule(internal.call_c)
def _call_c(cx: Context, address: Value, returns: Any, args: Tuple) -> Value | None:
    operands = [promotion.to_ir(cx, x, promotion.kind_of(x).type) for x in (address, *args.items)]
    op = cx.b.emit(ops.CALL_ADDRESS, operands, [] if is_none(returns) else [ir_type(returns.value)])
    return Number(op.result) if op.results else None
