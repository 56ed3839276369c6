"""The host's cores as a device. A launch has finished when it returns."""

from __future__ import annotations

import atexit
import ctypes
import math
import os
import platform
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx.cpu import abi
from pyptx.errors import KernelError, OutOfMemoryError
from pyptx.frontend import messages
from pyptx.ir.shared_memory import round_up
from pyptx.lang.signature import MAX_THREADS, Target
from pyptx.runtime import log
from pyptx.runtime.binary import Binary, load_span, store_span
from pyptx.runtime.devices.base import Output, raise_first
from pyptx.runtime.devices.host_queue import HostEvent, HostGraph, HostMemory, HostQueue

if TYPE_CHECKING:
    from pyptx.frontend.dependencies import Dependencies
    from pyptx.ir.nodes import Module
    from pyptx.runtime.geometry import Geometry

_ALIGN = 64
_WORTH_SHARING = 150e-6  # seconds of work, below which waking the other cores only costs time
_CHUNKS_PER_WORKER = 16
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


def _aligned(nbytes: int, align: int) -> tuple[int, object]:
    try:
        owner = np.empty(nbytes + align, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise OutOfMemoryError(
            f"the host cannot give {nbytes} bytes", "use smaller arrays"
        ) from None
    address = owner.__array_interface__["data"][0]
    return address + -address % align, owner


class CpuCompiler:
    target = Target("cpu", "cpu", shared_limit=227 << 10, stack_bytes=256 << 10)

    def __init__(self) -> None:
        from pyptx.cpu.loader import host_processor

        self.key = f"cpu {host_processor()}"

    def compile(self, module: Module, dependencies: Dependencies, with_texts: bool) -> Output:
        from pyptx.cpu.compiler import compile_kernel

        code = compile_kernel(module, with_texts)
        waits = [(store_span(span, dependencies), in_warp) for span, in_warp in code.wait_sites]
        details = {"waits": waits, "cluster": code.cluster}
        return Output(code.object, "run", details, {"llvm": code.llvm} if with_texts else {}, {})

    def before_linking(self) -> CpuCompiler:
        return self

    def link(self, binary: Binary) -> Binary:
        return binary


def worker_count() -> int:
    if (text := os.environ.get("PYPTX_CPU_THREADS", "")).isdecimal() and int(text):
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _workers() -> tuple[ThreadPoolExecutor, int]:
    return ThreadPoolExecutor(worker_count(), "pyptx"), worker_count()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)


class _PerThread(threading.local):
    size = -1
    address = 0
    owner: object = None

    @cached_property
    def log(self) -> log.Log:
        return log.Log(np.zeros(messages.WORDS, np.uint64), lambda: None)

    def scratch(self, size: int) -> int:
        if size > self.size:
            (self.address, self.owner), self.size = _aligned(size, abi.SCRATCH_ALIGN), size
        return self.address


_local = _PerThread()
_failures: deque[Exception] = deque()


class CpuProgram:
    max_threads = MAX_THREADS

    def __init__(self, binary: Binary, dependencies: Dependencies) -> None:
        from pyptx.cpu.loader import LoadedKernel

        self._binary = binary
        self._kernel = LoadedKernel(binary.code)
        self._waits = [(load_span(x, dependencies), kind) for x, kind in binary.details["waits"]]
        self._cluster = binary.details["cluster"]
        self._seconds_per_thread = math.inf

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
            self._run, geometry, parameters, _local.log if self._binary.has_log else None
        )

    def _run(self, geometry: Geometry, parameters: bytes, messages: log.Log | None) -> None:
        together, (pool, workers) = math.prod(self._cluster), _workers()
        blocks, threads = geometry.blocks // together, geometry.blocks * geometry.threads
        workers = min(workers, blocks) if threads * self._seconds_per_thread > _WORTH_SHARING else 1
        if geometry.cooperative:  # each block needs a thread of its own, to wait in
            pool, workers = ThreadPoolExecutor(blocks), blocks
        state = abi.Launch(0, blocks, max(1, blocks // (workers * _CHUNKS_PER_WORKER)))
        state.grid[:], state.block[:] = geometry.grid, geometry.block
        state.dynamic_shared_bytes = geometry.shared
        shared = round_up(self._binary.shared_bytes + geometry.shared, abi.FRAME_ALIGN)
        shared += (together - 1) * abi.CLUSTER_STRIDE

        def work() -> None:
            scratch = _local.scratch(shared + together * geometry.threads * self._kernel.frame_size)
            self._kernel.run(parameters, ctypes.addressof(state), scratch, scratch + shared)

        start, helpers = time.perf_counter(), list[Any]()
        try:
            with suppress(RuntimeError):  # the interpreter is shutting down
                helpers.extend(pool.submit(work) for _ in range(workers - 1))
            work()
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            _wait_without_interruption(started)
        for helper in started:
            helper.result()
        self._seconds_per_thread = (time.perf_counter() - start) * (1 + len(started)) / threads
        failure = messages.drain() if messages else None
        if not _failures and (failure or state.stuck_site):
            _failures.append(failure or self._deadlock(state))

    def _deadlock(self, state: abi.Launch) -> KernelError:
        rank, number = divmod(state.stuck_thread, MAX_THREADS)
        clusters = np.array(state.grid) // self._cluster
        corner = np.multiply(np.unravel_index(state.stuck_block, clusters, "F"), self._cluster)
        block = corner + np.unravel_index(rank, self._cluster, "F")
        thread = np.array(np.unravel_index(number, tuple(state.block), "F"))
        span, is_warp_op = self._waits[state.stuck_site - 1]
        message, hint = _DEADLOCKS[is_warp_op]
        return log.failure(message, hint, span, tuple(block.tolist()), tuple(thread.tolist()))


def _wait_without_interruption(futures: list[Any]) -> None:
    """The workers use the launch's arrays, so not even Ctrl-C may let go of those early."""
    try:
        if futures:
            wait(futures)
    except BaseException:
        _wait_without_interruption(futures)
        raise


class CpuBackend:
    kind = "cpu"
    index = 0
    is_started = True
    failures = _failures

    def __init__(self) -> None:
        self.default_queue = HostQueue()
        atexit.register(
            lambda: _failures and print(f"KernelError: {_failures[0]}", file=sys.stderr)
        )

    @property
    def name(self) -> str:
        return f"{platform.machine()} CPU, {worker_count()} threads"

    @cached_property
    def compiler(self) -> CpuCompiler:
        return CpuCompiler()

    def load(self, binary: Binary, dependencies: Dependencies) -> CpuProgram:
        return CpuProgram(binary, dependencies)

    def log_address(self) -> int:
        return int(_local.log.words.ctypes.data)

    def new_queue(self, priority: int, non_blocking: bool) -> HostQueue:
        return HostQueue(priority)

    def new_event(self) -> HostEvent:
        return HostEvent()

    def capture(self, queue: HostQueue) -> HostGraph:
        return HostGraph(queue)

    def allocate(self, nbytes: int, queue: HostQueue) -> HostMemory:
        address, owner = _aligned(nbytes, _ALIGN)
        (memory := HostMemory(address, nbytes, owner)).use_on(queue)
        return memory

    def copy(self, target: int, source: int, nbytes: int, queue: Any) -> None:
        queue.call_later(lambda: ctypes.memmove(target, source, nbytes))

    upload = copy

    def fill(self, target: int, pattern: bytes, count: int, queue: HostQueue) -> None:
        memory: Any = (ctypes.c_char * (count * len(pattern))).from_address(target)
        words = np.frombuffer(memory, f"u{len(pattern)}")
        queue.call_later(lambda: words.fill(int.from_bytes(pattern, sys.byteorder)))

    def synchronize(self, queue: Any = None) -> None:
        raise_first(_failures)
