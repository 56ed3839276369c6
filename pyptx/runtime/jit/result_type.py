"""`px.result_type`."""

from __future__ import annotations

from types import FunctionType
from typing import Any, cast

from pyptx import compiler
from pyptx.abi import target
from pyptx.capture.dependencies import Dependencies
from pyptx.errors import Error
from pyptx.ir.nodes import Options
from pyptx.lang.compile_time import Const
from pyptx.lang.internal import note_types
from pyptx.runtime.jit.reflection import reflect
from pyptx.runtime.jit.variants import roots_of
from pyptx.runtime.support import locks, store
from pyptx.runtime.support.callers import reraise

_TARGET = target.cuda("sm_90")
_MAX_KNOWN = 256
_known: dict[tuple[Any, ...], tuple[Dependencies, Any]] = {}


def _probe(function: Any, args: Any) -> None:
    note_types(function(*args))


def result_type(function: Any, /, *args: Any) -> Any:
    """The scalar type, or the tuple of them, that `function(*args)` gives in a kernel.

    Each of `args` is a type such as `px.f32` or `float`, a function, or a tuple of those.
    """
    key = function, repr(args), args  # `px.f64 == float`, but only one of them is weak
    if (found := _known.get(key)) and found[0].unchanged():
        return found[1]

    try:
        given = reflect((function, args), (Const, None), ("function", "args"), accepts_types=True)
        roots = compiler.Roots(roots_of(cast(FunctionType, _probe), given))
        job = compiler.Job(
            roots, given.signature(True), Options(), _TARGET, form=compiler.Form.TYPES
        )
        with locks.compiling:
            result = compiler.compile(job, store.memo)
        if not result.noted_types:
            raise Error("the function never returns", "give it a path that does")
    except Error as error:
        reraise(error)
    if len(_known) >= _MAX_KNOWN:
        _known.clear()
    _known[key] = result.dependencies, result.noted_types[0]
    return result.noted_types[0]
