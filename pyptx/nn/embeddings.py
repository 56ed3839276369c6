"""`embedding`."""

from __future__ import annotations

import pyptx as px
from pyptx import tile
from pyptx.nn.support import FLOATS, INTEGERS, Checks, Tensor, as_rows, ceil_div, converted

_THREADS, _WIDTH = 128, 1024  # a block moves that much of one row


@px.kernel(max_threads=_THREADS)
def _look_up(indices: px.Array, weight: px.Array, out: px.Array) -> None:
    index, start = int(indices[px.block_idx.x]), px.block_idx.y * _WIDTH
    assert 0 <= index < len(weight), f"embedding: there is no row {index} among {len(weight)}"
    tile.store(out[px.block_idx.x], start, tile.load(weight[index], start, _WIDTH))


@px.kernel(max_threads=_THREADS)
def _add_rows(indices: px.Array, dy: px.Array, padding: int, sums: px.Array) -> None:
    index, start = int(indices[px.block_idx.x]), px.block_idx.y * _WIDTH
    if 0 <= index < len(sums) and index != padding:
        tile.atomic_add(sums[index], start, tile.load(dy[px.block_idx.x], start, _WIDTH))


def _grid(indices: px.Array, weight: px.Array) -> tuple[int, int]:
    return indices.size, ceil_div(weight.shape[1], _WIDTH)


@px.op
def _embedding(indices: px.Array, weight: px.Array, padding: int | None) -> px.Array:
    check = Checks("embedding")
    check.types(INTEGERS, input=indices)
    check.types(FLOATS, weight=weight)
    check.require(weight.ndim == 2, "the weight must be a matrix", "reshape it", weight)
    is_row = padding is None or -weight.shape[0] <= padding < weight.shape[0]
    check.require(is_row, "`padding_idx` must name a row", "check it", weight)
    out = px.empty((*indices.shape, weight.shape[1]), weight.dtype)
    _look_up[_grid(indices, weight), _THREADS](
        as_rows(indices, indices.ndim)[0], weight, as_rows(out)
    )
    return out


@_embedding.backward
def _(
    dy: px.Array, y: px.Array, indices: px.Array, weight: px.Array, padding: int | None
) -> Tensor:
    sums = px.zeros_like(weight, px.f64 if weight.dtype == px.f64 else px.f32)
    skipped = -1 if padding is None else padding % weight.shape[0]
    launch = _add_rows[_grid(indices, weight), _THREADS]
    launch(as_rows(indices, indices.ndim)[0], as_rows(dy), skipped, sums)
    return None, converted(sums, weight.dtype), None


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """`weight[input]`. The row `padding_idx` gets no gradient, and a bad index is a KernelError."""
    unused = {"scale_grad_by_freq": scale_grad_by_freq, "sparse": sparse}
    Checks("embedding").lacks(max_norm=max_norm is not None, **unused)
    return _embedding(input, weight, padding_idx)
