"""Attention with any rules, on the library's hand-scheduled loop for Hopper."""

from __future__ import annotations

from typing import NamedTuple

import pyptx as px
from pyptx import tile
from pyptx.nn.attend import fragments
from pyptx.nn.attend.rules import Rules
from pyptx.nn.attend.walks import Tiling, Walk, list_tiles, resident_grid, walk_of
from pyptx.nn.parts import attention, online_softmax, warpgroups, work
from pyptx.nn.support import ceil_div, round_up


class _Work(NamedTuple):
    batch: tuple[int, int]
    key_batch: tuple[int, int]
    top: int
    steps: int
    walk: Walk
    rules: Rules
    sizes: fragments.Sizes

    def first_key(self, step: int) -> int:
        return self.walk.at(step)[0]

    def _corner(self, top: int, step: int) -> fragments.Corner:
        return fragments.corner(*self.batch, top, self.walk, step, False, self.sizes)

    def adjusted(
        self, products: tile.Accumulator, top: int, step: int, is_early: bool
    ) -> tile.Accumulator:
        rules, at, scores = self.rules, self._corner(top, step), products
        if rules.score is not None:
            pairs = zip(products.values, fragments.pairs_of(products, rules, at), strict=True)
            scores = products.like([rules.score_of(x, *pair) for x, pair in pairs])
        return fragments.masked(scores, rules, at)

    def thinned(self, weights: tile.Accumulator, top: int, step: int) -> tile.Accumulator:
        if self.rules.dropout is None:
            return weights
        pairs = fragments.pairs_of(weights, self.rules, self._corner(top, step))
        given = zip(weights.values, pairs, strict=True)
        return weights.like([x * self.rules.kept_of(*pair) for x, pair in given])


@px.kernel(max_threads=warpgroups.THREADS, min_blocks=1, fastmath=True)
def _attend(
    arrays: tuple[px.Array, ...],
    lse: px.Array,
    scales: online_softmax.Scales,
    rules: Rules,
    lists: px.Array | None,
    count: int,
    plan: px.Const[attention.Plan],
    sizes: px.Const[fragments.Sizes],
) -> None:
    q, k = arrays[:2]
    tiling = Tiling(work.QUERIES, plan.keys, warpgroups.THREADS)

    def work_for(number: int) -> _Work:
        rest, turn = divmod(px.u32(number), px.u32(tiles := ceil_div(q.shape[2], work.QUERIES)))
        b, h = map(int, divmod(rest, px.u32(q.shape[1])))
        place = work.alternating(int(turn), tiles)
        walk = walk_of(rules, lists, tiling, b, h, place)
        steps = max(walk.steps, 1)  # in a tile without keys, that one hides them all
        shared_head = h // (q.shape[1] // k.shape[1])
        return _Work((b, h), (b, shared_head), place * work.QUERIES, steps, walk, rules, sizes)

    attention.attend(arrays, lse, scales, count, plan, work_for)


def launch(
    q: px.Array, k: px.Array, v: px.Array, out: px.Array, lse: px.Array, rules: Rules
) -> None:
    key_width, value_width = (round_up(int(x.shape[3]), 32) for x in (k, v))
    keys, count = 128 if max(key_width, value_width) <= 128 else 64, work.count_tiles(q.shape)
    lists = list_tiles(rules, Tiling(work.QUERIES, keys, warpgroups.THREADS), *q.shape[:2])
    grid, run = resident_grid(count, rules)
    plan = attention.Plan(key_width, value_width, keys, 0, run)
    scales = online_softmax.scales_for(float(rules.scale) if rules.score is None else 1.0)
    launch = _attend[grid, warpgroups.THREADS]
    launch((q, k, v, out), lse, scales, rules, lists, count, plan, fragments.sizes_of(q, rules))
