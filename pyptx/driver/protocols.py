"""What a `Context` is to the objects in it, some of which it owns in turn."""

from __future__ import annotations

from typing import Any, Protocol


class Gpu(Protocol):
    """Calls the driver with one GPU's context current."""

    ordinal: int

    @property
    def handle(self) -> int: ...

    @property
    def capability(self) -> int: ...

    def attribute(self, name: str) -> int: ...

    def attempt(self, name: str, *args: Any) -> tuple[Any, ...]: ...

    def call(self, name: str, *args: Any) -> Any: ...

    def synchronize(self) -> None: ...

    def __hash__(self) -> int: ...
