"""Matrix products on tensor cores, with a Python function fused in as the epilogue."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

import pyptx as px
from pyptx import cuda, tile

from ..support.arguments import Call, Layout, interned, is_array, layout_of, permuted
from ..support.hardware import VECTOR_BYTES, capability, multiprocessors
from ..support.indexing import broadcast_index, ceil_div, tile_position, unravel
from . import ampere, hopper
from .hopper import DEPTH_BYTES, STORE_COLUMNS, Tiling, factor_tiles

_HALVES = (px.f16, px.bf16)
_FP8 = (px.f8e4m3, px.f8e5m2)
_RESULTS = frozenset({*_HALVES, px.f32})
_MAX_CHECKED = 1024
_checked: dict[tuple[Layout, Layout, int], Any] = {}
_PATCH_ROWS = 2048
_MAX_RANK = 5
_MAX_LENGTH = (1 << 31) - 1024
# The time for one tile, in units of its columns: narrow tiles wait for shared memory.
_COSTS = {256: 256, 128: 150, 64: 110}


class _Plan(NamedTuple):
    tiling: Tiling | None  # None for `mma.sync`
    transposed: tuple[bool, bool]
    is_whole: bool
    by_tma: bool  # is how the result is written


def _finished(sums: Any, c: Any, corner: Any, plan: Any, epilogue: Any, args: Any) -> Any:
    if epilogue is None:
        return sums
    *batch, top, left = corner

    def apply(value: Any, row: int, column: int) -> Any:
        row, column = top + row, left + column
        if not plan.is_whole:  # the result is dropped, but the epilogue must not read outside
            row, column = min(row, c.shape[-2] - 1), min(column, c.shape[-1] - 1)
        px.assume(row >= 0 and column >= 0)
        return epilogue(value, (*batch, row, column), *args)

    return sums.map(apply)


def _factors(a: Any, b: Any, stages: px.Const[int], shape: px.Const[Any], plan: Any) -> Any:
    depth = DEPTH_BYTES // a.itemsize
    return (
        factor_tiles(stages, (shape[0], depth), a.dtype, plan.transposed[0]),
        factor_tiles(stages, (depth, shape[1]), b.dtype, plan.transposed[1]),
    )


def _corner(c: Any, number: Any, rows: px.Const[int], columns: px.Const[int]) -> Any:
    down, across = ceil_div(c.shape[-2], rows), ceil_div(c.shape[-1], columns)
    *batch, within = unravel(number, (*c.shape[:-2], down * across))
    row, column = tile_position(within, down, across, _PATCH_ROWS // rows)
    return (*batch, row * rows, column * columns)


@px.kernel(max_threads=hopper.THREADS, min_blocks=1)
def _by_wgmma(
    a: Any, b: Any, c: Any, count: int, plan: px.Const[_Plan], epilogue: px.Const[Any], args: Any
) -> None:
    tiling: Any = plan.tiling
    depth = DEPTH_BYTES // a.itemsize
    factors = _factors(a, b, tiling.stages, tiling[:2], plan)
    if plan.by_tma:
        staging = hopper.staging_tiles(c.dtype, min(2, tiling.columns // STORE_COLUMNS))

    def locate(number: int) -> Any:
        *batch, top, left = _corner(c, number, tiling.rows * tiling.cluster, tiling.columns)
        return (*batch,), top + px.cluster_rank() * tiling.rows, left

    def load(left: Any, right: Any, place: Any, step: int, barrier: Any) -> None:
        batch, top, first = place

        def load_part(part: Any, column: int, receivers: int) -> None:
            index = (*broadcast_index(batch, b.shape[:-2]), step * depth, first + column)
            cuda.tma_load(part, b, index, barrier, receivers)

        cuda.tma_load(left, a, (*broadcast_index(batch, a.shape[:-2]), top, step * depth), barrier)
        hopper.load_shared_factor(right, load_part)

    def finish(sums: Any, place: Any, row: int, column: px.Const[int]) -> None:
        batch, top, left = place[0], place[1] + row, place[2] + column
        sums = _finished(sums, c, (*batch, top, left), plan, epilogue, args)

        def store(source: Any, first: int) -> None:
            cuda.tma_store(c, (*batch, top + first, left), source)

        if plan.by_tma:
            hopper.store_through(staging, column // STORE_COLUMNS, sums, store)
        else:
            tile.store(c[batch], (top, left), sums, edge=not plan.is_whole)

    hopper.multiply(tiling, factors, count, ceil_div(a.shape[-1], depth), locate, load, finish)


@px.kernel(max_threads=ampere.THREADS)
def _by_mma(
    a: Any, b: Any, c: Any, plan: px.Const[_Plan], epilogue: px.Const[Any], args: Any
) -> None:
    size, depth, edge = ampere.SIZE, DEPTH_BYTES // a.itemsize, not plan.is_whole
    *batch, top, first = _corner(c, px.block_idx.x, size, size)
    x, y = a[broadcast_index(batch, a.shape[:-2])], b[broadcast_index(batch, b.shape[:-2])]

    def load(left: Any, right: Any, step: int) -> None:
        tile.copy_async(left, x, (top, step * depth), ampere.THREADS, edge)
        tile.copy_async(right, y, (step * depth, first), ampere.THREADS, edge)

    def finish(sums: Any, row: int, column: int) -> None:
        corner = (*batch, top + row, first + column)
        sums = _finished(sums, c, corner, plan, epilogue, args)
        tile.store(c[corner[:-2]], corner[-2:], sums, edge)

    factors = _factors(a, b, ampere.STAGES, (size, size), plan)
    ampere.multiply(factors, ceil_div(a.shape[-1], depth), load, finish)


def _choose_tiling(batch: int, m: int, n: int, processors: int, promotes: bool) -> Tiling:
    down = ceil_div(m, 128)

    def cost(columns: int) -> int:
        return ceil_div(batch * down * ceil_div(n, columns), processors) * _COSTS[columns]

    columns = min(_COSTS, key=cost)
    is_paired = columns > 64 and (down % 2 == 0 or down > 32)
    return Tiling(128, columns, 1 + is_paired, promotes)


@lru_cache(1024)
def _plan(
    a: Layout, b: Layout, c: Layout, device: px.Device, generation: int, promotes: bool
) -> tuple[_Plan, int, int]:
    """Also the number of tiles, and that of blocks."""
    (*batch, m, n), processors = c.shape, multiprocessors(device)
    transposed = not a.has_vectors(), b.itemsize == 1 or not b.has_vectors()
    if generation != 90:
        count = math.prod(batch) * ceil_div(m, ampere.SIZE) * ceil_div(n, ampere.SIZE)
        is_whole = m % ampere.SIZE == n % ampere.SIZE == a.shape[-1] * a.itemsize % DEPTH_BYTES == 0
        return interned(_Plan(None, transposed, is_whole, False)), count, count
    tiling = _choose_tiling(math.prod(batch), m, n, processors, promotes)
    rows = tiling.rows * tiling.cluster
    count = math.prod(batch) * ceil_div(m, rows) * ceil_div(n, tiling.columns)
    by_tma = c.dtype in _HALVES and c.has_vectors() and n * c.itemsize % VECTOR_BYTES == 0
    plan = _Plan(tiling, transposed, m % rows == n % tiling.columns == 0, by_tma)
    return interned(plan), count, min(count, processors // tiling.cluster) * tiling.cluster


def _is_readable(layout: Layout, depth_axis: int) -> bool:
    """fp8 must be adjacent along the depth."""
    axes = (depth_axis,) if layout.itemsize == 1 else (-1, -2)
    return any(map(layout.has_vectors, axes))


def _readable(call: Call, array: Any, depth_axis: int) -> Any:
    if _is_readable(layout := layout_of(array), depth_axis):
        return array
    if layout.itemsize == 2 or depth_axis == -1:
        return call.with_vectors(array)
    axes = *range(layout.ndim - 2), layout.ndim - 1, layout.ndim - 2
    return permuted(call.with_vectors(permuted(array, *axes)), *axes)


def _result_shape(a: Layout, b: Layout) -> tuple[int, ...] | None:
    if not (2 <= a.ndim <= _MAX_RANK and 2 <= b.ndim <= _MAX_RANK and a.shape[-1] == b.shape[-2]):
        return None
    try:
        return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    except ValueError:
        return None


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    dtype: Any = None,
    epilogue: Callable[..., Any] | None = None,
    args: tuple[Any, ...] = (),
    fast_fp8: bool = False,
) -> Any:
    """`a @ b` for f16, bf16 or fp8, added up in f32. Leading axes are batches, and broadcast.

    The result is f16, bf16 or f32: `dtype`, or `out`'s, or the factors' (for fp8, bf16). Each
    element is `epilogue(sum, index, *args)`, which may be called more than once. `fast_fp8` leaves
    all the adding to Hopper's tensor cores, which keep only about 14 bits.
    """
    args = args if isinstance(args, tuple) else (args,)
    call = Call("matmul", a, b, *[x if is_array(x) else None for x in args], out=out)
    (a, b, *arrays), (x, y, *_) = call.arrays, call.layouts
    generation = capability(call.device)
    if (known := _checked.get(key := (x, y, generation))) is None:
        known = _check(call, x, y, generation)
        if len(_checked) >= _MAX_CHECKED:
            _checked.clear()
        _checked[key] = known
    shape, usual, is_fp8, is_ready = known
    c = call.output(shape, dtype or (usual if out is None else None))
    if (z := call.output_layout).dtype not in _RESULTS:
        call.require(False, "the result must be f16, bf16 or f32", "set `dtype`")
    if not z.size:
        return call.finish(c)
    if not is_ready:
        if not x.size:
            a, b = (
                call.zeros(n, x.dtype)
                for n in ((shape[-2], VECTOR_BYTES), (VECTOR_BYTES, shape[-1]))
            )
        a, b = _readable(call, a, -1), _readable(call, b, -2)
        x, y = layout_of(a), layout_of(b)
    plan, count, grid = _plan(x, y, z, call.device, generation, is_fp8 and not fast_fp8)
    if args:
        args = tuple([arg if x is None else x for arg, x in zip(args, arrays, strict=True)])
    if tiling := plan.tiling:
        _by_wgmma.launch(
            a,
            b,
            c,
            count,
            plan,
            epilogue,
            args,
            grid=grid,
            block=hopper.THREADS,
            cluster=tiling.cluster,
        )
    else:
        _by_mma[grid, ampere.THREADS](a, b, c, plan, epilogue, args)
    return call.finish(c)


def _check(call: Call, x: Layout, y: Layout, generation: int) -> tuple[Any, Any, bool, bool]:
    """The result's shape and usual type, whether this is fp8, and whether no copy is needed."""
    is_fp8 = x.dtype in _FP8 and y.dtype in _FP8
    is_typed = is_fp8 or (x.dtype is y.dtype and x.dtype in _HALVES)
    call.require(is_typed, "both factors must be f16, bf16 or fp8", "for f32, use sgemm")
    shape: Any = _result_shape(x, y)
    hint = f"give each 2 to {_MAX_RANK} axes"
    call.require(shape, "the shapes must be (..., M, K) and (..., K, N)", hint)
    call.require(max(*shape, x.shape[-1]) < _MAX_LENGTH, "an axis is too long", "split it")
    hint = "it needs sm_80, and sm_89 for fp8"
    call.require(generation >= (89 if is_fp8 else 80), "this GPU lacks the instructions", hint)
    is_ready = x.size > 0 and _is_readable(x, -1) and _is_readable(y, -2)
    return shape, px.bf16 if is_fp8 else x.dtype, is_fp8, is_ready


def gelu(x: Any) -> Any:
    """For kernels and epilogues: GELU in its tanh form, as an f32."""
    scale = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)
    x = px.f32(x)
    return x * cuda.approx_reciprocal(
        1 + cuda.approx_exp2(x * (scale + scale * 0.044715 * (x * x)))
    )
