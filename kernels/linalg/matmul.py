"""Matrix products on tensor cores, with a Python function fused in as the epilogue."""

from __future__ import annotations

import operator
from typing import Any

import pyptx as px

from ..support.arguments import Call, type_from
from ..support.dtypes import HALVES
from ..support.hardware import (
    ADA,
    AMPERE,
    HOPPER,
    VECTOR_BYTES,
    capability,
    is_cpu,
    multiprocessors,
)
from ..support.indexing import ceil_div
from ..support.layouts import (
    broadcast_shape,
    has_vectors,
    transposed,
    with_vectors,
)
from ..support.types import ArrayLike, DTypeLike, Shape
from . import matmul_cpu, matmul_mma, matmul_rows, matmul_wgmma
from .choices import ON_HOPPER, ON_OTHERS, choose
from .factors import DEPTH_BYTES, sum_type
from .matmul_tiles import Epilogue, EpilogueArgs
from .splitting import add_shares

_FP8 = (px.f8e4m3, px.f8e5m2)
_MAX_RANK = 5  # TMA's limit
_MAX_LENGTH = (1 << 31) - 1024  # so that an index in the last tile still fits in 32 bits


def _readable(array: px.Array, depth_axis: int) -> px.Array:
    """`array`, or a copy that the kernels can read.

    Either axis of a matrix may be the adjacent one; but unless items have 16 bits, only the depth.
    """
    axes = (-1, -2) if array.dtype in HALVES else (depth_axis,)
    if any(has_vectors(array, axis) for axis in axes):
        return array
    if -1 in axes:
        return with_vectors(array)
    return transposed(with_vectors(transposed(array)))


def _result_shape(call: Call, a: px.Array, b: px.Array) -> Shape:
    fits = 2 <= a.ndim <= _MAX_RANK and 2 <= b.ndim <= _MAX_RANK and a.shape[-1] == b.shape[-2]
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2]) if fits else None
    if batch is None:
        hint = f"give each 2 to {_MAX_RANK} axes"
        call.fail("the shapes must be (..., M, K) and (..., K, N)", hint)
    return *batch, a.shape[-2], b.shape[-1]


@px.op
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    out: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    epilogue: Epilogue | None = None,
    args: EpilogueArgs = (),
    fast_fp8: bool = False,
    tf32: bool = False,
) -> Any:
    """`a @ b` for f16, bf16 or fp8, added up in f32. Leading axes are batches, and broadcast.

    The result is f16, bf16 or f32: `dtype`, or `out`'s, or the factors' (for fp8, bf16). Each
    element is `epilogue(sum, index, *args)`, which may be called more than once. `fast_fp8` leaves
    all the adding to Hopper's tensor cores, which keep only about 14 bits.

    Factors of i8 add up in i32, which is also the result's type without an epilogue. With `tf32`,
    factors may be f32, of which tensor cores take 11 bits.
    """
    if not isinstance(args, tuple):
        args = (args,)
    call = Call("matmul", a, b, *[x if isinstance(x, px.Array) else None for x in args], out=out)
    left, right, *_ = call.arrays
    is_fp8 = left.dtype in _FP8 and right.dtype in _FP8
    allowed = (*HALVES, px.i8, px.f32) if tf32 else (*HALVES, px.i8)
    is_typed = is_fp8 or (left.dtype is right.dtype and left.dtype in allowed)
    hint = "for f32, use sgemm or pass tf32=True"
    call.require(is_typed, "both factors must be f16, bf16 or fp8, or i8", hint)
    shape = _result_shape(call, left, right)
    generation = capability(call.device)
    hint = "it needs sm_80, and sm_89 for fp8"
    call.require(generation >= (ADA if is_fp8 else AMPERE), "this GPU lacks the instructions", hint)
    if not dtype and out is None:
        is_clear = epilogue is None or left.dtype != px.i8
        call.require(is_clear, "an epilogue of i8 products needs a result type", "set `dtype`")
        dtype = px.bf16 if is_fp8 else px.i32 if left.dtype == px.i8 else left.dtype
    result = call.output(shape, type_from(dtype) if dtype else None)
    is_typed = result.dtype in (*HALVES, px.f32, sum_type(left.dtype))
    call.require(is_typed, "the result must be f16, bf16 or f32; or for i8, i32", "set `dtype`")
    call.require(max(*shape, left.shape[-1]) < _MAX_LENGTH, "an axis is too long", "split it")
    if not result.size:
        return call.finish(result)

    if is_cpu(call.device):
        matmul_cpu.launch(left, right, result, epilogue, args)
        return call.finish(result)

    if not left.size:  # the kernels need a depth, and the epilogue must still run
        m, n = shape[-2:]
        left, right = (
            px.zeros((m, VECTOR_BYTES), left.dtype),
            px.zeros((VECTOR_BYTES, n), left.dtype),
        )
    factors, processors = (_readable(left, -1), _readable(right, -2)), multiprocessors(call.device)

    if matmul_rows.can_compute(*factors, processors):
        matmul_rows.launch(*factors, result, epilogue, args, processors)
        return call.finish(result)
    steps = ceil_div(left.shape[-1] * left.itemsize, DEPTH_BYTES)
    choice = choose(shape, steps, ON_HOPPER if generation == HOPPER else ON_OTHERS, processors)

    def multiply(c: px.Array, epilogue: Epilogue | None, args: EpilogueArgs) -> None:
        if generation == HOPPER:
            promotes = is_fp8 and not fast_fp8
            matmul_wgmma.launch(*factors, c, epilogue, args, processors, choice, promotes)
        else:
            matmul_mma.launch(*factors, c, epilogue, args)

    if choice.shares == 1:
        multiply(result, epilogue, args)
    else:
        multiply(sums := px.empty((choice.shares, *shape), sum_type(left.dtype)), None, ())
        add_shares(sums, result, epilogue, args)
    return call.finish(result)


def _summed_to(model: px.Array, left: px.Array, right: px.Array) -> px.Array:
    """`left @ right`, added up along the axes on which `model` was broadcast."""
    if broadcast_shape(left.shape[:-2], right.shape[:-2]) == model.shape[:-2]:
        return px.asarray(matmul(left, right, tf32=True))
    sums = matmul(left, right, dtype=px.f32, tf32=True)
    lengths = (1,) * (sums.ndim - model.ndim) + model.shape
    for axis in [axis for axis in range(sums.ndim - 2) if lengths[axis] == 1][::-1]:
        sums = px.reduce(operator.add, sums, initial=0.0, axis=axis)
    return px.asarray(sums.reshape(model.shape), model.dtype)


@matmul.backward
def _(dy: px.Array, y: px.Array, a: px.Array, b: px.Array, out: Any, **settings: Any) -> Any:
    if settings["epilogue"] is not None or a.itemsize == 1:
        problem = "matmul: there is no gradient through an epilogue, or of 8-bit factors"
        raise px.Error(problem, "apply the epilogue in a kernel of its own, or use nn.linear")
    slopes = px.asarray(dy, a.dtype)
    return _summed_to(a, slopes, transposed(b)), _summed_to(b, transposed(a), slopes), None
