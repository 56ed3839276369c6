"""What a loop keeps of its turns: an array in the thread's local memory for each value."""

from __future__ import annotations

import math

from pyptx.ir import ops
from pyptx.ir.builder import Builder
from pyptx.ir.gradients import marks
from pyptx.ir.gradients.pruning import Needs
from pyptx.ir.nodes import Buffer, Op, Value
from pyptx.ir.types import BOOL, I64, PTR, U8, Type

_TOO_LONG = (
    "the gradient of this loop keeps values of at most {} turns, and it has more; "
    "raise that with @px.kernel(max_turns=...)"
)


class OpenEnded(Buffer):
    """Of a loop whose number of turns is not known. With a lower limit, it is smaller."""


def _stored(type: Type) -> Type:
    return U8 if type is BOOL else type


class Tape:
    def __init__(self, needs: Needs, capacity: int, most_turns: float) -> None:
        self._needs, self._capacity, self._is_enough = needs, capacity, most_turns <= capacity
        self._kind = OpenEnded if most_turns == math.inf else Buffer
        self._arrays: dict[Value, Buffer] = {}
        # If the loop runs several times before the way back, each run goes on where the last ended.
        self._end = Buffer(I64.size, I64.size)
        self.start = Value(I64)  # stands for where a run began

    def require_room(self, b: Builder, slot: Value) -> None:
        if not self._is_enough:
            fits = b.apply(ops.LT, slot, self._capacity)
            check = b.emit(marks.REQUIRE, [fits], text=_TOO_LONG.format(self._capacity))
            self._needs.only_for(check, self)

    def keep(self, b: Builder, slot: Value, name: Value, value: Value) -> None:
        type = _stored(name.type)
        array = self._arrays[name] = self._kind(self._capacity * type.size, type.size)
        self._needs.add(array, self)
        self._store(b, array, slot, b.convert(value, type))

    def is_among(self, buffers: set[Buffer]) -> bool:
        return not buffers.isdisjoint(self._arrays.values())

    def shrink(self, capacity: int) -> None:
        for array in self._arrays.values():
            array.size = capacity * array.align

    def recall(self, b: Builder, slot: Value, name: Value) -> Value:
        return b.convert(self._load(b, self._arrays[name], slot, _stored(name.type)), name.type)

    def end(self, b: Builder) -> Value:
        return self._load(b, self._end, 0, I64)

    def set_end(self, b: Builder, slot: Value) -> None:
        self._store(b, self._end, 0, slot)

    def _store(self, b: Builder, array: Buffer, slot: Value | int, value: Value) -> None:
        store = b.emit(ops.STORE, [_at(b, array, slot, value.type), value], align=value.type.size)
        self._needs.only_for(store, array)

    def _load(self, b: Builder, array: Buffer, slot: Value | int, type: Type) -> Value:
        load: Op = b.emit(ops.LOAD, [_at(b, array, slot, type)], [type], align=type.size)
        self._needs.add(load, array)
        return load.result


def _at(b: Builder, array: Buffer, slot: Value | int, type: Type) -> Value:
    return b.offset(b.value(ops.LOCAL, [], PTR, buffer=array), slot, type.size, small=True)
