"""The derivatives of arithmetic. Both modes use them, since a product is its own transpose."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pyptx.ir import ops
from pyptx.ir.builder import Builder, Operand, constant
from pyptx.ir.gradients import marks
from pyptx.ir.gradients.shapes import Values, zero
from pyptx.ir.nodes import Constant, Op, Region, Value
from pyptx.ir.rewriting import rewrite_region
from pyptx.ir.types import F32, Type

FLAT = frozenset({"floor", "ceil", "trunc", "rint", "round", "logb"})  # their derivative is zero
SUMS = frozenset({marks.BLOCK_SUM, marks.WARP_SUM})


def wide(type: Type) -> Type:
    """The type of a float's derivative."""
    return F32 if type.is_narrow_float else type


class Slope(NamedTuple):
    """A derivative, which may be a multiple of an earlier one, its `source`.

    Where that is zero, as on the side that a branch has not chosen, so is this, even if the factor
    is infinite or NaN. The test for that is put off until slopes of different sources meet.
    """

    value: Value
    source: Value | None = None

    def settled(self, b: Builder) -> Value:
        if self.source is None or (isinstance(self.source, Constant) and self.source.value):
            return self.value
        return b.emit(marks.MULTIPLE, [self.source, self.value], [self.value.type]).result

    def plus(self, b: Builder, other: Slope) -> Slope:
        if self.source is other.source:
            return Slope(b.apply(ops.ADD, self.value, other.value), self.source)
        return Slope(b.apply(ops.ADD, self.settled(b), other.settled(b)))

    def scaled(self, b: Builder, spec: ops.OpSpec, factor: Value) -> Slope:
        """`spec` is MUL or DIV."""
        is_harmless = isinstance(factor, Constant) and 0 < abs(factor.value) < math.inf
        source = self.source if is_harmless else self.source or self.value
        return Slope(b.apply(spec, self.value, factor), source)

    def only_if(self, b: Builder, condition: Value) -> Slope:
        return Slope(b.select(condition, self.settled(b), 0))

    def converted(self, b: Builder, type: Type) -> Slope:
        return Slope(b.convert(self.value, type), self.source)


def expand_multiples(root: Region, is_last: bool) -> None:
    """Spell out the tests of settled slopes."""
    multiples = {op.result: op for op in root.walk() if op.spec is marks.MULTIPLE}

    def replacement(b: Builder, op: Op) -> Value | None:
        if op.spec is marks.MULTIPLE:
            source, value = op.args
            is_void = b.apply(ops.EQ, source, 0)
            if not is_last:  # a further derivative must see the product, even where it is zero
                is_void = b.apply(ops.AND, is_void, b.apply(ops.NE, value, value))
            return b.select(is_void, 0, value)
        if is_last and op.spec is ops.ADD:
            for total, term in (op.args, op.args[::-1]):
                if term in multiples:  # a conditional multiply-add is one instruction
                    source, value = multiples[term].args
                    more = b.apply(ops.ADD, total, value)
                    return b.select(b.apply(ops.EQ, source, 0), total, more)
        return None

    rewrite_region(root, replacement)


class Term:
    """A float of the IR, with Python's operators."""

    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value = b, value

    def _operand(self, other: Term | float) -> Operand:
        return other.value if isinstance(other, Term) else other

    def _apply(self, spec: ops.OpSpec, *operands: Term | float, **attrs: str) -> Term:
        return Term(self.b, self.b.apply(spec, *map(self._operand, operands), **attrs))

    def __add__(self, other: Term | float) -> Term:
        return self._apply(ops.ADD, self, other)

    def __sub__(self, other: Term | float) -> Term:
        return self._apply(ops.SUB, self, other)

    def __rsub__(self, other: float) -> Term:
        return self._apply(ops.SUB, other, self)

    def __mul__(self, other: Term | float) -> Term:
        return self._apply(ops.MUL, self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self._apply(ops.DIV, self, other)

    def __rtruediv__(self, other: float) -> Term:
        return self._apply(ops.DIV, other, self)

    def __neg__(self) -> Term:
        return self._apply(ops.NEG, self)

    def call(self, name: str, *others: Term | float) -> Term:
        return self._apply(ops.MATH, self, *others, name=name)

    def test(self, spec: ops.OpSpec, other: Term | float) -> Value:
        return self._apply(spec, self, other).value

    def where(self, condition: Value, otherwise: Term | float) -> Term:
        return Term(self.b, self.b.select(condition, self.value, self._operand(otherwise)))

    def number(self, value: float) -> Term:
        return Term(self.b, constant(value, self.value.type))

    def sign(self) -> Term:
        below = self.number(-1).where(self.test(ops.LT, 0), 0)
        return self.number(1).where(self.number(0).test(ops.LT, self), below)


_DIGAMMA_SHIFT = 12
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def _digamma(x: Term) -> Term:
    """By reflection to the right, a recurrence away from zero, and Stirling's series."""
    is_left = x.test(ops.LT, 0.5)
    right = (1 - x).where(is_left, x)
    far = right + _DIGAMMA_SHIFT
    series, inverse_square = x.number(0), 1 / (far * far)
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = (series + coefficient) * inverse_square
    total = far.call("log") - 0.5 / far - series
    for k in range(_DIGAMMA_SHIFT):
        total = total - 1 / (right + k)
    return (total - math.pi / ((x - x.call("rint")) * math.pi).call("tan")).where(is_left, total)


def _or_zero(numerator: Term, length: Term) -> Term:
    return (numerator / length).where(length.test(ops.NE, 0), 0)


def _power_of_base(x: Term, y: Term, _: Term) -> Term:
    return (y * x.call("pow", y - 1)).where(y.test(ops.NE, 0), 0)


def _over_hypot(numerator: Term, x: Term, y: Term) -> Term:
    length = x.call("hypot", y)
    return _or_zero(_or_zero(numerator, length), length)


_GAUSS = 2 / math.sqrt(math.pi)
# For each operand, a function of all the operands and then the result. None is a zero.
_MATH: dict[str, tuple[Callable[..., Term] | None, ...]] = {
    "acos": (lambda x, r: -((1 - x) * (x + 1)).call("rsqrt"),),
    "acosh": (lambda x, r: (x - 1).call("rsqrt") * (x + 1).call("rsqrt"),),
    "asin": (lambda x, r: ((1 - x) * (x + 1)).call("rsqrt"),),
    "asinh": (lambda x, r: 1 / x.call("hypot", 1),),
    "atan": (lambda x, r: 1 / (x * x + 1),),
    "atan2": (lambda y, x, r: _over_hypot(x, x, y), lambda y, x, r: _over_hypot(-y, x, y)),
    "atanh": (lambda x, r: 1 / ((1 - x) * (x + 1)),),
    "cbrt": (lambda x, r: (1 / 3) / (r * r),),
    "copysign": (lambda x, y, r: x.sign() * r.sign(), None),
    "cos": (lambda x, r: -x.call("sin"),),
    "cosh": (lambda x, r: x.call("sinh"),),
    "erf": (lambda x, r: (-x * x).call("exp") * _GAUSS,),
    "erfc": (lambda x, r: (-x * x).call("exp") * -_GAUSS,),
    "exp": (lambda x, r: r,),
    "exp2": (lambda x, r: r * math.log(2),),
    "expm1": (lambda x, r: x.call("exp"),),
    "fmod": (lambda x, y, r: x.number(1), lambda x, y, r: ((r - x) / y).call("rint")),
    "hypot": (lambda x, y, r: _or_zero(x, r), lambda x, y, r: _or_zero(y, r)),
    "ldexp": (lambda x, n, r: x.number(1).call("ldexp", n), None),
    "lgamma": (lambda x, r: _digamma(x),),
    "log": (lambda x, r: 1 / x,),
    "log10": (lambda x, r: (1 / math.log(10)) / x,),
    "log1p": (lambda x, r: 1 / (x + 1),),
    "log2": (lambda x, r: (1 / math.log(2)) / x,),
    "nextafter": (lambda x, y, r: x.number(1), None),
    "pow": (_power_of_base, lambda x, y, r: (r * x.call("log")).where(x.test(ops.NE, 0), 0)),
    "remainder": (lambda x, y, r: x.number(1), lambda x, y, r: ((r - x) / y).call("rint")),
    "rsqrt": (lambda x, r: r * r * r * -0.5,),
    "sin": (lambda x, r: x.call("cos"),),
    "sinh": (lambda x, r: x.call("cosh"),),
    "sqrt": (lambda x, r: 0.5 / r,),
    "tan": (lambda x, r: r * r + 1,),
    "tanh": (lambda x, r: (1 - r) * (r + 1),),
    "tgamma": (lambda x, r: r * _digamma(x),),
}
_ALL_OPERANDS = frozenset({*ops.RING, ops.DIV, ops.NEG, ops.ABS, ops.FMA, ops.MIN, ops.MAX})


def carriers(op: Op, level: int) -> list[int] | None:
    """The operands on which a float result depends smoothly; None if the op has no derivative."""
    if op.spec in _ALL_OPERANDS:
        return list(range(len(op.args)))
    if op.spec is ops.SELECT:
        return [1, 2]
    if op.spec in SUMS:
        return [len(op.args) - 1]
    if op.spec is ops.CONVERT:
        return [0] if op.args[0].type.is_float else []
    if op.spec is marks.CARRY and op.attrs["level"] in (level, None):
        return list(range(1, len(op.args)))
    if op.spec is ops.MATH:
        name = op.attrs["name"]
        return [] if name in FLAT else [i for i, rule in enumerate(_MATH[name]) if rule]
    return None


def through(b: Builder, op: Op, place: int, slope: Slope, get: Callable[[Value], Value]) -> Slope:
    """`slope`, times the derivative of the result by one operand. `get` gives the op's values."""

    def term(value: Value) -> Term:
        return Term(b, b.convert(get(value), wide(value.type)))

    spec, args = op.spec, op.args
    if spec is ops.NEG or (spec is ops.SUB and place == 1):
        return Slope(b.apply(ops.NEG, slope.value), slope.source)
    if spec in (ops.MUL, ops.FMA) and place < 2:
        return slope.scaled(b, ops.MUL, term(args[1 - place]).value)
    if spec is ops.DIV:
        quotient = slope.scaled(b, ops.DIV, term(args[1]).value)
        return quotient.scaled(b, ops.MUL, (-term(op.result)).value) if place else quotient
    if spec is ops.ABS:
        return slope.scaled(b, ops.MUL, term(args[0]).sign().value)
    if spec in (ops.SELECT, ops.MIN, ops.MAX):
        is_select = spec is ops.SELECT
        is_first = get(args[0]) if is_select else b.apply(ops.EQ, get(args[0]), get(op.result))
        return slope.only_if(b, b.negate(is_first) if place == len(args) - 1 else is_first)
    if spec in SUMS:
        return Slope(b.value(spec, [*args[:-1], slope.settled(b)], slope.value.type))
    if spec is ops.MATH:
        rule = _MATH[op.attrs["name"]][place]
        assert rule is not None
        return slope.scaled(b, ops.MUL, rule(*map(term, (*args, op.result))).value)
    return slope


class Slopes(dict[Value, Slope]):
    """Of the values that have one so far."""

    def add(self, b: Builder, value: Value, slope: Slope) -> None:
        slope = slope.converted(b, wide(value.type))
        self[value] = self[value].plus(b, slope) if value in self else slope

    def settled(self, b: Builder, values: Values) -> Values:
        return [self[x].settled(b) if x in self else zero(wide(x.type)) for x in values]

    def take(self, b: Builder, values: Values) -> Values:
        found = self.settled(b, values)
        for value in values:
            self.pop(value, None)
        return found
