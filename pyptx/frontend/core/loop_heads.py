"""The first guess at what a loop's variables hold at its head.

A wrong guess costs a second pass over the body, and in a nest those would multiply. So a loop that
comes up again in the same situation starts from the head that it settled on before.
"""

from __future__ import annotations

from collections.abc import Hashable

from pyptx.frontend.core.aggregates import leaves, reachable, rebuild, shape_of
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.merging import Merger
from pyptx.frontend.core.state import Edge, LoopSite, SettledHead, Situation, State
from pyptx.frontend.core.values import UNSET, Box, Tuple, Value, View, is_numeric
from pyptx.ir import nodes as ir


class Guess:
    def __init__(self, cx: Context, site: LoopSite, entry: Edge) -> None:
        self._cx, self._site, self._entry = cx, site, entry
        self._numeric = self._numeric_flags()

    def first_head(self, born: int) -> tuple[Merger, Edge]:
        """The head, and the merger that made it from the loop's entry."""
        known = self._cx.loops.settled_heads.get(self._site.node) if self._site.node else None
        if known and (earlier := known.get((now := self._situation()).key)):
            self._cx.frame.numeric |= earlier.numeric
            merger = Merger(self._cx, [self._carry_over(earlier, now), self._entry], born)
            value = merger.merge([edge.value for edge in merger.edges])
            return merger, Edge(ir.Region(), merger.state(self._site.live, value, ghosts=1), value)
        return self._assigned_numbers_vary(born)

    def remember(self, head: Edge) -> None:
        if self._site.node:
            situation = self._situation()
            settled = SettledHead(situation, self._entry, head, self._numeric_flags())
            self._cx.loops.settled_heads.setdefault(self._site.node, {})[situation.key] = settled

    def _numeric_flags(self) -> dict[str, bool]:
        numeric = self._cx.frame.numeric
        return {name: numeric[name] for name in self._site.assigned if name in numeric}

    def _assigned_numbers_vary(self, born: int) -> tuple[Merger, Edge]:
        entry, site = self._entry, self._site
        merger = Merger(self._cx, [entry], born)
        merger.force = True
        variables = {}
        for name, value in entry.state.variables.items():
            if self._cx.frame.keeps(name, site.live):
                varies = name in site.assigned and _is_numbers(value)
                variables[name] = merger.variable([value]) if varies else value
        value = merger.merge([entry.value]) if _is_numbers(entry.value) else entry.value
        return merger, Edge(ir.Region(), State(variables, entry.state.heap.copy()), value)

    def _situation(self) -> Situation:
        frame, site, state = self._cx.frame, self._site, self._entry.state
        roots, places, variables = [self._entry.value], list[Hashable](), state.variables
        while True:  # in a generator, the loop also runs the body of the loop that consumes it
            cells = frame.cells | frame.overlay
            roots += [cells.get(x) or variables.get(x, UNSET) for x in sorted(site.mentioned)]
            roots += frame.held
            places += [frame.code.function, site.node or frame.call_span]
            if (consumer := frame.consumer) is None:
                break
            roots.append(consumer.changing)
            frame, site, variables = (
                self._cx.frames[consumer.depth - 1],
                consumer.site,
                consumer.fixed,
            )
        whole = Tuple(tuple(roots))
        values = leaves(state, whole)
        boxes = [x for x in reachable(state, [whole]) if isinstance(x, Box)]
        key = (
            tuple(places),
            frozenset(self._numeric.items()),
            shape_of(state, whole),
            _sharing([x for x in values if not isinstance(x, ir.Constant)]),
            tuple(repr(x.value) if isinstance(x, ir.Constant) else None for x in values),
            _sharing(boxes),
            tuple(state.read(box).lock for box in boxes),
        )
        return Situation(key, values, boxes)

    def _carry_over(self, earlier: SettledHead, now: Situation) -> Edge:
        """The earlier head in terms of today's values, as an edge that is never taken."""
        before, after = earlier.entry.state, earlier.head.state
        new_leaves = dict(zip(earlier.situation.leaves, now.leaves, strict=True))
        new_boxes = dict(zip(earlier.situation.boxes, now.boxes, strict=True))

        def carried(value: Value) -> Value:
            return rebuild(after, value, lambda x: new_leaves.get(x, x), stand_ins=new_boxes)

        def can_be_carried(value: Value) -> bool:
            """An array that the kernel made knows when that was, which is now out of date."""
            return not any(isinstance(x, View) and x.born >= 0 for x in reachable(after, [value]))

        state = self._entry.state.copy()
        for name, value in after.variables.items():
            is_changed = name.rstrip(
                "?"
            ) in self._site.assigned and value is not before.variables.get(name)
            if is_changed and can_be_carried(value):
                state.variables[name] = carried(value)
        for box in earlier.situation.boxes:
            contents = after.read(box)
            if contents is not before.read(box) and can_be_carried(box):
                items = tuple(map(carried, contents.items))
                state.heap[new_boxes[box]] = contents._replace(items=items)
        return Edge(ir.Region(), state, carried(earlier.head.value))


def _sharing(things: list[ir.Value] | list[Box]) -> tuple[int, ...]:
    """Where each of `things` first appears."""
    first: dict[object, int] = {}
    return tuple(first.setdefault(thing, i) for i, thing in enumerate(things))


def _is_numbers(value: Value) -> bool:
    return all(map(_is_numbers, value.items)) if isinstance(value, Tuple) else is_numeric(value)
