"""Interval arithmetic: what the facts about an op's operands say about its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from pyptx.ir import ops
from pyptx.ir.nodes import Fact, Op
from pyptx.ir.types import BOOL, Type

ALL_ZEROS = 64
TRUE, FALSE, EITHER = Fact(1, 1), Fact(0, 0, ALL_ZEROS), Fact(0, 1)


@cache
def anything(type: Type) -> Fact:
    return Fact(type.min, type.max)


def trailing_zeros(n: int) -> int:
    return (n & -n).bit_length() - 1 if n else ALL_ZEROS


def exactly(n: int) -> Fact:
    return Fact(n, n, trailing_zeros(n))


def union(a: Fact, b: Fact) -> Fact:
    return Fact(min(a.low, b.low), max(a.high, b.high), min(a.zeros, b.zeros))


def intersect(a: Fact, b: Fact) -> Fact:
    """Both facts at once. If they conflict the code is dead, and `a` will do."""
    low, high = max(a.low, b.low), min(a.high, b.high)
    return Fact(low, high, max(a.zeros, b.zeros)) if low <= high else a


def fits(fact: Fact, type: Type) -> bool:
    return type.min <= fact.low and fact.high <= type.max


def _hull(values: Sequence[int], zeros: int = 0) -> Fact:
    return Fact(min(values), max(values), min(zeros, ALL_ZEROS))


def add(a: Fact, b: Fact) -> Fact:
    return Fact(a.low + b.low, a.high + b.high, min(a.zeros, b.zeros))


def subtract(a: Fact, b: Fact) -> Fact:
    return Fact(a.low - b.high, a.high - b.low, min(a.zeros, b.zeros))


def _mul(t: Type, a: Fact, b: Fact) -> Fact:
    corners = (a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)
    return _hull(corners, a.zeros + b.zeros)


def _add_saturating(t: Type, a: Fact, b: Fact) -> Fact:
    total = add(a, b)
    return total if fits(total, t) else _hull([max(t.min, min(t.max, n)) for n in total[:2]])


def _floordiv(t: Type, a: Fact, b: Fact) -> Fact:
    divisors = {d for d in (b.low, -1, 1, b.high) if d and b.low <= d <= b.high}
    results = [n // d for n in a[:2] for d in divisors]
    if b.low <= 0 <= b.high:
        results.append(0)
    power_of_two = b.low == b.high == 1 << b.zeros
    return _hull(results, max(0, a.zeros - b.zeros) if power_of_two else 0)


def _mod(t: Type, a: Fact, b: Fact) -> Fact:
    high = max(0, b.high - 1)
    return Fact(min(0, b.low + 1), min(high, a.high) if a.low >= 0 else high, min(a.zeros, b.zeros))


def _bitwise(a: Fact, b: Fact) -> Fact:
    """Bounds that hold for and, or and xor alike."""
    size = 1 << max(max(n, ~n) for n in (*a[:2], *b[:2])).bit_length()
    return Fact(0 if min(a.low, b.low) >= 0 else -size, size - 1, min(a.zeros, b.zeros))


def _and(t: Type, a: Fact, b: Fact) -> Fact:
    if t is BOOL:
        return Fact(a.low & b.low, a.high & b.high)
    limits = [x.high for x in (a, b) if x.low >= 0]
    low, high = (0, min(limits)) if limits else _bitwise(a, b)[:2]
    return Fact(low, high, max(a.zeros, b.zeros))


def _or(t: Type, a: Fact, b: Fact) -> Fact:
    return Fact(a.low | b.low, a.high | b.high) if t is BOOL else _bitwise(a, b)


def _xor(t: Type, a: Fact, b: Fact) -> Fact:
    return exactly(a.low ^ b.low) if a.low == a.high and b.low == b.high else _bitwise(a, b)


def shift_is_safe(count: Fact, type: Type) -> bool:
    return count.low >= 0 and count.high < type.bits


def _shl(t: Type, a: Fact, b: Fact) -> Fact:
    if not shift_is_safe(b, t):
        return Fact(t.min, t.max, a.zeros)
    return _mul(t, a, Fact(1 << b.low, 1 << b.high, b.low))


def _shr(t: Type, a: Fact, b: Fact) -> Fact:
    counts = b[:2] if shift_is_safe(b, t) else (0, t.bits)
    return _hull([n >> count for n in a[:2] for count in counts], max(0, a.zeros - counts[1]))


def _abs(t: Type, a: Fact) -> Fact:
    return Fact(max(0, a.low, -a.high), max(-a.low, a.high), a.zeros)


def _wrap(t: Type, index: Fact, length: Fact) -> Fact:
    if index.low >= 0:
        return intersect(index, Fact(0, length.high - 1))
    return Fact(0, max(0, length.high - 1), min(index.zeros, length.zeros))


def _eq(t: Type, a: Fact, b: Fact) -> Fact:
    if a.high < b.low or b.high < a.low:
        return FALSE
    return TRUE if a.low == a.high == b.low == b.high else EITHER


def _select(t: Type, condition: Fact, a: Fact, b: Fact) -> Fact:
    return a if condition.low else union(a, b) if condition.high else b


# Each rule gives the result of exact arithmetic, before it wraps.
RULES: dict[ops.OpSpec, Callable[..., Fact]] = {
    ops.ADD: lambda t, a, b: add(a, b),
    ops.SUB: lambda t, a, b: subtract(a, b),
    ops.MUL: _mul,
    ops.ADD_SATURATING: _add_saturating,
    ops.FLOORDIV: _floordiv,
    ops.MOD: _mod,
    ops.AND: _and,
    ops.OR: _or,
    ops.XOR: _xor,
    ops.SHL: _shl,
    ops.SHR: _shr,
    ops.ABS: _abs,
    ops.WRAP: _wrap,
    ops.MIN: lambda t, a, b: Fact(min(a.low, b.low), min(a.high, b.high), min(a.zeros, b.zeros)),
    ops.MAX: lambda t, a, b: Fact(max(a.low, b.low), max(a.high, b.high), min(a.zeros, b.zeros)),
    ops.POPCOUNT: lambda t, a: Fact(0, t.bits),
    ops.CLZ: lambda t, a: Fact(0, t.bits),
    ops.EQ: _eq,
    ops.NE: lambda t, a, b: _xor(t, _eq(t, a, b), TRUE),
    ops.LT: lambda t, a, b: TRUE if a.high < b.low else FALSE if a.low >= b.high else EITHER,
    ops.LE: lambda t, a, b: TRUE if a.high <= b.low else FALSE if a.low > b.high else EITHER,
    ops.SELECT: _select,
    ops.CONVERT: lambda t, a: a if t is not BOOL or fits(a, BOOL) else EITHER,
}


def evaluate(op: Op, args: Sequence[Fact]) -> Fact:
    """A fact about the op's one integer, bool or pointer result."""
    type = op.result.type
    if rule := RULES.get(op.spec):
        if op.args[-1].type.is_float:
            return anything(type)
        fact = rule(type, *args)
        return fact if fits(fact, type) else Fact(type.min, type.max, fact.zeros)
    if op.spec is ops.REGISTER:
        return Fact(op.attrs["low"], op.attrs["high"])
    if op.spec is ops.OFFSET:
        zeros = min(args[0].zeros, args[1].zeros + trailing_zeros(op.attrs["scale"]))
        return Fact(type.min, type.max, zeros)
    if "buffer" in op.attrs or op.spec is ops.DYNAMIC_SHARED:
        align = op.attrs["buffer"].align if "buffer" in op.attrs else op.attrs["align"]
        return Fact(type.min, type.max, trailing_zeros(align))
    return anything(type)


def proved(spec: ops.OpSpec, type: Type, args: list[Fact], exact: Fact) -> dict[str, bool]:
    """The attributes that hold for `spec` in `type`, given its operands and its exact result."""
    if not all(fits(fact, type) for fact in args):
        return {}
    nonnegative = all(fact.low >= 0 for fact in args)
    if spec in ops.RING and fits(exact, type):
        return {"nsw": type.is_signed, "nuw": nonnegative and exact.low >= 0}
    if spec in (ops.SHL, ops.SHR):
        return {"safe": shift_is_safe(args[1], type)}
    if spec in (ops.FLOORDIV, ops.MOD):
        return {"safe": args[1].low > 0, "nonnegative": nonnegative}
    return {}
