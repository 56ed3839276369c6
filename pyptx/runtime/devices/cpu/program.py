"""Runs a compiled kernel on the host's cores."""

from __future__ import annotations

import ctypes
import hashlib
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx import compiler, stacks
from pyptx.abi import host, messages
from pyptx.abi.binary import Binary
from pyptx.abi.machine import Machine
from pyptx.abi.signature import MAX_THREADS
from pyptx.abi.target import CPU
from pyptx.capture.spans import load_span
from pyptx.errors import KernelError, OutOfMemoryError
from pyptx.ir.types import round_up
from pyptx.runtime.devices.cpu.signals import SECONDS_BETWEEN_RINGS, listener
from pyptx.runtime.devices.host_queue import HostGraph, HostQueue
from pyptx.runtime.support import locks, log, store
from pyptx.runtime.support.cores import worker_count

if TYPE_CHECKING:
    from pyptx.capture.dependencies import Dependencies
    from pyptx.runtime.devices.cpu.loader import LoadedKernel
    from pyptx.runtime.support.geometry import Geometry

_WORTH_SHARING = 150e-6  # seconds of work, below which waking the other cores only costs time
_CHUNKS_PER_WORKER = 16
_SMALL_STACK = 16 << 10  # bytes that a kernel may take from any thread
_MAX_COOPERATIVE_BLOCKS = 64
_DEADLOCKS = {
    True: (
        "deadlock: this warp operation waits for lanes that never reach it",
        "pass `mask=` with just the lanes that make the call",
    ),
    False: (
        "deadlock: this barrier never completes",
        "check how many arrivals and bytes it expects, and the phase",
    ),
}


def aligned(nbytes: int, align: int) -> tuple[int, object]:
    try:
        owner = np.empty(nbytes + align, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise OutOfMemoryError(
            f"the host cannot give {nbytes} bytes", "use smaller arrays"
        ) from None
    address = owner.__array_interface__["data"][0]
    return address + -address % align, owner


@cache
def _workers() -> tuple[ThreadPoolExecutor, int]:
    return ThreadPoolExecutor(worker_count(), "pyptx"), worker_count()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)


class _Scratch:
    size = -1
    address = 0
    owner: object = None

    def reserve(self, size: int) -> int:
        """There is room for a checked kernel's header below it, and a margin on either side."""
        if size > self.size:
            padded = host.SCRATCH_ALIGN + size + host.SCRATCH_MARGIN
            self.address, self.owner = aligned(padded, host.SCRATCH_ALIGN)
            self.size = size
        return self.address + host.SCRATCH_ALIGN


class _PerThread(threading.local):
    scratch: _Scratch | None = None  # None while in use: a signal's handler may launch too

    @cached_property
    def log(self) -> log.Log:
        return log.Log(np.zeros(messages.WORDS, np.uint64), lambda: None)


per_thread = _PerThread()
failures: deque[Exception] = deque()


class CpuProgram:
    max_threads = MAX_THREADS

    def __init__(self, binary: Binary, dependencies: Dependencies) -> None:
        from pyptx.runtime.devices.cpu.loader import LoadedKernel

        self._binary = binary
        self._kernel = stacks.call(partial(LoadedKernel, binary.code))
        self._is_deep = binary.needs_stack or binary.details["stack_bytes"] > _SMALL_STACK
        self._waits = [(load_span(x, dependencies), kind) for x, kind in binary.details["waits"]]
        self._cluster = binary.details["cluster"]
        self._sites = [load_span(span, dependencies) for span in binary.details.get("sites", ())]
        self._has_breakpoint = any(template[0] == "variables" for template, _ in binary.sites)
        self._seconds_per_thread = math.inf

    @cached_property
    def _by_thread(self) -> LoadedKernel:
        from pyptx.runtime.devices.cpu.loader import LoadedKernel, host_processor

        packed, machine = self._binary.details["by_thread"], Machine(processor=host_processor())
        name = f"by thread {hashlib.sha256(packed.encode()).hexdigest()} {machine}"
        with locks.compiling:
            code = store.memo(name, lambda: compiler.compile_by_thread(packed, machine))
        return stacks.call(partial(LoadedKernel, code))

    def _code_for(self, geometry: Geometry) -> tuple[LoadedKernel, int]:
        """With the number of frames that a block needs. A gang never spans two rows."""
        size, (width, *others) = self._binary.details["gang_size"], geometry.block
        rows = math.prod(others)
        if size == CPU.warp_size and rows > 1 and width % size:
            return self._by_thread, geometry.threads
        return self._kernel, rows * -(-width // size)

    def suggest_threads(self, shared: int) -> int:
        return 256

    def resident_blocks(self, threads: int, shared: int) -> int:
        return _MAX_COOPERATIVE_BLOCKS

    def launch(self, geometry: Geometry, parameters: bytes, queue: HostQueue) -> None:
        queue.call_later(self._work(geometry, parameters))

    def update(self, graph: HostGraph, node: int, geometry: Geometry, parameters: bytes) -> None:
        graph.steps[node] = self._work(geometry, parameters)

    def _work(self, geometry: Geometry, parameters: bytes) -> Callable[[], None]:
        return partial(
            self._run, geometry, parameters, per_thread.log if self._binary.has_log else None
        )

    def _run(self, geometry: Geometry, parameters: bytes, output: log.Log | None) -> None:
        together, monitor, debugger = math.prod(self._cluster), None, None
        units, shared = geometry.blocks // together, self._binary.shared_bytes + geometry.shared
        kernel, frame_count = self._code_for(geometry)
        is_long = geometry.blocks * geometry.threads * self._seconds_per_thread > _WORTH_SHARING
        is_watched = self._has_breakpoint or "granule" in self._binary.details
        workers = min(_workers()[1], units) if is_long and not is_watched else 1
        if geometry.cooperative:  # each block needs a thread of its own, to wait in
            workers = units
        if granule := self._binary.details.get("granule"):
            from pyptx.runtime.devices.cpu.checker.monitor import Monitor

            monitor = Monitor(granule, units, workers, together, geometry.threads, shared)
        if self._has_breakpoint and output:
            from pyptx.runtime.devices.cpu.debugger import Debugger

            output.words[messages.DEBUGGER] = (debugger := Debugger()).address
        state = host.Launch(0, units, max(1, units // (workers * _CHUNKS_PER_WORKER)))
        state.grid[:], state.block[:] = geometry.grid, geometry.block
        state.dynamic_shared_bytes = geometry.shared
        frames = round_up(shared, host.FRAME_ALIGN) + host.SCRATCH_MARGIN
        frames += (together - 1) * host.CLUSTER_STRIDE

        def work(alarm: host.Alarm) -> None:
            memory, per_thread.scratch = per_thread.scratch or _Scratch(), None
            scratch = memory.reserve(frames + together * frame_count * kernel.frame_size)
            if monitor:
                monitor.attach(scratch)
            pointers = ctypes.addressof(state), ctypes.addressof(alarm), scratch, scratch + frames
            kernel.run(parameters, *pointers)
            per_thread.scratch = memory

        try:
            seconds = _spread(work, workers, geometry.cooperative, self._is_deep)
        finally:
            if monitor:
                monitor.close()
            failure = output.drain() if output else None
        self._seconds_per_thread = seconds / (geometry.blocks * geometry.threads)
        if monitor:
            failure = monitor.failure(self._sites, partial(self._locate, geometry)) or failure
        if not failures and (failure or state.stuck_site):
            failures.append(failure or self._deadlock(geometry, state))
        if debugger and debugger.error:
            raise debugger.error

    def _locate(self, geometry: Geometry, unit: int, thread: int) -> tuple[Any, Any]:
        """The indices of a block and a thread, which counts 1024 for each rank in the cluster."""
        rank, number = divmod(thread, MAX_THREADS)
        units = np.array(geometry.grid) // self._cluster
        corner = np.multiply(np.unravel_index(unit, units, "F"), self._cluster)
        block = corner + np.unravel_index(rank, self._cluster, "F")
        return tuple(block.tolist()), tuple(map(int, np.unravel_index(number, geometry.block, "F")))

    def _deadlock(self, geometry: Geometry, state: host.Launch) -> KernelError:
        span, is_warp_op = self._waits[state.stuck_site - 1]
        place = self._locate(geometry, state.stuck_block, state.stuck_thread)
        return log.failure(*_DEADLOCKS[is_warp_op], span, *place)


def _spread(
    work: Callable[[host.Alarm], None], workers: int, all_at_once: bool, is_deep: bool
) -> float:
    """Run `work` here and in other threads. Returns the seconds that all spent."""
    pool = ThreadPoolExecutor(workers) if all_at_once else _workers()[0]
    start, helpers, alarm = time.perf_counter(), list[Future[None]](), host.Alarm()
    try:
        if workers > 1:
            with stacks.large(), suppress(RuntimeError):  # the interpreter is shutting down
                helpers.extend(pool.submit(work, alarm) for _ in range(workers - 1))
        if stacks.is_main_thread():
            with listener() as own_alarm:
                work(own_alarm)
        elif is_deep:
            stacks.call(partial(work, alarm))
        else:
            work(alarm)
        started = [helper for helper in helpers if not helper.cancel()]
        while started and wait(started, SECONDS_BETWEEN_RINGS).not_done:
            pass  # on Windows, Ctrl-C does not end a wait, and is handled only between two
        for helper in started:
            helper.result()
    except BaseException:
        alarm.rings = True
        _wait_without_interruption([helper for helper in helpers if not helper.cancel()])
        raise
    return (time.perf_counter() - start) * (1 + len(started))


def _wait_without_interruption(futures: list[Future[None]]) -> None:
    """The workers use the launch's arrays, so not even Ctrl-C may let go of those early."""
    try:
        if futures:
            wait(futures)
    except BaseException:
        _wait_without_interruption(futures)
        raise
