"""How a gang holds its values in LLVM IR: as one scalar if its shape is sure, else as a vector."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from pyptx.abi.host import FRAME_ALIGN
from pyptx.cpu.gangs.divergence import Divergence
from pyptx.cpu.gangs.lifetimes import Lifetimes
from pyptx.cpu.lowering import CpuEmitter, stack_bytes_of
from pyptx.cpu.scheduler import EXCHANGE_BYTES
from pyptx.ir import ops
from pyptx.ir.analysis.effects import origins_of
from pyptx.ir.nodes import Constant, Module, Op, Value
from pyptx.ir.types import BOOL, I32, I64, PTR, U8, Type, round_up

_FRAME_HEADER = 64  # bytes of a gang's frame that say where it waits, and which lanes are alive
_SOURCES = frozenset({ops.REGISTER, ops.SHARED, ops.DYNAMIC_SHARED, ops.CONSTANT, ops.MODEL_STATE})


class LaneEmitter(CpuEmitter):
    """The rules for one thread work here too, on scalars, on vectors, or on one lane at a time.

    Code runs only while `mask` has a lane, so what all lanes do alike can safely be done once.
    """

    def __init__(self, module: Module, flow: Divergence, features: str) -> None:
        super().__init__(module)
        self.flow, self.lifetimes, self.size = flow, Lifetimes(flow), flow.size
        self.has_masked_access = "+avx512bw" in features.split(",")
        self.mask = ""
        self.local_bytes = 0  # on the stack
        self.op = flow.ops[0]  # that is being emitted
        self.origins = origins_of(module)
        self._frame_bytes = _FRAME_HEADER
        self.sources = {op.result: op for op in flow.ops if op.spec in _SOURCES}
        self._is_wide = False
        self._in_lane: dict[Value, str] = {}
        self._slots: dict[Value, str] = {}
        self._buffers: dict[tuple[str, int], str] = {}

    @property
    def frame_size(self) -> int:
        return round_up(self._frame_bytes, FRAME_ALIGN)

    @property
    def stack_bytes(self) -> int:
        """Roughly: the local arrays that are not in the frame, and a spill of every value."""
        in_callees = sum(map(stack_bytes_of, self.module.functions[1:]))
        values = [result for op in self.flow.ops for result in op.results]
        return self.local_bytes + in_callees + sum(map(self._bytes_of, values))

    def _bytes_of(self, value: Value) -> int:
        return value.type.size * (1 if self.flow[value].is_sure else self.size)

    @cached_property
    def exchange(self) -> str:
        """The table through which the models of tensor cores pass words among a warp's lanes."""
        return self.in_frame("%arrays", EXCHANGE_BYTES, FRAME_ALIGN)

    def wide(self, type: Type) -> str:
        return f"<{self.size} x {super().type(type)}>"

    def held_as(self, value: Value) -> str:
        return super().type(value.type) if self.flow[value].is_sure else self.wide(value.type)

    def type(self, type: Type) -> str:
        return self.wide(type) if self._is_wide else super().type(type)

    def number(self, type: Type, text: object) -> str:
        return f"splat ({super().type(type)} {text})" if self._is_wide else str(text)

    def name(self, value: Value) -> str:
        if self._is_wide:
            return self.vector(value)
        return self._in_lane.get(value) or self.held(value)

    @contextmanager
    def on_vectors(self) -> Iterator[None]:
        self._is_wide = True
        yield
        self._is_wide = False

    def held(self, value: Value) -> str:
        """The whole vector; or lane 0's value, even if that lane is not running."""
        if value in self._slots and self.lifetimes.crosses(value, self.op):
            return self.let(f"load {self.held_as(value)}, ptr {self._slots[value]}")
        return super().name(value)

    def bind(self, value: Value, name: str) -> None:
        self.names[value] = name
        if value in self.lifetimes.kept and value not in self.sources:
            size = self._bytes_of(value)
            slot = self._slots[value] = self.in_frame("%frame", size, size)
            self.do(f"store {self.held_as(value)} {name}, ptr {slot}")

    def in_frame(self, base: str, size: int, align: int) -> str:
        """The address of more bytes that outlast a barrier.

        `base` is `%frame`, or for bytes to which a pointer may be kept, its alias `%arrays`.
        """
        start, name = round_up(self._frame_bytes, min(align, FRAME_ALIGN)), self.fresh()
        self.prologue.append(f"{name} = getelementptr i8, ptr {base}, i32 {start}")
        self._frame_bytes = start + size
        return name

    def variable(self, type: str) -> str:
        name = self.fresh()
        self.prologue += [f"{name} = alloca {type}", f"store {type} zeroinitializer, ptr {name}"]
        return name

    def numbers(self, type: Type, values: Iterable[int]) -> str:
        """A constant vector, with its type."""
        item = super().type(type)
        items = [f"{item} {value}" for value in values]
        return f"<{len(items)} x {item}> <{', '.join(items)}>"

    def splat(self, type: Type, scalar: str) -> str:
        wide, item = self.wide(type), super().type(type)
        first = self.let(f"insertelement {wide} poison, {item} {scalar}, i32 0")
        return self.let(
            f"shufflevector {wide} {first}, {wide} poison, {self.wide(I32)} zeroinitializer"
        )

    def vector(self, value: Value) -> str:
        shape, type = self.flow[value], value.type
        if isinstance(value, Constant):
            return f"splat ({super().type(type)} {super().name(value)})"
        if not shape.is_sure:
            return self.held(value)
        if not shape.offsets:
            return self.splat(type, self.held(value))
        if type is PTR:
            offsets = self.numbers(I64, shape.offsets)
            return self.let(f"getelementptr i8, ptr {self.held(value)}, {offsets}")
        first = self.splat(type, self.held(value))
        return self.let(f"add {self.numbers(type, shape.offsets)}, {first}")

    def bits(self, lanes: str) -> str:
        """A vector of bools as an integer."""
        return self.let(f"bitcast {self.wide(BOOL)} {lanes} to i{self.size}")

    def among_running(self, condition: str) -> str:
        return self.let(f"and {self.wide(BOOL)} {self.mask}, {condition}")

    def has_any(self, lanes: str) -> str:
        return self.let(f"icmp ne i{self.size} {self.bits(lanes)}, 0")

    def first_lane(self, bits: str) -> str:
        lane = self.let(f"call i{self.size} @llvm.cttz(i{self.size} {bits}, i1 1)")
        return lane if self.size == I32.bits else self.let(f"zext i{self.size} {lane} to i32")

    def branch(self, condition: str, if_so: str, if_not: str) -> None:
        self.do(f"br i1 {condition}, label %{if_so}, label %{if_not}")

    def either(
        self, condition: str, types: Sequence[str], *ways: Callable[[], Sequence[str]]
    ) -> list[str]:
        """What the first of two ways gives if `condition` holds, else what the second does."""
        labels, end, edges = (self.fresh("fast"), self.fresh("slow")), self.fresh("joined"), []
        self.branch(condition, *labels)
        for label, way in zip(labels, ways, strict=True):
            self.start_block(label)
            edges.append([f"[{name}, %{self.block}]" for name in way()])
            self.do(f"br label %{end}")
        self.start_block(end)
        return [self.let(f"phi {t} {a}, {b}") for t, a, b in zip(types, *edges, strict=True)]

    def _buffer(self, type: Type, number: int) -> str:
        key = self.wide(type), number
        if key not in self._buffers:
            self._buffers[key] = self.variable(key[0])
        return self._buffers[key]

    def lane_by_lane(self, op: Op, step: Callable[[str], str | Sequence[str] | None]) -> list[str]:
        """A loop over the running lanes. In `step(lane)`, the operands are that lane's."""
        varying = [arg for arg in dict.fromkeys(op.args) if not self.flow[arg].is_uniform]
        values = [*varying, *op.results]
        stored = [U8 if value.type is BOOL else value.type for value in values]  # bits are packed
        buffers = [self._buffer(type, number) for number, type in enumerate(stored)]
        for arg, type, buffer in zip(varying, stored, buffers, strict=False):
            vector = self._resized(self.vector(arg), self.wide(arg.type), self.wide(type))
            self.do(f"store {self.wide(type)} {vector}, ptr {buffer}")
        word, head, end, rest = f"i{self.size}", self.fresh("lane"), self.fresh("end"), self.fresh()
        running, before = self.bits(self.mask), self.block
        self.do(f"br label %{head}")
        self.start_block(head)
        left = self.let(f"phi {word} [{running}, %{before}], [{rest}, %{head}.next]")
        lane = self.first_lane(left)
        cells = [
            (self.type(t), self.let(f"getelementptr {self.type(t)}, ptr {buffer}, i32 {lane}"))
            for t, buffer in zip(stored, buffers, strict=True)
        ]
        for arg, (item, cell) in zip(varying, cells, strict=False):
            loaded = self.let(f"load {item}, ptr {cell}")
            self._in_lane[arg] = self._resized(loaded, item, self.type(arg.type))
        found = step(lane) or []
        self._in_lane.clear()
        names = [found] if isinstance(found, str) else found
        for result, name, (item, cell) in zip(
            op.results, names, cells[len(varying) :], strict=True
        ):
            self.do(f"store {item} {self._resized(name, self.type(result.type), item)}, ptr {cell}")
        self.do(f"br label %{head}.next")
        self.start_block(f"{head}.next")
        self.do(f"{rest} = and {word} {left}, {self.let(f'add {word} {left}, -1')}")
        self.branch(self.let(f"icmp ne {word} {rest}, 0"), head, end)
        self.start_block(end)
        results = list(zip(values, map(self.wide, stored), buffers, strict=True))[len(varying) :]
        return [
            self._resized(self.let(f"load {type}, ptr {buffer}"), type, self.wide(result.type))
            for result, type, buffer in results
        ]

    def _resized(self, name: str, old: str, new: str) -> str:
        """Between bools and bytes."""
        if old == new:
            return name
        return self.let(f"{'zext' if 'i8' in new else 'trunc'} {old} {name} to {new}")
