"""Tiles in shared memory: where they lie, and the barriers between their writers and readers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyptx.abi.signature import VECTOR_BYTES
from pyptx.errors import Span
from pyptx.frontend.core.array_values import Shape
from pyptx.frontend.tiles.code import Code, Values, stored_type, vectors
from pyptx.frontend.tiles.layouts import Layout, Slot
from pyptx.ir import nodes as ir
from pyptx.ir import ops
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, PTR, U32, Type, round_up
from pyptx.lang.cuda import cp_async, tma

SWIZZLES = (128, 64, 32)
_PERIOD = 8  # rows, after which a swizzle repeats
_NEVER_REUSED_BYTES = 512  # so a small exchange needs no barrier before it
_BANK_CYCLE = 128  # bytes
FOREVER = 1 << 62


@dataclass(frozen=True)
class Stored:
    """A tile in shared memory. With a `swizzle`, it is laid out as a `SharedTile` is."""

    start: ir.Value  # in bytes, from the start of the arena
    shape: Shape
    element: Type
    inner: int  # the axis whose items are adjacent
    swizzle: int = 0
    padding: int = 0  # bytes after each row, which spread a column over the banks

    @property
    def size(self) -> int:
        return stored_type(self.element).size

    @property
    def panel_bytes(self) -> int:
        return self.shape[1 - self.inner] * self.swizzle

    @property
    def strides(self) -> list[int]:
        """In bytes, if there is no swizzle."""
        strides, stride = [0] * len(self.shape), self.shape[self.inner] * self.size + self.padding
        for axis in reversed(range(len(self.shape))):
            strides[axis] = self.size if axis == self.inner else stride
            stride *= 1 if axis == self.inner else self.shape[axis]
        return strides

    @property
    def nbytes(self) -> int:
        rows = math.prod(self.shape) // self.shape[self.inner]
        return rows * (self.shape[self.inner] * self.size + self.padding)

    @property
    def transposed(self) -> Stored:
        return replace(self, shape=self.shape[::-1], inner=1 - self.inner)


def swizzled(shape: Shape, element: Type, inner: int, part: int | None = None) -> Stored:
    """Its panels divide a `part` of the inner axis. It has no place yet."""
    swizzle = next(n for n in SWIZZLES if (part or shape[inner]) * element.size % n == 0)
    return Stored(constant(0, I32), shape, element, inner, swizzle)


def alignment(stored: Stored) -> int:
    return _PERIOD * stored.swizzle or VECTOR_BYTES


def suits(stored: Stored, wanted: Stored) -> bool:
    """Whether instructions that would read `wanted` can read `stored` instead."""
    is_alike = (stored.shape, stored.inner) == (wanted.shape, wanted.inner)
    return is_alike and 0 < stored.swizzle <= wanted.swizzle


class Allocation(NamedTuple):
    start: int
    end: int
    until: int  # the position of the last op that needs it
    what: str
    span: Span | None


class NoRoom(Exception):  # noqa: N818 (fewer stages may mend it)
    def __init__(self, allocations: list[Allocation]) -> None:
        self.allocations = allocations


class Arena:
    """All the shared memory of a kernel's tiles. Ops are lowered in order, and take it in turn."""

    def __init__(self, code: Code, limit: int) -> None:
        self._code, self._limit = code, limit
        self._buffer = ir.Buffer(0, VECTOR_BYTES)
        self._base = code.b.value(ops.SHARED, [], PTR, buffer=self._buffer)
        self._live: list[Allocation] = []
        self.position = 0  # of the op that is being lowered
        self.loop_depth = 0
        self.feeds_async_reads = False  # those of wgmma
        self.is_being_read = False  # by any thread, since the last barrier
        self.has_met_this_turn = False  # at a barrier, since the innermost loop's top
        self.has_just_met = False  # with no access since, that the barrier would have to order
        self._is_being_written = False
        self._has_copies = False  # of cp.async, that nobody has waited for

    @property
    def room_after_op(self) -> int:
        return self._limit - max((x.end for x in self._live if x.until >= self.position), default=0)

    def allocate(self, stored: Stored, until: int, count: int = 1) -> Stored:
        """Room for `count` such tiles, which no thread still reads."""
        align = alignment(stored)
        nbytes = count * round_up(stored.nbytes, align)
        is_for_good = nbytes <= _NEVER_REUSED_BYTES
        live = sorted(x for x in self._live if x.until >= self.position)
        start = 0
        for other in live:
            if start + nbytes > other.start:
                start = max(start, round_up(other.end, align))
        is_last_turns = self.loop_depth > 0 and not (is_for_good and self.has_met_this_turn)
        is_used = is_last_turns or start < self._buffer.size
        what = f"{stored.element}{list(stored.shape)}" + (
            f" in {count} stages" if count > 1 else ""
        )
        until = FOREVER if is_for_good else until
        self._live = [*live, Allocation(start, start + nbytes, until, what, self._code.b.span)]
        if start + nbytes > self._limit:
            raise NoRoom(self._live)
        self._buffer.size = max(self._buffer.size, start + nbytes)
        self._buffer.align = max(self._buffer.align, align)
        if is_used and (self.is_being_read or self._has_copies):
            self.barrier()
        return replace(stored, start=constant(start, I32))

    def plain(self, shape: Shape, element: Type, inner: int, until: int) -> Stored:
        stored = Stored(constant(0, I32), shape, element, inner)
        has_banks = self._code.cx.target.has_ptx and math.prod(shape) > shape[inner]
        if has_banks and shape[inner] * stored.size % (_BANK_CYCLE // 2) == 0:
            stored = replace(stored, padding=VECTOR_BYTES)
        return self.allocate(stored, until)

    def address(self, offset: ir.Value) -> ir.Value:
        """As instructions for shared memory take it."""
        b = self._code.b
        return b.apply(
            ops.ADD, b.value(ops.SHARED_ADDRESS, [self._base], U32), b.convert(offset, U32)
        )

    # Barriers

    def barrier(self) -> None:
        cx = self._code.cx
        if self._has_copies:
            cx.call_function(cp_async.cp_async_commit)
            cx.call_function(cp_async.cp_async_wait)
        if self.feeds_async_reads:
            cx.call_function(tma.fence_async)
        cx.b.emit(ops.BARRIER)
        self.is_being_read = self._is_being_written = self._has_copies = False
        self.has_met_this_turn = self.has_just_met = True

    def note_writes(self, are_copies: bool = False) -> None:
        self._is_being_written = True
        self._has_copies |= are_copies

    def settle(self) -> None:
        """Let every thread see what has been written. Call it before control may part."""
        if self._is_being_written:
            self.barrier()

    def before_reading(self) -> None:
        self.settle()
        self.is_being_read = True

    # Accesses

    def _addressing(self, stored: Stored, origin: Values) -> Callable[[Slot], ir.Value]:
        """Gives pointers to elements, by their distance from `origin`."""
        code, b = self._code, self._code.b
        if not stored.swizzle:
            first = stored.start
            for index, stride in zip(origin, stored.strides, strict=True):
                first = code.add(first, code.scaled(index, stride))
            base = b.offset(self._base, first, 1, small=True)
            return lambda slot: b.offset(base, sum(map(int.__mul__, slot, stored.strides)), 1, True)
        pitch, known = stored.swizzle, dict[tuple[int, int], ir.Value]()

        def pointer(slot: Slot) -> ir.Value:
            periods, row = divmod(slot[1 - stored.inner], _PERIOD)
            panels, byte = divmod(slot[stored.inner] * stored.size, pitch)
            if (row, byte) not in known:
                down = code.scaled(code.add(origin[1 - stored.inner], row), pitch)
                across = code.add(code.scaled(origin[stored.inner], stored.size), byte)
                twist = b.apply(ops.AND, b.apply(ops.SHR, down, 3), pitch - VECTOR_BYTES)
                within = code.add(down, b.apply(ops.XOR, b.apply(ops.MOD, across, pitch), twist))
                panel = code.scaled(b.apply(ops.FLOORDIV, across, pitch), stored.panel_bytes)
                offset = code.add(stored.start, code.add(panel, within))
                known[row, byte] = b.offset(self._base, offset, 1, small=True)
            rest = periods * _PERIOD * pitch + panels * stored.panel_bytes
            return b.offset(known[row, byte], rest, 1, small=True)

        return pointer

    def write(self, stored: Stored, layout: Layout, elements: Mapping[Slot, ir.Value]) -> None:
        code = self._code
        pointer, is_inside = self._addressing(stored, code.origin(layout)), code.inside(layout)
        run = math.gcd(layout.run(stored.inner), layout.shape[stored.inner])
        width = math.gcd(run, _widest(stored))
        is_first = code.is_first_copy(layout)
        for slots in vectors(layout, stored.inner, width):
            args = [pointer(slots[0]), *code.packed([elements[x] for x in slots])]
            write = lambda: code.b.emit(ops.STORE, args, align=width * stored.size)  # noqa: B023, E731
            code.when(code.both(is_first, is_inside(slots[0])), write)
        self.note_writes()

    def read(
        self, stored: Stored, origin: Values, distances: Sequence[Slot], grain: int
    ) -> dict[Slot, ir.Value]:
        """The elements at these distances from `origin`, whose inner index `grain` divides."""
        code, inner, wanted = self._code, stored.inner, set(distances)
        self.before_reading()
        pointer, found = self._addressing(stored, origin), dict[Slot, ir.Value]()
        for slot in sorted(wanted):
            if slot in found:
                continue
            width = math.gcd(grain, slot[inner], _widest(stored))
            while not wanted.issuperset(group := _run_from(slot, inner, width)):
                width //= 2
            types = code.carriers(stored.element, width)
            op = code.b.emit(ops.LOAD, [pointer(slot)], types, align=width * stored.size)
            found.update(zip(group, code.unpacked(op.results, stored.element), strict=True))
        return found


def _widest(stored: Stored) -> int:
    """How many elements one access can move."""
    return math.gcd(VECTOR_BYTES // stored.size, stored.shape[stored.inner])


def _run_from(slot: Slot, axis: int, width: int) -> list[Slot]:
    return [(*slot[:axis], slot[axis] + i, *slot[axis + 1 :]) for i in range(width)]
