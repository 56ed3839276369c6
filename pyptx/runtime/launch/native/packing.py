"""Makes a plan check one launch's arguments against its kernel, and write its parameters."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from pyptx.abi import slots, types
from pyptx.abi.signature import SMALL, ArrayArg, ConstArg, GroupArg, NumberArg
from pyptx.abi.types import ir_type
from pyptx.ir.types import I64
from pyptx.runtime.jit.reflection import overlaps_of
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.arrays import Arrays
from pyptx.runtime.launch.native.assembler import NUMBER_CONTENTS, Assembler, Held, Unplannable
from pyptx.runtime.launch.native.format import Operation
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.symbolic.symbols import Symbol, apply, is_symbol, pinned


class Packer:
    """The parameters start out as the example's, so only what can vary is written."""

    def __init__(self, assembler: Assembler, arrays: Arrays, request: Request, start: int) -> None:
        assert request.recipe is not None
        self._plan, self._arrays, self._start = assembler, arrays, start
        self._leaves = iter(request.recipe.leaves)
        self._operands = request.arrays
        self._extents: list[Held] = []
        self.buffers: list[Buffer] = []

    def pack(self, source: Any) -> None:
        _, argument, offset = next(self._leaves)
        if isinstance(argument, ConstArg):
            if isinstance(source, Held):
                self._plan.require_constant(source)
            pinned(source)
        elif isinstance(argument, GroupArg):
            for item in self._items(source, argument):
                self.pack(item)
        elif isinstance(argument, ArrayArg):
            self._pack_array(source, argument, self._start + offset)
        elif is_symbol(number := self._plan.number(source) if isinstance(source, Held) else source):
            self._pack_number(number, argument, self._start + offset)

    def _items(self, source: Any, group: GroupArg) -> list[Any]:
        plan = self._plan
        if not isinstance(source, Held):
            if isinstance(source, tuple):
                return list(source)
            if dataclasses.is_dataclass(source):
                return [getattr(source, name) for name in group.names]
            source = plan.object(source)  # the `self` of a method, or a texture
        has_dictionary = hasattr(source.value, "__dict__")
        if isinstance(source.value, tuple) and not has_dictionary:
            return plan.items(source)
        if group.cls is None or isinstance(source.value, tuple):
            raise Unplannable
        plan.require_type(source)
        if has_dictionary:  # one more attribute might hide one of the class's
            plan.require_equal(plan.ask(tuple, plan.attribute(source, "__dict__")))
        elif not dataclasses.is_dataclass(source.value):
            raise Unplannable
        return [plan.attribute(source, name) for name in group.names]

    def _pack_array(self, source: Any, wanted: ArrayArg, offset: int) -> None:
        buffer = source
        if not isinstance(source, Buffer):
            buffer = self._arrays.read(self._plan.object(source))
        _, shape, strides = buffer.layout
        if len(shape) > format.MAX_RANK:
            raise Unplannable
        seen = self._operands[len(self.buffers)].facts.argument
        kind = format.array_kind(seen.unit_axis, seen.contiguous, seen.vector_aligned, seen.small)
        slot_bytes = slots.of_array(1, wanted.small)[-1].type.size
        facts = kind, seen.element.itemsize, seen.unit, seen.align, slot_bytes
        place = self._plan.emit(
            Operation.pack_array, offset, buffer.address, *facts, *shape, *strides, results=2
        )
        self._extents.append(Held(place, None))
        self.buffers.append(buffer)

    def require_overlaps(self) -> None:
        masks = [0] * len(self._extents)
        for first, second in overlaps_of(self._operands):
            masks[second] |= 1 << first
        if len(masks) > 1:
            pairs = zip(self._extents, masks, strict=True)
            self._plan.emit(Operation.require_overlaps, *(x for pair in pairs for x in pair))

    def _pack_number(self, number: Symbol, argument: NumberArg, offset: int) -> None:
        plan, value, scalar = self._plan, number.value, argument.type
        held, type_ = Held(number.place, value), ir_type(scalar)
        sizes = [slot.type.size for slot in slots.of_number(argument)]
        can_be_small = type_.is_signed and type_.bits >= 32
        is_as_passed = type(value) is scalar.dtype.type and type(value).__module__ == "numpy"
        if is_as_passed and not (argument.weak or can_be_small) and scalar.itemsize <= 8:
            plan.emit(Operation.store, offset, plan.load(held, NUMBER_CONTENTS), scalar.itemsize)
        elif isinstance(value, (int, np.integer)) and not type_.is_float:
            word = number if type(value) in (int, bool) else plan.integer(held)
            low, high = type_.min, min(type_.max, I64.max)
            if can_be_small:
                ranges = (low, -1), (0, SMALL - 1), (SMALL, high)
                low, high = next(x for x in ranges if x[0] <= value <= x[1])
            plan.emit(Operation.require_between, word, low, high)  # type: ignore[arg-type]
            plan.emit(Operation.store, offset, word, sizes[0])  # type: ignore[arg-type]
        elif isinstance(value, float) and scalar in (types.f32, types.f64):
            for size in sizes:
                plan.emit(Operation.store_float, offset, held, size)
                offset += size
        elif type(value) is int and scalar is types.f64:
            self._pack_number(apply(float, number), argument, offset)
        else:
            pinned(number)
