"""Weights of 4 or 8 bits, with a scale for each group of inputs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import tile
from pyptx.nn import machine, nibbles, products
from pyptx.nn.parts import splitting
from pyptx.nn.support import (
    FACTORS,
    Checks,
    DType,
    Tensor,
    Tile,
    as_rows,
    autocast,
    ceil_div,
    type_from,
    with_vectors,
)

_GROUPS = 32, 64, 128, 256
_THREADS = 128
_COLUMNS = 64  # of the result, for a block
_MOST_ROWS = 64  # with more, it pays to expand the weight once
_LEAST_STEPS = 4  # groups that a block takes, if the inputs are split among several
_BLOCKS_FOR_PROCESSOR = 4


class Quantized(NamedTuple):
    """A weight of shape (out, in), as `integers * scales`.

    `scales` has shape (out, in / group). With 8 bits, `values` is i8 of shape (out, in). With 4, it
    is u8 of shape (out, in / 2): a group's first half is in the low bits of its bytes, and its
    second half in the high bits, each plus 8.
    """

    values: Tensor
    scales: Tensor


def _group_size(check: Checks, weight: Quantized) -> int:
    check.require(isinstance(weight, Quantized), "the weight is not quantized", "use nn.quantize")
    values, scales = weight
    check.types((px.u8, px.i8), values=values)
    check.types(FACTORS, scales=scales)
    if values.ndim == scales.ndim == 2 and values.shape[0] == scales.shape[0]:
        for group in _GROUPS:
            if _inputs(values) == group * scales.shape[1]:
                return group
    check.fail("the values and the scales do not fit together", "use nn.quantize", values, scales)


def _inputs(values: px.Array) -> int:
    return values.shape[1] * (2 if values.dtype == px.u8 else 1)


@px.kernel
def _quantize_groups(weight: px.Array, quantized: Quantized, group: px.Const[int]) -> None:
    values, scales = quantized
    row, number = divmod(px.global_idx.x, scales.shape[1])
    if row < len(scales):
        part, most = weight[row, number * group :], 7 if values.dtype == px.u8 else 127
        peak = px.f32(0)
        for k in range(group):
            peak = np.maximum(peak, abs(px.f32(part[k])))
        scales[row, number] = peak / most
        scale = px.f32(scales[row, number])  # as it was rounded

        def integer(k: int) -> int:
            return int(np.clip(np.rint(part[k] / scale), -most, most)) if scale else 0

        if values.dtype == px.u8:
            for k in range(group // 2):
                pair = integer(k) + 8 | integer(k + group // 2) + 8 << 4
                values[row, number * group // 2 + k] = pair
        else:
            for k in range(group):
                values[row, number * group + k] = integer(k)


@px.op
def _quantize(weight: px.Array, bits: int, group: int) -> Quantized:
    check = Checks("quantize")
    check.types(FACTORS, weight=weight)
    check.require(bits in (4, 8), "`bits` must be 4 or 8", "use one of those")
    check.require(group in _GROUPS, f"`group` must be one of {_GROUPS}", "use one of those")
    check.require(weight.ndim == 2, "the weight must be a matrix", "take each in turn", weight)
    fits = weight.shape[1] % group == 0
    check.require(
        fits, "the weight must be (out, in), in whole groups", "pad it with zeros", weight
    )
    (outputs, inputs), group = weight.shape, _GROUPS[_GROUPS.index(group)]
    values = px.empty((outputs, inputs // 2), px.u8) if bits == 4 else px.empty_like(weight, px.i8)
    quantized = Quantized(values, px.empty((outputs, inputs // group), weight.dtype))
    _quantize_groups.over(quantized.scales.size)(px.stop_gradient(weight), quantized, group)
    return Quantized(values, px.stop_gradient(quantized.scales))


def quantize(weight: Tensor, bits: int = 4, group: int = 128) -> Quantized:
    """Round to the nearest of 15 or 255 levels, which span each `group` of a row evenly about 0."""
    return _quantize(weight, bits, group)


def _integers(
    values: px.Array, row: int, number: int, rows: int, group: int, dtype: DType
) -> list[Tile]:
    """Those of one group, in one or two parts, as f16 or bf16."""
    if values.dtype == px.i8:
        return [tile.load(values, (row, number * group), (rows, group)).astype(dtype)]
    pairs = tile.load(values, (row, number * (group // 2)), (rows, group // 2)).astype(px.u16)
    # Conversions are slow. But from `base` on, a float's last bits count in ones.
    base = dtype(1024 if dtype == px.f16 else 128)
    bits = px.bitcast(base, px.u16)
    return [px.bitcast(x | bits, dtype) - (base + 8) for x in (pairs & 15, pairs >> 4)]


@px.kernel(max_threads=_THREADS)
def _expand(weight: Quantized, out: px.Array, group: px.Const[int]) -> None:
    rows = 16
    number, place = divmod(px.block_idx.x, weight.scales.shape[1])
    scales = tile.load(weight.scales, (number * rows, place), (rows, 1)).astype(px.f32)
    parts = _integers(weight.values, number * rows, place, rows, group, px.f16)
    for i, part in px.unroll(enumerate(parts)):
        tile.store(out, (number * rows, place * group + i * part.shape[1]), part * scales)


def _expanded(weight: Quantized, group: int, dtype: DType) -> px.Array:
    outputs, groups = weight.scales.shape
    out = px.empty((outputs, groups * group), dtype)
    _expand[ceil_div(outputs, 16) * groups, _THREADS](weight, out, group)
    return out


@px.op
def _dequantize(weight: Quantized, dtype: object) -> px.Array:
    group = _group_size(Checks("dequantize"), weight)
    return _expanded(weight, group, type_from(dtype) if dtype else weight.scales.dtype)


def dequantize(weight: Quantized, dtype: object = None) -> Tensor:
    """The weight that it stands for, by default in the type of its scales."""
    return _dequantize(weight, dtype)


@px.kernel(max_threads=_THREADS)
def _multiply(
    x: px.Array, weight: Quantized, sums: px.Array, rows: px.Const[int], group: px.Const[int]
) -> None:
    """For 8 bits. A block takes some outputs, and its share of the groups, transposed.

    So the weights, which threads convert, are the left factor and can stay in registers. Integers
    are exact in every factor's type, and each group's product is scaled in f32.
    """
    first, share = px.block_idx.x * _COLUMNS, px.block_idx.y
    groups, total = weight.scales.shape[1], tile.full((_COLUMNS, rows), 0, px.f32)
    for number in range(share * groups // len(sums), (share + 1) * groups // len(sums)):
        integers = tile.load(weight.values, (first, number * group), (_COLUMNS, group))
        product = integers.astype(x.dtype) @ tile.load(x, (0, number * group), (rows, group)).T
        total += product * tile.load(weight.scales, (first, number), (_COLUMNS, 1))
    tile.store(sums[share].T, (first, 0), total)


def _shares_of_product(x: px.Array, weight: Quantized, group: int) -> px.Array:
    (values, scales), (outputs, groups) = weight, weight.scales.shape
    rows = next(n for n in (8, 16, 32, _MOST_ROWS) if x.shape[0] <= n)
    if values.dtype == px.u8:
        plan = nibbles.Plan(rows, group, x.dtype)
        return nibbles.shares_of_product(x, with_vectors(values), scales, plan)
    blocks = ceil_div(outputs, _COLUMNS)
    wanted = _BLOCKS_FOR_PROCESSOR * machine.current().processors // blocks
    sums = px.empty((max(min(wanted, groups // _LEAST_STEPS), 1), x.shape[0], outputs), px.f32)
    _multiply[(blocks, sums.shape[0]), _THREADS](with_vectors(x), weight, sums, rows, group)
    return sums


@px.op
def _quantized_linear(x: px.Array, weight: Quantized, bias: px.Array | None) -> px.Array:
    check, about = Checks("quantized_linear"), machine.current()
    check.types(FACTORS, input=x, bias=bias)
    group, outputs = _group_size(check, weight), weight.scales.shape[0]
    products.check_factors(check, x, (outputs, _inputs(weight.values)), bias)
    y = px.empty((*x.shape[:-1], outputs), x.dtype)
    matrix, result = as_rows(x), as_rows(y)
    if matrix.shape[0] > _MOST_ROWS or not (x.size and about.has_tensor_cores_for(x)):
        products.multiply(matrix, _expanded(weight, group, x.dtype).T, result, bias)
    elif y.size:
        sums = _shares_of_product(matrix, weight, group)
        splitting.add_shares(sums, result, *products.epilogue_for(bias))
    return y


@_quantized_linear.backward
def _(dy: px.Array, y: px.Array, x: px.Array, weight: Quantized, bias: px.Array | None) -> Tensor:
    group = _group_size(Checks("quantized_linear"), weight)
    dx, slopes = px.empty_like(x), as_rows(dy)
    products.multiply(slopes, _expanded(weight, group, x.dtype), as_rows(dx))
    return dx, None, None if bias is None else products.column_sums(slopes, bias.dtype)


def quantized_linear(input: Tensor, weight: Quantized, bias: Tensor = None) -> Tensor:
    """`linear` with the weight that `quantize` gave, which has no gradient."""
    return _quantized_linear(autocast(input), weight, bias)
