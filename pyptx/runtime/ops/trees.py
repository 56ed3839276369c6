"""Takes arguments and results apart into their arrays and numbers, and puts them together again."""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from pyptx.errors import Error
from pyptx.runtime.memory.buffers import Buffer, is_array

_MAX_DEPTH = 32
_MAX_NUMBERS = 256  # a list with more is data for px.asarray, and one constant
_SYMBOLIC_NUMBERS = {"SymInt": int, "SymFloat": float}  # PyTorch's


class Kind(enum.Enum):
    ARRAY = enum.auto()
    NUMBER = enum.auto()
    CONSTANT = enum.auto()
    SEQUENCE = enum.auto()
    DICTIONARY = enum.auto()
    DATACLASS = enum.auto()


class Fixed:
    """A constant, as a key. Wrapping a value in one keeps it from being taken apart."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        is_plain = type(value) in (str, bytes, MethodType)
        self._key = (type(value), value) if is_plain else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fixed, (self.value,)


class Structure(NamedTuple):
    """All of a value but its leaves, which are its arrays and its numbers."""

    kind: Kind
    detail: Any = None  # the class; or for a constant, a `Fixed`
    names: tuple[Any, ...] = ()
    items: tuple[Structure, ...] = ()


_ARRAY = Structure(Kind.ARRAY)


def flatten(value: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(value, leaves, 0)


def _flatten(value: Any, leaves: list[Any], depth: int) -> Structure:
    if number_type := _number_type(value):
        leaves.append(value)
        return Structure(Kind.NUMBER, number_type)
    if parts := _parts(value):
        if depth > _MAX_DEPTH:
            raise Error(
                "an op's values are nested too deeply, or contain themselves", "flatten them"
            )
        kind, cls, names, items = parts
        return Structure(kind, cls, names, tuple([_flatten(x, leaves, depth + 1) for x in items]))
    if is_any_array(value):
        leaves.append(value)
        return _ARRAY
    return Structure(Kind.CONSTANT, value if type(value) is Fixed else Fixed(value))


def flat_structure(inputs: Iterable[Any]) -> Structure:
    """Of a call with positional arguments, which are arrays where `inputs` has Buffers."""
    items = [_ARRAY if type(x) is Buffer else flatten(x)[1] for x in inputs]
    args = Structure(Kind.SEQUENCE, tuple, (), tuple(items))
    return Structure(Kind.SEQUENCE, tuple, (), (args, flatten({})[1]))


def is_any_array(value: object) -> bool:
    """JAX's tracers count, which have no memory yet."""
    if isinstance(value, type):
        return False
    return is_array(value) or isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def _number_type(value: object) -> type | None:
    cls = value.__class__  # a symbol gives that of its value
    if cls in (int, float, complex) or (issubclass(cls, np.generic) and cls.__name__ in _NUMPY):
        return cls
    return _SYMBOLIC_NUMBERS.get(cls.__name__)


_NUMPY = {np.dtype(code).type.__name__ for code in "bhilqBHILQefdFD"} | {"bfloat16"}


def _parts(value: Any) -> tuple[Kind, type, tuple[Any, ...], Iterable[Any]] | None:
    cls = type(value)
    if cls is tuple or (cls is list and not _is_data(value)):
        return Kind.SEQUENCE, cls, (), value
    if cls is dict and all(type(key) in (str, int) for key in value):
        return Kind.DICTIONARY, cls, tuple(value), value.values()
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        return Kind.SEQUENCE, cls, (), value
    if dataclasses.is_dataclass(cls):
        fields = [field.name for field in dataclasses.fields(cls) if hasattr(value, field.name)]
        names = tuple(dict.fromkeys([*fields, *getattr(value, "__dict__", ())]))
        return Kind.DATACLASS, cls, names, [getattr(value, name) for name in names]
    return None


def _is_data(items: Any) -> bool:
    count, depth = 1, 0
    while type(items) is list and items and depth < _MAX_DEPTH:
        count, items, depth = count * len(items), items[0], depth + 1
    return count > _MAX_NUMBERS and not (items is None or is_any_array(items) or _has_arrays(items))


def _has_arrays(value: object) -> bool:
    return any(map(is_any_array, flatten(value)[0]))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind, detail, names, inner = structure
    if kind is Kind.ARRAY or kind is Kind.NUMBER:
        return next(leaves)
    if kind is Kind.CONSTANT:
        return detail.value
    return assemble(kind, detail, names, [_build(x, leaves) for x in inner])


def assemble(kind: Kind, cls: Any, names: tuple[Any, ...], items: list[Any]) -> Any:
    if kind is Kind.DICTIONARY:
        return dict(zip(names, items, strict=True))
    if kind is Kind.DATACLASS:
        made = object.__new__(cls)  # its `__post_init__` has already run
        for name, item in zip(names, items, strict=True):
            object.__setattr__(made, name, item)
        return made
    if cls is list:
        return items
    return cls._make(items) if hasattr(cls, "_make") else tuple(items)


def children(value: Any) -> list[Any] | None:
    """None unless it is a container that is taken apart."""
    parts = _parts(value)
    return list(parts[3]) if parts else None


def with_children(value: Any, items: list[Any]) -> Any:
    parts = _parts(value)
    assert parts is not None
    return assemble(*parts[:3], items)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With each leaf changed. A container in which nothing changes stays the same object."""
    if (items := children(value)) is None:
        return change(value)
    changed = [mapped(item, change) for item in items]
    is_same = all(a is b for a, b in zip(items, changed, strict=True))
    return value if is_same else with_children(value, changed)


def constants_in(structure: Structure) -> Iterator[Any]:
    """With the classes of its containers."""
    if structure.kind is Kind.CONSTANT:
        yield structure.detail.value
    elif structure.kind is not Kind.NUMBER and structure.detail not in (None, tuple, list, dict):
        yield structure.detail
    for item in structure.items:
        yield from constants_in(item)
