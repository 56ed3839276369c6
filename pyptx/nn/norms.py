"""Layer and RMS norms, which can add a residual and convert their result in the same pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import cuda, kernels, tile
from pyptx.nn import machine
from pyptx.nn.support import (
    FLOATS,
    Checks,
    DType,
    Tensor,
    Tile,
    as_rows,
    ceil_div,
    converted,
    round_up,
    type_from,
)

_LONGEST_FUSED = 8192  # of a row, which a block holds in its registers
_MOST_THREADS = 512
_RESIDENT_THREADS = 384  # on a multiprocessor, in the backward, as its registers allow
_RUN = 8  # elements that a thread loads at once


class Norm(NamedTuple):
    is_centred: bool  # layer norm is, and RMS norm is not
    axes: int
    eps: float


class Plan(NamedTuple):
    width: int  # of a row's tile
    threads: int
    is_centred: bool


def _fused_plan(x: px.Array, y: px.Array, norm: Norm, has_residual: bool) -> Plan | None:
    """None if the library's kernels do as well, or if they must."""
    length = int(x.shape[1])
    is_plain = x.dtype == y.dtype and not has_residual
    if is_plain or px.f64 in (x.dtype, y.dtype) or not 0 < length <= _LONGEST_FUSED:
        return None
    threads = min(round_up(ceil_div(length, _RUN), 32), _MOST_THREADS)
    return Plan(round_up(length, _RUN * threads), threads, norm.is_centred)


def _units(row: Tile, length: int, eps: float, plan: Plan) -> tuple[Tile, float]:
    """The row once it is normalised, and the factor that did that."""
    if plan.is_centred:
        row = np.where(tile.arange(plan.width) < length, row - row.sum() / length, 0)
    scale = px.rsqrt((row * row).sum() / length + eps)
    return row * scale, scale


@px.kernel(max_threads=_MOST_THREADS)
def _add_and_normalize(
    x: px.Array,
    residual: px.Array | None,
    weight: px.Array | None,
    bias: px.Array | None,
    y: px.Array,
    total: px.Array | None,
    eps: px.f32,
    plan: px.Const[Plan],
) -> None:
    """A block takes one row. It normalises the sum as that was rounded, as two calls would."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    i, width = px.block_idx.x, plan.width
    row = tile.load(x[i], 0, width).astype(px.f32)
    if residual is not None and total is not None:
        row = (row + tile.load(residual[i], 0, width)).astype(total.dtype)
        tile.store(total[i], 0, row)
    result, _ = _units(row.astype(px.f32), x.shape[1], eps, plan)
    if weight is not None:
        result *= tile.load(weight, 0, width).astype(px.f32)
    if bias is not None:
        result += tile.load(bias, 0, width).astype(px.f32)
    tile.store(y[i], 0, result)


@px.kernel(max_threads=_MOST_THREADS)
def _fused_gradients(
    dy: px.Array,
    dtotal: px.Array | None,
    total: px.Array,
    weight: px.Array | None,
    outs: tuple[px.Array, ...],
    partial: px.Array,
    eps: px.f32,
    plan: px.Const[Plan],
) -> None:
    """A block takes many rows, and leaves its sums for the weight and the bias in `partial`.

    The gradient at the sum is that of both its terms, so it goes to each of `outs`.
    """
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    length, width = total.shape[1], plan.width
    factors = 1 if weight is None else tile.load(weight, 0, width).astype(px.f32)
    for_weight, for_bias = tile.full(width, 0.0), tile.full(width, 0.0)
    for i in range(px.block_idx.x, len(total), px.grid_dim.x):
        slopes = tile.load(dy[i], 0, width).astype(px.f32)
        row = tile.load(total[i], 0, width).astype(px.f32)
        passed = None if dtotal is None else tile.load(dtotal[i], 0, width)  # before any waiting
        units, scale = _units(row, length, eps, plan)
        inner = slopes * factors
        undone = units * (units * inner).sum() + (inner.sum() if plan.is_centred else 0)
        result = (inner - undone / length) * scale
        if passed is not None:
            result += passed
        for out in outs:
            tile.store(out[i], 0, result)
        for_weight += slopes * units
        for_bias += slopes
    tile.store(partial[px.block_idx.x, 0], 0, for_weight)
    tile.store(partial[px.block_idx.x, 1], 0, for_bias)


@px.kernel(max_threads=256)
def _add_partial(partial: px.Array, sums: tuple[px.Array, px.Array]) -> None:
    """A block takes a few columns, for the weight or for the bias."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    left, which, total = px.block_idx.x * _RUN, px.block_idx.y, tile.full((1024, _RUN), 0.0)
    for top in range(0, len(partial), len(total)):
        total += tile.load(partial[:, which], (top, left), total.shape)
    tile.store(sums[1] if which else sums[0], left, total.sum(0))


def _flat(vector: px.Array | None) -> px.Array | None:
    return vector if vector is None or vector.ndim == 1 else as_rows(vector, vector.ndim)[0]


def _sum_type(x: px.Array, residual: px.Array) -> DType:
    return px.result_type(lambda a, b: a + b, x.dtype, residual.dtype)


@px.op
def _normalize(
    x: px.Array,
    residual: px.Array | None,
    weight: px.Array | None,
    bias: px.Array | None,
    shape: tuple[int, ...],
    is_centred: bool,
    eps: float | None,
    dtype: object,
) -> tuple[px.Array, px.Array | None]:
    check = Checks("layer_norm" if is_centred else "rms_norm")
    check.types(FLOATS, input=x, residual=residual, weight=weight, bias=bias)
    fits = shape and x.shape[max(x.ndim - len(shape), 0) :] == shape
    fits = fits and all(y is None or y.shape == shape for y in (weight, bias))
    problem = "the input's last axes, the weight and the bias must all have `normalized_shape`"
    check.require(fits, problem, "check the shapes", x, weight, bias)
    fits = residual is None or residual.shape == x.shape
    check.require(fits, "the residual must have the input's shape", "expand it", x, residual)
    total = None if residual is None else px.empty_like(x, _sum_type(x, residual))
    source = x if total is None else total
    y, norm = (
        px.empty_like(x, type_from(dtype or source.dtype)),
        _norm(source, shape, is_centred, eps),
    )
    xs, residuals, ys, totals = (_rows(z, norm) for z in (x, residual, y, total))
    assert xs is not None and ys is not None
    vectors = _flat(weight), _flat(bias)
    if plan := _fused_plan(xs if totals is None else totals, ys, norm, total is not None):
        launch = _add_and_normalize[xs.shape[0], plan.threads]
        launch(xs, residuals, *vectors, ys, totals, norm.eps, plan)
        return y, total
    if residuals is not None:
        xs = kernels.add(xs, residuals, totals)
    function = kernels.layer_norm if is_centred else kernels.rms_norm
    result = function(xs, *vectors[: 1 + is_centred], eps=norm.eps)
    return converted(result, y.dtype).reshape(x.shape), total


def _norm(x: px.Array, shape: tuple[int, ...], is_centred: bool, eps: float | None) -> Norm:
    usual = float(np.finfo(np.float64 if x.dtype == px.f64 else np.float32).eps)
    return Norm(is_centred, len(shape), usual if eps is None else eps)


def _rows(array: px.Array | None, norm: Norm) -> px.Array | None:
    return None if array is None else as_rows(array, norm.axes)


@_normalize.backward
def _(
    gradients: tuple[px.Array, px.Array | None],
    results: tuple[px.Array, px.Array | None],
    x: px.Array,
    residual: px.Array | None,
    weight: px.Array | None,
    bias: px.Array | None,
    shape: tuple[int, ...],
    is_centred: bool,
    eps: float | None,
    dtype: object,
) -> Tensor:
    source = x if results[1] is None else results[1]
    norm = _norm(source, shape, is_centred, eps)
    dy, total = as_rows(gradients[0], norm.axes), as_rows(source, norm.axes)
    dtotal, terms = _rows(gradients[1], norm), [x] if residual is None else [x, residual]
    if plan := _fused_plan(total, dy, norm, residual is not None):
        outs = [px.empty(total.shape, term.dtype) for term in terms]
        blocks = min(
            total.shape[0], machine.current().processors * max(_RESIDENT_THREADS // plan.threads, 1)
        )
        partial = px.empty((blocks, 2, total.shape[1]), px.f32)
        launch = _fused_gradients[blocks, plan.threads]
        launch(dy, dtotal, total, _flat(weight), tuple(outs), partial, norm.eps, plan)
        sums = [px.empty(total.shape[1], px.f32) for _ in range(2)]
        _add_partial[(ceil_div(total.shape[1], _RUN), 2), 256](partial, tuple(sums))
    else:
        function = kernels.layer_norm_backward if is_centred else kernels.rms_norm_backward
        dx, *sums = function(converted(dy, total.dtype), total, _flat(weight), eps=norm.eps)
        dx = dx if dtotal is None else kernels.add(dx, dtotal)
        outs = [converted(dx, term.dtype) for term in terms]
    pairs = zip([*outs, None][:2] + [*sums, None][:2], (x, residual, weight, bias), strict=True)
    found = [
        None if z is None or dz is None else converted(dz, z.dtype).reshape(z.shape)
        for dz, z in pairs
    ]
    return *found, None, None, None, None


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return (shape,) if isinstance(shape, int) else tuple(shape)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor = None,
    bias: Tensor = None,
    eps: float = 1e-5,
    *,
    residual: Tensor = None,
    dtype: object = None,
) -> Tensor:
    """`(input - mean) / sqrt(variance + eps) * weight + bias`, over the last axes.

    With a `residual`, it normalises their sum, and gives that too. `dtype` is the result's.
    """
    shape = _as_shape(normalized_shape)
    y, total = _normalize(input, residual, weight, bias, shape, True, eps, dtype)
    return y if residual is None else (y, total)


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor = None,
    eps: float | None = None,
    *,
    residual: Tensor = None,
    dtype: object = None,
) -> Tensor:
    """`input / sqrt(mean(input**2) + eps) * weight`. The rest is as for `layer_norm`."""
    shape = _as_shape(normalized_shape)
    y, total = _normalize(input, residual, weight, None, shape, False, eps, dtype)
    return y if residual is None else (y, total)
