"""Kernels in pickles: by name if another process can import them, else with their source."""

from __future__ import annotations

import importlib
import importlib.util
import pickle
import sys
from contextlib import suppress
from functools import reduce
from types import FunctionType
from typing import Any

from pyptx.capture import source
from pyptx.capture.origins import is_library
from pyptx.capture.survey import Survey
from pyptx.errors import CompileError


def _by_name(module: str, qualified_name: str) -> Any:
    return reduce(getattr, qualified_name.split("."), importlib.import_module(module))


def _is_importable(kernel: object, function: FunctionType | type) -> bool:
    try:
        return (
            function.__module__ in sys.modules
            and _by_name(function.__module__, function.__qualname__) is kernel
        )
    except AttributeError:
        return False


def _named(thing: Any, function: FunctionType) -> tuple[Any, ...] | None:
    """None if it must go by value."""
    by_name = _by_name, (function.__module__, function.__qualname__)
    if (is_importable := _is_importable(thing, function)) and function.__module__ != "__main__":
        return by_name
    if importlib.util.find_spec("cloudpickle"):
        return None
    if is_importable:  # as for a function: the other process must run the same script
        return by_name
    raise pickle.PicklingError(
        f"pickling {function.__qualname__}, which cannot be imported, needs cloudpickle"
    )


def reduce_op(op: Any, function: FunctionType, rule: Any, *settings: Any) -> tuple[Any, ...]:
    """Its backward may call it, so that is set once the op exists."""
    if by_name := _named(op, function):
        return by_name
    if id(op) in _in_progress:
        return type(op), (function, *settings), {"rule": rule}
    import cloudpickle

    _in_progress.add(id(op))
    try:
        return pickle.loads, (cloudpickle.dumps(op),)
    finally:
        _in_progress.discard(id(op))


def reduce_kernel(kernel: Any, function: FunctionType, *settings: Any) -> tuple[Any, ...]:
    if by_name := _named(kernel, function):
        return by_name
    import cloudpickle

    if id(kernel) in _in_progress:
        raise pickle.PicklingError(
            f"{function.__qualname__} launches itself, so it must be defined in a module"
        )
    _in_progress.add(id(kernel))
    try:
        return _by_value, (
            type(kernel),
            cloudpickle.dumps((_sources(function), function, *settings)),
        )
    finally:
        _in_progress.discard(id(kernel))


_in_progress: set[int] = set()


def _sources(function: FunctionType) -> list[tuple[FunctionType, str, str]]:
    """The file and the text of each function that the other process cannot import."""
    survey, found = Survey(is_captured=lambda _: True), []
    survey.explore([function], skip=_travels_by_name)
    for thing in survey.objects.values():
        if isinstance(thing, FunctionType) and not is_library(thing):
            with suppress(CompileError):  # if the kernel needs it, compiling says so
                definition = source.find_definition(thing)
                found.append((thing, definition.file, sys.intern("\n".join(definition.lines))))
    return found


def _travels_by_name(thing: object) -> bool:
    if not isinstance(thing, (FunctionType, type)) or thing.__module__ == "__main__":
        return False
    return _is_importable(thing, thing)


def _by_value(cls: type, data: bytes) -> Any:
    sources, *args = pickle.loads(data)
    for function, path, text in sources:
        source.add_text(path, text)
        function.__code__ = function.__code__.replace(co_filename=path)  # cloudpickle may drop it
    return cls(*args)
