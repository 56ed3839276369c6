"""Which queries and keys a block works on, for both kernels of `attention`.

Their `offset` is None without a causal mask. With one, query `i` sees the keys up to `i + offset`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import pyptx as px
from pyptx import tile

from ..support.indexing import ceil_div, unravel
from ..support.types import Index, Shape

QUERIES = 128  # in a tile


class Work(NamedTuple):
    batch: Index
    key_batch: Index  # of the keys and values, which several heads may share
    top: int  # the tile's first query
    steps: int  # blocks of keys that its queries see


def count_tiles(shape: Shape) -> int:
    """On the host, for queries of `shape`."""
    return math.prod(shape[:-2]) * ceil_div(shape[-2], QUERIES)


def alternating(turn: int, count: int) -> int:
    """From both ends. Later queries see more keys, so each two tiles then make equal work."""
    return turn // 2 if turn % 2 else count - 1 - turn // 2


def for_each_tile(count: int, run: px.Const[int], work_on: Callable[[int], None]) -> None:
    """Those of a resident block, which takes `run` of them in a row."""
    number = px.block_idx.x * run
    while number < count:
        work_on(number)
        # At the end of a run, skip those of the other blocks.
        number += 1 if (number + 1) % run else (px.grid_dim.x - 1) * run + 1


def locate(
    number: int, q: px.Array, k: px.Array, offset: int | None, step_keys: px.Const[int]
) -> Work:
    """The work for tile `number`."""
    down = ceil_div(q.shape[-2], QUERIES)
    *batch, position = unravel(number, (*q.shape[:-2], down))
    if offset is not None:
        position = alternating(position, down)
    top = QUERIES * position
    end = k.shape[-2] if offset is None else min(k.shape[-2], top + QUERIES + offset)
    axes = zip(batch, q.shape, k.shape, strict=False)
    key_batch = [i // (q_length // k_length) for i, q_length, k_length in axes]
    px.assume(end > 0)
    return Work(tuple(batch), tuple(key_batch), top, ceil_div(end, step_keys))


def masked(
    scores: tile.Accumulator, top: int, left: int, length: int, offset: int | None
) -> tile.Accumulator:
    """`scores` from query `top` and key `left` on, with -inf for the keys that a query cannot see.

    Those are the keys from `length` on, and those that the causal mask hides.
    """
    first_column = scores.positions[0][1]
    ends = [
        length if offset is None else min(length, top + row + offset + 1) for row in scores.rows
    ]
    # These count from the thread's first column, so that each test below is against a constant.
    limits = [px.i32(max(end - left - first_column, 0)) for end in ends]
    values = []
    for i, score in enumerate(scores.values):
        # Of each 8 columns, a thread has two in its upper row, and then the same two in its lower.
        row = i // 2 % 2
        column = i // 4 * 8 + i % 2
        values.append(score if column < limits[row] else px.f32(-math.inf))
    return scores.like(values)
