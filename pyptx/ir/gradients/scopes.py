"""Gets back the code's values on the way back, each when it is first asked for."""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.gradients.shapes import Values, apart, close_branch
from pyptx.ir.gradients.sweep import Shared, Sweep, Turn
from pyptx.ir.nodes import Op, Region, Value


class Scope:
    """One region of the code, and the region that is being written in its place."""

    def __init__(
        self, shared: Shared, sweep: Sweep, region: Region, b: Builder, parent: Scope | None = None
    ) -> None:
        self._shared, self._sweep, self.region, self._parent = shared, sweep, region, parent
        self.b = b
        self.turn: Turn | None = parent.turn if parent else None
        self._number: Value | None = None  # of the turn, if the region is a loop's
        self._known: dict[Value, Value] = {}
        self.has_whole_warp: Value | None = None  # do all 32 lanes run this, in the same turns?
        self.waiting: list[Op] = []  # loads whose gradients are yet to be added

    def arm(self, region: Region) -> Scope:
        return Scope(self._shared, self._sweep, region, apart(self.b), self)

    def same_turn(self) -> Scope:
        """For a branch that holds all of this turn."""
        scope = self.arm(self.region)
        scope._number = self._number
        return scope

    def enter_turn(self, number: Value, turn: Turn) -> None:
        self._number, self.turn = number, turn

    def all(self, values: Sequence[Value]) -> Values:
        return [self.get(x) for x in values]

    def get(self, value: Value) -> Value:
        home = self._shared.survey.homes.get(value)
        if home is None:
            return value
        scope = self._scope_of(home)
        assert scope is not None
        if value not in scope._known:
            span = scope.b.span
            scope._make(value)
            scope.b.span = span
        return scope._known[value]

    def get_outside_branches(self, value: Value) -> Value:
        """It may lie in a branch of this region, if it is made there by harmless ops alone."""
        survey = self._shared.survey
        home = survey.homes.get(value)
        if home is None or self._scope_of(home):
            return self.get(value)
        if value not in self._known:
            op = survey.makers[value]
            args = [self.get_outside_branches(x) for x in op.args]
            (self._known[value],) = self._shared.copy(self.b, op, args, is_again=True)
        return self._known[value]

    def _scope_of(self, region: Region) -> Scope | None:
        """This one, or the nearest around it that stands for `region`."""
        scope: Scope | None = self
        while scope and scope.region is not region:
            scope = scope._parent
        return scope

    def _make(self, value: Value) -> None:
        plan, op = self._shared.plan, self._shared.survey.makers.get(value)
        if self.turn is None:
            # Indices are made again, since the passes know less of what a branch has passed on.
            is_index = op and op.spec.effect is ops.Effect.PURE and not value.type.is_float
            if op and is_index and self._parent:
                self._again(op)
            else:
                self._known[value] = self._sweep.exported(value)
        elif plan.is_taped(value):
            self._known[value] = self.turn.tape.recall(self.b, self.turn.slot, value)
        elif op is None:
            self._known[value] = self._counter(value)
        elif op.spec is ops.IF:
            self._branch_again(op)
        else:
            self._again(op)

    def _again(self, op: Op) -> None:
        results = self._shared.copy(self.b, op, self.all(op.args), is_again=True)
        self._known.update(zip(op.results, results, strict=True))

    def _branch_again(self, op: Op) -> None:
        arms = [self.arm(x) for x in op.regions]
        yields = [arm.all(arm.region.ops[-1].args) for arm in arms]
        copy = close_branch(self.b, self.get(op.args[0]), [x.b for x in arms], yields)
        self._known.update(zip(op.results, copy.results, strict=True))

    def _counter(self, counter: Value) -> Value:
        assert self._number is not None
        b, loop = self.b, self._shared.survey.owners[self.region]
        step, start = (
            self._shared.plan.counters[counter],
            loop.args[self.region.params.index(counter)],
        )
        distance = b.apply(ops.MUL, b.convert(self._number, counter.type), self.get(step.args[1]))
        return b.apply(ops.SUB if step.spec is ops.SUB else ops.ADD, self.get(start), distance)

    def is_free(self, value: Value) -> bool:
        """Whether it follows from counters and arguments, and so costs no tape."""
        survey, plan = self._shared.survey, self._shared.plan
        pending, seen = [value], set()
        while pending:
            if (value := pending.pop()) in seen or value not in survey.homes:
                continue
            seen.add(value)
            if value in plan.counters:
                loop = survey.owners[survey.homes[value]]
                start = loop.args[loop.regions[0].params.index(value)]
                pending += [start, plan.counters[value].args[1]]
            elif (op := survey.makers.get(value)) and op.spec.effect is ops.Effect.PURE:
                pending += op.args
            elif not op or survey.loops_around(op):
                return False
        return True
