"""`@rt.raygen`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, overload

from pyptx.abi.signature import MAX_RAYS
from pyptx.errors import CompileError, Error, LaunchError
from pyptx.runtime.jit.compiled import Compiled
from pyptx.runtime.launch.kernel import Kernel, jit_of, kernel
from pyptx.runtime.launch.launchable import Launcher
from pyptx.runtime.support import geometry
from pyptx.runtime.support.callers import call_site, reraise

Function = Callable[..., Any]

_DEEPEST = 31  # that OptiX allows
_OPTIONS = "check", "optimize", "fma", "fastmath", "wraparound", "max_registers"


class RayGen:
    """A function that runs once for each point of an extent, and may trace rays."""

    def __init__(self, kernel: Kernel, exception: Function | None) -> None:
        functools.update_wrapper(self, kernel, updated=())
        self._kernel, self._exception = kernel, exception

    def over(self, extent: Any) -> Launcher:
        """`f.over((width, height))(*args)` runs exactly those threads, so it needs no test."""
        try:
            size = geometry.extent(extent, "the extent")
            if math.prod(size) > MAX_RAYS:
                problem = f"a raygen function can have {MAX_RAYS} threads, and {size} is more"
                raise LaunchError(problem, "launch it for one part at a time")
        except Error as error:
            reraise(error)
        return functools.partial(self._kernel.over(size), (*size, self._exception))

    def compile(self, /, *args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """As `Kernel.compile`. For a GPU that is not here, the PTX is OptiX's."""
        return self._kernel.compile((1, 1, 1, self._exception), *args, arch=arch, **keywords)

    def __call__(self, *args: object, **keywords: object) -> None:
        name = self._kernel.__name__
        raise LaunchError(f"`{name}` needs an extent", f"write {name}.over(n)(...)", call_site())

    def __getitem__(self, configuration: object) -> None:
        self()

    def __repr__(self) -> str:
        return f"<raygen function {self._kernel.__name__}>"


@overload
def raygen(function: Function, /) -> RayGen: ...
@overload
def raygen(
    *, max_depth: int = 8, exception: Function | None = None, **options: Any
) -> Callable[[Function], RayGen]: ...
def raygen(
    function: Function | None = None,
    /,
    *,
    max_depth: int = 8,
    exception: Function | None = None,
    **options: Any,
) -> RayGen | Callable[[Function], RayGen]:
    """Make a function one that starts rays. It runs through OptiX where the driver has that.

    Traces may nest `max_depth` deep, up to 31. `exception(value)` is where `rt.throw` goes. Of the
    options of `@px.kernel`, it has `check`, `optimize`, `fma`, `fastmath`, `wraparound` and
    `max_registers`.
    """
    if wrong := options.keys() - set(_OPTIONS):
        hint = f"the options are max_depth, exception, {', '.join(_OPTIONS)}"
        raise CompileError(f"@rt.raygen has no option `{min(wrong)}`", hint, call_site())
    if type(max_depth) is not int or not 1 <= max_depth <= _DEEPEST:
        hint = f"use an integer from 1 to {_DEEPEST}"
        raise CompileError(f"`max_depth` cannot be {max_depth!r}", hint, call_site())
    if not (exception is None or callable(exception)):
        raise CompileError(f"`exception` cannot be {exception!r}", "pass a function", call_site())

    def decorate(function: Function) -> RayGen:
        made = kernel(function, **options)
        jit_of(made).max_depth = max_depth
        return RayGen(made, exception)

    return decorate if function is None else decorate(function)
