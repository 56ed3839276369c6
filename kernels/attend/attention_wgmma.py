"""The kernel of `attention` for Hopper."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import pyptx as px
from pyptx import cuda, tile

from ..linalg.factors import Stages
from ..linalg.warpgroups import (
    CONSUMER_WARPS,
    GROUP_WARPS,
    STORE_COLUMNS,
    THREADS,
    WGMMA_ROWS,
    staging_tiles,
    store_through,
)
from ..support.hardware import WARP_SIZE
from ..support.indexing import ceil_div
from ..support.types import Shape
from .online_softmax import OnlineSoftmax, Scales
from .work import QUERIES, Work, count_tiles, locate, masked

_KEYS = 128  # in a step
_STAGES = 2  # of the keys, and of the values
_CONSUMER_THREADS = CONSUMER_WARPS * WARP_SIZE
_PRODUCER_REGISTERS = 24  # it gives up what it can, because the sums and scores need many
_CONSUMER_REGISTERS = 240

# What one step hands to the next: the stage of its keys, the last weights, and the sums.
Progress: TypeAlias = tuple[int, tile.Operand, tile.Accumulator]


class Plan(NamedTuple):
    head: int
    masks: int  # how many of the last blocks of keys may need a mask
    run: int  # tiles that a block takes in a row


@px.kernel(max_threads=THREADS, min_blocks=1)
def _by_wgmma(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    out: px.Array,
    lse: px.Array | None,
    scales: Scales,
    offset: int | None,
    count: int,
    plan: px.Const[Plan],
) -> None:
    """A resident block takes some of the `count` tiles of queries; two warpgroups share each.

    One thread has TMA bring the queries, keys and values into shared memory. A warpgroup starts two
    products by `wgmma`, this step's scores and the last step's weighted values, and computes the
    softmax while the second runs. The two take turns at starting, so the tensor cores work for one
    while the other computes. The keys are taken from the last to the first, so that only the first
    steps need a mask.
    """
    queries = tile.shared((QUERIES, plan.head), q.dtype)
    keys = tile.shared((_STAGES, _KEYS, plan.head), q.dtype)
    values = tile.shared((_STAGES, _KEYS, plan.head), q.dtype)
    staging = staging_tiles(out.dtype, plan.head // STORE_COLUMNS)
    q_pipe = tile.pipeline(1, CONSUMER_WARPS)
    k_pipe = tile.pipeline(_STAGES, CONSUMER_WARPS)
    v_pipe = tile.pipeline(_STAGES, CONSUMER_WARPS)
    group = cuda.warpgroup_id()

    def for_each_tile(work_on: Callable[[Work], None]) -> None:
        number = px.block_idx.x * plan.run
        while number < count:
            work_on(locate(number, q, k, offset, _KEYS))
            # At the end of a run, skip those of the other blocks.
            number += 1 if (number + 1) % plan.run else (px.grid_dim.x - 1) * plan.run + 1

    def fetch(work: Work) -> None:
        """Each block of keys comes before the values of the step before, as they are needed."""

        def start(pipe: tile.Pipeline, tiles: Stages, source: px.Array, step: int) -> None:
            stage, barrier = pipe.acquire(tiles[0].nbytes)
            cuda.tma_load(tiles[stage], source, (*work.key_batch, step * _KEYS, 0), barrier)

        start(k_pipe, keys, k, work.steps - 1)
        _, barrier = q_pipe.acquire(queries.nbytes)
        cuda.tma_load(queries, q, (*work.batch, work.top, 0), barrier)
        for step in px.unroll(range(work.steps - 1, -1, -1), by=1):
            if step > 0:
                start(k_pipe, keys, k, step - 1)
            start(v_pipe, values, v, step)

    # Warpgroups 1 and 2 each wait at the barrier of their own number, and open the other's.
    def take_turn() -> None:
        cuda.named_barrier(group, _CONSUMER_THREADS)

    def pass_turn() -> None:
        other_group = 3 - group
        cuda.named_barrier(other_group, _CONSUMER_THREADS, wait=False)

    def next_keys(step: int) -> int:
        """The stage that has the keys for the step after this one, if there is any."""
        return k_pipe.wait() if step > 0 else 0

    def compute(work: Work) -> None:
        top = work.top + WGMMA_ROWS * (group - 1)
        mine = queries.part((WGMMA_ROWS, plan.head), group - 1)
        softmax = OnlineSoftmax.start(scales)
        sums = tile.zeros((WGMMA_ROWS, plan.head), warps=GROUP_WARPS)

        # The first step has only scores to compute.
        scores = tile.zeros((WGMMA_ROWS, _KEYS), warps=GROUP_WARPS)
        last = work.steps - 1
        q_pipe.wait()
        cuda.wgmma(scores, mine, keys[k_pipe.wait()].T, add=False)
        cuda.wgmma_wait(scores)
        k_pipe.release()
        if plan.masks:
            scores = masked(scores, top, last * _KEYS, k.shape[-2], offset)
        first_weights, _ = softmax.take(scores)
        weights = first_weights.operand(q.dtype)

        def advance(
            step: int, stage: int, weights: tile.Operand, sums: tile.Accumulator, needs_mask: bool
        ) -> Progress:
            scores = tile.zeros((WGMMA_ROWS, _KEYS), warps=GROUP_WARPS)
            take_turn()
            cuda.wgmma(scores, mine, keys[stage].T, add=False)
            cuda.wgmma(sums, weights, values[v_pipe.wait()])
            pass_turn()
            cuda.wgmma_wait(scores, pending=1)
            k_pipe.release()
            if needs_mask:
                scores = masked(scores, top, step * _KEYS, k.shape[-2], offset)
            new_weights, shrinking = softmax.take(scores)
            stage = next_keys(step)  # here, it stops ptxas from waiting before the softmax
            cuda.wgmma_wait(sums)
            v_pipe.release()
            return stage, new_weights.operand(q.dtype), sums.map_rows(operator.mul, shrinking)

        stage = next_keys(last)
        if plan.masks > 1 and last > 0:
            last -= 1
            stage, weights, sums = advance(last, stage, weights, sums, needs_mask=True)
        for step in px.unroll(range(last - 1, -1, -1), by=1):
            stage, weights, sums = advance(step, stage, weights, sums, needs_mask=False)

        # Only the last weighted values are left, so the next tile's queries can come.
        q_pipe.release()
        cuda.wgmma(sums, weights, values[v_pipe.wait()])
        cuda.wgmma_wait(sums)
        v_pipe.release()
        result = softmax.normalized(sums)
        if lse is not None:
            softmax.store_logs(lse[work.batch], [top + row for row in sums.rows])
        for j in px.unroll(range(plan.head // STORE_COLUMNS)):

            def store(source: tile.SharedTile, row: int, column: int = STORE_COLUMNS * j) -> None:
                cuda.tma_store(out, (*work.batch, top + row, column), source)

            store_through(staging, j, result.part((WGMMA_ROWS, STORE_COLUMNS), 0, j), store)

    if group == 0:
        cuda.set_max_registers(_PRODUCER_REGISTERS)
        if px.warp_id() == 0 and cuda.elect_one():
            for_each_tile(fetch)
    else:
        cuda.set_max_registers(_CONSUMER_REGISTERS)
        if group == 2:
            pass_turn()  # so that warpgroup 1 can begin
        for_each_tile(compute)
        cuda.tma_store_wait()


def _plan(shape: Shape, length: int, offset: int | None, processors: int) -> tuple[Plan, int, int]:
    """For queries of `shape`, and `length` keys. Also the number of tiles, and that of blocks."""
    count = count_tiles(shape)
    if offset is None:
        masks = 1 if length % _KEYS else 0
        run = 1
    else:
        masks = 2 if offset % _KEYS else 1  # the blocks of keys that the diagonal crosses
        run = 2 if count > 2 * processors else 1  # a long tile and a short one
    return Plan(shape[-1], masks, run), count, min(ceil_div(count, run), processors)


def launch(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    out: px.Array,
    lse: px.Array | None,
    scales: Scales,
    offset: int | None,
    processors: int,
) -> None:
    plan, count, grid = _plan(q.shape, k.shape[-2], offset, processors)
    _by_wgmma[grid, THREADS](q, k, v, out, lse, scales, offset, count, plan)
