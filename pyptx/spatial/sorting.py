"""A stable sort of unsigned keys that runs on every device."""

from __future__ import annotations

from collections.abc import Callable

import pyptx as px
from pyptx import kernels


def count_while(holds: Callable[[int], bool], length: int) -> int:
    """In a kernel, for how many of the numbers below `length` it `holds`. Those come first."""
    count = 0
    while length > 0:
        half = length // 2
        count += length - half if holds(count + half) else 0
        length = half
    return count


@px.kernel(wraparound=False)
def _merge(source: tuple[px.Array, px.Array], target: tuple[px.Array, px.Array], run: int) -> None:
    """Each key moves past those of the other run in its pair that come before it."""
    keys, order = source
    if (i := px.global_idx.x) < len(keys):
        key, is_second = keys[i], i & run != 0
        start = i & -run
        others = keys[start ^ run :][:run]
        passed = count_while(
            lambda k: others[k] <= key if is_second else others[k] < key, len(others)
        )
        place = (i & ~run) + passed
        target[0][place], target[1][place] = key, i if run == 1 else order[i]


def sort(keys: px.Array) -> tuple[px.Array, px.Array]:
    """The keys in rising order, and where each came from.

    The library's sort needs more than WebGPU promises, so there it is a merge sort.
    """
    if keys.device.kind != "webgpu":
        sorted_keys, order = kernels.sort(keys, indices=True)
        return sorted_keys, order
    count, run = keys.shape[0], 1
    source = keys.copy(), px.zeros(count, px.i64)
    target = px.empty_like(keys), px.empty(count, px.i64)
    while run < count:
        _merge.over(count)(source, target, run)
        source, target, run = target, source, 2 * run
    return source
