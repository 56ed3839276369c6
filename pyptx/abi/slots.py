"""The one table of how a kernel's arguments become its parameters.

Each argument takes a few slots, in order, and each slot is aligned to its own size. The hidden
slots follow the arguments. Bundles of format 1 depend on this layout.
"""

from __future__ import annotations

import enum
import math
import struct
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from pyptx.abi.signature import NumberArg
from pyptx.abi.types import ir_type, part_count
from pyptx.ir.types import BOOL, F32, F64, I32, I64, PTR, U8, U64, Type, round_up

MAX_BYTES = 4096  # of all parameters
MAX_ARGUMENT_BYTES = MAX_BYTES - 32  # the hidden slots need the rest


class Role(enum.Enum):
    NUMBER = enum.auto()
    SINGLE = enum.auto()  # the Python float before it, already rounded to f32
    ADDRESS = enum.auto()
    LENGTH = enum.auto()
    STRIDE = enum.auto()  # in steps of the array's `unit`
    HIDDEN = enum.auto()


class Slot(NamedTuple):
    role: Role
    type: Type
    suffix: str = ""  # after the argument's name, as in "a.shape[0]"


LOG = Slot(Role.HIDDEN, PTR, "<log>"), Slot(Role.HIDDEN, U64, "<kernel>")  # if it prints or fails
GRID = (Slot(Role.HIDDEN, PTR, "<grid>"),)  # then, in a cooperative launch, its barrier's words


@cache
def of_number(number: NumberArg) -> tuple[Slot, ...]:
    type = ir_type(number.type)
    slots: list[Slot] = []
    for suffix in (".real", ".imag") if part_count(number.type) == 2 else ("",):
        if number.weak and type is F64:
            slots += [Slot(Role.NUMBER, F64, suffix), Slot(Role.SINGLE, F32, suffix)]
        elif number.weak and number.small:
            slots.append(Slot(Role.NUMBER, I32))
        else:
            slots.append(Slot(Role.NUMBER, U8 if type is BOOL else type, suffix))
    return tuple(slots)


@cache
def of_array(ndim: int, small: bool) -> tuple[Slot, ...]:
    integer = I32 if small else I64
    return (
        Slot(Role.ADDRESS, PTR),
        *(Slot(Role.LENGTH, integer, f".shape[{axis}]") for axis in range(ndim)),
        *(Slot(Role.STRIDE, integer, f".strides[{axis}]") for axis in range(ndim)),
    )


def offsets(types: Iterable[Type], start: int = 0) -> tuple[list[int], int]:
    """Where each of a run of slots begins, and where the run ends."""
    found, end = [], start
    for type in types:
        found.append(round_up(end, type.size))
        end = found[-1] + type.size
    return found, end


_STRUCT_CODES = {PTR: "Q", U64: "Q", I64: "q", I32: "i", U8: "B", F64: "d", F32: "f"}


def _format(slots: Sequence[Slot]) -> struct.Struct:
    return struct.Struct("".join(_STRUCT_CODES[slot.type] for slot in slots))


@cache
def array_format(ndim: int, small: bool) -> struct.Struct:
    """For the address, each length and each stride."""
    return _format(of_array(ndim, small))


@cache
def _python_number_format(number: NumberArg) -> struct.Struct:
    return _format(of_number(number))


LOG_FORMAT, _GRID_FORMAT = _format(LOG), _format(GRID)
_F32_OVERFLOW = 2.0**128 - 2.0**103  # from here on, rounding gives infinity


def _with_single(value: float) -> tuple[float, float]:
    return value, math.copysign(math.inf, value) if abs(value) >= _F32_OVERFLOW else value


class Parameters(bytearray):
    """The bytes of one launch. Each method appends slots, and returns where they begin."""

    def add(self, data: bytes, first: Type = PTR) -> int:
        self += bytes(-len(self) % first.size) + data
        return len(self) - len(data)

    def add_number(self, number: NumberArg, value: Any) -> int:
        """`value` is a Python number if the argument is weak, and else one of its NumPy type."""
        first = of_number(number)[0].type
        if not number.weak:
            return self.add(value.tobytes(), first)
        fields: tuple[Any, ...] = (value,)
        if first is F64:
            fields = _with_single(value.real)
        if part_count(number.type) == 2:
            fields += _with_single(value.imag)
        return self.add(_python_number_format(number).pack(*fields), first)

    def add_log(self, address: int, kernel_number: int) -> int:
        return self.add(LOG_FORMAT.pack(address, kernel_number))

    def add_grid(self, address: int) -> int:
        return self.add(_GRID_FORMAT.pack(address))
