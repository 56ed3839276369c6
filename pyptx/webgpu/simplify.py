"""Rewrites the rarer integer ops in terms of the common ones."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.nodes import Module, Op, Value
from pyptx.ir.passes.expand import expand_atomics, expand_narrow_floats
from pyptx.ir.rewriting import rewrite
from pyptx.ir.types import I64, NARROW_FLOATS, U32, U64, Type
from pyptx.webgpu.features import is_wide_atomic


def _mul_hi(b: Builder, x: Value, y: Value) -> Value:
    type = x.type
    if type.bits < 64:
        wide = I64 if type.is_signed else U64
        product = b.apply(ops.MUL, b.convert(x, wide), b.convert(y, wide))
        return b.apply(ops.SHR, product, type.bits)

    def halves(value: Value) -> tuple[Value, Value]:
        whole = b.convert(value, U64)
        return b.apply(ops.SHR, whole, 32), b.apply(ops.AND, whole, U32.max)

    (x1, x0), (y1, y0) = halves(x), halves(y)
    first = b.apply(ops.ADD, b.apply(ops.MUL, x1, y0), halves(b.apply(ops.MUL, x0, y0))[0])
    second = b.apply(ops.ADD, b.apply(ops.MUL, x0, y1), halves(first)[1])
    carries = b.apply(ops.ADD, halves(first)[0], halves(second)[0])
    result = b.convert(b.apply(ops.ADD, b.apply(ops.MUL, x1, y1), carries), type)
    if type.is_signed:
        for one, other in ((x, y), (y, x)):
            result = b.apply(ops.SUB, result, b.select(b.apply(ops.LT, one, 0), other, 0))
    return result


def _add_saturating(b: Builder, x: Value, y: Value) -> Value:
    total = b.apply(ops.ADD, x, y)
    is_negative = b.apply(ops.LT, y, 0)
    has_wrapped = b.apply(ops.XOR, b.apply(ops.LT, total, x), is_negative)
    bound = b.select(is_negative, constant(x.type.min, x.type), x.type.max)
    return b.select(has_wrapped, bound, total)


def _simpler(b: Builder, op: Op) -> Value | None:
    if op.spec is ops.STACK_POINTER:
        return constant(0)
    if op.spec is ops.MUL_HI:
        return _mul_hi(b, *op.args)
    if op.spec is ops.ADD_SATURATING:
        return _add_saturating(b, *op.args)
    if op.spec not in (ops.WRAP, ops.ABS, ops.MIN, ops.MAX) or not op.result.type.is_int:
        return None
    x, y = op.args[0], op.args[-1]
    if op.spec is ops.WRAP:
        return b.select(b.apply(ops.LT, x, 0), b.apply(ops.ADD, x, y), x)
    if op.spec is ops.ABS:
        return b.select(b.apply(ops.LT, x, 0), b.apply(ops.SUB, 0, x), x)
    if x.type.bits < 64:
        return None
    is_less = b.apply(ops.LT, x, y)
    return b.select(is_less, x, y) if op.spec is ops.MIN else b.select(is_less, y, x)


def simplify(module: Module) -> None:
    # Memory with a 64-bit atomic has 64-bit words, and a 32-bit atomic would touch half of one.
    least = 64 if any(map(is_wide_atomic, module.walk())) else 32

    def is_native(name: str, type: Type) -> bool:
        is_ordered = name in ("min", "max") and type.is_signed
        return type.is_int and type.bits >= least and not is_ordered

    expand_atomics(module, is_native)
    expand_narrow_floats(module, NARROW_FLOATS)
    rewrite(module, _simpler)
