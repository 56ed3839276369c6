"""What the running sum and the sort share: a warp's scan, and an order for look-back."""

from __future__ import annotations

import pyptx as px

from ..support.hardware import LANE_DISTANCES
from ..support.types import Scalar


def warp_scan(value: Scalar) -> Scalar:
    """The sum over this lane and those below it."""
    for distance in LANE_DISTANCES:
        below = px.warp.shuffle_up(value, distance)
        value = value + below if px.lane_id() >= distance else value
    return value


def take_ticket(counter: px.Array) -> int:
    """Numbers the blocks in the order in which they start. The whole block must make the call.

    Blocks may start in any order, and one must never wait for another that has not.
    """
    ticket = px.shared(1, px.u32)
    if px.thread_idx.x == 0:
        ticket[0] = px.atomic.add(counter, 0, 1)
    px.sync_threads()
    return int(ticket[0])
