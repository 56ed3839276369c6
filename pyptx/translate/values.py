"""Translated expressions, and C's arithmetic on them.

An integer's text gives a number that equals C's modulo 2**bits. Its `bounds` say what that number
can be, so it is wrapped only where it may lie outside the C type and the difference would show.
Signed arithmetic is taken not to overflow, as in C.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import pyptx as px
from pyptx.translate.ctype import BOOL, FLOATS, INT, LONG, CType

# How tightly Python's operators bind.
CHOICE, OR, AND, NOT, COMPARISON, UNARY, ATOM = 0, 1, 2, 3, 4, 11, 13
LEVELS = {"|": 5, "^": 6, "&": 7, "<<": 8, ">>": 8, "+": 9, "-": 9, "*": 10, "/": 10, "%": 10}
_EXACT: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
_SMALL = ("bool", "i8", "u8", "i16", "u16")
_MOST_DIGITS = 17  # that tell all floats apart
_LEAST_MASK = 0xFFFFFF00  # from here on, a number reads better in hexadecimal
_EXACT_IN_FLOATS = 256  # every float type has all the integers below this


@dataclass(frozen=True)
class Value:
    text: str
    type: CType
    # The type that the text has in a kernel: a sized one, "int" or "constant"; or "signed" for any
    # of those that is signed and has at least 32 bits.
    held: str = ""
    level: int = ATOM
    bounds: tuple[int, int] = (0, 0)
    has_effects: bool = False
    number: float | None = None  # if the text is a literal

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def sized(text: str, type: CType, level: int = ATOM, has_effects: bool = False) -> Value:
    return Value(
        text, type, type.kind, level, type.bounds if type.is_integer else (0, 0), has_effects
    )


def _rounded(number: float, type: CType) -> float:
    with np.errstate(over="ignore"):
        return float(np.array(number).astype(getattr(px, type.kind)))


def literal(number: float, type: CType, is_hex: bool = False) -> Value:
    level = UNARY if math.copysign(1, number) < 0 else ATOM
    if type.is_float:
        number = _rounded(number, type)
        short = (float(f"{number:.{digits}g}") for digits in range(1, _MOST_DIGITS + 1))
        # A kernel computes in f32 with a Python float and an f16, so the digits must suit f32.
        wide = type if type.bits > 16 else CType("f32")
        text = repr(next((x for x in short if _rounded(x, wide) == number), number))
        text = text.replace("inf", "math.inf").replace("nan", "math.nan")
        return Value(text, type, "constant", level, number=number)
    number = type.wrap(int(number))
    is_hex = number > 9 and (is_hex or number >= _LEAST_MASK or number == INT.bounds[1])
    if type == BOOL:
        text = str(bool(number))
    elif is_hex:
        text = f"0x{number:X}"
    else:
        text = str(number)
    return Value(
        text, type, "constant", UNARY if number < 0 else ATOM, (number, number), number=number
    )


def is_within(bounds: tuple[int, int], type: CType) -> bool:
    return type.bounds[0] <= bounds[0] and bounds[1] <= type.bounds[1]


def call(name: str, type: CType, *args: Value | str, has_effects: bool = False) -> Value:
    has_effects = has_effects or any(getattr(x, "has_effects", False) for x in args)
    return sized(
        f"{name}({', '.join(getattr(x, 'text', x) for x in args)})", type, ATOM, has_effects
    )


def type_name(type: CType) -> str:
    return f"px.{type.kind}"


def held_as(value: Value, type: CType) -> Value:
    """The same C value, which has `type` in the kernel too."""
    if value.held == type.kind or not type.is_number:
        return value
    is_same = value.held not in FLOATS and type.is_integer and is_within(value.bounds, type)
    result = replace(call(type_name(type), type, value), type=value.type)
    return replace(result, bounds=value.bounds) if is_same else result


def exact(value: Value) -> Value:
    is_exact = not value.type.is_integer or is_within(value.bounds, value.type)
    return value if is_exact else held_as(value, value.type)


def truth(value: Value) -> Value:
    """As a bool, where Python's own truth would not do."""
    if value.number is not None:
        return literal(value.number != 0, BOOL)
    if value.held == "bool":
        return replace(value, type=BOOL)
    return sized(f"{exact(value).at(COMPARISON + 1)} != 0", BOOL, COMPARISON, value.has_effects)


def convert(value: Value, type: CType) -> Value:
    source = value.type
    if source == type or not (source.is_number and type.is_number):
        return replace(value, type=type) if source == type and value.held == "constant" else value
    if type == BOOL:
        return truth(value)
    if value.number is not None and math.isfinite(value.number):
        if not (source.is_float and type.is_integer) or is_within((int(value.number),) * 2, type):
            is_plain = source.is_integer and abs(value.number) < _EXACT_IN_FLOATS and source != BOOL
            result = literal(value.number, type, "x" in value.text)
            return replace(result, text=value.text) if is_plain and type.is_float else result
    if source.is_integer and type.is_integer:
        return replace(exact(value) if type.bits > source.bits else value, type=type)
    if source.is_integer:  # it stays an integer until it is known not to meet a float
        return replace(exact(value), type=type, held="integer", number=None)
    if type.kind == "f32" and value.held == "constant" and source.kind == "f64":
        return replace(value, type=type, number=None)
    value = value if source.kind == "f64" else held_as(value, source)
    return call(type_name(type), type, value)


def _floats(a: Value, b: Value, type: CType) -> tuple[Value, Value]:
    if type.bits == 16:  # a kernel would not round the other operand first
        a, b = (x if x.number is not None else held_as(x, type) for x in (a, b))
    if type.kind in (a.held, b.held):
        return a, b
    return (a, held_as(b, type)) if a.held == "constant" != b.held else (held_as(a, type), b)


def _integers(a: Value, b: Value, type: CType) -> tuple[Value, Value, str]:
    """The operands, changed so that the kernel's arithmetic has all of the type's bits."""
    kinds = {a.held, b.held}
    if kinds == {"constant"}:
        return a, b, "constant"
    is_huge = any(x.held == "constant" and x.bounds[1] > INT.bounds[1] for x in (a, b))
    if not type.is_signed and (type.kind in kinds or is_huge or not kinds & {"int", "i64"}):

        def adopts(x: Value) -> bool:
            is_smaller = x.held[0] in "ub" and x.held != "u64"
            return (
                x.held == "int"
                or is_smaller
                or (x.held == "constant" and is_within(x.bounds, type))
            )

        a, b = (x if adopts(x) else held_as(x, type) for x in (a, b))
        if type.kind not in (a.held, b.held):
            a, b = (a, held_as(b, type)) if a.held == "constant" else (held_as(a, type), b)
        return a, b, type.kind
    wide = LONG if type.bits == 64 or not type.is_signed else INT
    a, b = (held_as(x, wide) if x.held in ("u32", "u64") else x for x in (a, b))
    if found := {a.held, b.held} & {"int", "i64"}:
        return a, b, "i64" if "i64" in found else "int"
    if wide == LONG or (kinds & {*_SMALL} and "i32" not in {a.held, b.held}):
        is_second = a.held == "constant" or (b.held in _SMALL and a.held not in _SMALL)
        a, b = (a, held_as(b, wide)) if is_second else (held_as(a, wide), b)
    if wide == LONG:
        return a, b, "i64"
    return a, b, "signed" if "signed" in (a.held, b.held) else "i32"


def _joined(symbol: str, a: Value, b: Value, held: str, bounds: tuple[int, int]) -> Value:
    type = a.type
    level = LEVELS["/" if symbol == "//" else symbol]
    is_bitwise = level < LEVELS["+"]  # Python's order is C's, but few readers know either
    left = a.at(UNARY if is_bitwise and a.level != level else level)
    text = f"{left} {symbol} {b.at(UNARY if is_bitwise else level + 1)}"
    if type.is_signed and symbol != "<<" and bounds[0] != bounds[1]:
        bounds = max(bounds[0], type.bounds[0]), min(bounds[1], type.bounds[1])
    own = CType(held) if held[1:].isdigit() else LONG
    if type.is_integer and held != "constant" and not is_within(bounds, own):
        bounds = own.bounds
    return Value(text, type, held, level, bounds, a.has_effects or b.has_effects)


def _shift(symbol: str, a: Value, b: Value) -> Value:
    type = a.type
    b = exact(b)
    least, most = (min(max(x, 0), type.bits) for x in b.bounds)
    if symbol == ">>":
        a = exact(a)
        a = held_as(a, type) if a.held == "bool" or a.held == "constant" != b.held else a
        return _joined(symbol, a, b, a.held, (min(a.bounds[0], 0), max(a.bounds[1], 0) >> least))
    bounds = min(a.bounds[0] << most, 0), max(a.bounds[1] << most, 0)
    if not (is_within(bounds, type) and (a.held == "int" or a.held == b.held == "constant")):
        a = held_as(a, type)
    return _joined(symbol, a, b, a.held, bounds)


def _is_wide_enough(value: Value, type: CType) -> bool:
    """Whether it is held as a signed number that has at least the bits of `type`."""
    return value.held in ("constant", "int", "i64") or (value.held == "signed" and type == INT)


def arithmetic(symbol: str, a: Value, b: Value) -> Value:
    """But for a shift's count, the operands have the same C type. It has at least 32 bits."""
    type = a.type
    if type.is_float:
        return _joined(symbol, *_floats(a, b, type), type.kind, (0, 0))
    if symbol in ("<<", ">>"):
        return _shift(symbol, a, b)
    if type.is_signed or symbol in "/%":
        a, b = exact(a), exact(b)
    if symbol in "/%" and min(a.bounds[0], b.bounds[0]) < 0:
        a, b = (x if _is_wide_enough(x, type) else held_as(x, type) for x in (a, b))
        name = "c_div" if symbol == "/" else "c_rem"
        types = ["px.i64", "px.u64"] if type.bits == 64 else []
        return call(name, type, a, b, *types)
    a, b, held = _integers(a, b, type)
    (low, high), (least, most) = a.bounds, b.bounds
    if symbol in _EXACT:
        corners = list(itertools.starmap(_EXACT[symbol], itertools.product(a.bounds, b.bounds)))
        return _joined(symbol, a, b, held, (min(corners), max(corners)))
    if symbol in "/%":
        if symbol == "/":
            return _joined("//", a, b, held, (0, high // max(least, 1)))
        return _joined("%", a, b, held, (0, min(high, max(most - 1, 0))))
    if symbol == "&" and max(low, least) >= 0:
        return _joined(
            symbol, a, b, held, (0, min(x[1] for x in (a.bounds, b.bounds) if x[0] >= 0))
        )
    reach = 1 << max(~low, high, ~least, most, 0).bit_length()
    lowest = -reach if min(low, least) < 0 else 0
    return _joined(symbol, a, b, held, (lowest, reach - 1))


def negation(symbol: str, value: Value) -> Value:
    """`-x` or `~x`."""
    type = value.type
    if value.number is not None:
        number = -value.number if symbol == "-" else ~int(value.number)
        if symbol == "-" or not type.is_signed:
            return literal(number, type, symbol == "~")
    if value.held != type.kind and not _is_wide_enough(value, type):
        value = held_as(value, type)
    low, high = -value.bounds[1], -value.bounds[0]
    if symbol == "~":
        low, high = low - 1, high - 1
    is_held_unsigned = value.held[0] == "u"
    if type.is_signed and (is_held_unsigned or is_within(value.bounds, type)):
        low, high = max(low, type.bounds[0]), min(high, type.bounds[1])
    elif is_held_unsigned:
        low, high = type.bounds
    text = symbol + value.at(UNARY + 1)
    return Value(text, type, value.held, UNARY, (low, high), value.has_effects)


def comparison(symbol: str, a: Value, b: Value) -> Value:
    a, b = _floats(a, b, a.type) if a.type.is_float else (exact(a), exact(b))
    text = f"{a.at(LEVELS['+'])} {symbol} {b.at(LEVELS['+'])}"
    return sized(text, BOOL, COMPARISON, a.has_effects or b.has_effects)


def alike(a: Value, b: Value) -> tuple[Value, Value]:
    """Two values of one C type, changed so that a choice between them has one `held`."""
    type = a.type
    if not type.is_number:
        return a, b
    a, b = exact(a), exact(b)
    signed = ("constant", "int", "i32", "signed")
    bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    if (
        type.is_integer
        and type != BOOL
        and a.held in signed
        and b.held in signed
        and is_within(bounds, INT)
    ):
        held = a.held if a.held == b.held != "constant" else "signed"
    else:
        held = type.kind
        is_adopted = type.kind in (a.held, b.held) or type == BOOL
        a, b = (x if x.held == "constant" and is_adopted else held_as(x, type) for x in (a, b))
    return replace(a, held=held, bounds=bounds), replace(b, held=held, bounds=bounds)
