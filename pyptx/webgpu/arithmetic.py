"""WGSL rules for integers, and for conversions."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Op, Value
from pyptx.ir.types import BOOL, F32, F64, I32, PTR, Type
from pyptx.webgpu import floats
from pyptx.webgpu.emitter import Emitter, Rule, word

_SYMBOLS = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.AND: "&", ops.OR: "|", ops.XOR: "^"}
_COMPARISONS = {ops.EQ: "==", ops.NE: "!=", ops.LT: "<", ops.LE: "<="}


def extended(text: str, type: Type) -> str:
    """The low bits of a u32, as a value of this type."""
    if type.bits >= 32:
        return text
    if type.is_signed:
        return f"u32(i32(({text}) << {32 - type.bits}u) >> {32 - type.bits}u)"
    return f"({text}) & {word((1 << type.bits) - 1)}"


def _signed(text: str, type: Type) -> str:
    return f"bitcast<i32>({text})" if type.is_signed else text


def _known_truth(e: Emitter, value: Value) -> bool | None:
    maker = e.makers.get(value)
    source = maker.args[0] if maker and maker.spec is ops.CONVERT else value
    return bool(source.value) if isinstance(source, Constant) else None


def _logic(e: Emitter, op: Op) -> str:
    """Range analysis leaves `True and x` in loop tests, and the constant is hidden from drivers."""
    a, b = e.operands(op)
    for known, other in ((op.args[0], b), (op.args[1], a)):
        if _known_truth(e, known) is (op.spec is ops.AND) and other not in ("true", "false"):
            return e.let(BOOL, other)
    return e.let(BOOL, f"{a} {'!=' if op.spec is ops.XOR else _SYMBOLS[op.spec]} {b}")


def _binary(e: Emitter, op: Op) -> str:
    type = op.result.type
    a, b = e.operands(op)
    if type.is_float:
        return floats.arithmetic(e, op)
    if type is BOOL:
        return _logic(e, op)
    if op.spec not in ops.RING:
        return e.let(type, f"{a} {_SYMBOLS[op.spec]} {b}")
    if type.bits == 64:
        return e.let(type, f"{op.spec.name}64({a}, {b})")
    return e.let(type, extended(f"{a} {_SYMBOLS[op.spec]} {b}", type))


def _divide(e: Emitter, op: Op) -> str:
    type = op.result.type
    a, b = e.operands(op)
    is_mod = op.spec is ops.MOD
    sign = "signed" if type.is_signed and not op.attrs.get("nonnegative") else "unsigned"
    if type.bits == 64:
        return e.let(type, f"divide_{sign}64({a}, {b}).{'zw' if is_mod else 'xy'}")
    if sign == "unsigned" and op.attrs.get("safe") and b != "0u":
        return e.let(type, f"{a} {'%' if is_mod else '/'} {b}")
    return e.let(type, extended(f"divide_{sign}32({a}, {b}).{'y' if is_mod else 'x'}", type))


def _shift(e: Emitter, op: Op) -> str:
    type = op.result.type
    a, b = e.operands(op)
    count = op.args[1]
    right = "signed" if type.is_signed else "right"
    kind = "left" if op.spec is ops.SHL else right
    if type.bits == 64:
        if isinstance(count, Constant) and 0 <= count.value < 64:
            b = word(count.value)
        else:
            b = f"select(64u, {b}.x, {b}.y == 0u)"
        return e.let(type, f"shift_{kind}64({a}, {b})")
    if not (0 <= count.value < 32 if isinstance(count, Constant) else op.attrs.get("safe")):
        return e.let(type, extended(f"shift_{kind}32({a}, {b})", type))
    if kind == "left":
        return e.let(type, extended(f"{a} << {b}", type))
    return e.let(type, f"u32({_signed(a, type)} >> {b})")


def _compare(e: Emitter, op: Op) -> str:
    type = op.args[0].type
    a, b = e.operands(op)
    if type.is_float:
        return floats.compare(e, op)
    if op.spec in (ops.EQ, ops.NE):
        test = f"{a} {_COMPARISONS[op.spec]} {b}"
        return e.let(
            BOOL, f"{'all' if op.spec is ops.EQ else 'any'}({test})" if type.bits == 64 else test
        )
    if type.bits == 64:
        less = f"less_{'signed' if type.is_signed else 'unsigned'}64"
        return e.let(BOOL, f"{less}({a}, {b})" if op.spec is ops.LT else f"!{less}({b}, {a})")
    a, b = (f"u32({x})" if type is BOOL else _signed(x, type) for x in (a, b))
    return e.let(BOOL, f"{a} {_COMPARISONS[op.spec]} {b}")


def _extremum(e: Emitter, op: Op) -> str:
    type = op.result.type
    a, b = e.operands(op)
    if type.is_float:
        return e.let(type, f"{op.spec.name}{type.bits}({a}, {b})")
    return e.let(type, f"u32({op.spec.name}({_signed(a, type)}, {_signed(b, type)}))")


def _bits(e: Emitter, op: Op) -> str:
    type = op.result.type
    (a,) = e.operands(op)
    if type.bits == 64:
        return e.let(type, f"{op.spec.name}64({a})")
    spare = word(32 - type.bits)
    if op.spec is ops.BIT_REVERSE:
        return e.let(type, extended(f"reverseBits({a}) >> {spare}", type))
    if op.spec is ops.POPCOUNT:
        return e.let(type, f"countOneBits({a} << {spare})")
    return e.let(type, f"min(countLeadingZeros({a} << {spare}), {word(type.bits)})")


def _select(e: Emitter, op: Op) -> str:
    condition = e.operands(op)[0]
    yes, no = (e.passed(x, op.result) for x in op.args[1:])
    return e.writer.let(e.type(op.result), f"select({no}, {yes}, {condition})")


def _from_float(text: str, source: Type, target: Type) -> str:
    if target.is_float:
        return f"keep{target.bits}({target.name}({text}))"
    if source is F32 and target is I32:
        return f"saturate_i32({text})"
    most, least = (f"vec2u({word(n)}, {word(n >> 32)})" for n in (target.max, -target.min))
    wide = f"saturate{source.bits}({text}, {most}, {least})"
    return wide if target.bits == 64 else f"{wide}.x"


def _to_float(text: str, source: Type, target: Type) -> str:
    if source.bits == 64:
        return f"{'signed' if source.is_signed else 'unsigned'}_to_{target.name}({text})"
    integer = f"u32({text})" if source is BOOL else _signed(text, source)
    return f"keep{target.bits}({target.name}({integer}))"


def _zero(type: Type) -> str:
    if type.is_float:
        return f"{type.name}(0)"
    return "vec2u()" if type.bits == 64 else "0u"


def _low_word(text: str, type: Type) -> str:
    if type is BOOL:
        return f"u32({text})"
    return f"{text}.x" if type.bits == 64 else text


def _convert(e: Emitter, op: Op) -> str:
    source, target = op.args[0].type, op.result.type
    if target is PTR:
        text = e.passed(op.args[0], op.result)
        return e.writer.let("vec2u", text) if text.startswith("vec2u") else text
    (text,) = e.operands(op)
    is_wider = source.is_int and target.min <= source.min and source.max <= target.max
    is_same = source.bits == target.bits >= 32 or (is_wider and target.bits <= 32)
    if source is target or (source.is_int and target.is_int and is_same):
        return e.let(target, text) if isinstance(op.args[0], Constant) else text
    if target is BOOL:
        return e.let(BOOL, f"!all({text} == {_zero(source)})")
    if source.is_float:
        return e.let(target, _from_float(text, source, target))
    if target.is_float:
        return e.let(target, _to_float(text, source, target))
    low = _low_word(text, source)
    if target.bits < 64:
        return e.let(target, extended(low, target))
    has_sign = source.is_signed and not op.attrs.get("nonnegative")
    return e.let(target, f"widen({low})" if has_sign else f"vec2u({low}, 0u)")


def to_bits(text: str, type: Type) -> str:
    return {F32: f"bitcast<u32>({text})", F64: f"to_bits64({text})"}.get(type, text)


def from_bits(text: str, type: Type) -> str:
    casts = {F32: f"bitcast<f32>({text})", F64: f"from_bits64({text})"}
    return casts.get(type) or extended(text, type)


def _bitcast(e: Emitter, op: Op) -> str:
    (text,) = e.operands(op)
    bits = to_bits(text, op.args[0].type)
    return e.let(op.result.type, from_bits(bits, op.result.type))


RULES: dict[ops.OpSpec, Rule] = {
    **dict.fromkeys(_SYMBOLS, _binary),
    **dict.fromkeys(_COMPARISONS, _compare),
    **dict.fromkeys((ops.FLOORDIV, ops.MOD), _divide),
    **dict.fromkeys((ops.SHL, ops.SHR), _shift),
    **dict.fromkeys((ops.MIN, ops.MAX), _extremum),
    **dict.fromkeys((ops.POPCOUNT, ops.CLZ, ops.BIT_REVERSE), _bits),
    **dict.fromkeys((ops.ASSUME, ops.SLEEP), lambda e, op: None),
    ops.SELECT: _select,
    ops.CONVERT: _convert,
    ops.BITCAST: _bitcast,
}
