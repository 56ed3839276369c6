"""Attention on Hopper, for any way of choosing the keys and of changing their scores."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import pyptx as px
from pyptx import cuda, tile

from ..linalg.factors import Stages
from ..linalg.warpgroups import (
    CONSUMER_THREADS,
    CONSUMER_WARPS,
    GROUP_WARPS,
    STORE_COLUMNS,
    WGMMA_ROWS,
    split_roles,
    staging_tiles,
    store_through,
)
from ..support.types import Index
from .online_softmax import OnlineSoftmax, Scales
from .work import QUERIES, for_each_tile

_STAGES = 2  # of the keys, and of the values

# What one step hands to the next: the stage of its keys, the last weights, and the sums.
Progress: TypeAlias = tuple[int, tile.Operand, tile.Accumulator]


class Work(Protocol):
    """A tile of queries. Its steps are taken from the last to the first, and there is one."""

    @property
    def batch(self) -> Index: ...
    @property
    def key_batch(self) -> Index: ...
    @property
    def top(self) -> int: ...
    @property
    def steps(self) -> int: ...

    def first_key(self, step: int) -> int: ...

    def adjusted(
        self, products: tile.Accumulator, top: int, step: int, is_early: bool
    ) -> tile.Accumulator:
        """The scores of the queries from `top` on, with -inf for hidden keys."""

    def thinned(self, weights: tile.Accumulator, top: int, step: int) -> tile.Accumulator:
        """The weights after any dropout."""


class Plan(NamedTuple):
    key_width: int  # of their tiles, which hold zeros beyond a head
    value_width: int
    keys: int  # in a step
    early_steps: int  # up to two have code of their own, so that only they need to mask
    run: int  # tiles that a block takes in a row


def attend(
    arrays: tuple[px.Array, ...],
    lse: px.Array | None,
    scales: Scales,
    count: int,
    plan: px.Const[Plan],
    locate: Callable[[int], Work],
) -> None:
    """A resident block takes some of the `count` tiles of queries; two warpgroups share each.

    One thread has TMA bring the queries, keys and values into shared memory. A warpgroup starts two
    products by `wgmma`, this step's scores and the last step's weighted values, and computes the
    softmax while the second runs. The two take turns at starting, so the tensor cores work for one
    while the other computes.
    """
    q, k, v, out = arrays
    queries = tile.shared((QUERIES, plan.key_width), q.dtype)
    keys = tile.shared((_STAGES, plan.keys, plan.key_width), q.dtype)
    values = tile.shared((_STAGES, plan.keys, plan.value_width), q.dtype)
    columns = STORE_COLUMNS // 2 if plan.value_width % STORE_COLUMNS else STORE_COLUMNS
    staging = staging_tiles(out.dtype, min(plan.value_width // columns, 2), columns)
    q_pipe = tile.pipeline(1, CONSUMER_WARPS)
    k_pipe = tile.pipeline(_STAGES, CONSUMER_WARPS)
    v_pipe = tile.pipeline(_STAGES, CONSUMER_WARPS)
    group = cuda.warpgroup_id()

    def fetch(number: int) -> None:
        """Each block of keys comes before the values of the step before, as they are needed."""
        work = locate(number)

        def start(pipe: tile.Pipeline, tiles: Stages, source: px.Array, step: int) -> None:
            index = *work.key_batch, work.first_key(step), 0
            stage, barrier = pipe.acquire(tiles[0].nbytes)
            cuda.tma_load(tiles[stage], source, index, barrier)

        start(k_pipe, keys, k, work.steps - 1)
        _, barrier = q_pipe.acquire(queries.nbytes)
        cuda.tma_load(queries, q, (*work.batch, work.top, 0), barrier)
        for step in px.unroll(range(work.steps - 1, -1, -1), by=1):
            if step > 0:
                start(k_pipe, keys, k, step - 1)
            start(v_pipe, values, v, step)

    # Warpgroups 1 and 2 each wait at the barrier of their own number, and open the other's.
    def take_turn() -> None:
        cuda.named_barrier(group, CONSUMER_THREADS)

    def pass_turn() -> None:
        other_group = 3 - group
        cuda.named_barrier(other_group, CONSUMER_THREADS, wait=False)

    def next_keys(step: int) -> int:
        """The stage that has the keys for the step after this one, if there is any."""
        return k_pipe.wait() if step > 0 else 0

    def compute(number: int) -> None:
        work = locate(number)
        top = work.top + WGMMA_ROWS * (group - 1)
        mine = queries.part((WGMMA_ROWS, plan.key_width), group - 1)
        softmax = OnlineSoftmax.start(scales)
        sums = tile.zeros((WGMMA_ROWS, plan.value_width), warps=GROUP_WARPS)

        # The first step has only scores to compute.
        scores = tile.zeros((WGMMA_ROWS, plan.keys), warps=GROUP_WARPS)
        last = work.steps - 1
        q_pipe.wait()
        cuda.wgmma(scores, mine, keys[k_pipe.wait()].T, add=False)
        cuda.wgmma_wait(scores)
        k_pipe.release()
        first_weights, _ = softmax.take(work.adjusted(scores, top, last, plan.early_steps > 0))
        weights = work.thinned(first_weights, top, last).operand(q.dtype)

        def advance(
            step: int, stage: int, weights: tile.Operand, sums: tile.Accumulator, is_early: bool
        ) -> Progress:
            scores = tile.zeros((WGMMA_ROWS, plan.keys), warps=GROUP_WARPS)
            take_turn()
            cuda.wgmma(scores, mine, keys[stage].T, add=False)
            cuda.wgmma(sums, weights, values[v_pipe.wait()])
            pass_turn()
            cuda.wgmma_wait(scores, pending=1)
            k_pipe.release()
            new_weights, shrinking = softmax.take(work.adjusted(scores, top, step, is_early))
            stage = next_keys(step)  # here, it stops ptxas from waiting before the softmax
            cuda.wgmma_wait(sums)
            v_pipe.release()
            weights = work.thinned(new_weights, top, step).operand(q.dtype)
            return stage, weights, sums.map_rows(operator.mul, shrinking)

        stage = next_keys(last)
        if plan.early_steps > 1 and last > 0:
            last -= 1
            stage, weights, sums = advance(last, stage, weights, sums, is_early=True)
        for step in px.unroll(range(last - 1, -1, -1), by=1):
            stage, weights, sums = advance(step, stage, weights, sums, is_early=False)

        # Only the last weighted values are left, so the next tile's queries can come.
        q_pipe.release()
        cuda.wgmma(sums, weights, values[v_pipe.wait()])
        cuda.wgmma_wait(sums)
        v_pipe.release()
        result = softmax.normalized(sums)
        if lse is not None:
            softmax.store_logs(lse[work.batch], [top + row for row in sums.rows])
        for j in px.unroll(range(plan.value_width // columns)):

            def store(source: tile.SharedTile, row: int, column: int = columns * j) -> None:
                cuda.tma_store(out, (*work.batch, top + row, column), source)

            store_through(staging, j, result.part((WGMMA_ROWS, columns), 0, j), store)

    def consume() -> None:
        if group == 2:
            pass_turn()  # so that warpgroup 1 can begin
        for_each_tile(count, plan.run, compute)

    split_roles(group, lambda: for_each_tile(count, plan.run, fetch), consume)
