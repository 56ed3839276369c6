"""Evaluates ops whose operands are constants, and drops ones that change nothing."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from pyptx.ir import ops
from pyptx.ir.nodes import Constant, Value, is_constant
from pyptx.ir.types import BOOL, Type, convert_number, encode_float


def divide(a: float, b: float) -> float:
    """IEEE division, where Python would raise."""
    if b != 0:
        return a / b
    return math.nan if a == 0 or a != a else math.copysign(math.inf, a) * math.copysign(1.0, b)


_ANY_TYPE: dict[ops.OpSpec, Callable[..., Any]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
    ops.DIV: divide,
    ops.NEG: operator.neg,
    ops.ABS: abs,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.XOR: operator.xor,
    ops.EQ: operator.eq,
    ops.NE: operator.ne,
    ops.LT: operator.lt,
    ops.LE: operator.le,
    ops.CONVERT: lambda a: a,
}

_INTEGER: dict[ops.OpSpec, Callable[..., int]] = {
    ops.FLOORDIV: lambda t, a, b: a // b if b else 0,
    ops.MOD: lambda t, a, b: a % b if b else 0,
    ops.MIN: lambda t, a, b: min(a, b),
    ops.MAX: lambda t, a, b: max(a, b),
    ops.SHL: lambda t, a, b: a << b if 0 <= b < t.bits else 0,
    ops.SHR: lambda t, a, b: a >> (b if 0 <= b < t.bits else t.bits),
    ops.WRAP: lambda t, a, b: a + b if a < 0 else a,
    ops.POPCOUNT: lambda t, a: (a % (1 << t.bits)).bit_count(),
    ops.CLZ: lambda t, a: t.bits - (a % (1 << t.bits)).bit_length(),
}

_RIGHT_IDENTITY = {
    **dict.fromkeys((ops.ADD, ops.SUB, ops.OR, ops.XOR, ops.SHL, ops.SHR), 0),
    **dict.fromkeys((ops.MUL, ops.FLOORDIV), 1),
}
_COMMUTATIVE = frozenset({ops.ADD, ops.MUL, ops.AND, ops.OR, ops.XOR})


def fold(spec: ops.OpSpec, args: Sequence[Value], type: Type) -> Value | None:
    """A value equal to the op's result, or None if the op has to run."""
    numbers = [arg.value for arg in args if isinstance(arg, Constant)]
    if not numbers:
        return None
    if len(numbers) == len(args):
        if spec in _ANY_TYPE:
            return Constant(type, convert_number(_ANY_TYPE[spec](*numbers), type))
        if type.is_int and spec in _INTEGER:
            return Constant(type, type.wrap(_INTEGER[spec](type, *numbers)))
        if spec is ops.BITCAST and args[0].type.is_float and type.is_int:
            return Constant(type, type.wrap(encode_float(numbers[0], args[0].type)))
    if spec is ops.SELECT and isinstance(args[0], Constant):
        return args[1] if args[0].value else args[2]
    if len(args) != 2 or type.is_float:
        return None
    a, b = args
    if spec in _COMMUTATIVE and isinstance(a, Constant):
        a, b = b, a
    if spec in _RIGHT_IDENTITY and is_constant(b, _RIGHT_IDENTITY[spec]):
        return a
    if spec in (ops.MUL, ops.AND) and is_constant(b, 0):
        return b
    if type is BOOL and spec in (ops.AND, ops.OR):
        return a if spec is ops.AND else b  # the constant is True
    if spec is ops.OFFSET and is_constant(b, 0):
        return a
    if spec is ops.WRAP and isinstance(a, Constant) and a.value >= 0:
        return a
    return None
