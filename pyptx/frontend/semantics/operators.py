"""Python's operators, on every kind of value."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pyptx.errors import CompileError
from pyptx.frontend.core import flow, merging
from pyptx.frontend.core.aggregates import NotStatic, to_python
from pyptx.frontend.core.array_values import is_any_array
from pyptx.frontend.core.context import MAX_UNROLL, Context
from pyptx.frontend.core.promotion import (
    FLOAT,
    coerce,
    is_complex,
    make_complex,
    operands,
    parts_of,
    to_ir,
    unify,
)
from pyptx.frontend.core.values import (
    Complex,
    Const,
    Member,
    Number,
    Tuple,
    Value,
    View,
    constant_int,
    describe,
    is_a,
    is_bool,
    is_coordinates,
    is_integer,
    is_literal,
    is_numeric,
    is_real,
    known_number,
)
from pyptx.frontend.semantics import checks, natives, optionals, structs
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.fold import divide
from pyptx.ir.types import BOOL, F32, UNSIGNED
from pyptx.lang import complex_numbers, internal, numeric
from pyptx.lang.threads import Dim3

SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"pow": "**", "lshift": "<<", "rshift": ">>", "and": "&", "or": "|", "xor": "^"},
    **{"matmul": "@", "neg": "-", "pos": "+", "invert": "~", "abs": "abs()"},
    **{"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="},
}
UFUNCS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"lshift": np.left_shift, "rshift": np.right_shift, "invert": np.invert},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}
_SPECS = {spec.name: spec for spec in ops.ALL}
_MAX_LITERAL_BITS = 1 << 14
_MAX_INLINE_POWER = 64
_LITERAL_FAILURES: dict[str, Callable[[Any, Any], Any]] = {  # where Python would raise
    "truediv": divide,
    "floordiv": lambda a, b: divide(a, b) if isinstance(a + b, float) else 0,
    "mod": lambda a, b: math.nan if isinstance(a + b, float) else 0,
    "lshift": lambda a, b: 0,
    "rshift": lambda a, b: -(a < 0),
    "pow": lambda a, b: -math.inf if math.copysign(1, a) < 0 and b % 2 == 1 else math.inf,
}


def python_operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    return function


def _unsupported(name: str, *values: Value) -> CompileError:
    hint = "check the types of the operands"
    if all(map(is_real, values)):
        hint = "convert with int(), or reinterpret with px.bitcast()"
    return CompileError(
        f"`{SYMBOLS[name]}` cannot take {' and '.join(map(describe, values))}", hint
    )


def binary(cx: Context, name: str, a: Value, b: Value) -> Value:
    a, b = optionals.present(cx, a), optionals.present(cx, b)
    if result := _by_methods(cx, name, a, b):
        return result
    if result := on_arrays(cx, name, a, b):
        return result
    a, b = structs.as_number(cx, a), structs.as_number(cx, b)
    if isinstance(a, Const) and isinstance(b, Const) and is_literal(a) and is_literal(b):
        return _literals(name, a, b)
    if is_real(a) and is_real(b) and name != "matmul":
        return _reals(cx, name, a, b)
    if is_numeric(a) and is_numeric(b):
        return _complexes(cx, name, a, b)
    return _sequences(cx, name, a, b) or natively(cx, name, a, b)


def on_arrays(cx: Context, name: str, *operands: Value) -> Value | None:
    """The operator as NumPy's function, if any operand is an array. CPython does constants."""
    if not any(map(is_any_array, operands)) or all(isinstance(x, Const) for x in operands):
        return None
    return cx.call_function(UFUNCS[name], *operands)


def _by_methods(cx: Context, name: str, a: Value, b: Value) -> Value | None:
    """The result of an operator that the user's class defines."""
    if not (structs.class_of(a) or structs.class_of(b)):
        return None
    direct, reflected = f"__{name}__", f"__r{name}__"
    if is_literal(a) and is_literal(b):  # CPython also knows the methods of `int` that they call
        is_overridden = structs.has_method(cx, a, direct) or structs.has_method(cx, b, reflected)
        return natively(cx, name, a, b) if is_overridden else None
    if structs.has_priority(b, a) and _overrides(cx, b, a, reflected):
        return structs.special(cx, reflected, b, a) or structs.special(cx, direct, a, b)
    if result := structs.special(cx, direct, a, b):
        return result
    inherits_it = structs.class_of(a) and is_numeric(structs.as_number(cx, a))
    if inherits_it and is_numeric(structs.as_number(cx, b)):
        return None
    return structs.special(cx, reflected, b, a)


def _overrides(cx: Context, derived: Value, base: Value, name: str) -> bool:
    classes = structs.class_of(derived), structs.class_of(base)
    own, inherited = (cls and structs.written_method(cx, cls, name) for cls in classes)
    return own is not inherited


def natively(cx: Context, name: str, *values: Value) -> Value:
    try:
        objects = [to_python(cx, operand) for operand in values]
    except NotStatic:
        raise _unsupported(name, *values) from None
    if any(isinstance(thing, Dim3) for thing in objects):
        raise _unsupported(name, *values)
    if name == "mul" and any(isinstance(n, int) and n > MAX_UNROLL for n in objects):
        raise CompileError(f"cannot repeat more than {MAX_UNROLL} times", "use a smaller count")
    return natives.call_natively(cx, python_operator(name), objects, {})


def _literals(name: str, a: Const, b: Const) -> Value:
    x, y = a.value, b.value
    if isinstance(x, int) and isinstance(y, int):
        growth = {"lshift": y, "pow": (abs(x) - 1).bit_length() * y, "mul": y.bit_length()}
        if x and x.bit_length() + growth.get(name, 0) > _MAX_LITERAL_BITS:
            raise CompileError("this integer is too large", "kernels compute with at most 64 bits")
    try:
        result = python_operator(name)(x, y)
    except TypeError:
        raise _unsupported(name, a, b) from None
    except (ArithmeticError, ValueError) as error:
        if is_complex(a) or is_complex(b):
            return Const(complex(math.nan, math.nan))
        if isinstance(error, OverflowError) and name != "pow":
            raise CompileError(str(error), "kernels compute with at most 64 bits") from None
        return Const(_LITERAL_FAILURES[name](x, y))
    left_the_reals = isinstance(result, complex) and is_real(a) and is_real(b)
    return Const(math.nan if left_the_reals else result)


def _reals(cx: Context, name: str, a: Value, b: Value) -> Value:
    integers = is_integer(a) and is_integer(b)
    if name in ("and", "or", "xor", "lshift", "rshift") and not integers:
        raise _unsupported(name, a, b)
    if name in ("lshift", "rshift"):
        return _shift(cx, ops.SHL if name == "lshift" else ops.SHR, a, b)
    if name == "pow":
        return _power(cx, a, b)
    if name in ("and", "or", "xor") and is_bool(a) and is_bool(b):
        return Number(cx.b.apply(_SPECS[name], to_ir(cx, a, BOOL), to_ir(cx, b, BOOL)))
    if name == "truediv" and integers:
        a, b = coerce(cx, a, FLOAT), coerce(cx, b, FLOAT)
    (x, y), kind = operands(cx, [a, b])
    if x.type.is_float and name in ("truediv", "floordiv", "mod"):
        wide = [Number(to_ir(cx, n, F32)) if n.type.is_narrow_float else n for n in (x, y)]
        if name == "truediv":
            result: Value = Number(cx.b.apply(ops.DIV, wide[0].ir, wide[1].ir))
        else:
            result = cx.call_function(getattr(numeric, f"float_{name}"), *wide)
        return coerce(cx, result, kind)
    if name in ("floordiv", "mod"):
        checks.divisor(cx, x, y, "%" if name == "mod" else "//")
    return coerce(cx, Number(cx.b.apply(_SPECS[name], x.ir, y.ir)), kind)


def _shift(cx: Context, spec: ops.OpSpec, a: Value, b: Value) -> Value:
    (x,), count = unify(cx, [a]), known_number(b)
    bits = x.type.bits
    if count is not None:
        amount: ir.Value = constant(count if 0 <= count < bits else bits, x.type)
    else:
        assert isinstance(b, Number)
        amount = b.ir
        if b.type.bits > bits:  # truncating could turn a huge count into a small one
            amount = cx.b.apply(ops.MIN, cx.b.convert(amount, UNSIGNED[b.type.bits]), bits)
    return Number(cx.b.apply(spec, x.ir, cx.b.convert(amount, x.type)), x.weak, x.variable)


def _power(cx: Context, a: Value, b: Value) -> Value:
    exponent = known_number(b)
    if is_integer(a) and is_integer(b) and exponent is not None and exponent < 0:
        a = coerce(cx, a, FLOAT)
    (x, y), kind = operands(cx, [a, b])
    if exponent is not None and exponent in (
        (0, 1, 2) if x.type.is_float else range(_MAX_INLINE_POWER)
    ):
        return _repeated_product(cx, x, int(exponent))
    if x.type.is_int:
        return cx.call_function(numeric.power_by_squaring, x, y)
    if exponent in (3, 4) and not x.type.is_narrow_float:  # within the error of `pow` itself
        return _repeated_product(cx, x, int(exponent))
    return coerce(cx, cx.call_function(internal.c_math, Const("pow"), x, y), kind)


def _repeated_product(cx: Context, x: Value, count: int) -> Value:
    if count < 2:
        return x if count else cx.call_function(internal.like, Const(1), x)
    half = _repeated_product(cx, binary(cx, "mul", x, x), count // 2)
    return binary(cx, "mul", half, x) if count % 2 else half


def _complexes(cx: Context, name: str, a: Value, b: Value) -> Value:
    if name not in ("add", "sub", "mul", "truediv", "pow"):
        raise _unsupported(name, a, b)
    parts = [*parts_of(a), *parts_of(b)]
    x, y = (make_complex(cx, *parts_of(value), parts) for value in (a, b))
    if name == "pow" and (exponent := known_number(b)) in range(
        -_MAX_INLINE_POWER, _MAX_INLINE_POWER
    ):
        product = _repeated_product(cx, x, abs(int(exponent.real)))
        if exponent.real >= 0:
            return product
        return cx.call_function(complex_numbers.inverse_power, x, product)
    if name == "pow" and is_integer(b) and abs(known_number(b) or 0) < 2**63:
        return cx.call_function(complex_numbers.pow, x, b)  # a float would round it
    if name == "mul" and is_real(a):
        x, y, b = y, x, a
    if name in ("mul", "truediv") and is_real(b):
        return make_complex(cx, binary(cx, name, x.real, y.real), binary(cx, name, x.imag, y.real))
    return cx.call_function(getattr(complex_numbers, name), x, y)


def _sequences(cx: Context, name: str, a: Value, b: Value) -> Value | None:
    if name == "mul" and is_integer(a):
        a, b = b, a
    left, right = structs.sequence_items(cx, a), structs.sequence_items(cx, b)
    if left is None:
        return None
    if name == "add" and right is not None and isinstance(a, Tuple) == isinstance(b, Tuple):
        times = 1
    elif name == "mul" and is_integer(b):
        times, right = constant_int(b, "the count of a repetition"), ()
    else:
        return None
    if (len(left) + len(right)) * times > MAX_UNROLL:
        hint = "use px.local(...) for that many values"
        raise CompileError(f"a tuple or list can have at most {MAX_UNROLL} items", hint)
    items = (left + right) * max(times, 0) if left + right else ()
    return Tuple(items) if isinstance(a, Tuple) else structs.new_list(items)


def unary(cx: Context, name: str, a: Value) -> Value:
    a = optionals.present(cx, a)
    if array := on_arrays(cx, name, a):
        return array
    if isinstance(a, Member):
        if written := structs.special(cx, f"__{name}__", a):
            return written
        if name == "invert" and issubclass(a.cls, enum.IntFlag):  # it keeps to the class's bits
            return merging.by_cases(cx, a, lambda flag: Const(int(~flag.value)))
    a = structs.as_number(cx, a)
    if isinstance(a, Complex) and name != "invert":
        if name == "abs":
            return cx.call_function(math.hypot, a.real, a.imag)
        return make_complex(cx, unary(cx, name, a.real), unary(cx, name, a.imag))
    if isinstance(a, Const) and is_bool(a):
        a = Const(int(a.value))
    if not isinstance(a, Number):
        return structs.special(cx, f"__{name}__", a) or natively(cx, name, a)
    (x,) = unify(cx, [a])
    result, single = x.ir, x.single
    if name == "invert":
        if x.type.is_float:
            raise _unsupported(name, a)
        result = cx.b.apply(ops.XOR, result, -1)
    elif name == "neg" and x.type.is_int:
        result = cx.b.apply(ops.SUB, 0, result)
    elif name != "pos":
        result, single = (
            cx.b.apply(_SPECS[name], result),
            single and cx.b.apply(_SPECS[name], single),
        )
    return Number(result, x.weak, x.variable, single)


def boolean(value: ir.Value) -> Value:
    return Const(bool(value.value)) if isinstance(value, ir.Constant) else Number(value)


def truth(cx: Context, value: Value) -> ir.Value:
    if isinstance(value, View):
        value = structs.as_number(cx, value)
    if isinstance(value, Number):
        return to_ir(cx, value, BOOL)
    if optional := optionals.parts(cx, value):
        is_there, payload = optional
        found = flow.branch(cx, is_there, lambda: boolean(truth(cx, payload)), lambda: Const(False))
        return truth(cx, found)
    if isinstance(value, Member):
        if result := structs.special(cx, "__bool__", value):
            return truth(cx, result)
        return truth(cx, merging.by_cases(cx, value, lambda member: boolean(truth(cx, member))))
    if isinstance(value, Complex):
        return cx.b.apply(ops.OR, truth(cx, value.real), truth(cx, value.imag))
    if isinstance(value, Const) and (value.value is None or is_literal(value)):
        if structs.has_method(cx, value, "__bool__"):
            return truth(cx, natives.call_natively(cx, bool, [value.value], {}))
        return constant(bool(value.value), BOOL)
    if isinstance(value, View) or is_a(value, "text") or is_coordinates(value):
        hint = "test an element, its length, or `is not None`"
        raise CompileError(f"{describe(value)} is neither true nor false", hint)
    if result := structs.special(cx, "__bool__", value) or structs.special(cx, "__len__", value):
        return truth(cx, result)
    if (items := structs.sequence_items(cx, value)) is not None:
        return constant(bool(items), BOOL)
    if is_a(value, "range") or is_a(value, "keywords"):
        return truth(cx, cx.call_function(len, value))
    if isinstance(value, Const):
        return truth(cx, natives.call_natively(cx, bool, [value.value], {}))
    return constant(True, BOOL)


def negation(cx: Context, value: Value) -> Value:
    return boolean(cx.b.negate(truth(cx, value)))
