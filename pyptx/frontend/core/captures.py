"""Python objects that a kernel captures, as compile-time values."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyptx.abi.elements import field_annotations, is_struct_class, overrides_operators
from pyptx.abi.types import ScalarType, scalar_type
from pyptx.frontend.core import promotion
from pyptx.frontend.core.context import Context
from pyptx.frontend.core.values import Box, Const, Contents, Tuple, Value, wrap

CAPTURED = (
    "a global or captured object cannot be changed by a kernel"
    "\nmake a new one in the kernel, or pass an array and write to that"
)


def sized_type(annotation: Any) -> ScalarType | None:
    """The type that an annotation converts to. `int` and `float` convert nothing, as in Python."""
    is_python = any(annotation is cls for cls in (int, float, complex, bool))
    return None if is_python or isinstance(annotation, str) else scalar_type(annotation)


def field_type(cls: Any, name: str) -> ScalarType | None:
    """The type that a struct converts this field to."""
    return sized_type(field_annotations(cls).get(name)) if is_struct_class(cls) else None


def as_field(cx: Context, cls: Any, name: str, value: Value) -> Value:
    scalar = field_type(cls, name)
    return promotion.convert(cx, value, scalar) if scalar else value


def capture(cx: Context, value: Any) -> Value:
    """`wrap`, which also converts a NamedTuple's fields as their annotations say."""
    if not isinstance(value, tuple):
        return wrap(value)
    if not hasattr(value, "_fields") and overrides_operators(value):
        return Const(value)
    items = [capture(cx, item) for item in tuple.__iter__(value)]
    if not hasattr(value, "_fields"):
        return Tuple(tuple(items))
    note_instance(cx, value)
    fields = zip(value._fields, items, strict=True)
    return Tuple(tuple(as_field(cx, type(value), n, item) for n, item in fields), type(value))


def as_box(cx: Context, value: Value) -> Value:
    """A captured list, dataclass or NumPy record as a box that cannot be changed."""
    if not isinstance(value, Const):
        return value
    thing, read = value.value, cx.dependencies.read
    cls: Any = type(thing)
    if isinstance(thing, list) and not overrides_operators(thing):
        items = [capture(cx, item) for item in read("content", thing)]
        return Box(list, (), Contents(tuple(items), CAPTURED))
    if isinstance(thing, np.void) and thing.dtype.names:
        read("content", thing)
        items = [capture(cx, tuple(x) if isinstance(x, np.ndarray) else x) for x in thing]  # type: ignore[attr-defined]
        return Box(None, thing.dtype.names, Contents(tuple(items), CAPTURED))
    if is_struct_class(cls):
        names = tuple(field_annotations(cls))
        note_instance(cx, thing)
        items = [as_field(cx, cls, n, capture(cx, read("attribute", thing, n))) for n in names]
        return Box(cls, names, Contents(tuple(items), CAPTURED))
    return value


def note_instance(cx: Context, thing: object) -> None:
    if hasattr(thing, "__dict__"):
        cx.instances.taken_apart.setdefault(type(thing), {})[id(thing)] = thing
