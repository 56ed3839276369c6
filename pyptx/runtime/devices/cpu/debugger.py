"""The host's side of `breakpoint()`: a Python frame at the kernel's line, with its variables."""

from __future__ import annotations

import ast
import ctypes
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from pyptx.abi import messages
from pyptx.abi.layout import Layout
from pyptx.abi.types import BY_NAME
from pyptx.runtime.support import host_views, log


def _value(template: list[Any], words: Iterator[int]) -> Any:
    """Unlike what is printed, it can be computed with. An array is the kernel's own memory."""
    kind, *parts = template
    if kind == "array":
        address, *numbers = (ctypes.c_int64(next(words)).value for _ in range(1 + 2 * parts[1]))
        layout = Layout(BY_NAME[parts[0]], tuple(numbers[: parts[1]]), tuple(numbers[parts[1] :]))
        return host_views.as_numpy(address, layout, None)
    if kind == "struct":
        return SimpleNamespace(**{name: _value(item, words) for name, item in parts[1:]})
    if kind in ("tuple", "list"):
        return (tuple if kind == "tuple" else list)(_value(part, words) for part in parts)
    if kind == "object":
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(parts[1])
    shown = messages.render(template, words)
    number = getattr(shown, "_number", None)
    return shown if number is None else BY_NAME[parts[0]](number) if kind == "number" else number


class Debugger:
    """For one launch. Once it is quit, or has raised, later breakpoints are passed over."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64))(self._stop)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _stop(self, record: Any) -> None:
        if self.error:
            return
        words = (int(record[i]) for i in itertools.count())
        (_, name, *fields), span = log.site(next(words))
        places = {key: tuple(itertools.islice(words, 3)) for key in ("block_idx", "thread_idx")}
        variables = places | {key: _value(template, words) for key, template in fields}
        path, line = (span.file, span.line) if span else ("<kernel>", 1)
        code = compile("\n" * (line - 1) + "breakpoint()", path, "exec").replace(co_name=name)
        tracer = sys.gettrace()
        try:
            exec(code, variables)
        except BaseException as error:
            self.error = error
        finally:
            sys.settrace(tracer)  # stepping would only lead into pyptx
