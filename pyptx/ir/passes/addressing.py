"""Computes the offsets in small arrays in 32 bits, as a variable part and a constant.

An offset is only ever used while it lies inside its array. That bound passes down to the terms of
a sum, and shows that they cannot overflow either. It is known for this access alone, so the
arithmetic is emitted again for it. Neighbouring elements then share one variable part.
"""

from __future__ import annotations

from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.analysis import intervals
from pyptx.ir.analysis.intervals import add, exactly, fits, intersect, proved, subtract
from pyptx.ir.analysis.ranges import RangeAnalysis
from pyptx.ir.builder import Builder, constant
from pyptx.ir.nodes import Constant, Fact, Op, Region, Value
from pyptx.ir.types import I32, U32, Type

_MAX_DEPTH = 12
_MAX_CONSTANT = (1 << 31) - ops.SMALL_SPAN


class Narrowing(RangeAnalysis):
    """A settled analysis that is emitting code, as the pass in `narrow.py` is."""

    def __init__(self, settled: RangeAnalysis) -> None:
        super().__init__(settled.function)
        self.known = settled.known
        self.b = Builder(Region())
        self.twins: dict[Value, Value] = {}  # the low word of a wide value

    def low(self, value: Value, word: Type = I32) -> Value:
        return self.b.convert(self.twins.get(value, value), word)

    def never_wraps(self, op: Op) -> bool:
        index = op.args[0]
        return op.attrs["nonnegative"] or self.of(index).low >= 0 or self.reconsider(index).low >= 0


class Index(NamedTuple):
    """`word + rest`, modulo 2**32, of a number that satisfies `fact`."""

    word: Value
    rest: int
    fact: Fact

    @property
    def word_fact(self) -> Fact:
        return subtract(self.fact, exactly(self.rest))


def rewrite_offset(n: Narrowing, op: Op) -> bool:
    index = _index(n, op.args[1], Fact(0, ops.SMALL_SPAN - 1), _MAX_DEPTH)
    pointer = n.b.offset(op.args[0], index.word, op.attrs["scale"])
    n.b.alias(op.result, n.b.offset(pointer, constant(index.rest, I32), op.attrs["scale"]))
    return True


def _whole(n: Narrowing, index: Index) -> Index:
    flags = proved(ops.ADD, I32, [index.word_fact, exactly(index.rest)], index.fact)
    return Index(n.b.apply(ops.ADD, index.word, index.rest, **flags), 0, index.fact)


def _index(n: Narrowing, value: Value, bound: Fact, depth: int) -> Index:
    op, fact = n.definitions.get(value), intersect(n.of(value), bound)
    if isinstance(value, Constant) and abs(value.value) <= _MAX_CONSTANT:
        return Index(constant(0, I32), value.value, n.of(value))
    if op is None or depth == 0 or value.type.bits < 64:
        return Index(n.low(value), 0, fact)
    if op.spec is ops.WRAP:
        return _wrapped(n, op, fact, depth)
    if op.spec is ops.CONVERT and op.args[0].type.is_float and fits(fact, I32):
        return Index(n.b.convert(op.args[0], I32), 0, fact)
    is_narrow = value in n.twins and fits(n.known[value], I32)
    if op.spec not in ops.RING or (is_narrow and not _is_worth_splitting(n, op)):
        return Index(n.low(value), 0, fact)
    x, y = (n.of(arg) for arg in op.args)
    if not fits(intervals.RULES[op.spec](value.type, x, y), value.type):
        return Index(n.b.apply(op.spec, *(n.low(arg) for arg in op.args)), 0, fact)
    x, y = _operand_bounds(op.spec, fact, x, y)
    # Splitting the depth bounds the work even when operands are shared.
    left, right = _index(n, op.args[0], x, depth - 1), _index(n, op.args[1], y, depth * 2 // 3)
    return _combine(n, op.spec, left, right, fact)


def _combine(n: Narrowing, spec: ops.OpSpec, left: Index, right: Index, fact: Fact) -> Index:
    if spec is not ops.MUL:
        rest = left.rest + right.rest if spec is ops.ADD else left.rest - right.rest
    else:
        if isinstance(left.word, Constant):
            left, right = right, left
        right = _whole(n, right)
        left = left if isinstance(right.word, Constant) else _whole(n, left)
        rest = left.rest * getattr(right.word, "value", 0)
    if abs(rest) > _MAX_CONSTANT:
        left, right, rest = _whole(n, left), _whole(n, right), 0
    flags = proved(spec, I32, [left.word_fact, right.word_fact], subtract(fact, exactly(rest)))
    return Index(n.b.apply(spec, left.word, right.word, **flags), rest, fact)


def _is_worth_splitting(n: Narrowing, op: Op, depth: int = 4) -> bool:
    """Whether `op` has a wrapped index or an added constant in it."""
    if op.spec is ops.WRAP or (
        op.spec in (ops.ADD, ops.SUB) and any(isinstance(x, Constant) for x in op.args)
    ):
        return True
    inner = [n.definitions.get(arg) for arg in op.args] if op.spec in ops.RING else []
    return depth > 0 and any(o is not None and _is_worth_splitting(n, o, depth - 1) for o in inner)


def _wrapped(n: Narrowing, op: Op, fact: Fact, depth: int) -> Index:
    b, (index, length) = n.b, op.args
    limit = n.of(length).high
    if limit > I32.max:
        return Index(n.low(op.result), 0, fact)
    if n.never_wraps(op):
        return _index(n, index, intersect(Fact(0, limit - 1), fact), depth - 1)
    # Read as unsigned, a negative index is huge, and adding the length makes it the smaller.
    word = b.convert(_whole(n, _index(n, index, Fact(-limit, limit - 1), depth - 1)).word, U32)
    wrapped = b.apply(ops.MIN, word, b.apply(ops.ADD, word, n.low(length, U32)))
    return Index(b.convert(wrapped, I32), 0, fact)


def _operand_bounds(spec: ops.OpSpec, result: Fact, x: Fact, y: Fact) -> tuple[Fact, Fact]:
    """Sharpen the operands of an op that does not wrap, given its result."""
    if spec is ops.ADD:
        return intersect(x, subtract(result, y)), intersect(y, subtract(result, x))
    if spec is ops.SUB:
        return intersect(x, add(result, y)), intersect(y, subtract(x, result))
    size = max(-result.low, result.high)
    return (
        intersect(x, Fact(-(size // y.low), size // y.low)) if y.low > 0 else x,
        intersect(y, Fact(-(size // x.low), size // x.low)) if x.low > 0 else y,
    )
