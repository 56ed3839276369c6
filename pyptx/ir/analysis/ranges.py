"""Range analysis: bounds and alignment of integers and pointers, sharpened by branches."""

from __future__ import annotations

from dataclasses import dataclass, field

from pyptx.ir import ops
from pyptx.ir.analysis import intervals
from pyptx.ir.analysis.intervals import anything, exactly, fits, intersect, union
from pyptx.ir.nodes import Constant, Fact, Function, Op, Region, Value
from pyptx.ir.scoped import PathMap
from pyptx.ir.types import BOOL, I32, U32

Subject = Value | tuple[Value, Value]  # a value, or the exact difference of two
Learnt = dict[Subject, Fact]

_MAX_PASSES = 12
_MAX_CONDITION_DEPTH = 8
_HUGE = 1 << 65


@dataclass
class Join:
    """The ways out of one structured op that have been seen so far."""

    mark: int
    results: list[Fact] | None = None
    learnt: Learnt | None = None
    implied: dict[tuple[Value, bool], Learnt] = field(default_factory=dict)


class RangeAnalysis:
    """Walks a function until its loops' parameters settle.

    A subclass can override `region`, and ask `of` what holds after each `step`.
    """

    def __init__(self, function: Function) -> None:
        self.function = function
        self.known: dict[Value, Fact] = dict(function.facts)
        self.definitions: dict[Value, Op] = {}
        self._path: PathMap[Subject, Fact] = PathMap(union)
        self._joins: dict[Op, Join] = {}
        self._implied: dict[tuple[Value, bool], Learnt] = {}  # what a bool's being so tells
        self._lost_zeros: set[Value] = set()
        self._changed = False

    def settle(self) -> None:
        loops = [op for op in self.function.body.walk() if op.spec is ops.LOOP]
        for _ in range(_MAX_PASSES if loops else 0):
            self._changed = False
            self.walk()
            if not self._changed:
                return
        for loop in loops:
            self.known.update({param: anything(param.type) for param in loop.regions[0].params})

    def walk(self) -> None:
        self.region(self.function.body)
        self._path.undo(0)

    def of(self, value: Value) -> Fact:
        if isinstance(value, Constant):
            return anything(value.type) if value.type.is_float else exactly(int(value.value))
        return self._path.entries.get(value) or self.known.get(value) or anything(value.type)

    def reconsider(self, value: Value, depth: int = 4) -> Fact:
        """Like `of`, but using what branches have shown about its operands since it was made."""
        op = self.definitions.get(value)
        if depth == 0 or op is None or op.spec not in intervals.RULES or value.type.is_float:
            return self.of(value)
        args = [self.reconsider(arg, depth - 1) for arg in op.args]
        return intersect(self.of(value), self._evaluate(op, args))

    def region(self, region: Region) -> None:
        for op in region.ops:
            if not self.step(op):
                break

    def step(self, op: Op) -> bool:
        """Take one op into account. Returns whether control can go on past it."""
        if op.regions:
            return self._structured(op)
        if op.spec is ops.EXIT:
            self._exit(op)
        elif op.spec is ops.REPEAT:
            self._changed |= self._feed(op.target, op.args)
        elif op.spec is ops.ASSUME:
            self._assume(op.args[0], True)
        elif len(op.results) == 1 and not (result := op.result).type.is_float:
            args = [self.of(arg) for arg in op.args]
            if op.spec is ops.WRAP and args[0].low < 0:
                args[0] = self.reconsider(op.args[0])
                if op.attrs["nonnegative"]:
                    args[0] = intersect(args[0], Fact(0, _HUGE))
            self.definitions[result] = op
            self.known[result] = self._evaluate(op, args)
        return True

    def _evaluate(self, op: Op, args: list[Fact]) -> Fact:
        fact = intervals.evaluate(op, args)
        if op.spec is ops.SUB and (gap := self._path.entries.get((op.args[0], op.args[1]))):
            exact = intersect(intervals.subtract(*args), gap)
            return exact if fits(exact, op.result.type) else fact
        return fact

    def _structured(self, op: Op) -> bool:
        join = self._joins[op] = Join(self._path.mark())
        if op.spec is ops.LOOP:
            self._feed(op, op.args)
        for region, truth in zip(op.regions, (True, False), strict=False):
            if op.spec is ops.IF:
                if not self._may_be(op.args[0], truth):
                    continue
                self._assume(op.args[0], truth)
            self.region(region)
            self._path.undo(join.mark)
        del self._joins[op]
        if join.results is None:
            return False
        self.known.update(zip(op.results, join.results, strict=True))
        self._implied.update(join.implied)
        self._path.update(join.learnt or {})
        return True

    def _may_be(self, condition: Value, truth: bool) -> bool:
        fact = self.of(condition)
        return fact.low <= truth <= fact.high

    def _exit(self, op: Op) -> None:
        join, path = self._joins[op.target], self._path
        facts = [self.of(arg) for arg in op.args]
        join.results = list(map(union, facts, join.results or facts))
        join.learnt = path.meet(join.learnt, join.mark)
        if op.target.spec is not ops.IF:
            return
        for result, arg in zip(op.target.results, op.args, strict=True):
            for truth in (True, False) if result.type is BOOL else ():
                if self._may_be(arg, truth):  # this is how `a and b` passes on both conditions
                    mark = path.mark()
                    self._assume(arg, truth)
                    key = (result, truth)
                    join.implied[key] = path.meet(join.implied.get(key), join.mark)
                    path.undo(mark)

    def _feed(self, loop: Op, args: list[Value]) -> bool:
        """Widen the loop's parameters to cover `args`. Returns whether any grew."""
        changed = False
        for param, fact in zip(loop.regions[0].params, list(map(self.of, args)), strict=True):
            old, type = self.known.get(param), param.type
            low, high, zeros = union(old, fact) if old else fact
            if old and zeros < old.zeros:  # a second loss is probably one of many, as in `n >>= 1`
                zeros *= param not in self._lost_zeros
                self._lost_zeros.add(param)
            new = Fact(
                max(n for n in (0, I32.min, type.min) if type.min <= n <= low),
                min(n for n in (I32.max, U32.max, type.max) if high <= n <= type.max),
                zeros,
            )
            changed |= new != old
            self.known[param] = new
        return changed

    def _learn(self, value: Value, fact: Fact) -> None:
        if isinstance(value, Constant):
            return
        if (sharper := intersect(self.of(value), fact)) != self.of(value):
            self._path.set(value, sharper)
        op = self.definitions.get(value)
        if op and op.spec is ops.CONVERT and op.args[0].type.is_int:
            if fits(self.of(op.args[0]), value.type):
                self._learn(op.args[0], sharper)

    def _assume(self, condition: Value, truth: bool, depth: int = 0) -> None:
        self._learn(condition, exactly(truth))
        for subject, fact in self._implied.get((condition, truth), {}).items():
            if isinstance(subject, Value):
                self._learn(subject, fact)
            else:
                self._path.set(subject, fact)
        op = self.definitions.get(condition)
        if op is None or len(op.args) != 2 or depth > _MAX_CONDITION_DEPTH:
            return
        a, b = op.args
        if op.spec in ops.COMPARISONS and a.type.is_int:
            self._compare(op.spec, a, b, truth)
        elif op.spec is ops.XOR and (other := self.of(b)).low == other.high:
            self._assume(a, truth != bool(other.low), depth + 1)
        elif op.spec in (ops.AND, ops.OR):
            both = truth == (op.spec is ops.AND)
            for side, rest in ((a, b), (b, a)):
                if both or not self._may_be(rest, truth):
                    self._assume(side, truth, depth + 1)

    def _compare(self, spec: ops.OpSpec, a: Value, b: Value, truth: bool) -> None:
        x, y = self.of(a), self.of(b)
        if spec in (ops.LT, ops.LE):
            gap = int((spec is ops.LT) == truth)
            if not truth:
                a, b, x, y = b, a, y, x
            self._learn(a, Fact(-_HUGE, y.high - gap))
            self._learn(b, Fact(x.low + gap, _HUGE))
            self._path.set((b, a), Fact(gap, _HUGE))
        elif (spec is ops.EQ) == truth:
            self._learn(a, y)
            self._learn(b, x)
            self._learn_divisible(a, y)
        elif y.low == y.high:
            self._learn(a, Fact(x.low + (x.low == y.low), x.high - (x.high == y.low)))

    def _learn_divisible(self, remainder: Value, fact: Fact) -> None:
        """From `n % 4 == 0`, learn that two low bits of `n` are zero."""
        op = self.definitions.get(remainder)
        if op and op.spec is ops.MOD and fact.low == fact.high == 0:
            divisor = self.of(op.args[1])
            if divisor.low > 0:
                self._learn(op.args[0], Fact(-_HUGE, _HUGE, divisor.zeros))
