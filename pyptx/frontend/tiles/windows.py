"""The part of an array that a tile is loaded from or stored to."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from pyptx.abi.signature import VECTOR_BYTES
from pyptx.frontend.core.values import View
from pyptx.frontend.tiles import layouts
from pyptx.frontend.tiles.code import TRUE, Code, Values, stored_type, vectors
from pyptx.frontend.tiles.layouts import Layout, Slot
from pyptx.frontend.tiles.survey import Survey
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.analysis.intervals import trailing_zeros
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, I64, Type


@dataclass(frozen=True)
class Window:
    view: View
    corner: tuple[ir.Value, ...]
    fill: ir.Value | None
    type: tiles.TileType
    inner: int  # the axis whose items are adjacent; if there is none, the last
    width: int  # how many of those are surely aligned together
    is_ragged: bool  # whether the array may end within `width` items
    may_be_negative: tuple[bool, ...]  # for the corner

    @property
    def element_bytes(self) -> int:
        return self.type.element.size

    def own_layout(self, threads: int) -> Layout:
        others = [axis for axis in reversed(range(len(self.corner))) if axis != self.inner]
        return layouts.blocked(self.type.shape, [self.inner, *others], [self.width], threads)

    def suits(self, layout: Layout, least_bytes: int) -> bool:
        """Whether a warp's access in that layout has runs of so many bytes, if any layout's has."""
        row_bytes = self.type.shape[self.inner] * self.element_bytes
        return layout.span_of_warp(self.inner) * self.element_bytes >= min(least_bytes, row_bytes)

    def moved(self, values: Mapping[ir.Value, ir.Value]) -> Window:
        """With other values in place of its own, as those of a later turn of a loop."""

        def new(items: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
            return tuple(values.get(x, x) for x in items)

        view = self.view
        base, offset = new((view.base, view.offset))
        view = replace(
            view, base=base, offset=offset, shape=new(view.shape), strides=new(view.strides)
        )
        fill = self.fill and values.get(self.fill, self.fill)
        return replace(self, view=view, corner=new(self.corner), fill=fill)


def window_of(survey: Survey, op: ir.Op, has_whole_vectors: Callable[[ir.Value], bool]) -> Window:
    view: View = op.attrs["array"]
    rank, is_load = len(view.shape), op.spec is tiles.LOAD
    type = tiles.type_of(op.result if is_load else op.args[-1])
    corner, size = tuple(op.args[2 + 2 * rank : -1]), view.element.itemsize
    adjacent = [i for i, x in enumerate(view.strides) if ir.is_constant(x, size / view.unit)]
    inner, width = adjacent[-1] if adjacent else rank - 1, 1
    if adjacent:
        steps = [view.offset, *(x for i, x in enumerate(view.strides) if i != inner)]
        zeros = min(
            survey.fact(view.base).zeros,
            survey.fact(corner[inner]).zeros + trailing_zeros(size),
            *(survey.fact(x).zeros + trailing_zeros(view.unit) for x in steps),
            trailing_zeros(VECTOR_BYTES),
        )
        width = math.gcd(max(1, (1 << zeros) // size), type.shape[inner])
    length = view.shape[inner]
    is_whole = has_whole_vectors(length) or survey.fact(length).zeros >= trailing_zeros(width)
    negative = tuple(survey.fact(x).low < 0 for x in corner)
    fill = op.args[-1] if is_load else None
    return Window(view, corner, fill, type, inner, width, not is_whole, negative)


class Access:
    """One thread's addresses in a window, and which of them lie inside the array."""

    def __init__(self, code: Code, window: Window, layout: Layout) -> None:
        self._code, self._window, self._layout = code, window, layout
        self._width = math.gcd(window.width, layout.run(window.inner))
        self._vectors = vectors(layout, window.inner, self._width)

    def _prepare(self) -> None:
        code, b, window = self._code, self._code.b, self._window
        view, origin = window.view, code.origin(self._layout)
        self._first, self._tests = view.offset, dict[tuple[int, int], ir.Value]()
        for axis, side in enumerate(window.type.shape):
            corner = window.corner[axis]
            start = code.add(corner, b.convert(origin[axis], I64))
            self._first = code.add(self._first, code.scaled(start, view.strides[axis]))
            # Of the tile's indices, those from `low` and below `high` are inside.
            lowest = b.apply(ops.MAX, corner, -side) if window.may_be_negative[axis] else corner
            high = self._within_side(b.apply(ops.SUB, view.shape[axis], lowest), side)
            low = self._within_side(b.apply(ops.SUB, 0, lowest), side)
            above, below = (b.apply(ops.SUB, x, origin[axis]) for x in (high, low))
            for offset in self._layout.offsets(axis):
                test = b.apply(ops.LT, offset, above)
                if window.may_be_negative[axis]:
                    test = code.both(test, b.apply(ops.LE, below, offset))
                self._tests[axis, offset] = test

    def _within_side(self, number: ir.Value, side: int) -> ir.Value:
        b = self._code.b
        return b.convert(b.apply(ops.MIN, b.apply(ops.MAX, number, 0), side), I32)

    def _is_inside(self, slot: Slot, also: ir.Value = TRUE) -> ir.Value:
        for place in enumerate(slot):
            also = self._code.both(also, self._tests[place])
        return also

    def _pointer(self, slot: Slot) -> ir.Value:
        code, view, index = self._code, self._window.view, self._first
        for axis in sorted(range(len(slot)), key=lambda axis: axis == self._window.inner):
            index = code.add(index, code.scaled(view.strides[axis], slot[axis]))
        return code.b.offset(view.base, index, view.unit, view.small)

    def _align(self, count: int) -> int:
        return count * self._window.element_bytes if count > 1 else self._window.view.align

    def _has_whole_vectors(self) -> ir.Value:
        b, window = self._code.b, self._window
        if self._width == 1 or not window.is_ragged:
            return TRUE
        length, side = window.view.shape[window.inner], window.type.shape[window.inner]
        ends_later = b.apply(ops.LE, window.corner[window.inner], b.apply(ops.SUB, length, side))
        return b.apply(
            ops.OR, ends_later, b.apply(ops.EQ, b.apply(ops.MOD, length, self._width), 0)
        )

    def carriers(self) -> list[Type]:
        return self._code.carriers(self._window.type.element, self._width) * len(self._vectors)

    def start_load(self) -> Values:
        """What `elements` needs, as it comes from memory."""
        code, window = self._code, self._window
        assert window.fill is not None
        fill, element = window.fill, window.type.element
        self._prepare()

        def load(slots: list[Slot], otherwise: Values) -> Values:
            types, pointer = code.carriers(element, len(slots)), self._pointer(slots[0])
            align = self._align(len(slots))
            read = lambda: code.b.emit(ops.LOAD, [pointer], types, align=align).results  # noqa: E731
            return code.branch(self._is_inside(slots[0]), read, lambda: otherwise)

        def by_vectors() -> Values:
            fills = code.packed([fill] * self._width)
            return [x for slots in self._vectors for x in load(slots, fills)]

        def one_by_one() -> Values:
            stored = [code.b.convert(fill, stored_type(element))]
            groups = [[load([slot], stored)[0] for slot in slots] for slots in self._vectors]
            return [x for group in groups for x in code.packed(group)]

        return code.branch(self._has_whole_vectors(), by_vectors, one_by_one)

    def hint(self) -> None:
        """Have the L2 cache fetch what a later load will want."""
        code = self._code
        self._prepare()
        for slots in self._vectors:
            fetch = partial(code.b.emit, ops.PREFETCH, [self._pointer(slots[0])], read_only=True)
            code.when(self._is_inside(slots[0]), fetch)

    def elements(self, loaded: Values) -> dict[Slot, ir.Value]:
        unpacked = self._code.unpacked(loaded, self._window.type.element)
        return dict(zip((x for slots in self._vectors for x in slots), unpacked, strict=True))

    def store(self, elements: Mapping[Slot, ir.Value]) -> None:
        code = self._code
        self._prepare()
        is_first = code.is_first_copy(self._layout)

        def store(groups: list[list[Slot]]) -> Values:
            for slots in groups:
                args = [self._pointer(slots[0]), *code.packed([elements[x] for x in slots])]
                align = self._align(len(slots))
                write = lambda: code.b.emit(ops.STORE, args, align=align)  # noqa: B023, E731
                code.when(self._is_inside(slots[0], is_first), write)
            return []

        singles = [[slot] for slot in self._layout.slots]
        code.branch(self._has_whole_vectors(), lambda: store(self._vectors), lambda: store(singles))


def is_zero(value: ir.Value | None) -> bool:
    return value is not None and ir.same(value, constant(0, value.type))
