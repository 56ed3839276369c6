"""Convolution on tensor cores: its checks, and the copies that bring the channels last."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import pyptx as px

from ..support.arguments import Call, is_integer
from ..support.dtypes import FLOATS, HALVES
from ..support.hardware import AMPERE, HOPPER, capability, is_cpu, multiprocessors
from ..support.indexing import ceil_div
from ..support.layouts import (
    as_rows,
    has_vectors,
    is_aligned,
)
from ..support.types import ArrayLike
from . import conv2d_cpu, conv2d_direct, conv2d_mma, conv2d_wgmma, folding, patches
from .channels_last import TO_NCHW, TO_NHWC, empty_channels_last, is_channels_last
from .conv2d_tiles import RUN_CHANNELS
from .windows import Setting, window_for

_MAX_LENGTH = 1 << 30  # so that an index in the padding still fits in 32 bits


def _readable(array: px.Array) -> px.Array:
    """`array`, or a copy padded with zeros, with its channels in runs of 16 bytes."""
    count, channels, height, width = array.shape
    if has_vectors(array, 1) and channels:
        return array
    padded = ceil_div(max(channels, 1), RUN_CHANNELS) * RUN_CHANNELS
    result = px.zeros((count, height, width, padded), array.dtype).transpose(TO_NCHW)
    result[:, :channels] = array
    return result


def _is_writable(array: px.Array) -> bool:
    return is_channels_last(array) and is_aligned(array)


def _check(call: Call, groups: int) -> None:
    images, filters, bias = call.arrays
    call.require(is_integer(groups, 1, 1 << 16), "`groups` cannot be {!r}", "use 1 or more", groups)
    call.require_type(*HALVES)
    call.require(filters.dtype is images.dtype, "the types differ", "convert the filters")
    fits = images.ndim == filters.ndim == 4 and images.shape[1] == filters.shape[1] * groups
    problem = "the shapes must be (N, C, H, W) and (K, C / groups, R, S)"
    call.require(fits and filters.shape[0] % groups == 0, problem, "`groups` must divide C and K")
    fits = bias is None or (bias.shape == filters.shape[:1] and bias.dtype in FLOATS)
    call.require(fits, "the bias must be a float for each filter", "flatten it")


@px.op
def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    stride: Setting = 1,
    padding: Setting = 0,
    dilation: Setting = 1,
    groups: int = 1,
) -> Any:
    """The cross-correlation of f16 or bf16 images `(N, C, H, W)` with filters `(K, C, R, S)`.

    It works with the channels last in memory, and returns them so; other layouts cost a copy.
    With `groups`, each run of K / groups filters sees only its own C / groups channels.
    """
    call = Call("conv2d", x, weight, bias, out=out)
    _check(call, groups)
    images, filters, biases = call.arrays
    window, lengths = window_for(call, filters.shape[2:], stride, padding, dilation)
    shape = (images.shape[0], filters.shape[0], *lengths)
    generation = capability(call.device)
    call.require(generation >= AMPERE, "this GPU lacks the instructions", "it needs sm_80")
    result = call.output(shape, images.dtype, _is_writable, empty_channels_last)
    call.require(max(images.shape) < _MAX_LENGTH, "an axis is too long", "split it")
    if not result.size:
        return call.finish(result)

    are_runs = filters.shape[1] % RUN_CHANNELS == 0 and shape[1] // groups % RUN_CHANNELS == 0
    if groups > 1 and not (are_runs and filters.size):
        conv2d_direct.launch(_readable(images), filters, biases, result, window, groups)
        return call.finish(result)
    if groups == 1 and folding.pays(images, window):
        images, filters, window = folding.fold(images, filters, window)
    given = _readable(images), _readable(filters), biases, result, window, groups
    if is_cpu(call.device):
        conv2d_cpu.launch(*given)
    elif generation == HOPPER and conv2d_wgmma.can_compute(shape, window):
        conv2d_wgmma.launch(*given, multiprocessors(call.device))
    else:
        conv2d_mma.launch(*given)
    return call.finish(result)


@conv2d.backward
def _(
    dy: px.Array,
    y: px.Array,
    x: px.Array,
    weight: px.Array,
    bias: px.Array | None,
    out: Any,
    *,
    groups: int,
    **settings: Setting,
) -> Any:
    window, _ = window_for(Call("conv2d", x), weight.shape[2:], **settings)
    convolve = partial(patches.convolve, window=window, groups=int(groups))
    dx, dweight = px.vjp(convolve, x, weight)[1](dy)
    if bias is None:
        return dx, dweight, None, None
    pixels = as_rows(dy.transpose(TO_NHWC))
    dbias = px.reduce(operator.add, pixels, map=_as_f32, initial=0.0, axis=0)
    return dx, dweight, px.asarray(dbias, bias.dtype), None


def _as_f32(x: float) -> px.f32:
    return px.f32(x)
