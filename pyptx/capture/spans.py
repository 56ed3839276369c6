"""Source positions in a form that a cache entry can hold."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType

from pyptx.abi.binary import StoredSpan
from pyptx.capture.dependencies import Dependencies
from pyptx.errors import Span

Files = Sequence[str | None]  # for each object that was read: its file, if it is a function


def files_of(dependencies: Dependencies) -> Files:
    return [
        x.__code__.co_filename if isinstance(x, FunctionType) else None
        for x in dependencies.objects
    ]


def store_span(span: Span | None, files: Files) -> StoredSpan:
    """File names are no part of the cache's key, so a file is stored as one of its functions."""
    stored = []
    while span:
        stored.append([files.index(span.file) if span.file in files else span.file, *span[1:5]])
        span = span.caller
    return stored


def load_span(stored: StoredSpan, dependencies: Dependencies) -> Span | None:
    files, span = files_of(dependencies), None
    for file, line, start, stop, text in reversed(stored):
        span = Span(
            files[file] or "?" if isinstance(file, int) else file, line, start, stop, text, span
        )
    return span
