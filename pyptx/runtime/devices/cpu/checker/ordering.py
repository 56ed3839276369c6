"""The monitor's view of synchronisation: who comes to know of whose accesses."""

from __future__ import annotations

from typing import Any

from pyptx.abi import events
from pyptx.abi.events import Event
from pyptx.abi.host import CLUSTER_STRIDE
from pyptx.abi.types import i64, u32
from pyptx.lang.bits import ffs
from pyptx.lang.compile_time import func
from pyptx.runtime.devices.cpu.checker import accesses, heap, pending
from pyptx.runtime.devices.cpu.checker import state as s
from pyptx.runtime.devices.cpu.checker.state import (
    Block,
    Fault,
    Person,
    Slot,
    State,
    person,
    slot_of,
    words,
)

_DEVICE = 2  # the narrowest scope that reaches other units
_PATIENCE = 1 << 22  # spins on the same few words, with nothing written


@func(inline=False)
def _merge(target: Any, source: Any) -> None:
    for i in range(len(target)):
        target[i] = max(target[i], source[i])


def _start(state: Any, unit: Any, scratch: Any) -> None:
    ranks, now = state[State.ranks], s.tick(state)
    state[State.started] = unit + 1
    for rank in range(ranks):
        number = unit * ranks + rank if state[State.is_threaded] else rank
        slot = slot_of(state, number)
        slot[Slot.start], slot[Slot.unit], slot[Slot.scratch], slot[Slot.left] = (
            now,
            unit,
            scratch,
            0,
        )
        s.block_of(state, unit, rank)[Block.start] = now
        words(scratch + rank * CLUSTER_STRIDE + 8 * events.FIRST_THREAD)[0] = number << 10
        if slot[Slot.is_dirty]:  # all else that a thread knows is older than this unit
            for thread in range(state[State.threads]):
                mine = person(state, number << 10 | thread)
                mine[Person.has_left] = mine[Person.remote] = mine[Person.fence] = 0
                mine[Person.has_row] = 0
                mine[Person.seen], mine[Person.first_pending] = 0, mine[Person.end_pending]


def _thread_at(state: Any, first: Any, i: Any) -> Any:
    return first + (i // state[State.threads] << 10) + i % state[State.threads]


@func(inline=False)
def _share(state: Any, first: Any, count: Any, lanes: Any, reach: Any) -> None:
    """Those of these threads whose lane is in `lanes` pool what they have acquired.

    `reach` is 1 for a warp, 2 for a block and 3 for a cluster; 0 is part of a warp.
    """
    leader, is_needed = _thread_at(state, first, ffs(u32(lanes)) - 1), False
    for i in range(count):
        mine = person(state, thread := _thread_at(state, first, i))
        if (
            lanes >> (thread & 31) & 1
            and mine[Person.has_row]
            and mine[Person.reach] < max(reach, 1)
        ):
            is_needed, pooled = True, person(state, leader)
            pooled[Person.remote] = max(pooled[Person.remote], mine[Person.remote])
            _merge(s.row_of(state, leader), s.row_of(state, thread))
    for i in range(count if is_needed else 0):
        mine = person(state, thread := _thread_at(state, first, i))
        if lanes >> (thread & 31) & 1:
            _merge(s.row_of(state, thread), s.row_of(state, leader))
            mine[Person.remote] = person(state, leader)[Person.remote]
            mine[Person.has_row], mine[Person.reach] = 1, reach


def _barrier_of(state: Any, me: Any, is_cluster: Any) -> Any:
    first = s.leader_of(state, me) if is_cluster else me >> 10
    return first, slot_of(state, first)[s.CLUSTER if is_cluster else 0 :]


def _arrive(state: Any, me: Any, site: Any, is_cluster: Any) -> Any:
    barrier = _barrier_of(state, me, is_cluster)[1]
    if barrier[Slot.arrivals] == 0:
        barrier[Slot.site], barrier[Slot.first] = site, me
    elif barrier[Slot.site] != site:
        s.report(
            state,
            Fault.split_barrier,
            me,
            site,
            barrier[Slot.first] << s.THREAD | barrier[Slot.site],
        )
    barrier[Slot.arrivals] += 1
    person(state, me)[Person.generation] = 2 * barrier[Slot.generation] + is_cluster + 1
    return barrier[Slot.generation]


def _resume(state: Any, me: Any, site: Any, is_cluster: Any, generation: Any) -> None:
    """The first thread to go on does the work for all."""
    first, barrier = _barrier_of(state, me, is_cluster)
    if barrier[Slot.generation] != generation:
        return
    ranks, gone, is_dirty = state[State.ranks] if is_cluster else 1, 0, 0
    for slot in range(first, first + ranks):
        gone, is_dirty = (
            gone + slot_of(state, slot)[Slot.left],
            is_dirty | slot_of(state, slot)[Slot.is_dirty],
        )
    count = ranks * state[State.threads]
    for i in range(count if barrier[Slot.arrivals] + gone < count else 0):
        theirs = person(state, thread := _thread_at(state, first << 10, i))
        if (
            not theirs[Person.has_left]
            and theirs[Person.generation] != 2 * generation + is_cluster + 1
        ):
            s.report(
                state, Fault.skipped_barrier, me, site, thread << s.THREAD, barrier[Slot.arrivals]
            )
    if is_dirty & 2:
        _share(state, first << 10, count, 0xFFFFFFFF, 2 + is_cluster)
    barrier[Slot.generation], barrier[Slot.arrivals] = generation + 1, 0
    barrier[Slot.barrier] = s.tick(state)


def _meet(state: Any, me: Any, site: Any, group: Any, mask: Any, flags: Any) -> None:
    """The low five bits of `flags` are the lane that a shuffle reads."""
    first = me & ~31
    count = min(state[State.threads] - (first & 1023), 32)
    if flags & events.HAS_MASK and not mask >> (me & 31) & 1:
        s.report(state, Fault.not_in_mask, me, site, detail=mask)
    for lane in range(count if flags & events.HAS_MASK and mask & ~group else 0):
        if (mask & ~group) >> lane & 1 and not person(state, first + lane)[Person.has_left]:
            s.report(state, Fault.absent_lanes, me, site, first + lane << s.THREAD, mask)
    if flags & events.HAS_SOURCE and not group >> (flags & 31) & 1:
        s.report(state, Fault.absent_source, me, site, detail=flags & 31)
    if not flags & events.ORDERS_MEMORY or me & 31 != ffs(u32(group)) - 1:
        return
    mine, now = s.lanes_of(state, me), s.tick(state)
    for lane in range(32):
        if group >> lane & 1:
            if group != 0xFFFFFFFF:
                _merge(mine, s.lanes_of(state, first + lane))
            mine[lane] = now
    for lane in range(32):
        if group >> lane & 1:
            _merge(s.lanes_of(state, first + lane), mine)
    if slot_of(state, me >> 10)[Slot.is_dirty] & 2:
        _share(state, first, count, group, int(group == 0xFFFFFFFF))


@func(inline=False)
def _release(state: Any, me: Any, address: Any, time: Any, scope: Any) -> None:
    """Publish what this thread knows, and its own accesses before `time`."""
    number, mine, slot = s.object_at(address), person(state, me), slot_of(state, me >> 10)
    vector, lanes, ranks = s.vector_of(state, me, number), s.lanes_of(state, me), state[State.ranks]
    together = slot_of(state, s.leader_of(state, me))[Slot.cluster_barrier]
    if mine[Person.has_row]:
        _merge(vector, s.row_of(state, me))
    is_wide = mine[Person.has_row] != 0  # whether it knows more than the barriers tell
    for lane in range(min(state[State.threads] - (me & 1023 & ~31), 32)):
        at = s.column_of(state, me & ~31 | lane)
        vector[at] = max(vector[at], u32(time) if lane == me & 31 else lanes[lane])
        is_wide = is_wide or lanes[lane] > max(slot[Slot.barrier], slot[Slot.start])
    for rank in range(ranks):
        known = max(together, slot[Slot.barrier] if rank == s.rank_of(state, me) else 0)
        known = min(known, time)
        vector[s.OBJECTS + rank] = max(vector[s.OBJECTS + rank], u32(known))
        if scope >= _DEVICE:
            block = s.block_of(state, slot[Slot.unit], rank)
            if rank == s.rank_of(state, me):
                is_shared = block[Block.time] > known and block[Block.thread] != me
                known = max(time, block[Block.time]) if is_shared else known
                block[Block.thread], block[Block.time] = me, time
            block[Block.everyone] = max(block[Block.everyone], time if is_wide else known)
    if scope >= _DEVICE:
        words(state[State.remote])[number] = s.tick(state)


@func(inline=False)
def _acquire(state: Any, me: Any, number: Any, scope: Any) -> None:
    mine = person(state, me)
    _merge(s.row_of(state, me), s.vector_of(state, me, number))
    if scope >= _DEVICE:
        mine[Person.remote] = max(mine[Person.remote], words(state[State.remote])[number])
    mine[Person.has_row], mine[Person.reach] = 1, 0
    slot_of(state, me >> 10)[Slot.is_dirty] = 3


def _fence(state: Any, me: Any, scope: Any) -> None:
    """It makes earlier atomic reads acquire, and later atomic writes release."""
    mine = person(state, me)
    for number in range(s.OBJECTS if mine[Person.seen] else 0):
        if mine[Person.seen] >> number & 1:
            _acquire(state, me, number, scope)
    mine[Person.fence], mine[Person.fence_scope] = s.tick(state), scope


def _spin(state: Any, me: Any, site: Any, address: Any) -> Any:
    recent = person(state, me)[s.SPINS : s.LANES]
    if any(recent[i] == address for i in range(4)):
        state[State.idle] += 0 if state[State.is_threaded] else 1
    else:
        recent[0], recent[1], recent[2], recent[3] = address, recent[0], recent[1], recent[2]
        state[State.idle] = 0
    if state[State.idle] > _PATIENCE:
        s.report(state, Fault.endless_spin, me, site)
    return state[State.fault] != 0


def _dispatch(state: Any, kind: Any, me: Any, site: Any, a: Any, b: Any, c: Any) -> Any:
    if kind == Event.start:
        _start(state, a, b)
        return 0
    if kind == Event.arrive:
        return _arrive(state, me, site, a)
    if kind == Event.spin:
        return int(_spin(state, me, site, a))
    if kind == Event.allocate:
        return heap.allocate(state, me, site, a)
    mine, slot = person(state, me), slot_of(state, me >> 10)
    if kind == Event.free:
        heap.free(state, me, site, a)
    elif kind == Event.finish:
        pending.finish(state, me)
    elif kind == Event.resume:
        _resume(state, me, site, a, b)
    elif kind == Event.warp:
        _meet(state, me, site, a, b, c)
    elif kind == Event.fail:  # whatever else goes wrong may only follow from that
        s.report(state, Fault.failed_check, me, site)
    elif kind == Event.uninitialised:
        s.report(state, Fault.unset_local, me, site)
    else:
        slot[Slot.is_dirty] |= 1
    if kind == Event.leave:
        mine[Person.has_left] = 1
        slot[Slot.left] += 1
    elif kind == Event.fence:
        _fence(state, me, a)
    elif kind == Event.release or (kind == Event.atomic_release and b):
        _release(state, me, a, s.tick(state), c)
    elif kind == Event.atomic_release and mine[Person.fence]:
        _release(state, me, a, mine[Person.fence], min(c, mine[Person.fence_scope]))
    elif kind == Event.acquire or (kind == Event.atomic_acquire and b):
        _acquire(state, me, s.object_at(a), c)
    elif kind == Event.atomic_acquire:
        mine[Person.seen] |= 1 << s.object_at(a)
    elif kind >= Event.async_read and not state[State.fault]:
        pending.handle(state, kind, me, site, a, b, c)
    return 0


def event(address_of_state: Any, kind: Any, me: Any, site: Any, a: Any, b: Any, c: Any) -> Any:
    state = words(address_of_state)
    accesses.lock(state)
    result = _dispatch(state, kind, me, site, a, b, c)
    accesses.unlock(state)
    return i64(result)
