"""Matrix products on tensor cores, with a Python function fused in as the epilogue."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import pyptx as px

from ..support.arguments import Call, Layout, is_array, layout_of, permuted
from ..support.dtypes import HALVES
from ..support.hardware import ADA, AMPERE, HOPPER, VECTOR_BYTES, capability, multiprocessors
from ..support.types import ArrayLike, DType, DTypeLike, Shape
from . import matmul_mma, matmul_wgmma
from .matmul_tiles import Epilogue, EpilogueArgs

_FP8 = (px.f8e4m3, px.f8e5m2)
_RESULT_TYPES = frozenset({*HALVES, px.f32})
_MAX_RANK = 5  # TMA's limit
_MAX_LENGTH = (1 << 31) - 1024  # so that an index in the last tile still fits in 32 bits
_MAX_REMEMBERED = 1024


class _Product(NamedTuple):
    """What the factors' layouts settle."""

    shape: Shape
    usual_type: DType
    is_fp8: bool
    needs_copies: bool


_products: dict[tuple[Layout, Layout, int], _Product] = {}


def _is_readable(layout: Layout, depth_axis: int) -> bool:
    """Either axis of a matrix may be the adjacent one; but for fp8, only the depth."""
    if layout.itemsize == 1:
        return layout.has_vectors(depth_axis)
    return layout.has_vectors(-1) or layout.has_vectors(-2)


def _readable(call: Call, array: px.Array, depth_axis: int) -> px.Array:
    """`array`, or a copy that the kernels can read."""
    layout = layout_of(array)
    if _is_readable(layout, depth_axis):
        return array
    if layout.dtype in HALVES or depth_axis == -1:
        return call.with_vectors(array)
    swapped = (*range(layout.ndim - 2), layout.ndim - 1, layout.ndim - 2)
    return permuted(call.with_vectors(permuted(array, *swapped)), *swapped)


def _result_shape(a: Layout, b: Layout) -> Shape:
    """It is empty if the factors do not fit together."""
    if not (2 <= a.ndim <= _MAX_RANK and 2 <= b.ndim <= _MAX_RANK and a.shape[-1] == b.shape[-2]):
        return ()
    try:
        return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    except ValueError:
        return ()


def _check(call: Call, a: Layout, b: Layout, generation: int) -> _Product:
    is_fp8 = a.dtype in _FP8 and b.dtype in _FP8
    is_typed = is_fp8 or (a.dtype is b.dtype and a.dtype in HALVES)
    call.require(is_typed, "both factors must be f16, bf16 or fp8", "for f32, use sgemm")
    shape = _result_shape(a, b)
    hint = f"give each 2 to {_MAX_RANK} axes"
    call.require(shape, "the shapes must be (..., M, K) and (..., K, N)", hint)
    call.require(max(*shape, a.shape[-1]) < _MAX_LENGTH, "an axis is too long", "split it")
    hint = "it needs sm_80, and sm_89 for fp8"
    call.require(generation >= (ADA if is_fp8 else AMPERE), "this GPU lacks the instructions", hint)
    is_ready = a.size > 0 and _is_readable(a, -1) and _is_readable(b, -2)
    return _Product(shape, px.bf16 if is_fp8 else a.dtype, is_fp8, needs_copies=not is_ready)


def _remembered_check(call: Call, a: Layout, b: Layout, generation: int) -> _Product:
    """The checks take longer than a small product does."""
    key = a, b, generation
    product = _products.get(key)
    if product is None:
        product = _check(call, a, b, generation)
        if len(_products) >= _MAX_REMEMBERED:
            _products.clear()
        _products[key] = product
    return product


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    out: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    epilogue: Epilogue | None = None,
    args: EpilogueArgs = (),
    fast_fp8: bool = False,
) -> Any:
    """`a @ b` for f16, bf16 or fp8, added up in f32. Leading axes are batches, and broadcast.

    The result is f16, bf16 or f32: `dtype`, or `out`'s, or the factors' (for fp8, bf16). Each
    element is `epilogue(sum, index, *args)`, which may be called more than once. `fast_fp8` leaves
    all the adding to Hopper's tensor cores, which keep only about 14 bits.
    """
    if not isinstance(args, tuple):
        args = (args,)
    call = Call("matmul", a, b, *[arg if is_array(arg) else None for arg in args], out=out)
    left, right, *arg_arrays = call.arrays
    left_layout, right_layout = call.layouts[:2]
    generation = capability(call.device)
    product = _remembered_check(call, left_layout, right_layout, generation)
    if not dtype:
        dtype = product.usual_type if out is None else None
    result = call.output(product.shape, dtype)
    result_layout = call.output_layout
    if result_layout.dtype not in _RESULT_TYPES:
        call.require(False, "the result must be f16, bf16 or f32", "set `dtype`")
    if not result_layout.size:
        return call.finish(result)

    if product.needs_copies:
        if not left_layout.size:  # the kernels need a depth, and the epilogue must still run
            m, n = product.shape[-2:]
            left = call.zeros((m, VECTOR_BYTES), left_layout.dtype)
            right = call.zeros((VECTOR_BYTES, n), left_layout.dtype)
        left, right = _readable(call, left, -1), _readable(call, right, -2)
        left_layout, right_layout = layout_of(left), layout_of(right)
    if args:
        pairs = zip(args, arg_arrays, strict=True)
        args = tuple([arg if array is None else array for arg, array in pairs])

    arrays = left, right, result
    layouts = left_layout, right_layout, result_layout
    if generation == HOPPER:
        promotes = product.is_fp8 and not fast_fp8
        matmul_wgmma.launch(arrays, layouts, epilogue, args, multiprocessors(call.device), promotes)
    else:
        matmul_mma.launch(arrays, layouts, epilogue, args)
    return call.finish(result)
