"""Decides what calling a value means: a rule, a constructor, inlining, or asking CPython."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from pyptx.errors import CompileError, Error
from pyptx.frontend import binding, inlining, linking_rules, optionals, promotion, structs
from pyptx.frontend.aggregates import NotStatic, to_python
from pyptx.frontend.context import Context
from pyptx.frontend.dependencies import Call
from pyptx.frontend.origins import is_builtin_to_pyptx, is_library
from pyptx.frontend.rules import TAKE_OPTIONALS, Rule, check_arguments, rule_for
from pyptx.frontend.values import NONE, Closure, Compound, Const, Value, describe, is_numeric
from pyptx.lang.cuda.foreign_code import Extern
from pyptx.lang.layout import is_struct_class
from pyptx.lang.primitive import EVALUATED
from pyptx.lang.signature import KernelBase
from pyptx.lang.types import scalar_type

# Given constants, these run while compiling. They change nothing, and always give the same answer.
_PURE = (
    *(ascii, bin, callable, chr, dict, frozenset, hex, issubclass, oct, ord, set, sorted),
    *(np.dtype, np.iinfo, np.issubdtype, np.promote_types, np.can_cast),
)
_IMMUTABLE = (str, bytes, int, float, complex, tuple, frozenset, range)
_READING_METHODS = frozenset({"get", "keys", "values", "items", "index", "count"})
_CACHED_FUNCTION = type(functools.lru_cache(len))


def call_function(cx: Context, function: object, *args: Value) -> Value:
    return call(cx, Const(function), list(args), {})


def call(cx: Context, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    callee = optionals.present(cx, callee)
    if isinstance(callee, Compound) and callee.kind == "method":
        return call(cx, callee.items[0], [*callee.items[1:], *args], keywords)
    if isinstance(callee, Closure):
        return inlining.call_closure(cx, callee, args, keywords)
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
    runs_in_python = cx.static_depth and callable(thing) and not is_builtin_to_pyptx(thing)
    if runs_in_python or (not translate and _is_pure(thing)):
        if result := try_natively(cx, thing, args, keywords):
            return result
        if not translate and _is_pure(thing):
            hint = "pass it only values that are known at compile time"
            raise CompileError(f"{describe(Const(thing))} cannot take run-time values", hint)
    if translate:
        return _apply_rule(cx, thing, translate, args, keywords)
    if isinstance(thing, FunctionType):
        if is_library(thing) and not thing.__module__.startswith("pyptx.lang"):
            return None
        return inlining.call_function(cx, thing, args, keywords)
    if isinstance(thing, type):
        return _instantiate(cx, thing, args, keywords)
    if isinstance(thing, MethodType):
        return call(
            cx, Const(thing.__func__), [structs.capture(cx, thing.__self__), *args], keywords
        )
    if isinstance(thing, functools.partial):
        given = cx.dependencies.read("attribute", thing, "keywords")
        cx.dependencies.read("content", given)
        fixed = {name: structs.capture(cx, value) for name, value in given.items()}
        first = [structs.capture(cx, value) for value in thing.args]
        return call(cx, Const(thing.func), first + args, fixed | keywords)
    if isinstance(thing, _CACHED_FUNCTION) or hasattr(type(thing), "_stands_for_wrapped"):
        return call(
            cx, Const(cx.dependencies.read("attribute", thing, "__wrapped__")), args, keywords
        )
    if isinstance(thing, Extern):
        return linking_rules.call_extern(cx, thing, args, keywords)
    if isinstance(thing, KernelBase):
        hint = "launch it as kernel[grid, block](...), or share a plain function instead"
        raise CompileError("a kernel cannot call another kernel", hint)
    return None


def _evaluate(cx: Context, function: FunctionType, args: list[Value]) -> Value:
    try:
        call = Call(function, [to_python(cx, arg) for arg in args], {})
        return structs.capture(cx, cx.dependencies.call(call))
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
        return structs.enum_member(cx, cls, args[0]) if len(args) == 1 else None
    return structs.construct(cx, cls, args, keywords) if is_struct_class(cls) else None


def try_natively(
    cx: Context, function: Callable[..., Any], args: Sequence[Value], keywords: dict[str, Value]
) -> Value | None:
    """CPython's result for the call, or None if an argument is only known at run time."""
    try:
        objects = [to_python(cx, arg) for arg in args]
        named = {name: to_python(cx, value) for name, value in keywords.items()}
    except NotStatic:
        return None
    return call_natively(cx, function, objects, named)


def call_natively(
    cx: Context, function: Callable[..., Any], objects: Sequence[Any], keywords: dict[str, Any]
) -> Value:
    try:
        result = cx.dependencies.call(Call(function, objects, keywords))
    except CompileError:
        raise
    except Exception as error:
        message = error.message if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise CompileError(message, "Python raised this while the kernel was compiling") from error
    return structs.capture(cx, result)
