"""How a grid cuts space into cells, and hashes those into buckets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import pyptx as px

# 2**32 over the plastic number and over its square, whose multiples spread evenly together.
_MULTIPLIERS = 0xC13F_A9A9, 0x91E1_0DA5
_SLACK = 8  # in roundings: more than a distance and a cell's place can be off by
_MAX_PERIODIC_CELLS = 1 << 30


def cell_type(real: type) -> type[px.i32] | type[px.i64]:
    return px.i32 if real == px.f32 else px.i64


@dataclass(frozen=True)
class OpenAxis:
    """An axis without bounds. Its numbers have the type of the points."""

    reach: float  # the radius, and a little for rounding
    scale: float  # cells in a unit of length

    def wrapped(self, x: float) -> float:
        return x

    def shortest(self, difference: float) -> float:
        return difference

    def cell(self, x: float) -> int:
        """It rises with `x`. Where floats are over a cell apart, each is a cell, without gaps."""
        real, integer = type(x), cell_type(type(x))
        coarse = real(1 / np.finfo(real).eps)
        place = np.floor(x * self.scale)
        beyond = px.bitcast(abs(place), integer) - px.bitcast(coarse, integer)
        size: int = integer(coarse) + beyond if beyond > 0 else integer(abs(place))
        return -size if place < 0 else size

    def span(self, x: float) -> tuple[int, int]:
        """The first of the cells within reach of `x`, and how many they are."""
        first = self.cell(x - self.reach)
        return first, self.cell(x + self.reach) - first + 1

    def after(self, cell: int, steps: int) -> int:
        return cell + steps

    def in_a_row(self, cell: int, count: int) -> int:
        """How many of `count` cells from `cell` on have consecutive numbers."""
        return count


@dataclass(frozen=True)
class PeriodicAxis:
    """An axis whose ends meet, with the methods of `OpenAxis`."""

    reach: float
    scale: float
    period: float
    cells: int

    def wrapped(self, x: float) -> float:
        return x if 0 <= x < self.period else x % self.period

    def shortest(self, difference: float) -> float:
        is_long = abs(difference) > self.period / 2
        return difference - math.copysign(self.period, difference) if is_long else difference

    def cell(self, x: float) -> int:
        return min(cell_type(type(x))(x * self.scale), self.cells - 1)

    def span(self, x: float) -> tuple[int, int]:
        integer = cell_type(type(x))
        first = integer(np.floor((x - self.reach) * self.scale))
        last = integer(np.floor((x + self.reach) * self.scale))
        return self.after(max(first, -self.cells), self.cells), min(last - first + 1, self.cells)

    def after(self, cell: int, steps: int) -> int:
        return (cell + steps) % self.cells

    def in_a_row(self, cell: int, count: int) -> int:
        return min(count, self.cells - cell)


Axis = OpenAxis | PeriodicAxis


def make_axis(radius: float, period: float | None, real: type[px.f32] | type[px.f64]) -> Axis:
    slack = _SLACK * float(np.finfo(real).eps)
    reach = radius * (1 + slack)
    if period is None:
        return OpenAxis(real(reach), real(1 / reach))
    reach = min(reach + period * slack, period)  # wrapping rounds by a share of the period
    cells = min(int(period / reach), _MAX_PERIODIC_CELLS)
    count = cell_type(real)(cells)
    return PeriodicAxis(real(reach), real(cells / period), real(period), count)


def bucket_of(cell: Sequence[int], buckets: int) -> int:
    """Cells that follow each other along the first axis get buckets that do.

    `buckets` is a power of two.
    """
    row: int = px.u32(0)
    for k in px.unroll(range(1, len(cell))):
        row += px.u32(cell[k]) * _MULTIPLIERS[k - 1]
    return int((px.mul_hi(row, px.u32(buckets)) + px.u32(cell[0])) & px.u32(buckets - 1))
