"""Which accesses may reach the same memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field

from pyptx.ir import ops
from pyptx.ir.gradients import marks
from pyptx.ir.gradients.shapes import Survey
from pyptx.ir.nodes import Constant, Op, Value
from pyptx.ir.types import PTR

GIVEN = "global"  # the kernel's arguments; or to a function, all that it has not made
LOG = "log"
UNKNOWN = "unknown"
WRITES = frozenset({ops.STORE, ops.ATOMIC, ops.ATOMIC_CAS, ops.ATOMIC_STORE, marks.TAKE})
ACCESSES = WRITES | {ops.LOAD, ops.ATOMIC_LOAD}

_SPACES = {
    **dict.fromkeys((ops.SHARED, ops.DYNAMIC_SHARED), "shared"),
    **{ops.LOCAL: "local", ops.CONSTANT: "constant"},
}
_MOVES = (ops.OFFSET, ops.SELECT, ops.CONVERT)


@dataclass(eq=False)
class Memory:
    """An array, or several that a pointer may choose among."""

    space: str
    starts: list[Hashable]  # each a pointer from outside, a buffer, or an op's kind
    accesses: list[Op] = field(default_factory=list)

    @property
    def loads(self) -> list[Op]:
        return [op for op in self.accesses if op.spec not in WRITES or op.spec is marks.TAKE]

    @property
    def writes(self) -> list[Op]:
        return [op for op in self.accesses if op.spec in WRITES]


class Memories:
    def __init__(self, survey: Survey, overlaps: Iterable[tuple[Value, Value]], log: Value) -> None:
        self._survey, self._log = survey, log
        self._by_start: dict[Hashable, Memory] = {}
        self._starts: dict[Value, Hashable] = {}  # one of each pointer's
        for pair in overlaps:
            self._join(*map(self.of, pair))
        for op in survey.all_of(ops.SELECT):
            if op.result.type is PTR and not any(isinstance(x, Constant) for x in op.args[1:]):
                self._join(*map(self.of, op.args[1:]))
        for op in survey.all_of(*ACCESSES):
            self.at(op).accesses.append(op)

    def __iter__(self) -> Iterator[Memory]:
        return iter(dict.fromkeys(self._by_start.values()))

    def at(self, access: Op) -> Memory:
        return self.of(access.args[0])

    def of(self, pointer: Value) -> Memory:
        if pointer not in self._starts:
            self._starts[pointer] = self._start_of(pointer)
        return self._by_start[self._starts[pointer]]

    def _start_of(self, pointer: Value) -> Hashable:
        op = self._survey.makers.get(pointer)
        if op and op.spec in _MOVES:
            sources = [x for x in op.args if x.type is PTR]
            source = min(sources, key=lambda x: isinstance(x, Constant))
            return self.of(source).starts[0]
        start: Hashable = op.attrs.get("buffer", op.spec) if op else pointer
        space = _SPACES.get(op.spec, UNKNOWN) if op else LOG if pointer is self._log else GIVEN
        self._by_start.setdefault(start, Memory(space, [start]))
        return start

    def _join(self, memory: Memory, other: Memory) -> None:
        if other is not memory:
            memory.space = memory.space if memory.space == other.space else UNKNOWN
            memory.starts += other.starts
            self._by_start.update(dict.fromkeys(other.starts, memory))
