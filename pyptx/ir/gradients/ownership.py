"""Proves that no two threads reach one element of an array, so that its gradient needs no atomics.

That is so if every access has the thread's own coordinates as its indices along the same axes.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.gradients.memory import GIVEN, Memory
from pyptx.ir.gradients.shapes import Survey, While, counters
from pyptx.ir.gradients.task import Argument, Prepared
from pyptx.ir.nodes import Constant, Op, Value, same
from pyptx.ir.types import I64

_Product = tuple[str, ...]  # of registers, in order; and below, a sum of such
_Sum = frozenset[_Product]


def _forms(axis: str) -> dict[_Sum, tuple[_Sum, frozenset[str]]]:
    """Each index that identifies threads, with its extent, and the coordinates that it tells."""
    thread, block = f"thread_idx.{axis}", f"block_idx.{axis}"
    threads, blocks = f"block_dim.{axis}", f"grid_dim.{axis}"
    return {
        frozenset({(thread,)}): (frozenset({(threads,)}), frozenset({thread})),
        frozenset({(block,)}): (frozenset({(blocks,)}), frozenset({block})),
        frozenset({(thread,), (threads, block)}): (
            frozenset({(threads, blocks)}),
            frozenset({thread, block}),
        ),
    }


_FORMS = _forms("x") | _forms("y") | _forms("z")


def _as_sum(survey: Survey, value: Value) -> _Sum:
    """Empty unless it is a register, a product of two, or a sum of two different such."""
    op = survey.makers.get(survey.without_conversions(value))
    if op and op.spec is ops.REGISTER:
        return frozenset({(op.attrs["name"],)})
    if op and op.spec in (ops.ADD, ops.MUL) and op.result.type.bits >= 32:
        left, right = (list(_as_sum(survey, x)) for x in op.args)
        if len(left) == len(right) == 1 and left != right:
            product = tuple(sorted(left[0] + right[0]))
            return frozenset([product] if op.spec is ops.MUL else left + right)
    return frozenset()


def global_axis(survey: Survey, value: Value) -> str | None:
    """Along which it is the sum that makes `global_idx`, if it is."""
    op = survey.makers.get(value)
    if not (op and op.spec is ops.ADD and value.type is I64):
        return None
    names = _FORMS.get(_as_sum(survey, value), (None, frozenset()))[1]
    return min(names)[-1] if len(names) == 2 else None


def _bytes_of(access: Op) -> int:
    return sum(x.type.size for x in access.args[1:] or access.results)


class Ownership:
    def __init__(self, prepared: Prepared) -> None:
        self._survey, self._launch = prepared.survey, prepared.task.launch
        self._counters: dict[Value, tuple[Op, Value, Value]] = {}  # the loop, the start, the step
        for loop in self._survey.all_of(ops.LOOP):
            starts = dict(zip(While.of(loop).params, loop.args, strict=True))
            for counter, step in counters(loop).items():
                self._counters[counter] = loop, starts[counter], step.args[1]
        self.is_private = cache(self._is_private)
        self._terms = cache(self._find_terms)

    def _argument(self, memory: Memory) -> Argument | None:
        if memory.space != GIVEN or len(memory.starts) > 1 or not self._launch:
            return None
        return next(
            (x for start, x in self._launch.arguments.items() if start in memory.starts), None
        )

    def _is_private(self, memory: Memory) -> bool:
        if not (self._launch and (argument := self._argument(memory))):
            return memory.space == "local"
        claims = [
            {(axis, self._told_by(index)) for axis, index in self._indices(op, argument)}
            for op in memory.accesses
        ]
        told = [name for _, names in set.intersection(*claims) for name in names]
        return self._launch.coordinates.issubset(told)

    def can_keep_shadow(self, store: Op, memory: Memory) -> bool:
        """A store's gradient is cleared so that no earlier access gets it. There may be none."""
        argument = self._argument(memory)
        if not (argument and argument.is_first_write) or memory.loads:
            return False
        return self._is_alone(store, memory, argument, memory.accesses)

    def finds_zero(self, load: Op, memory: Memory) -> bool:
        """Whether its gradient is the first to be added to its place, and so can be stored."""
        argument, survey = self._argument(memory), self._survey
        if not (argument and argument.is_zeroed) or memory.writes:
            return False
        later = [x for x in memory.accesses if survey.places[x] >= survey.earliest(load)]
        return self._is_alone(load, memory, argument, later)

    def _is_alone(self, op: Op, memory: Memory, argument: Argument, others: list[Op]) -> bool:
        """Whether it reaches each element once at most, and none that the `others` reach."""
        if not self.is_private(memory):
            return False
        own = [self._counters.get(x) for _, x in self._indices(op, argument) if self._told_by(x)]
        moves_on = {x[0] for x in own if x}.issuperset(self._survey.loops_around(op))
        return moves_on and not any(self._may_meet(op, x) for x in others if x is not op)

    def _may_meet(self, op: Op, other: Op) -> bool:
        (terms, start), (other_terms, other_start) = (self._terms(x.args[0]) for x in (op, other))
        is_beside = start + _bytes_of(op) <= other_start or other_start + _bytes_of(other) <= start
        return not ((terms == other_terms and is_beside) or self._survey.exclude(op, other))

    def _find_terms(self, pointer: Value) -> tuple[list[tuple[Value, int]], int]:
        """An address, as the sum of values times scales, and of a number of bytes."""
        terms: list[tuple[Value, int]] = []
        distance = 0
        while (op := self._survey.makers.get(pointer)) and op.spec is ops.OFFSET:
            pointer, pending = op.args[0], [op.args[1]]
            while pending:
                value = pending.pop()
                if (maker := self._survey.makers.get(value)) and maker.spec is ops.ADD:
                    pending += maker.args
                elif isinstance(value, Constant):
                    distance += value.value * op.attrs["scale"]
                else:
                    terms.append((value, op.attrs["scale"]))
        return [(pointer, 1), *terms], distance

    def _indices(self, access: Op, argument: Argument) -> Iterator[tuple[int, Value]]:
        """Along the argument's own axes. Only an index into a view of all of one has its length."""
        (_, *terms), distance = self._terms(access.args[0])
        end = distance + _bytes_of(access)
        factors = [self._factors(term) for term, _ in terms]
        for (position, stride), (_, scale) in zip(factors, terms, strict=True):
            op = self._survey.makers.get(position)
            # `px.load` reaches on from its index, by a number of bytes or by further strides.
            reaches_on = sum(same(stride, other) for _, other in factors) > 1
            if isinstance(stride, Constant):
                reaches_on |= distance < 0 or end > stride.value * scale
            if op and op.spec is ops.WRAP and not reaches_on:
                index, length = map(self._survey.without_conversions, op.args)
                for axis, (own_length, own_stride) in enumerate(argument.axes):
                    is_known = not isinstance(length, Constant)
                    if is_known and length is own_length and same(stride, own_stride):
                        yield axis, index

    def _factors(self, term: Value) -> tuple[Value, Value]:
        if (op := self._survey.makers.get(term)) and op.spec is ops.MUL:
            return op.args[0], self._survey.without_conversions(op.args[1])
        return term, constant(1)

    def _told_by(self, index: Value) -> frozenset[str]:
        """The coordinates that follow from an index, as from `global_idx.x` or in `grid_range`."""
        _, start, step = self._counters.get(index, (None, index, None))
        extent, names = _FORMS.get(_as_sum(self._survey, start), (None, frozenset()))
        return names if step is None or _as_sum(self._survey, step) == extent else frozenset()
