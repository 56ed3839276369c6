"""The way forward in reverse mode: a copy of the code that also fills the tapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.copying import clone
from pyptx.ir.gradients import marks
from pyptx.ir.gradients.memory import ACCESSES, LOG, WRITES
from pyptx.ir.gradients.plan import Plan
from pyptx.ir.gradients.pruning import Needs
from pyptx.ir.gradients.shadows import Shadows
from pyptx.ir.gradients.shapes import Values, While, apart, close_branch, is_check, zero
from pyptx.ir.gradients.tapes import Tape
from pyptx.ir.gradients.task import Prepared
from pyptx.ir.nodes import Op, Region, Value
from pyptx.ir.types import I64


class Shared:
    """What the ways forward and back have in common."""

    def __init__(self, prepared: Prepared) -> None:
        self.memories, self.active = prepared.memories, prepared.active
        self.shadows, self.plan, self.needs = Shadows(prepared), Plan(prepared), Needs()
        self.survey = self.plan.survey
        self.tapes = {
            loop: Tape(self.needs, *self.plan.capacity(loop))
            for loop in self.survey.all_of(ops.LOOP)
        }

    def runs_repeatedly(self, loop: Op) -> bool:
        """Whether its tape holds several runs."""
        return bool(self.survey.loops_around(loop)) and loop not in self.plan.reruns

    def shrink_tapes(self, code: Region) -> None:
        """A GPU reserves their memory for every thread that it can hold."""
        used = {op.attrs["buffer"] for op in code.walk() if op.spec is ops.LOCAL}
        for loop, tape in self.tapes.items():
            if tape.is_among(used):
                tape.shrink(self.plan.capacity(loop, by_lengths=True)[0])

    def copy(self, b: Builder, op: Op, args: Values, is_again: bool) -> Values:
        """Of an op without regions. `is_again` on the way back."""
        copy = Op(op.spec, args, [Value(x.type) for x in op.results], dict(op.attrs), op.span)
        b.region.ops.append(copy)
        if op.spec in ACCESSES and (memory := self.memories.at(op)).space != LOG:
            if op.spec in WRITES:
                self.needs.only_for(copy, memory)
            if op.spec not in WRITES or op.spec is marks.TAKE:
                self.needs.add(copy, (memory, "as it was") if is_again else memory)
                self.needs.add((memory, "as it was"), memory)
        elif is_again and op.results:
            self.needs.only_for(copy)
        return copy.results


class Turn(NamedTuple):
    tape: Tape
    slot: Value

    @classmethod
    def of_run(cls, b: Builder, tape: Tape, start: Value, number: Value) -> Turn:
        return cls(tape, b.apply(ops.ADD, start, b.convert(number, I64)))


class Sweep:
    def __init__(self, shared: Shared, outer: Callable[[Value], Value] | None) -> None:
        """With `outer`, which gives the values from around it, it runs a loop again."""
        self._shared, self._plan = shared, shared.plan
        self._outer, self._is_again = outer or (lambda x: x), outer is not None
        self._values: dict[Value, Value] = {}
        self._branches: dict[Op, Op] = {}
        self._exported: dict[Value, Value] = {}

    def get(self, value: Value) -> Value:
        return self._values.get(value) or self._outer(value)

    def _all(self, values: Sequence[Value]) -> Values:
        return [self.get(x) for x in values]

    def exported(self, value: Value) -> Value:
        """One from inside branches, for use after them. It is zero if they were not taken."""
        if value not in self._exported:
            survey, found = self._shared.survey, self.get(value)
            region = survey.homes[value]
            while branch := survey.owners.get(region):
                copy = self._branches[branch]
                for arm, copied in zip(branch.regions, copy.regions, strict=True):
                    copied.ops[-1].args.append(found if arm is region else zero(value.type))
                copy.results.append(found := Value(value.type))
                region = survey.region_of(branch)
            self._exported[value] = found
        return self._exported[value]

    def run(self, b: Builder, code: Sequence[Op], turn: Turn | None) -> None:
        for op in code:
            b.span = op.span
            if is_check(op) or op.spec is marks.REQUIRE:
                if not self._is_again:
                    b.region.ops.append(clone(op, self._values, {}))
            elif op.spec is ops.IF:
                self._branch(b, op, turn)
            elif op.spec is ops.LOOP:
                self.loop(b, op, turn, has_tape=not self._is_again and op not in self._plan.reruns)
            elif op.spec not in WRITES or op in self._plan.replayed:
                results = self._shared.copy(b, op, self._all(op.args), self._is_again)
                self._values.update(zip(op.results, results, strict=True))
            if op.spec is ops.STORE and not self._is_again:
                self._shared.shadows.clear(b, op, self.get)
            self._keep(b, op.results, turn)

    def _keep(self, b: Builder, values: Values, turn: Turn | None) -> None:
        for value in values:
            if turn and value in self._values and self._plan.is_taped(value):
                turn.tape.keep(b, turn.slot, value, self._values[value])

    def _branch(self, b: Builder, op: Op, turn: Turn | None) -> None:
        arms = [apart(b), apart(b)]
        for arm, region in zip(arms, op.regions, strict=True):
            self.run(arm, region.ops[:-1], turn)
        yields = [self._all(region.ops[-1].args) for region in op.regions]
        copy = self._branches[op] = close_branch(b, self.get(op.args[0]), arms, yields)
        self._values.update(zip(op.results, copy.results, strict=True))

    def loop(self, b: Builder, op: Op, around: Turn | None, has_tape: bool) -> Values:
        loop, tape = While.of(op), self._shared.tapes[op]
        start: Value = constant(0)
        if around and self._shared.runs_repeatedly(op):
            around.tape.keep(b, around.slot, tape.start, start := tape.end(b))
        params = [Value(x.type) for x in loop.params]
        self._values.update(zip(loop.params, params, strict=True))
        test, body, turn = apart(b), apart(b), None
        self.run(test, loop.test, None)
        if has_tape:
            turn = Turn.of_run(body, tape, start, params[-1])
            tape.require_room(body, turn.slot)
            self._keep(body, loop.params, turn)
        self.run(body, loop.body, turn)
        goes, initial, following = (
            self.get(loop.goes),
            self._all(loop.initial),
            self._all(loop.following),
        )
        b.span = op.span
        copy = While(initial, params, test.region.ops, goes, body.region.ops, following)
        results = copy.emit(b, **op.attrs).results
        self._values.update(zip(op.results, results, strict=True))
        if around and self._shared.runs_repeatedly(op):
            tape.set_end(b, b.apply(ops.ADD, start, b.convert(results[-1], I64)))
        return results
