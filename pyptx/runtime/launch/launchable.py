"""The ways to write a launch, which Python kernels and foreign ones share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import nullcontext, suppress
from types import MethodType
from typing import TYPE_CHECKING, Any

from pyptx.capture.dependencies import Guard
from pyptx.errors import Error, LaunchError
from pyptx.runtime.devices.streams import Stream
from pyptx.runtime.launch import autograd, requests
from pyptx.runtime.launch.native import plans
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.support import geometry, pytorch
from pyptx.runtime.support.callers import call_site, reraise
from pyptx.runtime.support.geometry import Geometry
from pyptx.runtime.support.tracing import Shape, current_tracer, refuse_in_op

if TYPE_CHECKING:
    from pyptx.runtime.launch.native.assembler import Plan

Launcher = Callable[..., None]
_MAX_LAUNCHERS = 256
_packed = functools.lru_cache(_MAX_LAUNCHERS)(Geometry.packed)


class Launchable:
    __name__: str
    _is_numbered = True  # in a graph; the kernels behind copies and fills are not

    def __init__(self, suggested_threads: int) -> None:
        self._launchers: dict[Any, Launcher] = {}
        self._suggested_threads = suggested_threads
        self._plans = plans.Plans()

    def __getitem__(self, configuration: Any) -> Launcher:
        """`kernel[grid, block](*args)`."""
        if not current_tracer.get():  # a symbol in a key would be pinned
            try:
                return self._launchers[configuration]
            except (KeyError, TypeError):
                pass
        if type(configuration) is not tuple or len(configuration) != 2:
            hint = "for other settings, use kernel.launch(*args, grid=, block=, stream=, shared=)"
            raise LaunchError("a launch is written kernel[grid, block](*args)", hint, call_site())
        return self._launcher(configuration, geometry.geometry, *configuration)

    def launch(
        self,
        /,
        *args: Any,
        grid: Any,
        block: Any,
        stream: Any = None,
        shared: int = 0,
        cluster: Any = 1,
        cooperative: bool = False,
        **keywords: Any,
    ) -> None:
        """Launch with every setting. Other keywords go to the kernel.

        `shared` is bytes of dynamic shared memory. `cluster` groups blocks, and must divide `grid`.
        A `cooperative` launch runs all blocks at once, for `px.sync_grid()`.
        """
        key = (grid, block, shared, cluster, cooperative)
        if current_tracer.get():
            if stream is not None:
                refuse_in_op("choose a stream", "call the op inside `with stream:`")
            self._launcher(key, geometry.geometry, *key)(*args, **keywords)
            return
        try:
            launcher = self._launchers[key]
        except (KeyError, TypeError):
            launcher = self._launcher(key, geometry.geometry, *key)
        if stream is None:
            launcher(*args, **keywords)
            return
        try:
            chosen = Stream.borrow(stream)
        except Error as error:
            reraise(LaunchError(error.message, error.hint))
        self._on_stream(launcher, chosen)(*args, **keywords)

    def over(self, extent: Any) -> Launcher:
        """`kernel.over(n)(*args)` runs at least `n` threads, so the kernel must test its index."""
        key = ("over", extent, self._suggested_threads)
        if not current_tracer.get():
            try:
                return self._launchers[key]
            except (KeyError, TypeError):
                pass
        return self._launcher(key, geometry.covering, extent, self._suggested_threads)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        name = self.__name__
        hint = f"write {name}[grid, block](...) or {name}.over(n)(...)"
        raise LaunchError(f"`{name}` is a kernel, and needs a grid and a block", hint, call_site())

    def _launcher(self, key: Any, make: Callable[..., Geometry], *settings: Any) -> Launcher:
        if tracer := current_tracer.get():
            return functools.partial(tracer.launch, self, Shape(make, settings))
        if pytorch.has_symbols(settings):
            shape = Shape(make, settings)
            return lambda *args, **keywords: pytorch.Hooks.launch_as_op(self, shape, args, keywords)
        try:
            launcher = self._bind(make(*settings), None)
        except Error as error:
            reraise(error)
        if len(self._launchers) >= _MAX_LAUNCHERS:
            self._launchers.clear()
        with suppress(TypeError):  # a list in the key
            self._launchers[key] = launcher
        return launcher

    def _on_stream(self, launcher: Launcher, stream: Stream) -> Launcher:
        shape = launcher.__self__[-1]  # type: ignore[attr-defined]
        return self._bind(shape, stream)

    def _bind(self, shape: Geometry, stream: Stream | None) -> Launcher:
        if not self._plans:
            return MethodType(self._before_plans, (stream, shape))
        fallback = functools.partial(self._run, shape, stream)
        return self._plans.launcher(fallback, _packed(shape), stream, shape)

    def _before_plans(self, settings: tuple[Any, ...], /, *args: Any, **keywords: Any) -> None:
        stream, shape = settings
        if self._plans:
            self._bind(shape, stream)(*args, **keywords)
        else:
            self._run(shape, stream, *args, **keywords)

    def _run(self, shape: Geometry, stream: Stream | None, /, *args: Any, **keywords: Any) -> None:
        if pytorch.is_dynamo_tracing() and stream is None:
            pytorch.Hooks.launch_as_op(self, Shape.of(shape), args, keywords)
        elif pytorch.is_dynamo_tracing() or pytorch.is_dynamo_waiting():
            pytorch.outside_dynamo(self._run, shape, stream, *args, **keywords)
        elif tracer := current_tracer.get():
            tracer.launch(self, Shape.of(shape), *args, **keywords)
        else:
            self._run_now(shape, stream, args, keywords)

    def _run_now(
        self,
        shape: Geometry,
        stream: Stream | None,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> None:
        try:
            request = self._prepare(shape, stream, self._bind_arguments(args, keywords))
            if not request.geometry.blocks:
                return
            autograd.check(request)
            buffers = (array.buffer for array in request.arrays)
            requests.run(request, requests.route_for(buffers, request.device, stream))
        except pytorch.NeedsOpError:
            request = None
        except Error as error:
            reraise(error)
        if request is None:
            with stream or nullcontext():
                pytorch.Hooks.launch_as_op(self, Shape.of(shape), args, keywords)
            return
        write = functools.partial(self._write_plan, request, stream, args, keywords)
        is_first = not self._plans
        if self._plans.consider(request.program, request.device, write) and is_first:
            self._launchers.clear()

    def _write_plan(
        self, request: Request, stream: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Plan:
        from pyptx.runtime.launch.native import single

        return single.write(request, functools.partial(bind, self), stream, args, keywords)

    def _bind_arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """One value for each parameter."""
        raise NotImplementedError

    def _guards_for_defaults(self) -> list[Guard]:
        return []

    def _prepare(self, shape: Geometry, stream: Stream | None, values: tuple[Any, ...]) -> Request:
        raise NotImplementedError

    def _fitted(self, shape: Geometry, best: int) -> Geometry:
        """The geometry of `over`, now that the best block size is known."""
        if shape.covers is None or shape.assumed_threads == best:
            return shape
        self._suggested_threads = best
        return geometry.covering(shape.covers, best)


def bind(
    kernel: Launchable, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], list[Guard]]:
    """A value for each parameter, and what must stay as it is for those to be the same."""
    values = kernel._bind_arguments(args, keywords)
    has_defaults = len(values) > len(args) + len(keywords)
    return values, kernel._guards_for_defaults() if has_defaults else []


def prepare(kernel: Launchable, shape: Geometry, values: tuple[Any, ...]) -> Request:
    return kernel._prepare(shape, None, values)
