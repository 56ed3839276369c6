"""The kernel for many queries, on any device."""

from __future__ import annotations

import math

import numpy as np

import pyptx as px
from pyptx import kernels, tile
from pyptx.nn import machine
from pyptx.nn.attend import fragments, hopper_forward
from pyptx.nn.attend.rules import Rules
from pyptx.nn.attend.softmax import RunningSoftmax
from pyptx.nn.attend.walks import Tiling, list_tiles, walk_of
from pyptx.nn.support import ceil_div, round_up

Widths = tuple[int, int]  # of the tiles of keys and of values

MOST_THREADS = 256
_LARGEST_SCALE = 1e30


def widths_of(k: px.Array, v: px.Array) -> Widths:
    """Tensor cores take 16 elements at a time. What a head lacks of that is loaded as zeros."""
    return round_up(max(int(k.shape[-1]), 1), 16), round_up(max(int(v.shape[-1]), 1), 16)


def plain_side(widths: Widths) -> int:
    """Of a tile without tensor cores, whose factors all pass through shared memory."""
    return 32 if sum(widths) * 32 * 4 * 3 <= machine.current().shared_bytes else 8


def _tiling_for(q: px.Array, widths: Widths) -> Tiling:
    about, widest = machine.current(), max(widths)
    if not about.has_tensor_cores_for(q):
        return Tiling(plain_side(widths), plain_side(widths), 128)
    return Tiling(64, 64 if widest <= 128 else 32, 128)


@px.kernel(max_threads=MOST_THREADS, fastmath=True)
def _attend(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    out: px.Array,
    lse: px.Array,
    rules: Rules,
    lists: px.Array | None,
    tiling: px.Const[Tiling],
    widths: px.Const[Widths],
) -> None:
    """A block keeps a tile of queries, and walks along the tiles of keys that they see."""
    m, n = tiling.rows, tiling.columns
    rest, from_end = divmod(px.block_idx.x, tiles := ceil_div(q.shape[2], m))
    number = tiles - 1 - from_end  # later queries may see more, so they start first
    b, h = divmod(rest, q.shape[1])
    shared_head, top = h // (q.shape[1] // k.shape[1]), number * m
    queries, walk = (
        tile.load(q[b, h], (top, 0), (m, widths[0])),
        walk_of(rules, lists, tiling, b, h, number),
    )
    softmax = RunningSoftmax.start(m, widths[1])
    for step in range(walk.steps):
        left, has_hidden = walk.at(step)
        at = tiling.place(b, h, top, left)
        scores = queries @ tile.load(k[b, shared_head], (left, 0), (n, widths[0])).T
        if rules.score is not None:
            scores = rules.scores(scores, at)
        if has_hidden:
            scores = np.where(rules.is_seen(at, False), scores, -math.inf)
        weights = softmax.weigh(scores, rules.scale if rules.score is None else None)
        if rules.dropout is not None:
            weights = weights * rules.kept(at)
        values = tile.load(v[b, shared_head], (left, 0), (n, widths[1]))
        softmax.sums = softmax.sums + weights.astype(v.dtype) @ values
    means, logs = softmax.result()
    tile.store(out[b, h], (top, 0), means)
    tile.store(lse[b, h], top, logs)


def _suits_the_library(q: px.Array, v: px.Array, rules: Rules) -> bool:
    """Whether `kernels.attention` can do it. Its kernels are written for each kind of machine."""
    extras = rules.window, rules.sequences, rules.score, rules.mask, rules.dropout
    return (
        all(x is None for x in extras)
        and machine.current().has_library_for(q)
        and q.shape[3] == v.shape[3]
        and q.shape[3] in (64, 128)
        and rules.key_count > 0
        and (rules.offset is None or rules.offset >= 0)
        and rules.scale < _LARGEST_SCALE
    )


def launch(
    q: px.Array, k: px.Array, v: px.Array, out: px.Array, lse: px.Array, rules: Rules
) -> None:
    if _suits_the_library(q, v, rules):
        causal, offset = rules.offset is not None, rules.offset or 0
        kernels.attention(q, k, v, out, causal=causal, offset=offset, scale=rules.scale, lse=lse)
        return
    if fragments.suits_hopper(q, k, v) and rules.scale < _LARGEST_SCALE:
        hopper_forward.launch(q, k, v, out, lse, rules)
        return
    (batch, heads, length, _), widths = q.shape, widths_of(k, v)
    tiling = _tiling_for(q, widths)
    lists, grid = (
        list_tiles(rules, tiling, batch, heads),
        batch * heads * ceil_div(length, tiling.rows),
    )
    _attend[grid, tiling.threads](q, k, v, out, lse, rules, lists, tiling, widths)
