"""`for` and `while`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from pyptx.frontend import expressions, flow, iteration, names, statements
from pyptx.frontend.context import Context, Label
from pyptx.frontend.values import NONE, Compound, Const, Number, Value
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant

Visit = Callable[[Value], None]
_MAX_REGISTER_LOOP = 64  # a loop this short is unrolled if that keeps a px.local in registers
_MAX_REGISTER_LOOP_OPS = 40_000


@contextmanager
def _holding(cx: Context, value: Value) -> Iterator[None]:
    held = cx.frame.held
    held.append(value)
    try:
        yield
    finally:
        held.pop()


def run_for(cx: Context, node: ast.For) -> None:
    scope, done = cx.frame.code.scope, Label()
    head, span = scope.live_at_head[node], cx.b.span

    def visit(item: Value) -> None:
        statements.assign(cx, node.target, item, _bind_target)
        _run_body(cx, node, done)
        cx.b.span = span

    def whole() -> None:
        repeat(cx, iterable, visit, head, scope.assigned_in[node])
        statements.run(cx, node.orelse)

    iterable = expressions.evaluate(cx, node.iter)
    flow.block(cx, done, whole, scope.live_after[node])


def _bind_target(cx: Context, name: str, value: Value) -> None:
    cx.frame.numeric.pop(name, None)
    names.bind(cx, name, value)


def run_while(cx: Context, node: ast.While) -> None:
    scope, done = cx.frame.code.scope, Label()

    def step(finished: Label, _: Value) -> None:
        test = expressions.condition(cx, node.test)
        flow.when(cx, cx.b.negate(test), lambda: flow.leave(cx, finished))
        _run_body(cx, node, done)

    def whole() -> None:
        _loop(cx, step, NONE, scope.live_at_head[node], scope.assigned_in[node], None)
        statements.run(cx, node.orelse)

    flow.block(cx, done, whole, scope.live_after[node])


def _run_body(cx: Context, node: ast.For | ast.While, done: Label) -> None:
    frame, following = cx.frame, Label()
    frame.loops.append((done, following))
    try:
        flow.block(
            cx,
            following,
            lambda: statements.run(cx, node.body),
            frame.code.scope.live_at_head[node],
        )
    finally:
        frame.loops.pop()


def _loop(
    cx: Context,
    step: Callable[[Label, Value], Value | None],
    carried: Value,
    live: flow.Live,
    assigned: Collection[str],
    unroll: Callable[[ir.Op], None] | None,
) -> None:
    """Repeat `step` until it leaves to the label that it is given."""
    finished = Label()

    def body() -> None:
        op = flow.loop(cx, lambda _, value: step(finished, value), carried, live, assigned)
        if unroll:
            unroll(op)
        flow.dead_end(cx)

    flow.block(cx, finished, body)


def repeat(
    cx: Context,
    iterable: Value,
    visit: Visit,
    live: flow.Live = None,
    assigned: Collection[str] = (),
    unroll_up_to: int = 0,
) -> None:
    """Call `visit` for each item: once for each if they are static, or else inside a loop."""
    by = None
    if isinstance(iterable, Compound) and iterable.kind == "unroll":
        if isinstance(count := iterable.items[1], Const) and count.value:
            iterable, by, unroll_up_to = iterable.items[0], count.value, 0
    with _holding(cx, iterable):
        items = iteration.items_of(cx, iterable)
        known = items.length.value if isinstance(items.length, ir.Constant) else None
        if known is not None and (known <= unroll_up_to or items.unrolled is not None):
            items = items._replace(unrolled=known)
        if items.unrolled is not None:
            _unrolled(cx, items, items.unrolled, visit, live)
            return
        accesses = cx.local_accesses

        def unroll(op: ir.Op) -> None:
            op.attrs["unroll"], op.attrs["copies"] = by, by
            is_short = known is not None and known <= _MAX_REGISTER_LOOP
            if not by and is_short and cx.local_accesses > accesses:
                if _size(op.regions[0]) * (known or 0) <= _MAX_REGISTER_LOOP_OPS:
                    op.attrs["unroll"], op.attrs["copies"] = "full", known

        if isinstance(iterable, Compound) and iterable.kind == "range":
            start, stop, stride = iteration.range_bounds(cx, iterable.items)
            items = items._replace(get=lambda i: Number(i, weak=True))
        else:
            start, stop, stride = constant(0), items.length, constant(1)

        def step(finished: Label, counter: Value) -> Value:
            assert isinstance(counter, Number)
            is_over = cx.b.negate(_in_range(cx, counter.ir, stop, stride))
            flow.when(cx, is_over, lambda: flow.leave(cx, finished))
            visit(items.get(counter.ir))
            cannot_overflow = ir.is_constant(stride, 1) or ir.is_constant(stride, -1)
            add = ops.ADD if cannot_overflow else ops.ADD_SATURATING
            return Number(cx.b.apply(add, counter.ir, stride), weak=True)

        _loop(cx, step, Number(start, weak=True), live, assigned, unroll)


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
    finished, factor = Label(), cx.unroll_factor

    def body() -> None:
        for i in range(count):
            cx.count_expansion()
            flow.when(cx, cx.b.apply(ops.LE, items.length, i), lambda: flow.leave(cx, finished))
            visit(items.get(constant(i)))

    cx.unroll_factor *= count
    try:
        flow.block(cx, finished, body, live)
    finally:
        cx.unroll_factor = factor
