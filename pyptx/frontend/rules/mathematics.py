"""Rules for `math`, `cmath`, NumPy's scalar ufuncs and the single-instruction primitives."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from pyptx.abi.elements import Struct
from pyptx.abi.types import ir_type, part_count
from pyptx.errors import CompileError, counted
from pyptx.frontend.core import captures, failures, promotion
from pyptx.frontend.core.aggregates import leaves
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.promotion import (
    FLOAT,
    INT,
    coerce,
    is_complex,
    kind_of,
    operands,
    to_ir,
    unify,
)
from pyptx.frontend.core.registry import Rule, rule
from pyptx.frontend.core.values import (
    Complex,
    Const,
    Number,
    Tuple,
    Value,
    constant_element,
    describe,
    is_bool,
    is_integer,
    is_literal,
    is_real,
)
from pyptx.frontend.rules import ties
from pyptx.frontend.rules.builtins import to_integer
from pyptx.frontend.semantics import operators, structs
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.types import BOOL, F32, F64, U32, U64, UNSIGNED
from pyptx.lang import bits, complex_functions, complex_numbers, extremes, internal, numeric

_ONE_ARGUMENT = (
    "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 fabs lgamma log10 "
    "log1p log2 sin sinh sqrt tan tanh"
)
_C_FUNCTIONS = {
    **dict.fromkeys(_ONE_ARGUMENT.split(), 1),
    **dict.fromkeys(("atan2", "copysign", "fmod", "nextafter", "pow", "remainder"), 2),
    "fma": 3,
    "gamma": 1,
}
_IN_LIBRARY = (
    "comb degrees dist frexp hypot isclose isfinite isinf isnan isqrt ldexp log modf perm prod "
    "radians sumprod ulp"
)
_NUMPY_IN_LIBRARY = (
    "clip degrees float_power frexp hypot invert isfinite isinf isnan ldexp logical_and logical_or "
    "logical_xor modf radians reciprocal round sign signbit square where"
)
_NUMPY_UNIFIED = "fmod gcd lcm maximum minimum"
_CMATH = "acos acosh asin asinh atan atanh cos cosh exp log10 phase polar sin sinh sqrt tan tanh"
_NUMPY_COMPLEX_FUNCTIONS = (
    "acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh sqrt "
    "tan tanh"
)
_NUMPY_COMPLEX_ARITHMETIC = (
    "float_power fmax fmin greater greater_equal less less_equal maximum minimum reciprocal rint "
    "sign"
)
_ON_COMPLEX = {
    getattr(np, name): getattr(module, name)
    for module, names in (
        (complex_functions, _NUMPY_COMPLEX_FUNCTIONS),
        (complex_numbers, _NUMPY_COMPLEX_ARITHMETIC),
    )
    for name in names.split()
}
_NUMPY_OPERATORS = {
    **{"subtract": operator.sub, "divide": operator.truediv, "floor_divide": operator.floordiv},
    **{
        "remainder": operator.mod,
        "power": operator.pow,
        "divmod": divmod,
        "negative": operator.neg,
    },
    **{"positive": operator.pos, "absolute": abs, "bitwise_and": operator.and_},
    **{"bitwise_or": operator.or_, "bitwise_xor": operator.xor, "left_shift": operator.lshift},
    **{"right_shift": operator.rshift, "equal": operator.eq, "not_equal": operator.ne},
    **{"less": operator.lt, "less_equal": operator.le, "greater": operator.gt},
    **{"greater_equal": operator.ge, "logical_not": operator.not_, "deg2rad": math.radians},
    **{
        "rad2deg": math.degrees,
        "conjugate": complex_numbers.conjugate,
        "angle": complex_functions.phase,
    },
    **{"bitwise_count": numeric.bit_count},
}


@rule(internal.c_math)
def c_math(cx: Context, name: Any, args: Any) -> Value:
    return _c_function(name.value, cx, *args.items)


def _c_function(name: str, cx: Context, /, *args: Value) -> Number:
    numbers, kind = operands(cx, [structs.as_number(cx, arg) for arg in args], FLOAT)
    if kind.type.is_narrow_float and name == "nextafter":
        raise CompileError(
            f"nextafter() cannot take {kind.type}", "step its bits with px.bitcast()"
        )
    type = kind.type if not kind.type.is_narrow_float else F64 if name == "fma" else F32
    values = [to_ir(cx, number, type) for number in numbers]
    if not cx.nesting.derivatives and (result := from_libm(cx, name, values)):
        return coerce(cx, result, kind)
    if spec := {"fabs": ops.ABS, "fma": ops.FMA, "fmin": ops.MIN, "fmax": ops.MAX}.get(name):
        return coerce(cx, Number(cx.b.apply(spec, *values)), kind)
    return coerce(cx, Number(cx.b.apply(ops.MATH, *values, name=name)), kind)


def from_libm(cx: Context, name: str, values: list[ir.Value]) -> Number | None:
    """None if the target's own function is to be used."""
    is_rough = cx.options.fastmath and values[0].type is F32 and name in ops.FAST_MATH
    if cx.target.has_math_library or is_rough:
        return None
    from pyptx.lang.libm import FUNCTIONS

    if name not in FUNCTIONS:
        return None
    before, count, inlined = set(cx.kernel.outlines), len(cx.b.region.ops), ir.Region()
    result = cx.call_function(FUNCTIONS[name], *map(Number, values))
    inlined.ops = cx.b.region.ops[count:]
    for region in (
        inlined,
        *(cx.kernel.outlines[x].function.body for x in cx.kernel.outlines.keys() - before),
    ):
        for op in region.walk():
            op.attrs |= {"exact": True} if op.results and op.result.type.is_float else {}
    assert isinstance(result, Number)
    return result


def _library(function: object) -> Rule:
    return lambda cx, /, *args, **keywords: cx.call(Const(function), list(args), keywords)


def _define(function: Any, translate: Rule, arity: int | None = None) -> None:
    """Register `translate`. Of literals, `math` gives CPython's own answer where it has one."""

    def checked(cx: Context, /, *args: Value, **keywords: Value) -> Value | None:
        if arity is not None and (len(args) != arity or keywords):
            problem = (
                f"{function.__name__}() takes {counted(arity, 'positional argument')} in a kernel"
            )
            raise CompileError(problem, "check the arguments of the call")
        literals = [arg.value for arg in args if isinstance(arg, Const) and is_literal(arg)]
        can_explode = function in (math.factorial, math.comb, math.perm)
        is_modest = not can_explode or all(abs(x.real) < 1e4 for x in literals)
        if (
            len(literals) == len(args)
            and not keywords
            and is_modest
            and isinstance(function, type(len))
        ):
            try:
                return captures.capture(cx, function(*literals))
            except (ArithmeticError, TypeError, ValueError):
                pass
        return translate(cx, *args, **keywords)

    if function is not None:
        rule(function)(checked)


def _integer_fold(function: object, empty: int, cx: Context, /, *args: Value) -> Value:
    numbers: list[Value] = [
        _require_integer(cx, x, "this function") for x in args or [Const(empty)]
    ]
    first = operators.unary(cx, "abs", numbers[0])
    return reduce(lambda a, b: cx.call_function(function, *unify(cx, [a, b])), numbers[1:], first)


def _real_or_complex(
    on_reals: Rule, on_complex: object, cx: Context, /, *args: Value
) -> Value | None:
    if any(map(is_complex, args)):
        return _of_complex(on_complex, cx, *args)
    return on_reals(cx, *args)


def _of_complex(function: object, cx: Context, /, *args: Value, **keywords: Value) -> Value:
    """Call `function` with `args` as complex numbers of one type."""
    pairs = [promotion.parts_of(structs.as_number(cx, arg)) for arg in args]
    parts = [part for pair in pairs for part in pair]
    numbers: list[Value] = [promotion.make_complex(cx, *pair, parts) for pair in pairs]
    return cx.call(Const(function), numbers, keywords)


def _unified(function: object, least: Any, cx: Context, /, *args: Value) -> Value:
    if function in (numeric.minimum, numeric.maximum) and all(map(is_integer, args)):
        return cx.call_function(min if function is numeric.minimum else max, *args)
    result = cx.call_function(function, *(given := unify(cx, args, least)))
    is_extreme = function in (numeric.minimum, numeric.maximum)
    return ties.shared_evenly(cx, result, *given) if is_extreme else result


def _rounded(name: str, cx: Context, x: Value, /) -> Value:
    return x if is_integer(x) and name != "rint" else _c_function(name, cx, x)


def _ignoring_nan(name: str, cx: Context, a: Value, b: Value, /) -> Value:
    if is_integer(a) and is_integer(b):
        return cx.call_function(min if name == "fmin" else max, a, b)
    return ties.shared_evenly(cx, _c_function(name, cx, a, b), a, b)


def _logical_on_bools(name: str, on_bools: str, cx: Context, a: Value, b: Value, /) -> Value:
    return operators.binary(cx, on_bools if is_bool(a) and is_bool(b) else name, a, b)


def _define_math() -> None:
    for name, arity in _C_FUNCTIONS.items():
        _define(
            getattr(math, name, None),
            partial(_c_function, "tgamma" if name == "gamma" else name),
            arity,
        )
    for name in _IN_LIBRARY.split():
        _define(getattr(math, name, None), _library(getattr(numeric, name)))
    for name in ("floor", "ceil", "trunc"):
        function = getattr(math, name)
        _define(function, partial(lambda n, f, cx, x: to_integer(cx, n, f, x), name, function), 1)
    _define(math.factorial, _library(numeric.perm), 1)
    _define(math.gcd, partial(_integer_fold, numeric.gcd, 0))
    _define(math.lcm, partial(_integer_fold, numeric.lcm, 1))
    for name in _CMATH.split():
        _define(getattr(cmath, name), partial(_of_complex, getattr(complex_functions, name)), 1)
    _define(cmath.log, partial(_of_complex, complex_functions.log))
    _define(cmath.isclose, partial(_of_complex, complex_numbers.isclose))
    for name in ("isfinite", "isinf", "isnan"):
        _define(getattr(cmath, name), _library(getattr(numeric, name)), 1)
    _define(cmath.rect, partial(_unified, complex_functions.rect, FLOAT), 2)


def _define_numpy() -> None:
    def define(name: str, translate: Rule) -> None:
        function = getattr(np, name, None)
        if function in _ON_COMPLEX:
            translate = partial(_real_or_complex, translate, _ON_COMPLEX[function])
        _define(function, translate, getattr(function, "nin", None))

    for name in (*_ONE_ARGUMENT.split(), "atan2", "copysign", "nextafter", "log"):
        define(f"arc{name[1:]}" if name[0] == "a" else name, partial(_c_function, name))
    for name in _NUMPY_IN_LIBRARY.split():
        define(name, _library(getattr(numeric, name)))
    for name in _NUMPY_UNIFIED.split():
        define(name, partial(_unified, getattr(numeric, name), None))
    for name in ("heaviside", "logaddexp", "logaddexp2"):
        define(name, partial(_unified, getattr(numeric, name), FLOAT))
    for name, function in _NUMPY_OPERATORS.items():
        define(name, _library(function))
    for name in ("floor", "ceil", "trunc", "rint"):
        define(name, partial(_rounded, name))
    for name in ("fmin", "fmax"):
        define(name, partial(_ignoring_nan, name))
    define("add", partial(_logical_on_bools, "add", "or"))
    define("multiply", partial(_logical_on_bools, "mul", "and"))
    rule(np.real)(lambda cx, z, /: promotion.parts_of(z)[0])
    rule(np.imag)(lambda cx, z, /: promotion.parts_of(z)[1])


_define_math()
_define_numpy()
rule(bits.fma)(lambda cx, a, b, c: _c_function("fma", cx, a, b, c))
rule(bits.rsqrt)(lambda cx, x: _c_function("rsqrt", cx, x))


@rule(internal.like)
def _like(cx: Context, value: Value, model: Value) -> Value:
    if is_complex(model):
        parts = promotion.parts_of(model)
        return Complex(*(coerce(cx, x, kind_of(parts[0])) for x in promotion.parts_of(value)))
    return coerce(cx, value, kind_of(model))


@rule(extremes.nan_flags)
def _nan_flags(cx: Context, value: Value) -> Value:
    floats = [Number(leaf) for leaf in leaves(cx.state, value) if leaf.type.is_float]
    return Tuple(tuple(cx.call_function(numeric.isnan, x) for x in floats))


def _require_integer(cx: Context, value: Value, what: str) -> Number:
    if not is_integer(value := structs.as_number(cx, value)):
        raise CompileError(
            f"{what} needs an integer, not {describe(value)}", "use int() or px.bitcast()"
        )
    return unify(cx, [promotion.at_run_time(value)])[0]


def _count(spec: ops.OpSpec) -> Callable[[Context, Value], Value]:
    return lambda cx, x: coerce(
        cx, Number(cx.b.apply(spec, _require_integer(cx, x, f"{spec}()").ir)), INT
    )


rule(bits.popcount)(_count(ops.POPCOUNT))
rule(bits.clz)(_count(ops.CLZ))


@rule(bits.bit_reverse)
def _bit_reverse(cx: Context, x: Value) -> Value:
    number = _require_integer(cx, x, "bit_reverse()")
    return Number(cx.b.apply(ops.BIT_REVERSE, number.ir), number.weak)


@rule(bits.mul_hi)
def _mul_hi(cx: Context, a: Value, b: Value) -> Value:
    x, y = unify(cx, [a, b])
    return Number(cx.b.apply(ops.MUL_HI, _require_integer(cx, x, "mul_hi()").ir, y.ir), x.weak)


@rule(bits.assume)
def _assume(cx: Context, condition: Value) -> None:
    if cx.options.check:
        failures.check(cx, operators.truth(cx, condition), ["what px.assume promised is false"])
    else:
        cx.b.emit(ops.ASSUME, [operators.truth(cx, condition)])


@rule(bits.bitcast)
def _bitcast(cx: Context, value: Value, dtype: Value) -> Value:
    b, target, value = cx.b, constant_element(dtype), promotion.at_run_time(value)
    if isinstance(value, Complex) and value.real.type is F32:
        low, high = (b.convert(b.bitcast(x.ir, U32), U64) for x in (value.real, value.imag))
        value = Number(b.apply(ops.OR, low, b.apply(ops.SHL, high, 32)))
    if (
        not is_real(value)
        or isinstance(target, Struct)
        or kind_of(value).type.size != target.itemsize
    ):
        hint = "convert the value to a type of that size first, as in px.bitcast(px.f32(x), px.u32)"
        raise CompileError(
            f"cannot bitcast {describe(value)} to {target!r}: the sizes differ", hint
        )
    word = to_ir(cx, value, UNSIGNED[8] if is_bool(value) else kind_of(value).type)
    if part_count(target) == 2:
        word = b.bitcast(word, U64)
        return Complex(
            *(Number(b.bitcast(b.convert(b.apply(ops.SHR, word, n), U32), F32)) for n in (0, 32))
        )
    if ir_type(target) is BOOL:
        return Number(b.convert(b.bitcast(word, UNSIGNED[8]), BOOL))
    return Number(b.bitcast(word, ir_type(target)))
