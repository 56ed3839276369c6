"""`@px.kernel`."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, overload

from pyptx.errors import CompileError, Error, LaunchError, Span, locate
from pyptx.frontend.source import remember_sources
from pyptx.ir.nodes import Options
from pyptx.lang.signature import MAX_THREADS, SMALL_GRID
from pyptx.runtime import cache, geometry, launch, variants
from pyptx.runtime.compiled import Compiled
from pyptx.runtime.device import Device, is_available
from pyptx.runtime.native import plans
from pyptx.runtime.parameters import Parameters

Launcher = Callable[..., None]
_MAX_LAUNCHERS = 256
_LIMITS = {"max_threads": (1, MAX_THREADS), "min_blocks": (1, 32), "max_registers": (24, 255)}
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def call_site() -> Span:
    """The user's line that is running."""
    frame = _user_frame()
    path, number = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(path, number, frame.f_globals).rstrip()
    return Span(path, number, len(text) - len(text.lstrip()), len(text), text)


class Kernel:
    """A function that runs on a device, once for each thread. `@px.kernel` makes one."""

    def __init__(
        self, function: Any, options: Options = Options(), namespace: dict[str, Any] | None = None
    ) -> None:
        if isinstance(function, staticmethod):
            function = function.__func__
        if not isinstance(function, FunctionType):
            hint = "decorate a `def` or a lambda, and pass options by name"
            raise CompileError(f"@px.kernel cannot take {function!r}", hint, call_site())
        remember_sources(function)
        functools.update_wrapper(self, function)
        self._function = function
        self._options = options
        self._parameters = Parameters(function, namespace or {})
        self._variants = variants.Variants(function, options)
        self._plans = plans.Plans()
        self._launchers: dict[Any, Launcher] = {}
        self._suggested_threads = min(256, options.max_threads or 256)

    def __getitem__(self, configuration: Any) -> Launcher:
        """`kernel[grid, block](*args)`."""
        try:
            return self._launchers[configuration]
        except (KeyError, TypeError):
            pass
        if type(configuration) is not tuple or len(configuration) != 2:
            hint = "for other settings, use kernel.launch(*args, grid=, block=, shared=)"
            raise LaunchError("a launch is written kernel[grid, block](*args)", hint, call_site())
        return self._launcher(configuration, lambda: geometry.geometry(*configuration))

    def launch(
        self, /, *args: Any, grid: Any, block: Any, shared: int = 0, **keywords: Any
    ) -> None:
        """Launch with `shared` bytes of dynamic shared memory. Other keywords go to the kernel."""
        key = (grid, block, shared)
        try:
            launcher = self._launchers[key]
        except (KeyError, TypeError):
            launcher = self._launcher(key, lambda: geometry.geometry(grid, block, shared))
        launcher(*args, **keywords)

    def over(self, extent: Any) -> Launcher:
        """`kernel.over(n)(*args)` runs at least `n` threads, so the kernel must test its index."""
        key = ("over", extent, self._suggested_threads, None)
        try:
            return self._launchers[key]
        except (KeyError, TypeError):
            threads = self._suggested_threads
            return self._launcher(
                key,
                lambda: geometry.covering(geometry.extent(extent, "the extent"), threads, 0),
                extent,
            )

    def _launcher(
        self, key: Any, make: Callable[[], geometry.Geometry], extent: Any = None
    ) -> Launcher:
        try:
            shape = make()
        except Error as error:
            locate(error, call_site())
            raise
        assumed = 0 if extent is None else self._suggested_threads
        launcher = self._plans.launcher(
            shape, assumed, functools.partial(self._run, shape, extent, assumed, None)
        )
        if len(self._launchers) >= _MAX_LAUNCHERS:
            self._launchers.clear()
        try:
            self._launchers[key] = launcher
        except TypeError:  # a list in the key
            pass
        return launcher

    def _current_parameters(self) -> Parameters:
        if self._parameters.code is not self._function.__code__:  # a tool has reloaded it in place
            self._parameters = Parameters(self._function, {})
        return self._parameters

    def _run(
        self,
        shape: geometry.Geometry,
        extent: Any,
        assumed: int,
        stream: Any,
        /,
        *args: Any,
        **keywords: Any,
    ) -> None:
        try:
            parameters = self._current_parameters()
            reflection = parameters.reflect(parameters.bind(args, keywords))
            device = launch.device_for(reflection, stream)
            if 0 in shape.grid:
                return
            signature = reflection.signature(shape.grid[0] < SMALL_GRID)
            variant = self._variants.find(device._backend, signature, reflection)
            if assumed and assumed != (
                best := min(
                    variant.program.suggest_threads(0), self._options.max_threads or MAX_THREADS
                )
            ):
                self._suggested_threads = best
                self._run(
                    geometry.covering(geometry.extent(extent, ""), best, 0),
                    None,
                    0,
                    stream,
                    *args,
                    **keywords,
                )
                return
            launch.check(variant, shape, reflection, device, self._options.max_threads)
            launch.run(variant, shape, reflection, device, stream)
        except Error as error:
            locate(error, call_site())
            raise _without_internals(error) from error.__cause__
        if len(args) == parameters.plain_count and self._plans.consider(
            variant, signature, reflection, device, shape, assumed
        ):
            self._launchers.clear()

    def compile(self, /, *args: Any, arch: str | None = None, **keywords: Any) -> Compiled:
        """Compile for example arguments, or for types such as `px.f32` and `px.Array[px.f32, 2]`.

        `arch` is "cpu" or a GPU's, as in "sm_90". By default it is that of the launch's device.
        """
        try:
            parameters = self._current_parameters()
            reflection = parameters.reflect(parameters.bind(args, keywords), accepts_types=True)
            device = launch.device_for(reflection) if arch is None else _device_with(arch)
            if device:
                compiler = device._backend.compiler
            else:
                from pyptx.runtime.devices.cuda import CudaCompiler

                compiler = CudaCompiler(arch or "")
            roots = variants.roots_of(self._function, reflection)
            found = cache.obtain(
                roots, reflection.signature(True), self._options, compiler, with_texts=True
            )
            program = device and variants.load(device._backend, found.binary, found.dependencies)
        except Error as error:
            locate(error, call_site())
            raise _without_internals(error) from error.__cause__
        return Compiled(compiler.target.arch, found.binary, program)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        name = self._function.__name__
        hint = f"write {name}[grid, block](...) or {name}.over(n)(...)"
        raise LaunchError(f"`{name}` is a kernel, and needs a grid and a block", hint, call_site())

    def __repr__(self) -> str:
        return f"<kernel {self._function.__qualname__}>"


def _without_internals(error: Error) -> Error:
    """The error says where in the kernel it arose, so the compiler's own frames are only noise."""
    return error if type(error).__name__ == "InternalError" else error.with_traceback(None)


def _device_with(arch: str) -> Device | None:
    if arch == "cpu":
        return Device("cpu")
    return Device("cuda:0") if is_available() and Device("cuda:0").arch == arch else None


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(
    *,
    fma: bool = True,
    fastmath: bool = False,
    wraparound: bool = True,
    max_threads: int | None = None,
    min_blocks: int | None = None,
    max_registers: int | None = None,
) -> Callable[[Callable[..., Any]], Kernel]: ...
@overload
def kernel(function: Callable[..., Any], /, **options: Any) -> Kernel: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Make a function a kernel. It is compiled at its first launch with each kind of arguments.

    `fma=False` forbids fusing a multiply and an add; `fastmath=True` allows approximations.
    `wraparound=False` promises that no run-time index is negative. `max_threads`, `min_blocks` and
    `max_registers` are CUDA's launch bounds.
    """
    for name, value in options.items():
        if name not in Options._fields:
            hint = f"the options are {', '.join(Options._fields)}"
            raise CompileError(f"@px.kernel has no option `{name}`", hint, call_site())
        low, high = _LIMITS.get(name, (False, True))
        if not (
            (value is None and name in _LIMITS)
            or (type(value) is type(low) and low <= value <= high)
        ):
            hint = (
                f"use an integer from {low} to {high}" if name in _LIMITS else "use True or False"
            )
            raise CompileError(f"`{name}` cannot be {value!r}", hint, call_site())

    def decorate(function: Any) -> Kernel:
        written = " ".join(
            x for x in getattr(function, "__annotations__", {}).values() if isinstance(x, str)
        )
        around = _user_frame().f_locals if written else {}
        return Kernel(
            function, Options(**options), {name: x for name, x in around.items() if name in written}
        )

    return decorate if function is None else decorate(function)
