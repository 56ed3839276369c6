"""`px.malloc` and `px.free` under the monitor.

An allocation starts with a header, whose record says whether it is in use. Freed memory waits in a
queue before the system gets it back, so that a late use finds it still marked as freed.
"""

from __future__ import annotations

from typing import Any

from pyptx.abi import events
from pyptx.abi.types import i64
from pyptx.lang.internal import call_c
from pyptx.runtime.devices.cpu.checker import accesses
from pyptx.runtime.devices.cpu.checker import state as s
from pyptx.runtime.devices.cpu.checker.state import Fault, State, words

_NEXT_FREED, _SIZE = range(2)  # the words of a header
_HEADER_BYTES = 16
_QUEUE_BYTES = 16 << 20


def _mark(state: Any, start: Any, size: Any, record: Any) -> None:
    """Make `record` all that is known of these bytes."""
    for place in range(start, start + size, 1 << state[State.shift]):
        if not (address := accesses.cell_of(state, place)):
            return
        cell = words(address)
        for number in range(1, s.PLANES):
            if cell[number * accesses.plane(state)]:  # an untouched page takes no memory
                cell[number * accesses.plane(state)] = 0
        cell[0] = record


def allocate(state: Any, me: Any, site: Any, size: Any) -> Any:
    if not (header := call_c(state[State.calloc], i64, i64(_HEADER_BYTES + size), i64(1))):
        return 0
    words(header)[_SIZE] = size
    _mark(state, header, 1, accesses.record(state, me, s.HEADER, site))
    _mark(state, header + _HEADER_BYTES, size, accesses.record(state, me, s.UNSET, site))
    return header + _HEADER_BYTES


def free(state: Any, me: Any, site: Any, address: Any) -> None:
    header = address - _HEADER_BYTES
    if state[State.fault] or not (cell := accesses.cell_of(state, header)):
        return
    kind = accesses.parts(status := words(cell)[0])[2]
    if kind != s.HEADER:
        s.report(state, Fault.freed_twice if kind == s.FREED else Fault.not_heap, me, site, status)
        state[State.other_unit] = accesses.unit_of(state, *accesses.parts(status)[:2])
        return
    size = words(header)[_SIZE]
    flags = size << events.SIZE_SHIFT | events.WRITES | events.MAY_BE_READ
    accesses.touch_range(state, address, flags, accesses.record(state, me, s.PLAIN, site))
    _mark(state, header, _HEADER_BYTES + size, accesses.record(state, me, s.FREED, site))
    _enqueue(state, header)


def _enqueue(state: Any, header: Any) -> None:
    if state[State.oldest_freed]:
        words(state[State.newest_freed])[_NEXT_FREED] = header
    else:
        state[State.oldest_freed] = header
    state[State.newest_freed] = header
    state[State.freed_bytes] += words(header)[_SIZE]
    while state[State.freed_bytes] > _QUEUE_BYTES and state[State.oldest_freed] != header:
        oldest = state[State.oldest_freed]
        state[State.oldest_freed] = words(oldest)[_NEXT_FREED]
        state[State.freed_bytes] -= words(oldest)[_SIZE]
        call_c(state[State.free], i64, oldest)
