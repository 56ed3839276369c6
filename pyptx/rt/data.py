"""A geometry's `data`. Its numbers become a record in the scene's pool, and its arrays follow.

So thousands of geometries can each have their own, and still share one kernel. What reads a part
of it back, in a kernel, is a small struct with a `read` method.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

import pyptx as px
from pyptx.abi.elements import field_annotations, is_struct_class
from pyptx.abi.questions import MAX_EXTENT
from pyptx.abi.types import scalar_type
from pyptx.lang.rays import array_within, struct_of
from pyptx.rt.sources import Source, source_of
from pyptx.runtime.jit.reflection import DeviceResource, checked

_MAX_NESTING = 16


class Reader(Protocol):
    def read(self, pool: px.Array, record: np.void) -> object: ...


@dataclass(frozen=True)
class _Number:
    field: px.Const[str]
    is_int: px.Const[bool] = False  # Python's

    def read(self, pool: px.Array, record: np.void) -> object:
        return int(record[self.field]) if self.is_int else record[self.field]


@dataclass(frozen=True)
class _Constant:
    value: px.Const[object]

    def read(self, pool: px.Array, record: np.void) -> object:
        return self.value


@dataclass(frozen=True)
class _Resource:
    value: object

    def read(self, pool: px.Array, record: np.void) -> object:
        return self.value


@dataclass(frozen=True)
class _Array:
    start: _Number
    shape: tuple[Reader, ...]
    element: px.Const[object]

    def read(self, pool: px.Array, record: np.void) -> object:
        shape = tuple([length.read(pool, record) for length in self.shape])
        return array_within(pool, self.start.read(pool, record), shape, self.element)


@dataclass(frozen=True)
class _Group:
    cls: px.Const[object]
    names: px.Const[tuple[str, ...]]
    items: tuple[Reader, ...]

    def read(self, pool: px.Array, record: np.void) -> object:
        items = tuple([item.read(pool, record) for item in self.items])
        return struct_of(self.cls, self.names, items)


class Part(NamedTuple):
    """Of one geometry's data. Those with equal `outline`s are read by the same code."""

    outline: object
    value: object  # a number, a Source, a group's class, or anything else as it is
    names: tuple[str, ...] = ()
    items: tuple[Part, ...] | None = None


def take_apart(value: object, depth: int = 0) -> Part:
    if depth > _MAX_NESTING:
        raise ValueError("a geometry's `data` is nested too deeply, or contains itself")
    if type(value) in (int, float):
        return Part("number", value)
    if isinstance(value, (bool, complex)):
        value = np.bool_(value) if isinstance(value, bool) else np.complex64(value)
    if isinstance(value, np.generic):
        return Part(value.dtype, value)
    if source := source_of(value):
        return Part((source.dtype, source.element, len(source.shape)), source)
    cls: type = type(value)
    if is_struct_class(cls) or cls is tuple:
        fields = {} if cls is tuple else field_annotations(cls)
        given = value if type(value) is tuple else [_field(value, *x) for x in fields.items()]
        items = tuple(take_apart(item, depth + 1) for item in given)
        return Part((cls, *(x.outline for x in items)), cls, tuple(fields), items)
    if value is None or isinstance(value, (str, enum.Enum, np.dtype)):
        return Part((cls, value), value)
    if callable(value) or isinstance(value, DeviceResource):
        return Part(id(value), value)
    raise TypeError(
        f"a geometry's `data` cannot have a {type(value).__name__}; use numbers, arrays, tuples "
        "and dataclasses"
    )


def _field(struct: object, name: str, annotation: object) -> object:
    """As a kernel's argument would be converted."""
    is_sized = annotation not in (int, float, complex, bool) and not isinstance(annotation, str)
    value = getattr(struct, name)
    return checked(value, annotation) if is_sized and scalar_type(annotation) else value


class Stored(NamedTuple):
    """The data of the geometries of one kind."""

    reader: Reader
    records: np.ndarray[tuple[int], np.dtype[np.void]]  # one for each


def store(parts: Sequence[Part], place: Callable[[Source], int]) -> Stored:
    """`place` gives an array room in the pool."""
    columns: list[np.ndarray[tuple[int], np.dtype[np.generic]]] = []
    reader = _reader_of(parts, place, functools.partial(_add_column, columns))
    # A record cannot be empty.
    fields = [(f"f{i}", x.dtype) for i, x in enumerate(columns)] or [("nothing", np.dtype("i4"))]
    records = np.zeros(len(parts), np.dtype(fields, align=True))
    for i, column in enumerate(columns):
        records[f"f{i}"] = column
    return Stored(reader, records)


def _add_column(columns: list[np.ndarray[tuple[int], np.dtype[np.generic]]], values: object) -> str:
    columns.append(np.asarray(values))
    return f"f{len(columns) - 1}"


def _reader_of(
    parts: Sequence[Part], place: Callable[[Source], int], add: Callable[[object], str]
) -> Reader:
    first, values = parts[0], [part.value for part in parts]
    if first.items is not None:
        columns = zip(*(part.items or () for part in parts), strict=True)
        return _Group(first.value, first.names, tuple(_reader_of(x, place, add) for x in columns))
    if first.outline == "number":
        is_int = all(isinstance(x, int) for x in values)
        return _Number(add(np.array(values, np.int64 if is_int else np.float32)), is_int)
    if isinstance(first.value, np.generic):
        return _Number(add(values))
    if sources := [x for x in values if isinstance(x, Source)]:
        start = _Number(add(np.array([place(x) for x in sources], np.uint32)), True)
        return _Array(start, tuple(_lengths(sources, add)), sources[0].element)
    return (_Resource if isinstance(first.value, DeviceResource) else _Constant)(first.value)


def _lengths(sources: Sequence[Source], add: Callable[[object], str]) -> Iterator[Reader]:
    """A short axis that all agree on is compiled in, so that it can be a small array's."""
    for lengths in zip(*(source.shape for source in sources), strict=True):
        is_fixed = len(set(lengths)) == 1 and lengths[0] <= MAX_EXTENT
        yield _Constant(lengths[0]) if is_fixed else _Number(add(np.array(lengths, np.int64)), True)
