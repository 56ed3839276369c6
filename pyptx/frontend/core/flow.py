"""Builds structured control flow: branches, blocks that can be left early, and loops."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NoReturn

from pyptx.errors import CompileError
from pyptx.frontend.core import loop_heads
from pyptx.frontend.core.aggregates import reachable, shape_of
from pyptx.frontend.core.context import Context, Unreachable
from pyptx.frontend.core.merging import Merger
from pyptx.frontend.core.state import Edge, Label, LoopSite, State
from pyptx.frontend.core.values import NONE, UNSET, Box, Value, View
from pyptx.ir import nodes as ir
from pyptx.ir import ops

Live = Collection[str] | None  # the variables that matter afterwards; None for all
Body = Callable[[], Value | None]
_MAX_LOOP_PASSES = 24
_PASS_COST = 50  # in expansions, so that passes that multiply in a nest meet the limit


def leave(cx: Context, label: Label, value: Value | None = None) -> NoReturn:
    label.edges.append(Edge(cx.b.region, cx.state, value or NONE))
    raise Unreachable


def dead_end(cx: Context) -> NoReturn:
    cx.b.emit(ops.UNREACHABLE)
    raise Unreachable


def _fill(cx: Context, region: ir.Region, label: Label, body: Body) -> None:
    """Emit `body` into `region`. If it runs to its end, it leaves to `label`."""
    cx.b.region = region
    cx.function.labels.append(label)
    with suppress(Unreachable):
        leave(cx, label, body())
    cx.function.labels.pop()


def _join(cx: Context, op: ir.Op, label: Label, outer: ir.Region, live: Live) -> Value:
    """Close `op`, which ends `outer`, and go on after it."""
    cx.b.region, edges = outer, label.edges
    if not edges:
        dead_end(cx)
    value, cx.state, phis = edges[0].value, edges[0].state, []
    if len(edges) > 1:
        merger = Merger(cx, edges, label.born)
        value = merger.merge([edge.value for edge in edges])
        cx.state, phis = merger.state(live, value), merger.phis
    op.results = [result for result, _ in phis]
    for i, edge in enumerate(edges):
        edge.region.ops.append(ir.Op(ops.EXIT, [args[i] for _, args in phis], (), {"target": op}))
    cx.b.region = outer
    return value


def branch(
    cx: Context, condition: ir.Value, then: Body, otherwise: Body, live: Live = None
) -> Value:
    if isinstance(condition, ir.Constant):
        return (then() if condition.value else otherwise()) or NONE
    outer, state, label, span = cx.b.region, cx.state, Label(), cx.b.span
    op = cx.b.emit(ops.IF, [condition])
    op.regions = ir.Region(), ir.Region()
    cx.nesting.branches += 1
    cx.state = state.copy()
    _fill(cx, op.regions[0], label, then)
    cx.state, cx.b.span = state, span
    _fill(cx, op.regions[1], label, otherwise)
    cx.nesting.branches -= 1
    cx.b.span = span
    return _join(cx, op, label, outer, live)


def when(cx: Context, condition: ir.Value, then: Body) -> None:
    branch(cx, condition, then, lambda: None)


def block(cx: Context, label: Label, body: Body, live: Live = None) -> Value:
    """Run `body`, which may `leave` to `label` from any depth."""
    outer, region = cx.b.region, ir.Region()
    _fill(cx, region, label, body)
    if len(label.edges) == 1 and label.edges[0].region is region:
        outer.ops += region.ops
        cx.b.region, cx.state = outer, label.edges[0].state
        return label.edges[0].value
    op = ir.Op(ops.BLOCK, span=cx.b.span)
    op.regions = (region,)
    outer.ops.append(op)
    return _join(cx, op, label, outer, live)


def loop(
    cx: Context,
    body: Callable[[Label, Value], Value | None],
    carried: Value,
    site: LoopSite,
) -> ir.Op:
    """Repeat `body` until it leaves to an outer label. The loop itself has no way out.

    `body` gets the loop's label and the carried value, and passes the next one on. It is compiled
    again until the types at the top of the loop stop changing.
    """
    outer, entry = cx.b.region, Edge(cx.b.region, cx.state, carried)
    born, live, guess = Label().born, site.live, loop_heads.Guess(cx, site, entry)
    merger, head = guess.first_head(born)
    marks = [(label, len(label.edges)) for label in cx.function.labels]
    counts = len(cx.function.unset_reads), len(cx.function.halts)
    cx.nesting.branches += 1
    cx.function.loop_depth += 1
    for attempt in range(_MAX_LOOP_PASSES):
        cx.budget.spend(_PASS_COST if attempt else 0)
        region, again = ir.Region([phi for phi, _ in merger.phis]), Label()
        way_in = 1 if len(merger.edges) > 1 else 0  # after the head, if there is one yet
        initial = [args[way_in] for _, args in merger.phis]
        cx.state = head.state.copy()
        _fill(cx, region, again, lambda: body(again, head.value))  # noqa: B023
        merger = Merger(cx, [head, entry, *again.edges], born)
        value = merger.merge([edge.value for edge in merger.edges])
        previous, head = head, Edge(ir.Region(), merger.state(live, value, ghosts=1), value)
        if _is_settled(merger, previous, head, region.params):
            break
        for label, count in marks:
            del label.edges[count:]
        del cx.function.unset_reads[counts[0] :], cx.function.halts[counts[1] :]
    else:
        hint = "give each variable one type before the loop"
        raise CompileError("the types of this loop's variables keep changing", hint)
    cx.nesting.branches -= 1
    cx.function.loop_depth -= 1
    if cx.function.unset_reads and not cx.function.loop_depth:
        raise cx.function.unset_reads[0]
    _refuse_carried_memory(head, born)
    if attempt > 0 and cx.function.loop_depth:
        guess.remember(head)
    op = ir.Op(ops.LOOP, initial, span=cx.b.span)
    op.regions = (region,)
    incoming = {args[0]: args[2:] for _, args in merger.phis}
    for i, edge in enumerate(again.edges):
        args = [incoming[param][i] if param in incoming else param for param in region.params]
        edge.region.ops.append(ir.Op(ops.REPEAT, args, (), {"target": op}))
    outer.ops.append(op)
    cx.b.region = outer
    return op


def _is_settled(merger: Merger, old: Edge, new: Edge, params: list[ir.Value]) -> bool:
    """Whether merging the back edges into the old head gave the old head again."""
    reused = [args[0] for _, args in merger.phis]
    if len(set(reused)) != len(reused) or not set(params).issuperset(reused):
        return False
    ghosts = [sources[0] for sources in merger.groups]
    if len(set(ghosts)) != len(ghosts) or any(s[0] is s[1] for s in merger.groups):
        return False
    pairs: list[tuple[Value, Value]] = [
        (box, box) for box in new.state.heap if box.born < merger.born
    ]
    pairs += [(sources[0], box) for sources, box in merger.groups.items()]
    pairs += [(old.state.variables.get(name, UNSET), v) for name, v in new.state.variables.items()]
    return all(
        _summary(old.state, a) == _summary(new.state, b)
        for a, b in [(old.value, new.value), *pairs]
        if a is not b or isinstance(a, Box)
    )


def _summary(state: State, value: Value) -> Any:
    return shape_of(state, value), isinstance(value, Box) and state.read(value).lock


def _refuse_carried_memory(head: Edge, born: int) -> None:
    """Each iteration reuses the same memory, where Python would make a new array."""
    for value in reachable(head.state, [*head.state.variables.values(), *head.state.heap]):
        if isinstance(value, View) and value.born > born:
            raise CompileError(
                "an array made inside this loop is kept beyond its iteration",
                "call px.local or px.shared before the loop",
            )
