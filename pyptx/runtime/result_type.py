"""`px.result_type`."""

from __future__ import annotations

from typing import Any

from pyptx.errors import Error
from pyptx.frontend.dependencies import Dependencies
from pyptx.ir.nodes import Options
from pyptx.lang.compile_time import Const
from pyptx.lang.internal import note_types
from pyptx.lang.signature import Target
from pyptx.runtime import locks
from pyptx.runtime.launchable import reraise
from pyptx.runtime.reflection import reflect
from pyptx.runtime.variants import roots_of

_TARGET = Target("cuda", "sm_90", 227 << 10, 8 << 10)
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
    from pyptx.frontend import entry

    try:
        given = reflect((function, args), (Const, None), ("function", "args"), accepts_types=True)
        with locks.compiling, entry.room_to_compile():
            roots, signature = roots_of(_probe, given), given.signature(True)  # type: ignore[arg-type]
            result = entry.translate(roots, signature, Options(), _TARGET)
        if not result.noted_types:
            raise Error("the function never returns", "give it a path that does")
    except Error as error:
        reraise(error)
    if len(_known) >= _MAX_KNOWN:
        _known.clear()
    _known[key] = result.dependencies, result.noted_types[0]
    return result.noted_types[0]
