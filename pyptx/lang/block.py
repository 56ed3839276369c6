"""Reductions and scans across a block. Values may be numbers, tuples or structs.

Every thread that has not exited must make the call. The calls synchronise the block themselves.
"""

from __future__ import annotations

import builtins
import operator
from typing import Any

from pyptx.abi.types import f32, f64, u32
from pyptx.lang import atomic, warp
from pyptx.lang.bits import ffs
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.extremes import Combine, associative
from pyptx.lang.internal import (
    block_word,
    choose,
    is_differentiated,
    linear_sum,
    stash,
    unstash,
    zero_like,
)
from pyptx.lang.threads import WARP_SIZE, block_dim, lane_id, sync_count, sync_threads, warp_id

__all__ = ["all", "any", "max", "min", "reduce", "scan", "sum"]


def any(predicate: Any) -> Any:
    """Whether `predicate` is true in some thread."""
    return sync_count(predicate) != 0


def all(predicate: Any) -> Any:
    """Whether `predicate` is true in every thread."""
    return sync_count(not predicate) == 0


def sum(value: Any) -> Any:
    """The sum of `value` over the block, in every thread."""
    if is_differentiated() and type(value) in (f32, f64):
        return linear_sum("block", value)
    return _combine_warps(warp.sum(value), operator.add)


def min(value: Any) -> Any:
    """The smallest `value`, in every thread. A NaN loses to a number."""
    return reduce(value, builtins.min)


def max(value: Any) -> Any:
    """The largest `value`, in every thread. A NaN loses to a number."""
    return reduce(value, builtins.max)


def reduce(value: Any, op: Combine) -> Any:
    """All threads' values combined in thread order, in every thread. `op` must be associative."""
    return _combine_warps(warp.reduce(value, op), associative(op))


def scan(
    value: Any,
    op: Combine = operator.add,
    exclusive: Const[bool] = False,
    initial: Any = None,
) -> Any:
    """The values of the threads up to this one, combined in order after `initial`.

    An `exclusive` scan leaves this thread out; the first then gets `initial`, or else zero.
    """
    op = associative(op)
    lanes = warp.ballot(True)
    result = warp._scan(value, op, lanes)
    earlier = _publish(result, lanes) & u32((1 << warp_id()) - 1)
    prefix = zero_like(result)
    if earlier != 0:
        prefix = _fold(earlier, op, result)
        result = op(prefix, result)
    sync_threads()
    is_empty = False
    if exclusive:
        below = warp._lane_below(lanes)
        result = choose(below >= 0, warp.shuffle(result, below, lanes), prefix)
        is_empty = below < 0 and earlier == 0
    if initial is None:
        return choose(True, result, result)
    return choose(is_empty, initial, op(initial, result))


def _combine_warps(value: Any, op: Combine) -> Any:
    total = _fold(_publish(value, warp.ballot(True)), op, value)
    sync_threads()  # the next call reuses the slots
    return total


def _publish(value: Any, lanes: Any) -> Any:
    """Stash the last live lane's `value` for each warp. Returns a bit for each warp that did."""
    is_last = lane_id() == warp._highest_lane(lanes)
    if is_last:
        stash(warp_id(), value)
    warps = (block_dim.x * block_dim.y * block_dim.z + (WARP_SIZE - 1)) // WARP_SIZE
    if sync_count(is_last) == warps:
        return u32((1 << warps) - 1)
    present = block_word()  # some warps have exited: find out which
    atomic.store(present, 0, 0, scope="block")
    sync_threads()
    atomic.or_(present, 0, 1 << warp_id(), scope="block")
    sync_threads()
    return present[0]


def _fold(warps: Any, op: Combine, model: Any) -> Any:
    first = ffs(warps) - 1
    total = unstash(first, model)
    for slot in unroll(range(first + 1, warp._highest_lane(warps) + 1), by=1):
        if warps >> slot & 1:
            total = op(total, unstash(slot, model))
    return total
