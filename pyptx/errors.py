"""The exceptions that pyptx raises, and the source positions they point at."""

from __future__ import annotations

import unicodedata
from typing import NamedTuple

_MAX_CALLERS_SHOWN = 6


class Span(NamedTuple):
    """Part of one source line. `start` and `stop` count characters, not bytes."""

    file: str
    line: int
    start: int
    stop: int
    text: str
    caller: Span | None = None

    def excerpt(self) -> str:
        """The line, and under it a row of carets."""
        indent = len(self.text) - len(self.text.lstrip())
        margin = " " * _display_width(self.text[indent : self.start])
        carets = "^" * max(1, _display_width(self.text[self.start : self.stop]))
        return f"    {self.text.strip().replace(chr(9), ' ')}\n    {margin}{carets}"


def _display_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


class Error(Exception):
    """Base of every error that pyptx raises.

    `message` says what is wrong, `hint` what to do, and `file` and `line` where.
    """

    def __init__(self, message: str, hint: str | None = None, span: Span | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self._span = span

    @property
    def file(self) -> str | None:
        """The file that it points to, if any."""
        return self._span.file if self._span else None

    @property
    def line(self) -> int | None:
        """The line that it points to, if any."""
        return self._span.line if self._span else None

    def __str__(self) -> str:
        at = self._span
        lines = [f"{at.file}:{at.line}: {self.message}" if at else self.message]
        if at and at.text.strip():
            lines.append(at.excerpt())
        callers = []
        while at and (at := at.caller):
            callers.append(f"called from {at.file}:{at.line}: {at.text.strip()}")
        if len(callers) > _MAX_CALLERS_SHOWN:
            callers[3:-2] = [f"... {len(callers) - 5} more calls ..."]
        lines += callers
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class CompileError(Error):
    """A kernel uses something that the compiler, or this back end, cannot translate."""


class LaunchError(Error):
    """An argument or a launch configuration is wrong."""


class DriverError(Error):
    """The CUDA driver is missing, or one of its calls failed."""


class OutOfMemoryError(DriverError):
    """A device has too little free memory."""


class KernelError(Error):
    """A running kernel failed an `assert` or a check. `block` and `thread` say in which thread."""

    block: tuple[int, int, int] | None = None
    thread: tuple[int, int, int] | None = None


class InternalError(CompileError):
    """The compiler broke one of its own rules: a bug in pyptx, not in the kernel."""

    def __init__(self, message: str, hint: str | None = None, span: Span | None = None) -> None:
        super().__init__(message, hint or "this is a bug in pyptx; please report it", span)


def locate(error: Error, span: Span | None) -> None:
    """Give `error` a position, unless a more precise one was already attached."""
    if error._span is None:
        error._span = span


def have_same_place(first: Error, second: Error) -> bool:
    return first._span == second._span


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
