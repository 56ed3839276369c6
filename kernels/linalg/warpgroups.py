"""The block that all kernels for Hopper have, and how its results leave it.

Warpgroup 0 is the producer: one of its threads fetches tiles by TMA. Warpgroups 1 and 2 are the
consumers, which multiply them and write the results.
"""

from __future__ import annotations

from collections.abc import Callable

import pyptx as px
from pyptx import cuda, tile

from ..support.hardware import WARP_SIZE
from ..support.types import DType
from .factors import Stages, factor_tiles

GROUP_WARPS = 4
CONSUMERS = 2
CONSUMER_WARPS = CONSUMERS * GROUP_WARPS
CONSUMER_THREADS = CONSUMER_WARPS * WARP_SIZE
THREADS = (1 + CONSUMERS) * GROUP_WARPS * WARP_SIZE
WGMMA_ROWS = 64  # of one instruction
STORE_ROWS, STORE_COLUMNS = 16, 64  # that a warp writes at a time
_REGISTERS = 504  # for one thread of each warpgroup, together


def split_roles(
    group: int,
    produce: Callable[[], None],
    consume: Callable[[], None],
    producer_registers: px.Const[int] = 24,
) -> None:
    """The producer gives up what registers it can, because the consumers need many."""
    cuda.start_next_launch()
    cuda.wait_for_last_launch()
    if group == 0:
        cuda.set_max_registers(producer_registers)
        if px.warp_id() == 0 and cuda.elect_one():
            produce()
    else:
        cuda.set_max_registers((_REGISTERS - producer_registers) // CONSUMERS)
        consume()
        cuda.tma_store_wait()


def staging_tiles(
    dtype: DType,
    count: px.Const[int],
    columns: px.Const[int] = STORE_COLUMNS,
    transposed: px.Const[bool] = False,
) -> Stages:
    """`count` small tiles for each consumer warp, for `store_through`."""
    return factor_tiles(CONSUMER_WARPS * count, (STORE_ROWS, columns), dtype, transposed)


def store_through(
    staging: Stages,
    turn: px.Const[int],
    sums: tile.Accumulator,
    store: Callable[[tile.SharedTile, int], None],
) -> None:
    """Have `store(tile, first row)` copy this warp's rows of `sums` out, by TMA.

    A warp's tiles take turns, so that it can fill one while another is being read.
    """
    count = len(staging) // CONSUMER_WARPS
    warp = px.warp_id() % CONSUMER_WARPS
    mine = staging[warp * count + turn % count]
    cuda.tma_store_wait(pending=count - 1 if turn else 0)  # any may have had the last turn
    px.sync_warp()
    cuda.stmatrix(mine, sums)
    cuda.fence_async()
    px.sync_warp()
    if cuda.elect_one():
        store(mine, warp % GROUP_WARPS * STORE_ROWS)
