"""Streams and events."""

from __future__ import annotations

import atexit
import ctypes
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from pyptx.driver import api
from pyptx.driver.protocols import Gpu
from pyptx.driver.resource import Resource, cleanup
from pyptx.errors import DriverError

_NON_BLOCKING = 1
_NO_TIMING = 2
_LEGACY_DEFAULT = 1
_MAX_MISSES = 2  # unfinished events that one look for finished ones may meet


def _is_done(context: Gpu, name: str, handle: int) -> bool:
    (status,) = context.attempt(name, handle)
    if status and status != api.NOT_READY:
        raise api.failure(name, status)
    return not status


class Event(Resource):
    """A CUevent."""

    def __init__(self, context: Gpu, timing: bool = False) -> None:
        super().__init__(
            context, context.call("cuEventCreate", 0 if timing else _NO_TIMING), "cuEventDestroy"
        )
        self._graph: Any = None

    @property
    def capture(self) -> Any:
        """The graph that it was recorded in, while that is being captured."""
        return self._graph if self._graph and self._graph.is_capturing else None

    def record(self, stream: Stream) -> None:
        """Mark the work that is in the stream so far."""
        self.context.call("cuEventRecord", self.handle, stream.handle)
        self._graph = stream.capture

    def query(self) -> bool:
        """Whether the marked work is done."""
        return _is_done(self.context, "cuEventQuery", self.handle)

    def synchronize(self) -> None:
        """Wait for the marked work."""
        self.context.call("cuEventSynchronize", self.handle)

    def milliseconds_since(self, start: Event) -> float:
        """GPU time between two finished events."""
        return float(self.context.call("cuEventElapsedTime", start.handle, self.handle))


class Stream:
    """A queue of work. It is destroyed when nothing refers to it, memory used on it included."""

    def __init__(self, context: Gpu, priority: int = 0, non_blocking: bool = False) -> None:
        flags = _NON_BLOCKING if non_blocking else 0
        handle = context.call("cuStreamCreateWithPriority", flags, priority)
        self._adopt(context, int(handle), Resource(context, handle, "cuStreamDestroy"))

    @classmethod
    def borrow(cls, context: Gpu, handle: int, owner: object = None) -> Stream:
        """Another library's stream. `owner` is kept alive, and must keep the handle valid."""
        stream = cls.__new__(cls)
        stream._adopt(context, 0 if handle == _LEGACY_DEFAULT else handle, owner)
        return stream

    def _adopt(self, context: Gpu, handle: int, owner: object) -> None:
        self.context = context
        self.handle = handle
        self.owner = owner
        # The collector ends a cycle's objects in any order, but memory needs its streams to the
        # last. It cannot see into an array, so the owner lives until this object is really gone.
        self._hidden_owner = np.fromiter([owner], object)
        self.capture: Any = None  # the graph of ours that it is being captured into

    def is_same(self, other: Stream) -> bool:
        """Whether both stand for one CUstream."""
        return other.handle == self.handle and other.context is self.context

    @property
    def priority(self) -> int:
        """Lower numbers run first."""
        return int(self.context.call("cuStreamGetPriority", self.handle))

    def query(self) -> bool:
        """Whether all its work is done."""
        return _is_done(self.context, "cuStreamQuery", self.handle)

    def synchronize(self) -> None:
        """Wait for all its work."""
        self.context.call("cuStreamSynchronize", self.handle)
        release_finished()

    def record(self) -> Event:
        """A new event for the work so far."""
        event = Event(self.context)
        event.record(self)
        return event

    def wait(self, other: Event | Stream) -> None:
        """Make later work wait for an event, or for all that a stream has now."""
        if isinstance(other, Stream):
            if self.is_same(other):
                return
            other = other.record()
        self.context.call("cuStreamWaitEvent", self.handle, other.handle, 0)
        if other.capture:
            other.capture.include(self)

    @property
    def is_capturing(self) -> bool:
        """Whether its work goes into a graph."""
        return bool(self.handle and self.context.call("cuStreamIsCapturing", self.handle))

    def keep(self, things: object) -> None:
        """Keep `things` alive until the work now in the stream is done."""
        if self.capture:
            self.capture.keep(things)
        elif not self.is_capturing:  # into another library's graph, whose user keeps them
            _kept.append((self.record(), things))
            release_finished()

    def call_later(self, function: Callable[[], object]) -> None:
        """Run `function` on the driver's thread, in stream order. It must not call the driver."""

        def run(_: object) -> None:
            reason = object()
            cleanup.pause(reason)  # a collection here must not free anything
            try:
                function()
            finally:
                cleanup.resume(reason)

        if not self.capture and self.is_capturing:
            raise DriverError("a callback cannot join another library's graph", "use px.Graph")
        callback = _HostFunction(run)
        _finish_before_exit(self.context)
        self.context.call(
            "cuLaunchHostFunc_raw", self.handle, ctypes.cast(callback, ctypes.c_void_p).value, 0
        )
        self.keep(callback)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _finish_before_exit(context: Gpu) -> None:
    """A callback that ran while Python shuts down would crash it."""
    atexit.register(lambda: api.is_usable() and context.attempt("cuCtxSynchronize"))


_kept: deque[tuple[Event, object]] = deque()


def release_finished() -> None:
    """Let go of what `Stream.keep` no longer needs. A slow stream does not hold up the others."""
    cleanup.catch_up()
    misses = 0
    while misses < min(_MAX_MISSES, len(_kept)) and not cleanup.is_paused:
        try:
            event, things = _kept.popleft()
        except IndexError:  # another thread took it
            return
        (status,) = event.context.attempt("cuEventQuery", event.handle)
        if status == api.NOT_READY:
            _kept.append((event, things))
            misses += 1
