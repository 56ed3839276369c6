"""Convolution on tensor cores: its checks, and the copies that bring the channels last."""

from __future__ import annotations

from functools import partial
from typing import Any

import pyptx as px

from ..support.arguments import Call, Layout, copy, layout_of, permuted
from ..support.dtypes import FLOATS, HALVES
from ..support.hardware import AMPERE, HOPPER, capability, multiprocessors
from ..support.indexing import ceil_div
from ..support.types import ArrayLike
from . import conv2d_mma, conv2d_wgmma
from .channels_last import TO_NCHW, empty_channels_last, is_channels_last
from .conv2d_tiles import RUN_CHANNELS
from .windows import Setting, window_for

_MAX_LENGTH = 1 << 30  # so that an index in the padding still fits in 32 bits


def _readable(call: Call, array: px.Array) -> px.Array:
    """`array`, or a copy padded with zeros, with its channels in runs of 16 bytes."""
    layout = layout_of(array)
    count, channels, height, width = layout.shape
    if layout.has_vectors(1) and channels:
        return array
    padded = ceil_div(max(channels, 1), RUN_CHANNELS) * RUN_CHANNELS
    result = permuted(call.zeros((count, height, width, padded), layout.dtype), *TO_NCHW)
    copy(result[:, :channels], array)
    return result


def _is_writable(layout: Layout) -> bool:
    return is_channels_last(layout) and layout.is_aligned


def _check(call: Call) -> None:
    images, filters, bias = call.layouts
    call.require_type(*HALVES)
    call.require(filters.dtype is images.dtype, "the types differ", "convert the filters")
    fits = images.ndim == filters.ndim == 4 and images.shape[1] == filters.shape[1]
    call.require(fits, "the shapes must be (N, C, H, W) and (K, C, R, S)", "there are no groups")
    fits = bias is None or (bias.shape == filters.shape[:1] and bias.dtype in FLOATS)
    call.require(fits, "the bias must be a float for each filter", "flatten it")
    call.require(max(images.shape) < _MAX_LENGTH, "an axis is too long", "split it")


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    out: ArrayLike | None = None,
    *,
    stride: Setting = 1,
    padding: Setting = 0,
    dilation: Setting = 1,
) -> Any:
    """The cross-correlation of f16 or bf16 images `(N, C, H, W)` with filters `(K, C, R, S)`.

    It works with the channels last in memory, and returns them so; other layouts cost a copy.
    """
    call = Call("conv2d", x, weight, bias, out=out)
    _check(call)
    image_layout, filter_layout, _ = call.layouts
    window, lengths = window_for(call, filter_layout.shape[2:], stride, padding, dilation)
    shape = (image_layout.shape[0], filter_layout.shape[0], *lengths)
    generation = capability(call.device)
    call.require(generation >= AMPERE, "this GPU lacks the instructions", "it needs sm_80")
    result = call.output(
        shape, image_layout.dtype, _is_writable, partial(empty_channels_last, call)
    )
    if not layout_of(result).size:
        return call.finish(result)

    images, filters, biases = call.arrays
    images, filters = _readable(call, images), _readable(call, filters)
    if generation == HOPPER and conv2d_wgmma.can_compute(shape, window):
        conv2d_wgmma.launch(images, filters, biases, result, window, multiprocessors(call.device))
    else:
        conv2d_mma.launch(images, filters, biases, result, window)
    return call.finish(result)
