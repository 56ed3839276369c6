"""The types of IR values. Aggregates do not exist here: the front end flattens them."""

from __future__ import annotations

import math
import struct


class Type:
    """A scalar or pointer type. There is one instance of each, so compare with `is`."""

    def __init__(self, name: str, kind: str, bits: int, mantissa: int = 0) -> None:
        self.name = name
        self.bits = bits
        self.size = (bits + 7) // 8
        self.is_float = kind == "float"
        self.is_signed = kind == "signed"
        self.is_int = kind in ("signed", "unsigned")
        self.is_narrow_float = self.is_float and bits < 32
        self.min = -(1 << bits - 1) if self.is_signed else 0
        self.max = (1 << bits - self.is_signed) - 1
        self.mantissa = mantissa  # stored fraction bits
        self.bias = (1 << bits - mantissa - 2) - 1 if self.is_float else 0

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()  # a pickle names the one instance

    def wrap(self, value: int) -> int:
        """`value` modulo 2**bits, in this integer type's range."""
        return ((value - self.min) & ((1 << self.bits) - 1)) + self.min


BOOL = Type("bool", "bool", 1)
I8, I16, I32, I64 = (Type(f"i{bits}", "signed", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(f"u{bits}", "unsigned", bits) for bits in (8, 16, 32, 64))
F8E4M3 = Type("f8e4m3", "float", 8, 3)  # has no infinity; only all ones is NaN
F8E5M2 = Type("f8e5m2", "float", 8, 2)
F16 = Type("f16", "float", 16, 10)
BF16 = Type("bf16", "float", 16, 7)
F32 = Type("f32", "float", 32, 23)
F64 = Type("f64", "float", 64, 52)
PTR = Type("ptr", "pointer", 64)

SIGNED = {8: I8, 16: I16, 32: I32, 64: I64}
UNSIGNED = {8: U8, 16: U16, 32: U32, 64: U64}
NARROW_FLOATS = frozenset({F8E4M3, F8E5M2, F16, BF16})


def overflow_bits(type: Type) -> int:
    """The encoding of a positive number too large for `type`: infinity, or NaN if it has none."""
    return 0x7F if type is F8E4M3 else (2 * type.bias + 1) << type.mantissa


def nan_bits(type: Type) -> int:
    return overflow_bits(type) | 1 << type.mantissa - 1


def encode_float(value: float, type: Type) -> int:
    """The bits of `value` in `type`, rounded to nearest even."""
    if type is F64:
        return int.from_bytes(struct.pack("<d", value), "little")
    sign = (math.copysign(1.0, value) < 0) << type.bits - 1
    if math.isnan(value):
        return sign | nan_bits(type)
    if math.isinf(value):
        return sign | overflow_bits(type)
    if value == 0:
        return sign
    exponent = max(math.frexp(value)[1] - 1, 1 - type.bias)
    significand = round(math.ldexp(abs(value), type.mantissa - exponent))
    # Adding the significand's leading one bumps the exponent field, which also handles a carry.
    bits = ((exponent + type.bias - 1) << type.mantissa) + significand
    return sign | min(bits, overflow_bits(type))


def decode_float(bits: int, type: Type) -> float:
    if type is F64:
        return float(struct.unpack("<d", bits.to_bytes(8, "little"))[0])
    sign = -1.0 if bits >> type.bits - 1 else 1.0
    magnitude = bits & (1 << type.bits - 1) - 1
    if magnitude >= overflow_bits(type):
        infinite = magnitude == overflow_bits(type) and type is not F8E4M3
        return math.copysign(math.inf if infinite else math.nan, sign)
    field, fraction = divmod(magnitude, 1 << type.mantissa)
    significand = fraction | bool(field) << type.mantissa
    return sign * math.ldexp(significand, max(field, 1) - type.bias - type.mantissa)


def convert_number(value: float, type: Type) -> float:
    """What converting a Python number to `type` gives: integers wrap, floats round or saturate."""
    if type is BOOL:
        return bool(value)
    if type.is_float:
        if isinstance(value, int):
            value = _int_to_float(value, exact_rounding=type is F64)
        return value if type is F64 else decode_float(encode_float(value, type), type)
    if isinstance(value, int):
        return type.wrap(int(value))
    return 0 if math.isnan(value) else int(max(type.min, min(type.max, value)))


def _int_to_float(value: int, exact_rounding: bool) -> float:
    if value.bit_length() > 1023:
        return math.inf if value > 0 else -math.inf
    excess = value.bit_length() - 53
    if excess > 0 and not exact_rounding:  # round to odd, so that rounding again is harmless
        sticky = bool(value & (1 << excess) - 1)
        value = (value >> excess | sticky) << excess
    return float(value)


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple
