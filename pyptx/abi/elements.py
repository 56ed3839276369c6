"""What arrays can hold, and how it lies in memory: scalars, and structs with C's layout."""

from __future__ import annotations

import dataclasses
import sys
import typing
from collections.abc import Hashable
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi.annotations import annotations_of, evaluate_annotation
from pyptx.abi.types import ScalarType, f32, ir_type, scalar_type
from pyptx.errors import CompileError
from pyptx.ir.types import round_up

_HINT = "use a type such as px.f32, a structured dtype, or a dataclass or NamedTuple of those"
_NOT_OPERATORS = frozenset(
    "__dir__ __format__ __getnewargs__ __getstate__ __hash__ __init__ __new__ __reduce__ "
    "__reduce_ex__ __repr__ __setattr__ __str__".split()
)


class Field(NamedTuple):
    name: str
    element: Element
    offset: int


class Struct(NamedTuple):
    cls: (
        type | None
    )  # `tuple` or `np.ndarray` for a fixed-length field; None for a structured dtype
    fields: tuple[Field, ...]
    itemsize: int
    align: int

    def __repr__(self) -> str:
        fields = ", ".join(f"{f.name}: {f.element!r} at {f.offset}" for f in self.fields)
        return f"{self.cls.__name__ if self.cls else 'struct'}({fields}; {self.itemsize} bytes)"


Element = ScalarType | Struct


def alignment(element: Element) -> int:
    return element.align if isinstance(element, Struct) else ir_type(element).size


def array_field(element: Element) -> tuple[Element, tuple[int, ...]]:
    """The items and the shape of a field that is an array. Any other has no axes."""
    shape: list[int] = []
    while isinstance(element, Struct) and element.cls is np.ndarray:
        shape.append(len(element.fields))
        element = element.fields[0].element
    return element, tuple(shape)


def is_struct_class(cls: object) -> bool:
    return isinstance(cls, type) and (
        dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def overrides_operators(value: object) -> bool:
    """Whether `value`, of a subclass of `tuple`, `float` or the like, may not act as one."""
    return _has_written_operators(typing.cast(Hashable, type(value)))


@lru_cache(maxsize=256)
def _has_written_operators(cls: type) -> bool:
    special = {name for name in dir(cls) if name.startswith("__")} - _NOT_OPERATORS
    return any(isinstance(getattr(cls, name, None), FunctionType) for name in special)


@lru_cache(maxsize=256)
def field_annotations(cls: Any) -> dict[str, Any]:
    """The fields of a dataclass or NamedTuple, each with its evaluated annotation or None."""
    is_tuple = issubclass(cls, tuple)
    names = cls._fields if is_tuple else [field.name for field in dataclasses.fields(cls)]
    annotations = dict.fromkeys(names)
    for base in reversed(cls.__mro__):
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, annotation in annotations_of(base).items():
            if name in annotations:
                annotations[name] = evaluate_annotation(annotation, namespace)
    return annotations


def element_type(spelling: object) -> Element:
    """The element that a `dtype=` argument stands for."""
    if isinstance(spelling, Struct):
        return spelling
    if scalar := scalar_type(spelling):
        return scalar
    if isinstance(spelling, np.dtype) and (spelling.names or spelling.subdtype):
        return _of_dtype(spelling)
    if isinstance(spelling, type) and is_struct_class(spelling):
        return _of_class(spelling)
    parts = typing.get_args(spelling)
    if typing.get_origin(spelling) is tuple and parts and ... not in parts:
        return _lay_out(tuple, {str(i): element_type(part) for i, part in enumerate(parts)})
    raise CompileError(f"an array cannot hold {spelling!r}", _HINT)


def _lay_out(cls: type, elements: dict[str, Element]) -> Struct:
    if not elements:
        raise CompileError(f"an array cannot hold {cls.__name__}, which has no fields", _HINT)
    fields, end = [], 0
    for name, element in elements.items():
        fields.append(Field(name, element, round_up(end, alignment(element))))
        end = fields[-1].offset + element.itemsize
    align = max(map(alignment, elements.values()))
    return Struct(cls, tuple(fields), round_up(end, align), align)


@lru_cache(maxsize=256)
def _of_class(cls: type) -> Struct:
    elements = {}
    for name, annotation in field_annotations(cls).items():
        try:
            elements[name] = element_type(annotation)
        except (CompileError, RecursionError):
            raise CompileError(
                f"an array cannot hold {cls.__name__}: field `{name}` is annotated {annotation!r}",
                "annotate each field with a type such as px.f32, or with another struct",
            ) from None
    return _lay_out(cls, elements)


@lru_cache(maxsize=256)
def _of_dtype(dtype: np.dtype[Any]) -> Struct:
    if dtype.subdtype:
        base, shape = dtype.subdtype
        item = element_type(np.dtype((base, shape[1:])))
        return _lay_out(np.ndarray, {str(i): item for i in range(shape[0])})
    entries: Any = dtype.fields
    fields = [Field(n, element_type(entries[n][0]), entries[n][1]) for n in dtype.names or ()]
    align = max(alignment(field.element) for field in fields)
    while dtype.itemsize % align:
        align //= 2
    return Struct(None, tuple(fields), dtype.itemsize, align)


def numpy_dtype(element: Element) -> np.dtype[Any]:
    if not isinstance(element, Struct):
        return element.dtype
    names, elements, offsets = zip(*element.fields, strict=True)
    if element.cls in (tuple, np.ndarray) and len(set(elements)) == 1:
        item = numpy_dtype(elements[0])
        return np.dtype((item.base, (len(elements), *item.shape)))
    formats = [numpy_dtype(item) for item in elements]
    layout: Any = {
        "names": names,
        "formats": formats,
        "offsets": offsets,
        "itemsize": element.itemsize,
    }
    return typing.cast(np.dtype[Any], np.dtype(layout))


def public_type(element: Element) -> Any:
    """What `.dtype` shows for an array of `element`."""
    if not isinstance(element, Struct):
        return element
    return numpy_dtype(element) if element.cls in (None, tuple, np.ndarray) else element.cls


def has_floats(element: Element) -> bool:
    if isinstance(element, Struct):
        return any(has_floats(field.element) for field in element.fields)
    return ir_type(element).is_float


def shadow_element(element: Element) -> Element:
    """What an array's derivatives are summed in."""
    return f32 if isinstance(element, ScalarType) and ir_type(element).is_narrow_float else element
