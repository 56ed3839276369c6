"""Decides what calling a value means: a rule, a constructor, inlining, or asking CPython."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from pyptx.abi.annotations import annotations_of
from pyptx.abi.elements import is_struct_class
from pyptx.abi.signature import KernelBase
from pyptx.abi.types import scalar_type
from pyptx.capture.dependencies import Call
from pyptx.capture.origins import is_builtin_to_pyptx, is_library, module_of
from pyptx.capture.reads import MISSING
from pyptx.errors import CompileError
from pyptx.frontend.core import captures, promotion
from pyptx.frontend.core.aggregates import NotStatic, to_python
from pyptx.frontend.core.array_values import is_any_array
from pyptx.frontend.core.code import code_of
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.registry import TAKE_OPTIONALS, Rule, check_arguments, rule_for
from pyptx.frontend.core.values import (
    NONE,
    Closure,
    Compound,
    Const,
    Tuple,
    Value,
    describe,
    is_numeric,
)
from pyptx.frontend.semantics import (
    binding,
    construction,
    externs,
    generators,
    optionals,
    outlining,
    structs,
)
from pyptx.frontend.semantics.inlining import expand
from pyptx.frontend.semantics.natives import call_natively, try_natively
from pyptx.lang import bits, internal
from pyptx.lang.compile_time import NO_INLINE
from pyptx.lang.cuda.foreign_code import Extern
from pyptx.lang.gradients import RULE, call_with_rule
from pyptx.lang.primitive import EVALUATED

# Given constants, these run while compiling. They change nothing, and always give the same answer.
_PURE = (
    *(ascii, bin, callable, chr, dict, frozenset, hex, issubclass, oct, ord, set, sorted),
    *(np.dtype, np.iinfo, np.issubdtype, np.promote_types, np.can_cast),
)
_ELEMENTWISE = (
    *(np.where, np.clip, np.round, np.real, np.imag, np.angle),
    *(bits.fma, bits.rsqrt, bits.bitcast),
)
_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset, range)
_READING_METHODS = frozenset({"get", "keys", "values", "items", "index", "count"})
_CACHED_FUNCTION = type(functools.lru_cache(len))
_PLACEHOLDER = getattr(functools, "Placeholder", object())  # new in Python 3.14


def call(cx: Context, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    callee = optionals.present(cx, callee)
    if isinstance(callee, Compound) and callee.kind == "method":
        return call(cx, callee.items[0], _after(callee.items[1:], args), keywords)
    if isinstance(callee, Closure):
        return call_closure(cx, callee, args, keywords)
    if isinstance(callee, Const) and (result := _call_object(cx, callee.value, args, keywords)):
        return result
    if (cls := structs.class_of(callee)) and (
        method := structs.written_method(cx, cls, "__call__")
    ):
        return call(cx, Const(method), [callee, *args], keywords)
    hint = "write it as a plain Python function, or run it while compiling with px.static(...)"
    if not (isinstance(callee, Const) and callable(callee.value)):
        hint = "only functions and types can be called"
    elif isinstance(callee.value, type) and not is_library(callee.value):
        hint = "of a user's classes, kernels can make dataclasses and NamedTuples"
    raise CompileError(f"a kernel cannot call {describe(callee)}", hint)


def _call_object(
    cx: Context, thing: Any, args: list[Value], keywords: dict[str, Value]
) -> Value | None:
    translate = rule_for(thing)
    if isinstance(thing, FunctionType) and hasattr(thing, EVALUATED):
        return _evaluate(cx, thing, args)
    runs_in_python = cx.nesting.static and callable(thing) and not is_builtin_to_pyptx(thing)
    if runs_in_python or (not translate and _is_pure(thing)):
        if result := try_natively(cx, thing, args, keywords):
            return result
        if not translate and _is_pure(thing):
            hint = "pass it only values that are known at compile time"
            raise CompileError(f"{describe(Const(thing))} cannot take run-time values", hint)
    if any(map(is_any_array, (*args, *keywords.values()))) and is_elementwise(thing):
        return cx.call(Const(internal.broadcast_call), [Const(thing), *args], keywords)
    if translate:
        return _apply_rule(cx, thing, translate, args, keywords)
    if isinstance(thing, FunctionType):
        if is_library(thing) and not _is_written_for_kernels(thing):
            return None
        return call_python_function(cx, thing, args, keywords)
    if isinstance(thing, type):
        return _instantiate(cx, thing, args, keywords)
    if isinstance(thing, np.dtype) and (scalar := scalar_type(thing)):
        return _instantiate(cx, scalar, args, keywords)
    if isinstance(thing, MethodType):
        return call(
            cx, Const(thing.__func__), [captures.capture(cx, thing.__self__), *args], keywords
        )
    if isinstance(thing, functools.partial):
        given = cx.dependencies.read("attribute", thing, "keywords")
        cx.dependencies.read("content", given)
        fixed = {name: captures.capture(cx, value) for name, value in given.items()}
        first = [captures.capture(cx, value) for value in thing.args]
        return call(cx, Const(thing.func), _after(first, args), fixed | keywords)
    if isinstance(thing, _CACHED_FUNCTION) or hasattr(type(thing), "_stands_for_wrapped"):
        return call(
            cx, Const(cx.dependencies.read("attribute", thing, "__wrapped__")), args, keywords
        )
    if isinstance(thing, Extern):
        return externs.call_extern(cx, thing, args, keywords)
    if isinstance(thing, KernelBase):
        hint = "launch it as kernel[grid, block](...), or share a plain function instead"
        raise CompileError("a kernel cannot call another kernel", hint)
    return None


def is_elementwise(thing: Any) -> bool:
    if isinstance(thing, np.ufunc):
        return thing.signature is None
    is_type = isinstance(thing, type) and thing not in (bool, int, float, complex)
    return bool(scalar_type(thing)) if is_type else any(thing is x for x in _ELEMENTWISE)


def _is_written_for_kernels(function: FunctionType) -> bool:
    is_from_total_ordering = (
        module_of(function) == "functools" and "_from_" in function.__code__.co_name
    )
    return is_from_total_ordering or function.__module__.startswith("pyptx.lang")


def _evaluate(cx: Context, function: FunctionType, args: list[Value]) -> Value:
    try:
        call = Call(function, [to_python(cx, arg) for arg in args], {})
        return captures.capture(cx, cx.dependencies.call(call))
    except NotStatic:
        raise CompileError(
            "a shape, a type or a setting of this call is only known at run time",
            "use literals, globals, or parameters annotated `px.Const`",
        ) from None
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        hint = "check the shapes, types and settings against the function's documentation"
        raise CompileError(f"this call cannot take such arguments: {error}", hint) from error


def _is_pure(thing: Any) -> bool:
    if isinstance(thing, BuiltinMethodType):
        owner = thing.__self__
        if isinstance(owner, _IMMUTABLE):
            return True
        if isinstance(owner, (dict, list)):
            return thing.__name__ in _READING_METHODS
    return any(thing is function for function in _PURE)


def _apply_rule(
    cx: Context, thing: Any, translate: Rule, args: list[Value], keywords: dict[str, Value]
) -> Value:
    name = getattr(thing, "__name__", "function")
    if translate not in TAKE_OPTIONALS:
        args = [optionals.present(cx, arg) for arg in args]
        keywords = {key: optionals.present(cx, value) for key, value in keywords.items()}
    if is_builtin_to_pyptx(thing) and hasattr(thing, "__wrapped__"):  # a primitive's `def` binds
        return (
            translate(cx, **binding.bind_function(cx, thing.__wrapped__, args, keywords, name))
            or NONE
        )
    check_arguments(translate, name, args, keywords)
    return translate(cx, *args, **keywords) or NONE


def _instantiate(
    cx: Context, cls: type, args: list[Value], keywords: dict[str, Value]
) -> Value | None:
    if scalar := scalar_type(cls):
        if keywords or len(args) > 1:
            raise CompileError(f"{cls.__name__}() takes one number", "for two parts, use complex()")
        value = structs.as_number(cx, args[0]) if args else Const(0)
        if isinstance(value, Const) and isinstance(value.value, str):
            value = call_natively(cx, float, [value.value], {})
        return promotion.convert(cx, value, scalar)
    if issubclass(cls, enum.Enum):
        if len(args) == 1 and not is_numeric(args[0]) and structs.class_of(args[0]) is cls:
            return args[0]
        if result := try_natively(cx, cls, args, keywords):
            return result
        return construction.enum_member(cx, cls, args[0]) if len(args) == 1 else None
    return construction.construct(cx, cls, args, keywords) if is_struct_class(cls) else None


def call_closure(
    cx: Context, closure: Closure, args: list[Value], keywords: dict[str, Value]
) -> Value:
    parameters = binding.parameters_in(closure.code.definition.node)
    return _enter(
        cx,
        closure,
        binding.bind(parameters, args, keywords, closure.defaults.get, closure.code.name),
    )


def _enter(cx: Context, callee: Closure, bound: dict[str, Value]) -> Value:
    for name in (
        binding.parameters_in(callee.code.definition.node).names if callee.annotations else ()
    ):
        what = f"parameter `{name}` of {callee.code.name}()"
        bound[name] = binding.annotated(cx, bound[name], callee.annotations.get(name), what)
    if callee.code.scope.is_generator:
        return generators.make(callee, bound)
    if outlining.wants_call(cx, callee, bound):
        return outlining.call(cx, callee, bound)
    return expand(cx, callee, bound)


def _after(fixed: Sequence[Value], args: list[Value]) -> list[Value]:
    """A partial call's arguments. The first of `args` stand in for any `functools.Placeholder`."""
    joined, rest = list(fixed), list(args)
    for place, value in enumerate(fixed):
        if isinstance(value, Const) and value.value is _PLACEHOLDER:
            if not rest:
                hint = "pass one by position for each"
                raise CompileError("a functools.Placeholder gets no argument", hint)
            joined[place] = rest.pop(0)
    return joined + rest


def call_python_function(
    cx: Context, function: FunctionType, args: list[Value], keywords: dict[str, Value]
) -> Value:
    bound = binding.bind_function(cx, function, args, keywords, function.__name__)
    code = code_of(function)
    if cx.nesting.levels:  # only a derivative depends on the function's rule
        own = cx.dependencies.read("attribute", function, RULE)
        if own is not MISSING:
            primals = Tuple(tuple(bound.values()))
            return cx.call_function(call_with_rule, Const(function), Const(own), primals)
    annotated = {} if code.is_library else annotations_of(function)
    wanted = [name for name in (*bound, "return") if name in annotated]
    annotations = {name: cx.dependencies.read("annotation", function, name) for name in wanted}
    return _enter(cx, Closure(code, {}, {}, annotations, hasattr(function, NO_INLINE)), bound)
