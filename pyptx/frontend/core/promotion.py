"""The type rules: which type two numbers meet in, and how a value gets there."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from pyptx.abi.elements import overrides_operators
from pyptx.abi.types import ScalarType, ir_type, part_count
from pyptx.errors import CompileError
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    Complex,
    Const,
    Number,
    Tuple,
    Value,
    describe,
    is_a,
    is_literal,
    is_real,
    known_number,
    type_of,
)
from pyptx.ir import nodes as ir
from pyptx.ir.builder import constant
from pyptx.ir.types import BF16, BOOL, F16, F32, F64, I64, SIGNED, U32, U64, Type, convert_number
from pyptx.lang.tile.values import Tile


class Kind(NamedTuple):
    """The type of a real number, as promotion sees it."""

    type: Type
    weak: bool = False
    variable: bool = False
    literal: bool = False


INT, FLOAT = Kind(I64, weak=True), Kind(F64, weak=True)


def kind_of(value: Value) -> Kind:
    if isinstance(value, Number):
        return Kind(value.type, value.weak, value.variable)
    if isinstance(value, Const) and is_real(value):
        if isinstance(value.value, bool):
            return Kind(BOOL)
        return Kind(F64 if isinstance(value.value, float) else I64, weak=True, literal=True)
    hint = "take `.real` or abs()" if is_complex(value) else "pass a number here"
    if hasattr(value, "strides") or type_of(value) in (np.ndarray, Tile):
        hint = "index the array, or use NumPy's function, which takes arrays"
    if is_a(value, "optional"):
        hint = "compute with it first, as in `x + 0`, or convert it with int() or float()"
    raise CompileError(f"expected a real number, not {describe(value)}", hint)


def promote(a: Kind, b: Kind) -> Kind:
    variable = a.variable or b.variable
    if a.type.is_float or b.type.is_float:
        sized = [k.type for k in (a, b) if k.type.is_float and not k.weak]
        if not sized:
            return Kind(F64, True, variable, a.literal and b.literal)
        type = max(sized, key=lambda t: t.bits)
        if sized[0] is not sized[-1] and sized[0].bits == sized[-1].bits:
            type = F32 if BF16 in sized else F16
        return Kind(F32 if variable and type.is_narrow_float else type)
    if a.type is BOOL or b.type is BOOL:
        return (b if a.type is BOOL else a)._replace(literal=False)
    if a.literal or b.literal:
        return b if a.literal else a
    if a.weak or b.weak:
        other = b if a.weak else a
        adopted = not other.weak and other.type in (U32, U64, I64)
        return other if adopted else Kind(I64, True, variable)
    if a.type.is_signed == b.type.is_signed:
        return a if a.type.bits >= b.type.bits else b
    signed, unsigned = (a.type, b.type) if a.type.is_signed else (b.type, a.type)
    if unsigned is U64:
        hint = "convert one of them with px.i64() or px.u64()"
        raise CompileError(f"no integer type holds both {signed} and u64", hint)
    return Kind(SIGNED[max(signed.bits, 2 * unsigned.bits)])


def common_kind(values: Sequence[Value]) -> Kind:
    return reduce(promote, map(kind_of, values))


def check_fits(number: int, type: Type) -> None:
    if type.is_int and not type.min <= number <= type.max:
        shown = number if number.bit_length() < 200 else "this integer"
        fits_u64 = type is I64 and 0 <= number <= U64.max
        hint = "convert the other operand to a wider type, or this one to wrap it"
        raise CompileError(
            f"{shown} does not fit in {type}", "make it px.u64(...)" if fits_u64 else hint
        )


def to_ir(cx: Context, value: Value, type: Type) -> ir.Value:
    """`value` converted as `px.<type>(value)` would."""
    if not isinstance(value, Number):
        kind_of(value)
        return constant(known_number(value), type)
    source = value.ir
    if value.single is not None and type is F32:
        return value.single
    if source.type is type or isinstance(source, ir.Constant):
        return cx.b.convert(source, type)
    if source.type.is_narrow_float:
        source = cx.b.convert(source, F32)
    elif type.is_narrow_float and not source.type.is_float:
        source = cx.b.convert(source, F32 if source.type.bits <= 16 or type is F16 else F64)
    return cx.b.convert(source, type)


def coerce(cx: Context, value: Value, kind: Kind) -> Number:
    """`value` in the type that promotion chose. A literal has to fit."""
    if isinstance(value, Const) and isinstance(value.value, int):
        check_fits(known_number(value), kind.type)
    single = value.single if isinstance(value, Number) and kind.type is F64 else None
    return Number(to_ir(cx, value, kind.type), kind.weak, kind.variable, single)


def unify(cx: Context, values: Sequence[Value], least: Kind | None = None) -> list[Number]:
    """`values` in their common type for arithmetic, in which a bool is an `int`."""
    kind = common_kind(values)
    if least:
        kind = promote(kind, least)
    return [coerce(cx, value, INT if kind.type is BOOL else kind) for value in values]


def operands(
    cx: Context, values: Sequence[Value], least: Kind | None = None
) -> tuple[list[Number], Kind]:
    """`values` in the type to compute in, and the kind of the result.

    They differ where a narrow float meets a Python number that it cannot hold. That computes in
    f32, and only the result is rounded.
    """
    kind = promote(common_kind(values), least) if least else common_kind(values)
    if kind.type.is_narrow_float and not all(_is_exact_in(kind.type, x) for x in values):
        return [coerce(cx, value, Kind(F32)) for value in values], kind
    numbers = unify(cx, values, least)
    return numbers, kind_of(numbers[0])


def _is_exact_in(type: Type, value: Value) -> bool:
    number = known_number(value)
    return not kind_of(value).weak or (
        number is not None and convert_number(number, type) == number
    )


def to_int(cx: Context, value: Value, what: str) -> ir.Value:
    """An integer of any type as an i64."""
    if not is_real(value) or kind_of(value).type.is_float:
        hint = "use `//` to divide, or convert with int()" if is_real(value) else "pass an integer"
        raise CompileError(f"{what} must be an integer, not {describe(value)}", hint)
    return coerce(cx, value, INT).ir


def is_complex(value: Value) -> bool:
    return isinstance(value, Complex) or (
        isinstance(value, Const) and isinstance(value.value, complex)
    )


def parts_of(value: Value) -> tuple[Value, Value]:
    if isinstance(value, Complex):
        return value.real, value.imag
    if isinstance(value, Const) and isinstance(value.value, complex):
        return Const(value.value.real), Const(value.value.imag)
    return value, Const(0)


def make_complex(cx: Context, real: Value, imag: Value, like: Sequence[Value] = ()) -> Complex:
    kind = promote(common_kind([real, imag, *like]), FLOAT)
    if kind.type.is_narrow_float:
        kind = Kind(F32)
    return Complex(coerce(cx, real, kind), coerce(cx, imag, kind))


def convert(cx: Context, value: Value, scalar: ScalarType) -> Value:
    if part_count(scalar) == 2:
        return Complex(*(Number(to_ir(cx, part, ir_type(scalar))) for part in parts_of(value)))
    return Number(to_ir(cx, value, ir_type(scalar)))


def at_run_time(value: Value, variable: bool = False) -> Value:
    """A literal as the run-time Python number that it is; anything else as it is."""
    if not isinstance(value, Const) or not is_literal(value) or isinstance(value.value, enum.Enum):
        return value
    number = value.value
    if type(number) not in (int, float, bool, complex) and overrides_operators(number):
        return value
    if isinstance(number, bool):
        return Number(constant(number, BOOL))
    if isinstance(number, complex):
        return Complex(
            *(Number(constant(x, F64), True, variable) for x in (number.real, number.imag))
        )
    if isinstance(number, int) and I64.max < number <= U64.max:
        return Number(constant(number, U64))
    if isinstance(number, int) and not I64.min <= number <= I64.max:
        return value  # still usable at compile time
    return Number(constant(number, F64 if isinstance(number, float) else I64), True, variable)


def as_variable(value: Value) -> Value:
    """Python numbers, in tuples too, as values that will be assigned again."""
    if isinstance(value, Tuple):
        return replace(value, items=tuple(map(as_variable, value.items)))
    if isinstance(value, Number) and value.weak:
        return replace(value, variable=True)
    return value if isinstance(known_number(value), bool) else at_run_time(value, variable=True)


def widen_variable(cx: Context, value: Value) -> Value:
    """What a variable that started as a Python number holds, once `value` is assigned to it."""
    if isinstance(value, Number) and value.type is not BOOL:
        return coerce(cx, value, promote(kind_of(value), Kind(I64, True, True)))
    return as_variable(value)
