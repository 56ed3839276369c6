"""Reads what kernels have logged: prints their output, and makes errors of their failures."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pyptx.abi import messages
from pyptx.abi.binary import Binary
from pyptx.capture.dependencies import Dependencies
from pyptx.capture.spans import load_span
from pyptx.errors import KernelError, Span

_sites: dict[int, tuple[list[Any], Span | None]] = {}
_numbers: dict[str, int] = {}
_next_number = itertools.count(1).__next__


def register(binary: Binary, dependencies: Dependencies) -> int:
    """The word that this kernel's records are to start from."""
    sites = [(template, load_span(span, dependencies)) for template, span in binary.sites]
    first = _numbers.setdefault(repr(sites), _next_number() << 32)
    _sites.update(enumerate(sites, first))
    return first


def site(number: int) -> tuple[list[Any], Span | None]:
    return _sites[number]


def failure(
    message: str, hint: str | None, span: Span | None, block: Any, thread: Any, label: str = ""
) -> KernelError:
    """`label` tells this thread from another that the message names."""
    error = KernelError(f"{message} ({label}block {block}, thread {thread})", hint, span)
    error.block, error.thread = block, thread
    return error


class Log:
    def __init__(self, words: np.ndarray[Any, Any], wait: Callable[[], None]) -> None:
        """`wait` returns once every kernel that has begun a record has finished it."""
        self.words = words
        self._wait = wait
        self._printed = 0

    def drain(self) -> KernelError | None:
        words = self.words
        end, has_failed = int(words[messages.CURSOR]), words[messages.FAILED]
        if end == self._printed and not has_failed:
            return None
        self._wait()
        self._print(end)
        if not has_failed:
            return None
        record = iter(words[messages.FAILURE : messages.RECORDS].tolist())
        words[messages.FAILED] = 0
        if (number := next(record)) not in _sites:
            hint = "an index out of bounds can do that: run with check=True"
            return KernelError("a kernel failed, and its report is damaged", hint)
        template, span = _sites[number]
        block, thread = (tuple(itertools.islice(record, 3)) for _ in range(2))
        return failure(_text(template, record), None, span, block, thread)

    def _print(self, end: int) -> None:
        records = self.words[messages.RECORDS : messages.DEBUGGER]
        unread = iter(records[self._printed : end].tolist())
        self._printed = end
        if end > messages.CAPACITY // 2:
            records[:end] = self.words[messages.CURSOR] = self._printed = 0
        lines = [_text(_sites[site][0], unread) for site in itertools.takewhile(bool, unread)]
        if lines and sys.stdout:
            print("".join(lines), end="", flush=True)
        if end > messages.CAPACITY:
            message = (
                "kernels printed more than the log holds, so some lines are missing; synchronise "
                "more often"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)


def _text(template: list[Any], words: Iterator[int]) -> str:
    mine = list(itertools.islice(words, messages.word_count(template)))
    try:
        return str(messages.render(template, iter(mine)))
    except (ValueError, OverflowError, MemoryError) as error:  # a run-time width or precision
        return f"<cannot format: {error}>\n"
