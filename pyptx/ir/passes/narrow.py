"""Spends what range analysis proved, so that Python's integers cost what C's do.

It drops negative-index wraps, floor fix-ups and decided branches, does 64-bit arithmetic in 32
bits where that is exact, marks arithmetic that cannot overflow, and raises access alignment.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from pyptx.ir import ops
from pyptx.ir.analysis import intervals
from pyptx.ir.analysis.intervals import add, fits
from pyptx.ir.analysis.ranges import RangeAnalysis
from pyptx.ir.builder import constant
from pyptx.ir.nodes import Fact, Function, Module, Op, Region, Value
from pyptx.ir.passes import addressing
from pyptx.ir.passes.versioning import version_loops
from pyptx.ir.types import BOOL, I32, PTR, U32, U64, Type

_BITWISE = frozenset({ops.AND, ops.OR, ops.XOR})
_SAME_IN_ANY_WIDTH = {  # if their operands and their result fit
    *(ops.FLOORDIV, ops.MOD, ops.SHL, ops.SHR, ops.ABS, ops.WRAP, ops.MIN, ops.MAX),
    *ops.COMPARISONS,
}
_MAX_ALIGN_BITS = 4
_MANY_COMPARISONS = 8


def narrow(module: Module) -> None:
    for function in module.functions:
        _narrow_function(function)


def _narrow_function(function: Function) -> None:
    analysis = RangeAnalysis(function)
    analysis.settle()
    if version_loops(analysis):
        analysis = RangeAnalysis(function)
        analysis.settle()
    _Pass(analysis).walk()


def _word_for(*facts: Fact) -> Type | None:
    """A 32-bit type that holds all of `facts`."""
    return next((t for t in (I32, U32) if all(fits(fact, t) for fact in facts)), None)


def _is_wide(value: Value) -> bool:
    return value.type.is_int and value.type.bits == 64


class _Pass(addressing.Narrowing):
    """One last walk of the settled analysis, which rewrites each op as it passes.

    The analysis keeps seeing the original values: every rewrite ends by defining them again.
    """

    def __init__(self, settled: RangeAnalysis) -> None:
        super().__init__(settled)
        self._jumps: defaultdict[Op, list[tuple[Region, Op]]] = defaultdict(list)
        self._walked: set[Region] = set()
        tests = (op for op in self.function.body.walk() if op.spec in (ops.EQ, ops.NE))
        self._times_compared = Counter(arg for op in tests for arg in op.args)

    def region(self, region: Region) -> None:
        self._walked.add(region)
        outer, old_ops = self.b.region, region.ops
        self.b.region, region.ops = region, []
        is_loop = region is not self.function.body
        params = self._narrow_receivers(region.params) if is_loop else []
        for op in old_ops:
            self.b.span = op.span
            goes_on = self.step(op)
            if op.regions:
                self._rewrite_structured(op, region)
            elif not self._rewrite(op):
                region.ops.append(op)
            if op.spec in (ops.EXIT, ops.REPEAT):
                self._jumps[op.target].append((region, op))
            if not goes_on:
                self.b.emit(ops.UNREACHABLE)
                break
        region.params = params or region.params
        self.b.region = outer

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
        for self.b.region, jump in jumps:
            self.b.region.ops.pop()
            self._pass(jump, op.results if jump.spec is ops.EXIT else op.regions[0].params)
            self.b.region.ops.append(jump)
        self.b.region = region

    def _pass(self, jump: Op, receivers: list[Value]) -> None:
        jump.args = [
            arg if arg.type is to.type else self.low(arg, to.type)
            for arg, to in zip(jump.args, receivers, strict=True)
        ]

    def _define(self, wide: Value, word: Value) -> None:
        self.twins[wide] = word
        self.b.alias(wide, word, nonnegative=word.type.is_signed and self.of(wide).low >= 0)

    def _rewrite(self, op: Op) -> bool:
        """Emit something better than `op` and return True, or at most annotate it."""
        if op.spec in (ops.LOAD, ops.STORE):
            proved = 1 << min(self.of(op.args[0]).zeros, _MAX_ALIGN_BITS)
            op.attrs["align"] = max(op.attrs["align"], proved)
        elif op.spec is ops.OFFSET and op.attrs["small"]:
            return addressing.rewrite_offset(self, op)
        elif op.spec in intervals.RULES and op.args[-1].type is not PTR:
            return not op.args[-1].type.is_float and self._rewrite_arithmetic(op)
        return False

    def _rewrite_arithmetic(self, op: Op) -> bool:
        b, spec, result = self.b, op.spec, op.result
        args, fact = [self.of(arg) for arg in op.args], self.of(result)
        if spec is ops.CONVERT:
            return self._rewrite_conversion(op, args[0])
        if spec is ops.WRAP:
            if removed := self.never_wraps(op):
                b.alias(result, op.args[0])
            return removed
        if fact.low == fact.high:
            b.alias(result, constant(fact.low, result.type))
            return True
        if spec is ops.ADD_SATURATING and fits(add(*args), result.type):
            spec = ops.ADD
        if spec in (ops.EQ, ops.NE) and self._rewrite_equality(op):
            return True
        operands = op.args[1:] if spec is ops.SELECT else op.args
        word = self._word(spec, args, fact) if _is_wide(operands[0]) else None
        type = word or operands[0].type
        values = [arg if arg.type is BOOL or not word else self.low(arg, word) for arg in op.args]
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
            value = b.value(spec, values, result_type, **intervals.proved(spec, type, args, exact))
        if word and result.type is not BOOL:
            self._define(result, value)
        else:
            b.alias(result, value)
        return True

    def _rewrite_equality(self, op: Op) -> bool:
        """A wide number that is compared with many small ones, as a label is with a tile's columns,
        is clamped to a word. LLVM does that only once."""
        for small, wide in (op.args, op.args[::-1]):
            is_common = _is_wide(wide) and self._times_compared[wide] >= _MANY_COMPARISONS
            fact = self.of(small)
            if is_common and not _word_for(self.of(wide)) and 0 <= fact.low <= fact.high < U32.max:
                clamped = self.b.apply(ops.MIN, self.b.convert(wide, U64), U32.max)
                words = self.low(small, U32), self.b.convert(clamped, U32)
                self.b.alias(op.result, self.b.apply(op.spec, *words))
                return True
        return False

    @staticmethod
    def _word(spec: ops.OpSpec, args: list[Fact], result: Fact) -> Type | None:
        """The 32-bit type in which `spec` gives the same result, if there is one."""
        if spec in ops.RING or spec in _BITWISE or spec is ops.SELECT:
            return _word_for(result, *args) or _word_for(result)
        return _word_for(result, *args) if spec in _SAME_IN_ANY_WIDTH else None

    def _rewrite_conversion(self, op: Op, source: Fact) -> bool:
        value, result = op.args[0], op.result
        if _is_wide(value) and not _is_wide(result) and (word := _word_for(source)):
            self.b.alias(result, self.low(value, word))
            return True
        if _is_wide(result) and fits(source, result.type) and (word := _word_for(source)):
            self._define(result, self.low(value, word))
            return True
        return False
