"""Finds the user's line, for errors that arise inside pyptx."""

from __future__ import annotations

import linecache
import os
import sys
from types import FrameType, FunctionType
from typing import Any, NoReturn

from pyptx.errors import Error, InternalError, Span, locate

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def _is_ours(frame: FrameType) -> bool:
    """In a checkout, the kernel library is beside the package. Frameworks call ops too."""
    module = frame.f_globals.get("__name__", "")
    is_library = module.startswith(("pyptx.kernels", "torch.", "jax.", "numpy.", "contextlib"))
    return is_library or frame.f_code.co_filename.startswith(_PACKAGE)


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and _is_ours(frame):
        frame = frame.f_back
    return frame


def call_site() -> Span:
    """The user's line that is running."""
    frame = user_frame()
    return _line(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)


def raise_site(error: BaseException) -> Span:
    """The user's innermost line that an exception has come through, or else the running one."""
    import traceback

    passed = [x for x in traceback.walk_tb(error.__traceback__) if not _is_ours(x[0])]
    if not passed:
        return call_site()
    frame, number = passed[-1]
    return _line(frame.f_code.co_filename, number, frame.f_globals)


def definition_site(function: FunctionType) -> Span:
    code = function.__code__
    return _line(code.co_filename, code.co_firstlineno, function.__globals__)


def _line(path: str, number: int, namespace: dict[str, Any]) -> Span:
    text = linecache.getline(path, number, namespace).rstrip()
    return Span(path, number, len(text) - len(text.lstrip()), len(text), text)


def reraise(error: Error) -> NoReturn:
    """The error says where it arose, so the compiler's own frames would only be noise."""
    locate(error, call_site())
    raise (
        error if isinstance(error, InternalError) else error.with_traceback(None)
    ) from error.__cause__
