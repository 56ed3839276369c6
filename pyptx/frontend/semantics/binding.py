"""Matches a call's arguments to parameters, and holds them to their annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from pyptx.abi.elements import is_struct_class
from pyptx.abi.signature import array_annotation
from pyptx.abi.types import ir_type, part_count
from pyptx.capture.reads import MISSING
from pyptx.capture.source import FunctionNode
from pyptx.errors import CompileError, counted
from pyptx.frontend.core import captures, promotion
from pyptx.frontend.core.aggregates import reachable, to_python
from pyptx.frontend.core.array_values import is_array_value
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import (
    Compound,
    Const,
    Member,
    Number,
    Tuple,
    Value,
    View,
    describe,
    is_a,
    is_integer,
    is_none,
    is_numeric,
    is_real,
    known_number,
)
from pyptx.frontend.semantics import structs, views
from pyptx.lang.compile_time import ConstAnnotation

_HINT = "check the arguments of the call"


class Parameters(NamedTuple):
    names: tuple[str, ...]  # the positional ones, then the keyword-only ones
    positional: int
    positional_only: int
    rest: str | None
    keywords: str | None


@lru_cache(maxsize=1024)
def parameters_of(code: CodeType) -> Parameters:
    count = code.co_argcount + code.co_kwonlyargcount
    extra = iter(code.co_varnames[count:])
    flags = (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    rest, keywords = (next(extra) if code.co_flags & flag else None for flag in flags)
    return Parameters(
        code.co_varnames[:count], code.co_argcount, code.co_posonlyargcount, rest, keywords
    )


def parameters_in(node: FunctionNode) -> Parameters:
    args = node.args
    names = tuple(arg.arg for arg in (*args.posonlyargs, *args.args, *args.kwonlyargs))
    rest, keywords = (arg.arg if arg else None for arg in (args.vararg, args.kwarg))
    return Parameters(
        names, len(names) - len(args.kwonlyargs), len(args.posonlyargs), rest, keywords
    )


def bind(
    parameters: Parameters,
    args: Sequence[Value],
    keywords: dict[str, Value],
    default: Callable[[str], Value | None],
    callee: str,
) -> dict[str, Value]:
    names, count = parameters.names, parameters.positional
    if len(args) > count and not parameters.rest:
        problem = f"takes {counted(count, 'positional argument')}, but got {len(args)}"
        raise CompileError(f"{callee}() {problem}", _HINT)
    given, unknown = dict(zip(names[:count], args, strict=False)), {}
    for name, value in keywords.items():
        if name not in names[parameters.positional_only :]:
            unknown[name] = value
        elif name in given:
            raise CompileError(f"{callee}() got two values for `{name}`", _HINT)
        else:
            given[name] = value
    if unknown and not parameters.keywords:
        raise CompileError(f"{callee}() has no keyword parameter `{next(iter(unknown))}`", _HINT)
    bound = {}
    for name in names:
        if (found := given.get(name) or default(name)) is None:
            raise CompileError(f"{callee}() is missing the argument `{name}`", _HINT)
        bound[name] = found
    if parameters.rest:
        bound[parameters.rest] = Tuple(tuple(args[count:]))
    if parameters.keywords:
        bound[parameters.keywords] = Compound("keywords", tuple(unknown.values()), tuple(unknown))
    return bound


def bind_function(
    cx: Context,
    function: FunctionType,
    args: Sequence[Value],
    keywords: dict[str, Value],
    callee: str,
) -> dict[str, Value]:
    read = cx.dependencies.read
    parameters = parameters_of(read("attribute", function, "__code__"))

    def default(name: str) -> Value | None:
        place = parameters.names.index(name) - parameters.positional
        if place >= 0:
            value = read("item", read("attribute", function, "__kwdefaults__"), name)
        else:
            defaults = read("attribute", function, "__defaults__") or ()
            value = defaults[place] if -place <= len(defaults) else MISSING
        return None if value is MISSING else captures.capture(cx, value)

    return bind(parameters, args, keywords, default, callee)


def annotated(cx: Context, value: Value, annotation: Any, what: str) -> Value:
    """`value` as its annotation wants it: converted to a sized type, or else only checked."""
    if annotation is None or is_none(value):
        return value
    if is_a(value, "optional"):
        is_there, payload = value.items
        return Compound("optional", (is_there, annotated(cx, payload, annotation, what)))
    hint = "change the annotation, or convert the value"
    fits = True
    if scalar := captures.sized_type(annotation):
        value = structs.as_number(cx, value)
        accepts = (
            is_numeric
            if part_count(scalar) == 2
            else is_real
            if ir_type(scalar).is_float
            else is_integer
        )
        if fits := accepts(value):
            if isinstance(value, Const) and isinstance(value.value, int):
                promotion.check_fits(value.value, ir_type(scalar))
            value = promotion.convert(cx, value, scalar)
    elif isinstance(annotation, ConstAnnotation):
        fits = not any(map(_varies, reachable(cx.state, [value])))
        hint = "pass a value that is known at compile time"
    elif array := array_annotation(annotation):
        view = views.as_view(cx, value)
        fits = isinstance(view, View) and array.accepts(view.element, len(view.shape))
        if is_array_value(value):
            dtype, ndim = (cx.call_function(getattr, value, Const(x)) for x in ("dtype", "ndim"))
            fits = array.accepts(to_python(cx, dtype), to_python(cx, ndim))
    elif annotation is int or annotation is float:
        fits = (is_integer if annotation is int else is_real)(structs.as_number(cx, value))
    elif is_struct_class(annotation):
        cls = structs.class_of(value)
        fits = (cls is None and not is_numeric(value)) or (
            cls is not None and issubclass(cls, annotation)
        )
    if not fits:
        shown = annotation.__name__ if type(annotation) is type else annotation
        raise CompileError(f"{what} is annotated {shown}, but it is {describe(value)}", hint)
    return value


def _varies(value: Value) -> bool:
    return isinstance(value, (View, Member)) or (
        isinstance(value, Number) and known_number(value) is None
    )
