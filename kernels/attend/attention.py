"""Attention that never stores the scores, after FlashAttention (Dao and others, 2022 to 2024)."""

from __future__ import annotations

from typing import Any

import pyptx as px

from ..support.arguments import Call, is_integer
from ..support.dtypes import HALVES
from ..support.hardware import AMPERE, HOPPER, capability, is_cpu, multiprocessors
from ..support.layouts import (
    has_vectors,
    with_vectors,
)
from ..support.types import ArrayLike
from . import attention_cpu, attention_mma, attention_wgmma
from .online_softmax import scales_for

_HEAD_SIZES = (64, 128)
_MAX_RANK = 5  # TMA's limit
_MAX_LENGTH = 1 << 30  # so that a query's number plus the offset fits in 32 bits
_MAX_SCALE = 2.0**127


def _shapes_fit(q: px.Array, k: px.Array, v: px.Array) -> bool:
    if not (2 <= q.ndim == k.ndim <= _MAX_RANK and k.shape == v.shape):
        return False
    for q_length, k_length in zip(q.shape[:-2], k.shape[:-2], strict=True):
        is_shared_evenly = k_length > 0 and q_length % k_length == 0
        if not (q_length == k_length or is_shared_evenly):
            return False
    return q.shape[-1] == k.shape[-1]


def _check(call: Call) -> None:
    q, k, v = call.arrays
    call.require_type(*HALVES)
    call.require(q.dtype is k.dtype is v.dtype, "the types differ", "convert them to one")
    hint = "give all three the same 2 to 5 axes; only the length of `q` may differ"
    call.require(_shapes_fit(q, k, v), "the shapes must be (..., length, head)", hint)
    call.require(q.shape[-1] in _HEAD_SIZES, "the head size must be 64 or 128", "pad it with zeros")


def _readable(array: px.Array) -> px.Array:
    return array if has_vectors(array) else with_vectors(array)


@px.op
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    out: ArrayLike | None = None,
    *,
    causal: bool = False,
    offset: int = 0,
    scale: float | None = None,
    lse: ArrayLike | None = None,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for f16 or bf16 of `(..., length, 64 or 128)`.

    If `causal`, query `i` sees the keys up to `i + offset`. `scale` is by default `head ** -0.5`.
    A leading axis of `k` and `v` may be a divisor of `q`'s; neighbouring queries then share keys.
    `lse`, of f32, gets each query's `log(sum(exp(scores)))`, which a gradient needs.
    """
    call = Call("attention", q, k, v, out=out)
    _check(call)
    queries, keys, values = call.arrays
    result = call.output(queries.shape, queries.dtype, has_vectors)
    logs = None if lse is None else call.output(queries.shape[:-1], px.f32, out=lse)
    query_count, head = queries.shape[-2:]
    key_count = keys.shape[-2]
    call.require(max(query_count, key_count) < _MAX_LENGTH, "the sequence is too long", "split it")
    is_offset = is_integer(offset, 0, 1 << 63) and (causal or not offset)
    call.require(is_offset, "`offset` cannot be {!r}", "use 0 or more, with `causal=True`", offset)
    scale = head**-0.5 if scale is None else float(scale)
    call.require(0 < scale < _MAX_SCALE, "`scale` cannot be {}", "use a positive f32", scale)
    call.require(key_count or not queries.size, "there are no keys", "pass at least one")
    generation = capability(call.device)
    call.require(generation >= AMPERE, "this GPU lacks the instructions", "it needs sm_80")
    if not queries.size:
        return call.finish(result)

    mask_offset = None
    if causal:
        mask_offset = min(int(offset), key_count)
        seen = query_count + mask_offset
        if seen < key_count:
            # No query sees the rest. A mask would not do: a weight of 0 times a NaN value is NaN.
            keys, values = keys[..., :seen, :], values[..., :seen, :]
    queries, keys, values = (_readable(array) for array in (queries, keys, values))
    scales = scales_for(scale)
    if is_cpu(call.device):
        attention_cpu.launch(queries, keys, values, result, logs, scales, mask_offset)
    elif generation == HOPPER:
        processors = multiprocessors(call.device)
        attention_wgmma.launch(queries, keys, values, result, logs, scales, mask_offset, processors)
    else:
        attention_mma.launch(queries, keys, values, result, logs, scales, mask_offset)
    return call.finish(result)


@attention.backward
def _(*given: Any, **settings: Any) -> Any:
    raise px.Error("kernels.attention has no gradient", "use pyptx.nn.attention, which has")
