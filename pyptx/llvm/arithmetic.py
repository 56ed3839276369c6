"""LLVM rules for arithmetic. Where LLVM leaves a case undefined, the rule defines it."""

from __future__ import annotations

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Op
from pyptx.ir.types import BOOL, F32, UNSIGNED, Type
from pyptx.llvm.emitter import Emitter, Rule

# The functions of C's math library that every LLVM target turns into instructions.
MATH_INTRINSICS = {
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "roundeven",
    "copysign": "copysign",
}
_U128 = Type("u128", "unsigned", 128)
_FLOAT_PREDICATES = {ops.EQ: "oeq", ops.NE: "une", ops.LT: "olt", ops.LE: "ole"}


def _sign(type: Type) -> str:
    return "s" if type.is_signed else "u"


def _operands(e: Emitter, op: Op) -> tuple[str, str, str]:
    return e.type(op.args[0].type), e.name(op.args[0]), e.name(op.args[1])


def intrinsic(e: Emitter, op: Op, name: str, extra: str = "") -> str:
    flags = e.float_flags if op.result.type.is_float else ""
    return e.let(f"call {flags}{e.type(op.result.type)} @llvm.{name}({e.typed(*op.args)}{extra})")


def call_library(e: Emitter, op: Op, symbol: str, attributes: str = "") -> str:
    """Call `symbol` for a MATH op."""
    t = e.type(op.result.type)
    args = [e.typed(arg) for arg in op.args]
    if op.attrs["name"] == "ldexp":  # the one function here that takes an integer
        args[1] = f"i32 {e.let(f'call i32 @llvm.fptosi.sat({args[1]})')}"
    types = ", ".join(arg.split()[0] for arg in args)
    e.globals[symbol] = f"declare {t} @{symbol}({types}) {attributes}"
    return e.let(f"call {t} @{symbol}({', '.join(args)})")


def _binary(e: Emitter, op: Op) -> str:
    t, a, b = _operands(e, op)
    if op.result.type.is_float:
        return e.let(f"f{op.spec.name} {'' if 'exact' in op.attrs else e.float_flags}{t} {a}, {b}")
    flags = "".join(f"{flag} " for flag in ("nuw", "nsw") if op.attrs.get(flag))
    return e.let(f"{op.spec.name} {flags}{t} {a}, {b}")


def _divide(e: Emitter, op: Op) -> str:
    t, a, b = _operands(e, op)
    signed = op.result.type.is_signed and not op.attrs.get("nonnegative")
    safe = op.attrs.get("safe")
    is_mod = op.spec is ops.MOD
    flag, (zero, one, minus_one) = e.type(BOOL), (e.number(op.result.type, n) for n in (0, 1, -1))
    divisor = b
    if not safe:  # divide by 1 instead of 0, and instead of -1, which can overflow
        shifted = e.let(f"add {t} {b}, {one if signed else zero}")
        awkward = e.let(f"icmp ule {t} {shifted}, {one if signed else zero}")
        divisor = e.let(f"select {flag} {awkward}, {t} {one}, {t} {b}")
    result = e.let(f"{'s' if signed else 'u'}{'rem' if is_mod else 'div'} {t} {a}, {divisor}")
    if signed:
        remainder = result if is_mod else e.let(f"srem {t} {a}, {divisor}")
        signs = remainder if safe else e.let(f"xor {t} {remainder}, {b}")
        differ = e.let(f"icmp slt {t} {signs}, {zero}")
        rounded_up = e.let(f"and {flag} {differ}, {e.let(f'icmp ne {t} {remainder}, {zero}')}")
        step = divisor if is_mod else minus_one
        fix = e.let(f"select {flag} {rounded_up}, {t} {step}, {t} {zero}")
        result = e.let(f"add {t} {result}, {fix}")
    if safe or is_mod:
        return result
    product = e.let(f"mul {t} {a}, {b}") if signed else zero  # a // 0 is a * 0, a // -1 is a * -1
    return e.let(f"select {flag} {awkward}, {t} {product}, {t} {result}")


def _shift(e: Emitter, op: Op) -> str:
    t, a, b = _operands(e, op)
    type = op.result.type
    count = op.args[1]
    right = "ashr" if type.is_signed else "lshr"
    name = "shl" if op.spec is ops.SHL else right
    if op.attrs.get("safe") or (isinstance(count, Constant) and 0 <= count.value < type.bits):
        return e.let(f"{name} {t} {a}, {b}")
    if name == "ashr":
        limited = e.let(f"call {t} @llvm.umin({t} {b}, {t} {e.number(type, type.bits - 1)})")
        return e.let(f"ashr {t} {a}, {limited}")
    in_range = e.let(f"icmp ult {t} {b}, {e.number(type, type.bits)}")
    shifted = e.let(f"{name} {t} {a}, {b}")
    return e.let(f"select {e.type(BOOL)} {in_range}, {t} {shifted}, {t} {e.number(type, 0)}")


def _mul_hi(e: Emitter, op: Op) -> str:
    type = op.result.type
    double = UNSIGNED.get(2 * type.bits, _U128)
    wide = e.type(double)
    extend = "sext" if type.is_signed else "zext"
    a, b = (e.let(f"{extend} {e.typed(arg)} to {wide}") for arg in op.args)
    high = e.let(f"lshr {wide} {e.let(f'mul {wide} {a}, {b}')}, {e.number(double, type.bits)}")
    return e.let(f"trunc {wide} {high} to {e.type(type)}")


def _extremum(e: Emitter, op: Op) -> str:
    type = op.result.type
    name = op.spec.name
    return intrinsic(e, op, f"{name}num" if type.is_float else _sign(type) + name)


def _abs(e: Emitter, op: Op) -> str:
    if op.result.type.is_float:
        return intrinsic(e, op, "fabs")
    return intrinsic(e, op, "abs", ", i1 0") if op.result.type.is_signed else e.name(op.args[0])


def compare(e: Emitter, op: Op) -> str:
    t, a, b = _operands(e, op)
    if op.args[0].type.is_float:
        return e.let(f"fcmp {_FLOAT_PREDICATES[op.spec]} {t} {a}, {b}")
    sign = _sign(op.args[0].type) if op.spec in (ops.LT, ops.LE) else ""
    return e.let(f"icmp {sign}{op.spec.name} {t} {a}, {b}")


def convert(e: Emitter, op: Op) -> str:
    value = op.args[0]
    source, target = value.type, op.result.type
    operand = e.typed(value)
    to = e.type(target)
    if source is target or (source.is_int and target.is_int and source.bits == target.bits):
        return e.name(value)
    if target is BOOL:
        test, zero = ("fcmp une", "0.0") if source.is_float else ("icmp ne", "0")
        return e.let(f"{test} {operand}, {e.number(source, zero)}")
    if source.is_float and target.is_int:
        return e.let(f"call {to} @llvm.fpto{_sign(target)}i.sat({operand})")
    if source.is_float:
        if source.bits == target.bits:
            operand = f"float {e.let(f'fpext {operand} to float')}"
            source = F32
        name = "fpext" if source.bits < target.bits else "fptrunc"
    elif target.is_float:
        name = f"{_sign(source)}itofp"
    elif source.bits > target.bits:
        name = "trunc"
    elif op.attrs.get("nonnegative"):
        name = "zext nneg"
    else:
        name = "sext" if source.is_signed else "zext"
    return e.let(f"{name} {operand} to {to}")


def _wrap(e: Emitter, op: Op) -> str:
    t, index, length = _operands(e, op)
    zero = e.number(op.result.type, 0)
    negative = e.let(f"icmp slt {t} {index}, {zero}")
    step = e.let(f"select {e.type(BOOL)} {negative}, {t} {length}, {t} {zero}")
    return e.let(f"add {t} {index}, {step}")


RULES: dict[ops.OpSpec, Rule] = {
    **dict.fromkeys((ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.AND, ops.OR, ops.XOR), _binary),
    **dict.fromkeys(ops.COMPARISONS, compare),
    ops.FLOORDIV: _divide,
    ops.MOD: _divide,
    ops.SHL: _shift,
    ops.SHR: _shift,
    ops.MIN: _extremum,
    ops.MAX: _extremum,
    ops.ABS: _abs,
    ops.MUL_HI: _mul_hi,
    ops.WRAP: _wrap,
    ops.CONVERT: convert,
    ops.ADD_SATURATING: lambda e, op: intrinsic(e, op, f"{_sign(op.result.type)}add.sat"),
    ops.FMA: lambda e, op: intrinsic(e, op, "fma"),
    ops.POPCOUNT: lambda e, op: intrinsic(e, op, "ctpop"),
    ops.CLZ: lambda e, op: intrinsic(e, op, "ctlz", ", i1 0"),
    ops.BIT_REVERSE: lambda e, op: intrinsic(e, op, "bitreverse"),
    ops.NEG: lambda e, op: e.let(f"fneg {e.typed(*op.args)}"),
    ops.SELECT: lambda e, op: e.let(f"select {e.typed(*op.args)}"),
    ops.BITCAST: lambda e, op: e.let(f"bitcast {e.typed(*op.args)} to {e.type(op.result.type)}"),
    ops.ASSUME: lambda e, op: e.do(f"call void @llvm.assume({e.typed(*op.args)})"),
}
