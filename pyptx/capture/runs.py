"""Finds out which Python functions run. One that did not run has read nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, FunctionType


class Runs:
    """Functions go by their file and name, which a copy that was compiled again also has."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()
        self._saw_all = False

    def may_include(self, function: FunctionType) -> bool:
        code = function.__code__
        return not self._saw_all or (code.co_filename, code.co_name) in self._seen

    def _note(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and not _is_probe(frame):
            self._seen.add((frame.f_code.co_filename, frame.f_code.co_name))

    def _is_watching(self) -> bool:
        return bool(sys.getprofile() == self._note)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Under a profiler it cannot watch, and then any function may have run."""
        if sys.getprofile() is not None:
            yield
            return
        sys.setprofile(self._note)
        try:
            yield
        finally:
            self._saw_all = self._is_watching()  # Python drops a hook that overflows the stack
            if self._saw_all:
                sys.setprofile(None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For long work that has its own guards, as watching slows every call."""
        if not self._is_watching():
            yield
            return
        sys.setprofile(None)
        try:
            yield
        finally:
            sys.setprofile(self._note)


def _is_probe(frame: FrameType) -> bool:
    """pyptx asks each argument for `__dlpack__` and the like, which a `__getattr__` gets to see."""
    code = frame.f_code
    is_lookup = code.co_name == "__getattr__" and code.co_argcount == 2
    return is_lookup and str(frame.f_locals[code.co_varnames[1]]).startswith("__")
