"""What the runtime needs from a back end. `driver` has CUDA's queues, events, memory and graphs."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pyptx.abi.binary import Binary
from pyptx.abi.target import Target
from pyptx.capture.dependencies import Dependencies
from pyptx.driver.context import Context
from pyptx.runtime.devices.platform import Platform
from pyptx.runtime.support.geometry import Geometry

# A back end's objects only ever meet others of the same back end. Each takes its own classes, which
# a protocol cannot say.
Own = Any


class Waitable(Protocol):
    @property
    def capture(self) -> Recording | None:
        """The graph that it is being recorded into."""

    def query(self) -> bool:
        """Whether its work is done."""


class Queue(Waitable, Protocol):
    """A stream, as the back end has it."""

    handle: int

    @property
    def priority(self) -> int: ...

    def is_same(self, other: Own) -> bool: ...

    def wait(self, other: Own) -> None:
        """Make later work wait for an event, or for what another queue has now."""

    def call_later(self, work: Callable[[], object], /) -> None: ...

    def keep(self, thing: object, /) -> None:
        """Hold `thing` until the work so far is done."""


class Marker(Waitable, Protocol):
    """An event, as the back end has it."""

    def record(self, queue: Own, /) -> None: ...

    def milliseconds_since(self, start: Own) -> float: ...

    def close(self) -> None: ...


class Memory(Protocol):
    """One allocation."""

    address: int
    nbytes: int
    is_exported: bool  # another library may be using it

    @property
    def streams(self) -> Sequence[Queue]:
        """Those that may have work on it."""

    def use_on(self, queue: Own, /) -> None:
        """Order `queue` after its making, and its release after `queue`'s work."""

    def close(self) -> None: ...


class Recording(Protocol):
    """A graph, as the back end has it."""

    on_launch: Callable[..., None]

    def use(self, memory: Own) -> None: ...

    def forget(self, memory: Own) -> None: ...

    def keep(self, thing: object) -> None: ...

    def last_node(self, queue: Own, /) -> object: ...

    def finish(self) -> None: ...

    def launch(self, queue: Own, /) -> None: ...

    def close(self) -> None: ...


class Program(Protocol):
    """A binary that is ready to run on one device."""

    max_threads: int

    def suggest_threads(self, shared: int) -> int: ...

    def resident_blocks(self, threads: int, shared: int) -> int: ...

    def launch(self, geometry: Geometry, parameters: bytes, queue: Own) -> None: ...

    def update(self, graph: Own, node: Own, geometry: Geometry, parameters: bytes) -> None:
        """Give new arguments to a launch in a graph."""


class Backend(Protocol):
    """One device."""

    kind: str
    index: int
    failures: deque[Exception]  # that the next synchronisation raises

    @property
    def gpu(self) -> Context | None:
        """A CUDA GPU in `pyptx.driver`."""

    @property
    def name(self) -> str: ...

    @property
    def target(self) -> Target: ...

    @property
    def platform(self) -> Platform: ...

    @property
    def is_started(self) -> bool:
        """Whether this process has used it, and still can."""

    @property
    def default_queue(self) -> Queue: ...

    def load(self, binary: Binary, dependencies: Dependencies) -> Program: ...

    def log_address(self) -> int: ...

    def new_queue(self, priority: int, non_blocking: bool) -> Queue: ...

    def new_event(self) -> Marker: ...

    def capture(self, queue: Own) -> Recording:
        """Start recording `queue` into a graph."""

    def allocate(self, nbytes: int, queue: Own) -> Memory: ...

    def copy(self, target: int, source: int, nbytes: int, queue: Own) -> None: ...

    def upload(self, target: int, source: int, nbytes: int, queue: Own) -> None:
        """Like `copy` from the host, but the source may change as soon as this returns."""

    def fill(self, target: int, pattern: bytes, count: int, queue: Own) -> None:
        """Write `count` copies of a pattern of 1, 2 or 4 bytes."""

    def synchronize(self, queue: Own = None) -> None:
        """Wait for a queue or an event, or for all work, and raise a kernel's failure."""


def raise_first(failures: deque[Exception]) -> None:
    """Later failures most likely follow from the first, and are dropped with it."""
    pending = list(failures)
    failures.clear()
    if pending:
        raise pending[0]
