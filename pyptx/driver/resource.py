"""Ownership: each driver object has one owner, which frees it once, at a safe moment."""

from __future__ import annotations

import sys
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Self

from pyptx.driver import api
from pyptx.driver.protocols import Gpu
from pyptx.errors import DriverError, Error


class Cleanup:
    """Runs releases, but holds them back during a capture or a callback, which most would break."""

    def __init__(self) -> None:
        self._reasons: set[object] = set()
        self._waiting: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()

    @property
    def is_paused(self) -> bool:
        return bool(self._reasons)

    def pause(self, reason: object) -> None:
        self._reasons.add(reason)

    def resume(self, reason: object) -> None:
        self._reasons.discard(reason)

    def run(self, release: Callable[..., object], *args: Any) -> None:
        self._waiting.append((release, args))
        self.catch_up()

    def catch_up(self) -> None:
        while self._waiting and not self._reasons and not sys.is_finalizing():
            try:
                release, args = self._waiting.popleft()
            except IndexError:  # another thread took it
                break
            try:
                if api.is_usable():
                    release(*args)
            except DriverError as error:
                if error.hint is None:  # a lost context has taken its resources with it
                    warnings.warn(
                        f"could not free a CUDA resource: {error}", ResourceWarning, stacklevel=1
                    )


cleanup = Cleanup()


def closed_error(what: str) -> Error:
    return Error(f"this {what} was closed", "make a new one, or close it later")


def _leave_alone(handle: object) -> None:
    """The release of a handle that someone else owns."""


class Resource:
    """Owns a handle until `close()`, the end of a `with` block, or garbage collection."""

    def __init__(
        self, context: Gpu, handle: Any, release: Callable[..., object] | str | None
    ) -> None:
        self.context = context
        self._handle = handle
        args: tuple[Any, ...]
        if isinstance(release, str):  # the name of a function of the driver
            args = context.call, release, handle
        else:
            args = release or _leave_alone, handle
        self._finalizer = weakref.finalize(self, cleanup.run, *args)
        self._finalizer.atexit = False

    @property
    def handle(self) -> int:
        """The driver's handle; an error once it is closed."""
        self._require_open()
        return int(self._handle)

    def _require_open(self) -> None:
        if not self._finalizer.alive:
            raise closed_error(type(self).__name__)

    def close(self) -> None:
        """Release it now. Closing twice is harmless."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
