"""Reductions and running totals: within a thread, then across lanes, and then across warps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pyptx.frontend.tiles.code import Code, Values
from pyptx.frontend.tiles.holding import Held, Holdings
from pyptx.frontend.tiles.layouts import Digit, Layout, Slot
from pyptx.frontend.tiles.survey import tile_operands
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.lang import warp

Totals = dict[Slot, Values]  # a total has a number from each of the op's tiles


class _Combining:
    def __init__(self, code: Code, holdings: Holdings, op: ir.Op) -> None:
        self.code, self._holdings, self._op = code, holdings, op
        self.neutral: Values = op.attrs["neutral"]
        self.layout = holdings.layout_of(op.args[0])

    def combine(self, a: Values, b: Values) -> Values:
        return self.code.apply(self._op.attrs["body"], [*a, *b])

    def chosen(self, condition: ir.Value, a: Values, b: Values) -> Values:
        return [self.code.b.select(condition, x, y) for x, y in zip(a, b, strict=True)]

    def fold(self, totals: Sequence[Values]) -> Values:
        """In pairs, so that one operation need not wait for the one before."""
        if len(totals) == 1:
            return totals[0]
        return self.combine(
            self.fold(totals[: len(totals) // 2]), self.fold(totals[len(totals) // 2 :])
        )

    def elements(self) -> Totals:
        """Padding counts as neutral."""
        columns = [self._holdings.elements(x, self.layout) for x in tile_operands(self._op)]
        is_inside = self.code.inside(self.layout)
        return {
            slot: self.chosen(is_inside(slot), [x[slot] for x in columns], self.neutral)
            for slot in self.layout.slots
        }

    def from_warps(
        self, layout: Layout, totals: Totals, digits: Sequence[Digit]
    ) -> Callable[[Slot], list[Values]]:
        """Gives, for a slot, the totals of all the warps that differ in these digits, in order."""
        count, axis = math.prod(x.base for x in digits), len(layout.shape)
        steps = [math.prod(x.base for x in digits[:i]) for i in range(len(digits))]
        apart = [x._replace(axis=axis, step=step) for x, step in zip(digits, steps, strict=True)]
        shape = (*layout.shape, count)
        source = Layout.of(shape, [*layout.digits, *apart])
        target = Layout.of(shape, [*layout.digits, Digit(axis, 1, count)])
        columns = [
            self._holdings.moved(Held(source, {(*s, 0): x[i] for s, x in totals.items()}), target)
            for i in range(len(self.neutral))
        ]
        return lambda slot: [[x[(*slot, n)] for x in columns] for n in range(count)]


def _distances(digit: Digit) -> list[int]:
    """Between lanes, for each of its bits."""
    return [digit.thread << bit for bit in range(digit.base.bit_length() - 1)]


def reduce(code: Code, holdings: Holdings, op: ir.Op) -> None:
    """Every thread that holds a result has the same bits, as both sides combine in one order."""
    work, axes = _Combining(code, holdings, op), op.attrs["axes"]
    kept = [axis for axis in range(len(work.layout.shape)) if axis not in axes]
    layout = work.layout.seen_as(tuple(work.layout.shape[axis] for axis in kept), kept)
    rows: dict[Slot, list[Values]] = {slot: [] for slot in layout.slots}
    for slot, total in work.elements().items():
        rows[tuple(slot[axis] for axis in kept)].append(total)
    totals = {slot: work.fold(row) for slot, row in rows.items()}
    across = [x for x in work.layout.digits if x.thread and x.axis in axes]
    for distance in (n for x in across if x.is_of_lanes for n in _distances(x)):
        totals = {slot: work.combine(x, code.exchanged(x, distance)) for slot, x in totals.items()}
    if warps := [x for x in across if not x.is_of_lanes]:
        gathered = work.from_warps(layout, totals, warps)
        totals = {slot: work.fold(gathered(slot)) for slot in totals}
    for i, result in enumerate(op.results):
        if tiles.is_tile(result):
            holdings.held[result] = Held(layout, {slot: x[i] for slot, x in totals.items()})
        else:
            code.b.alias(result, totals[()][i])


def scan(code: Code, holdings: Holdings, op: ir.Op) -> None:
    """From the least digit up, each group of elements gets the totals of the groups before it."""
    work, axis = _Combining(code, holdings, op), op.attrs["axis"]
    layout, results = work.layout, work.elements()
    totals, members = dict(results), {slot: [slot] for slot in results}  # by a group's first slot
    digits = layout.along(axis)
    for place, digit in enumerate(digits):
        if not digit.thread:
            before, totals, joined = _over_slots(work, totals, members, digit)
        elif digit.is_of_lanes:
            (before, totals), joined = _over_lanes(work, totals, digit), members
        else:
            later = digits[place + 1 :]
            (before, totals), joined = _over_warps(work, totals, digit, later), members
        for first, earlier in before.items():
            for slot in members[first]:
                results[slot] = work.combine(earlier, results[slot])
        members = joined
    holdings.held[op.result] = Held(layout, {slot: x[0] for slot, x in results.items()})


def _over_slots(
    work: _Combining, totals: Totals, members: dict[Slot, list[Slot]], digit: Digit
) -> tuple[Totals, Totals, dict[Slot, list[Slot]]]:
    before: Totals = {}
    sums: Totals = {}
    joined: dict[Slot, list[Slot]] = {}
    for slot, total in totals.items():
        offset = slot[digit.axis] - slot[digit.axis] // digit.step % digit.base * digit.step
        first = (*slot[: digit.axis], offset, *slot[digit.axis + 1 :])
        if first in sums:
            before[slot] = sums[first]
        sums[first] = work.combine(sums[first], total) if first in sums else total
        joined.setdefault(first, []).extend(members[slot])
    return before, sums, joined


def _over_lanes(work: _Combining, totals: Totals, digit: Digit) -> tuple[Totals, Totals]:
    """A butterfly, in which the upper half of each pair takes the lower's total."""
    code, before, sums = work.code, dict.fromkeys(totals, work.neutral), dict(totals)
    for bit, distance in enumerate(_distances(digit)):
        is_upper = code.b.apply(ops.NE, code.b.apply(ops.AND, code.digit(digit), 1 << bit), 0)
        for slot, total in sums.items():
            other = code.shuffled(warp.shuffle_xor, total, distance)
            before[slot] = work.chosen(is_upper, work.combine(other, before[slot]), before[slot])
            sums[slot] = work.combine(total, other)
    return before, sums


def _over_warps(
    work: _Combining, totals: Totals, digit: Digit, later: Sequence[Digit]
) -> tuple[Totals, Totals]:
    code, axis, span = work.code, digit.axis, digit.step * digit.base
    # As a tile, the totals have one element for each group.
    shape = tuple(-(-n // span) if i == axis else n for i, n in enumerate(work.layout.shape))
    others = [x for x in work.layout.digits if x.axis != axis]
    groups = Layout.of(shape, [*others, *(x._replace(step=x.step // span) for x in later)])

    def group_of(slot: Slot) -> Slot:
        return (*slot[:axis], slot[axis] // span, *slot[axis + 1 :])

    gathered = work.from_warps(groups, {group_of(s): x for s, x in totals.items()}, [digit])
    own, before, sums = code.digit(digit), dict[Slot, Values](), dict[Slot, Values]()
    for slot in totals:
        before[slot], (total, *rest) = work.neutral, gathered(group_of(slot))
        for number, other in enumerate(rest, 1):
            before[slot] = work.chosen(code.b.apply(ops.EQ, own, number), total, before[slot])
            total = work.combine(total, other)
        sums[slot] = total
    return before, sums
