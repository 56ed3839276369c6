"""How launches and arrays learn that the body of an op is running, and only being noted down."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from pyptx.abi.layout import Layout
from pyptx.errors import Error
from pyptx.runtime.support.callers import call_site
from pyptx.runtime.support.geometry import Geometry, covering, geometry


class Shape(NamedTuple):
    """A launch's geometry as it was written. It may have symbols, so it is not checked yet."""

    make: Callable[..., Geometry]
    settings: tuple[Any, ...]

    @classmethod
    def of(cls, made: Geometry) -> Shape:
        if made.covers:
            return cls(covering, (made.covers, made.assumed_threads))
        return cls(geometry, made[:5])


class Tracer(Protocol):
    """`runtime.ops.tracer` has the class. Arrays and kernels are defined above this room."""

    def launch(self, kernel: Any, shape: Shape, /, *args: Any, **keywords: Any) -> None: ...

    def empty(self, layout: Layout, device: Any = None) -> Any: ...

    def clear(self, array: Any) -> None: ...

    def assign(self, target: Any, value: Any) -> None: ...

    def asarray(self, data: Any, element: Any, device: Any) -> Any: ...


current_tracer: ContextVar[Tracer | None] = ContextVar("pyptx tracer", default=None)


def refuse_in_op(what: str, hint: str = "do it before or after the call") -> None:
    if current_tracer.get():
        raise Error(f"an op cannot {what}", hint, call_site())
