"""Compiles the monitor, gives a launch its tables, and makes an error of what it found."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from pyptx import stacks
from pyptx.abi import events, host
from pyptx.abi.machine import Machine
from pyptx.abi.signature import MAX_THREADS
from pyptx.compiler import Form
from pyptx.errors import KernelError, OutOfMemoryError, Span
from pyptx.runtime.devices.cpu.checker import accesses, ordering
from pyptx.runtime.devices.cpu.checker import state as s
from pyptx.runtime.devices.cpu.checker.state import Fault, State
from pyptx.runtime.devices.cpu.loader import LoadedFunction, host_processor
from pyptx.runtime.devices.cpu.own_code import compile_own
from pyptx.runtime.support import locks, log

Locate = Callable[[int, int], tuple[Any, Any]]  # a unit and a thread of it, as a block and a thread
_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", _LIBRARY))
_HUGE_PAGE, _ARENA_BYTES = 2 << 20, 256 << 20

_BARRIER_HINT = "put a barrier between them, use atomics, or give each thread its own element"
_ORDER_HINT = (
    f"{_BARRIER_HINT}. If an atomic is meant to guard this, as a lock or a flag does, "
    'give its write order="release" and its read order="acquire"'
)
_MASK_HINT = "pass exactly the lanes that make the call, from px.warp.ballot"
_FAULTS = {
    Fault.unset_shared: (
        "this reads shared memory that has not been written",
        "write it first, and synchronise if another thread does that",
    ),
    Fault.unset_local: (
        "this reads a px.local array where it has not been written",
        "fill it first",
    ),
    Fault.split_barrier: (
        "threads wait at different barriers: {other} is at {there}",
        "move the barrier out of the branch, so that all threads reach the same one",
    ),
    Fault.skipped_barrier: (
        "only {detail} threads reach this barrier: {other} passed it by",
        "move it out of the branch or the loop; a thread that is done can `return`",
    ),
    Fault.not_in_mask: ("the mask {detail:#010x} leaves out the lane that calls", _MASK_HINT),
    Fault.absent_lanes: ("the mask {detail:#010x} names {other}, which does not call", _MASK_HINT),
    Fault.absent_source: (
        "this shuffle reads lane {detail}, which takes no part in it",
        "widen the mask, or read a lane that is in it",
    ),
    Fault.endless_spin: (
        "deadlock: this thread spins, and no thread changes what it reads",
        "wait with px.atomic.load, and only for a block that has started: not all run at once",
    ),
    Fault.no_proxy_fence: (
        "this reads asynchronously what {other} wrote at {there}, with no fence between",
        "have the writer call px.cuda.fence_async() before the barrier",
    ),
    Fault.unset_heap: (
        "this reads px.malloc memory that has not been written",
        "fill it first",
    ),
    Fault.use_after_free: (
        "this uses memory that {other} freed at {there}",
        "call px.free after the last use",
    ),
    Fault.freed_twice: ("this frees memory that {other} freed at {there}", "free it only once"),
    Fault.not_heap: ("this frees memory that px.malloc did not give", "pass what it returned"),
    Fault.unfinished_store: (
        "this thread ends before its TMA store has read the tile",
        "call px.cuda.tma_store_wait() before the end",
    ),
    Fault.exhausted: ("the checker has run out of memory or of ticks", "check a smaller launch"),
}


@cache
def _function(function: Any) -> LoadedFunction:
    code = compile_own(function, Form.C_FUNCTION, Machine(processor=host_processor()))
    with locks.compiling:
        return stacks.call(lambda: LoadedFunction(code))


def _new_arena() -> Any:
    """Zeros in huge pages, or none. In small ones, page faults are a third of a simple check."""
    if sys.platform == "linux":
        with suppress(OSError):
            memory = mmap.mmap(-1, _ARENA_BYTES, mmap.MAP_PRIVATE)
            memory.madvise(mmap.MADV_HUGEPAGE)
            whole = np.frombuffer(memory, np.uint8)
            return whole[-whole.ctypes.data % _HUGE_PAGE :]
    return np.zeros(0, np.uint8)


class Monitor:
    """For one launch, of `units` that each have `ranks` blocks, `together` of them at a time."""

    def __init__(
        self, granule: int, units: int, together: int, ranks: int, threads: int, shared_bytes: int
    ) -> None:
        self._functions = [_function(f).address for f in (accesses.access, ordering.event)]
        self._ranks, slots = ranks, together * ranks
        width = -(-(s.OBJECTS + s.MAX_RANKS + ranks * threads) // 8) * 8
        sizes = {
            State.slots: len(s.Slot) * slots,
            State.people: s.PERSON_WORDS * MAX_THREADS * slots,
            State.knowledge: width // 2 * threads * slots,
            State.objects: width // 2 * s.OBJECTS * together,
            State.remote: s.OBJECTS,
            State.blocks: len(s.Block) * units * ranks,
            State.pages: 2 * s.PAGES,
        }
        try:
            self._tables = {name: np.zeros(size, np.int64) for name, size in sizes.items()}
        except MemoryError:
            raise OutOfMemoryError(
                "this launch is too large to check", "use fewer blocks"
            ) from None
        self._tables[State.arena] = arena = _new_arena()
        settings = {name: table.ctypes.data for name, table in self._tables.items()} | {
            State.arena_end: arena.ctypes.data + arena.size,
            State.is_threaded: together > 1,
            State.shift: granule.bit_length() - 1,
            State.ranks: ranks,
            State.threads: threads,
            State.width: width,
            State.shared_bytes: shared_bytes,
            State.calloc: ctypes.cast(_LIBRARY.calloc, ctypes.c_void_p).value,
            State.free: ctypes.cast(_LIBRARY.free, ctypes.c_void_p).value,
        }
        self._state = np.array([settings.get(name, 0) for name in State], np.int64)

    def attach(self, scratch: int) -> None:
        for rank in range(self._ranks):
            start = scratch + rank * host.CLUSTER_STRIDE + 8 * events.STATE
            (ctypes.c_int64 * 3).from_address(start)[:] = [
                self._state.ctypes.data,
                *self._functions,
            ]

    def close(self) -> None:
        self._tables.pop(State.arena, None)
        for chain in (State.last_page, State.oldest_freed):  # each link's first word is the next
            link, self._state[chain] = int(self._state[chain]), 0
            while link:
                following = ctypes.c_int64.from_address(link).value
                _free(link)
                link = following

    def failure(self, sites: Sequence[Span | None], locate: Locate) -> KernelError | None:
        found = dict(zip(State, self._state.tolist(), strict=True))
        if found[State.fault] in (0, Fault.failed_check):
            return None

        def place(unit: int, thread: int) -> tuple[Any, Any]:
            return locate(unit, thread % (self._ranks * MAX_THREADS))

        def span_at(site: int) -> Span | None:
            return sites[site - 1] if 0 < site < events.MAX_SITE else None

        _, thread, kind = accesses.parts(found[State.other])
        other, earlier = (
            place(found[State.other_unit], thread),
            span_at(found[State.other] & events.MAX_SITE),
        )
        words = {
            "other": "block {}, thread {}".format(*other),
            "there": f"{earlier.file}:{earlier.line} `{earlier.text.strip()}`" if earlier else "?",
            "detail": found[State.detail],
        }
        if found[State.fault] == Fault.race:
            message, hint = self._race(found, kind)
        else:
            message, hint = _FAULTS[Fault(found[State.fault])]
        mine = place(found[State.unit], found[State.thread])
        label = "the line below ran in " if "{other}" in message else ""
        return log.failure(message.format(**words), hint, span_at(found[State.site]), *mine, label)

    def _race(self, found: dict[State, int], kind: int) -> tuple[str, str]:
        mine, theirs = ("reads", "writes")[found[State.detail] & 1], found[State.detail] >> 1
        if kind == s.PENDING or 0 < kind <= s.OBJECTS:
            what = (
                f"an asynchronous {('read', 'write')[theirs]}, which {{other}} started at {{there}}"
            )
            return f"this {mine} memory before the wait for {what}", "wait for it, and synchronise"
        starts = self._tables[State.slots].reshape(-1, len(s.Slot))[:, s.Slot.scratch]
        size = (self._ranks - 1) * host.CLUSTER_STRIDE + found[State.shared_bytes]
        space = "shared" if any(0 <= found[State.address] - x < size for x in starts) else "global"
        problem = f"data race in {space} memory: this {mine} what {{other}} "
        hint = _ORDER_HINT if found[State.has_atomics] else _BARRIER_HINT
        return problem + ("read", "wrote")[theirs] + " at {there}", hint
