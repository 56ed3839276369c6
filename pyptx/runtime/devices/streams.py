"""`px.Stream` and `px.Event`."""

from __future__ import annotations

import struct
from collections.abc import Callable, Generator
from typing import Any, Self

from pyptx.driver import stream as driver
from pyptx.driver.resource import closed_error
from pyptx.errors import Error
from pyptx.runtime.devices.device import (
    Device,
    current_stream_variable,
    enter_scope,
    leave_scope,
    refuse_in_capture,
)
from pyptx.runtime.devices.protocols import Queue
from pyptx.runtime.support.tracing import refuse_in_op

LEGACY_DEFAULT_STREAM = 1


def _in_thread(wait: Callable[[], None]) -> Generator[Any, None, None]:
    import asyncio

    return asyncio.to_thread(wait).__await__()


class Stream:
    """A queue of work on one device. Inside `with stream:`, launches and copies go to it.

    It waits for the default stream, and that for it, unless it is `non_blocking`. A lower
    `priority` runs first; 0 is the usual one. On the CPU, work is done as it is queued.
    """

    def __init__(
        self, device: Device | str | None = None, *, priority: int = 0, non_blocking: bool = False
    ) -> None:
        if type(priority) is not int or not -64 <= priority <= 64:
            raise Error(
                f"`priority` cannot be {priority!r}",
                "use 0, or a small negative integer for a higher one",
            )
        self.device = Device(device)
        self._open_queue: Queue | None = self.device._backend.new_queue(
            priority, bool(non_blocking)
        )

    @classmethod
    def borrow(cls, foreign: Any) -> Stream:
        """Another library's stream, which must have `__cuda_stream__`. It is kept alive."""
        if isinstance(foreign, Stream):
            return foreign
        if (protocol := getattr(foreign, "__cuda_stream__", None)) is None:
            raise Error(
                f"{foreign!r} is not a stream",
                "pass a px.Stream, or an object with `__cuda_stream__`",
            )
        handle = int((protocol() if callable(protocol) else protocol)[1])
        index = getattr(foreign, "device_index", getattr(foreign, "device_id", None))
        current = Device() if Device()._backend.target.has_cuda_driver else Device("cuda")
        device = Device(f"cuda:{index}") if isinstance(index, int) and index >= 0 else current
        return stream_of(device, borrowed_stream(device, handle, foreign))

    @property
    def _queue(self) -> Queue:
        if self._open_queue is None:
            raise closed_error("Stream")
        return self._open_queue

    @property
    def _record(self) -> bytes | None:
        """For the native launcher, which leaves captures to Python."""
        queue = self._open_queue
        if not isinstance(queue, driver.Stream) or queue.capture is not None:
            return None
        return struct.pack("2q", queue.context.handle, queue.handle)

    @property
    def priority(self) -> int:
        """As the device granted it: GPUs have only a few levels."""
        return int(self._queue.priority)

    def synchronize(self) -> None:
        """Wait for all its work, and raise what its kernels reported."""
        refuse_in_capture(self._queue, "wait for a stream")
        self.device._backend.synchronize(self._queue)

    def query(self) -> bool:
        """Whether all its work is done."""
        refuse_in_capture(self._queue, "query a stream")
        return bool(self._queue.query())

    def record(self) -> Event:
        """An event that happens when the work so far is done."""
        return Event(self.device).record(self)

    def wait(self, other: Event | Stream | Any) -> None:
        """Make later work wait for an event, or for all that another stream has now."""
        refuse_in_op("make a stream wait")
        source = other if isinstance(other, Event) else Stream.borrow(other)
        if type(source.device._backend) is type(self.device._backend):
            self._queue.wait(source._event if isinstance(source, Event) else source._queue)
        else:
            source.synchronize()

    def add_callback(self, function: Callable[..., object], /, *args: Any) -> None:
        """Call `function(*args)` on the host, after the work so far and before later work.

        It must not use the GPU. What it raises is raised by the next synchronisation.
        """
        if not callable(function):
            raise Error(f"{function!r} cannot be called", "pass a function, and then its arguments")
        refuse_in_op("add a callback")
        failures = self.device._backend.failures

        def run() -> None:
            try:
                function(*args)
            except Exception as error:
                failures.append(error)

        self._queue.call_later(run)

    def close(self) -> None:
        """Wait for its work. It cannot be used afterwards."""
        if self._open_queue is not None:
            self.synchronize()
            self._open_queue = None

    def __await__(self) -> Generator[Any, None, None]:
        refuse_in_capture(self._queue, "wait for a stream")
        return self.record().__await__()

    def __cuda_stream__(self) -> tuple[int, int]:
        if not self.device._backend.target.has_cuda_driver:
            raise Error(f"this stream is on {self.device}", 'make one with px.Stream("cuda")')
        return 0, self._queue.handle

    def __enter__(self) -> Self:
        refuse_in_op("choose a stream", "call the op inside `with stream:`")
        queue_of(self)  # which refuses a closed one
        enter_scope(self.device, self)
        return self

    def __exit__(self, *_: object) -> None:
        leave_scope()

    def __repr__(self) -> str:
        return f"<px.Stream on {self.device}>"


def current_stream(device: Device | str | None = None) -> Stream:
    """The `with` stream if it is on `device`, else that device's default stream."""
    where, stream = Device(device), current_stream_variable.get()
    return (
        stream
        if stream and stream.device is where
        else stream_of(where, where._backend.default_queue)
    )


def stream_on(device: Device, stream: Any) -> Stream:
    """What a `stream=` argument stands for."""
    chosen = current_stream(device) if stream is None else Stream.borrow(stream)
    if chosen.device is not device:
        raise Error(
            f"the stream is on {chosen.device}, but this is on {device}",
            "use a stream of that device",
        )
    return chosen


class Event:
    """A point in a stream, to wait for or to time."""

    def __init__(self, device: Device | str | None = None) -> None:
        self.device = Device(device)
        self._event = self.device._backend.new_event()
        self._is_recorded = False

    def record(self, stream: Any = None) -> Self:
        """Mark the work so far in this stream, or in the current one."""
        refuse_in_op("record an event")
        self._event.record(stream_on(self.device, stream)._queue)
        self._is_recorded = True
        return self

    def query(self) -> bool:
        """Whether it has happened."""
        refuse_in_capture(self._event, "query an event")
        return bool(self._event.query())

    def synchronize(self) -> None:
        """Wait for the marked work."""
        refuse_in_capture(self._event, "wait for an event")
        self.device._backend.synchronize(self._event)

    def elapsed_ms(self, end: Event) -> float:
        """Wait for both events, and give the milliseconds from this one to `end`."""
        if not (
            isinstance(end, Event)
            and self._is_recorded
            and end._is_recorded
            and end.device is self.device
        ):
            raise Error(
                "timing needs two events that were recorded on one device", "call .record() on both"
            )
        self.synchronize()
        end.synchronize()
        return float(end._event.milliseconds_since(self._event))

    def close(self) -> None:
        """Release it now."""
        self._event.close()

    def __await__(self) -> Generator[Any, None, None]:
        return _in_thread(self.synchronize)

    def __repr__(self) -> str:
        return f"<px.Event on {self.device}>"


def queue_of(stream: Stream) -> Queue:
    return stream._queue


def stream_of(device: Device, queue: Queue) -> Stream:
    stream = Stream.__new__(Stream)
    stream.device, stream._open_queue = device, queue
    return stream


def cuda_queue(queue: Queue) -> driver.Stream:
    assert isinstance(queue, driver.Stream)
    return queue


def borrowed_stream(device: Device, handle: int, owner: object = None) -> driver.Stream:
    default = cuda_queue(device._backend.default_queue)
    if handle <= LEGACY_DEFAULT_STREAM:
        return default
    return driver.Stream.borrow(default.context, handle, owner)
