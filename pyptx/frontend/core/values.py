"""What an expression evaluates to while a kernel is being compiled."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from pyptx.abi import types
from pyptx.abi.elements import Element, Struct, element_type
from pyptx.abi.types import ir_type, part_count
from pyptx.errors import CompileError
from pyptx.frontend.core.code import Code
from pyptx.ir import nodes as ir
from pyptx.ir.nodes import Value as IrValue
from pyptx.ir.tiles import TileType
from pyptx.ir.tiles import type_of as type_of_tile
from pyptx.ir.types import BOOL, F64, I64, Type
from pyptx.lang.threads import Dim3
from pyptx.lang.tile.values import Tile

stamp = itertools.count().__next__  # orders the making of objects, calls and branches


class Value:
    __slots__ = ()


@dataclass(slots=True, eq=False)
class Const(Value):
    """A Python object. If it is a number it is a literal, and adopts the type that it meets."""

    value: Any


@dataclass(slots=True, eq=False)
class Number(Value):
    ir: ir.Value
    weak: bool = False  # Python's `int` or `float`, rather than a sized type
    variable: bool = False  # a Python number that is assigned again: never narrower than f32
    single: IrValue | None = None  # a `float` argument, already rounded to f32 by the host

    @property
    def type(self) -> Type:
        return self.ir.type


@dataclass(slots=True, eq=False)
class Complex(Value):
    real: Number
    imag: Number


@dataclass(slots=True, eq=False)
class Whole(Value):
    """All the elements of a tile, as one value of the IR."""

    ir: ir.Value
    weak: bool = False  # as for a `Number`

    @property
    def type(self) -> TileType:
        return type_of_tile(self.ir)


@dataclass(slots=True, eq=False)
class Tuple(Value):
    items: tuple[Value, ...]
    cls: Any = tuple  # or a NamedTuple


class Contents(NamedTuple):
    items: tuple[Value, ...]
    lock: str | None = None  # why it must not be changed


@dataclass(slots=True, eq=False)
class Box(Value):
    """A mutable object: a struct, a list or a closure cell. The state holds any later contents."""

    cls: Any  # a dataclass, `list`, `Cell`, or None for a NumPy record
    names: tuple[str, ...]
    initial: Contents
    born: int = field(default_factory=stamp)


class Cell:
    pass


@dataclass(slots=True, eq=False)
class View(Value):
    """An array. Element `i` is at `base + (offset + sum(i * strides)) * unit`."""

    base: ir.Value
    offset: ir.Value
    shape: tuple[ir.Value, ...]
    strides: tuple[ir.Value, ...]
    element: Element
    unit: int
    align: int  # that every element has
    space: str  # "global", "shared", "local", "constant" or "generic"
    small: bool  # the offset of every element lies in [0, ops.SMALL_SPAN)
    contiguous: bool
    born: int = -1  # when the kernel made its memory, if it did


@dataclass(slots=True, eq=False)
class Member(Value):
    """An enum member that is chosen at run time, held as its position in the enum."""

    cls: Any
    index: ir.Value


@dataclass(slots=True, eq=False)
class Closure(Value):
    """A function, with the cells that it shares with the kernel code around it."""

    code: Code
    cells: dict[str, Box]
    defaults: dict[str, Value]
    annotations: dict[str, Any] = field(default_factory=dict)
    no_inline: bool = False


@dataclass(slots=True, eq=False)
class Compound(Value):
    """A helper object of Python's: a range, slice, zip, f-string, bound method and so on."""

    kind: str
    items: tuple[Value, ...]
    detail: Any = None


@dataclass(slots=True, eq=False)
class Iterator(Compound):
    """A `zip`, a generator or the like. Its first item is a box that says whether it is used up."""

    is_named: bool = False  # if not, nothing can reach it a second time


class Progress:
    """The class of an iterator's box."""


@dataclass(slots=True, eq=False)
class Conflict(Value):
    """A variable whose values on two paths do not unify. Only reading it is an error."""

    message: str
    hint: str | None


NONE = Const(None)
UNSET = Const(object())
LITERALS = (int, float, complex)


def wrap(value: Any) -> Value:
    """The compile-time value of a Python object."""
    if isinstance(value, np.generic) and (scalar := types.scalar_type(type(value))):
        number: Any = value.item()
        if part_count(scalar) == 2:
            return Complex(
                *(Number(ir.Constant(ir_type(scalar), x)) for x in (number.real, number.imag))
            )
        return Number(ir.Constant(ir_type(scalar), number))
    if isinstance(value, tuple):
        cls = type(value) if hasattr(value, "_fields") else tuple
        return Tuple(tuple(map(wrap, value)), cls)
    if isinstance(value, (range, slice)):
        return Compound(
            type(value).__name__, tuple(map(wrap, (value.start, value.stop, value.step)))
        )
    return Const(value)


def integer(value: ir.Value) -> Value:
    """A length or an index as the kernel sees it: a literal if it is known, else an `int`."""
    return Const(value.value) if isinstance(value, ir.Constant) else Number(value, weak=True)


def is_literal(value: Value) -> bool:
    return isinstance(value, Const) and isinstance(value.value, LITERALS)


def is_real(value: Value) -> bool:
    if isinstance(value, Const):
        return isinstance(value.value, (int, float))
    return isinstance(value, Number)


def is_numeric(value: Value) -> bool:
    return isinstance(value, (Number, Complex)) or is_literal(value)


def is_integer(value: Value) -> bool:
    """Whether `value` is an integer or a bool."""
    if isinstance(value, Const):
        return isinstance(value.value, int)
    return isinstance(value, Number) and not value.type.is_float


def is_bool(value: Value) -> bool:
    if isinstance(value, Const):
        return isinstance(value.value, bool)
    return isinstance(value, Number) and value.type is BOOL


def is_none(value: Value) -> bool:
    return isinstance(value, Const) and value.value is None


def is_coordinates(value: Value) -> bool:
    """Whether `value` is `px.thread_idx` or the like."""
    return isinstance(value, Const) and isinstance(value.value, Dim3)


def is_a(value: Value, kind: str) -> TypeGuard[Compound]:
    return isinstance(value, Compound) and value.kind == kind


def known_number(value: Value) -> Any:
    """The Python number that `value` is, or None if that is only known at run time."""
    if isinstance(value, Number):
        return value.ir.value if isinstance(value.ir, ir.Constant) else None
    if not (isinstance(value, Const) and isinstance(number := value.value, LITERALS)):
        return None
    if type(number) is bool or type(number) in LITERALS:
        return number
    # The operators of a subclass, such as an enum, must not take part in the compiler's own sums.
    if isinstance(number, int):
        return int.__int__(number)
    return float.__float__(number) if isinstance(number, float) else complex.__complex__(number)


def constant_int(value: Value, what: str) -> int:
    number = known_number(value)
    if isinstance(number, int):
        return int(number)
    if is_integer(value):
        raise CompileError(
            f"{what} must be known at compile time",
            "use a literal, a global, or a parameter annotated `px.Const`",
        )
    raise CompileError(f"{what} must be an integer, not {describe(value)}", "convert it with int()")


def constant_choice(value: Value, what: str, choices: tuple[Any, ...]) -> Any:
    if isinstance(value, Const) and isinstance(value.value, (str, bool)) and value.value in choices:
        return value.value
    hint = f"use one of {', '.join(map(repr, choices))}"
    raise CompileError(f"{what} cannot be {describe(value)}", hint)


def constant_element(value: Value) -> Element:
    if not isinstance(value, Const):
        raise CompileError(f"expected a type, not {describe(value)}", "use a type such as px.f32")
    return element_type(value.value)


def scalar_of(type: Type) -> types.ScalarType:
    return types.BY_NAME[type.name]


_COMPOUND_CLASSES = {"range": range, "slice": slice, "text": str, "keywords": dict, "tile": Tile}
_COMPOUND_CLASSES |= dict.fromkeys(
    ("small array", "view or small array", "part of a small array"), np.ndarray
)


def type_of(value: Value) -> Any:
    """What `type(value)` gives in a kernel, or None if there is no such class."""
    if isinstance(value, Number):
        if value.weak or value.type is BOOL:
            return {I64: int, F64: float, BOOL: bool}[value.type]
        return scalar_of(value.type)
    if isinstance(value, Complex):
        return complex if value.real.weak else types.c128 if value.real.type is F64 else types.c64
    if isinstance(value, Const):
        return type(value.value)
    if isinstance(value, Compound):
        return _COMPOUND_CLASSES.get(value.kind)
    return value.cls if isinstance(value, (Tuple, Box, Member)) else None


def element_name(element: Element) -> str:
    if isinstance(element, Struct):
        return element.cls.__name__ if element.cls else "records"
    return element.__name__


def describe(value: Value) -> str:
    """A phrase for error messages, with its article."""
    if isinstance(value, View):
        return f"a {len(value.shape)}-D array of {element_name(value.element)}"
    if isinstance(value, Const):
        thing = value.value
        if thing is None or isinstance(thing, (str, bool, types.ScalarType)):
            return repr(thing)
        if isinstance(thing, type) or (callable(thing) and hasattr(thing, "__name__")):
            return f"the {'class' if isinstance(thing, type) else 'function'} `{thing.__name__}`"
        if isinstance(thing, Dim3):
            return f"`{thing!r}` (which needs `.x`, `.y` or `.z`)"
    if is_a(value, "small array") or is_a(value, "tile"):
        return f"a {value.kind} of shape {value.detail.shape}"
    if is_a(value, "view or small array") or is_a(value, "part of a small array"):
        return describe(value.items[-1])
    if isinstance(value, Whole):
        return f"a tile of {value.type.element}, of shape {value.type.shape}"
    if is_a(value, "optional"):
        return f"{describe(value.items[1])} or None"
    if isinstance(value, Tuple) and value.cls is tuple:
        return f"a tuple of {len(value.items)}"
    if isinstance(value, Closure) or is_a(value, "method"):
        return "a function"
    cls = type_of(value)
    name = cls.__name__ if cls else value.kind if isinstance(value, Compound) else "record"
    spelt_out = name[0] == "f" and name[1:2].isdigit()
    return f"{'an' if name[0] in 'aeioAEIO' or spelt_out else 'a'} {name}"


def new_cell(value: Value = UNSET) -> Box:
    return Box(Cell, (), Contents((value,)))
