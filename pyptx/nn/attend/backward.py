"""The gradients of attention. The weights are computed again, from each query's `lse`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx import cuda, kernels, tile
from pyptx.nn import machine
from pyptx.nn.attend import fragments, hopper_backward
from pyptx.nn.attend.forward import MOST_THREADS, Widths, plain_side, widths_of
from pyptx.nn.attend.rules import Place, Rules
from pyptx.nn.attend.softmax import exponentials
from pyptx.nn.attend.walks import Tiling, list_tiles, walk_of
from pyptx.nn.support import FLOATS, Tensor, Tile, ceil_div, round_up

_PREPARED_ROWS = 32
_LARGE_SHARED = 200 << 10  # bytes, as on Hopper
_MOST_PAIRS = 1 << 25  # whose gradients are stored at a time, unless one head has more


class Given(NamedTuple):
    q: px.Array
    k: px.Array
    v: px.Array
    dout: px.Array
    lse: px.Array  # infinite for a query without keys, so that all its weights are 0
    drifts: px.Array  # for each query, what the softmax takes from each of its weights' gradients


@px.kernel(max_threads=128)
def _prepare(
    results: tuple[px.Array, px.Array],
    gradients: tuple[px.Array, px.Array],
    notes: px.Array,
    log_factor: px.f32,
    width: px.Const[int],
) -> None:
    """`notes` gets two rows for each head: `Given.lse` times `log_factor`, and the drifts."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    (out, lse), (dout, dlse) = results, gradients
    rest, number = divmod(px.block_idx.x, notes.shape[3] // _PREPARED_ROWS)
    (b, h), top = divmod(rest, out.shape[1]), number * _PREPARED_ROWS
    means, slopes = (tile.load(x[b, h], (top, 0), (_PREPARED_ROWS, width)) for x in (out, dout))
    logs = tile.load(lse[b, h], top, _PREPARED_ROWS, fill=-math.inf)
    is_blind = logs == -math.inf
    drifts = (means.astype(px.f32) * slopes).sum(1) - tile.load(dlse[b, h], top, _PREPARED_ROWS)
    tile.store(notes[b, h, 0], top, np.where(is_blind, math.inf, logs * log_factor))
    tile.store(notes[b, h, 1], top, np.where(is_blind, 0, drifts))


def _weights_and_slopes(
    given: Given,
    rules: Rules,
    at: Place,
    left: int,
    has_hidden: bool,
    products: Tile,
    dweights: Tile,
) -> tuple[Tile, Tile, Tile | float]:
    """With a row for each key: the weights as they were used, and the gradients at the scores.

    The last is the derivative of each score by its product.
    """
    logs, drifts = (tile.load(x[at.batch, at.head], left, products.shape[1]) for x in given[4:])
    scores = products
    slopes: Tile | float = rules.scale
    if rules.score is not None:
        scores, slopes = rules.scores_and_slopes(products, at)
    if has_hidden:
        scores = np.where(rules.is_seen(at, True), scores, -math.inf)
    weights = exponentials(scores, rules.scale if rules.score is None else None, logs)
    if rules.dropout is None:
        return weights, weights * (dweights - drifts), slopes
    kept = rules.kept(at)
    return weights * kept, weights * (dweights * kept - drifts), slopes


@px.kernel(max_threads=MOST_THREADS, fastmath=True)
def _gradients(
    given: Given,
    dq: px.Array,
    dk: px.Array,
    dv: px.Array,
    rules: Rules,
    lists: px.Array | None,
    tiling: px.Const[Tiling],
    widths: px.Const[Widths],
) -> None:
    """A block keeps a tile of keys and values, and walks along the queries that see them.

    The scores are made transposed, so that they can be the left factors for `dk` and `dv` without
    leaving the registers. Its share of `dq`, which is in f32, is added atomically.
    """
    q, k, v, dout = given[:4]
    m, n, group = tiling.rows, tiling.columns, q.shape[1] // k.shape[1]
    rest, number = divmod(px.block_idx.x, ceil_div(k.shape[2], m))
    (b, shared_head), top = divmod(rest, k.shape[1]), number * m
    keys = tile.load(k[b, shared_head], (top, 0), (m, widths[0]))
    values = tile.load(v[b, shared_head], (top, 0), (m, widths[1]))
    dkeys, dvalues = tile.full(keys.shape, 0.0), tile.full(values.shape, 0.0)
    for h in range(shared_head * group, (shared_head + 1) * group):
        walk = walk_of(rules, lists, tiling, b, h, number)
        for step in range(walk.steps):
            left, has_hidden = walk.at(step)
            queries = tile.load(q[b, h], (left, 0), (n, widths[0]))
            dmeans = tile.load(dout[b, h], (left, 0), (n, widths[1]))
            at, products = tiling.place(b, h, top, left), (keys @ queries.T, values @ dmeans.T)
            weights, dscores, slopes = _weights_and_slopes(
                given, rules, at, left, has_hidden, *products
            )
            dproducts = dscores * slopes
            if rules.score is not None:  # a hidden pair's slope may be NaN
                dproducts = np.where(dscores == 0, 0, dproducts)
            narrow = dproducts.astype(q.dtype)
            dvalues += weights.astype(q.dtype) @ dmeans
            dkeys += narrow @ queries
            tile.atomic_add(dq[b, h], (left, 0), narrow.T @ keys)
    tile.store(dk[b, shared_head], (top, 0), dkeys)
    tile.store(dv[b, shared_head], (top, 0), dvalues)


def _tiling_for(q: px.Array, widths: Widths) -> Tiling:
    about, is_narrow = machine.current(), max(widths) <= 128
    if not about.has_tensor_cores_for(q):
        return Tiling(plain_side(widths), plain_side(widths), 128, True)
    if about.shared_bytes < _LARGE_SHARED:
        return Tiling(64, 32, 128, True) if is_narrow else Tiling(32, 16, 128, True)
    queries = 64 if max(widths) <= 64 else 32  # with more, registers spill
    return Tiling(128 if is_narrow else 64, queries, 256, True)


def launch(
    inputs: tuple[px.Array, ...],
    results: tuple[px.Array, px.Array],
    gradients: tuple[px.Array, px.Array],
    rules: Rules,
    outs: tuple[px.Array, ...],
) -> tuple[Tensor, ...]:
    """`outs` get the gradients at the queries, keys and values. Gives those at `rules.args`."""
    (q, k, v), widths = inputs, widths_of(*inputs[1:])
    batch, heads, length, _ = q.shape

    def notes_with(log_factor: float) -> px.Array:
        notes = px.empty((batch, heads, 2, round_up(length, hopper_backward.MOST_QUERIES)), px.f32)
        grid = notes.size // (2 * _PREPARED_ROWS)
        _prepare[grid, 128](results, gradients, notes, log_factor, widths[1])
        return notes

    tiling, is_narrow = _tiling_for(q, widths), max(widths) <= hopper_backward.WIDEST
    on_hopper = is_narrow and fragments.suits_hopper(*inputs, gradients[0])
    notes = notes_with(hopper_backward.log_factor(rules) if on_hopper else 1.0)
    given = Given(q, k, v, gradients[0], notes[:, :, 0], notes[:, :, 1])
    if on_hopper:
        hopper_backward.launch(given[:4], notes, outs, rules)
    else:
        sums, lists = px.zeros_like(q, px.f32), list_tiles(rules, tiling, batch, heads)
        grid = math.prod(k.shape[:2]) * ceil_div(k.shape[2], tiling.rows)
        _gradients[grid, tiling.threads](given, sums, *outs[1:], rules, lists, tiling, widths)
        outs[0][...] = sums
    return _gradients_of_args(given, rules, tiling, widths)


# The arrays that `score` reads can be indexed in any way. So for their gradients, those at the
# scores are stored, a few heads at a time, and pyptx derives a kernel that takes them further.


@px.kernel(max_threads=MOST_THREADS, fastmath=True)
def _store_pairs(
    given: Given,
    rules: Rules,
    first: int,
    products: px.Array,
    dscores: px.Array,
    tiling: px.Const[Tiling],
    widths: px.Const[Widths],
) -> None:
    """Both arrays have shape (heads, keys, queries). `first` counts the heads of all batches."""
    q, k, v, dout = given[:4]
    m, n = tiling.rows, tiling.columns
    rest, number = divmod(px.block_idx.x, ceil_div(k.shape[2], m))
    (b, h), top = divmod(first + rest, q.shape[1]), number * m
    shared_head = h // (q.shape[1] // k.shape[1])
    keys = tile.load(k[b, shared_head], (top, 0), (m, widths[0]))
    values = tile.load(v[b, shared_head], (top, 0), (m, widths[1]))
    for left in range(0, q.shape[2], n):
        own = keys @ tile.load(q[b, h], (left, 0), (n, widths[0])).T
        dweights = values @ tile.load(dout[b, h], (left, 0), (n, widths[1])).T
        at = tiling.place(b, h, top, left)
        _, slopes, _ = _weights_and_slopes(given, rules, at, left, True, own, dweights)
        tile.store(products[rest], (top, left), own)
        tile.store(dscores[rest], (top, left), slopes)


@px.kernel
def _score_pairs(
    rules: Rules, first: int, heads: int, products: px.Array, dscores: px.Array, scores: px.Array
) -> None:
    rest, i = divmod(px.global_idx.x, products.shape[2])
    number, j = divmod(rest, products.shape[1])
    if number < len(products):
        b, h = divmod(first + number, heads)
        counts = dscores[number, j, i] != 0
        scores[number, j, i] = rules.score_of(products[number, j, i], b, h, i, j) if counts else 0


def _gradients_of_args(
    given: Given, rules: Rules, tiling: Tiling, widths: Widths
) -> tuple[Tensor, ...]:
    places = [i for i, x in enumerate(rules.args) if isinstance(x, px.Array) and x.dtype in FLOATS]
    totals: dict[int, px.Array] = {}
    if places and rules.score is not None:
        heads, pairs = given.q.shape[1], rules.key_count * rules.query_count
        count, most = int(given.q.shape[0] * heads), int(max(_MOST_PAIRS // max(pairs, 1), 1))
        for first in range(0, count, most):
            shape = min(most, count - first), rules.key_count, rules.query_count
            products, dscores = px.empty(shape, px.f32), px.empty(shape, px.f32)
            launch = _store_pairs[shape[0] * ceil_div(shape[1], tiling.rows), tiling.threads]
            launch(given, rules, first, products, dscores, tiling, widths)
            parts = _pull_back(rules, places, (first, heads, products, dscores))
            for place, part in zip(places, parts, strict=True):
                totals[place] = kernels.add(totals[place], part) if place in totals else part
    return tuple(
        (totals[i] if i in totals else px.zeros_like(x)) if i in places else None
        for i, x in enumerate(rules.args)
    )


def _pull_back(
    rules: Rules, places: list[int], pairs: tuple[int, int, px.Array, px.Array]
) -> Tensor:
    def scores_for(*arrays: px.Array) -> px.Array:
        chosen = dict(zip(places, arrays, strict=True))
        own = rules._replace(args=tuple(chosen.get(i, x) for i, x in enumerate(rules.args)))
        _score_pairs.over(pairs[2].size)(own, *pairs, scores := px.empty_like(pairs[2]))
        return scores

    return px.vjp(scores_for, *(rules.args[i] for i in places))[1](pairs[3])
