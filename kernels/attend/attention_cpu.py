"""The kernel of `attention` for the CPU."""

from __future__ import annotations

import math

import numpy as np

import pyptx as px
from pyptx import cuda

from ..linalg.panels import THREADS, add_product, fill, fill_from, panel, whole_patches
from .online_softmax import Scales
from .work import QUERIES, count_tiles, locate

_KEYS = 48  # in a step; with more, the panels of the widest heads would not fit in shared memory


@px.kernel(max_threads=THREADS)
def _by_panels(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    out: px.Array,
    lse: px.Array | None,
    scales: Scales,
    offset: int | None,
    head: px.Const[int],
) -> None:
    """A block has one tile of queries. Its scores and its sums have a column for each.

    A thread keeps to its own columns, so the softmax needs nothing from other threads.
    """
    work = locate(px.block_idx.x, q, k, offset, _KEYS)
    scale, exact_scale, lowest = map(px.f32, scales)
    count = min(q.shape[-2] - work.top, QUERIES)
    width = whole_patches(head, count)[1]
    queries, sums, scores = panel(head, QUERIES), panel(head, QUERIES), panel(_KEYS, QUERIES)
    keys_or_values, (peaks, totals) = panel(_KEYS, head), panel(2, QUERIES)
    fill_from(queries, (head, width), q[work.batch][work.top :].T, by_columns=True)
    fill(sums, (head, width), lambda row, column: 0.0)
    for query in px.unroll(range(px.thread_idx.x, width, THREADS), by=1):
        peaks[query], totals[query] = lowest, 0

    def soften(query: int, first_key: int, keys: int) -> None:
        """Turn a query's scores into weights, and shrink its earlier sums to match."""
        seen = keys if offset is None else work.top + query + offset + 1 - first_key
        peak = peaks[query]
        for key in px.unroll(range(keys), by=1):
            peak = np.fmax(peak, scores[key, query] if key < seen else lowest)
        shrinking = cuda.approx_exp2((peaks[query] - peak) * scale)
        total = totals[query] * shrinking
        for key in px.unroll(range(keys), by=1):
            weight = cuda.approx_exp2((scores[key, query] - peak) * scale) if key < seen else 0.0
            scores[key, query] = weight
            total += weight
        peaks[query], totals[query] = peak, total
        for row in px.unroll(range(head), by=1):
            sums[row, query] *= shrinking

    for step in px.unroll(range(work.steps), by=1):
        first_key = step * _KEYS
        keys = min(k.shape[-2] - first_key, _KEYS)
        shape = whole_patches(keys, count)
        fill_from(keys_or_values, (shape[0], head), k[work.key_batch][first_key:])
        fill(scores, shape, lambda row, column: 0.0)
        px.sync_threads()
        add_product(scores, keys_or_values, queries, shape, head)
        for query in px.unroll(range(px.thread_idx.x, width, THREADS), by=1):
            soften(query, first_key, keys)
        px.sync_threads()
        fill_from(keys_or_values, (keys, head), v[work.key_batch][first_key:])
        px.sync_threads()
        add_product(sums, keys_or_values.T, scores, (head, width), keys)
        px.sync_threads()

    for query in px.unroll(range(count), by=1):
        # As on a GPU, scores that are all -inf give zeros, and ones that scale beyond f32 give NaN.
        factor = 1 / totals[query] if totals[query] != 0 else 0.0
        factor = math.nan if peaks[query] * exact_scale == math.inf else factor
        if lse is not None and px.thread_idx.x == 0:
            log = peaks[query] * scale + np.log2(totals[query])
            lse[work.batch][work.top + query] = log * math.log(2)
        for column in px.unroll(range(px.thread_idx.x, head, THREADS), by=1):
            out[work.batch][work.top + query, column] = sums[column, query] * factor


def launch(
    q: px.Array,
    k: px.Array,
    v: px.Array,
    out: px.Array,
    lse: px.Array | None,
    scales: Scales,
    offset: int | None,
) -> None:
    _by_panels[count_tiles(q.shape), THREADS](q, k, v, out, lse, scales, offset, q.shape[-1])
