"""Symbols: numbers that note down all that is computed from them.

A symbol has an example value, and Python code that gets one behaves as it would for that value.
Arithmetic gives new symbols. Whatever needs the value itself, such as an `if`, a `range` or a
dictionary's key, *pins* it: from then on, the notes hold only for inputs that give the same value.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

Function = Callable[..., Any]
NUMBER_TYPES = (int, float, complex, np.generic)


class Notes(Protocol):
    """Where symbols are written down. Once it is closed, they are just their values."""

    is_open: bool

    def compute(self, function: Function, operands: Sequence[Any], value: Any) -> int:
        """Note a call on symbols and plain numbers, which gave `value`. Returns its place."""

    def pin(self, symbol: Symbol) -> None: ...


class Symbol:
    __slots__ = ("notes", "place", "value")
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to ours

    def __init__(self, notes: Notes, place: int, value: Any) -> None:
        self.notes = notes
        self.place = place
        self.value = value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(n, int)` is true."""
        return type(self.value)

    def __bool__(self) -> bool:
        return bool(apply(operator.ne, self, 0))

    def __index__(self) -> int:
        return operator.index(pinned(self))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> Any:
        return apply(int.bit_length, self)

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # a search for an attribute that it lacks pins nothing
        return getattr(pinned(self), name)


def is_symbol(thing: object) -> bool:
    return type(thing) is Symbol and thing.notes.is_open


def example(number: Any) -> Any:
    """The value this time, on which nothing may come to depend."""
    return number.value if type(number) is Symbol else number


def pinned(number: Any) -> Any:
    if is_symbol(number):
        number.notes.pin(number)
    return example(number)


def are_identical(a: Any, b: Any) -> bool:
    """Unlike `==`, it tells 0.0 from -0.0, and finds a NaN equal to itself."""
    if type(a) is not type(b):
        return False
    if isinstance(a, np.generic):
        return a.tobytes() == b.tobytes()  # type: ignore[no-any-return]
    if isinstance(a, (float, complex)):
        return struct.pack("2d", a.real, a.imag) == struct.pack("2d", b.real, b.imag)
    return bool(a == b)


def apply(function: Function, *operands: Any) -> Any:
    """`function(*operands)`, for a function that only computes.

    Truth values are pinned at once, so that they are Python's own True and False.
    """
    symbols = [x for x in operands if is_symbol(x)]
    if not symbols:
        return function(*map(example, operands))
    try:
        value = function(*map(example, operands))
    except Exception:
        return function(*map(pinned, operands))  # the caller may catch it, and go another way
    if not all(isinstance(x, NUMBER_TYPES) for x in (*operands, value)):
        return function(*map(pinned, operands))
    notes = symbols[0].notes
    result = Symbol(notes, notes.compute(function, operands, value), value)
    return pinned(result) if isinstance(value, (bool, np.bool_)) else result


def minimum(a: Any, b: Any) -> Any:
    """Python's `min` would compare them, and so pin which is less."""
    return apply(min, a, b)


def maximum(a: Any, b: Any) -> Any:
    return apply(max, a, b)


def _changes_nothing(function: Function, symbol: Symbol, other: object) -> bool:
    if type(other) is not int or type(symbol.value) is not int:
        return False
    return (function, other) in ((operator.add, 0), (operator.mul, 1))


def _operator(function: Function, is_reflected: bool = False) -> Function:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, (*NUMBER_TYPES, np.ndarray)):
            return NotImplemented
        if _changes_nothing(function, self, other):
            return self
        return apply(function, other, self) if is_reflected else apply(function, self, other)

    return method


def _symbolic(function: Function) -> Function:
    return lambda self, *rest: apply(function, self, *rest)


def _pinning(function: Function) -> Function:
    return lambda self, *rest: function(pinned(self), *rest)


def _add_methods() -> None:
    for name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
        function = getattr(operator, f"__{name}__")
        setattr(Symbol, f"__{name}__", _operator(function))
        setattr(Symbol, f"__r{name}__", _operator(function, is_reflected=True))
    for name in "lt le gt ge eq ne".split():
        setattr(Symbol, f"__{name}__", _operator(getattr(operator, name)))
    unary = operator.neg, operator.pos, operator.invert, abs, round
    for function in (*unary, math.floor, math.ceil, math.trunc):
        setattr(Symbol, f"__{function.__name__}__", _symbolic(function))
    for function in (int, float, complex, hash, str, repr, format):
        setattr(Symbol, f"__{function.__name__}__", _pinning(function))


_add_methods()
