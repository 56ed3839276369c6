"""Which thread holds which elements of a tile.

An element's index is written in mixed radix. Some of its digits choose the thread, and the others
one of that thread's *slots*. Threads that differ in no digit hold copies. Digits may reach past the
tile's edge, and what lies there is padding.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyptx.frontend.core.array_values import Shape

WARP = 32
SECTOR_BYTES = 32  # the least that global memory moves
Slot = tuple[int, ...]  # the distance from a thread's first element, along each axis


class Digit(NamedTuple):
    axis: int
    step: int
    base: int  # how many values it has
    thread: int = 0  # it is `thread_idx.x // thread % base`; with 0, it chooses a slot

    @property
    def is_of_lanes(self) -> bool:
        return 0 < self.thread < WARP


@dataclass(frozen=True)
class Layout:
    shape: Shape
    digits: tuple[Digit, ...]

    @classmethod
    def of(cls, shape: Sequence[int], digits: Iterable[Digit]) -> Layout:
        return cls(tuple(shape), tuple(sorted(x for x in digits if x.base > 1)))

    def along(self, axis: int) -> list[Digit]:
        """From the least significant."""
        return [x for x in self.digits if x.axis == axis]

    @cached_property
    def slots(self) -> list[Slot]:
        return list(itertools.product(*map(self.offsets, range(len(self.shape)))))

    def offsets(self, axis: int) -> list[int]:
        own = [range(0, x.base * x.step, x.step) for x in self.along(axis) if not x.thread]
        return sorted(
            n for parts in itertools.product(*own) if (n := sum(parts)) < self.shape[axis]
        )

    def reach(self, axis: int) -> int:
        """The furthest that a thread's first element lies."""
        return sum((x.base - 1) * x.step for x in self.along(axis) if x.thread)

    def run(self, axis: int) -> int:
        """How many adjacent elements a thread has."""
        return next((x.base for x in self.along(axis) if x.step == 1 and not x.thread), 1)

    def span_of_warp(self, axis: int) -> int:
        """How many adjacent elements a warp reaches with one access."""
        span = self.run(axis)
        for digit in self.along(axis):
            if digit.step == span and digit.is_of_lanes:
                span *= digit.base
        return span

    def seen_as(self, shape: Shape, axes: Sequence[int | None]) -> Layout:
        """For a tile whose axes are these of this one's. None stands for a new one."""
        places = {old: new for new, old in enumerate(axes) if old is not None and shape[new] > 1}
        return Layout.of(
            shape, [x._replace(axis=places[x.axis]) for x in self.digits if x.axis in places]
        )

    def indices(self, threads: int) -> NDArray[Any]:
        """By axis, thread and slot."""
        first = np.zeros((len(self.shape), threads, 1), np.int64)
        for axis, step, base, thread in self.digits:
            if thread:
                first[axis, :, 0] += np.arange(threads) // thread % base * step
        return np.asarray(first + np.array(self.slots).T[:, None, :])


def blocked(
    shape: Shape, order: Sequence[int], runs: Sequence[int], threads: int, most_lanes: int = WARP
) -> Layout:
    """Neighbouring lanes hold neighbouring runs. `order` starts with the axis of adjacent items.

    Warps take the outer axes if they can, so that a row is reduced without shared memory.
    """
    digits, spans = list[Digit](), [1] * len(shape)

    def add(axis: int, base: int, thread: int = 0) -> None:
        digits.append(Digit(axis, spans[axis], base, thread))
        spans[axis] *= base

    def left(axis: int) -> int:
        return -(-shape[axis] // spans[axis])

    for axis, run in zip(order, runs, strict=False):
        while run > 1 and (
            shape[axis] % run or math.prod(shape) < threads * run * math.prod(spans)
        ):
            run //= 2
        add(axis, run)
    lanes = 1
    for place, axis in enumerate(order):
        room = min(WARP // lanes, WARP if place else most_lanes)
        exact, others = math.gcd(left(axis), room), math.prod(map(left, order[place + 1 :]))
        fills_the_warp = others >= WARP // lanes // exact and (place or exact * spans[axis] >= 8)
        base = exact if fills_the_warp else min(room, 1 << (left(axis) - 1).bit_length())
        add(axis, base, lanes)
        lanes *= base
    warps, shares = threads // WARP, [1] * len(shape)
    for axis in reversed(order):
        shares[axis] = math.gcd(warps, left(axis))
        warps //= shares[axis]
    roomiest = max(order, key=lambda axis: left(axis) // shares[axis])
    if left(roomiest) > shares[roomiest]:
        shares[roomiest] *= warps
    thread = WARP
    for axis in order:
        add(axis, shares[axis], thread)
        thread *= shares[axis]
        add(axis, left(axis))
    return Layout.of(shape, digits)


def by_rows(shape: Shape, run: int, threads: int) -> Layout:
    return blocked(shape, range(len(shape))[::-1], [run], threads)


def fragments(shape: Shape, part: Shape, splits: Shape, warps: int) -> Layout:
    """As tensor cores hold a matrix. Each unit of one or four `warps` has a `part` of it."""
    rows, columns = part
    unit = WARP * warps
    return Layout.of(
        shape,
        [
            *(Digit(1, 1, 2), Digit(1, 2, 4, 1), Digit(1, 8, columns // 8)),
            *(Digit(0, 1, 8, 4), Digit(0, 8, 2), Digit(0, 16, warps, WARP)),
            Digit(0, 16 * warps, rows // (16 * warps)),
            Digit(0, rows, splits[0], unit),
            Digit(1, columns, splits[1], unit * splits[0]),
        ],
    )
