"""Tiles: arrays that a whole block holds, and that mean what NumPy's of the same shape do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pyptx.lang import atomic
from pyptx.lang.compile_time import Const
from pyptx.lang.internal import choose
from pyptx.lang.primitive import primitive

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from pyptx import Array
    from pyptx.lang.tile.shared import SharedTile

    _Array: TypeAlias = NDArray[Any]
else:
    _Array = object

Index: TypeAlias = int | Sequence[int]


class Tile(_Array):
    """An array that the block holds between its threads. All of them must use it alike."""


@primitive
def load(array: Array | SharedTile, corner: Index, shape: Index, fill: float = 0) -> Tile:
    """The elements from `corner` on. Outside the array, as at negative indices, they are `fill`."""
    raise NotImplementedError


@primitive
def store_tile(array: Array | SharedTile, corner: Index, tile: Tile) -> None:
    """`px.tile.store`, for a tile."""


@primitive
def full(shape: Index, value: float, dtype: DTypeLike | None = None) -> Tile:
    """A tile of one number. By default it has that number's type, or f32 for a Python float."""
    raise NotImplementedError


@primitive
def arange(n: int) -> Tile:
    """The integers from 0 to `n - 1`."""
    raise NotImplementedError


@primitive
def gather(array: Array, indices: Any, mask: Any = None, fill: float = 0) -> Tile:
    """`array[indices]`, for a tile or an integer along each axis; `fill` where `mask` is false."""
    raise NotImplementedError


@primitive
def scatter(array: Array, indices: Any, tile: Any, mask: Any = None) -> None:
    """`array[indices] = tile`, where `mask` is true. Of those with one index, any may win."""


@primitive
def atomic_add(array: Array, corner: Index, tile: Tile) -> None:
    """Add each element to the array's, atomically. What lies outside the array is dropped."""


@primitive
def map(function: Callable[..., Any], *tiles: Any) -> Any:
    """A plain function of each element, with broadcasting. If it gives a tuple, so does this."""


@primitive
def dot(a: Tile, b: Tile, tf32: bool = False) -> Tile:
    """`a @ b`. With `tf32`, tensor cores may multiply f32 factors, cut to 10 bits of fraction."""
    raise NotImplementedError


# What some of those do with one element.


def is_inside(array: Any, index: tuple[int, ...]) -> Any:
    result = True
    for i, n in zip(index, array.shape, strict=True):
        result &= (i >= 0) & (i < n)
    return result


def read_one(array: Any, fill: Any, mask: Any, *index: int) -> Any:
    return array[index] if mask else array.dtype(fill)


def read_without_branch(array: Any, fill: Any, mask: Any, *index: int) -> Any:
    """For an array that is not empty. LLVM can then join the reads of adjacent elements."""
    return choose(mask, array[tuple([choose(mask, i, 0) for i in index])], array.dtype(fill))


def write_one(array: Any, value: Any, mask: Any, *index: int) -> tuple[()]:
    if mask:
        array[index] = value
    return ()


def add_one(array: Any, value: Any, mask: Any, *index: int) -> tuple[()]:
    if mask:
        atomic.add(array, index, value)
    return ()


def triangle(t: Any, k: Any, is_lower: Const[bool]) -> Any:
    """`np.tril` or `np.triu`."""
    above = arange(t.shape[-1]) - arange(t.shape[-min(t.ndim, 2)])[:, None]
    return np.where(above <= k if is_lower else above >= k, t, np.zeros_like(t))
