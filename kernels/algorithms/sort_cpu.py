"""The kernel of `sort` for the CPU: a stable radix sort, with one core for each row."""

from __future__ import annotations

from collections.abc import Callable

import pyptx as px

from ..support.indexing import ceil_div
from .digits import Keyed, sortable_bits

_THREADS = 16
_BATCH = 512  # keys whose digits are found at a time
_SHORT_ROW = 2048  # below this, clearing and adding up the counts of wide digits costs too much
_NARROW_DIGIT_BITS, _WIDE_DIGIT_BITS = 8, 11


@px.kernel(max_threads=_THREADS, wraparound=False)
def _sweep(
    source: Keyed,
    target: Keyed,
    shift: int,
    descending: px.Const[bool],
    digit_bits: px.Const[int],
) -> None:
    """A block moves one row into the order of one digit, in a pass that counts and one that moves.

    All its threads find the digits of a batch of keys, as a vector does. What follows depends on
    the keys before, so the first thread does that alone.
    """
    row, me = px.block_idx.x, px.thread_idx.x
    keys, indices = source
    sorted_keys, sorted_indices = target
    places, digits = px.shared(1 << digit_bits, px.i64), px.shared(_BATCH, px.u16)

    def visit(take: Callable[[int, int], None]) -> None:
        for start in px.unroll(range(0, keys.shape[1], _BATCH), by=1):
            count = min(keys.shape[1] - start, _BATCH)
            for i in px.unroll(range(me, count, _THREADS), by=1):
                bits = sortable_bits(keys[row, start + i], descending)
                digits[i] = px.u16(bits >> type(bits)(shift)) & len(places) - 1
            px.sync_threads()
            if me == 0:
                for i in px.unroll(range(count), by=4):
                    take(start + i, digits[i])
            px.sync_threads()

    def count(i: int, digit: int) -> None:
        places[digit] += 1

    def move(i: int, digit: int) -> None:
        place = places[digit]
        places[digit] = place + 1
        sorted_keys[row, place] = keys[row, i]
        if sorted_indices is not None:
            sorted_indices[row, place] = i if indices is None else indices[row, i]

    for digit in px.unroll(range(me, len(places), _THREADS), by=1):
        places[digit] = 0
    visit(count)
    if me == 0:
        total = 0
        for digit in px.unroll(range(len(places)), by=4):
            places[digit], total = total, total + places[digit]
    visit(move)


def sort_rows(keys: px.Array, result: Keyed, descending: bool) -> None:
    """The sweeps take turns in `result` and a spare, so that the last one writes `result`."""
    is_wide = keys.itemsize > 2 and keys.shape[1] >= _SHORT_ROW
    digit_bits = _WIDE_DIGIT_BITS if is_wide else _NARROW_DIGIT_BITS
    sweeps = ceil_div(8 * keys.itemsize, digit_bits)
    spare_indices = None if result[1] is None else px.empty(keys.shape, px.i64)
    targets = result, (px.empty(keys.shape, keys.dtype), spare_indices)
    source: Keyed = keys, None
    for sweep in range(sweeps):
        target = targets[(sweeps - 1 - sweep) % 2]
        _sweep[len(keys), _THREADS](source, target, sweep * digit_bits, descending, digit_bits)
        source = target
