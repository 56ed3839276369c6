"""Attention without ever storing the scores, after FlashAttention (Dao and others, 2022 to 2024).

On Hopper a warpgroup starts the next block's scores and the last block's weighted values, and
computes the softmax while those run. Two warpgroups take turns at the tensor cores.
"""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import Any, NamedTuple

import pyptx as px
from pyptx import cuda, tile

from ..linalg import hopper
from ..support.arguments import Call, Layout, interned, is_integer, layout_of
from ..support.hardware import capability, multiprocessors
from ..support.indexing import ceil_div, unravel
from .online_softmax import OnlineSoftmax, Scales, masked, scales_for

_QUERIES = 128  # for a block
_MMA_KEYS, _MMA_THREADS = 64, 256
_MAX_LENGTH = 1 << 30
_MAX_SCALE = 2.0**127


class _Plan(NamedTuple):
    head: int
    keys: int  # at a time
    masks: int  # how many of the last blocks of keys may need a mask
    run: int  # tiles that a block takes in a row
    takes_turns: bool = True


class _Work(NamedTuple):
    batch: Any
    shared_batch: Any  # of the keys and values, which several heads may share
    top: int
    steps: int


def _locate(number: int, q: Any, k: Any, offset: Any, keys: px.Const[int]) -> _Work:
    """With a causal mask, long and short tiles alternate, so that each two make equal work."""
    down = ceil_div(q.shape[-2], _QUERIES)
    *batch, i = unravel(number, (*q.shape[:-2], down))
    top = _QUERIES * (i if offset is None else i // 2 if i % 2 else down - 1 - i // 2)
    end = k.shape[-2] if offset is None else min(k.shape[-2], top + _QUERIES + offset)
    shared = [i // (m // n) for i, m, n in zip(batch, q.shape, k.shape, strict=False)]
    px.assume(end > 0)
    return _Work(tuple(batch), tuple(shared), top, ceil_div(end, keys))


@px.kernel(max_threads=hopper.THREADS, min_blocks=1)
def _by_wgmma(
    q: Any, k: Any, v: Any, out: Any, scales: Scales, offset: Any, count: int, plan: px.Const[_Plan]
) -> None:
    queries = tile.shared((_QUERIES, plan.head), q.dtype)
    keys, values = (tile.shared((2, plan.keys, plan.head), q.dtype) for _ in range(2))
    staging = hopper.staging_tiles(out.dtype, plan.head // 64 if plan.keys <= 160 else 1)
    q_pipe, k_pipe, v_pipe = (tile.pipeline(stages, warps=8) for stages in (1, 2, 2))
    group = cuda.warpgroup_id()

    def for_each_tile(work_on: Any) -> None:
        number = px.block_idx.x * plan.run
        while number < count:
            work_on(_locate(number, q, k, offset, plan.keys))
            number += 1 if (number + 1) % plan.run else (px.grid_dim.x - 1) * plan.run + 1

    def fetch(work: _Work) -> None:
        def start(pipe: Any, tiles: Any, source: Any, step: int) -> None:
            stage, barrier = pipe.acquire(tiles[0].nbytes)
            cuda.tma_load(tiles[stage], source, (*work.shared_batch, step * plan.keys, 0), barrier)

        start(k_pipe, keys, k, work.steps - 1)
        cuda.tma_load(queries, q, (*work.batch, work.top, 0), q_pipe.acquire(queries.nbytes)[1])
        for step in px.unroll(range(work.steps - 1, -1, -1), by=1):
            if step > 0:
                start(k_pipe, keys, k, step - 1)
            start(v_pipe, values, v, step)

    def take_turn() -> None:
        if plan.takes_turns:
            cuda.named_barrier(group, 256)

    def pass_turn() -> None:
        if plan.takes_turns:
            cuda.named_barrier(3 - group, 256, wait=False)

    def next_keys(step: int) -> Any:
        return k_pipe.wait() if step > 0 else 0

    def compute(work: _Work) -> None:
        top, mine = work.top + 64 * (group - 1), queries.part((64, plan.head), group - 1)
        softmax, sums = OnlineSoftmax.start(scales), tile.zeros((64, plan.head), warps=4)
        scores, last = tile.zeros((64, plan.keys), warps=4), work.steps - 1
        q_pipe.wait()
        cuda.wgmma(scores, mine, keys[k_pipe.wait()].T, add=False)
        cuda.wgmma_wait(scores)
        k_pipe.release()
        first = masked(scores, top, last * plan.keys, k.shape[-2], offset) if plan.masks else scores
        weights = softmax.take(first)[0].operand(q.dtype)

        def advance(step: int, stage: Any, weights: Any, sums: Any, needs_mask: Any) -> Any:
            scores = tile.zeros((64, plan.keys), warps=4)
            take_turn()
            cuda.wgmma(scores, mine, keys[stage].T, add=False)
            cuda.wgmma(sums, weights, values[v_pipe.wait()])
            pass_turn()
            cuda.wgmma_wait(scores, pending=1)
            k_pipe.release()
            if needs_mask:
                scores = masked(scores, top, step * plan.keys, k.shape[-2], offset)
            fresh, factors = softmax.take(scores)
            stage = next_keys(step)  # here, it stops ptxas from waiting before the softmax
            cuda.wgmma_wait(sums)
            v_pipe.release()
            return stage, fresh.operand(q.dtype), sums.map_rows(operator.mul, factors)

        stage = next_keys(last)
        if plan.masks > 1 and last > 0:
            last -= 1
            stage, weights, sums = advance(last, stage, weights, sums, True)
        for step in px.unroll(range(last - 1, -1, -1), by=1):
            stage, weights, sums = advance(step, stage, weights, sums, False)
        q_pipe.release()
        cuda.wgmma(sums, weights, values[v_pipe.wait()])
        cuda.wgmma_wait(sums)
        v_pipe.release()
        result = softmax.normalized(sums)
        for j in px.unroll(range(plan.head // 64)):

            def store(source: Any, row: int, j: int = j) -> None:
                cuda.tma_store(out, (*work.batch, top + row, 64 * j), source)

            hopper.store_through(staging, j, result.part((64, 64), 0, j), store)

    if group == 0:
        cuda.set_max_registers(24)
        if px.warp_id() == 0 and cuda.elect_one():
            for_each_tile(fetch)
    else:
        cuda.set_max_registers(240)
        if group == 2:
            pass_turn()
        for_each_tile(compute)
        cuda.tma_store_wait()


@px.kernel(max_threads=_MMA_THREADS)
def _by_mma(
    q: Any, k: Any, v: Any, out: Any, scales: Scales, offset: Any, head: px.Const[int]
) -> None:
    """Each warp has 16 queries. The next keys and values arrive while it works on these."""
    work, queries = (
        _locate(px.block_idx.x, q, k, offset, _MMA_KEYS),
        tile.shared((_QUERIES, head), q.dtype),
    )
    keys, values = (tile.shared((2, _MMA_KEYS, head), q.dtype) for _ in range(2))

    def fetch(step: int) -> None:
        for tiles, source in ((keys, k), (values, v)):
            corner = step * _MMA_KEYS, 0
            tile.copy_async(tiles[step % 2], source[work.shared_batch], corner, _MMA_THREADS)
        cuda.cp_async_commit()

    tile.copy_async(queries, q[work.batch], (work.top, 0), _MMA_THREADS)
    fetch(0)
    cuda.cp_async_wait()
    px.sync_threads()
    top, mine = work.top + 16 * px.warp_id(), queries.part((16, head), px.warp_id())
    factors = [cuda.ldmatrix(mine.part((16, 32), 0, j), "a") for j in range(head // 32)]
    softmax, sums = OnlineSoftmax.start(scales), tile.zeros((16, head))
    for step in px.unroll(range(work.steps), by=1):
        if step + 1 < work.steps:
            fetch(step + 1)
        scores, end = tile.zeros((16, _MMA_KEYS)), (step + 1) * _MMA_KEYS
        for j, factor in enumerate(factors):
            cuda.mma(scores, factor, cuda.ldmatrix(keys[step % 2].T.part((32, _MMA_KEYS), j), "b"))
        if end > k.shape[-2] or (offset is not None and end > top + offset):
            scores = masked(scores, top, end - _MMA_KEYS, k.shape[-2], offset)
        weights, shrinking = softmax.take(scores)
        sums = sums.map_rows(operator.mul, shrinking)
        for j in px.unroll(range(_MMA_KEYS // 16)):
            right = cuda.ldmatrix(values[step % 2].part((16, head), j), "b")
            cuda.mma(sums, weights.part((16, 16), 0, j).operand(q.dtype), right)
        cuda.cp_async_wait()
        px.sync_threads()
    tile.store(out[work.batch], (top, 0), softmax.normalized(sums))


@lru_cache(1024)
def _plan(head: int, length: int, offset: int | None, count: int, processors: int) -> _Plan:
    keys = 128
    masks = int(length % keys > 0) if offset is None else 1 + (offset % keys > 0)
    run = 2 if offset is not None and count > 2 * processors else 1
    plan: _Plan = interned(_Plan(head, keys, masks, run))
    return plan


def _fits(q: Layout, k: Layout, v: Layout) -> bool:
    is_alike = 2 <= q.ndim == k.ndim <= 5 and k.shape == v.shape and q.shape[-1] == k.shape[-1]
    pairs = zip(q.shape[:-2], k.shape[:-2], strict=False)
    return is_alike and all(m == n or (n and m % n == 0) for m, n in pairs)


def attention(
    q: Any,
    k: Any,
    v: Any,
    out: Any = None,
    *,
    causal: bool = False,
    offset: int = 0,
    scale: float | None = None,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for f16 or bf16 of `(..., length, 64 or 128)`.

    If `causal`, query `i` sees the keys up to `i + offset`. `scale` is by default `head ** -0.5`.
    A leading axis of `k` and `v` may be a divisor of `q`'s; neighbouring queries then share keys.
    """
    call = Call("attention", q, k, v, out=out)
    x, y, z = call.layouts
    call.require_type(px.f16, px.bf16)
    call.require(x.dtype is y.dtype is z.dtype, "the types differ", "convert them to one")
    hint = "give all three the same 2 to 5 axes; only the length of `q` may differ"
    call.require(_fits(x, y, z), "the shapes must be (..., length, head)", hint)
    (*batch, queries, head), length = x.shape, y.shape[-2]
    call.require(head in (64, 128), "the head size must be 64 or 128", "pad it with zeros")
    call.require(max(queries, length) < _MAX_LENGTH, "the sequence is too long", "split it")
    is_offset = is_integer(offset, 0, 1 << 63) and (causal or not offset)
    call.require(is_offset, f"`offset` cannot be {offset!r}", "use 0 or more, with `causal=True`")
    scale = head**-0.5 if scale is None else float(scale)
    call.require(0 < scale < _MAX_SCALE, f"`scale` cannot be {scale}", "use a positive f32")
    call.require(length or not x.size, "there are no keys", "pass at least one")
    generation, processors = capability(call.device), multiprocessors(call.device)
    call.require(generation >= 80, "this GPU lacks the instructions", "it needs sm_80")
    result = call.output(x.shape, x.dtype, Layout.has_vectors)
    if not x.size:
        return call.finish(result)
    q, k, v = call.arrays
    if causal and queries + int(offset) < length:
        # No query sees the rest. A mask would not do: a weight of 0 times a NaN value is NaN.
        length = queries + int(offset)
        k, v = k[..., :length, :], v[..., :length, :]
    arrays = [a if layout_of(a).has_vectors() else call.with_vectors(a) for a in (q, k, v)]
    scales, shift = scales_for(scale), min(int(offset), length) if causal else None
    count = math.prod(batch) * ceil_div(queries, _QUERIES)
    if generation == 90:
        plan = _plan(head, length, shift, count, processors)
        grid = min(ceil_div(count, plan.run), processors)
        _by_wgmma[grid, hopper.THREADS](*arrays, result, scales, shift, count, plan)
    else:
        _by_mma[count, _MMA_THREADS](*arrays, result, scales, shift, head)
    return call.finish(result)
