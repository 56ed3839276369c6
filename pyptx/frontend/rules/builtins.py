"""Rules for Python's built-in functions, and the few others that kernels use as such."""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
import typing
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pyptx.abi.signature import ArrayAnnotation, array_annotation
from pyptx.abi.types import ScalarType, ir_type, scalar_type
from pyptx.errors import CompileError
from pyptx.frontend.core import merging, promotion
from pyptx.frontend.core.aggregates import rebuild
from pyptx.frontend.core.array_values import is_any_array
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.promotion import FLOAT, INT, coerce, kind_of
from pyptx.frontend.core.registry import rule
from pyptx.frontend.core.values import (
    NONE,
    Box,
    Closure,
    Compound,
    Const,
    Contents,
    Number,
    Tuple,
    Value,
    View,
    describe,
    integer,
    is_a,
    is_integer,
    is_literal,
    is_none,
    is_numeric,
    is_real,
    type_of,
)
from pyptx.frontend.rules import ties
from pyptx.frontend.semantics import (
    comparisons,
    construction,
    iteration,
    natives,
    operators,
    optionals,
    places,
    repetition,
    structs,
    subscripts,
    views,
)
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.lang import compile_time, internal, numeric, sequences


def delegate(function: object, written_in_pyptx: object) -> None:
    rule(function)(
        lambda cx, /, *args, **keywords: cx.call(Const(written_in_pyptx), list(args), keywords)
    )


def _binary_rule(name: str, apply: Callable[..., Value]) -> Callable[..., Value]:
    return lambda cx, a, b, /: apply(cx, name, a, b)


def _unary_rule(name: str) -> Callable[..., Value]:
    return lambda cx, a, /: operators.unary(cx, name, a)


for _name in operators.SYMBOLS:
    _function = operators.python_operator(_name)
    if _name in ("neg", "pos", "invert", "abs"):
        rule(_function)(_unary_rule(_name))
    else:
        _is_comparison = _name in ("eq", "ne", "lt", "le", "gt", "ge")
        rule(_function, takes_optionals=True)(
            _binary_rule(_name, comparisons.compare if _is_comparison else operators.binary)
        )
rule(abs)(_unary_rule("abs"))
rule(operator.not_, takes_optionals=True)(lambda cx, a, /: operators.negation(cx, a))
rule(operator.getitem)(lambda cx, a, i, /: places.loaded(cx, subscripts.get(cx, a, i)))
rule(typing.cast, takes_optionals=True)(lambda cx, _, value, /: value)
rule(dataclasses.replace, takes_optionals=True)(
    lambda cx, struct, /, **changes: construction.replaced(cx, struct, changes)
)
rule(tuple)(lambda cx, items=Tuple(()), /: Tuple(tuple(repetition.all_items(cx, items))))
rule(list)(lambda cx, items=Tuple(()), /: structs.new_list(repetition.all_items(cx, items)))
rule(bool, operator.truth, takes_optionals=True)(
    lambda cx, x=NONE, /: operators.boolean(operators.truth(cx, x))
)
delegate(sum, sequences.sum_)
delegate(any, sequences.any_)
delegate(all, sequences.all_)


@rule(len)
def _len(cx: Context, value: Value, /) -> Value:
    if result := structs.special(cx, "__len__", value):
        return result
    if isinstance(value, Compound) and value.kind not in ("range", "keywords"):
        raise CompileError(
            f"{describe(value)} has no length", "take len() of what it was made from"
        )
    if isinstance(value, Const) and isinstance(value.value, (str, bytes)):
        return Const(len(value.value))
    if is_numeric(value) or (isinstance(value, View) and not value.shape):
        raise CompileError(f"{describe(value)} has no length", "pass an array or a tuple")
    return integer(iteration.items_of(cx, value).length)


def _python_number(cx: Context, cls: type, value: Value) -> Value:
    value = structs.as_number(cx, structs.special(cx, f"__{cls.__name__}__", value) or value)
    if isinstance(value, Const) and not (
        cls is int and isinstance(value.value, float) and not abs(value.value) < 2**63
    ):
        return natives.call_natively(cx, cls, [value.value], {})
    kind = INT if cls is int else FLOAT
    return coerce(cx, value, kind)


@rule(int)
def _int(cx: Context, value: Value = Const(0), /, base: Value | None = None) -> Value:
    if base is None:
        return _python_number(cx, int, value)
    if result := natives.try_natively(cx, int, [value, base], {}):
        return result
    raise CompileError("int() with a base needs constants", "convert the text on the host")


@rule(float)
def _float(cx: Context, value: Value = Const(0), /) -> Value:
    return _python_number(cx, float, value)


@rule(complex)
def _complex(cx: Context, real: Value = Const(0), imag: Value | None = None) -> Value:
    if isinstance(real, Const) and (imag is None or isinstance(imag, Const)):
        return natives.try_natively(cx, complex, [real, imag] if imag else [real], {}) or NONE
    return promotion.make_complex(cx, *((real, imag) if imag else promotion.parts_of(real)))


@rule(pow)
def _pow(cx: Context, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if is_none(mod):
        return operators.binary(cx, "pow", base, exp)
    if all(map(is_literal, (base, exp, mod))):
        return natives.try_natively(cx, pow, [base, exp, mod], {}) or NONE
    if not all(map(is_integer, (base, exp, mod))):
        raise CompileError("pow() with a modulus takes only integers", "convert them with int()")
    x, modulus = promotion.unify(cx, [base, mod])
    return cx.call_function(numeric.modular_power, x, exp, modulus)


@rule(divmod)
def _divmod(cx: Context, a: Value, b: Value, /) -> Value:
    special = structs.special(cx, "__divmod__", a, b)
    return special or Tuple(
        (operators.binary(cx, "floordiv", a, b), operators.binary(cx, "mod", a, b))
    )


@rule(round)
def _round(cx: Context, number: Value, ndigits: Value = NONE) -> Value:
    given = () if is_none(ndigits) else (ndigits,)
    if result := structs.special(cx, "__round__", number, *given):
        return result
    if not is_none(ndigits):
        digits = integer(promotion.to_int(cx, ndigits, "the number of digits"))
        if is_literal(number) and is_literal(digits):
            return natives.try_natively(cx, round, [number, digits], {}) or NONE
        function = numeric.round_float if kind_of(number).type.is_float else numeric.round_int
        return cx.call_function(function, promotion.at_run_time(number), digits)
    return to_integer(cx, "rint", round, number)


def to_integer(cx: Context, rounding: str, in_python: Callable[[Any], int], number: Value) -> Value:
    if isinstance(number, Const) and is_real(number) and abs(number.value) < 2**63:
        return Const(in_python(number.value))
    if not kind_of(number := structs.as_number(cx, number)).type.is_float:
        return promotion.unify(cx, [number])[0]
    return coerce(cx, cx.call_function(internal.c_math, Const(rounding), number), INT)


def _has_instruction(cx: Context, kind: promotion.Kind, a: Value, b: Value) -> bool:
    if kind.type.is_float:
        return cx.options.fastmath
    return kind.type.is_signed or not (kind_of(a).type.is_signed or kind_of(b).type.is_signed)


def _extreme(function: Any, beats: str) -> None:
    """Python's rule: a later value wins only if it compares so, which a NaN never does."""

    def pick(cx: Context, a: Value, b: Value) -> Value:
        a, b = structs.as_number(cx, a), structs.as_number(cx, b)
        return ties.shared_evenly(cx, winner(cx, a, b), a, b)

    def winner(cx: Context, a: Value, b: Value) -> Value:
        if is_real(a) and is_real(b) and not (is_literal(a) and is_literal(b)):
            if _has_instruction(cx, kind := comparisons.exact_kind([a, b]), a, b):
                x, y = (coerce(cx, value, kind).ir for value in (a, b))
                spec = ops.MIN if function is min else ops.MAX
                return Number(cx.b.apply(spec, x, y), kind.weak, kind.variable)
        wins = operators.truth(cx, comparisons.compare(cx, beats, b, a))
        if isinstance(wins, ir.Constant) and not (isinstance(a, Number) or isinstance(b, Number)):
            return b if wins.value else a
        return _either(cx, wins, b, a)

    @rule(function)
    def translate(
        cx: Context,
        first: Value,
        /,
        *others: Value,
        key: Value = NONE,
        default: Value | None = None,
    ) -> Value:
        values = Tuple((first, *others)) if others else iteration.source_of(cx, first)
        if not is_none(key):
            if default is not None:
                raise CompileError(
                    f"{function.__name__}() cannot take both `key` and `default`",
                    "test the length first",
                )
            values = (
                values
                if isinstance(values, View)
                else Tuple(tuple(repetition.all_items(cx, values)))
            )
            return cx.call_function(
                sequences.extreme_by_key, values, key, Const(getattr(operator, beats))
            )
        if items := structs.sequence_items(cx, values):
            return functools.reduce(lambda a, b: pick(cx, a, b), items)
        return repetition.extreme(
            cx, function, lambda visit: repetition.repeat(cx, values, visit), default
        )


def _either(cx: Context, condition: ir.Value, a: Value, b: Value) -> Value:
    merging.freeze(cx, [a, b])
    return merging.choose(cx, condition, a, b, merging.ALIASED)


_extreme(min, "lt")
_extreme(max, "gt")
delegate(functools.reduce, sequences.reduce)


@rule(slice)
def _slice(cx: Context, first: Value, stop: Value | None = None, step: Value = NONE, /) -> Value:
    return Compound("slice", (first, stop, step) if stop else (NONE, first, step))


@rule(type, takes_optionals=True)
def _type(cx: Context, value: Value, /) -> Value:
    if is_a(value, "optional"):
        hint = "use isinstance(), or test it with `is None`"
        raise CompileError(f"the type of {describe(value)} is only known at run time", hint)
    if (cls := type_of(value)) is None:
        raise CompileError(
            f"{describe(value)} has no class in a kernel", "use isinstance(), or `.dtype`"
        )
    return Const(cls)


@rule(isinstance, takes_optionals=True)
def _isinstance(cx: Context, value: Value, classes: Value, /) -> Value:
    if optional := optionals.parts(cx, value):
        answers = [_isinstance(cx, each, classes) for each in (optional[1], NONE)]
        return merging.choose(cx, optional[0], answers[0], answers[1])
    if isinstance(classes, Tuple):
        return Const(
            any(
                ir.is_constant(operators.truth(cx, _isinstance(cx, value, c)), True)
                for c in classes.items
            )
        )
    if not isinstance(classes, Const):
        raise CompileError(f"isinstance() needs a class, not {describe(classes)}", "pass a class")
    wanted, cls = classes.value, type_of(value)
    if isinstance(wanted, np.dtype):
        wanted = wanted.type
    if parts := typing.get_args(wanted) if isinstance(wanted, type(int | str)) else ():
        return _isinstance(cx, value, Tuple(tuple(map(Const, parts))))
    if isinstance(view := views.as_view(cx, value), View):
        array = array_annotation(wanted)
        return Const(
            array.accepts(view.element, len(view.shape))
            if array
            else wanted in (np.ndarray, object)
        )
    if array_annotation(wanted):
        return Const(cls is np.ndarray and array_annotation(wanted) == ArrayAnnotation())
    if isinstance(wanted, ScalarType):
        return Const(cls is wanted or (cls is bool and wanted is scalar_type(bool)))
    if isinstance(cls, ScalarType):
        is_foreign = ir_type(cls).is_narrow_float and cls.dtype.type is not wanted
        cls = np.float16 if is_foreign and wanted is not np.float16 else cls.dtype.type
    if type(wanted) is type:  # so the answer depends on no method of either class
        return Const(wanted in cx.dependencies.read("attribute", cls or object, "__mro__"))
    return natives.call_natively(cx, issubclass, [cls or object, wanted], {})


@rule(copy.copy)
def _copy(cx: Context, value: Value, /) -> Value:
    if is_any_array(value := structs.unpack(cx, value)):
        return cx.call_function(np.array, value)
    return (
        Box(value.cls, value.names, Contents(cx.items(value))) if isinstance(value, Box) else value
    )


@rule(functools.partial, takes_optionals=True)
def _partial(cx: Context, function: Value, /, *args: Value) -> Value:
    return Compound("method", (function, *args))


@rule(np.finfo)
def _finfo(cx: Context, dtype: Value, /) -> Value:
    scalar = scalar_type(dtype.value if isinstance(dtype, Const) else type_of(dtype))
    if scalar and ir_type(scalar).is_narrow_float:
        import ml_dtypes

        return natives.call_natively(cx, ml_dtypes.finfo, [scalar.dtype], {})
    return natives.call_natively(cx, np.finfo, [scalar and scalar.dtype], {})


@rule(compile_time.func)
def _func(cx: Context, function: Value | None = None, /, *, inline: Value = Const(True)) -> Value:
    if function is None:
        return Const(functools.partial(compile_time.func, inline=getattr(inline, "value", True)))
    if not isinstance(function, Closure):
        return function
    return replace(function, no_inline=ir.is_constant(operators.truth(cx, inline), False))


@rule(internal.choose)
def _choose(cx: Context, condition: Value, a: Value, b: Value) -> Value:
    a, b = (rebuild(cx.state, structs.unpack(cx, x), lambda leaf: leaf) for x in (a, b))
    return merging.choose(cx, operators.truth(cx, condition), a, b)
