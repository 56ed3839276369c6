"""Generator functions. The function is inlined, and each `yield` in it runs the loop's body."""

from __future__ import annotations

from collections.abc import Callable

from pyptx.frontend.core.context import Context
from pyptx.frontend.core.state import Consumer, LoopSite, State
from pyptx.frontend.core.values import UNSET, Box, Cell, Closure, Contents, Iterator, Value
from pyptx.frontend.semantics import checks, inlining, iterators


def make(callee: Closure, bound: dict[str, Value]) -> Value:
    """What calling a generator function gives. Nothing of it runs yet."""
    return iterators.new_iterator("generator", callee, *bound.values(), detail=tuple(bound))


def run(cx: Context, generator: Iterator, visit: Callable[[Value], None], site: LoopSite) -> None:
    callee, *args = iterators.use_up(cx, generator)
    assert isinstance(callee, Closure)
    assigned = sorted(name for name in site.assigned if cx.frame.keeps(name, site.live))
    names = (*assigned, *(name + checks.SET for name in assigned))
    fixed = {
        name: value
        for name, value in cx.state.variables.items()
        if name.rstrip(checks.SET) not in site.assigned
    }
    consumer = Consumer(visit, site, len(cx.frames), fixed, Box(Cell, names, Contents(())))
    _put_away(cx, consumer)
    consumer.changing.initial = cx.state.read(consumer.changing)
    inlining.expand(cx, callee, dict(zip(generator.detail, args, strict=True)), consumer=consumer)
    _take_out(cx, consumer)


def _put_away(cx: Context, consumer: Consumer) -> None:
    box = consumer.changing
    cx.state.heap[box] = Contents(tuple(cx.state.variables.get(x, UNSET) for x in box.names))


def _take_out(cx: Context, consumer: Consumer) -> None:
    box = consumer.changing
    pairs = zip(box.names, cx.state.heap.pop(box, box.initial).items, strict=True)
    changing = {name: value for name, value in pairs if value is not UNSET}
    cx.state = State(consumer.fixed | changing, cx.state.heap)


def hand_over(cx: Context, item: Value) -> None:
    """Run the body of the consuming loop, in its own frame."""
    consumer, variables, span = cx.frame.consumer, cx.state.variables, cx.b.span
    assert consumer is not None
    suspended = cx.frames[consumer.depth :]
    own = [*variables.values(), *cx.frame.cells.values(), *cx.frame.held]
    del cx.frames[consumer.depth :]
    try:
        _take_out(cx, consumer)
        with cx.holding(*own):
            consumer.visit(item)
        _put_away(cx, consumer)
    finally:
        cx.frames += suspended
    cx.state, cx.b.span = State(variables, cx.state.heap), span
