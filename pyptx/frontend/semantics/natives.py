"""Calls that CPython makes for the compiler, when all their arguments are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pyptx.capture.dependencies import Call
from pyptx.errors import CompileError, Error
from pyptx.frontend.core import captures
from pyptx.frontend.core.aggregates import NotStatic, to_python
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Value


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
    return captures.capture(cx, result)
