"""The ways to write a launch, which Python kernels and foreign ones share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyptx.errors import Error, LaunchError
from pyptx.runtime.devices.streams import Stream
from pyptx.runtime.launch import requests
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.support import geometry
from pyptx.runtime.support.callers import call_site, reraise
from pyptx.runtime.support.geometry import Geometry

Launcher = Callable[..., None]
_MAX_LAUNCHERS = 256


class Launchable:
    __name__: str
    _knows_its_writes = True
    _is_numbered = True  # in a graph; the kernels behind copies and fills are not

    def __init__(self, suggested_threads: int) -> None:
        self._launchers: dict[Any, Launcher] = {}
        self._suggested_threads = suggested_threads

    def __getitem__(self, configuration: Any) -> Launcher:
        """`kernel[grid, block](*args)`."""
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
        self._on_stream(launcher, chosen, geometry.geometry, key)(*args, **keywords)

    def over(self, extent: Any) -> Launcher:
        """`kernel.over(n)(*args)` runs at least `n` threads, so the kernel must test its index."""
        key = ("over", extent, self._suggested_threads)
        try:
            return self._launchers[key]
        except (KeyError, TypeError):
            return self._launcher(key, geometry.covering, extent, self._suggested_threads)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        name = self.__name__
        hint = f"write {name}[grid, block](...) or {name}.over(n)(...)"
        raise LaunchError(f"`{name}` is a kernel, and needs a grid and a block", hint, call_site())

    def _launcher(self, key: Any, make: Callable[..., Geometry], *settings: Any) -> Launcher:
        try:
            launcher = self._bind(make(*settings), None)
        except Error as error:
            reraise(error)
        if len(self._launchers) >= _MAX_LAUNCHERS:
            self._launchers.clear()
        with suppress(TypeError):  # a list in the key
            self._launchers[key] = launcher
        return launcher

    def _on_stream(
        self, launcher: Launcher, stream: Stream, make: Callable[..., Geometry], settings: Any
    ) -> Launcher:
        return self._bind(make(*settings), stream)

    def _bind(self, shape: Geometry, stream: Stream | None) -> Launcher:
        return functools.partial(self._run, shape, stream)

    def _run(self, shape: Geometry, stream: Stream | None, /, *args: Any, **keywords: Any) -> None:
        try:
            request = self._prepare(shape, stream, args, keywords)
            if request.geometry.blocks:
                requests.run(request, stream)
        except Error as error:
            reraise(error)

    def _prepare(
        self,
        shape: Geometry,
        stream: Stream | None,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Request:
        raise NotImplementedError

    def _fitted(self, shape: Geometry, best: int) -> Geometry:
        """The geometry of `over`, now that the best block size is known."""
        if shape.covers is None or shape.assumed_threads == best:
            return shape
        self._suggested_threads = best
        return geometry.covering(shape.covers, best)
