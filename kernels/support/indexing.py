"""Index arithmetic that the kernels share."""

from __future__ import annotations

from typing import Any

import pyptx as px

VECTOR = 16  # bytes in the widest access


def blocks(length: int, tile: int) -> int:
    return (length + tile - 1) // tile


def power_of_two(n: int) -> int:
    """The least one that is not below `n`."""
    return 1 << max(n - 1, 0).bit_length()


def unravel(number: Any, shape: Any) -> Any:
    """The index of element `number` in C order."""
    index: Any = ()
    for length in shape[:0:-1]:
        px.assume(length > 0)
        number, position = divmod(number, length)
        index = (position, *index)
    return (number, *index)[: len(shape)]


def broadcast(index: Any, shape: Any) -> Any:
    """The index into an array of `shape`, which is broadcast to where `index` points."""
    last = index[len(index) - len(shape) :]
    return tuple([i if n > 1 else 0 for i, n in zip(last, shape, strict=True)])


def grouped(number: Any, down: Any, across: Any, height: px.Const[int]) -> tuple[int, int]:
    """The row and column of a tile. Neighbours form a patch, and share data in the L2 cache."""
    group, within = divmod(px.u32(number), px.u32(height * across))
    column, row = divmod(within, px.u32(min(height, down - group * height)))
    return int(group * height + row), int(column)


@px.kernel
def copy_kernel(target: Any, source: Any) -> None:
    if px.global_idx.x < target.size:
        index = unravel(px.global_idx.x, target.shape)
        target[index] = source[index]
