"""Products whose tiles do not fill a GPU evenly. Blocks then share the depth as well.

Each share's sums are stored, and added in their order, so results repeat bit for bit.
"""

from __future__ import annotations

from collections.abc import Mapping

import pyptx as px
from pyptx import cuda

from ..support.indexing import ceil_div
from ..support.types import Shape
from .matmul_tiles import Epilogue, EpilogueArgs

_ROWS = 128  # of a tile
_LEAST_STEPS = 4  # of a share
_MOST_STEPS = 1 << 23  # so that an index in the last share fits in 32 bits
_MOST_WAVES = 3  # of shares; with more tiles than that, the last wave matters little
_FIELD = 1 << 10  # above any number of columns or of shares
_RUN = 4  # elements that a thread adds

# Rough figures of Hopper. Only their ratios matter.
_LAUNCH_NS, _BYTES_IN_A_NS = 2000, 3500
_STORE_STEPS, _SHARE_STORE_STEPS = 2, 3  # that take as long as storing a tile does


def even_shares(steps: int, most: int, least_steps: int) -> int:
    """Up to `most` shares, of which all but the last have the same number of steps."""
    return ceil_div(steps, ceil_div(steps, max(min(most, steps // least_steps), 1)))


def choose(
    shape: Shape, steps: int, step_ns: Mapping[int, int], processors: int
) -> tuple[int, int]:
    """The tiles' columns and the number of shares that take the least time, for a result's shape.

    Each option is one number, so that an op's trace depends on the winner and not on the ranking.
    """
    *batch, m, n = shape
    can_share, options = not batch and steps <= _MOST_STEPS, []
    for columns, cost in step_ns.items():
        tiles = ceil_div(m, _ROWS) * ceil_div(n, columns)
        for length in batch:
            tiles *= length
        time = ceil_div(tiles, processors) * (steps + _STORE_STEPS) * cost
        options.append((time * _FIELD + 1) * _FIELD + columns)
        for waves in range(1, _MOST_WAVES + 1) if can_share else ():
            shares = even_shares(steps, min(waves * processors // tiles, _FIELD - 1), _LEAST_STEPS)
            each = (ceil_div(steps, shares) + _SHARE_STORE_STEPS) * cost
            time = ceil_div(tiles * shares, processors) * each
            time += _LAUNCH_NS + 4 * shares * m * n // _BYTES_IN_A_NS
            options.append((time * _FIELD + shares) * _FIELD + columns)
    rest, columns = divmod(min(options), _FIELD)
    return int(columns), rest % _FIELD


@px.kernel(wraparound=False)
def _add(
    sums: px.Array,
    c: px.Array,
    width: px.Const[int],
    epilogue: px.Const[Epilogue | None],
    args: EpilogueArgs,
) -> None:
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    row, column = divmod(px.global_idx.x * width, c.shape[1])
    if row < len(c):
        totals = [sums.dtype(0)] * width
        for share in px.unroll(range(len(sums)), by=8):
            for k, x in enumerate(px.load(sums, (share, row, column), width, aligned=True)):
                totals[k] += x
        if epilogue is not None:
            places = px.unroll(range(width))
            totals = [epilogue(totals[k], (row, column + k), *args) for k in places]
        px.store(c, (row, column), tuple(totals))


def add_shares(
    sums: px.Array, c: px.Array, epilogue: Epilogue | None = None, args: EpilogueArgs = ()
) -> None:
    """`sums` is a new array of shape (shares, *c.shape)."""
    width = _RUN if c.shape[1] % _RUN == 0 and c.size >= 1 << 17 else 1  # else too few threads
    _add.over(c.size // width)(sums, c, width, epilogue, args)
