"""What a kernel's tiles are made from, where they are used, and what is known of its integers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from pyptx.frontend.core.array_values import Arrangement
from pyptx.ir import nodes as ir
from pyptx.ir import ops, tiles
from pyptx.ir.analysis.effects import changing_arrays, origins_of
from pyptx.ir.analysis.ranges import RangeAnalysis

_RECOMPUTED = (tiles.FULL, tiles.INDEX, tiles.MAP, tiles.VIEW, ops.SELECT)


def tile_operands(op: ir.Op) -> list[ir.Value]:
    return [x for x in op.args if tiles.is_tile(x)]


def has_tiles(op: ir.Op) -> bool:
    return op.spec in tiles.ALL or any(map(tiles.is_tile, (*op.args, *op.results)))


class Survey:
    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.ops: list[ir.Op] = []  # in source order
        self.position: dict[ir.Op, int] = {}
        self.end: dict[ir.Op, int] = {}  # the position of the last op inside it
        self.loops: dict[ir.Op, tuple[ir.Op, ...]] = {}  # around it, from the outermost
        self.region: dict[ir.Op, ir.Region] = {}
        self.maker: dict[ir.Value, ir.Op] = {}  # for a loop's parameter, the loop
        self.uses: defaultdict[ir.Value, list[ir.Op]] = defaultdict(list)
        self.concerned: set[ir.Op] = set()  # those with tiles, and those around them
        self._visit(module.entry.body, ())
        self.origins = origins_of(module)
        self.changing = changing_arrays(module)
        self._ranges = RangeAnalysis(module.entry)
        self._ranges.settle()
        self._ranges.walk()
        # These need no memory and no other thread, so they are computed wherever they are used.
        self._free: set[ir.Value] = set()
        for op in self.ops:
            if op.spec in _RECOMPUTED and all(map(self.is_free, tile_operands(op))):
                self._free.update(op.results)

    def _visit(self, region: ir.Region, loops: tuple[ir.Op, ...]) -> bool:
        for op in region.ops:
            self.position[op], self.loops[op], self.region[op] = len(self.ops), loops, region
            self.ops.append(op)
            for arg in op.args:
                self.uses[arg].append(op)
            self.maker |= dict.fromkeys(
                [*op.results, *(x for r in op.regions for x in r.params)], op
            )
            inner = (*loops, op) if op.spec is ops.LOOP else loops
            if any([self._visit(x, inner) for x in op.regions]) or has_tiles(op):  # noqa: C419
                self.concerned.add(op)
            self.end[op] = len(self.ops) - 1
        return not self.concerned.isdisjoint(region.ops)

    def fact(self, value: ir.Value) -> ir.Fact:
        return self._ranges.of(value)

    def is_free(self, tile: ir.Value) -> bool:
        return tile in self._free or isinstance(tile, ir.Constant)

    def all_of(self, *specs: ops.OpSpec) -> list[ir.Op]:
        return [op for op in self.ops if op.spec in specs]

    def inside(self, op: ir.Op) -> list[ir.Op]:
        return self.ops[self.position[op] + 1 : self.end[op] + 1]

    def readers(self, tile: ir.Value) -> Iterator[ir.Op]:
        """Its uses. A view is read only where that is used."""
        for op in self.uses[tile]:
            yield from self.readers(op.result) if op.spec is tiles.VIEW else [op]

    def last_use(self, tile: ir.Value) -> int:
        """A loop that it was made before uses it until its own end."""
        maker = self.maker[tile]
        around = {maker, *self.loops[maker]}
        ends = [
            next((self.end[x] for x in self.loops[op] if x not in around), self.position[op])
            for op in self.readers(tile)
        ]
        return max(ends, default=self.position[maker])

    def without_transpose(self, tile: ir.Value) -> tuple[ir.Value, bool]:
        """A matrix as it was before any `.T`, and whether there was one."""
        op = self.maker.get(tile)
        if op and op.spec is tiles.VIEW and axes_of_view(op) == (1, 0):
            shape = tiles.type_of(op.args[0]).shape
            if shape == tiles.type_of(tile).shape[::-1]:
                return op.args[0], True
        return tile, False

    def is_steady(self, pointer: ir.Value) -> bool:
        """Whether it points into arguments that the kernel never writes."""
        found = self.origins(pointer)
        arrays = self.module.arrays
        return bool(found) and all(x in arrays and x not in self.changing for x in found)


def axes_of_view(op: ir.Op) -> tuple[int | None, ...] | None:
    """Which of its operand's axes each of a view's runs along, in steps of one; if each does."""
    source, shape = tiles.type_of(op.args[0]).shape, tiles.type_of(op.result).shape
    strides = Arrangement.dense(source).strides
    axes: list[int | None] = []
    for length, stride in zip(shape, op.attrs["strides"], strict=True):
        if length > 1 and not (stride and stride in strides):
            return None
        axis = strides.index(stride) if length > 1 else None
        if axis is not None and (axis in axes or length > source[axis]):
            return None
        axes.append(axis)
    return tuple(axes)


def words_for(type: tiles.TileType, slots: int) -> int:
    """Registers. Python's integers mostly turn out to need one, and a bool none of its own."""
    bits = min(type.element.bits, 32) if type.element.is_int else type.element.bits
    return math.ceil(slots * bits / 32) if bits > 1 else 0
