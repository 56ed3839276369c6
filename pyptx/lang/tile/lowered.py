"""What the compiler's own code for tiles calls, to reach the tensor cores."""

from __future__ import annotations

from typing import Any

from pyptx.abi.types import ScalarType, u32
from pyptx.lang.compile_time import Const
from pyptx.lang.cuda.barriers import elect_one
from pyptx.lang.cuda.mma import ldmatrix, mma
from pyptx.lang.cuda.wgmma import wgmma, wgmma_wait
from pyptx.lang.threads import WARPGROUP_WARPS, sync_warp
from pyptx.lang.tile.fragments import Accumulator, Operand, Shape
from pyptx.lang.tile.shared import SharedTile

Sums = tuple[Any, ...]  # a thread's own


def tile_at(
    shape: Const[Shape],
    dtype: Const[ScalarType],
    swizzle: Const[int],
    is_transposed: Const[bool],
    panel_bytes: Const[int],
    start: u32,
    left: int,
) -> SharedTile:
    return SharedTile(shape, dtype, swizzle, is_transposed, swizzle, panel_bytes, start, u32(left))


def left_operand(
    shape: Const[Shape], dtype: Const[ScalarType], warps: Const[int], words: tuple[u32, ...]
) -> Operand:
    return Operand(shape, dtype, "a", warps, words)


def by_warp(sums: Sums, a: Operand | SharedTile, b: SharedTile) -> Sums:
    accumulator = Accumulator((a.shape[0], b.shape[1]), 1, list(sums), [True])
    mma(accumulator, a if isinstance(a, Operand) else ldmatrix(a, "a"), ldmatrix(b, "b"))
    return accumulator.values


def by_warpgroup(sums: Sums, a: Operand | SharedTile, b: SharedTile, adds: Const[bool]) -> Sums:
    """The results mean nothing until they have gone through `finished`."""
    accumulator = Accumulator((a.shape[0], b.shape[1]), WARPGROUP_WARPS, list(sums), [True])
    wgmma(accumulator, a, b, adds)
    return tuple(accumulator._values)


def finished(sums: Sums, shape: Const[Shape]) -> Sums:
    wgmma_wait(accumulator := Accumulator(shape, WARPGROUP_WARPS, list(sums), [False]))
    return accumulator.values


def wait_for_products(pending: Const[int]) -> None:
    wgmma_wait(pending=pending)


def elected() -> bool:
    return bool(elect_one())


def rejoin() -> None:
    sync_warp()
