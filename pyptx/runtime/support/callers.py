"""Finds the user's line, for errors that arise inside pyptx."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType
from typing import NoReturn

from pyptx.errors import Error, InternalError, Span, locate

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def call_site() -> Span:
    """The user's line that is running."""
    frame = user_frame()
    path, number = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(path, number, frame.f_globals).rstrip()
    return Span(path, number, len(text) - len(text.lstrip()), len(text), text)


def reraise(error: Error) -> NoReturn:
    """The error says where it arose, so the compiler's own frames would only be noise."""
    locate(error, call_site())
    raise (
        error if isinstance(error, InternalError) else error.with_traceback(None)
    ) from error.__cause__
