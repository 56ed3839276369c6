"""Reverse mode: the code runs forward, and then backward, op by op.

Going back, a load adds to the shadow of its place, a store takes what is there, and a barrier is
still a barrier.
"""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import marks, slopes, together
from pyptx.ir.gradients.memory import LOG, WRITES, Memory
from pyptx.ir.gradients.merging import Merging, most_in_warp
from pyptx.ir.gradients.ownership import Ownership
from pyptx.ir.gradients.pruning import prune
from pyptx.ir.gradients.scopes import Scope
from pyptx.ir.gradients.shadows import Place
from pyptx.ir.gradients.shapes import Values, While, apart, close_branch, is_check, when, zero
from pyptx.ir.gradients.slopes import Slope, Slopes, wide
from pyptx.ir.gradients.sweep import Shared, Sweep, Turn
from pyptx.ir.gradients.task import Task, conclude, prepare
from pyptx.ir.nodes import Op, Region, Value
from pyptx.ir.types import I64


def pull_back(task: Task, seeds: Sequence[Value | None]) -> Region:
    """`seeds` are the gradients of the outputs. The region returns those, and then the inputs'."""
    return _Reverse(task).run(seeds)


def _with_insides(op: Op) -> list[Op]:
    return [op, *(x for region in op.regions for x in region.walk())]


class _Reverse:
    def __init__(self, task: Task) -> None:
        prepared = prepare(task)
        self._task, self._active, self._memories = task, prepared.active, prepared.memories
        self._varying = together.varying_values(prepared, in_warp=True)
        self._ownership = Ownership(prepared)
        self._shared = Shared(prepared)
        merges = bool(task.launch and task.launch.merges_in_warps)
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
        return conclude(self._task, b.region)

    def _add(self, b: Builder, found: Slopes, value: Value, slope: Slope) -> None:
        if value in self._active:
            found.add(b, value, slope)

    def _back(self, code: Sequence[Op], scope: Scope, found: Slopes) -> None:
        b = scope.b
        for op in reversed(code):
            b.span = op.span
            if scope.waiting and any(map(self._ends_waiting, _with_insides(op))):
                self._merging.add_waiting(scope, found)
            if op.spec is ops.LOOP:
                self._loop(op, scope, found)
            elif op.spec is ops.IF and not is_check(op):
                self._branch(op, scope, found)
            elif op.spec is ops.LOAD:
                self._load(op, scope, found)
            elif op.spec in (ops.STORE, ops.ATOMIC):
                self._write(op, scope, found)
            elif op.spec is marks.TAKE:
                for value, place in self._shared.shadows.places(b, op, scope.get):
                    place.store(b, *found.take(b, [value]))
            elif op.spec in together.BARRIERS:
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
            if self._ownership.is_private(memory):
                place.store(b, b.apply(ops.ADD, b.convert(place.load(b), slope.type), slope))
            else:
                place.add_atomically(b, slope, memory.space)

    def _write(self, op: Op, scope: Scope, found: Slopes) -> None:
        b, memory = scope.b, self._memories.at(op)
        for value, place in self._shared.shadows.places(b, op, scope.get):
            slope = self._take(b, place, memory) if op.spec is ops.STORE else place.load(b)
            self._add(b, found, value, Slope(slope))
        if op in self._shared.plan.undone:
            old, changed = self._shared.plan.undone[op]
            args = scope.all([op.args[0], *old])

            def undo(b: Builder) -> None:
                store = b.emit(ops.STORE, args, **op.attrs)
                self._shared.needs.only_for(store, (memory, "as it was"))

            when(b, scope.get(changed), undo)

    def _take(self, b: Builder, place: Place, memory: Memory) -> Value:
        """Several threads may have stored one value in one place. Only one may get its gradient."""
        if not self._ownership.is_private(memory):
            return place.clear_atomically(b, memory.space)
        slope = place.load(b)
        if not self._ownership.can_keep_shadow(memory):
            place.store(b, zero(place.type))
        return slope

    # Control

    def _branch(self, op: Op, scope: Scope, found: Slopes) -> None:
        given = [found.pop(x, None) for x in op.results]
        arms, gains = [scope.arm(x) for x in op.regions], [Slopes(), Slopes()]
        for region, arm, gain in zip(op.regions, arms, gains, strict=True):
            for value, slope in zip(region.ops[-1].args, given, strict=True):
                if slope:
                    self._add(arm.b, gain, value, slope)
            self._merging.enter_arm(op, scope, arm)
            self._back(region.ops[:-1], arm, gain)
            self._pass_waiting_out(arm, scope, gain)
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
        b, loop, tape = scope.b, While.of(op), self._shared.tapes[op]
        if op in self._shared.plan.reruns:
            count = Sweep(self._shared, scope.get).loop(b, op, None, has_tape=True)[-1]
        else:
            count = scope.get(op.results[-1])
        attrs = {"turns": op.attrs.get("turns")}  # which is the most that it may take
        if (turns := self._shared.plan.known_turns(op)) is not None:
            count, attrs = constant(turns), op.attrs
        start: Value = constant(0)
        if scope.turn and self._shared.runs_repeatedly(op):
            start = scope.turn.tape.recall(b, scope.turn.slot, tape.start)

        left, inner = Value(I64), scope.arm(op.regions[0])
        body, number = inner.b, inner.b.apply(ops.SUB, left, 1)
        inner.enter_turn(number, Turn(tape, body.apply(ops.ADD, start, number)))
        inner.has_whole_warp = scope.has_whole_warp
        places = [i for i, x in enumerate(loop.params) if x in self._active]
        carried = {i: Value(wide(loop.params[i].type)) for i in places}
        if self._merging.keeps_lanes_in_step(op, scope):
            following, gains = self._turn_if(body.apply(ops.LT, number, count), op, inner, carried)
            assert scope.has_whole_warp is not None
            arms = [apart(b), apart(b)]
            counts = [[most_in_warp(arms[0], count)], [count]]
            count = close_branch(b, scope.has_whole_warp, arms, counts).result
        else:
            following, gains = self._turn(op, inner, carried)
        self._merging.add_waiting(inner, gains)

        outer = list(gains)  # the values from around the loop, whose gradients are summed
        sums = [Value(wide(x.type)) for x in outer]
        for total, gain in zip(sums, gains.settled(body, outer), strict=True):
            following.append(body.apply(ops.ADD, total, gain))
        initial = [*found.take(b, [op.results[i] for i in places]), *(zero(x.type) for x in sums)]
        test = apart(b)
        goes = test.apply(ops.LT, 0, left)
        params = [left, *carried.values(), *sums]
        back = While(
            [count, *initial], params, test.region.ops, goes, body.region.ops, [number, *following]
        )
        b.span = op.span
        results = back.emit(b, **attrs).results[1:]
        for value, result in zip(
            [*(loop.initial[i] for i in places), *outer], results, strict=True
        ):
            self._add(b, found, value, Slope(result))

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
        tested = {x for each in loop.test for x in each.args} if "turns" in op.attrs else set()
        for counter, first in zip(loop.params, loop.initial, strict=True):
            step = self._shared.plan.counters.get(counter)
            if step and step.spec is not ops.SUB and counter in tested and scope.is_free(counter):
                falls = b.apply(ops.LT, scope.get(step.args[1]), 0)
                has_risen = b.apply(ops.LE, scope.get(first), scope.get(counter))
                b.emit(ops.ASSUME, [b.apply(ops.OR, falls, has_risen)])
