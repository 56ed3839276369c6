"""Gives each array and buffer a WGSL variable, and each pointer the variables it may be in.

A variable is an array of words. A pointer is an index into it, which counts words if no access
needs less, and otherwise bytes. One that may be in several variables also says in which.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from pyptx.ir import ops
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.nodes import Buffer, Constant, Module, Op, Value
from pyptx.ir.types import PTR
from pyptx.webgpu.features import ATOMICS, is_wide_atomic

_SPACES = {ops.SHARED: "workgroup", ops.DYNAMIC_SHARED: "workgroup", ops.LOCAL: "private"}
_MAX_INLINE_CONSTANT = 256  # bytes; each thread may get its own copy


@dataclass(eq=False)
class Memory:
    number: int
    space: str  # "storage", "workgroup" or "private"
    buffer: Buffer | None = None
    parameters: list[Value] = field(default_factory=list)  # that point into it
    unit: int = 4  # bytes for each step of a pointer
    word: int = 4  # bytes
    is_atomic: bool = False
    is_read: bool = False
    is_written: bool = False

    @property
    def name(self) -> str:
        return f"{self.space}{self.number}"

    @property
    def words(self) -> int | None:
        return max(1, -(-self.buffer.size // self.word)) if self.buffer else None


def values_of(access: Op) -> list[Value]:
    return access.results or access.args[1:]


class Spaces:
    def __init__(self, module: Module) -> None:
        self._origins = origins_of(module)
        self._known: dict[Hashable, Memory] = {}
        self._of: dict[Value, list[Memory]] = {}
        self._groups = {x: {x} for x in module.entry.body.params if x.type is PTR}
        self._facts = module.entry.facts
        for pair in module.overlaps:
            both = self._groups[pair[0]] | self._groups[pair[1]]
            self._groups.update(dict.fromkeys(both, both))
        for op in module.walk():
            self._note(op)

    @property
    def memories(self) -> list[Memory]:
        return list(dict.fromkeys(self._known.values()))

    def of(self, pointer: Value) -> list[Memory]:
        if pointer not in self._of:
            found = set(map(self._memory, self._origins(pointer)))
            self._of[pointer] = sorted(found, key=lambda memory: memory.number)
        return self._of[pointer]

    def _memory(self, origin: Op | Value) -> Memory:
        key = origin.attrs.get("buffer") if isinstance(origin, Op) else origin
        if key in self._known:
            return self._known[key]
        memory = Memory(len(self.memories), "storage")
        if isinstance(origin, Op):
            self._known[key] = memory
            memory.buffer = origin.attrs.get("buffer")
            is_small = memory.buffer and memory.buffer.size <= _MAX_INLINE_CONSTANT
            memory.space = _SPACES.get(origin.spec, "private" if is_small else "storage")
            return memory
        memory.parameters = [x for x in self._groups if x in self._groups[origin]]
        self._known.update(dict.fromkeys(memory.parameters, memory))
        if any(x in self._facts and self._facts[x].zeros < 2 for x in memory.parameters):
            memory.unit = 1
        return memory

    def _count_bytes(self, pointer: Value) -> None:
        for memory in self.of(pointer):
            memory.unit = 1

    def _note(self, op: Op) -> None:
        params = [x for region in op.regions for x in region.params]
        for pointer in (x for x in (*op.args, *op.results, *params) if x.type is PTR):
            if len(self.of(pointer)) > 1:
                self._count_bytes(pointer)
        if op.spec is ops.OFFSET:
            factor = op.args[1].value if isinstance(op.args[1], Constant) else 1
            if factor * op.attrs["scale"] % 4:
                self._count_bytes(op.args[0])
        elif op.spec in (ops.LOAD, ops.STORE, *ATOMICS):
            is_partial = min(values_of(op)[0].type.size, op.attrs.get("align", 4)) < 4
            for memory in self.of(op.args[0]):
                writes = op.spec not in (ops.LOAD, ops.ATOMIC_LOAD)
                memory.is_written |= writes or op.spec in ATOMICS  # or WGSL has no atomic type
                memory.is_read |= op.spec is not ops.STORE
                # Other threads may be writing the rest of the word.
                is_shared = writes and is_partial and memory.space != "private"
                memory.is_atomic |= op.spec in ATOMICS or is_shared
                if is_partial:
                    memory.unit = 1
                if is_wide_atomic(op):
                    memory.word = 8
