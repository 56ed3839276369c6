"""Spends what range analysis proved, so that Python's integers cost what C's do.

It drops negative-index wraps, floor fix-ups and decided branches, does 64-bit arithmetic in 32
bits where that is exact, marks arithmetic that cannot overflow, and raises access alignment.
"""

from __future__ import annotations

from collections import defaultdict

from pyptx.ir import intervals, ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.intervals import add, fits, intersect, shift_is_safe, subtract
from pyptx.ir.nodes import Fact, Function, Op, Region, Value
from pyptx.ir.ranges import RangeAnalysis
from pyptx.ir.types import BOOL, I32, PTR, U32, Type

_RING = frozenset({ops.ADD, ops.SUB, ops.MUL})  # low result bits need only low operand bits
_BITWISE = frozenset({ops.AND, ops.OR, ops.XOR})
_SHIFTS = frozenset({ops.SHL, ops.SHR})
_MAX_INDEX_DEPTH = 12
_MAX_ALIGN_BITS = 4


def narrow(function: Function) -> None:
    analysis = RangeAnalysis(function)
    analysis.settle()
    _Narrowing(analysis).walk()


def _word_for(*facts: Fact) -> Type | None:
    """A 32-bit type that holds all of `facts`."""
    return next((t for t in (I32, U32) if all(fits(fact, t) for fact in facts)), None)


def _is_wide(value: Value) -> bool:
    return value.type.is_int and value.type.bits == 64


def _proved(spec: ops.OpSpec, type: Type, args: list[Fact], exact: Fact) -> dict[str, bool]:
    """The attributes that hold for `spec` in `type`, given its operands and its exact result."""
    if not all(fits(fact, type) for fact in args):
        return {}
    nonnegative = all(fact.low >= 0 for fact in args)
    if spec in _RING and fits(exact, type):
        return {"nsw": type.is_signed, "nuw": nonnegative and exact.low >= 0}
    if spec in _SHIFTS:
        return {"safe": shift_is_safe(args[1], type)}
    if spec in (ops.FLOORDIV, ops.MOD):
        return {"safe": args[1].low > 0, "nonnegative": nonnegative}
    return {}


class _Narrowing(RangeAnalysis):
    """One last walk of the settled analysis, which rewrites each op as it passes.

    The analysis keeps seeing the original values: every rewrite ends by defining them again.
    """

    def __init__(self, settled: RangeAnalysis) -> None:
        super().__init__(settled.function)
        self.known = settled.known
        self._b = Builder(Region())
        self._twins: dict[Value, Value] = {}  # the low word of a wide value
        self._jumps: defaultdict[Op, list[tuple[Region, Op]]] = defaultdict(list)
        self._walked: set[Region] = set()

    def region(self, region: Region) -> None:
        self._walked.add(region)
        outer, old_ops = self._b.region, region.ops
        self._b.region, region.ops = region, []
        is_loop = region is not self.function.body
        params = self._narrow_receivers(region.params) if is_loop else []
        for op in old_ops:
            self._b.span = op.span
            goes_on = self.step(op)
            if op.regions:
                self._rewrite_structured(op, region)
            elif not self._rewrite(op):
                region.ops.append(op)
            if op.spec in (ops.EXIT, ops.REPEAT):
                self._jumps[op.target].append((region, op))
            if not goes_on:
                self._b.emit(ops.UNREACHABLE)
                break
        region.params = params or region.params
        self._b.region = outer

    def _narrow_receivers(self, values: list[Value]) -> list[Value]:
        """32-bit stand-ins for those loop parameters or results that need no more."""
        receivers = []
        for value in values:
            if _is_wide(value) and (word := _word_for(self.of(value))):
                receivers.append(Value(word))
                self._define(value, receivers[-1])
            else:
                receivers.append(value)
        return receivers

    def _rewrite_structured(self, op: Op, region: Region) -> None:
        op.regions = [inner for inner in op.regions if inner in self._walked]
        if op.spec is ops.IF and len(op.regions) == 1:
            op.spec, op.args = ops.BLOCK, []
        if op.spec is ops.LOOP:
            self._pass(op, op.regions[0].params)
        region.ops.append(op)
        jumps = self._jumps.pop(op, [])
        exits = any(jump.spec is ops.EXIT for _, jump in jumps)
        op.results = self._narrow_receivers(op.results) if exits else []
        for self._b.region, jump in jumps:
            self._b.region.ops.pop()
            self._pass(jump, op.results if jump.spec is ops.EXIT else op.regions[0].params)
            self._b.region.ops.append(jump)
        self._b.region = region

    def _pass(self, jump: Op, receivers: list[Value]) -> None:
        jump.args = [
            arg if arg.type is to.type else self._low(arg, to.type)
            for arg, to in zip(jump.args, receivers, strict=True)
        ]

    def _low(self, value: Value, word: Type = I32) -> Value:
        return self._b.convert(self._twins.get(value, value), word)

    def _define(self, wide: Value, word: Value) -> None:
        self._twins[wide] = word
        self._b.alias(wide, word, nonnegative=word.type.is_signed and self.of(wide).low >= 0)

    def _rewrite(self, op: Op) -> bool:
        """Emit something better than `op` and return True, or at most annotate it."""
        if op.spec in (ops.LOAD, ops.STORE):
            proved = 1 << min(self.of(op.args[0]).zeros, _MAX_ALIGN_BITS)
            op.attrs["align"] = max(op.attrs["align"], proved)
        elif op.spec is ops.OFFSET and op.attrs["small"]:
            op.args[1] = self._index(op.args[1], Fact(0, I32.max), _MAX_INDEX_DEPTH)
        elif op.spec in intervals.RULES and op.args[-1].type is not PTR:
            return not op.args[-1].type.is_float and self._rewrite_arithmetic(op)
        return False

    def _rewrite_arithmetic(self, op: Op) -> bool:
        b, spec, result = self._b, op.spec, op.result
        args, fact = [self.of(arg) for arg in op.args], self.of(result)
        if spec is ops.CONVERT:
            return self._rewrite_conversion(op, args[0])
        if spec is ops.WRAP:
            if removed := self._never_wraps(op):
                b.alias(result, op.args[0])
            return removed
        if fact.low == fact.high:
            b.alias(result, constant(fact.low, result.type))
            return True
        if spec is ops.ADD_SATURATING and fits(add(*args), result.type):
            spec = ops.ADD
        operands = op.args[1:] if spec is ops.SELECT else op.args
        word = self._word(spec, args, fact) if _is_wide(operands[0]) else None
        type = word or operands[0].type
        values = [arg if arg.type is BOOL or not word else self._low(arg, word) for arg in op.args]
        exact = intervals.RULES[spec](operands[0].type, *args)
        if fits(exact, result.type):
            exact = fact
        divisor = args[-1]
        if spec in (ops.FLOORDIV, ops.MOD) and divisor.low == divisor.high == 1 << divisor.zeros:
            if spec is ops.MOD:
                value = b.apply(ops.AND, values[0], divisor.low - 1)
            else:
                value = b.apply(ops.SHR, values[0], divisor.zeros, safe=True)
        else:
            result_type = BOOL if result.type is BOOL else type
            value = b.value(spec, values, result_type, **_proved(spec, type, args, exact))
        if word and result.type is not BOOL:
            self._define(result, value)
        else:
            b.alias(result, value)
        return True

    @staticmethod
    def _word(spec: ops.OpSpec, args: list[Fact], result: Fact) -> Type | None:
        """The 32-bit type in which `spec` gives the same result, if there is one."""
        if spec in _RING or spec in _BITWISE or spec is ops.SELECT:
            return _word_for(result, *args) or _word_for(result)
        if spec in (ops.CLZ, ops.POPCOUNT, ops.ADD_SATURATING):
            return None
        return _word_for(result, *args)

    def _rewrite_conversion(self, op: Op, source: Fact) -> bool:
        value, result = op.args[0], op.result
        if _is_wide(value) and not _is_wide(result) and (word := _word_for(source)):
            self._b.alias(result, self._low(value, word))
            return True
        if _is_wide(result) and fits(source, result.type) and (word := _word_for(source)):
            self._define(result, self._low(value, word))
            return True
        return False

    def _index(self, value: Value, bound: Fact, depth: int) -> Value:
        """The low word of an index that is only ever used while it lies within `bound`.

        The bound passes down to the terms of a sum, which shows that they cannot overflow either.
        That is known for this access alone, so the arithmetic is emitted again for it.
        """
        b, op = self._b, self.definitions.get(value)
        fact = intersect(self.of(value), bound)
        if op is None or depth == 0 or not _is_wide(value):
            return self._low(value)
        if op.spec is ops.WRAP:
            return self._wrapped_index(op, depth)
        if op.spec is ops.CONVERT and op.args[0].type.is_float and fits(fact, I32):
            return b.convert(op.args[0], I32)
        if value in self._twins and fits(self.known[value], I32) and not self._has_wrap(op):
            return self._low(value)
        if op.spec not in _RING:
            return self._low(value)
        x, y = (self.of(arg) for arg in op.args)
        exact = intervals.RULES[op.spec](value.type, x, y)
        if fits(exact, value.type):
            x, y = _operand_bounds(op.spec, fact, x, y)
            attrs = _proved(op.spec, I32, [x, y], fact)
        else:
            attrs = {}
        # Splitting the depth bounds the work even when operands are shared.
        left = self._index(op.args[0], x, depth - 1)
        right = self._index(op.args[1], y, depth * 2 // 3)
        return b.apply(op.spec, left, right, **attrs)

    def _has_wrap(self, op: Op, depth: int = 6) -> bool:
        """Whether `op` is offset arithmetic, which is better redone from its wrapped indices."""
        if op.spec is ops.WRAP:
            return True
        inner = [self.definitions.get(arg) for arg in op.args] if op.spec in _RING else []
        return depth > 0 and any(o is not None and self._has_wrap(o, depth - 1) for o in inner)

    def _never_wraps(self, op: Op) -> bool:
        index = op.args[0]
        return op.attrs["nonnegative"] or self.of(index).low >= 0 or self.reconsider(index).low >= 0

    def _wrapped_index(self, op: Op, depth: int) -> Value:
        b, (index, length) = self._b, op.args
        limit = self.of(length).high
        if limit > I32.max:
            return self._low(op.result)
        if self._never_wraps(op):
            return self._index(index, Fact(0, limit - 1), depth - 1)
        # Read as unsigned, a negative index is huge, and adding the length makes it the smaller.
        word = b.convert(self._index(index, Fact(-limit, limit - 1), depth - 1), U32)
        wrapped = b.apply(ops.MIN, word, b.apply(ops.ADD, word, self._low(length, U32)))
        return b.convert(wrapped, I32)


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
