"""Index arithmetic that the kernels share."""

from __future__ import annotations

from collections.abc import Sequence

import pyptx as px

from .types import Index, Shape


def ceil_div(length: int, size: int) -> int:
    """How many pieces of `size` it takes to cover `length`."""
    return (length + size - 1) // size


def next_power_of_two(n: int) -> int:
    """The least one that is not below `n`."""
    return 1 << max(n - 1, 0).bit_length()


def unravel(number: int, shape: Sequence[int]) -> Index:
    """The index of element `number` in C order. The first axis takes whatever is left over."""
    index: Index = ()
    for length in shape[:0:-1]:  # from the last axis back to the second
        px.assume(length > 0)
        number, position = divmod(number, length)
        index = (position, *index)
    return (number, *index) if shape else ()


def broadcast_index(index: Index, shape: Shape) -> Index:
    """The index into an array of `shape`, which is broadcast to where `index` points."""
    last = index[len(index) - len(shape) :]
    return tuple([i if length > 1 else 0 for i, length in zip(last, shape, strict=True)])


def tile_position(number: int, down: int, across: int, band: px.Const[int]) -> tuple[int, int]:
    """The row and column of tile `number`, in a grid of `down` by `across` tiles.

    The numbers run down each column of a `band` of rows. So the tiles that are worked on at one
    time form a patch, and share their data in the L2 cache.
    """
    group, within = divmod(px.u32(number), px.u32(band * across))  # u32 divides fastest
    column, row = divmod(within, px.u32(min(band, down - group * band)))
    return int(group * band + row), int(column)
