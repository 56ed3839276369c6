"""The shape of a launch, checked against the limits that every device has."""

from __future__ import annotations

import math
import operator
import struct
from typing import Any, NamedTuple

from pyptx.abi.signature import MAX_BLOCK, MAX_CLUSTER, MAX_GRID, MAX_THREADS, SMALL, SMALL_GRID
from pyptx.errors import LaunchError

Extent = tuple[int, int, int]


class Geometry(NamedTuple):
    grid: Extent
    block: Extent
    shared: int
    cluster: Extent = (1, 1, 1)
    cooperative: bool = False
    covers: Extent | None = None  # for `over`: the extent, and the block size that was assumed best
    assumed_threads: int = 0

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1] * self.grid[2]

    @property
    def mode(self) -> tuple[bool, Extent, bool]:
        """What a kernel is specialised on: the last fields of its signature."""
        return self.grid[0] < SMALL_GRID, self.cluster, self.cooperative

    @property
    def threads(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]

    def packed(self) -> bytes:
        """As the native launcher reads it."""
        mode = int.from_bytes(bytes([self.cooperative, *self.cluster]), "little")
        shared = min(self.shared, SMALL)
        return struct.pack("9q", *self.grid, *self.block, shared, mode, self.assumed_threads)


def as_int(value: Any) -> int:
    """`operator.index`, except that a symbol stays one."""
    return value if value.__class__ is int else operator.index(value)


def extent(value: Any, what: str) -> Extent:
    parts = value if isinstance(value, (tuple, list)) else (value,)
    try:
        numbers = [as_int(part) for part in parts]
    except TypeError:
        numbers = []
    if not 1 <= len(numbers) <= 3 or any(n < 0 for n in numbers):
        hint = "to round a quotient up, write `(n + block - 1) // block`, or use `kernel.over(n)`"
        raise LaunchError(
            f"{what} must be one to three integers, none negative, not {value!r}", hint
        )
    x, y, z = *numbers, *[1] * (3 - len(numbers))
    return x, y, z


def geometry(
    grid: Any, block: Any, shared: Any = 0, cluster: Any = 1, cooperative: Any = False
) -> Geometry:
    try:
        size = as_int(shared)
    except TypeError:
        size = -1
    if size < 0:
        raise LaunchError(f"`shared` must be a number of bytes, not {shared!r}", "pass an integer")
    result = Geometry(
        extent(grid, "the grid"),
        extent(block, "the block"),
        size,
        extent(cluster, "`cluster`"),
        bool(cooperative),
    )
    if not 1 <= result.threads <= MAX_THREADS or result.block[2] > MAX_BLOCK[2]:
        raise LaunchError(
            f"a block of {result.block} has {result.threads} threads",
            f"use 1 to {MAX_THREADS} threads, at most {MAX_BLOCK[2]} along z; the order is "
            "kernel[grid, block]",
        )
    if any(map(operator.gt, result.grid, MAX_GRID)):
        hint = "loop with px.grid_range, or put the long axis on x"
        raise LaunchError(f"a grid of {result.grid} is too large; the limits are {MAX_GRID}", hint)
    if not 1 <= math.prod(result.cluster) <= MAX_CLUSTER or any(
        map(operator.mod, result.grid, result.cluster)
    ):
        hint = (
            f"use 1 to {MAX_CLUSTER} blocks, and a grid that is a multiple of the cluster on each "
            "axis"
        )
        raise LaunchError(f"a grid of {result.grid} cannot have clusters of {result.cluster}", hint)
    return result


def covering(value: Any, threads: int) -> Geometry:
    """Blocks of up to `threads` that cover `size`, as wide along x as is useful."""
    size = extent(value, "the extent")
    fitted = [1 << max(n - 1, 0).bit_length() for n in size]
    z = (
        min(fitted[2], 2, threads)
        if size[1] > 1 or size[0] > 1
        else min(fitted[2], threads, MAX_BLOCK[2])
    )
    y = max(1, min(fitted[1], threads // z // min(fitted[0], 32)))
    x = max(1, min(fitted[0], threads // z // y))
    block = (x, y, z)
    grid = tuple(-(-n // b) for n, b in zip(size, block, strict=True))
    return geometry(grid, block)._replace(covers=size, assumed_threads=threads)
