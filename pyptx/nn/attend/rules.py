"""What decides, in a kernel, whether a query sees a key and how much it counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import tile
from pyptx.nn.support import Tile

Function = Callable[..., float]


class Place(NamedTuple):
    """Some pairs of one head. `queries` and `keys` are tiles of indices, which broadcast."""

    batch: int
    head: int
    queries: Tile
    keys: Tile


class Rules(NamedTuple):
    """A rule that is None does not apply, and costs nothing."""

    query_count: int
    key_count: int
    scale: float
    offset: int | None  # query `i` sees the keys up to `i + offset`
    window: int | None  # and only that many of them
    sequences: px.Array | None  # for each packed token, where its sequence starts and ends
    score: Function | None
    mask: Function | None
    args: tuple[object, ...]
    dropout: float | None
    seed: int | px.Array | None

    def partners(self, index: int, of_key: bool) -> tuple[px.i32, px.i32]:
        """The range of keys that a query may see; or of queries that may see a key.

        Neither end ever falls as `index` rises. So for many, the first and the last tell all.
        """
        own, others = (self.key_count, self.query_count)[:: 1 if of_key else -1]
        start, end = 0, others
        if self.offset is not None and of_key:
            start = index - self.offset
            end = end if self.window is None else start + self.window
        elif self.offset is not None:
            end = index + self.offset + 1
            start = start if self.window is None else end - self.window
        if self.sequences is not None:
            first, after = self.sequences[min(index, own - 1)]
            start, end = max(start, first), min(end, after)
        return px.i32(min(max(start, 0), others)), px.i32(min(max(end, 0), others))

    def is_seen(self, at: Place, by_keys: bool) -> Tile:
        """The ranges are worked out once for each row, which is a key if `by_keys`."""
        rows, columns = (at.keys, at.queries) if by_keys else (at.queries, at.keys)
        start, end = tile.map(lambda index: self.partners(index, by_keys), rows)
        narrow = columns.astype(px.i32)
        end = np.where(rows < self.key_count, end, 0) if by_keys else end
        seen: Tile = (narrow >= start) & (narrow < end)
        if self.mask is not None:
            allowed = self._of_pairs(self.allows, at)
            seen &= allowed
        return seen

    def allows(self, *pair: int) -> bool:
        assert self.mask
        found = self.mask(*pair, *self.args)
        is_float = isinstance(found, (float, np.floating, px.bf16))
        assert px.static(not is_float), "`mask` must give a bool; to add 0 or -inf, use `score`"
        return bool(found)

    def _of_pairs(self, function: Callable[..., object], at: Place, *tiles: Tile) -> Tile:
        """`function(*elements, b, h, i, j)`. Beyond the arrays, it is asked about their edge."""
        queries = np.minimum(at.queries, self.query_count - 1)
        keys = np.minimum(at.keys, self.key_count - 1)
        found: Tile = tile.map(function, *tiles, at.batch, at.head, queries, keys)
        return found

    def score_of(self, product: float, batch: int, head: int, i: int, j: int) -> px.f32:
        assert self.score
        return px.f32(self.score(product * px.f32(self.scale), batch, head, i, j, *self.args))

    def scores(self, products: Tile, at: Place) -> Tile:
        """With a `score` function."""
        return self._of_pairs(self.score_of, at, products)

    def score_and_slope(self, product: float, *pair: int) -> tuple[px.f32, px.f32]:
        """The second is the score's derivative by the product."""
        if self.score is None:
            return px.f32(product) * px.f32(self.scale), px.f32(self.scale)
        score, slope = px.jvp(lambda x: self.score_of(x, *pair), (product,), (px.f32(1),))
        return score, slope

    def scores_and_slopes(self, products: Tile, at: Place) -> tuple[Tile, Tile]:
        scores, slopes = self._of_pairs(self.score_and_slope, at, products)
        return scores, slopes

    def kept_of(self, batch: int, head: int, i: int, j: int) -> px.f32:
        """Dropout's factor for a pair. It is a hash, so the backward finds the same one."""
        assert self.dropout is not None
        seed = px.u64(self.seed)
        stream = _mixed(_mixed(_mixed(px.u32(seed)) + px.u32(seed >> 32)) + batch)
        stream = _mixed(stream + head)
        bits = _mixed(_mixed(_mixed(i) + stream) ^ _mixed(px.u32(j) + (stream >> 1)))
        factor = px.f32(1 / (1 - self.dropout) if self.dropout < 1 else 0)
        return factor if bits >= px.u32(self.dropout * 2.0**32) else px.f32(0)

    def kept(self, at: Place) -> Tile:
        return self._of_pairs(self.kept_of, at)


def _mixed(number: int) -> px.u32:
    """Each bit of the result depends on all the low 32 of `number`."""
    x = px.u32(number)
    x = px.u32((x ^ x >> 16) * 0x85EBCA6B)
    x = px.u32((x ^ x >> 13) * 0xC2B2AE35)
    return px.u32(x ^ x >> 16)
