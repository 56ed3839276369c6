"""Each float in memory that has a derivative has it at the same place in a second array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyptx.errors import CompileError
from pyptx.ir import ops
from pyptx.ir.builder import Builder, constant
from pyptx.ir.gradients import marks
from pyptx.ir.gradients.memory import GIVEN, Memory
from pyptx.ir.gradients.shapes import Values, when, zero
from pyptx.ir.gradients.slopes import wide
from pyptx.ir.gradients.task import Prepared
from pyptx.ir.nodes import Buffer, Op, Value
from pyptx.ir.types import BOOL, F32, I32, PTR, Type

Getter = Callable[[Value], Value]  # gives one of the code's values, where the builder is
_YES, _NO = constant(True, BOOL), constant(False, BOOL)
_DYNAMIC_ALIGN = 16


class Place(NamedTuple):
    """Of one float's derivative."""

    pointer: Value
    type: Type
    exists: Value  # a branch may choose between an array that has a shadow and one that has none

    def load(self, b: Builder) -> Value:
        return self.access(b, ops.LOAD, [], [self.type], align=self.type.size)[0]

    def store(self, b: Builder, value: Value) -> None:
        self.access(b, ops.STORE, [b.convert(value, self.type)], [], align=self.type.size)

    def add_atomically(self, b: Builder, value: Value, space: str) -> None:
        operand = b.convert(value, self.type)
        self.access(b, ops.ATOMIC, [operand], [self.type], name="add", **_relaxed(space))

    def clear_atomically(self, b: Builder, space: str) -> Value:
        """Gives what was there."""
        return self.access(b, marks.TAKE, [], [self.type], **_relaxed(space))[0]

    def access(
        self, b: Builder, spec: ops.OpSpec, args: Values, types: list[Type], **attrs: object
    ) -> Values:
        return when(
            b, self.exists, lambda b: b.emit(spec, [self.pointer, *args], types, **attrs).results
        )


def _relaxed(space: str) -> dict[str, str]:
    return {"order": "relaxed", "scope": "device" if space == GIVEN else "block", "space": space}


def floats_of(access: Op) -> Values:
    """What it loads, stores or adds, if those are floats."""
    values = access.args[1:] or access.results
    return values if values[0].type.is_float else []


class Shadows:
    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        launch = prepared.task.launch
        self._arguments = launch.arguments if launch else {}
        self._buffers: dict[Buffer, Buffer] = {}
        self._ratios = {x: self._ratio_of(x) for x in prepared.memories if x in prepared.active}

    def _ratio_of(self, memory: Memory) -> int:
        """Narrow floats would lose too much in a sum, so their shadow is spread out."""
        if memory.space == GIVEN:
            ratios = {x.ratio for start, x in self._arguments.items() if start in memory.starts}
            if len(ratios) != 1:
                problem = "there is no gradient through this array: it is stopped, or has two types"
                raise CompileError(problem, "use another array here", memory.accesses[0].span)
            return ratios.pop()
        sizes = [x.type.size for op in memory.accesses for x in floats_of(op)]
        return 1 if ops.DYNAMIC_SHARED in memory.starts else F32.size // min(F32.size, *sizes)

    def places(self, b: Builder, access: Op, get: Getter) -> Iterator[tuple[Value, Place]]:
        """For each float of an access, if its memory has a shadow."""
        ratio = self._ratios.get(self._prepared.memories.at(access))
        if not (ratio and (values := floats_of(access))):
            return
        pointer, exists = self._twin(b, access, access.args[0], ratio, get)
        type = values[0].type
        shadow_type = wide(type) if type.size * ratio >= F32.size else type
        for number, value in enumerate(values if pointer else ()):
            assert pointer is not None
            yield value, Place(b.offset(pointer, number, type.size * ratio), shadow_type, exists)

    def _twin(
        self, b: Builder, access: Op, pointer: Value, ratio: int, get: Getter
    ) -> tuple[Value | None, Value]:
        """And whether there is one."""
        op = self._prepared.survey.makers.get(pointer)
        if op is None:
            return (x.shadow, _YES) if (x := self._arguments.get(pointer)) else (None, _NO)
        if "stopped" in op.attrs and access.spec is not ops.LOAD:
            problem = "an array cannot be written through px.stop_gradient"
            raise CompileError(problem, "stop the value that is written", access.span)
        if "stopped" in op.attrs or op.spec is ops.CONSTANT:
            return None, _NO
        if op.spec is ops.DYNAMIC_SHARED:
            start = b.value(op.spec, [], PTR, **op.attrs)
            return b.offset(start, second_half(b), 1, small=True), _YES
        if op.spec in (ops.SHARED, ops.LOCAL):
            own = op.attrs["buffer"]
            twin = type(own)(own.size * ratio, max(own.align, F32.size))
            return b.value(op.spec, [], PTR, buffer=self._buffers.setdefault(own, twin)), _YES
        sources = [self._twin(b, access, x, ratio, get) for x in op.args if x.type is PTR]
        first, exists = sources[0]
        if op.spec is ops.SELECT:
            (second, other_exists), condition = sources[1], get(op.args[0])
            chosen = b.select(condition, first, second) if first and second else first or second
            is_alike = exists is other_exists
            return chosen, exists if is_alike else b.select(condition, exists, other_exists)
        if op.spec is ops.OFFSET and first:
            scale, is_small = op.attrs["scale"] * ratio, op.attrs.get("small", False)
            return b.offset(first, get(op.args[1]), scale, is_small), exists
        return first, exists

    def clear(self, b: Builder, store: Op, get: Getter) -> None:
        """A kernel's own array is written before it is read, so this zeroes all that matters."""
        if self._prepared.memories.at(store).space != GIVEN:
            for _, place in self.places(b, store, get):
                place.store(b, zero(place.type))


def second_half(b: Builder) -> Value:
    """Where the shadow starts in dynamic shared memory. The launch has asked for twice as much."""
    most = 1 << 20
    total = b.value(ops.REGISTER, [], I32, name="dynamic_shared_bytes", low=0, high=most)
    half = b.apply(ops.SHR, b.apply(ops.ADD, total, 1), 1)
    return b.apply(ops.AND, b.apply(ops.ADD, half, _DYNAMIC_ALIGN - 1), -_DYNAMIC_ALIGN)


def with_shadow(shared_bytes: int) -> int:
    """The dynamic shared memory that the derivative of a launch needs."""
    return (shared_bytes + _DYNAMIC_ALIGN - 1) // _DYNAMIC_ALIGN * _DYNAMIC_ALIGN + shared_bytes


def hide_second_half(b: Builder, op: Op) -> Value | None:
    """A rule for the rewriter, after which the kernel sees only its own dynamic shared memory."""
    if op.spec is ops.REGISTER and op.attrs["name"] == "dynamic_shared_bytes":
        return b.apply(ops.SUB, b.value(op.spec, [], I32, **op.attrs), second_half(b))
    return None
