"""The plain control flow that derivatives are taken of: how to build it, and how to read it.

Each arm of an IF ends by leaving that IF. A *check* is an IF with an arm that only fails. A loop
is a `While`. No value is used outside the region that defines it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeGuard

from pyptx.ir import ops
from pyptx.ir.builder import Builder, Operand, constant
from pyptx.ir.nodes import Constant, Op, Region, Value, is_constant, same
from pyptx.ir.types import Type

Values = list[Value]
_STEPS = (ops.ADD, ops.ADD_SATURATING, ops.SUB)


def zero(type: Type) -> Value:
    return constant(0, type)


def apart(b: Builder) -> Builder:
    """For a region that is not yet in any op. Until it is, `b` can still add what it will use."""
    inner = Builder(Region())
    inner.span = b.span
    return inner


def close_branch(
    b: Builder, condition: Value, arms: Sequence[Builder], yields: Sequence[Values]
) -> Op:
    op = b.emit(ops.IF, [condition], [x.type for x in yields[0]])
    op.regions = [arm.region for arm in arms]
    for arm, values in zip(arms, yields, strict=True):
        arm.emit(ops.EXIT, values, target=op)
    return op


def when(b: Builder, condition: Value, then: Callable[[Builder], Values | None]) -> Values:
    """Gives zeros if the condition is false."""
    if isinstance(condition, Constant) and condition.value:
        return then(b) or []
    values = then(arm := apart(b)) or []
    zeros = [zero(x.type) for x in values]
    return close_branch(b, condition, [arm, apart(b)], [values, zeros]).results


class While(NamedTuple):
    """`while goes: body`. Its results are the last values of its parameters."""

    initial: Values
    params: Values
    test: list[Op]  # they compute `goes`, and have no regions
    goes: Value
    body: list[Op]
    following: Values

    @classmethod
    def of(cls, loop: Op) -> While:
        (region,) = loop.regions
        place = next(i for i, op in enumerate(region.ops) if op.regions)
        test, (guard, *body, repeat) = region.ops[:place], region.ops[place:]
        return cls(loop.args, region.params, test, guard.args[0], body, repeat.args)

    def emit(self, b: Builder, **attrs: Any) -> Op:
        loop = b.emit(ops.LOOP, self.initial, [x.type for x in self.params], **attrs)
        loop.regions = [Region(self.params)]
        inside, stays, leaves = Builder(loop.regions[0]), apart(b), apart(b)
        inside.span = b.span
        inside.region.ops += self.test
        guard = inside.emit(ops.IF, [self.goes])
        guard.regions = [stays.region, leaves.region]
        stays.emit(ops.EXIT, target=guard)
        leaves.emit(ops.EXIT, self.params, target=loop)
        inside.region.ops += self.body
        inside.emit(ops.REPEAT, self.following, target=loop)
        return loop


class Countdown:
    """A loop that is being written into `body`, and whose turns have falling numbers."""

    def __init__(self, body: Builder, type: Type) -> None:
        self._body, self._params = body, [Value(type)]
        self.number = body.apply(ops.SUB, self._params[0], 1)
        self._initial: Values = []
        self._following: dict[Value, Value] = {}

    def carry(self, initial: Value) -> Value:
        """A new parameter, which keeps its value unless `pass_on` gives another."""
        self._params.append(param := Value(initial.type))
        self._initial.append(initial)
        return param

    def pass_on(self, param: Value, following: Value) -> None:
        self._following[param] = following

    def add_up(self, amount: Value) -> Value:
        total = self.carry(zero(amount.type))
        self.pass_on(total, self._body.apply(ops.ADD, total, amount))
        return total

    def emit(self, b: Builder, first: Operand, end: Value, **attrs: object) -> dict[Value, Value]:
        """For the turns of `range(first, end)`. Gives the last value of each parameter."""
        test, (left, *carried) = apart(b), self._params
        goes = test.apply(ops.LT, first, left)
        following = [self.number, *(self._following.get(x, x) for x in carried)]
        code = self._body.region.ops
        loop = While([end, *self._initial], self._params, test.region.ops, goes, code, following)
        return dict(zip(self._params, loop.emit(b, **attrs).results, strict=True))


def is_check(op: Op) -> bool:
    return op.spec is ops.IF and any(x.ops[-1].spec is not ops.EXIT for x in op.regions)


def contents(region: Region, owner: Op | None) -> list[Op]:
    """Without the jumps."""
    if owner and owner.spec is ops.LOOP:
        loop = While.of(owner)
        return [*loop.test, *loop.body]
    return region.ops[:-1]


def counters(loop: Op) -> dict[Value, Op]:
    """The parameters that move by the same step at each turn, with an op that moves each."""
    (region,) = loop.regions
    makers = {result: op for op in region.walk() for result in op.results}
    inside = {*makers, *region.params}
    inside.update(x for op in region.walk() for inner in op.regions for x in inner.params)
    repeats = [op for op in region.walk() if op.spec is ops.REPEAT and op.target is loop]

    def moves(op: Op | None, param: Value, first: Op) -> bool:
        if op is None or op.spec is not first.spec or op.spec not in _STEPS:
            return False
        return op.args[0] is param and op.args[1] not in inside and same(op.args[1], first.args[1])

    found = {}
    for place, param in enumerate(region.params):
        steps = [makers.get(repeat.args[place]) for repeat in repeats]
        if param.type.is_int and steps and steps[0]:
            if all(moves(step, param, steps[0]) for step in steps):
                found[param] = steps[0]
    return found


class Survey:
    """Where everything is. The insides of checks are left out."""

    def __init__(self, root: Region) -> None:
        self.root = root
        self.ops: list[Op] = []  # in order
        self.places: dict[Op, int] = {}
        self.paths: dict[Op, tuple[Op, ...]] = {}  # the constructs around it, from the outermost
        self.homes: dict[Value, Region] = {}
        self.makers: dict[Value, Op] = {}
        self.owners: dict[Region, Op] = {}
        self._ends: dict[Op, int] = {}
        self._regions: dict[Op, Region] = {}
        self._visit(root, ())

    def _visit(self, region: Region, path: tuple[Op, ...]) -> None:
        for op in contents(region, path[-1] if path else None):
            self.places[op], self.paths[op] = len(self.ops), path
            self.ops.append(op)
            self._regions[op] = region
            self.homes.update(dict.fromkeys(op.results, region))
            self.makers.update(dict.fromkeys(op.results, op))
            for inner in () if is_check(op) else op.regions:
                self.owners[inner] = op
                self.homes.update(dict.fromkeys(inner.params, inner))
                self._visit(inner, (*path, op))
            self._ends[op] = len(self.ops)

    def all_of(self, *specs: ops.OpSpec) -> Iterator[Op]:
        return (op for op in self.ops if op.spec in specs)

    def inside(self, construct: Op) -> list[Op]:
        return self.ops[self.places[construct] + 1 : self._ends[construct]]

    def end_of(self, construct: Op) -> int:
        return self._ends[construct]

    def region_of(self, op: Op) -> Region:
        return self._regions[op]

    def insert_before(self, op: Op, code: list[Op]) -> None:
        """This survey does not learn of them."""
        place = self._regions[op].ops.index(op)
        self._regions[op].ops[place:place] = code

    def loops_around(self, op: Op) -> list[Op]:
        return [x for x in self.paths[op] if x.spec is ops.LOOP]

    def earliest(self, op: Op) -> int:
        """The first place whose op may run after this one."""
        return self.places[(self.loops_around(op) or [op])[0]]

    def exclude(self, op: Op, other: Op) -> bool:
        """Whether a thread runs only one of them, as they lie in two arms, outside loops."""
        for one, two in zip((*self.paths[op], op), (*self.paths[other], other), strict=False):
            if one is not two or one.spec is ops.LOOP:
                return self._regions[one] is not self._regions[two]
        return False

    def conjuncts(self, condition: Value) -> Values:
        """Conditions that all hold if it does."""
        op = self.makers.get(condition)
        if op and op.spec is ops.AND:
            return [x for part in op.args for x in self.conjuncts(part)]
        if _is_negation(op) and _is_negation(inner := self.makers.get(op.args[0])):
            return self.conjuncts(inner.args[0])
        return [condition]

    def without_conversions(self, value: Value) -> Value:
        """Of integers, and only those that lose nothing."""
        while (op := self.makers.get(value)) and op.spec is ops.CONVERT:
            source = op.args[0].type
            if not (source.is_int and value.type.min <= source.min <= source.max <= value.type.max):
                break
            value = op.args[0]
        return value


def _is_negation(op: Op | None) -> TypeGuard[Op]:
    return op is not None and op.spec is ops.XOR and is_constant(op.args[1], True)


def flows(op: Op) -> Iterator[tuple[Value, Value]]:
    """From what a construct is given or yields, to the parameter or the result that gets it."""
    if op.spec is ops.LOOP:
        loop = While.of(op)
        yield from zip(loop.initial, loop.params, strict=True)
        yield from zip(loop.following, loop.params, strict=True)
        yield from zip(loop.params, op.results, strict=True)
    elif not is_check(op):
        for region in op.regions:
            yield from zip(region.ops[-1].args, op.results, strict=True)


def condition_of(construct: Op) -> Value:
    return While.of(construct).goes if construct.spec is ops.LOOP else construct.args[0]
