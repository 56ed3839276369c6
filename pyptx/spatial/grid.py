"""`Grid`: the points within a radius, by a hash table of cells that are that wide."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import pyptx as px
from pyptx.spatial.arguments import MAX_COUNT, given
from pyptx.spatial.cells import Axis, bucket_of, cell_type, make_axis
from pyptx.spatial.shapes import VectorLike, is_finite
from pyptx.spatial.sorting import count_while, sort

Point: TypeAlias = NDArray[np.floating]
Periods: TypeAlias = "float | Sequence[float | None] | NDArray[np.floating] | None"

_MIN_BUCKETS = 64
_LARGEST_LENGTH = {px.f32: 1e15, px.f64: 1e150}  # so that squares neither overflow nor vanish


class _Table(NamedTuple):
    """The points, sorted by their buckets."""

    starts: px.Array  # of each bucket, and then the end of the last
    points: px.Array  # wrapped into their periods; a row of three is padded, to be one load
    cells: px.Array
    order: px.Array


def _table_lengths(count: int) -> tuple[int, int, int, int]:
    buckets = _MIN_BUCKETS
    while buckets < 2 * count and buckets < MAX_COUNT:
        buckets *= 2
    return buckets + 1, count, count, count


def _empty_table(count: int, like: px.Array) -> _Table:
    width = 2 if like.shape[1] == 2 else 4
    return _Table(
        px.empty(_table_lengths(count)[0], px.i32, like.device),
        px.empty((count, width), like.dtype, like.device),
        px.empty((count, width), cell_type(like.dtype), like.device),
        px.empty(count, px.i32, like.device),
    )


def _wrapped(axes: tuple[Axis, ...], point: VectorLike) -> Point:
    real = type(axes[0].reach)
    coordinates = np.array(point, real).reshape(len(axes))
    return np.array([axis.wrapped(x) for axis, x in zip(axes, coordinates, strict=True)])


def _shortest(axes: tuple[Axis, ...], difference: Point) -> Point:
    return np.array([axis.shortest(x) for axis, x in zip(axes, difference, strict=True)])


def _cell_of(axes: tuple[Axis, ...], point: Point) -> list[int]:
    return [axis.cell(x) for axis, x in zip(axes, point, strict=True)]


def _load_row(rows: px.Array, i: int, length: int) -> Point:
    return np.array(px.load(rows, (i, 0), 2 if length == 2 else 4, aligned=True)[:length])


@px.kernel(wraparound=False)
def _find_buckets(points: px.Array, axes: tuple[Axis, ...], buckets: int, keys: px.Array) -> None:
    """A point that is not finite goes after all the buckets."""
    if (i := px.global_idx.x) < len(points):
        point = _wrapped(axes, points[i])
        keys[i] = bucket_of(_cell_of(axes, point), buckets) if is_finite(point) else buckets


@px.kernel(wraparound=False)
def _fill_table(
    points: px.Array, axes: tuple[Axis, ...], keys: px.Array, order: px.Array, table: _Table
) -> None:
    i = px.global_idx.x
    if i < len(table.starts):
        table.starts[i] = count_while(lambda k: keys[k] < i, len(keys))
    if i < len(points):
        point = _wrapped(axes, points[order[i]])
        px.store(table.points, (i, 0), (*point,))
        px.store(table.cells, (i, 0), _cell_of(axes, point))
        table.order[i] = order[i]


@px.op
def _build(points: px.Array, axes: tuple[Axis, ...], table: _Table) -> None:
    points, count, ends = px.stop_gradient(points), points.shape[0], table.starts.shape[0]
    keys = px.empty(count, px.u32)
    _find_buckets.over(count)(points, axes, ends - 1, keys)
    _fill_table.over(ends)(points, axes, *sort(keys), table)


def _checked_length(name: str, length: object, real: type[px.f32] | type[px.f64]) -> float:
    if not isinstance(length, numbers.Real):
        raise TypeError(f"`{name}` must be a number, not a {type(length).__name__}")
    largest = _LARGEST_LENGTH[real]
    if not 1 / largest <= float(length) <= largest:
        raise ValueError(f"`{name}` must be from {1 / largest:g} to {largest:g}, not {length}")
    return float(real(length))


def _checked_periods(period: Periods, like: px.Array) -> list[float | None]:
    count = like.shape[1]
    given = period.tolist() if period is not None and hasattr(period, "tolist") else period
    periods = [*given] if isinstance(given, Sequence) else [given] * count
    if len(periods) != count:
        raise ValueError(f"the points have {count} axes, but `period` has {len(periods)}")
    return [
        None if x is None or x == math.inf else _checked_length("period", x, like.dtype)
        for x in periods
    ]


@dataclass(eq=False, repr=False)
class Grid:
    """Finds the `points`, of shape (n, 2) or (n, 3) in f32 or f64, within `radius` of a place.

    `period` is a length after which space repeats: one for all axes, or one or None for each. The
    grid keeps a copy of the points. One that is not finite is never found.
    """

    _axes: tuple[Axis, ...]
    _radius: float
    _table: _Table
    _is_on_a_device = True

    def __init__(self, points: object, radius: float, period: Periods = None) -> None:
        array, operand = given("points", points, [px.f32, px.f64], [(2,), (3,)], None)
        self.radius, self.period = radius, period
        self._axis_count, self._room = array.shape[1], _empty_table(array.shape[0], array)
        self.update(operand)

    def update(self, points: object) -> None:
        """Build it again, with `radius` and `period` as they are now.

        It takes new memory only for more points than it has room for.
        """
        kept = self._room.points
        array, operand = given("points", points, [kept.dtype], [(self._axis_count,)], kept)
        radius = _checked_length("radius", self.radius, array.dtype)
        periods = _checked_periods(self.period, array)
        axes = tuple(make_axis(radius, period, array.dtype) for period in periods)
        count = array.shape[0]
        if count > kept.shape[0]:
            self._room = _empty_table(min(count + count // 4, MAX_COUNT), array)
        parts = zip(self._room, _table_lengths(count), strict=True)
        table = _Table(*(part[:length] for part, length in parts))
        _build(operand, axes, table)
        self._axes, self._radius, self._table = axes, array.dtype(radius), table

    @property
    def order(self) -> px.Array:
        """The points' indices, cell by cell. Threads that take them in this order share loads."""
        return self._table.order

    def offset(self, start: VectorLike, end: VectorLike) -> Point:
        """In a kernel, `end - start`; along a periodic axis, by the shorter way."""
        return _shortest(self._axes, _wrapped(self._axes, end) - _wrapped(self._axes, start))

    def near(self, point: VectorLike) -> Iterator[int]:
        """In a kernel, each point whose `offset` from this one is no longer than the radius."""
        axes, table = self._axes, self._table
        centre = px.stop_gradient(_wrapped(axes, point))
        for first, length, bucket in self._runs_near(centre):
            for k in range(table.starts[bucket], table.starts[bucket + length]):
                px.assume(k >= 0)
                offset = _shortest(axes, _load_row(table.points, k, len(axes)) - centre)
                if np.dot(offset, offset) <= self._radius * self._radius:
                    # Another run may hash to these buckets too, so each takes only its own cells.
                    steps = _load_row(table.cells, k, len(axes)) - first
                    if (steps[0] >= 0) & (steps[0] < length) & (steps[1:] == 0).all():
                        yield int(table.order[k])

    def _runs_near(self, centre: Point) -> Iterator[tuple[NDArray[np.integer], int, int]]:
        """The cells within reach, as runs along the first axis that have consecutive buckets.

        For each, this gives its first cell, its length and its first bucket.
        """
        axes, buckets = self._axes, len(self._table.starts) - 1
        spans = [axis.span(x) for axis, x in zip(axes, centre, strict=True)]
        corner, counts = np.array(spans).T
        steps = np.zeros_like(counts)
        is_left = is_finite(centre)
        while is_left:
            first = [axis.after(*pair) for axis, *pair in zip(axes, corner, steps, strict=True)]
            bucket = bucket_of(first, buckets)
            length = axes[0].in_a_row(first[0], min(counts[0] - steps[0], buckets - bucket))
            yield np.array(first), length, bucket
            steps[0] += length
            for k in px.unroll(range(1, len(axes))):
                if steps[k - 1] == counts[k - 1]:
                    steps[k - 1], steps[k] = 0, steps[k] + 1
            is_left = steps[-1] < counts[-1]
