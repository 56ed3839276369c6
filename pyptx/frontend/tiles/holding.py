"""Where each tile is while a kernel is lowered, and how a thread gets at its elements."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pyptx.frontend.core.array_values import Arrangement, Shape
from pyptx.frontend.tiles import layouts
from pyptx.frontend.tiles.code import Code, Values
from pyptx.frontend.tiles.layouts import Layout, Slot
from pyptx.frontend.tiles.staging import Arena, Stored
from pyptx.frontend.tiles.survey import Survey, tile_operands
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.builder import constant
from pyptx.ir.types import I32, I64

Elements = dict[Slot, ir.Value]


class Held(NamedTuple):
    """A tile in registers."""

    layout: Layout
    elements: Elements


class Line(NamedTuple):
    """An index along one axis of a tile, from the indices of the layout that it is wanted in."""

    start: int
    factors: tuple[int, ...]

    def at(self, slot: Slot) -> int:
        return self.start + sum(map(int.__mul__, self.factors, slot))


Look = tuple[Line, ...]  # one for each axis of the tile


def broadcast_look(shape: Shape, rank: int) -> Look:
    first = rank - len(shape)
    return tuple(
        Line(0, tuple(int(n > 1 and other == first + axis) for other in range(rank)))
        for axis, n in enumerate(shape)
    )


def _combined(weights: Sequence[int], look: Look, start: int = 0) -> Line:
    """The weighted sum of the lines."""
    factors = np.array(weights) @ np.array([x.factors for x in look])
    first = start + sum(w * x.start for w, x in zip(weights, look, strict=True))
    return Line(first, tuple(factors.tolist()))


@lru_cache(maxsize=256)
def _through_view(source: Shape, view: Arrangement, look: Look) -> Look | None:
    """None if the view joins axes, so that no sums give its operand's indices."""
    indices = np.array(np.unravel_index(view.positions(), source)).reshape(len(source), -1)
    own = np.indices(view.shape).reshape(len(view.shape), -1)
    steps = Arrangement.dense(view.shape).strides
    weights = indices[:, steps] - indices[:, :1]
    if not np.array_equal(indices[:, :1] + weights @ own, indices):
        return None
    return tuple(
        _combined(w.tolist(), look, int(x)) for w, x in zip(weights, indices[:, 0], strict=True)
    )


@lru_cache(maxsize=256)
def _own_slots(source: Layout, target: Layout, flat: Line, threads: int) -> list[Slot] | None:
    """For each of the target's slots, the source's that has that element; if all threads agree."""

    def numbers(layout: Layout, line: Line) -> Any:
        indices = layout.indices(threads)
        is_inside = (indices < np.array(layout.shape)[:, None, None]).all(0)
        return np.where(is_inside, line.start + np.tensordot(line.factors, indices, 1), -1)

    have = numbers(source, Line(0, Arrangement.dense(source.shape).strides))
    wanted = numbers(target, flat)
    places = {number: place for place, number in enumerate(have[0].tolist())}
    chosen = [places.get(number) for number in wanted[0].tolist()]
    if None in chosen or not ((have[:, chosen] == wanted) | (wanted < 0)).all():
        return None
    return [source.slots[place] for place in chosen]  # type: ignore[index]


class Holdings:
    def __init__(
        self, code: Code, arena: Arena, survey: Survey, assigned: Mapping[ir.Value, Layout]
    ) -> None:
        self._code, self._arena, self._survey, self._assigned = code, arena, survey, assigned
        self.held: dict[ir.Value, Held] = {}
        self.stored: dict[ir.Value, Stored] = {}
        self._fetched: ChainMap[tuple[ir.Value, Layout, Look], Values] = ChainMap()

    @contextmanager
    def inside_region(self) -> Iterator[None]:
        """What is fetched in there cannot be used after it."""
        outer, self._fetched = self._fetched, self._fetched.new_child()
        yield
        self._fetched = outer

    def layout_of(self, tile: ir.Value) -> Layout:
        if tile in self.held:
            return self.held[tile].layout
        shape = tiles.type_of(tile).shape
        return self._assigned.get(tile) or layouts.by_rows(shape, 4, self._code.threads)

    def elements(self, tile: ir.Value, layout: Layout) -> Elements:
        """The tile is broadcast to the layout's shape."""
        look = broadcast_look(tiles.type_of(tile).shape, len(layout.shape))
        return dict(zip(layout.slots, self._fetch(tile, layout, look), strict=True))

    def in_registers(self, tile: ir.Value) -> Held:
        layout = self.layout_of(tile)
        return Held(layout, self.elements(tile, layout))

    def _fetch(self, tile: ir.Value, layout: Layout, look: Look) -> Values:
        if (tile, layout, look) not in self._fetched:
            self._fetched[tile, layout, look] = self._find(tile, layout, look)
        return self._fetched[tile, layout, look]

    def _find(self, tile: ir.Value, layout: Layout, look: Look) -> Values:
        if tile in self.held:
            return self._moved(self.held[tile], layout, look)
        if tile in self.stored:
            return self._read(self.stored[tile], layout, look)
        if isinstance(tile, ir.Constant):
            return [constant(0, tiles.type_of(tile).element)] * len(layout.slots)
        op = self._survey.maker[tile]
        if op.spec is tiles.FULL:
            return [op.args[0]] * len(layout.slots)
        if op.spec is tiles.INDEX:
            return self._indices(layout, look[op.attrs["axis"]])
        if op.spec is tiles.VIEW:
            return self._viewed(op, layout, look)
        return self.mapped(op, layout, look)[op.results.index(tile)]

    def _origin(self, layout: Layout, look: Look) -> Values:
        """Without the lines' starts."""
        code, own = self._code, self._code.origin(layout)
        origin: Values = [constant(0, I32)] * len(look)
        for axis, line in enumerate(look):
            for index, factor in zip(own, line.factors, strict=True):
                origin[axis] = code.add(origin[axis], code.scaled(index, factor))
        return origin

    def _indices(self, layout: Layout, line: Line) -> Values:
        code = self._code
        first = code.b.convert(self._origin(layout, (line,))[0], I64)
        distances = [line.at(slot) for slot in layout.slots]
        values = {n: code.add(first, n) for n in dict.fromkeys(distances)}
        return [values[n] for n in distances]

    def _viewed(self, op: ir.Op, layout: Layout, look: Look) -> Values:
        source = op.args[0]
        view = Arrangement(tiles.type_of(op.result).shape, op.attrs["strides"], op.attrs["offset"])
        if inner := _through_view(tiles.type_of(source).shape, view, look):
            return self._fetch(source, layout, inner)
        flat = _combined(view.strides, look, view.offset)
        return self._moved(self.in_registers(source), layout, (flat,))

    def mapped(self, op: ir.Op, layout: Layout, look: Look) -> list[Values]:
        """For each result of a map, its elements. Equal operands are computed with only once."""
        columns = [self._operand(x, layout, look) for x in tile_operands(op)]
        rows = list(zip(*columns, strict=True))
        if op.spec is ops.SELECT:
            return [[self._code.b.select(op.args[0], *row) for row in rows]]
        results = {row: self._code.apply(op.attrs["body"], row) for row in dict.fromkeys(rows)}
        return [[results[row][i] for row in rows] for i in range(len(op.results))]

    def _operand(self, tile: ir.Value, layout: Layout, look: Look) -> Values:
        shape, nowhere = tiles.type_of(tile).shape, Line(0, (0,) * len(layout.shape))
        lines = zip(shape, look[len(look) - len(shape) :], strict=True)
        return self._fetch(tile, layout, tuple(line if n > 1 else nowhere for n, line in lines))

    def moved(self, held: Held, layout: Layout) -> Elements:
        look = broadcast_look(held.layout.shape, len(layout.shape))
        return dict(zip(layout.slots, self._moved(held, layout, look), strict=True))

    def _moved(self, held: Held, layout: Layout, look: Look) -> Values:
        """A look with one line for several axes counts through them all."""
        shape = held.layout.shape
        is_flat = len(look) < len(shape)
        flat = look[0] if is_flat else _combined(Arrangement.dense(shape).strides, look)
        if slots := _own_slots(held.layout, layout, flat, self._code.threads):
            return [held.elements[slot] for slot in slots]
        element = next(iter(held.elements.values())).type
        if is_flat:
            dense = Stored(constant(0, I32), shape, element, len(shape) - 1)
            stored = self._arena.allocate(dense, self._arena.position)
        else:
            inner = max(reversed(range(len(shape))), key=held.layout.span_of_warp)
            stored = self._arena.plain(shape, element, inner, self._arena.position)
        self._arena.write(stored, *held)
        if is_flat:
            stored = Stored(stored.start, (math.prod(shape),), element, 0)
        return self._read(stored, layout, look)

    def _read(self, stored: Stored, layout: Layout, look: Look) -> Values:
        code = self._code
        distances = [tuple(line.at(slot) for line in look) for slot in layout.slots]
        threads = [x for x in layout.digits if x.thread]
        grain = math.gcd(*(x.step * look[stored.inner].factors[x.axis] for x in threads))
        origin, is_inside = self._origin(layout, look), code.inside(layout)
        groups: dict[tuple[int, ...], list[int]] = {}  # by the padding that a slot may be
        for place, slot in enumerate(layout.slots):
            ends = [n + layout.reach(axis) >= layout.shape[axis] for axis, n in enumerate(slot)]
            groups.setdefault(
                tuple(n if end else -1 for n, end in zip(slot, ends, strict=True)), []
            ).append(place)
        self._arena.before_reading()
        values: dict[int, ir.Value] = {}
        for places in groups.values():
            wanted = [distances[place] for place in places]

            def read(wanted: list[Slot] = wanted) -> Values:
                found = self._arena.read(stored, origin, wanted, grain)
                return [found[x] for x in wanted]

            zeros: Values = [constant(0, stored.element)] * len(places)
            found = code.branch(is_inside(layout.slots[places[0]]), read, zeros.copy)
            values.update(zip(places, found, strict=True))
        return [values[place] for place in range(len(distances))]
