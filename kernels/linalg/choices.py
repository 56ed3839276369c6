"""How tensor cores should take a product: the plan that a model of the machine finds fastest."""

from __future__ import annotations

import itertools
import math
import operator
from functools import lru_cache
from typing import NamedTuple

from ..support.indexing import ceil_div
from ..support.types import Shape
from .factors import DEPTH_BYTES
from .splitting import even_shares

TILE_ROWS = 128
_UNIT = 64  # every side of a tile is a multiple of it
_LEAST_STEPS = 4  # of a share
_MOST_STEPS = 1 << 23  # so that an index in the last share fits in 32 bits
_MOST_WAVES = 3  # of shares; with more tiles than that, the last wave matters little
_FIELD = 1 << 10  # above any number of shares, or of options

# Rough figures of Hopper. Only their ratios matter.
_STEP_NS = {256: 690, 192: 520, 128: 375, 64: 250}  # by a tile's columns
_ALONE_PERCENT = 103  # of that, for a block that fetches both factors itself
_IDLE_PERCENT = 87  # the least, when idle processors leave their power to the others
_MEMORY_BYTES_IN_A_NS = 3500
_PAIR_NS, _LAUNCH_NS, _SUM_BYTES_IN_A_NS = 500, 2000, 2500  # the last two, for adding shares
_STORE_STEPS, _SHARE_STORE_STEPS = 2, 3  # that take as long as storing a tile does


class Choice(NamedTuple):
    columns: int  # of a tile
    is_paired: bool  # two blocks, with tiles above one another, fetch their right factor together
    is_swapped: bool  # the tiles are those of the transposed result
    shares: int = 1  # of the depth


# Of two that take the same time, the earlier wins.
ON_HOPPER = tuple(
    Choice(columns, is_paired, is_swapped)
    for is_swapped in (False, True)
    for columns in _STEP_NS
    for is_paired in (True, False)
)
ON_OTHERS = (Choice(128, False, False),)


class _Problem(NamedTuple):
    matrices: int
    m: int  # in units of `_UNIT`, as is `n`
    n: int
    steps: int


def _rank(problem: _Problem, form: Choice, waves: int, processors: int) -> int:
    """Nanoseconds, times `_FIELD`, plus the number of shares that fill that many `waves`."""
    matrices, m, n, steps = problem
    down, across = (n, m) if form.is_swapped else (m, n)
    pair = 2 if form.is_paired else 1
    tiles = ceil_div(down, pair * TILE_ROWS // _UNIT) * ceil_div(across, form.columns // _UNIT)
    count, length, shares, extra = tiles * pair * matrices, steps + _STORE_STEPS, 1, 0
    if waves:
        shares = even_shares(steps, min(waves * processors // count, _FIELD - 1), _LEAST_STEPS)
        count, length = count * shares, ceil_div(steps, shares) + _SHARE_STORE_STEPS
        extra = _LAUNCH_NS + shares * m * n * (4 * _UNIT**2) // _SUM_BYTES_IN_A_NS
    step = _STEP_NS[form.columns] * (100 if form.is_paired else _ALONE_PERCENT) // 100
    full = ceil_div(count, processors) * length * step
    computing = max(full * _IDLE_PERCENT // 100, count * length * step // processors)
    reading = (m + n) * steps * (_UNIT * DEPTH_BYTES) // _MEMORY_BYTES_IN_A_NS
    time = max(computing, reading) + min(computing, reading) // 8  # neither hides all of the other
    return (time + extra + _PAIR_NS * form.is_paired) * _FIELD + shares


def _range_of(number: int) -> tuple[int, int]:
    """The numbers with the same three leading bits. An op's trace then holds for all of them."""
    shift = operator.index(max((number - 1).bit_length() - 3, 0))
    lead = operator.index((number - 1) >> shift)
    return (lead << shift) + 1, (lead + 1) << shift


@lru_cache(1024)
def _shortlist(
    ranges: tuple[tuple[int, int], ...], forms: tuple[Choice, ...], can_share: bool, processors: int
) -> list[tuple[Choice, int]]:
    """The forms and waves that win somewhere in these ranges, as far as a few samples tell."""
    options = list(itertools.product(forms, range(_MOST_WAVES + 1) if can_share else [0]))
    matrices, m, n, steps = (
        {low + (high - low) * i // (count - 1) for i in range(count)}
        for (low, high), count in zip(ranges, (2, 4, 4, 2), strict=True)
    )
    winners = {
        min(options, key=lambda x: _rank(problem, x[0], x[1], processors) // _FIELD)
        for problem in itertools.starmap(_Problem, itertools.product(matrices, m, n, steps))
    }
    return [x for x in options if x in winners]


def choose(shape: Shape, steps: int, forms: tuple[Choice, ...], processors: int) -> Choice:
    """Sizes may be an op's symbols, whose formulas each call computes. So few options are tried.

    Each is one number, so that the trace depends on the winner, and not on the ranking.
    """
    *batch, m, n = shape
    problem = _Problem(math.prod(batch), ceil_div(m, _UNIT), ceil_div(n, _UNIT), steps)
    can_share = bool(not batch and steps <= _MOST_STEPS)
    options = _shortlist(tuple(map(_range_of, problem)), forms, can_share, processors)
    ranks = [divmod(_rank(problem, *x, processors), _FIELD) for x in options]
    best = min((time * _FIELD + i) * _FIELD + shares for i, (time, shares) in enumerate(ranks))
    return options[best // _FIELD % _FIELD][0]._replace(shares=best % _FIELD)
