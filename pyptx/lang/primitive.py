"""Marks the functions that the compiler translates itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pyptx.errors import Error

F = TypeVar("F", bound=Callable[..., Any])


def outside_kernel(name: str) -> Error:
    return Error(
        f"`{name}` has a meaning only inside a kernel",
        "decorate the function with @px.kernel and launch it as `f[grid, block](...)`",
    )


def primitive(function: F) -> F:
    """The `def` gives the signature and the documentation; the front end has the rule."""

    @functools.wraps(function)
    def refuse(*args: object, **kwargs: object) -> None:
        raise outside_kernel(function.__name__)

    return cast(F, refuse)


EVALUATED = "_pyptx_evaluated"


def evaluated(function: F) -> F:
    """For helpers on constants: CPython runs them while a kernel compiles."""
    setattr(function, EVALUATED, True)
    return function
