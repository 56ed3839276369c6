"""Writes a plan, while Python code goes through one example call.

That code works on `Held` objects and on symbols. Each has a register, and the value that it has in
the example. So an `if` on a symbol becomes a check in the plan, and arithmetic an instruction.
"""

from __future__ import annotations

import ctypes
import operator
import struct
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from pyptx.capture.dependencies import ATTRIBUTE_GUARD, ITEM_GUARD, Guard
from pyptx.capture.reads import MISSING
from pyptx.ir.types import I64
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.format import Header, Operation
from pyptx.runtime.symbolic.symbols import Function, Symbol, are_identical, example, is_symbol

WORD = 8
# Where CPython keeps things, in bytes from an object's address.
_TYPE, _SIZE, _TUPLE_ITEMS = object.__basicsize__ - WORD, object.__basicsize__, tuple.__basicsize__
NUMBER_CONTENTS, BYTES_CONTENTS = object.__basicsize__, bytes.__basicsize__ - 1
_EQUAL = 2  # CPython's Py_EQ

_ARITHMETIC: dict[Function, Operation] = {
    operator.add: Operation.add,
    operator.sub: Operation.subtract,
    operator.mul: Operation.multiply,
    operator.floordiv: Operation.divide,
    operator.mod: Operation.remainder,
    min: Operation.minimum,
    max: Operation.maximum,
    operator.and_: Operation.bit_and,
    operator.or_: Operation.bit_or,
    operator.xor: Operation.bit_xor,
    operator.lshift: Operation.shift_left,
    operator.rshift: Operation.shift_right,
    int.bit_length: Operation.count_bits,
    operator.lt: Operation.less,
    operator.eq: Operation.equal,
}
_OPPOSITES: dict[Function, Function] = {operator.ge: operator.lt, operator.ne: operator.eq}
_MIRRORED: dict[Function, Function] = {operator.gt: operator.lt, operator.le: operator.ge}


class Unplannable(Exception):  # noqa: N818 (it is no error)
    """This call is one that only Python can make."""


class Held(NamedTuple):
    """A register with a Python object, or with a word that is no number to compute with."""

    place: int
    value: Any


class Plan(NamedTuple):
    address: bytes  # of its header
    outline: object  # equal for plans that do the same
    kept: object  # its memory, and all whose addresses are in that


@cache
def python_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _is_word(value: object) -> bool:
    return type(value) in (int, bool)


class Assembler:
    """The registers of symbols have integers and truth values as words, and the rest as objects."""

    def __init__(self, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        self.is_open = True
        self._frame = [0] * (format.SETTINGS + 1)
        self._code: list[int] = []
        self._kept: list[object] = []
        self._constants: dict[int, int] = {}
        self._results: dict[tuple[int, ...], int] = {}
        self._most_operands = self._instructions = 0
        self._count = len(args)
        self._require_keywords(tuple(keywords))
        values = Held(format.ARGUMENTS, None)
        found = self.load_words(values, 0, (*args, *keywords.values()))
        self.args = tuple(found[: len(args)])
        self.keywords = dict(zip(keywords, found[len(args) :], strict=True))

    def _require_keywords(self, names: tuple[str, ...]) -> None:
        given = Held(format.KEYWORDS, names)
        if names:
            self.emit(Operation.require_between, given, 1, I64.max)
            self.require_equal(given)
        else:
            self.emit(Operation.require, given, 0)

    # Registers and instructions

    def register(self, operand: Held | int) -> int:
        if isinstance(operand, Held) or is_symbol(operand):
            return int(operand.place)  # type: ignore[union-attr]
        value = int(example(operand))
        if not I64.min <= value <= I64.max:
            raise Unplannable
        if value not in self._constants:
            self._constants[value] = len(self._frame)
            self._frame.append(value)
        return self._constants[value]

    def reserve(self, contents: bytes, align: int = WORD) -> int:
        """Room in the frame. Returns its offset in bytes."""
        self._frame += [0] * (-len(self._frame) % (align // WORD))
        offset, padded = WORD * len(self._frame), contents + bytes(-len(contents) % WORD)
        self._frame += struct.unpack(f"{len(padded) // WORD}q", padded)
        return offset

    def emit(
        self, operation: Operation, *operands: Held | int, results: int = 1, again: bool = False
    ) -> int:
        """Returns the register of its first result. It is emitted only once, unless `again`."""
        places = [self.register(x) for x in operands]
        places += [self.register(0)] * (format.LEAST_OPERANDS - len(places))
        key = (operation, *places)
        if again or key not in self._results:
            self._results[key] = self.reserve(bytes(WORD * results)) // WORD
            self._code += [operation, self._results[key], len(places), *places]
            self._most_operands = max(self._most_operands, len(places))
            self._instructions += 1
        return self._results[key]

    def finish(self, result: object) -> Plan:
        self.emit(Operation.finish, self.object(result))
        self.is_open = False
        header = {"count": self._count, "is_busy": 0, "latest": 0}
        header["arguments"] = self.reserve(bytes(WORD * self._most_operands)) // WORD
        header["owned"] = self.reserve(bytes(WORD * self._instructions)) // WORD
        header["frame_words"] = len(self._frame)
        words = [*self._frame, *self._code]
        memory = ctypes.create_string_buffer(WORD * (len(words) + len(Header)) + format.FRAME_ALIGN)
        start = ctypes.addressof(memory)
        header["frame"] = start + -start % format.FRAME_ALIGN
        header["code"] = header["frame"] + WORD * len(self._frame)
        data = struct.pack(
            f"{len(words) + len(Header)}q", *words, *(header[x.name] for x in Header)
        )
        ctypes.memmove(header["frame"], data, len(data))
        address = struct.pack("q", header["frame"] + WORD * len(words))
        return Plan(address, (self._count, self._code, self._constants), (memory, self._kept))

    def keep(self, thing: object) -> None:
        self._kept.append(thing)

    # Words

    def load(self, address: Held | int, offset: int, value: Any = None) -> Held:
        return self.load_words(address, offset, [value])[0]

    def load_words(self, address: Held | int, offset: int, values: Sequence[Any]) -> list[Held]:
        if not values:
            return []
        first = self.emit(Operation.load, address, offset, len(values), results=len(values))
        return [Held(first + i, x) for i, x in enumerate(values)]

    def load_numbers(self, address: Held | int, offset: int, values: Sequence[int]) -> list[Any]:
        return [Symbol(self, *x) for x in self.load_words(address, offset, values)]

    def load_number(self, address: Held | int, offset: int, value: int) -> Any:
        return self.load_numbers(address, offset, [value])[0]

    def locate(self, offset: int) -> Held:
        return Held(self.emit(Operation.locate, offset), None)

    def call_c(self, operation: Operation, function: str | int, *args: Held | int) -> Held:
        address = python_function(function) if isinstance(function, str) else function
        count = format.FEW_C_ARGUMENTS
        if len(args) > count:
            count = format.MAX_C_ARGUMENTS
        padding = [0] * (count - len(args))
        again = operation is Operation.call_c_waiting
        return Held(self.emit(operation, address, *args, *padding, again=again), None)

    # Python objects

    def object(self, thing: Any) -> Held:
        """A register with `thing`. In a tuple, symbols and held objects stand for their values."""
        if isinstance(thing, Held):
            return thing
        if is_symbol(thing) and type(thing.value) is int:
            made = self.call_c(Operation.call_c_object, "PyLong_FromLongLong", thing)
            return Held(made.place, thing.value)
        if is_symbol(thing):
            return Held(thing.place, thing.value)
        if type(thing) is tuple and any(map(_varies, thing)):
            items = [self.object(x) for x in thing]
            place = self.emit(Operation.make_tuple, len(items), *items)
            return Held(place, tuple(x.value for x in items))
        self.keep(value := example(thing))
        return Held(self.register(id(value)), value)

    def call(self, function: Any, *args: Any, gives: Any = None, again: bool = False) -> Held:
        """A call that the plan makes, and that this example does not."""
        operands = [self.object(x) for x in args]
        place = self.emit(Operation.call, self.object(function), len(args), *operands, again=again)
        return Held(place, gives)

    def ask(self, function: Function, *args: Any) -> Held:
        """A call without effects, which is also made for the example."""
        values = [self.object(x).value for x in args]
        return self.call(function, *args, gives=function(*values))

    def setting(self, index: int, value: Any) -> Held:
        return self.load(Held(format.SETTINGS, None), _TUPLE_ITEMS + WORD * index, value)

    def attribute(self, thing: Held, name: str) -> Held:
        key = self.object(sys.intern(name))
        found = self.call_c(Operation.call_c_object, "PyObject_GetAttr", thing, key)
        return Held(found.place, getattr(thing.value, name))

    def items(self, thing: Held) -> list[Held]:
        """Of a tuple or a list, which must have the example's type and length."""
        self.require_type(thing)
        if isinstance(thing.value, list):
            thing = self.ask(tuple, thing)  # another thread may change the list
        self.emit(Operation.require_at, thing, _SIZE, tuple.__len__(thing.value))
        return self.load_words(thing, _TUPLE_ITEMS, [*tuple.__iter__(thing.value)])

    def number(self, thing: Held) -> Any:
        self.require_type(thing)
        if type(thing.value) is bool:
            return Symbol(self, self.emit(Operation.equal, thing, id(True)), thing.value)
        if type(thing.value) is int:
            return self.integer(thing)
        return Symbol(self, thing.place, thing.value)

    def integer(self, thing: Held) -> Any:
        """Of an object that is known to be Python's or NumPy's integer."""
        self.register(value := int(thing.value))  # which refuses one that is too large
        return Symbol(self, self.emit(Operation.unbox, thing), value)

    # Checks: each holds a register to what it has in the example

    def require_type(self, thing: Held) -> None:
        self.emit(Operation.require_at, thing, _TYPE, self.object(type(thing.value)))

    def require_same(self, thing: Held) -> None:
        self.emit(Operation.require, thing, self.object(thing.value))

    def require_equal(self, thing: Held) -> None:
        self.require_type(thing)
        operands = thing, self.object(thing.value), _EQUAL
        answer = self.call_c(Operation.call_c_int, "PyObject_RichCompareBool", *operands)
        self.emit(Operation.require, answer, 1)

    def require_constant(self, thing: Held) -> None:
        """The same object; or for numbers, text and tuples, one that cannot be told from it."""
        if type(thing.value) is tuple:
            for item in self.items(thing):
                self.require_constant(item)
        elif type(thing.value) in (int, float, complex) or isinstance(thing.value, np.number):
            self.pin(self.number(thing))
        elif type(thing.value) in (str, bytes, MethodType):
            self.require_equal(thing)
        else:
            self.require_same(thing)

    def require_answer(self, function: Function, *args: Any) -> Any:
        """For a function that gives one of a few objects, such as True or False."""
        self.require_same(answer := self.ask(function, *args))
        return answer.value

    def require_guards(self, guards: Iterable[Guard]) -> None:
        for guard in guards:
            subject, key = self.object(guard.subject), self.object(guard.key)
            if guard.kind == ITEM_GUARD:
                found = self.call_c(Operation.call_c, "PyDict_GetItem", subject, key)
                expected = 0 if guard.expected is MISSING else self.object(guard.expected)
            elif guard.kind == ATTRIBUTE_GUARD and guard.expected is not MISSING:
                found = self.call_c(Operation.call_c_object, "PyObject_GetAttr", subject, key)
                expected = self.object(guard.expected)
            elif guard.kind == ATTRIBUTE_GUARD:
                found = self.call_c(Operation.call_c_int, "PyObject_HasAttr", subject, key)
                expected = 0
            else:
                found, expected = self.call(subject), self.object(True)
            self.emit(Operation.require, found, expected)

    # What symbols need

    def compute(self, function: Function, operands: Sequence[Any], value: Any) -> int:
        if all(_is_word(x) and I64.min <= x <= I64.max for x in map(example, (*operands, value))):
            if (place := self._compute_words(function, operands)) is not None:
                return place
        result = self.call(function, *operands, gives=value)
        return int(self.number(result).place)

    def _compute_words(self, function: Function, operands: Sequence[Any]) -> int | None:
        if function in _MIRRORED:
            function, operands = _MIRRORED[function], operands[::-1]
        if function in _OPPOSITES:
            opposite = self.emit(_ARITHMETIC[_OPPOSITES[function]], *operands)
            return self.emit(Operation.equal, Held(opposite, None), 0)
        if function is operator.neg:
            return self.emit(Operation.subtract, 0, *operands)
        return self.emit(_ARITHMETIC[function], *operands) if function in _ARITHMETIC else None

    def pin(self, symbol: Symbol) -> None:
        held = Held(symbol.place, symbol.value)
        if _is_word(symbol.value):
            self.emit(Operation.require, held, symbol.value)
        elif isinstance(symbol.value, (float, np.integer)) and symbol.value == symbol.value != 0:
            self.require_equal(held)
        else:
            self.require_answer(are_identical, held, symbol.value)


def _varies(thing: object) -> bool:
    if type(thing) is tuple:
        return any(map(_varies, thing))
    return isinstance(thing, Held) or is_symbol(thing)
