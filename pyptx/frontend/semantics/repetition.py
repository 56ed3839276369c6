"""Going through an iterable: unrolled, or as a loop."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyptx.errors import CompileError, have_same_place
from pyptx.frontend.core import extents, failures, flow, merging, values
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.state import Label, LoopSite
from pyptx.frontend.core.values import (
    UNSET,
    Conflict,
    Const,
    Iterator,
    Number,
    Value,
    View,
    constant_int,
    is_a,
    is_none,
)
from pyptx.frontend.semantics import generators, iteration, iterators, operators, structs, views
from pyptx.frontend.semantics.iteration import check_unroll, items_of, source_of, static_length
from pyptx.frontend.semantics.iterators import as_generator, note_named
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant

Visit = Callable[[Value], None]
_MAX_SHORT_LOOP = 64  # iterations; such a loop is unrolled if it needs that, or for a px.local
_MAX_SHORT_NEST = 4096  # iterations in all, of loops that are unrolled because they need it
_MAX_REGISTER_LOOP_OPS = 40_000


def until_finished(
    cx: Context,
    step: Callable[[Label, Value], Value | None],
    carried: Value,
    site: LoopSite,
    unroll: Callable[[ir.Op], None] | None,
) -> None:
    """Repeat `step` until it leaves to the label that it is given."""
    finished = Label()

    def body() -> None:
        op = flow.loop(cx, lambda _, value: step(finished, value), carried, site)
        if unroll:
            unroll(op)
        flow.dead_end(cx)

    flow.block(cx, finished, body)


def repeat(
    cx: Context,
    iterable: Value,
    visit: Visit,
    site: LoopSite = LoopSite(),
    unroll_up_to: int | None = 0,
) -> None:
    """Call `visit` for each item: once for each if they are static, or else inside a loop.

    An `unroll_up_to` of None means that it must be unrolled.
    """
    by = None
    if is_a(iterable, "unroll") and not is_none(count := iterable.items[1]):
        iterable, by, unroll_up_to = iterable.items[0], constant_int(count, "`by`"), 0
    iterable = iteration.source_of(cx, iterable)
    with cx.holding(iterable):
        if generator := iterators.as_generator(iterable):
            generators.run(cx, generator, visit, site)
            return
        items = iteration.items_of(cx, iterable)
        known = items.length.value if isinstance(items.length, ir.Constant) else None
        if unroll_up_to is None:
            items = items._replace(unrolled=iteration.static_length(items))
        elif known is not None and (known <= unroll_up_to or items.unrolled is not None):
            items = items._replace(unrolled=known)

        def rolled() -> None:
            _rolled(cx, iterable, items, visit, site, by)

        if items.unrolled is not None:
            _unrolled(cx, items, items.unrolled, visit, site.live)
        elif site.node and not by and known is not None and _is_short(cx, known):
            _rolled_if_possible(
                cx, site.node, rolled, lambda: _unrolled(cx, items, known, visit, site.live)
            )
        else:
            rolled()
        items.finish()


def _is_short(cx: Context, count: int) -> bool:
    return count <= _MAX_SHORT_LOOP and count * cx.nesting.copies <= _MAX_SHORT_NEST


def _rolled_if_possible(
    cx: Context, node: ast.AST, rolled: Callable[[], None], unrolled: Callable[[], None]
) -> None:
    """A short loop whose body needs a constant counter, to index a list for one, is unrolled."""
    if node in cx.decisions.unrolled_loops:
        unrolled()
        return
    go_back, depth = cx.checkpoint(), len(cx.nesting.short_loops)
    cx.nesting.short_loops.append(node)
    try:
        rolled()
        return
    except CompileError as error:
        first_error = error
    finally:
        del cx.nesting.short_loops[depth:]
    go_back()
    cx.decisions.unrolled_loops.add(node)
    try:
        unrolled()
    except CompileError as error:
        raise (first_error if have_same_place(error, first_error) else error) from None


def may_unlock(cx: Context, error: CompileError) -> bool:
    """If an object was locked by a short loop's counter, decide to unroll that loop next time."""
    untried = cx.loops.freezing - cx.decisions.unrolled_loops
    if not untried or not merging.ALIASED.startswith(error.message):
        return False
    cx.decisions.unrolled_loops |= untried
    return True


def _rolled(
    cx: Context,
    iterable: Value,
    items: iteration.Items,
    visit: Visit,
    site: LoopSite,
    by: int | None,
) -> None:
    accesses = cx.loops.local_accesses
    known = items.length.value if isinstance(items.length, ir.Constant) else None

    def unroll(op: ir.Op) -> None:
        op.attrs["unroll"], op.attrs["copies"], op.attrs["turns"] = by, by, known
        is_short = known is not None and known <= _MAX_SHORT_LOOP
        if not by and is_short and cx.loops.local_accesses > accesses:
            is_small = _size(op.regions[0]) * (known or 0) <= _MAX_REGISTER_LOOP_OPS
            if is_small and not _has_own_stack(op.regions[0]):
                op.attrs["unroll"], op.attrs["copies"] = "full", known

    if is_a(iterable, "range"):
        start, stop, stride = iteration.range_bounds(cx, iterable.items)
        items = items._replace(get=lambda i: Number(i, weak=True))
    else:
        start, stop, stride = constant(0), items.length, constant(1)

    def step(finished: Label, counter: Value) -> Value:
        assert isinstance(counter, Number)
        cx.loops.ranges[counter.ir] = stop, stride
        is_over = cx.b.negate(_in_range(cx, counter.ir, stop, stride))
        flow.when(cx, is_over, lambda: flow.leave(cx, finished))
        visit(items.get(counter.ir))
        cannot_overflow = ir.is_constant(stride, 1) or ir.is_constant(stride, -1)
        add = ops.ADD if cannot_overflow else ops.ADD_SATURATING
        return Number(cx.b.apply(add, counter.ir, stride), weak=True)

    until_finished(cx, step, Number(start, weak=True), site, unroll)


def _has_own_stack(region: ir.Region) -> bool:
    """As a search of a tree has. No unrolling would get that array into registers."""
    inside = list(region.walk())
    is_open_ended = any(op.spec is ops.LOOP and "turns" not in op.attrs for op in inside)
    return is_open_ended and any(op.spec is ops.LOCAL for op in inside)


def _size(region: ir.Region) -> int:
    """The number of ops, once inner loops are unrolled."""
    inner = (sum(map(_size, op.regions)) * (op.attrs.get("copies") or 1) for op in region.ops)
    return len(region.ops) + sum(inner)


def _in_range(cx: Context, counter: ir.Value, stop: ir.Value, stride: ir.Value) -> ir.Value:
    b = cx.b
    rising = b.apply(ops.AND, b.apply(ops.LT, 0, stride), b.apply(ops.LT, counter, stop))
    falling = b.apply(ops.AND, b.apply(ops.LT, stride, 0), b.apply(ops.LT, stop, counter))
    return b.apply(ops.OR, rising, falling)


def _unrolled(
    cx: Context, items: iteration.Items, count: int, visit: Visit, live: flow.Live
) -> None:
    iteration.check_unroll(cx, count)
    finished, factor = Label(), cx.nesting.copies

    def body() -> None:
        for i in range(count):
            cx.budget.spend()
            flow.when(cx, cx.b.apply(ops.LE, items.length, i), lambda: flow.leave(cx, finished))
            visit(items.get(constant(i)))

    cx.nesting.copies *= count
    try:
        flow.block(cx, finished, body, live)
    finally:
        cx.nesting.copies = factor


def all_items(cx: Context, value: Value) -> list[Value]:
    value = source_of(cx, value)
    if isinstance(value, View) and value.shape:
        first_axis = replace(value, shape=value.shape[:1], strides=value.strides[:1])
        value = views.with_shape(cx, value, extents.static_shape(cx, first_axis))
    if as_generator(value):
        found = gather(cx, lambda visit: repeat(cx, value, visit))
    else:
        items = items_of(cx, value)
        check_unroll(cx, count := static_length(items))
        found = [items.get(constant(i)) for i in range(count)]
        items.finish()
    for item in found:
        if isinstance(item, Iterator):  # as in `zip(*[iter(x)] * 2)`
            note_named(cx, item)
    return found


def gather(cx: Context, walk: Callable[[Visit], None]) -> list[Value]:
    """What `walk` visits. In a list, it is refused unless every path visits as many items."""
    found = structs.new_list(())
    with cx.holding(found):
        walk(lambda item: cx.write(found, (*cx.items(found), item)))
    return list(cx.state.heap.pop(found, found.initial).items)


def extreme(
    cx: Context, function: Any, walk: Callable[[Visit], None], default: Value | None = None
) -> Value:
    """`min` or `max` of the items that `walk` visits, of which there may be none."""
    best, has_any = values.new_cell(), values.new_cell(Const(False))

    def visit(item: Value) -> None:
        if (old := cx.items(best)[0]) is not UNSET:
            is_later, new = operators.truth(cx, cx.items(has_any)[0]), item
            item = flow.branch(
                cx, is_later, lambda: cx.call_function(function, old, new), lambda: new
            )
        cx.write(best, (item,))
        cx.write(has_any, (Const(True),))

    with cx.holding(best, has_any):
        walk(visit)
    result, found = (cx.state.heap.pop(cell, cell.initial).items[0] for cell in (best, has_any))
    if isinstance(result, Conflict):
        raise CompileError(result.message, result.hint)
    if default is not None:
        return flow.branch(cx, operators.truth(cx, found), lambda: result, lambda: default)
    failures.require(
        cx,
        operators.truth(cx, found),
        f"{function.__name__}() of an empty sequence",
        "pass `default=`",
    )
    return result
