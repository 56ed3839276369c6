"""What is decided while a kernel compiles."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, overload

from pyptx.errors import CompileError
from pyptx.lang.primitive import F, outside_kernel

T = TypeVar("T")


class ConstAnnotation:
    """`px.Const` or `px.Const[int]`: the parameter's value is compiled into the kernel."""

    def __init__(self, type: Any = None) -> None:
        self.type = type

    def __getitem__(self, type: Any) -> ConstAnnotation:
        return ConstAnnotation(type)

    def __repr__(self) -> str:
        return "px.Const" + (f"[{getattr(self.type, '__name__', self.type)}]" if self.type else "")


if TYPE_CHECKING:
    Const = Annotated[T, "compile-time"]
else:
    Const = ConstAnnotation()


def static(value: T) -> T:
    """Evaluate an expression while compiling. Calls in it run in CPython, so they may do anything.

    `assert px.static(condition), message` is checked while compiling too.
    """
    return value


def unroll(iterable: Iterable[T], by: int | None = None) -> Iterable[T]:
    """Unroll a `for` loop: fully, so that its variable is a constant, or `by` iterations at a time.

    `by=1` forbids unrolling.
    """
    return iterable


class Target:
    """The device that a kernel is being compiled for."""

    @property
    def kind(self) -> str:
        """ "cuda", "cpu" or "webgpu"."""
        raise outside_kernel("target.kind")

    @property
    def arch(self) -> str:
        """For example "sm_90"; "cpu" on the CPU."""
        raise outside_kernel("target.arch")


target = Target()

NO_INLINE = "_pyptx_no_inline"


@overload
def func(function: F, /) -> F: ...
@overload
def func(*, inline: bool = True) -> Callable[[F], F]: ...
def func(function: Any = None, /, *, inline: bool = True) -> Any:
    """Set options for a function that kernels call. Plain functions need no decorator.

    `inline=False` asks for a real call, which makes smaller code and compiles faster.
    """
    if function is None:
        return lambda f: func(f, inline=inline)  # type: ignore[call-overload]
    if not hasattr(function, "__code__"):
        raise CompileError(f"@px.func needs a function, not {function!r}", "use `inline=` by name")
    if not inline:
        setattr(function, NO_INLINE, True)
    return function
