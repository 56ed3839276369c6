"""`adamw`: one launch for any number of tensors."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import tile
from pyptx.nn import machine
from pyptx.nn.support import FACTORS, Checks, Tensor, ceil_div

_THREADS, _WIDTH = 256, 2048  # a block takes that many elements at a time
_BLOCKS_FOR_PROCESSOR = 8

Arrays = Sequence[px.Array]


class Settings(NamedTuple):
    """Each is a number, or a 0-D array."""

    step: float
    lr: float
    beta1: float
    beta2: float
    eps: float
    weight_decay: float


@px.kernel(max_threads=_THREADS)
def _update(
    params: Arrays, grads: Arrays, means: Arrays, squares: Arrays, settings: Settings
) -> None:
    """The blocks take the pieces of all tensors in turn, so that small ones are spread out too."""
    step, lr, beta1, beta2, eps, decay = (px.f64(x) for x in settings)
    assert step >= 1, "adamw: `step` counts from 1"
    rate, kept = px.f32(lr / (1 - beta1**step)), px.f32(1 - lr * decay)
    correction = px.f32(1 / math.sqrt(1 - beta2**step))
    shares, first = (px.f32(1 - beta1), px.f32(1 - beta2)), px.block_idx.x
    for i in range(len(params)):
        arrays = [x[i].reshape(-1) for x in (params, grads, means, squares)]
        pieces = ceil_div(len(arrays[0]), _WIDTH)
        for start in range(first * _WIDTH, len(arrays[0]), px.grid_dim.x * _WIDTH):
            param, grad, mean, square = [tile.load(x, start, _WIDTH).astype(px.f32) for x in arrays]
            mean += shares[0] * (grad - mean)
            square += shares[1] * (grad * grad - square)
            change = rate * mean / (np.sqrt(square) * correction + px.f32(eps))
            tile.store(arrays[0], start, param * kept - change)
            tile.store(arrays[2], start, mean)
            tile.store(arrays[3], start, square)
        first = (first - pieces) % px.grid_dim.x


@px.op
def _adamw(params: Arrays, grads: Arrays, means: Arrays, squares: Arrays, given: Settings) -> None:
    check = Checks("adamw")
    is_even = len(params) == len(grads) == len(means) == len(squares)
    check.require(is_even, "the lists differ in length", "give each parameter one of each")
    has_begun = isinstance(given.step, px.Array) or given.step >= 1
    check.require(has_begun, "`step` counts from 1", "add 1 before the call")
    by_types: dict[tuple[object, ...], list[tuple[px.Array, ...]]] = {}
    for param, grad, mean, square in zip(params, grads, means, squares, strict=True):
        check.types(FACTORS, params=param, grads=grad, exp_avgs=mean, exp_avg_sqs=square)
        if grad is None:
            continue
        is_alike = param.shape == grad.shape == mean.shape == square.shape
        check.require(is_alike, "the shapes differ", "check the order", param, grad, mean, square)
        if not param.is_contiguous:  # as with its channels last
            order = sorted(range(param.ndim), key=[-int(x) for x in param.strides].__getitem__)
            param, grad, mean, square = (x.transpose(order) for x in (param, grad, mean, square))
        is_dense = param.is_contiguous and mean.is_contiguous and square.is_contiguous
        problem = "a parameter and its state must be dense, with their axes in one order"
        check.require(is_dense, problem, "make the state with zeros_like", param)
        row = param, grad if grad.is_contiguous else grad.copy(), mean, square
        by_types.setdefault(tuple(x.dtype for x in row), []).append(row)
    for rows in by_types.values():
        pieces = sum(ceil_div(row[0].size, _WIDTH) for row in rows)
        blocks = min(pieces, _BLOCKS_FOR_PROCESSOR * machine.current().processors)
        _update[blocks, _THREADS](*([row[i].reshape(-1) for row in rows] for i in range(4)), given)


def adamw(
    params: Sequence[Tensor],
    grads: Sequence[Tensor],
    exp_avgs: Sequence[Tensor],
    exp_avg_sqs: Sequence[Tensor],
    step: Tensor,
    *,
    lr: Tensor = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
) -> None:
    """Step number `step`, from 1 on, of `torch.optim.AdamW`. It changes all but `grads` in place.

    The two averages start as zeros. A parameter whose gradient is None is left alone. `step` and
    `lr` may be 0-D arrays, as a graph needs.
    """
    settings = Settings(step, lr, *betas, eps, weight_decay)
    torch = sys.modules.get("torch")
    with torch.no_grad() if torch else nullcontext():
        _adamw(list(params), list(grads), list(exp_avgs), list(exp_avg_sqs), settings)
