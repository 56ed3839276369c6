"""The kernel of `attention` for every GPU from sm_80 on, except Hopper."""

from __future__ import annotations

import operator

import pyptx as px
from pyptx import cuda, tile

from ..support.hardware import WARP_SIZE
from .online_softmax import OnlineSoftmax, Scales
from .work import QUERIES, count_tiles, locate, masked

_KEYS = 64  # in a step
_WARP_QUERIES = 16
_THREADS = QUERIES // _WARP_QUERIES * WARP_SIZE
_HEAD_CHUNK = 32  # columns of the queries and keys that are multiplied at a time
_KEY_CHUNK = 16  # likewise, of the weights


@px.kernel(max_threads=_THREADS)
def _by_mma(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    out: px.Array,
    lse: px.Array | None,
    scales: Scales,
    offset: int | None,
    head: px.Const[int],
) -> None:
    """A block has one tile of queries, and each warp holds 16 of them in its registers.

    The keys and values pass through shared memory, where the next ones arrive while the warps work
    on these. A warp multiplies its queries with the keys, turns the scores into weights, and
    multiplies those with the values, all by `mma.sync` and without leaving its registers.
    """
    work = locate(px.block_idx.x, q, k, offset, _KEYS)
    queries = tile.shared((QUERIES, head), q.dtype)
    keys = tile.shared((2, _KEYS, head), q.dtype)
    values = tile.shared((2, _KEYS, head), q.dtype)

    def fetch(step: int) -> None:
        for tiles, source in ((keys, k), (values, v)):
            corner = step * _KEYS, 0
            tile.copy_async(tiles[step % 2], source[work.key_batch], corner, _THREADS)
        cuda.cp_async_commit()

    tile.copy_async(queries, q[work.batch], (work.top, 0), _THREADS)
    fetch(0)
    cuda.cp_async_wait()
    px.sync_threads()
    top = work.top + _WARP_QUERIES * px.warp_id()
    mine = queries.part((_WARP_QUERIES, head), px.warp_id())
    query_chunks = [
        cuda.ldmatrix(mine.part((_WARP_QUERIES, _HEAD_CHUNK), 0, j), "a")
        for j in range(head // _HEAD_CHUNK)
    ]
    softmax = OnlineSoftmax.start(scales)
    sums = tile.zeros((_WARP_QUERIES, head))

    for step in px.unroll(range(work.steps), by=1):
        if step + 1 < work.steps:
            fetch(step + 1)
        scores = tile.zeros((_WARP_QUERIES, _KEYS))
        end = (step + 1) * _KEYS
        for j, query_chunk in enumerate(query_chunks):
            key_chunk = cuda.ldmatrix(keys[step % 2].T.part((_HEAD_CHUNK, _KEYS), j), "b")
            cuda.mma(scores, query_chunk, key_chunk)
        if end > k.shape[-2] or (offset is not None and end > top + offset):
            scores = masked(scores, top, end - _KEYS, k.shape[-2], offset)
        weights, shrinking = softmax.take(scores)
        sums = sums.map_rows(operator.mul, shrinking)
        for j in px.unroll(range(_KEYS // _KEY_CHUNK)):
            value_chunk = cuda.ldmatrix(values[step % 2].part((_KEY_CHUNK, head), j), "b")
            weight_chunk = weights.part((_WARP_QUERIES, _KEY_CHUNK), 0, j).operand(q.dtype)
            cuda.mma(sums, weight_chunk, value_chunk)
        cuda.cp_async_wait()
        px.sync_threads()
    tile.store(out[work.batch], (top, 0), softmax.normalized(sums))
    if lse is not None:
        softmax.store_logs(lse[work.batch], [top + row for row in sums.rows])


def launch(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    out: px.Array,
    lse: px.Array | None,
    scales: Scales,
    offset: int | None,
) -> None:
    shape = q.shape
    _by_mma[count_tiles(shape), _THREADS](q, k, v, out, lse, scales, offset, shape[-1])
