"""`linear`, and the product that other layers are built on."""

from __future__ import annotations

from collections.abc import Callable

import pyptx as px
from pyptx import cuda, kernels, tile
from pyptx.nn import machine
from pyptx.nn.parts import splitting
from pyptx.nn.support import (
    FACTORS,
    Checks,
    DType,
    Tensor,
    as_rows,
    autocast,
    autocast_type,
    ceil_div,
    converted,
)

_SUMMED_TILES, _SUMMED_ROWS, _SUMMED_COLUMNS = 2, 64, 128  # that a block loads at a time
_SUMMING_THREADS = 256


def _plus_bias(total: float, index: tuple[int, int], bias: px.Array) -> px.f32:
    return px.f32(total + bias[index[1]])


def _plus_matrix(total: float, index: tuple[int, int], matrix: px.Array) -> px.f32:
    return px.f32(total + matrix[index])


def epilogue_for(
    addend: px.Array | None,
) -> tuple[Callable[..., px.f32] | None, tuple[px.Array, ...]]:
    """And its arguments."""
    if addend is None:
        return None, ()
    return _plus_bias if addend.ndim == 1 else _plus_matrix, (addend,)


def multiply(a: px.Array, b: px.Array, out: px.Array, addend: px.Array | None = None) -> px.Array:
    """`out` becomes `a @ b`, plus a row or a matrix. Sums are in f32."""
    if machine.current().has_library_for(a):
        epilogue, args = epilogue_for(addend)
        kernels.matmul(a, b, out, epilogue=epilogue, args=args)
    elif addend is None and out.dtype is px.f32:
        kernels.sgemm(converted(a, px.f32), converted(b, px.f32), out)
    else:
        sums = kernels.sgemm(converted(a, px.f32), converted(b, px.f32))
        kernels.add(sums, 0.0 if addend is None else addend, out)
    return out


@px.kernel(max_threads=_SUMMING_THREADS)
def _sum_rows(matrix: px.Array, sums: px.Array) -> None:
    """A block takes some columns, and its share of the rows."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    left, share = px.block_idx.x * _SUMMED_COLUMNS, px.block_idx.y
    total = tile.full(shape := (_SUMMED_ROWS, _SUMMED_COLUMNS), 0, px.f32)
    reach = _SUMMED_TILES * _SUMMED_ROWS
    # From the last rows, which the cache is likeliest to have still.
    for number in range(ceil_div(len(matrix), reach) - 1 - share, -1, -len(sums)):
        tops = [number * reach + i for i in range(0, reach, _SUMMED_ROWS)]
        for part in px.unroll([tile.load(matrix, (top, left), shape) for top in tops]):
            total += part
    tile.store(sums[share, 0], left, total.sum(0))


def column_sums(matrix: px.Array, dtype: DType) -> px.Array:
    (rows, columns), result = matrix.shape, px.empty((1, matrix.shape[1]), dtype)
    blocks = ceil_div(columns, _SUMMED_COLUMNS)
    wanted = 2 * machine.current().processors // max(blocks, 1)
    shares = max(min(wanted, rows // (_SUMMED_TILES * _SUMMED_ROWS), 64), 1)
    sums = px.empty((shares, 1, columns), px.f32)
    _sum_rows[(blocks, shares), _SUMMING_THREADS](matrix, sums)
    splitting.add_shares(sums, result)
    return result.reshape(columns)


def check_factors(
    check: Checks, x: px.Array, shape: tuple[int, ...], bias: px.Array | None
) -> None:
    """`shape` is the weight's."""
    fits = x.ndim >= 1 and len(shape) == 2 and x.shape[-1] == shape[1]
    if not fits:
        check.fail(
            f"the input must be (..., in) for a weight of (out, in), which is {shape}",
            "check the shapes",
            x,
        )
    fits = bias is None or bias.shape == shape[:1]
    check.require(fits, "the bias must have one number for each output", "flatten it", bias)


def factor_for(check: Checks, x: px.Array, weight: px.Array, autocasts: bool) -> px.Array:
    """The weight, which autocast has left to the layer to convert."""
    check.types(FACTORS, input=x, weight=weight)
    factor = converted(weight, x.dtype) if autocasts and weight.dtype != x.dtype else weight
    check.same_type(FACTORS, input=x, weight=factor)
    return factor


@px.op
def _linear(
    x: px.Array, weight: px.Array, bias: px.Array | None, autocasts: bool
) -> tuple[px.Array, px.Array | None]:
    """Under autocast it converts the weight itself, and gives that too.

    Its gradient and the bias's are then written in their own types, and need no launch to convert.
    """
    check = Checks("linear")
    check.types(FACTORS, bias=bias)
    factor = factor_for(check, x, weight, autocasts)
    check_factors(check, x, weight.shape, bias)
    y = px.empty((*x.shape[:-1], weight.shape[0]), x.dtype)
    multiply(as_rows(x), factor.T, as_rows(y), bias)
    return y, None if factor is weight else px.stop_gradient(factor)


@_linear.backward
def _(
    gradients: tuple[px.Array, px.Array | None],
    results: tuple[px.Array, px.Array | None],
    x: px.Array,
    weight: px.Array,
    bias: px.Array | None,
    autocasts: bool,
) -> Tensor:
    dx, slopes = px.empty_like(x), as_rows(gradients[0])
    dbias = None if bias is None else column_sums(slopes, bias.dtype)  # while it is in the cache
    multiply(slopes, weight if results[1] is None else results[1], as_rows(dx))
    return dx, multiply(slopes.T, as_rows(x), px.empty_like(weight)), dbias, None


def linear(input: Tensor, weight: Tensor, bias: Tensor = None) -> Tensor:
    """`input @ weight.T + bias`, for f16, bf16 or f32."""
    return _linear(autocast(input), weight, bias, autocast_type(input) is not None)[0]
