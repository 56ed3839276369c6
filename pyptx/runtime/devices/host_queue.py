"""Memory, streams, events and graphs for the CPU, where work is done as soon as it is queued."""

from __future__ import annotations

import ctypes
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from pyptx.driver.memory import KNOWN_STREAMS
from pyptx.driver.resource import closed_error


class HostMemory:
    streams = ()
    is_mapped = is_exported = False
    _known: Any = None

    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner

    def use_on(self, queue: HostQueue) -> None:
        if self.owner is None:
            raise closed_error("memory")
        if queue.capture:
            queue.capture.use(self)

    def known_streams(self) -> int:
        """As for a GPU's memory. The native launcher uses only the default queue."""
        if self._known is None:
            self._known = (ctypes.c_uint64 * KNOWN_STREAMS)(self.owner is not None)
        return ctypes.addressof(self._known)

    def close(self) -> None:
        self.owner = None
        if self._known is not None:
            self._known[0] = 0


class HostQueue:
    handle = 0

    def __init__(self, priority: int = 0) -> None:
        self.priority = priority
        self.capture: HostGraph | None = None

    def call_later(self, work: Callable[[], object]) -> None:
        if self.capture:
            self.capture.steps.append(work)
        else:
            work()

    def is_same(self, other: HostQueue) -> bool:
        return other is self

    def wait(self, other: HostQueue | HostEvent) -> None:
        if other.capture:
            other.capture.include(self)

    def keep(self, thing: object) -> None:
        if self.capture:
            self.capture.keep(thing)

    def query(self) -> bool:
        return True


class HostEvent:
    def __init__(self) -> None:
        self._time: float | None = 0.0
        self._graph: HostGraph | None = None

    @property
    def capture(self) -> HostGraph | None:
        self.query()
        return self._graph if self._graph and self._graph.members else None

    def record(self, queue: HostQueue) -> None:
        self.query()
        self._time, self._graph = time.perf_counter(), queue.capture

    def query(self) -> bool:
        if self._time is None:
            raise closed_error("Event")
        return True

    def milliseconds_since(self, start: HostEvent) -> float:
        return 1e3 * ((self._time or 0) - (start._time or 0))

    def close(self) -> None:
        self._time = None


class HostGraph:
    """Replays its steps in the order in which they were captured."""

    on_launch: Callable[..., None]

    def __init__(self, queue: HostQueue) -> None:
        self.steps: list[Callable[[], object]] = []
        self.members: list[HostQueue] = [queue]
        self._kept: list[object] = []
        self._memories: Counter[HostMemory] = Counter()
        queue.capture = self

    def include(self, queue: HostQueue) -> None:
        queue.capture = self
        self.members.append(queue)

    def keep(self, thing: object) -> None:
        self._kept.append(thing)

    def use(self, memory: HostMemory) -> None:
        self._memories[memory] += 1

    def forget(self, memory: HostMemory) -> None:
        self._memories -= Counter([memory])

    def last_node(self, queue: HostQueue) -> int:
        return len(self.steps) - 1

    def finish(self) -> None:
        while self.members:
            self.members.pop().capture = None

    def launch(self, queue: HostQueue) -> None:
        for memory in self._memories:
            memory.use_on(queue)
        for step in self.steps:
            step()

    def close(self) -> None:
        self.steps, self._kept, self._memories = [], [], Counter()
