"""Operations across the 32 lanes of a warp. Values may be numbers, tuples or structs.

Every lane in `mask` must make the call, with the same mask. The default is all lanes that exist
and have not exited.
"""

from __future__ import annotations

import builtins
import operator
from typing import Any

from pyptx.abi.types import f32, f64, i32, u32
from pyptx.lang.bits import clz
from pyptx.lang.compile_time import Const, unroll
from pyptx.lang.extremes import Combine, associative
from pyptx.lang.internal import choose, is_differentiated, linear_sum, shuffle_words, zero_like
from pyptx.lang.primitive import primitive
from pyptx.lang.threads import WARP_SIZE, lane_id

__all__ = [
    "active_mask",
    "all",
    "any",
    "ballot",
    "match",
    "max",
    "min",
    "reduce",
    "scan",
    "shuffle",
    "shuffle_down",
    "shuffle_up",
    "shuffle_xor",
    "sum",
]

_ALL_LANES = 0xFFFFFFFF
_DISTANCES = (1, 2, 4, 8, 16)


def shuffle(value: Any, n: Any, mask: Any = None) -> Any:
    """The `value` of lane `n % 32`. It is unspecified if that lane takes no part."""
    return shuffle_words("idx", value, n, mask)


def shuffle_up(value: Any, n: Any, mask: Any = None) -> Any:
    """The `value` of the lane `n` below this one, or this lane's own if that is below 0."""
    return shuffle_words("up", value, n, mask)


def shuffle_down(value: Any, n: Any, mask: Any = None) -> Any:
    """The `value` of the lane `n` above this one, or this lane's own if that is above 31."""
    return shuffle_words("down", value, n, mask)


def shuffle_xor(value: Any, n: Any, mask: Any = None) -> Any:
    """The `value` of lane `lane_id() ^ n`."""
    return shuffle_words("bfly", value, n, mask)


@primitive
def ballot(predicate: Any, mask: Any = None) -> Any:
    """A u32 with a bit for each lane whose `predicate` is true."""


@primitive
def match(value: Any, mask: Any = None) -> Any:
    """A u32 with a bit for each lane whose `value` has the same bits as this lane's."""


@primitive
def active_mask() -> Any:
    """A u32 with a bit for each lane that happens to be running this call together."""


def any(predicate: Any, mask: Any = None) -> Any:
    """Whether `predicate` is true in some lane."""
    return ballot(predicate, mask) != 0


def all(predicate: Any, mask: Any = None) -> Any:
    """Whether `predicate` is true in every lane."""
    return ballot(not predicate, mask) == 0


def sum(value: Any, mask: Any = None) -> Any:
    """The sum of `value` over the lanes, in every lane."""
    if is_differentiated() and mask is None and type(value) in (f32, f64):
        return linear_sum("warp", value)
    return _reduce(value, operator.add, mask, True)


def min(value: Any, mask: Any = None) -> Any:
    """The smallest `value`, in every lane. A NaN loses to a number."""
    return reduce(value, builtins.min, mask)


def max(value: Any, mask: Any = None) -> Any:
    """The largest `value`, in every lane. A NaN loses to a number."""
    return reduce(value, builtins.max, mask)


def reduce(value: Any, op: Combine, mask: Any = None) -> Any:
    """All lanes' values combined in lane order, in every lane. `op` must be associative."""
    return _reduce(value, associative(op), mask, False)


def scan(
    value: Any,
    op: Combine = operator.add,
    exclusive: Const[bool] = False,
    mask: Any = None,
    initial: Any = None,
) -> Any:
    """The values of the lanes up to this one, combined in order after `initial`.

    An `exclusive` scan leaves this lane out; the first lane then gets `initial`, or else zero.
    """
    op = associative(op)
    lanes = ballot(True, mask)
    result = _scan(value, op, lanes)
    if initial is not None:
        result = op(initial, result)
    if exclusive:
        below = _lane_below(lanes)
        first = zero_like(result) if initial is None else initial
        return choose(below >= 0, shuffle(result, below, lanes), first)
    return result


def _highest_lane(lanes: Any) -> Any:
    return WARP_SIZE - 1 - clz(lanes)


def _lane_below(lanes: Any) -> Any:
    """The nearest of `lanes` below this one, or -1."""
    return i32(_highest_lane(lanes & u32((1 << lane_id()) - 1)))


def _reduce(value: Any, op: Combine, mask: Any, commutes: Const[bool]) -> Any:
    lanes = ballot(True, mask)
    if lanes != _ALL_LANES:
        return shuffle(_scan_with_gaps(value, op, lanes), _highest_lane(lanes), lanes)
    total = choose(True, value, value)
    for distance in _DISTANCES:
        other = shuffle_xor(total, distance)
        is_lower = commutes or lane_id() & distance == 0
        total = op(choose(is_lower, total, other), choose(is_lower, other, total))
    return total


def _scan(value: Any, op: Combine, lanes: Any) -> Any:
    if lanes != _ALL_LANES:
        return _scan_with_gaps(value, op, lanes)
    total = choose(True, value, value)
    for distance in _DISTANCES:
        other = shuffle_up(total, distance)
        if lane_id() >= distance:
            total = op(other, total)
    return total


def _scan_with_gaps(value: Any, op: Combine, lanes: Any) -> Any:
    """Each lane holds the values after lane `source`, and doubles its reach at every step."""
    total = choose(True, value, value)
    source = _lane_below(lanes)
    for _ in unroll(range(len(_DISTANCES)), by=1):
        other, further = shuffle((total, source), source, lanes)
        if source >= 0:
            total, source = op(other, total), further
    return total
