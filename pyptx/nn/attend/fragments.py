"""The rules of attention, on the scores that a warpgroup has in its registers."""

from __future__ import annotations

import math
from typing import NamedTuple

import pyptx as px
from pyptx import tile
from pyptx.nn import machine
from pyptx.nn.attend.rules import Rules
from pyptx.nn.attend.walks import Walk
from pyptx.nn.support import VECTOR_BYTES

Pair = tuple[int, int, int, int]  # the batch, the head, the query and the key

# Below these, a user's product of a head and a position is known to fit in 32 bits.
_SHORT, _FEW_HEADS = 1 << 18, 1 << 10
_LONGEST_SIDE = 128  # of a tile


class Sizes(NamedTuple):
    are_short: bool
    are_whole: bool  # no tile reaches beyond the arrays


class Corner(NamedTuple):
    """Where an accumulator's first row and column lie. The rows are keys if `by_keys`."""

    batch: int
    head: int
    top: int
    left: int
    by_keys: bool
    sizes: Sizes
    is_cut: bool  # by the end of a row's range
    has_hidden: bool  # by that, or by the mask


def corner(
    batch: int, head: int, top: int, walk: Walk, step: int, by_keys: bool, sizes: Sizes
) -> Corner:
    left, has_hidden = walk.at(step)
    return Corner(batch, head, top, left, by_keys, sizes, walk.is_cut(left), has_hidden)


def sizes_of(q: px.Array, rules: Rules) -> Sizes:
    """On the host. Only the user's functions gain by it, so other kernels serve all sizes."""
    if rules.score is None and rules.mask is None:
        return Sizes(False, False)
    counts = rules.query_count, rules.key_count
    is_short = max(counts) <= _SHORT and q.shape[1] <= _FEW_HEADS
    return Sizes(bool(is_short), all(count % _LONGEST_SIDE == 0 for count in counts))


def suits_hopper(*arrays: px.Array) -> bool:
    """On the host: whether TMA and `wgmma` can take them. Their rows already start at 16 bytes."""
    return machine.current().has_wgmma and all(
        x.itemsize == 2
        and x.size > 0
        and x.shape[3] * 2 % VECTOR_BYTES == 0
        and min(x.strides) >= 0
        for x in arrays
    )


def _offset_of(number: int) -> tuple[int, int]:
    """Of each 8 columns, a thread has two in its upper row, and then the same two in its lower."""
    return number // 2 % 2 * 8, number // 4 * 8 + number % 2


def pairs_of(scores: tile.Accumulator, rules: Rules, at: Corner) -> list[Pair]:
    """For each of this thread's scores. Beyond the arrays, it gives their edge."""
    px.assume(0 <= at.head < _FEW_HEADS or not at.sizes.are_short)

    def inside(index: int, count: int) -> int:
        return index if at.sizes.are_whole else int(min(px.i32(index), px.i32(count - 1)))

    own = scores.positions[0]
    top, left, pairs = int(px.i32(at.top + own[0])), int(px.i32(at.left + own[1])), []
    px.assume(top >= 0 and left >= 0)
    if at.sizes.are_short:
        px.assume(top < _SHORT and left < _SHORT)
        px.assume(0 < rules.query_count <= _SHORT and 0 < rules.key_count <= _SHORT)
    for number in px.unroll(range(len(scores.values))):
        row, column = _offset_of(number)
        i, j = (top + row, left + column)[:: -1 if at.by_keys else 1]
        pairs.append((at.batch, at.head, inside(i, rules.query_count), inside(j, rules.key_count)))
    return pairs


def masked(scores: tile.Accumulator, rules: Rules, at: Corner) -> tile.Accumulator:
    """With -inf for the pairs that do not count."""
    if at.is_cut:
        scores = _within_ranges(scores, rules, at)
    if rules.mask is not None and at.has_hidden:
        given = zip(scores.values, pairs_of(scores, rules, at), strict=True)
        scores = scores.like([_hidden(x, rules.allows(*pair)) for x, pair in given])
    return scores


def _hidden(score: px.f32, is_seen: object) -> px.f32:
    return score if is_seen else px.f32(-math.inf)


def _within_ranges(scores: tile.Accumulator, rules: Rules, at: Corner) -> tile.Accumulator:
    first = at.left + scores.positions[0][1]  # so that each test below is against a constant
    ranges = []
    for row in scores.rows:
        start, end = rules.partners(at.top + row, at.by_keys)
        start = start if not at.by_keys or at.top + row < rules.key_count else px.i32(1 << 30)
        ranges.append((px.i32(start - first), px.i32(end - first)))
    # Where the other end is only that of the arrays, a query beyond it has weights of 0 anyway.
    has_two_ends = not (rules.window is None and rules.sequences is None and rules.score is None)
    values = []
    for i, score in enumerate(scores.values):
        row, column = _offset_of(i)
        start, end = ranges[row // 8]
        is_seen = start <= column if at.by_keys else column < end
        if has_two_ends:
            is_seen = px.u32(column - start) < px.u32(max(end - start, 0))
        values.append(_hidden(score, is_seen))
    return scores.like(values)
