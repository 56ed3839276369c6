"""Random fills. An element depends only on the seed, the type and its place in C order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

import pyptx as px
from pyptx.random import Philox

from ..support.arguments import Call, is_integer
from ..support.dtypes import FLOATS, compute_type, is_real
from ..support.indexing import ceil_div
from ..support.layouts import (
    is_contiguous,
)
from ..support.types import ArrayLike, DType, Run, Scalar

ArrayT = TypeVar("ArrayT", bound=ArrayLike)
# `draw(generator, dtype, *args)` gives one run.
Draw: TypeAlias = Callable[..., Sequence[Scalar | float]]

_THREADS = 256
_RUNS_PER_THREAD = 4
_WORDS, _WORD_BYTES = 4, 4  # that Philox makes at a time
_HALF_WORD_BITS = 16
_PRECISION: dict[DType, int] = {px.f16: 11, px.bf16: 8}  # with more bits, some would round up to 1
_MAX_I64 = (1 << 63) - 1


def _width(dtype: DType) -> int:
    """The elements in a run."""
    return _WORDS if dtype.itemsize >= _WORD_BYTES else 2 * _WORDS


def _uniform(generator: Philox, dtype: DType) -> Sequence[Scalar | float]:
    if dtype.itemsize >= _WORD_BYTES:
        return [generator.uniform(dtype) for _ in range(_WORDS)]
    bits = _PRECISION[dtype]
    mask = (1 << bits) - 1
    words = [generator.bits32() for _ in range(_WORDS)]
    return [  # each word serves two elements
        px.f32((word >> shift) & mask) * 2.0**-bits
        for word in words
        for shift in (0, _HALF_WORD_BITS)
    ]


def _normal(generator: Philox, dtype: DType, mean: float, deviation: float) -> Run:
    wide = compute_type(dtype)
    pairs = [generator.normal_pair(wide) for _ in range(_width(dtype) // 2)]
    return [px.fma(x, wide(deviation), wide(mean)) for pair in pairs for x in pair]


def _integers(generator: Philox, dtype: DType, low: int, high: int) -> Run:
    if px.target.kind != "cpu":
        return [generator.integers(low, high) for _ in range(_width(dtype))]
    values = px.local(_width(dtype), px.i64)
    for i in px.unroll(range(len(values)), by=1):  # copies of it take long to compile as vectors
        values[i] = generator.integers(low, high)
    return tuple(values)


@px.kernel(max_threads=_THREADS)
def _fill(out: px.Array, seed: px.u64, draw: Draw, args: tuple[float, ...]) -> None:
    """A thread draws a few runs, and writes each with one store beside its neighbours'.

    A run's number is its stream of Philox, which needs no stored state. So nothing is read, and the
    result does not depend on the grid.
    """
    flat = out.reshape(-1)
    width = _width(out.dtype)
    for i in px.unroll(range(_RUNS_PER_THREAD), by=1):
        run = (px.block_idx.x * _RUNS_PER_THREAD + i) * _THREADS + px.thread_idx.x
        if run * width < len(flat):
            values = draw(Philox(seed, run), out.dtype, *args)
            px.store(flat, run * width, values, count=len(flat) - run * width)


def _start(name: str, out: Any, seed: int) -> tuple[Call, px.Array]:
    """The call, and the contiguous array to write."""
    call = Call(name, out=out)
    call.require(
        isinstance(out, px.Array), "the first argument must be the array to fill", "use px.empty"
    )
    is_seed = is_integer(seed, 0, 1 << 64)
    call.require(is_seed, "`seed` cannot be {!r}", "pass an integer from 0 to 2**64 - 1", seed)
    return call, call.output(tuple(out.shape), None, is_contiguous)


def _run(call: Call, target: px.Array, seed: int, draw: Draw, *args: float) -> None:
    is_typed = draw is _integers or target.dtype in FLOATS
    call.require(is_typed, f"the array cannot hold {target.dtype}", "use f16, bf16, f32 or f64")
    grid = ceil_div(target.size, _THREADS * _RUNS_PER_THREAD * _width(target.dtype))
    _fill[grid, _THREADS](target, int(seed), draw, args)
    call.finish(target)


@px.op
def fill_uniform(out: ArrayT, seed: int) -> ArrayT:
    """Fill an array of floats with numbers in [0, 1)."""
    call, target = _start("fill_uniform", out, seed)
    _run(call, target, seed, _uniform)
    return out


@px.op
def fill_normal(out: ArrayT, seed: int, mean: float = 0.0, deviation: float = 1.0) -> ArrayT:
    """Fill an array of floats with normally distributed numbers."""
    call, target = _start("fill_normal", out, seed)
    _run(call, target, seed, _normal, float(mean), float(deviation))
    return out


@px.op
def fill_integers(out: ArrayT, seed: int, low: int, high: int) -> ArrayT:
    """Fill an array of integers with numbers in `range(low, high)`."""
    call, target = _start("fill_integers", out, seed)
    dtype: type = target.dtype
    is_typed = is_real(dtype) and np.dtype(dtype).kind in "iu"
    call.require(is_typed, f"the array cannot hold {dtype}", "use an integer type")
    limits = np.iinfo(dtype)
    end = min(limits.max + 1, _MAX_I64)  # the kernel takes `high` as an i64
    fits = is_integer(low, limits.min, end) and is_integer(high, low + 1, end + 1)
    hint = f"stay within {dtype} and i64"
    call.require(fits, "range({}, {}) is empty or too wide", hint, low, high)
    _run(call, target, seed, _integers, int(low), int(high))
    return out
