"""Rewrites what a back end lacks in terms of what it has: narrow floats, and some atomics."""

from __future__ import annotations

from collections.abc import Callable, Collection

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.nodes import Module, Op, Region, Value
from pyptx.ir.rewriting import rewrite
from pyptx.ir.types import F8E4M3, F32, F64, U32, UNSIGNED, Type, nan_bits, overflow_bits

ATOMIC_UPDATES = {
    "add": ops.ADD,
    "min": ops.MIN,
    "max": ops.MAX,
    "and": ops.AND,
    "or": ops.OR,
    "xor": ops.XOR,
}
_COMPUTES = frozenset(
    {ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.MIN, ops.MAX, ops.NEG, ops.ABS, *ops.COMPARISONS}
)
_F32_INFINITY = overflow_bits(F32)


def expand_atomics(module: Module, is_native: Callable[[str, Type], bool]) -> None:
    """Turn the atomic updates that are not native into compare-and-swap loops."""

    def expansion(b: Builder, op: Op) -> Value | None:
        if op.spec is not ops.ATOMIC or is_native(op.attrs["name"], op.result.type):
            return None
        (pointer, operand), type = op.args, op.result.type
        word = UNSIGNED[type.bits]
        attrs = {**op.attrs, "lock_free": True}
        first = b.value(ops.ATOMIC_LOAD, [pointer], word, **{**attrs, "order": "relaxed"})
        loop = b.emit(ops.LOOP, [first], [word], unroll=1)
        expected = Value(word)
        loop.regions = [Region([expected])]
        body = Builder(loop.regions[0])
        if op.attrs["name"] != "exchange":
            update = ATOMIC_UPDATES[op.attrs["name"]]
            operand = body.apply(update, body.bitcast(expected, type), operand)
        desired = body.bitcast(operand, word)
        seen = body.value(ops.ATOMIC_CAS, [pointer, expected, desired], word, **attrs)
        branch = body.emit(ops.IF, [body.apply(ops.EQ, seen, expected)])
        branch.regions = [Region(), Region()]
        Builder(branch.regions[0]).emit(ops.EXIT, [seen], target=loop)
        Builder(branch.regions[1]).emit(ops.REPEAT, [seen], target=loop)
        body.emit(ops.UNREACHABLE)
        return b.bitcast(loop.result, type)

    rewrite(module, expansion)


def expand_narrow_floats(
    module: Module, types: Collection[Type], can_widen: Collection[Type] = ()
) -> None:
    """Leave values of `types` only to be moved and bit-cast; compute with them in f32.

    f32 has more than twice their precision, so rounding its result again is exact. For the types
    in `can_widen`, the back end has its own conversion to f32.
    """

    def widen(b: Builder, value: Value) -> Value:
        if value.type in can_widen:
            return b.convert(value, F32)
        return _decode(b, value) if value.type in types else value

    def expansion(b: Builder, op: Op) -> Value | None:
        if op.spec is ops.CONVERT and op.args[0].type is not op.result.type:
            if op.result.type in types:
                return _encode(b, _to_odd_f32(b, widen(b, op.args[0])), op.result.type)
            if op.args[0].type in types:
                return widen(b, op.args[0])
        elif op.spec in _COMPUTES and op.args[0].type in types:
            value = b.apply(op.spec, *(widen(b, arg) for arg in op.args))
            return _encode(b, value, op.result.type) if op.result.type in types else value
        return None

    rewrite(module, expansion)


def _to_odd_f32(b: Builder, value: Value) -> Value:
    """`value` as f32, rounded to odd, so that rounding further gives what rounding once would."""
    if value.type is not F64:
        return b.convert(value, F32)
    rounded = b.convert(value, F32)
    before, after = b.apply(ops.ABS, value), b.apply(ops.ABS, b.convert(rounded, F64))
    grew, shrank = b.apply(ops.LT, before, after), b.apply(ops.LT, after, before)
    bits = b.apply(ops.SUB, b.bitcast(rounded, U32), b.convert(grew, U32))
    return b.bitcast(b.apply(ops.OR, bits, b.convert(b.apply(ops.OR, grew, shrank), U32)), F32)


def _decode(b: Builder, value: Value) -> Value:
    type = value.type
    bits = b.convert(b.bitcast(value, UNSIGNED[type.bits]), U32)
    drop = F32.mantissa - type.mantissa
    if type.bias == F32.bias:
        return b.bitcast(b.apply(ops.SHL, bits, drop), F32)
    sign = b.apply(ops.AND, b.apply(ops.SHL, bits, 32 - type.bits), 1 << 31)
    magnitude = b.apply(ops.AND, bits, (1 << type.bits - 1) - 1)
    shifted = b.apply(ops.SHL, magnitude, drop)
    normal = b.apply(ops.ADD, shifted, F32.bias - type.bias << F32.mantissa)
    tiny = b.apply(ops.MUL, b.convert(magnitude, F32), 2.0 ** (1 - type.bias - type.mantissa))
    special = b.apply(ops.OR, shifted, _F32_INFINITY)
    result = b.select(b.apply(ops.LT, magnitude, 1 << type.mantissa), b.bitcast(tiny, U32), normal)
    result = b.select(b.apply(ops.LT, magnitude, overflow_bits(type)), result, special)
    return b.bitcast(b.apply(ops.OR, result, sign), F32)


def _encode(b: Builder, value: Value, type: Type) -> Value:
    bits = b.bitcast(value, U32)
    magnitude = b.apply(ops.AND, bits, (1 << 31) - 1)
    drop, rebias = F32.mantissa - type.mantissa, F32.bias - type.bias
    odd = b.apply(ops.AND, b.apply(ops.SHR, magnitude, drop), 1)
    half = (1 << drop - 1) - 1 - (rebias << F32.mantissa)
    result = b.apply(ops.SHR, b.apply(ops.ADD, b.apply(ops.ADD, magnitude, half), odd), drop)
    if rebias:
        # Adding a number whose last place is the smallest subnormal makes the hardware round.
        magic = constant(2.0 ** (1 - type.bias + drop), F32)
        total = b.bitcast(b.apply(ops.ADD, b.bitcast(magnitude, F32), magic, exact=True), U32)
        tiny = b.apply(ops.AND, total, (1 << F32.mantissa) - 1)
        result = b.select(b.apply(ops.LT, magnitude, rebias + 1 << F32.mantissa), tiny, result)
    result = b.apply(ops.MIN, result, overflow_bits(type))
    if type is not F8E4M3:
        result = b.select(b.apply(ops.LE, magnitude, _F32_INFINITY), result, nan_bits(type))
    sign = b.apply(ops.AND, b.apply(ops.SHR, bits, 32 - type.bits), 1 << type.bits - 1)
    return b.bitcast(b.convert(b.apply(ops.OR, result, sign), UNSIGNED[type.bits]), type)
