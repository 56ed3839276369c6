"""The gradients of attention on Hopper, for heads of up to 128, after FlashAttention-3.

A resident block takes tiles of keys, and walks along the queries that see them. Each of its two
warpgroups has half of the keys. The scores are made transposed, so that they can be the left
factors for `dk` and `dv` without leaving the registers. For `dq`, their gradients meet in shared
memory; each warpgroup computes a *piece* of 64 by 64, which TMA adds to the sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyptx as px
from pyptx import cuda, tile
from pyptx.nn.attend import fragments
from pyptx.nn.attend.rules import Rules
from pyptx.nn.attend.softmax import LOG2_E
from pyptx.nn.attend.walks import Tiling, Walk, list_tiles, resident_grid, walk_of
from pyptx.nn.parts import warpgroups, work
from pyptx.nn.support import ceil_div

WIDEST = 128
MOST_QUERIES = 128  # in a step
_KEYS = 128  # in a tile
_SIDE = 64  # of a piece; and a warpgroup's keys
_WARP_ROWS = 16
_RUN = 8  # of a piece's row. Runs change places, so that a warp's stores meet no bank twice


class Plan(NamedTuple):
    width: int  # of all heads' tiles: 64 or 128
    run: int
    sizes: fragments.Sizes

    @property
    def tiling(self) -> Tiling:
        """A step has two pieces, one for each warpgroup."""
        return Tiling(_KEYS, 2 * _SIDE * _SIDE // self.width, warpgroups.THREADS, True)


def _place_in_piece(row: int, column: int) -> int:
    return row * _SIDE + (column ^ row % 4 * _RUN)


def _add_piece(sums: px.Array, start: int, piece: tile.Accumulator, staging: px.Array) -> None:
    """Each warp adds its own rows, through its own buffer."""
    cuda.tma_store_wait()
    px.sync_warp()
    values, positions = piece.values, piece.positions
    for i in px.unroll(range(0, len(values), 2)):
        row, column = positions[i]
        px.store(
            staging, _place_in_piece(row % _WARP_ROWS, column), values[i : i + 2], aligned=True
        )
    cuda.fence_async()
    px.sync_warp()
    if cuda.elect_one():
        cuda.tma_add(sums, start + px.warp_id() % warpgroups.GROUP_WARPS * len(staging), staging)


def _for_columns(notes: px.Array, row: int, scores: tile.Accumulator) -> list[px.f32]:
    """For each of this thread's scores, its query's number in that row of `notes`."""
    own = notes[row, scores.positions[0][1] :]
    pairs = [px.load(own, i, 2, aligned=True) for i in range(0, scores.shape[1], 8)]
    return [x for pair in pairs for x in pair * 2]  # for its upper row, and then its lower


def _plain_slopes(
    products: tile.Accumulator,
    dweights: tile.Accumulator,
    notes: px.Array,
    rules: Rules,
    at: fragments.Corner,
) -> tuple[tile.Accumulator, tile.Accumulator]:
    """The weights, and the gradients at the scores. The first are made while `dweights` is."""
    cuda.wgmma_wait(products, pending=1)
    scores = fragments.masked(products, rules, at)
    scale, given = px.f32(rules.scale * LOG2_E), (scores.values, _for_columns(notes, 0, scores))
    weights = [cuda.approx_exp2(px.fma(x, scale, -log)) for x, log in zip(*given, strict=True)]
    cuda.wgmma_wait(dweights)
    terms = zip(weights, dweights.values, _for_columns(notes, 1, scores), strict=True)
    return scores.like(weights), scores.like([w * (dw - drift) for w, dw, drift in terms])


def _slopes_with_functions(
    products: tile.Accumulator,
    dweights: tile.Accumulator,
    notes: px.Array,
    rules: Rules,
    at: fragments.Corner,
) -> tuple[tile.Accumulator, tile.Accumulator]:
    """The weights as they were used, and the gradients at the products."""
    cuda.wgmma_wait(products, dweights)
    pairs, drifts = fragments.pairs_of(products, rules, at), _for_columns(notes, 1, products)
    kept = [px.f32(1) if rules.dropout is None else rules.kept_of(*pair) for pair in pairs]
    found = [rules.score_and_slope(x, *y) for x, y in zip(products.values, pairs, strict=True)]
    terms = zip(dweights.values, kept, drifts, found, strict=True)
    factors = [(dw * share - drift) * slope for dw, share, drift, (_, slope) in terms]
    scores = products.like([score for score, _ in found])
    scores = fragments.masked(scores, rules, at)
    logs = zip(scores.values, _for_columns(notes, 0, scores), strict=True)
    weights = [cuda.approx_exp2((x - log) * px.f32(LOG2_E)) for x, log in logs]
    used = [w * share for w, share in zip(weights, kept, strict=True)]
    # A hidden pair's slope may be NaN.
    slopes = [w * x if w != 0 else px.f32(0) for w, x in zip(weights, factors, strict=True)]
    return scores.like(used), scores.like(slopes)


def _is_plain(rules: Rules) -> bool:
    return rules.score is None and rules.dropout is None


def _last_factor(rules: Rules) -> px.f32:
    """What the gradients at the scores still lack."""
    return px.f32(rules.scale if _is_plain(rules) else 1)


@px.kernel(max_threads=warpgroups.THREADS, min_blocks=1, fastmath=True)
def _gradients(
    inputs: tuple[px.Array, ...],
    notes: px.Array,
    results: tuple[px.Array, ...],
    rules: Rules,
    lists: px.Array | None,
    count: int,
    plan: px.Const[Plan],
) -> None:
    (q, k, v, dout), (sums, dk, dv), tiling = inputs, results, plan.tiling
    n, width, warps = tiling.columns, plan.width, warpgroups.CONSUMER_WARPS
    kept_stages, stages = (2, 2) if width == _SIDE else (1, 3)  # as many as fit
    keys, values = [tile.shared((kept_stages, _KEYS, width), q.dtype) for _ in (k, v)]
    queries, dmeans = [tile.shared((stages, n, width), q.dtype) for _ in (q, dout)]
    dscores = tile.shared((2, _KEYS, n), q.dtype)
    staging = px.shared((warps, _WARP_ROWS * _SIDE), px.f32)
    own_notes = px.shared((stages, 2, n), px.f32)
    key_pipe, pipe = tile.pipeline(kept_stages, warps), tile.pipeline(stages, warps)
    group, sharers = cuda.warpgroup_id(), q.shape[1] // k.shape[1]
    half = group - 1

    def locate(number: int) -> tuple[int, int, int]:
        """The batch, the keys' head, and the tile's place."""
        rest, turn = divmod(px.u32(number), px.u32(tiles := ceil_div(k.shape[2], _KEYS)))
        b, shared_head = map(int, divmod(rest, px.u32(k.shape[1])))
        return b, shared_head, tiles - 1 - work.alternating(int(turn), tiles)

    def heads_of(shared_head: int) -> Sequence[int]:
        return range(shared_head * sharers, (shared_head + 1) * sharers)

    def fetch(number: int) -> None:
        b, shared_head, place = locate(number)
        kept, barrier = key_pipe.acquire(2 * keys[0].nbytes)
        cuda.tma_load(keys[kept], k, (b, shared_head, place * _KEYS, 0), barrier)
        cuda.tma_load(values[kept], v, (b, shared_head, place * _KEYS, 0), barrier)
        for h in px.unroll(heads_of(shared_head), by=1):
            walk = walk_of(rules, lists, tiling, b, h, place)
            for step in px.unroll(range(walk.steps), by=1):
                left, _ = walk.at(step)
                stage, barrier = pipe.acquire(2 * (queries[0].nbytes + n * notes.itemsize))
                cuda.tma_load(queries[stage], q, (b, h, left, 0), barrier)
                cuda.tma_load(dmeans[stage], dout, (b, h, left, 0), barrier)
                for row in px.unroll(range(2)):
                    cuda.tma_load(own_notes[stage, row], notes, (b, h, row, left), barrier)

    def meet() -> None:
        cuda.named_barrier(1, warpgroups.CONSUMER_THREADS)

    def compute(number: int) -> None:
        b, shared_head, place = locate(number)
        dkeys, dvalues = [tile.zeros((_SIDE, width), warps=4) for _ in (dk, dv)]
        kept, side = key_pipe.wait(), 0

        def advance(h: int, walk: Walk, step: int, shared: tile.SharedTile) -> None:
            stage = pipe.wait()
            products, dweights = [tile.zeros((_SIDE, n), warps=4) for _ in range(2)]
            cuda.wgmma(products, keys[kept].part((_SIDE, width), half), queries[stage].T, False)
            cuda.wgmma(dweights, values[kept].part((_SIDE, width), half), dmeans[stage].T, False)
            at = fragments.corner(b, h, place * _KEYS + half * _SIDE, walk, step, True, plan.sizes)
            find = _plain_slopes if _is_plain(rules) else _slopes_with_functions
            weights, slopes = find(products, dweights, own_notes[stage], rules, at)
            cuda.stmatrix(shared.part((_SIDE, n), half), slopes)
            narrow_slopes = slopes.operand(q.dtype)
            cuda.wgmma(dvalues, weights.operand(q.dtype), dmeans[stage])
            cuda.fence_async()
            meet()
            piece = tile.zeros((_SIDE, _SIDE), warps=4)
            down, across = (half, 0) if width == _SIDE else (0, half)
            factors = (
                shared.part((_KEYS, _SIDE), 0, down).T,
                keys[kept].part((_KEYS, _SIDE), 0, across),
            )
            cuda.wgmma(piece, *factors, add=False)
            cuda.wgmma(dkeys, narrow_slopes, queries[stage])
            cuda.wgmma_wait(piece, dvalues, pending=1)
            start = at.left * width + half * _SIDE * _SIDE
            _add_piece(sums[b, h], start, piece, staging[px.warp_id() % warps])
            cuda.wgmma_wait(dkeys)
            pipe.release()

        for h in px.unroll(heads_of(shared_head), by=1):
            walk = walk_of(rules, lists, tiling, b, h, place)
            for step in px.unroll(range(walk.steps), by=1):
                advance(h, walk, step, dscores[side])
                side ^= 1

        meet()  # nobody reads the keys now, so the results can leave through their tiles
        warp, factor = half * 4 + px.warp_id() % 4, _last_factor(rules)
        ways = [x[kept].part((_WARP_ROWS, width), warp) for x in (keys, values)]
        cuda.stmatrix(ways[0], dkeys.like([x * factor for x in dkeys.values]))
        cuda.stmatrix(ways[1], dvalues)
        cuda.fence_async()
        px.sync_warp()
        if cuda.elect_one():
            for result, way in zip((dk, dv), ways, strict=True):
                cuda.tma_store(result, (b, shared_head, place * _KEYS + warp * _WARP_ROWS, 0), way)
        cuda.tma_store_wait()
        key_pipe.release()

    warpgroups.split_roles(
        group,
        lambda: work.for_each_tile(count, plan.run, fetch),
        lambda: work.for_each_tile(count, plan.run, compute),
    )


@px.kernel(wraparound=False)
def _finish_queries(sums: px.Array, dq: px.Array, rules: Rules, width: px.Const[int]) -> None:
    """A block takes one piece, and a thread one run of it."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    rest, number = divmod(px.u32(px.block_idx.x), px.u32(sums.shape[2] // (_SIDE * _SIDE)))
    (b, h), (down, across) = divmod(rest, px.u32(dq.shape[1])), divmod(number, width // _SIDE)
    row, run = divmod(px.thread_idx.x, _SIDE // _RUN)
    i, j = int(down) * _SIDE + row, int(across) * _SIDE + run * _RUN
    if i < dq.shape[2] and j < dq.shape[3]:
        start = int(number) * _SIDE * _SIDE + _place_in_piece(row, run * _RUN)
        found, factor = px.load(sums, (b, h, start), _RUN, aligned=True), _last_factor(rules)
        px.store(dq, (b, h, i, j), tuple([x * factor for x in found]), aligned=True)


def log_factor(rules: Rules) -> float:
    """What each query's `lse` is multiplied by, in the notes."""
    return LOG2_E if _is_plain(rules) else 1.0


def launch(
    inputs: tuple[px.Array, ...], notes: px.Array, results: tuple[px.Array, ...], rules: Rules
) -> None:
    """`notes` has two rows for each head, `lse` and the drifts, padded to whole steps."""
    (q, k, v, _), (dq, dk, dv) = inputs, results
    width = _SIDE if max(k.shape[3], v.shape[3]) <= _SIDE else WIDEST
    count = k.shape[0] * k.shape[1] * ceil_div(k.shape[2], _KEYS)
    grid, run = resident_grid(count, rules)
    plan = Plan(width, run, fragments.sizes_of(q, rules))
    lists = list_tiles(rules, plan.tiling, *q.shape[:2])
    sums = px.zeros((*q.shape[:2], notes.shape[3] * width), px.f32)
    _gradients[grid, warpgroups.THREADS](inputs, notes, (sums, dk, dv), rules, lists, count, plan)
    _finish_queries[sums.size // (_SIDE * _SIDE), _SIDE * _SIDE // _RUN](sums, dq, rules, width)
