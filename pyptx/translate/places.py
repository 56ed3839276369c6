"""Pointers and lvalues. A pointer is an array and an offset, since C's may step backwards."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from pyptx.translate import values
from pyptx.translate.ctype import INT, LONG, CType, qualified
from pyptx.translate.structs import Field, has_pointers
from pyptx.translate.values import Value, arithmetic, exact, literal

ZERO, ONE = literal(0, LONG), literal(1, LONG)


Path = tuple[Field | Value, ...]  # the fields, and the items of fields, that lead into a struct


@dataclass(frozen=True)
class Pointer:
    base: str  # "None" for a null pointer
    offset: Value
    target: CType
    is_shifted: bool = False  # `base` may start at an address that suits no wider type
    is_steady: bool = True  # no name in `base` is ever bound again
    is_window: bool = False  # `base` is all the dynamic shared memory that holds whole items

    def moved(self, symbol: str, step: Value) -> Pointer:
        return replace(self, offset=add(symbol, self.offset, as_index(step)))


@dataclass(frozen=True)
class Element:
    """A place in memory: `base[indices]`, and then fields and items of fields."""

    base: str
    indices: tuple[Value, ...]
    type: CType
    path: Path = ()
    is_shifted: bool = False
    is_steady: bool = True
    is_window: bool = False

    @property
    def index(self) -> str:
        return ", ".join(x.text for x in self.indices)

    @property
    def text(self) -> str:
        return f"{self.base}[{self.index}]" + path_text(self.path)

    @property
    def has_effects(self) -> bool:
        return any(getattr(x, "has_effects", False) for x in (*self.indices, *self.path))


@dataclass
class Variable:
    """One that is a Python variable too. `value` is what reading it gives."""

    value: Value | Pointer
    is_changed: bool = False


@dataclass(frozen=True)
class Part:
    """A variable, or a field of one."""

    variable: Variable
    type: CType
    path: Path = ()

    @property
    def is_beside_pointers(self) -> bool:
        whole = self.variable.value
        return isinstance(whole, Pointer) or has_pointers(whole.type)


Place = Element | Part


def path_text(path: Path) -> str:
    return "".join(f".{x.name}" if isinstance(x, Field) else f"[{x.text}]" for x in path)


def as_index(value: Value) -> Value:
    """If unsigned arithmetic on signed numbers had wrapped, the index would be out of bounds."""
    is_wide_unsigned = value.type.bits >= INT.bits and not value.type.is_signed
    is_mild = is_wide_unsigned and value.held in ("int", "i64")
    value = value if is_mild else exact(value)
    if value.held in ("u64", "bool"):
        value = values.held_as(value, LONG)
    bounds = max(value.bounds[0], LONG.bounds[0]), min(value.bounds[1], LONG.bounds[1])
    return replace(value, type=LONG, bounds=bounds)


def add(symbol: str, a: Value, b: Value) -> Value:
    if a.number is not None and b.number is not None:
        return literal(a.number + b.number if symbol == "+" else a.number - b.number, LONG)
    if b.number == 0 or (a.number == 0 and symbol == "+"):
        return a if b.number == 0 else b
    if b.number is not None and b.number < 0:
        symbol = "-" if symbol == "+" else "+"
        b = literal(-b.number, LONG)
    if symbol == "+" and b.held != "u32" and re.fullmatch(r"-\w+", b.text):
        symbol = "-"
        b = replace(b, text=b.text[1:], bounds=(-b.bounds[1], -b.bounds[0]))
    result = arithmetic(symbol, a, b)
    if symbol == "+" and b.level == result.level and b.held == a.held == "int":
        return replace(result, text=f"{a.at(result.level)} + {b.text}")
    return result


def scaled(offset: Value, factor: Value) -> Value:
    if offset.number == 0 or factor.number == 1:
        return offset
    if factor.number == 0 and not offset.has_effects:
        return ZERO
    if offset.number is not None and factor.number is not None:
        return literal(offset.number * factor.number, LONG)
    return arithmetic("*", offset, factor)


def dereference(pointer: Pointer) -> Element:
    flags = pointer.is_shifted, pointer.is_steady, pointer.is_window
    return Element(pointer.base, (pointer.offset,), pointer.target, (), *flags)


def flattened(place: Element, type: CType) -> Pointer:
    """A pointer to `base[indices]`, which has that type."""
    base = place.base
    offset, *others = place.indices
    for axis, index in enumerate(others, 1):
        offset = add("+", scaled(offset, length(base, axis)), index)
    if others:
        rest = (length(base, len(place.indices) + i).text for i in range(len(type.shape)))
        base += f".reshape({', '.join(['-1', *rest])})"
    return Pointer(base, offset, type, place.is_shifted, place.is_steady, place.is_window)


def length(base: str, axis: int) -> Value:
    """It is read from the array, as it may depend on a template's parameter."""
    return Value(f"{base}.shape[{axis}]", LONG, "signed", bounds=(0, 1 << 31))


def member(whole: Place, field: Field) -> Place:
    flags = {"is_const": whole.type.is_const, "is_volatile": whole.type.is_volatile}
    return replace(whole, path=(*whole.path, field), type=qualified(field.type, flags))


def item(array: Place, index: Value) -> Place:
    index = as_index(index)
    type = array.type.target
    if isinstance(array, Element) and not array.path:
        return replace(array, indices=(*array.indices, index), type=type)
    return replace(array, path=(*array.path, index), type=type)


def index_of(element: Element) -> str:
    return f"({element.index})" if len(element.indices) > 1 else element.index
