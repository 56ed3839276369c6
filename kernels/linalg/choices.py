"""How tensor cores should take a product: the plan that a model of the machine finds fastest."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..support.indexing import ceil_div
from ..support.types import Shape
from .factors import DEPTH_BYTES
from .splitting import even_shares

_ROWS = 128  # of a tile
_LEAST_STEPS = 4  # of a share
_MOST_STEPS = 1 << 23  # so that an index in the last share fits in 32 bits
_MOST_WAVES = 3  # of shares; with more tiles than that, the last wave matters little
_FIELD = 1 << 10  # above any number of shares, or of forms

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
ON_HOPPER = [
    Choice(columns, is_paired, is_swapped)
    for is_swapped in (False, True)
    for columns in _STEP_NS
    for is_paired in (True, False)
]
ON_OTHERS = [Choice(128, False, False)]


def _times(shape: Shape, steps: int, form: Choice, processors: int) -> list[tuple[int, int]]:
    """Nanoseconds, each with its number of shares."""
    *batch, m, n = shape
    down, across = (n, m) if form.is_swapped else (m, n)
    pair = 2 if form.is_paired else 1
    tiles = math.prod(batch) * ceil_div(down, pair * _ROWS) * pair * ceil_div(across, form.columns)
    step = _STEP_NS[form.columns] * (100 if form.is_paired else _ALONE_PERCENT) // 100
    reading = (m + n) * steps * DEPTH_BYTES // _MEMORY_BYTES_IN_A_NS

    def time_of(count: int, length: int) -> int:
        full = ceil_div(count, processors) * length * step
        computing = max(full * _IDLE_PERCENT // 100, count * length * step // processors)
        # Neither hides quite all of the other.
        return max(computing, reading) + min(computing, reading) // 8 + _PAIR_NS * form.is_paired

    found = [(time_of(tiles, steps + _STORE_STEPS), 1)]
    for waves in range(1, _MOST_WAVES + 1) if not batch and steps <= _MOST_STEPS else ():
        shares = even_shares(steps, min(waves * processors // tiles, _FIELD - 1), _LEAST_STEPS)
        time = time_of(tiles * shares, ceil_div(steps, shares) + _SHARE_STORE_STEPS)
        found.append((time + _LAUNCH_NS + 4 * shares * m * n // _SUM_BYTES_IN_A_NS, shares))
    return found


def choose(shape: Shape, steps: int, forms: list[Choice], processors: int) -> Choice:
    """Each option is one number, so that an op's trace depends on the winner, not the ranking."""
    best = min(
        (time * _FIELD + number) * _FIELD + shares
        for number, form in enumerate(forms)
        for time, shares in _times(shape, steps, form, processors)
    )
    return forms[int(best // _FIELD % _FIELD)]._replace(shares=best % _FIELD)
