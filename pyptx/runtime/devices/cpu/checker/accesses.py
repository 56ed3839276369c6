"""The monitor's view of memory. For each granule it keeps a few of the latest accesses."""

from __future__ import annotations

from typing import Any

from pyptx.abi import events
from pyptx.abi.host import CLUSTER_STRIDE
from pyptx.abi.types import i64
from pyptx.lang import atomic
from pyptx.lang.compile_time import func, unroll
from pyptx.lang.internal import call_c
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


def lock(state: Any) -> None:
    while state[State.is_threaded] and atomic.exchange(state, State.lock, 1, order="acquire"):
        pass


def unlock(state: Any) -> None:
    if state[State.is_threaded]:
        atomic.store(state, State.lock, 0, order="release")


def record(state: Any, thread: Any, kind: Any, site: Any) -> Any:
    return state[State.now] << s.TIME | thread << s.THREAD | kind << s.KIND | site


def parts(record: Any) -> Any:
    """The time, the thread and the kind."""
    return record >> s.TIME, record >> s.THREAD & 0xFFFF, record >> s.KIND & 127


def plane(state: Any) -> Any:
    """How many words lie between a granule's records."""
    return 1 << s.PAGE_BITS - state[State.shift]


def _new_page(state: Any) -> Any:
    """Zeros, or 0. Those that the arena has no room for are chained, to be freed."""
    if (page := state[State.arena]) + 8 * s.PLANES * plane(state) <= state[State.arena_end]:
        state[State.arena] += 8 * s.PLANES * plane(state)
        return page
    if not (page := call_c(state[State.calloc], i64, i64(s.PLANES * plane(state) + 1), i64(8))):
        return 0
    words(page)[0], state[State.last_page] = state[State.last_page], page
    return page + 8


def _page_key(address: Any) -> Any:
    return (address >> s.PAGE_BITS) + 1


def _cell_in(state: Any, page: Any, address: Any) -> Any:
    return page + 8 * ((address & (1 << s.PAGE_BITS) - 1) >> state[State.shift])


def cell_of(state: Any, address: Any) -> Any:
    """The address of a granule's records, or 0."""
    table, key = words(state[State.pages]), _page_key(address)
    at = key & s.PAGES - 1
    while table[2 * at] != key:
        if table[2 * at]:
            at = at + 1 & s.PAGES - 1
        elif page := _new_page(state):
            table[2 * at], table[2 * at + 1] = key, page
        else:
            s.report(state, Fault.exhausted, 0, 0)
            return 0
    return _cell_in(state, table[2 * at + 1], address)


def unit_of(state: Any, time: Any, thread: Any) -> Any:
    if time >= (slot := slot_of(state, thread >> 10))[Slot.start]:
        return slot[Slot.unit]
    low, high = 0, state[State.started]
    while high - low > 1:
        middle = (low + high) // 2
        is_later = s.block_of(state, middle, 0)[Block.start] > time
        low, high = (low, middle) if is_later else (middle, high)
    return low


def is_before(state: Any, earlier: Any, me: Any) -> Any:
    """Whether the access in this record is sure to be over, for thread `me`."""
    time, thread, kind = parts(earlier)
    if kind == s.PLAIN and thread >> 10 == me >> 10:
        slot = slot_of(state, me >> 10)
        if time >= slot[Slot.start] and (thread == me or time < slot[Slot.barrier]):
            return True
    return _is_known(state, earlier, me)


@func(inline=False)
def _is_known(state: Any, earlier: Any, me: Any) -> Any:
    (time, thread, kind), mine = parts(earlier), person(state, me)
    leader, theirs = s.leader_of(state, me), slot_of(state, thread >> 10)
    if s.leader_of(state, thread) != leader or time < theirs[Slot.start]:
        if time >= mine[Person.remote]:
            return False
        block = s.block_of(state, unit_of(state, time, thread), s.rank_of(state, thread))
        is_its_own = block[Block.thread] == thread and time < block[Block.time]
        return time < block[Block.everyone] or is_its_own
    if kind == s.PENDING:
        return False
    row = s.row_of(state, me)
    if 0 < kind <= s.OBJECTS:
        return mine[Person.has_row] != 0 and time < row[kind - 1]
    if thread == me or time < slot_of(state, leader)[Slot.cluster_barrier]:
        return True
    if thread >> 10 == me >> 10 and time < theirs[Slot.barrier]:
        return True
    if thread >> 5 == me >> 5 and time < s.lanes_of(state, me)[thread & 31]:
        return True
    if not mine[Person.has_row]:
        return False
    return time < max(row[s.OBJECTS + s.rank_of(state, thread)], row[s.column_of(state, thread)])


def _are_compatible(state: Any, earlier: Any, new: Any) -> Any:
    """Two atomics do not race, if each one's scope holds the other's thread."""
    (time, thread, kind), (_, me, my_kind) = parts(earlier), parts(new)
    if kind == s.ATOMIC and my_kind == s.ATOMIC:
        return True
    is_atomic = s.ATOMIC <= kind <= s.BLOCK_ATOMIC and s.ATOMIC <= my_kind <= s.BLOCK_ATOMIC
    return is_atomic and thread >> 10 == me >> 10 and time >= slot_of(state, me >> 10)[Slot.start]


@func(inline=False)
def _conflict(state: Any, address: Any, earlier: Any, new: Any, detail: Any) -> None:
    if not (state[State.fault] or _are_compatible(state, earlier, new)):
        s.report(state, Fault.race, parts(new)[1], new & events.MAX_SITE, earlier, detail)
        state[State.address] = address
        state[State.other_unit] = unit_of(state, *parts(earlier)[:2])


def is_shared(state: Any, address: Any, me: Any) -> Any:
    start = slot_of(state, me >> 10)[Slot.scratch]
    return (
        0 <= address - start < (state[State.ranks] - 1) * CLUSTER_STRIDE + state[State.shared_bytes]
    )


def touch(state: Any, address: Any, flags: Any, new: Any) -> None:
    """Check an access against the earlier ones, and record it."""
    me, step, reads = parts(new)[1], plane(state), flags & events.READS
    writes, is_own = flags & events.WRITES, is_shared(state, address, me)
    oldest = slot_of(state, me >> 10)[Slot.start] << s.TIME if is_own else 1  # record that counts
    if writes and not flags & events.UNCHANGED:
        state[State.idle] = 0
    place, end, cell_address, checked = address, address + (flags >> events.SIZE_SHIFT), 0, 0
    while place < end:
        if cell_address == 0 or place & (1 << s.PAGE_BITS) - 1 == 0:
            if not (cell_address := cell_of(state, place)):
                return
        cell = words(cell_address)
        atomics = cell[s.ATOMIC_PLANE * step :]
        has_atomics = state[State.has_atomics] != 0 and atomics[0] >= oldest
        if reads and is_own and cell[0] < oldest and not has_atomics:
            s.report(state, Fault.unset_shared, me, new & events.MAX_SITE)
        if not is_own and parts(cell[0])[2] >= s.UNSET:
            _touch_heap(state, cell, reads, new)
        elif oldest <= cell[0] != checked and not is_before(state, checked := cell[0], me):
            is_harmless = flags & events.UNCHANGED and not reads and parts(checked)[2] == s.PLAIN
            if not is_harmless:
                _conflict(state, place, checked, new, 2 + writes)
        if has_atomics:
            for earlier in (atomics[0], atomics[step]):
                is_rival = earlier >= oldest and not _are_compatible(state, earlier, new)
                if is_rival and not is_before(state, earlier, me):
                    _conflict(state, place, earlier, new, 2 + writes)
        if writes:
            if flags & events.MAY_BE_READ and cell[step]:
                for reader in (cell[step], cell[2 * step]):
                    if reader >= oldest and not is_before(state, reader, me):
                        _conflict(state, place, reader, new, 1)
                if not flags & events.ATOMIC:
                    cell[step] = cell[2 * step] = 0
            if flags & events.ATOMIC:
                _note_atomic(state, atomics, flags, oldest, new)
            else:
                cell[0] = new
                if has_atomics:
                    atomics[0] = atomics[step] = 0
        elif is_own or not _keeps_a_stranger(state, cell, step, new):
            _note_read(state, cell, step, new)
        place, cell_address = place + (1 << state[State.shift]), cell_address + 8


@func(inline=False)
def touch_range(state: Any, address: Any, flags: Any, new: Any) -> None:
    """`touch`, for the rarer events, which share one copy of its code."""
    touch(state, address, flags, new)


def _touch_heap(state: Any, cell: Any, reads: Any, new: Any) -> None:
    """An access to a granule that is freed, or that nothing has written yet."""
    (time, thread, kind), me = parts(cell[0]), parts(new)[1]
    if kind == s.FREED and not state[State.fault]:
        s.report(state, Fault.use_after_free, me, new & events.MAX_SITE, cell[0])
        state[State.other_unit] = unit_of(state, time, thread)
    elif reads:
        s.report(state, Fault.unset_heap, me, new & events.MAX_SITE)
    else:
        cell[0] = 0


def _note_atomic(state: Any, atomics: Any, flags: Any, oldest: Any, new: Any) -> None:
    """The other atomic that is kept is one that this thread cannot know to be over.

    A thread that uses the result has seen all earlier atomics, as the last to take a ticket has.
    """
    step, me = plane(state), parts(new)[1]
    if flags & events.OBSERVES:
        atomics[step] = 0
    elif atomics[step] < oldest or is_before(state, atomics[step], me):
        atomics[step] = atomics[0]
    atomics[0], state[State.has_atomics] = new, 1


def _has_atomics(state: Any, cell: Any, count: Any) -> Any:
    first = s.ATOMIC_PLANE * plane(state)
    for i in unroll(range(count if state[State.has_atomics] else 0), by=1):
        if cell[first + i]:
            return True
    return False


def _note_read(state: Any, cell: Any, step: Any, new: Any) -> None:
    """The other read that is kept is another thread's, and from another warp if it can be."""
    last, me = cell[step], parts(new)[1]
    if parts(last)[1] != me or parts(last)[2] == s.PENDING:
        other = cell[2 * step]
        is_fresh = other >> s.TIME == last >> s.TIME and parts(other)[1] >> 5 != me >> 5
        if not (is_fresh and parts(last)[1] >> 5 == me >> 5):
            cell[2 * step] = last
    cell[step] = new


def _keeps_a_stranger(state: Any, cell: Any, step: Any, new: Any) -> Any:
    """Record a read beside another block's, which any write by this block would race with."""
    me = parts(new)[1]
    if person(state, me)[Person.remote] or state[State.ranks] > 1:
        return False
    for earlier in (cell[2 * step], cell[step]):
        time, thread, kind = parts(earlier)
        is_stranger = thread >> 10 != me >> 10 or time < slot_of(state, me >> 10)[Slot.start]
        if earlier and kind == s.PLAIN and is_stranger:
            cell[step], cell[2 * step] = new, earlier
            return True
    return False


def _is_settled_read(state: Any, cell: Any, count: Any, new: Any) -> Any:
    """Record a read of granules that the block wrote before its last barrier."""
    me, step = parts(new)[1], plane(state)
    slot, written, differences = slot_of(state, me >> 10), cell[0], 0
    for i in unroll(range(1, count), by=1):
        differences |= (cell[i] ^ written) & (-1 << s.THREAD + 10 | 127 << s.KIND)
        differences |= cell[step + i] ^ cell[step] | cell[2 * step + i] ^ cell[2 * step]
    time, thread, kind = parts(written)
    is_old = slot[Slot.start] <= time < slot[Slot.barrier] and thread >> 10 == me >> 10
    if differences or kind != s.PLAIN or not is_old:
        return False
    _note_read(state, cell, step, new)
    for i in unroll(range(1, count), by=1):
        cell[step + i], cell[2 * step + i] = new, cell[2 * step]
    return True


def _is_first_write(state: Any, cell: Any, flags: Any, new: Any) -> Any:
    """Record a write to a granule that nothing has touched."""
    if cell[0] or (flags & events.MAY_BE_READ and cell[plane(state)]):
        return False
    if not flags & events.UNCHANGED:
        state[State.idle] = 0
    cell[0] = new
    return True


def _is_routine(state: Any, address: Any, flags: Any, new: Any) -> Any:
    """Record one of the two commonest kinds of access, which cannot race."""
    shift, size, key = state[State.shift], flags >> events.SIZE_SHIFT, _page_key(address)
    entry = words(state[State.pages] + 16 * (key & s.PAGES - 1))
    if state[State.is_threaded] or flags & events.ATOMIC or entry[0] != key:
        return False
    cell = words(_cell_in(state, entry[1], address))
    if size >> shift == 1:
        if _has_atomics(state, cell, 1):
            return False
        if flags & events.WRITES:
            return _is_first_write(state, cell, flags, new)
        return _is_settled_read(state, cell, 1, new)
    if flags & events.WRITES or (address | size) & size - 1:
        return False
    if not is_shared(state, address, parts(new)[1]) or _has_atomics(state, cell, size >> shift):
        return False
    return _is_settled_read(state, cell, size >> shift, new)


def access(address_of_state: Any, address: Any, flags: Any, thread: Any, site: Any) -> Any:
    state = words(address_of_state)
    if not _is_routine(state, address, flags, record(state, thread, s.PLAIN, site)):
        _access(address_of_state, address, flags, thread, site)
    return i64(0)


@func(inline=False)
def _access(address_of_state: Any, address: Any, flags: Any, thread: Any, site: Any) -> None:
    state, kind = words(address_of_state), s.PLAIN
    if flags & events.ATOMIC:
        kind = s.BLOCK_ATOMIC if flags & events.BLOCK_SCOPE else s.ATOMIC
    lock(state)
    if not state[State.fault]:
        touch(state, address, flags, record(state, thread, kind, site))
    unlock(state)
