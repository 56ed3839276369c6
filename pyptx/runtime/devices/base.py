"""What the runtime needs from a back end."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from pyptx.frontend.dependencies import Dependencies
    from pyptx.ir.nodes import Module
    from pyptx.lang.signature import Target
    from pyptx.runtime.binary import Binary
    from pyptx.runtime.geometry import Geometry


class Output(NamedTuple):
    code: bytes
    entry: str
    details: dict[str, Any]
    texts: dict[str, str]
    files: dict[str, list[int]]


class Compiler(Protocol):
    target: Target
    key: str  # all else that affects the code

    def compile(self, module: Module, dependencies: Dependencies, with_texts: bool) -> Output: ...

    def before_linking(self) -> Compiler:
        """A compiler that does only what needs no device, and so works in a forked process."""

    def link(self, binary: Binary) -> Binary | None:
        """Finish what `before_linking()` made, if that alone is enough. It needs no lock."""


class Program(Protocol):
    """A binary that is ready to run on one device."""

    max_threads: int

    def suggest_threads(self, shared: int) -> int: ...

    def resident_blocks(self, threads: int, shared: int) -> int: ...

    def update(self, graph: Any, node: Any, geometry: Geometry, parameters: bytes) -> None: ...

    def launch(self, geometry: Geometry, parameters: bytes, queue: Any) -> None: ...


class Backend(Protocol):
    """One device. A queue is its own form of a stream, and memory its own form of an allocation."""

    kind: str
    index: int
    maps_host_memory: bool  # whether its kernels can use `px.mapped` arrays where they are
    default_queue: Any
    failures: deque[Exception]  # that the next synchronisation raises

    @property
    def name(self) -> str: ...

    @property
    def is_started(self) -> bool: ...

    @property
    def compiler(self) -> Compiler: ...

    def load(self, binary: Binary, dependencies: Dependencies) -> Program: ...

    def log_address(self) -> int: ...

    def new_queue(self, priority: int, non_blocking: bool) -> Any: ...

    def new_event(self) -> Any: ...

    def capture(self, queue: Any) -> Any:
        """Start recording `queue` into a graph."""

    def allocate(self, nbytes: int, queue: Any) -> Any: ...

    def copy(self, target: int, source: int, nbytes: int, queue: Any) -> None: ...

    def upload(self, target: int, source: int, nbytes: int, queue: Any) -> None:
        """Like `copy` from the host, but the source may change as soon as this returns."""

    def fill(self, target: int, pattern: bytes, count: int, queue: Any) -> None:
        """Write `count` copies of a pattern of 1, 2 or 4 bytes."""

    def synchronize(self, queue: Any = None) -> None:
        """Wait for a queue or an event, or for all work, and raise a kernel's failure."""


def raise_first(failures: deque[Exception]) -> None:
    """Later failures most likely follow from the first, and are dropped with it."""
    pending = list(failures)
    failures.clear()
    if pending:
        raise pending[0]
