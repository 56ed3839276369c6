"""Sums in a warp what all its lanes would add to one place, so that one lane adds it.

A load from an address that is the same for the whole warp, such as a parameter's or a body's in a
shared tile, would go back as 32 atomics on one word. Instead its gradient *waits*: until a write, a
barrier or a loop, and out of branches if its address can be computed there. Those that have waited
are then summed together, which takes little more than one shuffle for each.

A loop whose turns can be gone through in any order does better. Its lanes *rotate* through 32 turns
at a time, each one turn behind the next, and hand each turn's sums along as they go.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import together
from pyptx.ir.gradients.ownership import Ownership
from pyptx.ir.gradients.scopes import Scope
from pyptx.ir.gradients.shadows import Place
from pyptx.ir.gradients.shapes import (
    Countdown,
    Values,
    apart,
    close_branch,
    condition_of,
    when,
    zero,
)
from pyptx.ir.gradients.slopes import Slopes
from pyptx.ir.gradients.sweep import Shared
from pyptx.ir.gradients.together import EVERYONE, LANES
from pyptx.ir.nodes import Op, Region, Value, is_constant
from pyptx.ir.types import BOOL, U32, UNSIGNED, Type

_DISTANCES = 1, 2, 4, 8, 16
_YES = constant(True, BOOL)
_ADDRESSING = frozenset(
    {ops.OFFSET, ops.WRAP, ops.CONVERT, *ops.RING, ops.FLOORDIV, ops.MOD, ops.SHARED, ops.REGISTER}
)  # none of them can fail


class _Addition(NamedTuple):
    place: Place
    amount: Value


class Merging:
    """It sets each scope's `has_whole_warp`, which is None where lanes cannot ask each other."""

    def __init__(
        self, shared: Shared, ownership: Ownership, varying: set[Value], is_wanted: bool
    ) -> None:
        self._shared, self._survey, self._varying = shared, shared.survey, varying
        self._loads = {
            op
            for op in (self._survey.all_of(ops.LOAD) if is_wanted else ())
            if op.args[0] not in varying
            and any(x in shared.active for x in op.results)
            and not ownership.is_private(shared.memories.at(op))
        }

    def _has_loads(self, construct: Op) -> bool:
        return not self._loads.isdisjoint(self._survey.inside(construct))

    def _is_parted(self, region: Region) -> bool:
        """Some of its threads must end without waiting, as the others meet without them."""
        return not self._shared.plan.partings.isdisjoint(region.walk())

    def begin(self, scope: Scope) -> None:
        """Where all the threads that still run are together."""
        if self._loads and not self._is_parted(scope.region):
            scope.has_whole_warp = _all_lanes(scope.b, _YES)

    def enter_arm(self, branch: Op, outer: Scope, arm: Scope) -> None:
        if not self._has_loads(branch):
            return
        if outer.has_whole_warp is None:
            if any(map(together.is_meeting, arm.region.walk())):
                self.begin(arm)
        elif branch.args[0] in self._varying:
            is_taken = outer.get(branch.args[0])
            if arm.region is branch.regions[1]:
                is_taken = outer.b.negate(is_taken)
            self.narrow(outer, arm, is_taken)
        else:
            arm.has_whole_warp = outer.has_whole_warp

    def narrow(self, outer: Scope, arm: Scope, is_taken: Value) -> None:
        assert outer.has_whole_warp is not None
        votes = when(outer.b, outer.has_whole_warp, lambda b: [_all_lanes(b, is_taken)])
        arm.has_whole_warp = votes[0]

    def keeps_lanes_in_step(self, loop: Op, outer: Scope) -> bool:
        """Whether lanes that left it early should idle through the others' last turns."""
        is_ragged = condition_of(loop) in self._varying
        return is_ragged and outer.has_whole_warp is not None and self._has_loads(loop)

    def can_rotate(self, loop: Op, outer: Scope) -> bool:
        """If its gradients allow any order. Loads that lanes make side by side would scatter."""
        if outer.has_whole_warp is None or condition_of(loop) in self._varying:
            return False

        moving = set(loop.regions[0].params)
        for op in self._survey.inside(loop):
            if op.regions or not moving.isdisjoint(op.args):
                moving.update(op.results)

        def allows(op: Op) -> bool:
            if op in self._loads:
                return self.can_leave(op, loop.regions[0])
            if op.spec is ops.LOAD:
                return op.args[0] not in self._varying or op.args[0] not in moving
            return op.spec.effect is ops.Effect.PURE or op.spec in (ops.IF, ops.ASSUME)

        is_long = (loop.attrs.get("turns") or LANES) >= LANES
        return is_long and self._has_loads(loop) and all(map(allows, self._survey.inside(loop)))

    def hand_along(self, turn: Scope, found: Slopes, steps: Countdown) -> dict[Value, Value]:
        """For each value whose load waits, the parameter that has the sum for this lane's turn."""
        b, sums = turn.b, {}
        below = b.convert(
            b.apply(ops.AND, b.apply(ops.SUB, together.own_lane(b), 1), LANES - 1), U32
        )
        for value in (x for load in turn.waiting for x in load.results if x in found):
            (amount,) = found.take(b, [value])
            sums[value] = total = steps.carry(zero(amount.type))
            so_far = b.value(ops.SHUFFLE, [EVERYONE, total, below], total.type, mode="idx")
            steps.pass_on(total, b.apply(ops.ADD, so_far, amount))
        return sums

    def add_totals(self, turn: Scope, loads: Sequence[Op], totals: dict[Value, Value]) -> None:
        """Each lane adds those of its own turn."""
        for load in loads:
            space = self._shared.memories.at(load).space
            for value, place in self._shared.shadows.places(
                turn.b, load, turn.get_outside_branches
            ):
                if value in totals:
                    _add_unless_zero(turn.b, _Addition(place, totals[value]), space)

    def can_wait(self, load: Op, scope: Scope) -> bool:
        return load in self._loads and scope.has_whole_warp is not None

    def can_leave(self, load: Op, region: Region) -> bool:
        """Whether a lane that has not entered `region` can compute the address."""
        pending = [load.args[0]]
        inside = {region, *(x for op in region.walk() for x in op.regions)}
        while pending:
            if self._survey.homes.get(value := pending.pop()) in inside:
                op = self._survey.makers.get(value)
                if op is None and value in self._shared.plan.counters:
                    continue
                if op is None or op.spec not in _ADDRESSING:
                    return False
                pending += op.args
        return True

    def add_waiting(self, scope: Scope, found: Slopes, staying: Sequence[Op] = ()) -> None:
        """Add the gradients of the scope's waiting loads, but for those `staying`."""
        b, groups = scope.b, defaultdict[tuple[str, Type], list[_Addition]](list)
        for load in (x for x in scope.waiting if x not in staying):
            space = self._shared.memories.at(load).space
            places = dict(self._shared.shadows.places(b, load, scope.get_outside_branches))
            for value in filter(found.__contains__, load.results):
                (amount,) = found.take(b, [value])
                if (place := places.get(value)) and is_constant(place.exists, True):
                    groups[space, place.type].append(_Addition(place, amount))
                elif place:
                    _add_unless_zero(b, _Addition(place, amount), space)
        scope.waiting = list(staying)
        for (space, _), additions in groups.items():
            assert scope.has_whole_warp is not None
            in_warp, alone = apart(b), apart(b)
            for first in range(0, len(additions), LANES):
                some = additions[first : first + LANES]
                is_any = _is_any_nonzero(in_warp, [x.amount for x in some])
                when(in_warp, is_any, partial(_sum_and_add, additions=some, space=space))
            for addition in additions:
                _add_unless_zero(alone, addition, space)
            close_branch(b, scope.has_whole_warp, [in_warp, alone], [[], []])


def _all_lanes(b: Builder, condition: Value) -> Value:
    return b.apply(ops.EQ, b.value(ops.BALLOT, [EVERYONE, condition], U32), EVERYONE)


def _is_any_nonzero(b: Builder, amounts: Values) -> Value:
    word = UNSIGNED[amounts[0].type.bits]
    bits: Value = constant(0, word)
    for amount in amounts:
        bits = b.apply(ops.OR, bits, b.bitcast(amount, word))
    is_nonzero = b.apply(ops.NE, b.apply(ops.AND, bits, word.max >> 1), 0)  # whatever the sign
    return b.apply(ops.NE, b.value(ops.BALLOT, [EVERYONE, is_nonzero], U32), 0)


def _from_partner(b: Builder, value: Value, distance: int) -> Value:
    return b.value(ops.SHUFFLE, [EVERYONE, value, constant(distance, U32)], value.type, mode="bfly")


def most_in_warp(b: Builder, count: Value) -> Value:
    for distance in _DISTANCES:
        other = _from_partner(b, count, distance)
        count = b.select(b.apply(ops.LT, count, other), other, count)
    return count


def _add_unless_zero(b: Builder, addition: _Addition, space: str, is_own: Value = _YES) -> None:
    """A lane that has not made the load has a zero, and perhaps an address out of bounds."""
    place, amount = addition
    is_needed = b.apply(ops.AND, is_own, b.apply(ops.NE, amount, 0))
    when(b, is_needed, lambda b: place.add_atomically(b, amount, space))


def _sum_and_add(b: Builder, additions: list[_Addition], space: str) -> None:
    """At each step a lane keeps one of two sums, and gives the other to its partner.

    So lane `i` ends with the total of addition `i`.
    """
    lane = together.own_lane(b)
    is_own = b.apply(ops.LT, lane, len(additions))
    for distance in _DISTANCES:
        is_upper = b.apply(ops.NE, b.apply(ops.AND, lane, distance), 0)
        pairs = [additions[i : i + 2] for i in range(0, len(additions), 2)]
        additions = []
        for lower, upper in ((pair[0], pair[-1]) for pair in pairs):
            kept = b.select(is_upper, upper.amount, lower.amount)
            given = b.select(is_upper, lower.amount, upper.amount)
            pointer = b.select(is_upper, upper.place.pointer, lower.place.pointer)
            total = b.apply(ops.ADD, kept, _from_partner(b, given, distance))
            additions.append(_Addition(lower.place._replace(pointer=pointer), total))
    _add_unless_zero(b, additions[0], space, is_own)
