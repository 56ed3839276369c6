"""Attention for a few queries and many keys, which are therefore split among blocks."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import cuda, tile
from pyptx.nn import machine
from pyptx.nn.attend.forward import Widths, plain_side, widths_of
from pyptx.nn.attend.softmax import RunningSoftmax
from pyptx.nn.support import FACTORS, INTEGERS, Checks, Tensor, autocast, ceil_div, with_vectors

MOST_ROWS = 64  # queries that share their keys, in one block
MOST_HEAD = 256
_THREADS = 128


class Cache(NamedTuple):
    keys: px.Array  # (pages, heads, page length, head)
    values: px.Array
    pages: px.Array | None  # for each sequence; without it, sequence `b` has just page `b`
    lengths: px.Array | int
    is_causal: bool  # if so, the queries are the last tokens; else each sees all

    def length_of(self, batch: int) -> int:
        return int(self.lengths if isinstance(self.lengths, int) else self.lengths[batch])

    @property
    def capacity(self) -> int:
        return self.keys.shape[2] * (1 if self.pages is None else self.pages.shape[1])

    def page(self, batch: int, number: int) -> int:
        """One that exists. `_check_sequence` reports any that does not."""
        if self.pages is None:
            return batch
        return min(max(int(self.pages[batch, number]), 0), len(self.keys) - 1)


class Plan(NamedTuple):
    rows: int
    columns: int
    widths: Widths


@px.kernel(max_threads=_THREADS, fastmath=True, stages=3)  # so that two blocks fit together
def _attend(
    q: px.Array,
    cache: Cache,
    scale: float,
    means: px.Array,
    lse: px.Array,
    shares: int,
    plan: px.Const[Plan],
) -> None:
    """A block takes the queries of all heads that share some keys, and one share of those keys.

    If there are shares, the results have shape (batch, key heads, shares, rows, ...). A page
    is taken in whole steps.
    """
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    m, n, (key_width, value_width) = plan
    heads = cache.keys.shape[1]
    rows = q.shape[1] // heads * q.shape[2]
    rest, share = divmod(px.block_idx.x, shares)
    rest, number = divmod(rest, ceil_div(rows, m))
    (b, h), tokens, page_length = divmod(rest, heads), q.shape[2], cache.keys.shape[2]
    row, column = tile.arange(m)[:, None] + number * m, tile.arange(key_width)
    index = h * (rows // tokens) + row // tokens, row % tokens, column
    queries = tile.gather(q[b], index, (row < rows) & (column < q.shape[3]))

    length, steps_in_page = (
        min(max(cache.length_of(b), 0), cache.capacity),
        ceil_div(page_length, n),
    )
    seen = length - (tokens - 1 - row % tokens) * cache.is_causal
    whole_pages, rest = divmod(length, page_length)
    whole_steps = whole_pages * steps_in_page + rest // n
    softmax = RunningSoftmax.start(m, value_width)

    def take(step: int, is_last: bool) -> None:
        place, part = divmod(step, steps_in_page)
        page, start = cache.page(b, place), part * n
        keys, values = cache.keys[page, h], cache.values[page, h]
        if is_last:  # what lies beyond may be NaN, which even a weight of 0 would spread
            values = values[:rest]
        scores = queries @ tile.load(keys, (start, 0), (n, key_width)).T
        is_seen = tile.arange(n) + start < np.minimum(seen - place * page_length, page_length)
        weights = softmax.weigh(np.where(is_seen, scores, -math.inf), scale).astype(q.dtype)
        softmax.sums = softmax.sums + weights @ tile.load(values, (start, 0), (n, value_width))

    steps = whole_steps + (rest % n > 0)
    for step in range(share * steps // shares, min((share + 1) * steps // shares, whole_steps)):
        take(step, False)
    if share == shares - 1 and rest % n:
        take(whole_steps, True)
    found = softmax.result()
    if means.ndim > q.ndim:
        tile.store(means[b, h, share], (number * m, 0), found[0])
        tile.store(lse[b, h, share], number * m, found[1])
        return
    column = tile.arange(value_width)
    tile.scatter(means[b], (*index[:2], column), found[0], (row < rows) & (column < means.shape[3]))
    tile.scatter(lse[b], index[:2], found[1][:, None], row < rows)
    if h == 0 and number == 0:
        _check_sequence(cache, b)


@px.kernel(max_threads=_THREADS)
def _merge(
    means: px.Array,
    logs: px.Array,
    cache: Cache,
    out: px.Array,
    lse: px.Array,
    shape: px.Const[tuple[int, int]],
) -> None:
    """A block weighs the shares of one query by their sums of exponentials."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    rest, row = divmod(px.block_idx.x, means.shape[3])
    (b, h), tokens = divmod(rest, means.shape[1]), out.shape[2]
    head, token = h * (means.shape[3] // tokens) + row // tokens, row % tokens
    softmax = RunningSoftmax.start(1, shape[1])
    for first in range(0, logs.shape[2], shape[0]):
        own = tile.load(logs[b, h, :, row], first, shape[0], fill=-math.inf)
        parts = tile.load(means[b, h, :, row], (first, 0), shape)
        weights = softmax.weigh(own[None], None)
        softmax.sums = softmax.sums + (weights.T * parts).sum(0, keepdims=True)
    mean, log = softmax.result()
    tile.store(out[b, head], (token, 0), mean)
    tile.store(lse[b, head], token, log)
    if h == 0 and row == 0:
        _check_sequence(cache, b)


def _check_sequence(cache: Cache, b: int) -> None:
    length = cache.length_of(b)
    assert 0 <= length <= cache.capacity, f"paged_attention: sequence {b} cannot have {length} keys"
    if cache.pages is not None:
        for page in cache.pages[
            b, px.thread_idx.x : ceil_div(length, cache.keys.shape[2]) : _THREADS
        ]:
            assert 0 <= page < len(cache.keys), f"paged_attention: there is no page {page}"


def _plan_for(q: px.Array, cache: Cache, rows: int) -> Plan:
    widths, page_length = widths_of(cache.keys, cache.values), cache.keys.shape[2]
    if not machine.current().has_tensor_cores_for(q):
        return Plan(8, plain_side(widths), widths)
    longest = 64 if max(widths) <= 128 else 32
    columns = (
        longest
        if cache.pages is None
        else next(n for n in (16, 32, longest) if n >= min(page_length, longest))
    )
    return Plan(next(n for n in (16, 32, MOST_ROWS) if n >= min(rows, MOST_ROWS)), columns, widths)


def launch(q: px.Array, cache: Cache, scale: float, out: px.Array, lse: px.Array) -> None:
    (batch, heads, tokens, _), key_heads = q.shape, cache.keys.shape[1]
    rows = heads // key_heads * tokens
    plan = _plan_for(q, cache, rows)
    blocks = batch * key_heads * ceil_div(rows, plan.rows)
    resident = 4 if max(plan.widths) <= 64 else 2  # on a processor, as their shared memory allows
    wanted = resident * machine.current().processors // blocks
    shares = max(min(wanted, ceil_div(cache.capacity, plan.columns)), 1)
    if shares == 1:
        _attend[blocks, _THREADS](q, cache, scale, out, lse, 1, plan)
        return
    logs = px.empty((batch, key_heads, shares, rows), px.f32)
    means = px.empty((*logs.shape, out.shape[3]), px.f32)
    _attend[blocks * shares, _THREADS](q, cache, scale, means, logs, shares, plan)
    _merge[batch * key_heads * rows, _THREADS](
        means, logs, cache, out, lse, (16 if shares <= 16 else 64, plan.widths[1])
    )


def check_heads(check: Checks, q: px.Array, k: px.Array, v: px.Array) -> None:
    check.same_type(FACTORS, q=q, k=k, v=v)
    fits = (
        q.ndim == k.ndim == v.ndim == 4 and k.shape[:3] == v.shape[:3] and q.shape[3] == k.shape[3]
    )
    problem = "the shapes must be (batch, heads, length, head)"
    check.require(fits, problem, "keys need the queries' head size, and a value each", q, k, v)
    is_shared_evenly = k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0
    problem = "the heads of the keys must divide those of the queries"
    check.require(is_shared_evenly, problem, "check the order of the axes", q, k)
    is_small = 0 < q.shape[3] <= MOST_HEAD and v.shape[3] <= MOST_HEAD
    check.require(is_small, f"a head must have 1 to {MOST_HEAD} elements", "use more heads", q, v)


def empty_results(q: px.Array, v: px.Array) -> tuple[px.Array, px.Array]:
    """In memory, a token's heads lie together, as the next layer wants them."""
    batch, heads, length, _ = q.shape
    out = px.empty((batch, length, heads, v.shape[3]), q.dtype).transpose(0, 2, 1, 3)
    return out, px.empty((batch, heads, length), px.f32)


@px.op
def _paged_attention(q: px.Array, cache: Cache, scale: float | None) -> tuple[px.Array, px.Array]:
    check, (keys, values, pages, lengths, _) = Checks("paged_attention"), cache
    check_heads(check, q, keys, values)
    if not isinstance(lengths, px.Array):
        check.fail("`lengths` must be an array", "give one for each sequence")
    check.types(INTEGERS, pages=pages, lengths=lengths)
    owners = keys if pages is None else pages
    fits = (pages is None or pages.ndim == 2) and lengths.shape == q.shape[:1] == owners.shape[:1]
    problem = "each sequence needs a length, and a row of `pages` or else of the cache"
    check.require(fits, problem, "check the shapes", q, keys, pages, lengths)
    scale = q.shape[3] ** -0.5 if scale is None else scale
    check.require(scale > 0, "`scale` must be positive", "check it")
    out, lse = empty_results(q, values)
    if lse.size:
        check.require(keys.size, "the cache is empty", "give it a page", keys)
        launch(
            q, cache._replace(keys=with_vectors(keys), values=with_vectors(values)), scale, out, lse
        )
    return out, lse


@_paged_attention.backward
def _(gradient: Tensor, result: Tensor, q: px.Array, cache: Cache, scale: float | None) -> Tensor:
    return None, None, None


def paged_attention(
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    pages: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    return_lse: bool = False,
) -> Tensor:
    """Causal attention for the last few tokens of each sequence, whose keys are already cached.

    `q` is (batch, heads, tokens, head), and the cache (pages, key heads, page length, head).
    Sequence `b` has `lengths[b]` keys, in the pages `pages[b]`; or if `pages` is None, in page `b`.
    Both are read on the device, so a graph can serve every step. It has no gradient.
    """
    out, lse = _paged_attention(autocast(q), Cache(keys, values, pages, lengths, True), scale)
    return (out, lse) if return_lse else out
