"""`for` and `while`."""

from __future__ import annotations

import ast
from collections.abc import Callable

from pyptx.errors import CompileError
from pyptx.frontend import expressions, flow, generators, iteration, merging, names, statements
from pyptx.frontend.context import Context, Label, LoopSite
from pyptx.frontend.scope import mentioned_names
from pyptx.frontend.values import NONE, Number, Value, constant_int, is_a, is_none
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant

Visit = Callable[[Value], None]

_MAX_SHORT_LOOP = 64  # iterations; such a loop is unrolled if it needs that, or for a px.local
_MAX_SHORT_NEST = 4096  # iterations in all, of loops that are unrolled because they need it
_MAX_REGISTER_LOOP_OPS = 40_000


def _site_of(cx: Context, node: ast.For | ast.While) -> LoopSite:
    scope = cx.frame.code.scope
    return LoopSite(node, mentioned_names(node), scope.assigned_in[node], scope.live_at_head[node])


def run_for(cx: Context, node: ast.For) -> None:
    done, span = Label(), cx.b.span

    def visit(item: Value) -> None:
        statements.assign(cx, node.target, item, _bind_target)
        _run_body(cx, node, done)
        cx.b.span = span

    def whole() -> None:
        repeat(cx, iterable, visit, _site_of(cx, node))
        statements.run(cx, node.orelse)

    iterable = expressions.evaluate(cx, node.iter)
    flow.block(cx, done, whole, cx.frame.code.scope.live_after[node])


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
        _loop(cx, step, NONE, _site_of(cx, node), None)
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
        if generator := iteration.as_generator(iterable):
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
    return count <= _MAX_SHORT_LOOP and count * cx.unroll_factor <= _MAX_SHORT_NEST


def _rolled_if_possible(
    cx: Context, node: ast.AST, rolled: Callable[[], None], unrolled: Callable[[], None]
) -> None:
    """A short loop whose body needs a constant counter, to index a list for one, is unrolled."""
    if node in cx.decisions.unrolled_loops:
        unrolled()
        return
    go_back, depth = cx.checkpoint(), len(cx.short_loops)
    cx.short_loops.append(node)
    try:
        rolled()
        return
    except CompileError as error:
        first_error = error
    finally:
        del cx.short_loops[depth:]
    go_back()
    cx.decisions.unrolled_loops.add(node)
    try:
        unrolled()
    except CompileError as error:
        is_the_same_fault = error._span == first_error._span
        raise (first_error if is_the_same_fault else error) from None


def may_unlock(cx: Context, error: CompileError) -> bool:
    """If an object was locked by a short loop's counter, decide to unroll that loop next time."""
    untried = cx.freezing_loops - cx.decisions.unrolled_loops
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
    accesses = cx.local_accesses
    known = items.length.value if isinstance(items.length, ir.Constant) else None

    def unroll(op: ir.Op) -> None:
        op.attrs["unroll"], op.attrs["copies"], op.attrs["turns"] = by, by, known
        is_short = known is not None and known <= _MAX_SHORT_LOOP
        if not by and is_short and cx.local_accesses > accesses:
            if _size(op.regions[0]) * (known or 0) <= _MAX_REGISTER_LOOP_OPS:
                op.attrs["unroll"], op.attrs["copies"] = "full", known

    if is_a(iterable, "range"):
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

    _loop(cx, step, Number(start, weak=True), site, unroll)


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
