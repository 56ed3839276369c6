"""Rewrites `break`, `continue` and early returns as the plain control flow of `shapes.py`.

A jump becomes data: a number that says which jump it is, and the values that it carries. Whatever
it would have skipped goes under a test of that number.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.copying import clone
from pyptx.ir.gradients.shapes import Values, While, apart, close_branch, counters, zero
from pyptx.ir.nodes import Op, Region, Value, same
from pyptx.ir.types import BOOL, I32

_Jump = tuple[ops.OpSpec, Op | None]  # its kind and its target


class _Outcome(NamedTuple):
    """How some code ends."""

    which: Value
    carried: dict[_Jump, Values]  # for each jump that it may take

    def without(self, jump: _Jump) -> _Outcome:
        return _Outcome(self.which, {key: x for key, x in self.carried.items() if key != jump})


_Code = Callable[[Builder], _Outcome]


def structured(region: Region) -> Region:
    """`region` has closed scopes, and can reach a RETURN."""
    b = Builder(Region())
    (returned,) = _Structurer().sequence(region.ops, b).carried.values()
    b.emit(ops.RETURN, returned)
    return b.region


def _jump_of(op: Op) -> _Jump:
    return op.spec, op.attrs.get("target")


def _way_out(op: Op) -> Op | None:
    """The jump of a *guard*: a branch that does nothing but leave the loop on one side."""
    if op.spec is not ops.IF or op.results or any(len(x.ops) > 1 for x in op.regions):
        return None
    ends = [x.ops[0] for x in op.regions]
    if any(x.spec is not ops.EXIT for x in ends):
        return None
    jumps = [x for x in ends if x.target is not op]
    return jumps[0] if len(jumps) == 1 else None


def _head_of(loop: Op) -> int:
    """How many ops make up a test at the top of the loop: a `for`'s own, and breaks after that."""
    length = 0
    for place, op in enumerate(loop.regions[0].ops):
        if _way_out(op):
            length = place + 1
        elif op.spec.effect is not ops.Effect.PURE:
            break
    return length


class _Structurer:
    def __init__(self) -> None:
        self._values: dict[Value, Value] = {}
        self._numbers: dict[_Jump, Value] = {}
        self._ways_out: dict[Region, set[_Jump]] = {}

    def _new(self, values: Sequence[Value]) -> Values:
        return [self._values.get(x, x) for x in values]

    def _number(self, jump: _Jump) -> Value:
        return self._numbers.setdefault(jump, constant(len(self._numbers), I32))

    def _jumps_from(self, region: Region) -> set[_Jump]:
        """There are none if it can only fail."""
        if region not in self._ways_out:
            found = set()
            for op in region.ops:
                inner = set().union(*[self._jumps_from(x) for x in op.regions])
                found |= inner - {(ops.EXIT, op), (ops.REPEAT, op)}
            last = region.ops[-1]
            if last.spec is not ops.UNREACHABLE and not last.attrs.get("failed"):
                found.add(_jump_of(last))
            self._ways_out[region] = found
        return self._ways_out[region]

    def sequence(self, code: Sequence[Op], b: Builder) -> _Outcome:
        for place, op in enumerate(code):
            b.span = op.span
            if op.spec in ops.TERMINATORS:
                return _Outcome(self._number(_jump_of(op)), {_jump_of(op): self._new(op.args)})
            if not op.regions:
                b.region.ops.append(self._copy(op))
                continue
            if self._has_early_exit(op):
                rest = code[place + 1 :]
                arms = [partial(self._arm_and_rest, op, x, rest) for x in op.regions]
                return self._branch(b, self._new(op.args)[0], *arms)
            outcome = self._construct(op, b)
            if outcome.carried.keys() != {(ops.EXIT, op)}:
                return self._go_on(op, outcome, code[place + 1 :], b)
            self._values.update(zip(op.results, outcome.carried[ops.EXIT, op], strict=True))
        raise AssertionError("a region has no end")

    def _copy(self, op: Op) -> Op:
        for result in op.results:  # a loop's test is copied twice
            self._values.pop(result, None)
        return clone(op, self._values, {})

    def _has_early_exit(self, op: Op) -> bool:
        """If so, what follows the branch can go into its other arm."""
        if op.spec is not ops.IF:
            return False
        ways = [self._jumps_from(x) for x in op.regions]
        return all(ways) and sum((ops.EXIT, op) in x for x in ways) == 1

    def _arm_and_rest(self, op: Op, arm: Region, rest: Sequence[Op], b: Builder) -> _Outcome:
        return self._go_on(op, self.sequence(arm.ops, b), rest, b)

    def _go_on(self, op: Op, outcome: _Outcome, rest: Sequence[Op], b: Builder) -> _Outcome:
        """After a construct, with `rest` if it was left in the usual way."""
        if (own := (ops.EXIT, op)) not in outcome.carried:
            return outcome
        self._values.update(zip(op.results, outcome.carried[own], strict=True))
        if len(outcome.carried) == 1:
            return self.sequence(rest, b)
        is_own = b.apply(ops.EQ, outcome.which, self._number(own))
        return self._branch(b, is_own, partial(self.sequence, rest), lambda _: outcome.without(own))

    def _construct(self, op: Op, b: Builder) -> _Outcome:
        if op.spec is ops.LOOP:
            return self._loop(op, b)
        arms = [x for x in op.regions if self._jumps_from(x)]
        if len(arms) == 2:
            codes = [partial(self.sequence, x.ops) for x in arms]
            return self._branch(b, self._new(op.args)[0], *codes)
        if op.spec is ops.IF:
            self._check(op, arms[0], b)
        return self.sequence(arms[0].ops, b)

    def _check(self, op: Op, passing: Region, b: Builder) -> None:
        check = b.emit(ops.IF, self._new(op.args))
        check.regions = [Region(), Region()]
        for old, new in zip(op.regions, check.regions, strict=True):
            if old is passing:
                Builder(new).emit(ops.EXIT, target=check)
            else:
                new.ops = [clone(x, self._values, {}) for x in old.ops]

    def _branch(self, b: Builder, condition: Value, then: _Code, otherwise: _Code) -> _Outcome:
        arms = [apart(b), apart(b)]
        first, second = then(arms[0]), otherwise(arms[1])
        yields: list[Values] = [[], []]
        results = []

        def joined(x: Value, y: Value) -> Value:
            if same(x, y):
                return x
            yields[0].append(x)
            yields[1].append(y)
            results.append(Value(x.type))
            return results[-1]

        carried = {}
        for jump, model in (first.carried | second.carried).items():
            unused = [zero(x.type) for x in model]
            sides = first.carried.get(jump, unused), second.carried.get(jump, unused)
            carried[jump] = list(map(joined, *sides))
        which = joined(first.which, second.which) if len(carried) > 1 else self._number(*carried)
        close_branch(b, condition, arms, yields).results = results
        return _Outcome(which, carried)

    def _loop(self, op: Op, b: Builder) -> _Outcome:
        (region,), again, length = op.regions, (ops.REPEAT, op), _head_of(op)
        head, initial = region.ops[:length], self._new(op.args)
        params = [Value(x.type) for x in region.params]
        self._values.update(zip(region.params, params, strict=True))
        test, body = apart(b), apart(b)
        goes = self._test(head, test)
        outcome = self.sequence(region.ops[length:], body)
        following = list(outcome.carried.get(again, params))
        for param, step in counters(op).items():  # so that they are still seen to be counters
            following[region.params.index(param)] = body.apply(step.spec, *self._new(step.args))

        breaks = outcome.without(again).carried
        if breaks:
            taken = [outcome.which, *(x for values in breaks.values() for x in values)]
            initial += [self._number(again), *(zero(x.type) for x in taken[1:])]
            params += [Value(x.type) for x in taken]
            following += taken
            has_not_left = test.apply(ops.EQ, params[len(region.params)], self._number(again))
            goes = test.apply(ops.AND, has_not_left, goes)
        b.span = op.span
        loop = While(initial, params, test.region.ops, goes, body.region.ops, following)
        results = iter(loop.emit(b, **op.attrs).results)
        self._values.update(zip(region.params, results, strict=False))
        if not breaks:
            return self._leave_by(head, b)
        which = next(results)
        broken = _Outcome(which, {jump: [next(results) for _ in x] for jump, x in breaks.items()})
        if not head:
            return broken
        has_run_out = b.apply(ops.EQ, which, self._number(again))
        return self._branch(b, has_run_out, partial(self._leave_by, head), lambda _: broken)

    def _test(self, head: list[Op], b: Builder) -> Value:
        goes: Value = constant(True, BOOL)
        for op in head:
            if not op.regions:
                b.region.ops.append(self._copy(op))
                continue
            (condition,) = self._new(op.args)
            stays = condition if op.regions[0].ops[0].target is op else b.negate(condition)
            goes = b.apply(ops.AND, goes, stays)
        return goes

    def _leave_by(self, head: list[Op], b: Builder) -> _Outcome:
        """By the first guard that wants to, which is the last one if no other does."""
        jump = _way_out(head[-1])
        assert jump is not None
        return self.sequence([*head[:-1], jump], b)
