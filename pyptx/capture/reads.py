"""The ways in which a compilation reads one Python object through another."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import numpy as np

from pyptx.abi.annotations import annotations_of, evaluate_annotation

MISSING: Any = object()  # what a read gives where Python would raise


def attribute(subject: object, name: str) -> Any:
    try:
        return getattr(subject, name)
    except Exception:
        return MISSING


def _item(subject: Any, key: object) -> Any:
    try:
        return subject[key]
    except Exception:
        return MISSING


def _global(function: Any, name: str) -> Any:
    value = function.__globals__.get(name, MISSING)
    return function.__builtins__.get(name, MISSING) if value is MISSING else value


def cell_named(function: FunctionType, name: str) -> CellType:
    return (function.__closure__ or ())[function.__code__.co_freevars.index(name)]


def _cell(function: FunctionType, name: str) -> Any:
    return attribute(cell_named(function, name), "cell_contents")


def _content(subject: Any, _: None) -> tuple[Any, ...]:
    """All that a list, set, dictionary or NumPy array holds."""
    if isinstance(subject, (np.ndarray, np.void)):
        return subject.dtype, subject.shape, subject.tobytes()
    if isinstance(subject, dict):
        return (*subject, *subject.values())
    return tuple(sorted(subject, key=repr) if isinstance(subject, set) else subject)


def annotation_of(function: FunctionType, name: str) -> Any:
    annotation = annotations_of(function).get(name)
    if not isinstance(annotation, str):
        return annotation
    cells = {free: _cell(function, free) for free in function.__code__.co_freevars}
    return evaluate_annotation(annotation, function.__globals__ | cells)


READERS: dict[str, Callable[[Any, Any], Any]] = {
    "global": _global,
    "cell": _cell,
    "attribute": attribute,
    "item": _item,
    "content": _content,
    "annotation": annotation_of,
}
