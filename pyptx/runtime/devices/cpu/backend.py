"""Memory and queues for the CPU. A launch has finished when it returns."""

from __future__ import annotations

import atexit
import ctypes
import sys
from functools import cached_property
from platform import machine
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx.abi.binary import Binary
from pyptx.abi.machine import Machine
from pyptx.abi.target import CPU
from pyptx.runtime.devices.cpu import program
from pyptx.runtime.devices.cpu.program import CpuProgram, aligned, per_thread
from pyptx.runtime.devices.host_queue import HostEvent, HostGraph, HostMemory, HostQueue
from pyptx.runtime.devices.platform import Platform
from pyptx.runtime.devices.protocols import raise_first
from pyptx.runtime.support.cores import worker_count

if TYPE_CHECKING:
    from pyptx.capture.dependencies import Dependencies

_ALIGN = 64


class CpuBackend:
    kind = "cpu"
    index = 0
    gpu = None
    target = CPU
    is_started = True
    failures = program.failures

    def __init__(self) -> None:
        self.default_queue = HostQueue()
        atexit.register(
            lambda: self.failures and print(f"KernelError: {self.failures[0]}", file=sys.stderr)
        )

    @property
    def name(self) -> str:
        return f"{machine()} CPU, {worker_count()} threads"

    @cached_property
    def platform(self) -> Platform:
        from pyptx.runtime.devices.cpu.loader import host_processor

        return Platform(CPU, Machine(processor=host_processor()))

    def load(self, binary: Binary, dependencies: Dependencies) -> CpuProgram:
        return CpuProgram(binary, dependencies)

    def log_address(self) -> int:
        return int(per_thread.log.words.ctypes.data)

    def new_queue(self, priority: int, non_blocking: bool) -> HostQueue:
        return HostQueue(priority)

    def new_event(self) -> HostEvent:
        return HostEvent()

    def capture(self, queue: HostQueue) -> HostGraph:
        return HostGraph(queue)

    def allocate(self, nbytes: int, queue: HostQueue) -> HostMemory:
        address, owner = aligned(nbytes, _ALIGN)
        (memory := HostMemory(address, nbytes, owner)).use_on(queue)
        return memory

    def copy(self, target: int, source: int, nbytes: int, queue: HostQueue) -> None:
        queue.call_later(lambda: ctypes.memmove(target, source, nbytes))

    upload = copy

    def fill(self, target: int, pattern: bytes, count: int, queue: HostQueue) -> None:
        memory: Any = (ctypes.c_char * (count * len(pattern))).from_address(target)
        words = np.frombuffer(memory, f"u{len(pattern)}")
        queue.call_later(lambda: words.fill(int.from_bytes(pattern, sys.byteorder)))

    def synchronize(self, queue: object = None) -> None:
        raise_first(self.failures)
