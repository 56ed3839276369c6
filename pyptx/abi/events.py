"""What a checked kernel tells its monitor, through two C functions.

    access(state, address, size and flags, thread, site)
    event(state, kind, thread, site, a, b, c)

A header just below each block's shared memory has the state, the functions, and the number of the
block's first thread. A site counts the kernel's source positions from 1.
"""

from __future__ import annotations

import enum

STATE, ACCESS, EVENT, FIRST_THREAD = range(-4, 0)  # words of the header

WRITES, READS, ATOMIC, BLOCK_SCOPE = 1, 2, 4, 8
UNCHANGED = 16  # it wrote what was there
MAY_BE_READ = 32  # so there are earlier reads to look at
OBSERVES = 64  # an atomic whose result is used
SIZE_SHIFT = 8

# Of `Event.warp`, above the lane that a shuffle reads.
HAS_SOURCE, ORDERS_MEMORY, HAS_MASK = 32, 64, 128

MAX_SITE = 2047
Event = enum.IntEnum(
    "Event",
    "start leave fail arrive resume warp spin fence atomic_release atomic_acquire uninitialised "
    "allocate free finish release acquire async_read async_write tma_write commit wait proxy_fence",
)
