"""Chooses how a matrix product is computed, and how its result is shared among the warps."""

from __future__ import annotations

import enum
from typing import NamedTuple

from pyptx.abi.target import Target
from pyptx.frontend.core.array_values import Shape
from pyptx.frontend.tiles import layouts
from pyptx.frontend.tiles.layouts import WARP, Layout
from pyptx.frontend.tiles.staging import Stored, swizzled
from pyptx.ir import nodes as ir
from pyptx.ir import tiles
from pyptx.ir.types import BF16, F8E4M3, F8E5M2, F16, I8, Type, round_up

DEPTH_BYTES = 32  # of each factor's row, that one instruction multiplies
MAX_COLUMNS = 256  # of one wgmma
_BLOCK = 16  # rows and columns that a warp takes at a time
_GROUP_WARPS = 4
_REGISTER_TILE = (4, 4)  # without tensor cores: adjacent columns and rows of a thread
FP8 = (F8E4M3, F8E5M2)


class Unit(enum.Enum):
    THREAD = enum.auto()  # plain arithmetic
    WARP = enum.auto()  # mma.sync
    WARPGROUP = enum.auto()  # wgmma


class Plan(NamedTuple):
    unit: Unit
    layout: Layout  # of the result
    part: Shape = ()  # of it, that one unit has
    splits: Shape = ()  # how many parts lie down and across
    depth: int = 0  # with its padding

    @property
    def warps(self) -> int:
        return _GROUP_WARPS if self.unit is Unit.WARPGROUP else 1

    def factor_shape(self, side: int) -> Shape:
        """With its padding. Side 0 is the left factor."""
        length = self.part[side] * self.splits[side]
        return (self.depth, length) if side else (length, self.depth)

    def format_for(self, side: int, element: Type, inner: int) -> Stored:
        """How it can read a factor. Unless it has 16 bits, its items lie along the depth."""
        if inner != side or element.size != 2:
            return swizzled(self.factor_shape(side), element, 1 - side)
        part = _GROUP_WARPS * _BLOCK if self.warps > 1 and not side else self.part[side]
        return swizzled(self.factor_shape(side), element, inner, part)

    def left_layout(self, type: tiles.TileType) -> Layout | None:
        """In which the left factor can stay in registers."""
        if self.unit is Unit.THREAD or type.element.size != 2 or type.shape[1] != self.depth:
            return None
        part, splits = (self.part[0], self.depth), (self.splits[0], 1)
        return layouts.fragments(type.shape, part, splits, self.warps)


def plan_for(op: ir.Op, target: Target, threads: int, keeps_rows: bool) -> Plan:
    """With `keeps_rows`, a warp gets whole rows if it can, as later steps will want them."""
    left, shape = tiles.type_of(op.args[0]), tiles.type_of(op.result).shape
    element, warps = left.element, threads // WARP
    is_taken = element in (F16, BF16, I8) or op.attrs["tf32"]
    if not (is_taken and target.capability >= 80) and not (
        element in FP8 and target.capability >= 89
    ):
        layout = layouts.blocked(shape, (1, 0), _REGISTER_TILE, threads, most_lanes=8)
        return Plan(Unit.THREAD, layout)
    depth = round_up(left.shape[1], DEPTH_BYTES // element.size)
    if target.capability == 90 and warps % _GROUP_WARPS == 0:
        for down, across in reversed(_splits(warps // _GROUP_WARPS, leaves_idle=False)):
            part = shape[0] // down, shape[1] // across
            is_even = not (
                shape[0] % (down * _GROUP_WARPS * _BLOCK) or shape[1] % (across * _BLOCK)
            )
            if is_even and part[1] <= MAX_COLUMNS:
                layout = layouts.fragments(shape, part, (down, across), _GROUP_WARPS)
                return Plan(Unit.WARPGROUP, layout, part, (down, across), depth)

    def part_for(splits: Shape) -> Shape:
        return tuple(round_up(-(-n // k), _BLOCK) for n, k in zip(shape, splits, strict=True))

    def cost(splits: Shape) -> tuple[int, ...]:
        rows, columns = part_for(splits)
        return rows * columns, splits[1] if keeps_rows else rows + columns, splits[0] * splits[1]

    splits = min(_splits(warps, leaves_idle=True), key=cost)
    layout = layouts.fragments(shape, part_for(splits), splits, 1)
    return Plan(Unit.WARP, layout, part_for(splits), splits, depth)


def _splits(units: int, leaves_idle: bool) -> list[Shape]:
    """From the fewest parts down. A unit without a part of its own repeats another's."""
    counts = range(1, units + 1)
    return [
        (down, across)
        for down in counts
        for across in counts
        if down * across == units or (leaves_idle and units % (down * across) == 0)
    ]
