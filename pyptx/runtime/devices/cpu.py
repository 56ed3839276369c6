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
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx.cpu import abi
from pyptx.driver.resource import closed_error
from pyptx.errors import KernelError, OutOfMemoryError
from pyptx.frontend import messages
from pyptx.lang.signature import MAX_THREADS, Target
from pyptx.runtime import log
from pyptx.runtime.binary import Binary, load_span, store_span
from pyptx.runtime.devices.base import Output

if TYPE_CHECKING:
    from pyptx.frontend.dependencies import Dependencies
    from pyptx.ir.nodes import Module
    from pyptx.runtime.geometry import Geometry

_ALIGN = 64
_WORTH_SHARING = 150e-6  # seconds of work, below which waking the other cores only costs time
_CHUNKS_PER_WORKER = 16


def _aligned(nbytes: int, align: int) -> tuple[int, object]:
    try:
        owner = np.empty(nbytes + align, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise OutOfMemoryError(
            f"the host cannot give {nbytes} bytes", "use smaller arrays"
        ) from None
    address = owner.__array_interface__["data"][0]
    return address + -address % align, owner


class HostMemory:
    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner
        self.streams = ()
        self._is_closed = False

    def use_on(self, queue: object) -> None:
        if self._is_closed:
            raise closed_error("memory")

    def close(self) -> None:
        self._is_closed, self.owner = True, None


class CpuCompiler:
    target = Target("cpu", "cpu", shared_limit=227 << 10, stack_bytes=256 << 10)

    def __init__(self) -> None:
        from pyptx.cpu.loader import host_processor

        self.key = f"cpu {host_processor()}"

    def compile(self, module: Module, dependencies: Dependencies, with_texts: bool) -> Output:
        from pyptx.cpu.compiler import compile_kernel

        code = compile_kernel(module, with_texts)
        details = {"waits": [store_span(span, dependencies) for span in code.wait_sites]}
        return Output(code.object, "run", details, {"llvm": code.llvm} if with_texts else {}, {})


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
    failure: KernelError | None = None

    @cached_property
    def log(self) -> log.Log:
        return log.Log(np.zeros(messages.WORDS, np.uint64), lambda: None)

    def scratch(self, size: int) -> int:
        if size > self.size:
            (self.address, self.owner), self.size = _aligned(size, abi.SCRATCH_ALIGN), size
        return self.address


_local = _PerThread()


class CpuProgram:
    max_threads = MAX_THREADS

    def __init__(self, binary: Binary, dependencies: Dependencies) -> None:
        from pyptx.cpu.loader import LoadedKernel

        self._binary = binary
        self._kernel = LoadedKernel(binary.code)
        self._waits = [load_span(span, dependencies) for span in binary.details["waits"]]
        self._seconds_per_thread = math.inf

    def suggest_threads(self, shared: int) -> int:
        return 256

    def launch(self, geometry: Geometry, parameters: bytes, queue: Any) -> None:
        blocks, (pool, workers) = math.prod(geometry.grid), _workers()
        threads = blocks * geometry.threads
        workers = min(workers, blocks) if threads * self._seconds_per_thread > _WORTH_SHARING else 1
        state = abi.Launch(0, blocks, max(1, blocks // (workers * _CHUNKS_PER_WORKER)))
        state.grid[:], state.block[:], state.dynamic_shared_bytes = (
            geometry.grid,
            geometry.block,
            geometry.shared,
        )
        shared = (
            -(-(self._binary.shared_bytes + geometry.shared) // abi.FRAME_ALIGN) * abi.FRAME_ALIGN
        )

        def work() -> None:
            scratch = _local.scratch(shared + geometry.threads * self._kernel.frame_size)
            self._kernel.run(parameters, ctypes.addressof(state), scratch, scratch + shared)

        start, helpers = time.perf_counter(), []
        try:
            helpers = [pool.submit(work) for _ in range(workers - 1)]
        except RuntimeError:  # the interpreter is shutting down
            workers = 1
        try:
            work()
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            _wait_without_interruption(started)
        for helper in started:
            helper.result()
        self._seconds_per_thread = (time.perf_counter() - start) * (1 + len(started)) / threads
        failure = _local.log.drain() if self._binary.has_log else None
        _local.failure = (
            _local.failure or failure or (self._deadlock(state) if state.stuck_site else None)
        )

    def _deadlock(self, state: abi.Launch) -> KernelError:
        block, thread = (
            tuple(int(n) for n in np.unravel_index(number, tuple(extent), order="F"))
            for number, extent in (
                (state.stuck_block, state.grid),
                (state.stuck_thread, state.block),
            )
        )
        message = "deadlock: this warp operation waits for lanes that never reach it"
        hint = "pass `mask=` with just the lanes that make the call"
        return log.failure(message, hint, self._waits[state.stuck_site - 1], block, thread)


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
    default_queue = None
    is_started = True

    def __init__(self) -> None:
        atexit.register(
            lambda: _local.failure and print(f"KernelError: {_local.failure}", file=sys.stderr)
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

    def allocate(self, nbytes: int, queue: Any) -> HostMemory:
        address, owner = _aligned(nbytes, _ALIGN)
        return HostMemory(address, nbytes, owner)

    def copy(self, target: int, source: int, nbytes: int, queue: Any) -> None:
        ctypes.memmove(target, source, nbytes)

    upload = copy

    def fill(self, target: int, pattern: bytes, count: int, queue: Any) -> None:
        memory = (ctypes.c_char * (count * len(pattern))).from_address(target)
        np.frombuffer(memory, f"u{len(pattern)}")[:] = int.from_bytes(pattern, sys.byteorder)

    def synchronize(self, queue: Any = None) -> None:
        if failure := _local.failure:
            _local.failure = None
            raise failure
