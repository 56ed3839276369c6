"""The monitor's tables, which Python makes and compiled code uses.

A clock ticks at each synchronisation, and an access is stamped with it. Whoever knows of a thread
up to some time is ordered after all of that thread's earlier stamps. The blocks that run together
are a unit, each in a slot; a thread's number is 1024 times its slot, plus its place in the block.
"""

from __future__ import annotations

import enum
from typing import Any

from pyptx.abi.types import i64, u32
from pyptx.lang.internal import array_at

# The state. From `slots` on, each is the address of a table.
State = enum.IntEnum(
    "State",
    "now lock is_threaded shift ranks threads width shared_bytes idle started last_page "
    "arena arena_end has_atomics oldest_freed newest_freed freed_bytes "
    "fault address thread site other other_unit unit detail "
    "calloc free slots people knowledge objects remote blocks pages",
    start=0,
)
# A slot. The first of a unit also has the unit's: `generation` to `barrier` are a barrier's, and
# come again for the cluster's. `is_dirty` has 1 if a thread's words were set, 2 if one acquired.
Slot = enum.IntEnum(
    "Slot",
    "start unit scratch left is_dirty generation arrivals site first barrier "
    "cluster_generation cluster_arrivals cluster_site cluster_first cluster_barrier",
    start=0,
)
CLUSTER = Slot.cluster_generation - Slot.generation
# A thread. `reach` says how widely its row of knowledge has been shared. After these words
# come its last spins, and what it knows of each lane, as u32.
Person = enum.IntEnum(
    "Person",
    "has_left has_row reach remote fence fence_scope seen proxy_fence generation "
    "pending first_pending end_pending copies products stores",
    start=0,
)
SPINS, LANES = len(Person), len(Person) + 4
PERSON_WORDS = LANES + 16
# What a block has made known to the others: all before one time, and one thread's before another.
Block = enum.IntEnum("Block", "start everyone thread time", start=0)
Fault = enum.IntEnum(
    "Fault",
    "race unset_shared unset_local split_barrier skipped_barrier not_in_mask absent_lanes "
    "absent_source endless_spin no_proxy_fence exhausted failed_check "
    "unset_heap use_after_free freed_twice not_heap unfinished_store",
)

OBJECTS = 64  # atomics and mbarriers share these by address, which can only hide a race
MAX_RANKS = 8
PAGE_BITS, PAGES = 20, 1 << 17
MAX_PENDING = 512

# A record of an access: the time, the thread, the kind and the site. Kinds up to OBJECTS are TMA's.
TIME, THREAD, KIND = 34, 18, 11
MAX_TIME = (1 << 29) - 1024
PLAIN = 0
ATOMIC, BLOCK_ATOMIC, PENDING, HEADER, UNSET, FREED = range(OBJECTS + 1, OBJECTS + 7)
# A granule has a record in each plane: the last plain write, two reads, and two atomic writes.
PLANES, ATOMIC_PLANE = 5, 3


def words(address: Any) -> Any:
    return array_at(address, 1 << 40, i64)


def slot_of(state: Any, slot: Any) -> Any:
    return words(state[State.slots] + 8 * len(Slot) * slot)


def person(state: Any, thread: Any) -> Any:
    return words(state[State.people] + 8 * PERSON_WORDS * thread)


def lanes_of(state: Any, thread: Any) -> Any:
    return array_at(state[State.people] + 8 * (PERSON_WORDS * thread + LANES), 32, u32)


def block_of(state: Any, unit: Any, rank: Any) -> Any:
    return words(state[State.blocks] + 8 * len(Block) * (unit * state[State.ranks] + rank))


def rank_of(state: Any, thread: Any) -> Any:
    return (thread >> 10) % state[State.ranks]


def leader_of(state: Any, thread: Any) -> Any:
    """The first slot of the thread's unit."""
    return (thread >> 10) - rank_of(state, thread)


def row_of(state: Any, thread: Any) -> Any:
    """What a thread has acquired: a time for each object, block of its unit, and thread."""
    row = (thread >> 10) * state[State.threads] + (thread & 1023)
    return array_at(state[State.knowledge] + 4 * state[State.width] * row, state[State.width], u32)


def column_of(state: Any, thread: Any) -> Any:
    return OBJECTS + MAX_RANKS + rank_of(state, thread) * state[State.threads] + (thread & 1023)


def object_at(address: Any) -> Any:
    return (address // 4 * 0x9E3779B1 >> 26) % OBJECTS


def vector_of(state: Any, thread: Any, number: Any) -> Any:
    """What has been released to an object, within this thread's unit."""
    row = leader_of(state, thread) // state[State.ranks] * OBJECTS + number
    return array_at(state[State.objects] + 4 * state[State.width] * row, state[State.width], u32)


def tick(state: Any) -> Any:
    state[State.now] += 1
    if state[State.now] > MAX_TIME:
        report(state, Fault.exhausted, 0, 0)
    return state[State.now]


def report(state: Any, fault: Any, thread: Any, site: Any, other: Any = 0, detail: Any = 0) -> None:
    if not state[State.fault]:
        state[State.fault], state[State.thread], state[State.site] = fault, thread, site
        state[State.other], state[State.detail] = other, detail
        state[State.unit] = state[State.other_unit] = slot_of(state, thread >> 10)[Slot.unit]
