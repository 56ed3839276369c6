"""Random fills. An element depends only on the seed, the type and its place in C order."""

from __future__ import annotations

from typing import Any

import numpy as np

import pyptx as px
from pyptx.random import Philox

from ..support.arguments import Call, is_array, is_contiguous, is_integer, layout_of
from ..support.dtypes import FLOATS, is_real
from ..support.indexing import ceil_div

_THREADS = 256
_RUNS = 4  # for a thread; each has a stream of its own
_BITS = {px.f16: 11, px.bf16: 8}


def _width(dtype: Any) -> int:
    return 4 if dtype.itemsize >= 4 else 8


def _uniform(generator: Any, dtype: Any) -> Any:
    if dtype.itemsize >= 4:
        return [generator.uniform(dtype) for _ in range(4)]
    words, bits = [generator.bits32() for _ in range(4)], _BITS[dtype]  # more would round up to 1
    return [px.f32(x >> i & (1 << bits) - 1) * 2.0**-bits for x in words for i in (0, 16)]


def _normal(generator: Any, dtype: Any, mean: float, deviation: float) -> Any:
    wide = px.f64 if dtype == px.f64 else px.f32
    pairs = [generator.normal_pair(wide) for _ in range(_width(dtype) // 2)]
    return [px.fma(x, wide(deviation), wide(mean)) for pair in pairs for x in pair]


def _integers(generator: Any, dtype: Any, low: int, high: int) -> Any:
    return [generator.integers(low, high) for _ in range(_width(dtype))]


@px.kernel(max_threads=_THREADS)
def _fill(out: Any, seed: px.u64, draw: Any, args: Any) -> None:
    flat, width = out.reshape(-1), _width(out.dtype)
    for i in px.unroll(range(_RUNS), by=1):
        run = (px.block_idx.x * _RUNS + i) * _THREADS + px.thread_idx.x
        if run * width < len(flat):
            values = draw(Philox(seed, run), out.dtype, *args)
            px.store(flat, run * width, values, count=len(flat) - run * width)


def _start(name: str, out: Any, seed: Any) -> tuple[Call, Any]:
    call = Call(name, out=out)
    call.require(is_array(out), "the first argument must be the array to fill", "use px.empty")
    is_seed = is_integer(seed, 0, 1 << 64)
    call.require(is_seed, f"`seed` cannot be {seed!r}", "pass an integer from 0 to 2**64 - 1")
    return call, call.output(tuple(out.shape), None, is_contiguous)


def _finish(call: Call, target: Any, seed: int, draw: Any, *args: Any) -> Any:
    layout = layout_of(target)
    is_typed = draw is _integers or layout.dtype in FLOATS
    call.require(is_typed, f"the array cannot hold {layout.dtype}", "use f16, bf16, f32 or f64")
    grid = ceil_div(layout.size, _THREADS * _RUNS * _width(layout.dtype))
    _fill[grid, _THREADS](target, int(seed), draw, args)
    return call.finish(target)


def fill_uniform(out: Any, seed: int) -> Any:
    """Fill an array of floats with numbers in [0, 1)."""
    return _finish(*_start("fill_uniform", out, seed), seed, _uniform)


def fill_normal(out: Any, seed: int, mean: float = 0.0, deviation: float = 1.0) -> Any:
    """Fill an array of floats with normally distributed numbers."""
    return _finish(*_start("fill_normal", out, seed), seed, _normal, float(mean), float(deviation))


def fill_integers(out: Any, seed: int, low: int, high: int) -> Any:
    """Fill an array of integers with numbers in `range(low, high)`."""
    call, target = _start("fill_integers", out, seed)
    dtype = layout_of(target).dtype
    is_typed = is_real(dtype) and np.dtype(dtype).kind in "iu"
    call.require(is_typed, f"the array cannot hold {dtype}", "use an integer type")
    limits = np.iinfo(dtype)
    fits = is_integer(low, limits.min, end := min(limits.max + 1, (1 << 63) - 1))
    fits = fits and is_integer(high, low + 1, end + 1)
    call.require(fits, f"range({low}, {high}) is empty or too wide", f"stay within {dtype} and i64")
    return _finish(call, target, seed, _integers, int(low), int(high))
