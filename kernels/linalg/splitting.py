"""Products whose result has too few tiles to fill a GPU. Blocks then share the depth as well.

Each share's sums are stored in f32, and added in their order, so results repeat bit for bit.
"""

from __future__ import annotations

import pyptx as px

from ..support.indexing import ceil_div
from .matmul_tiles import Epilogue, EpilogueArgs

_LEAST_STEPS = 8  # of a share
_MOST_STEPS = 1 << 23  # so that an index in the last share fits in 32 bits

# Rough figures of Hopper. Only their ratios matter.
_STEP_NS, _LAUNCH_NS, _BYTES_IN_A_NS = 200, 2500, 3000


def even_shares(steps: int, most: int, least_steps: int) -> int:
    """Up to `most` shares, of which all but the last have the same number of steps."""
    most = min(most, steps // least_steps)
    return ceil_div(steps, ceil_div(steps, most)) if most > 1 else 1


def tensor_core_shares(m: int, n: int, steps: int, processors: int) -> int:
    """1, unless the time that the idle processors would save pays for adding the shares."""
    down = ceil_div(m, 128)
    idle = processors - down * ceil_div(n, 64)  # with the narrowest tiles
    if idle <= 0 or steps > _MOST_STEPS:
        return 1
    shares = even_shares(steps, processors // (down * ceil_div(n, 128)), _LEAST_STEPS)
    saving = steps * _STEP_NS * idle // processors
    return shares if saving > _LAUNCH_NS + 8 * shares * m * n // _BYTES_IN_A_NS else 1


@px.kernel
def _add(
    sums: px.Array, c: px.Array, epilogue: px.Const[Epilogue | None], args: EpilogueArgs
) -> None:
    row, column = divmod(px.global_idx.x, c.shape[1])
    if row < len(c):
        total = px.f32(0)
        for share in px.unroll(range(len(sums)), by=8):
            total += sums[share, row, column]
        c[row, column] = total if epilogue is None else epilogue(total, (row, column), *args)


def add_shares(
    sums: px.Array, c: px.Array, epilogue: Epilogue | None = None, args: EpilogueArgs = ()
) -> None:
    _add.over(c.size)(sums, c, epilogue, args)
