"""The monitor's view of asynchronous copies and products.

The CPU does their work at once, but their accesses stay pending, and so race with everything, until
the thread waits for them. What TMA writes is over only for those who have passed its mbarrier.
"""

from __future__ import annotations

from typing import Any

from pyptx.abi import events
from pyptx.abi.events import Event
from pyptx.abi.types import i64
from pyptx.lang.compile_time import func
from pyptx.lang.cuda.exchange import STORES
from pyptx.lang.internal import call_c
from pyptx.runtime.devices.cpu.checker import accesses
from pyptx.runtime.devices.cpu.checker import state as s
from pyptx.runtime.devices.cpu.checker.state import Fault, Person, State, person, words

_ADDRESS, _BYTES, _RECORD, _QUEUE, _GROUP, _WORDS = range(6)


def _entry(mine: Any, number: Any) -> Any:
    return words(mine[Person.pending] + 8 * _WORDS * (number % s.MAX_PENDING))


@func(inline=False)
def _complete(state: Any, entry: Any, me: Any) -> None:
    done, step = (
        accesses.record(state, me, s.PLAIN, entry[_RECORD] & events.MAX_SITE),
        accesses.plane(state),
    )
    for place in range(entry[_ADDRESS], entry[_ADDRESS] + entry[_BYTES], 1 << state[State.shift]):
        cell = words(accesses.cell_of(state, place))
        for at in (0, step, 2 * step):
            if cell[at] == entry[_RECORD]:
                cell[at] = done
    entry[_BYTES] = 0


def _begin(state: Any, me: Any, site: Any, address: Any, size: Any, queue: Any, flags: Any) -> None:
    mine = person(state, me)
    if not mine[Person.pending]:
        if not (page := call_c(state[State.calloc], i64, i64(_WORDS * s.MAX_PENDING + 1), i64(8))):
            s.report(state, Fault.exhausted, me, site)
            return
        words(page)[0], state[State.last_page] = state[State.last_page], page
        mine[Person.pending] = page + 8
    entry = _entry(mine, mine[Person.end_pending])
    if mine[Person.end_pending] - mine[Person.first_pending] == s.MAX_PENDING:
        _complete(state, entry, me)
        mine[Person.first_pending] += 1
    mine[Person.end_pending] += 1
    new = accesses.record(state, me, s.PENDING, site)
    entry[_ADDRESS], entry[_BYTES], entry[_RECORD] = address, size, new
    entry[_QUEUE], entry[_GROUP] = queue, mine[Person.copies + queue]
    accesses.touch_range(state, address, size << events.SIZE_SHIFT | flags, new)


def _require_fence(state: Any, me: Any, site: Any, address: Any, size: Any) -> None:
    for place in range(address, address + size, 1 << state[State.shift]):
        cell = words(accesses.cell_of(state, place))
        write = cell[0]
        if state[State.has_atomics]:
            write = max(write, cell[s.ATOMIC_PLANE * accesses.plane(state)])
        time, thread, kind = accesses.parts(write)
        if not 0 < kind <= s.OBJECTS and time >= person(state, thread)[Person.proxy_fence]:
            s.report(state, Fault.no_proxy_fence, me, site, write)


def _wait(state: Any, me: Any, queue: Any, allowed: Any) -> None:
    mine = person(state, me)
    for number in range(mine[Person.first_pending], mine[Person.end_pending]):
        entry = _entry(mine, number)
        if entry[_QUEUE] == queue and entry[_GROUP] < mine[Person.copies + queue] - allowed:
            _complete(state, entry, me)
        if number == mine[Person.first_pending] and not entry[_BYTES]:
            mine[Person.first_pending] += 1


def finish(state: Any, me: Any) -> None:
    """Only the thread that started a TMA store can wait for it, and this one is ending."""
    mine = person(state, me)
    for number in range(mine[Person.first_pending], mine[Person.end_pending]):
        entry = _entry(mine, number)
        if entry[_QUEUE] == STORES and entry[_BYTES]:
            s.report(state, Fault.unfinished_store, me, entry[_RECORD] & events.MAX_SITE)


def handle(state: Any, kind: Any, me: Any, site: Any, a: Any, b: Any, c: Any) -> None:
    """A queue is 0 for cp.async, 1 for wgmma and 2 for TMA's stores."""
    mine, writes = person(state, me), events.WRITES | events.MAY_BE_READ
    if kind in (Event.async_read, Event.async_write):
        _begin(state, me, site, a, b, c, events.READS if kind == Event.async_read else writes)
        if kind == Event.async_read and not state[State.fault]:
            _require_fence(state, me, site, a, b)
    elif kind == Event.tma_write:
        number = s.object_at(c)
        accesses.touch_range(
            state, a, b << events.SIZE_SHIFT | writes, accesses.record(state, me, number + 1, site)
        )
        s.vector_of(state, me, number)[number] = s.tick(state)
    elif kind == Event.commit:
        mine[Person.copies + a] += 1
        s.tick(state)  # so that each group's records differ
    elif kind == Event.wait:
        _wait(state, me, a, b)
    else:
        mine[Person.proxy_fence] = s.tick(state)
