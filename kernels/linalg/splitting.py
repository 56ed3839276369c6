"""Products whose tiles do not fill a GPU evenly. Blocks then share the depth as well.

Each share's sums are stored, and added in their order, so results repeat bit for bit.
"""

from __future__ import annotations

import pyptx as px
from pyptx import cuda

from ..support.indexing import ceil_div
from .matmul_tiles import Epilogue, EpilogueArgs

_RUN = 4  # elements that a thread adds


def even_shares(steps: int, most: int, least_steps: int) -> int:
    """Up to `most` shares, of which all but the last have the same number of steps."""
    return ceil_div(steps, ceil_div(steps, max(min(most, steps // least_steps), 1)))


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
