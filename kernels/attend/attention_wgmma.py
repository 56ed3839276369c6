"""The kernel of `attention` for Hopper."""

from __future__ import annotations

from typing import NamedTuple

import pyptx as px
from pyptx import tile

from ..linalg.warpgroups import THREADS
from ..support.indexing import ceil_div
from ..support.types import Index, Shape
from .hopper import Plan, attend
from .online_softmax import Scales
from .work import count_tiles, locate, masked

_KEYS = 128  # in a step


class _Work(NamedTuple):
    """The last keys come first, so only the early steps need a mask."""

    batch: Index
    key_batch: Index
    top: int
    steps: int
    length: int
    offset: int | None

    def first_key(self, step: int) -> int:
        return step * _KEYS

    def adjusted(
        self, products: tile.Accumulator, top: int, step: int, is_early: bool
    ) -> tile.Accumulator:
        if not is_early:
            return products
        return masked(products, top, self.first_key(step), self.length, self.offset)

    def thinned(self, weights: tile.Accumulator, top: int, step: int) -> tile.Accumulator:
        return weights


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
    def work_for(number: int) -> _Work:
        return _Work(*locate(number, q, k, offset, _KEYS), k.shape[-2], offset)

    attend((q, k, v, out), lse, scales, count, plan, work_for)


def _plan(shape: Shape, length: int, offset: int | None, processors: int) -> tuple[Plan, int, int]:
    """For queries of `shape`, and `length` keys. Also the number of tiles, and that of blocks."""
    count = count_tiles(shape)
    if offset is None:
        masks = 1 if length % _KEYS else 0
        run = 1
    else:
        masks = 2 if offset % _KEYS else 1  # the blocks of keys that the diagonal crosses
        run = 2 if count > processors else 1  # a long tile and a short one
    plan = Plan(shape[-1], shape[-1], _KEYS, masks, run)
    return plan, count, min(ceil_div(count, run), processors)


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
