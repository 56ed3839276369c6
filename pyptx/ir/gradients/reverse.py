"""Reverse mode: the code runs forward, and then backward, op by op.

Going back, a load adds to the shadow of its place, a store takes what is there, and a barrier is
still a barrier.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import marks, slopes, together
from pyptx.ir.gradients.gathering import gather
from pyptx.ir.gradients.memory import GIVEN, LOG, WRITES
from pyptx.ir.gradients.merging import Merging, most_in_warp
from pyptx.ir.gradients.ownership import Ownership
from pyptx.ir.gradients.pruning import prune
from pyptx.ir.gradients.scopes import Scope
from pyptx.ir.gradients.shadows import Place
from pyptx.ir.gradients.shapes import (
    Countdown,
    Values,
    While,
    apart,
    close_branch,
    is_check,
    when,
    zero,
)
from pyptx.ir.gradients.slopes import Slope, Slopes
from pyptx.ir.gradients.sweep import Shared, Sweep, Turn
from pyptx.ir.gradients.task import Prepared, Task, conclude, prepare
from pyptx.ir.gradients.together import LANES
from pyptx.ir.nodes import Op, Region, Value
from pyptx.ir.types import BOOL

_TURNS_AT_ONCE, _FEW_LOADS, _FEW_OPS = 4, 6, 100


def pull_back(task: Task, seeds: Sequence[Value | None]) -> Region:
    """`seeds` are the gradients of the outputs. The region returns those, and then the inputs'."""
    prepared = prepare(task)
    root = _Reverse(prepared).run(seeds)
    if task.is_last:
        gather(root, prepared)
    return conclude(task, root)


def _arithmetic_before(code: Sequence[Op], position: int) -> list[Op]:
    """The pure ops before that one, as far back as there are only those and loads."""
    earlier = (code[i] for i in reversed(range(position)))
    run = takewhile(lambda x: x.spec.effect <= ops.Effect.READ, earlier)
    return [x for x in run if x.spec.effect is ops.Effect.PURE][::-1]


def _not_needed_by(code: list[Op], others: list[Slopes]) -> list[Op]:
    """Those of the ops that none of these gradients flows into."""
    reached, left = set[Value](), []
    for op in reversed(code):
        if any(x in reached or any(x in each for each in others) for x in op.results):
            reached.update(op.args)
        else:
            left.append(op)
    return left[::-1]


class _Reverse:
    def __init__(self, prepared: Prepared) -> None:
        task = prepared.task
        self._task, self._active, self._memories = task, prepared.active, prepared.memories
        self._varying = together.varying_values(prepared, in_warp=True)
        self._ownership = Ownership(prepared)
        self._shared = Shared(prepared)
        # A further derivative would take the merging warps' shuffles for the user's.
        merges = bool(task.is_last and task.launch and task.launch.has_real_warps)
        self._merging = Merging(self._shared, self._ownership, self._varying, merges)

    def run(self, seeds: Sequence[Value | None]) -> Region:
        shared, b = self._shared, Builder(Region())
        *code, end = shared.survey.root.ops
        for tape in shared.tapes.values():
            tape.set_end(b, constant(0))
        sweep = Sweep(shared, None)
        sweep.run(b, code, None)
        scope, found = Scope(shared, sweep, shared.survey.root, b), Slopes()
        for output, seed in zip(end.args, seeds, strict=True):
            if seed:
                self._add(b, found, output, Slope(seed))
        self._merging.begin(scope)
        self._back(code, scope, found)
        self._merging.add_waiting(scope, found)
        if not self._task.launch and any(shared.survey.all_of(*together.BARRIERS)):
            b.emit(ops.BARRIER)  # what follows may write what slower threads still read
        b.emit(ops.RETURN, [*scope.all(end.args), *found.settled(b, list(self._task.inputs))])
        prune(b.region, shared.needs)
        shared.shrink_tapes(b.region)
        return b.region

    def _add(self, b: Builder, found: Slopes, value: Value, slope: Slope) -> None:
        if value in self._active:
            found.add(b, value, slope)

    def _back(self, code: Sequence[Op], scope: Scope, found: Slopes) -> None:
        b, survey = scope.b, self._shared.survey
        for position, op in reversed([*enumerate(code)]):
            b.span = op.span
            if scope.waiting and any(map(self._ends_waiting, [op, *survey.inside(op)])):
                self._merging.add_waiting(scope, found)
            if op.spec is ops.LOOP:
                self._loop(op, scope, found)
            elif op.spec is ops.IF and not is_check(op):
                self._branch(op, _arithmetic_before(code, position), scope, found)
            elif op.spec is ops.LOAD:
                self._load(op, scope, found)
            elif op.spec in (ops.STORE, ops.ATOMIC):
                self._write(op, scope, found)
            elif op.spec is marks.TAKE:
                for value, place in self._shared.shadows.places(b, op, scope.get):
                    place.store(b, *found.take(b, [value]))
            elif op.spec in together.BARRIERS and found.keys().isdisjoint(op.results):
                b.emit(ops.BARRIER)
            elif op.spec is ops.WARP_SYNC:
                b.emit(op.spec, scope.all(op.args), **op.attrs)
            elif op.results and (slope := found.pop(op.result, None)):
                self._arithmetic(op, slope, scope, found)

    def _ends_waiting(self, op: Op) -> bool:
        """Going back through it may read a shared shadow, or let other threads read it."""
        if op.spec in WRITES:
            return self._memories.at(op).space not in ("local", LOG)
        return op.spec in (ops.LOOP, ops.WARP_SYNC, *together.BARRIERS)

    def _arithmetic(self, op: Op, slope: Slope, scope: Scope, found: Slopes) -> None:
        b = scope.b
        if op.spec is ops.SHUFFLE:
            mask, value, n = op.args
            is_common = n not in self._varying
            total = together.shuffled_back(
                b, op.attrs["mode"], scope.get(mask), scope.get(n), is_common, slope.settled(b)
            )
            self._add(b, found, value, Slope(total))
            return
        for place in slopes.carriers(op, self._task.level) or ():
            if op.args[place] in self._active:
                found.add(b, op.args[place], slopes.through(b, op, place, slope, scope.get))

    # Memory

    def _load(self, op: Op, scope: Scope, found: Slopes) -> None:
        if found.keys().isdisjoint(op.results):
            return
        if self._merging.can_wait(op, scope):
            scope.waiting.append(op)
            return
        b, memory = scope.b, self._memories.at(op)
        places = dict(self._shared.shadows.places(b, op, scope.get))
        for value in filter(found.__contains__, op.results):
            (slope,) = found.take(b, [value])
            if (place := places.get(value)) is None:
                continue
            if self._ownership.finds_zero(op, memory):
                place.store(b, slope)
            elif self._ownership.is_private(memory):
                place.store(b, b.apply(ops.ADD, b.convert(place.load(b), slope.type), slope))
            else:
                place.add_atomically(b, slope, memory.space)

    def _write(self, op: Op, scope: Scope, found: Slopes) -> None:
        b, memory = scope.b, self._memories.at(op)
        for value, place in self._shared.shadows.places(b, op, scope.get):
            slope = self._take(b, op, place) if op.spec is ops.STORE else place.load(b)
            self._add(b, found, value, Slope(slope))
        if op in self._shared.plan.undone:
            old, changed = self._shared.plan.undone[op]
            args = scope.all([op.args[0], *old])

            def undo(b: Builder) -> None:
                store = b.emit(ops.STORE, args, **op.attrs)
                self._shared.needs.only_for(store, (memory, "as it was"))

            when(b, scope.get(changed), undo)

    def _take(self, b: Builder, store: Op, place: Place) -> Value:
        """Several threads may have stored one value in one place. Only one may get its gradient."""
        memory = self._memories.at(store)
        if not self._ownership.is_private(memory):
            return place.clear_atomically(b, memory.space)
        slope = place.load(b)
        if not self._ownership.can_keep_shadow(store, memory):
            # A GPU is several times slower if a store overtakes the load of its place.
            waits = self._task.is_last and memory.space == GIVEN
            is_needed = b.apply(ops.NE, slope, 0) if waits else constant(True, BOOL)
            when(b, is_needed, lambda b: place.store(b, zero(place.type)))
        return slope

    # Control

    def _branch(self, op: Op, before: list[Op], scope: Scope, found: Slopes) -> None:
        """What only one arm needs of the arithmetic `before` it is gone through in that arm."""
        given = [found.pop(x, None) for x in op.results]
        arms, gains = [scope.arm(x) for x in op.regions], [Slopes(), Slopes()]
        for region, arm, gain in zip(op.regions, arms, gains, strict=True):
            for value, slope in zip(region.ops[-1].args, given, strict=True):
                if slope:
                    self._add(arm.b, gain, value, slope)
            self._merging.enter_arm(op, scope, arm)
            self._back(region.ops[:-1], arm, gain)
            self._pass_waiting_out(arm, scope, gain)
        for arm, gain, other in zip(arms, gains, gains[::-1], strict=True):
            self._back(_not_needed_by(before, [found, other]), arm, gain)
        for value in [x for x in gains[0] if gains[0][x] == gains[1].get(x)]:
            found.add(scope.b, value, gains[0].pop(value))
            del gains[1][value]
        outer = list(gains[0] | gains[1])
        yields = [gain.settled(arm.b, outer) for arm, gain in zip(arms, gains, strict=True)]
        if outer or any(arm.b.region.ops for arm in arms):
            copy = close_branch(scope.b, scope.get(op.args[0]), [x.b for x in arms], yields)
            for value, result in zip(outer, copy.results, strict=True):
                found.add(scope.b, value, Slope(result))

    def _pass_waiting_out(self, inner: Scope, outer: Scope, found: Slopes) -> None:
        can_wait = outer.has_whole_warp is not None
        leaving = [
            x for x in inner.waiting if can_wait and self._merging.can_leave(x, inner.region)
        ]
        self._merging.add_waiting(inner, found, leaving)
        outer.waiting += leaving

    def _loop(self, op: Op, scope: Scope, found: Slopes) -> None:
        b, loop = scope.b, While.of(op)
        if op in self._shared.plan.reruns:
            count = Sweep(self._shared, scope.get).loop(b, op, None, has_tape=True)[-1]
        else:
            count = scope.get(op.results[-1])
        if (known := self._shared.plan.known_turns(op)) is not None:
            count = constant(known, count.type)

        inner = scope.arm(op.regions[0])
        body, turns = inner.b, Countdown(inner.b, count.type)
        self._enter_turn(op, scope, inner, turns.number)
        places = [i for i, x in enumerate(loop.params) if x in self._active]
        seeds = dict(zip(places, found.take(b, [op.results[i] for i in places]), strict=True))
        carried = {i: turns.carry(x) for i, x in seeds.items()}
        if self._merging.keeps_lanes_in_step(op, scope):
            is_taken = body.apply(ops.LT, turns.number, count)
            following, gains = self._turn_if(is_taken, op, inner, carried)
            assert scope.has_whole_warp is not None
            arms = [apart(b), apart(b)]
            counts = [[most_in_warp(arms[0], count)], [count]]
            count = close_branch(b, scope.has_whole_warp, arms, counts).result
        else:
            following, gains = self._turn(op, inner, carried)
        self._merging.add_waiting(inner, gains)
        for param, value in zip(carried.values(), following, strict=True):
            turns.pass_on(param, value)
        params = [(loop.initial[i], param) for i, param in carried.items()]
        params += [(x, turns.add_up(slope.settled(body))) for x, slope in gains.items()]

        b.span, first = op.span, zero(count.type)
        attrs = {"turns": op.attrs.get("turns")}  # which is the most that it may take
        if following == list(carried.values()) and self._merging.can_rotate(op, scope):
            first = self._rotate(op, count, seeds, scope, found)
        elif known is not None:
            attrs = op.attrs
        elif self._waits_for_memory(op, body.region):
            attrs["unroll"] = _TURNS_AT_ONCE
        results = turns.emit(b, first, count, **attrs)
        for value, param in params:
            self._add(b, found, value, Slope(results[param]))

    def _waits_for_memory(self, loop: Op, back: Region) -> bool:
        """ptxas does not unroll it, for its additions; so each turn would wait for its loads."""
        launch, code = self._task.launch, self._shared.survey.inside(loop)
        if not (self._task.is_last and launch and launch.has_real_warps):
            return False
        is_plain = not any(
            x.spec is ops.LOOP or x.spec.effect is ops.Effect.COLLECTIVE for x in back.walk()
        )
        spaces = [self._memories.at(x).space for x in code if x.spec is ops.LOAD]
        return is_plain and 0 < spaces.count(GIVEN) <= _FEW_LOADS and len(code) <= _FEW_OPS

    def _enter_turn(self, op: Op, outer: Scope, inner: Scope, number: Value) -> None:
        tape = self._shared.tapes[op]
        start: Value = constant(0)
        if outer.turn and self._shared.runs_repeatedly(op):
            start = outer.turn.tape.recall(outer.b, outer.turn.slot, tape.start)
        inner.enter_turn(number, Turn.of_run(inner.b, tape, start, number))
        inner.has_whole_warp = outer.has_whole_warp

    def _rotate(
        self, op: Op, count: Value, seeds: dict[int, Value], scope: Scope, found: Slopes
    ) -> Value:
        """Go through whole groups of turns as `merging.py` describes. Gives how many turns."""
        assert scope.has_whole_warp is not None
        b, type = scope.b, count.type
        last, inner = scope.arm(op.regions[0]), scope.arm(op.regions[0])
        groups, steps = Countdown(last.b, type), Countdown(inner.b, type)
        lane = last.b.convert(together.own_lane(last.b), type)
        start = last.b.apply(ops.MUL, groups.number, LANES)
        own = inner.b.apply(ops.AND, inner.b.apply(ops.ADD, steps.number, lane), LANES - 1)
        self._enter_turn(op, scope, inner, inner.b.apply(ops.ADD, start, own))
        gains = self._turn(op, inner, seeds)[1]
        sums = self._merging.hand_along(inner, gains, steps)
        params = {x: steps.add_up(slope.settled(inner.b)) for x, slope in gains.items()}
        results = steps.emit(last.b, 0, constant(LANES, type), turns=LANES)

        self._enter_turn(op, scope, last, last.b.apply(ops.ADD, start, lane))
        self._merging.add_totals(last, inner.waiting, {x: results[y] for x, y in sums.items()})
        params = {x: groups.add_up(results[param]) for x, param in params.items()}
        whole = b.select(scope.has_whole_warp, b.apply(ops.FLOORDIV, count, LANES), 0)
        results = groups.emit(b, 0, whole)
        for value, param in params.items():
            self._add(b, found, value, Slope(results[param]))
        return b.apply(ops.MUL, whole, LANES)

    def _turn(self, op: Op, scope: Scope, carried: dict[int, Value]) -> tuple[Values, Slopes]:
        """From the gradients of the parameters after it, to those before it and of other values."""
        loop, gains = While.of(op), Slopes()
        self._assume_range(op, scope)
        for place, slope in carried.items():
            self._add(scope.b, gains, loop.following[place], Slope(slope))
        self._back([*loop.test, *loop.body], scope, gains)
        return gains.take(scope.b, [loop.params[place] for place in carried]), gains

    def _turn_if(
        self, is_taken: Value, op: Op, scope: Scope, carried: dict[int, Value]
    ) -> tuple[Values, Slopes]:
        arm = scope.same_turn()
        self._merging.narrow(scope, arm, is_taken)
        following, gains = self._turn(op, arm, carried)
        self._pass_waiting_out(arm, scope, gains)
        amounts = gains.settled(arm.b, list(gains))
        yields = [[*following, *amounts], [*carried.values(), *(zero(x.type) for x in amounts)]]
        results = close_branch(scope.b, is_taken, [arm.b, apart(scope.b)], yields).results
        passed = zip(gains, map(Slope, results[len(carried) :]), strict=True)
        return results[: len(carried)], Slopes(passed)

    def _assume_range(self, op: Op, scope: Scope) -> None:
        """Tell the passes what they would have known of a `for` loop's counter."""
        b, loop = scope.b, While.of(op)
        for test in filter(scope.is_free, self._shared.survey.conjuncts(loop.goes)):
            b.emit(ops.ASSUME, [scope.get(test)])
        # Only the `for`'s own counter, which is tested first, cannot wrap.
        tests = (x.args for x in loop.test if "turns" in op.attrs)
        tested = next((args for args in tests if not set(args).isdisjoint(loop.params)), [])
        for counter, first in zip(loop.params, loop.initial, strict=True):
            step = self._shared.plan.counters.get(counter)
            if step and step.spec is not ops.SUB and counter in tested and scope.is_free(counter):
                falls = b.apply(ops.LT, scope.get(step.args[1]), 0)
                has_risen = b.apply(ops.LE, scope.get(first), scope.get(counter))
                b.emit(ops.ASSUME, [b.apply(ops.OR, falls, has_risen)])
