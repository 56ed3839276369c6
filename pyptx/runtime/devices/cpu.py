"""The host's cores as a device. A launch has finished when it returns."""

from __future__ import annotations

import atexit
import ctypes
import platform
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx.lang.signature import Target
from pyptx.runtime.binary import Binary, store_span
from pyptx.runtime.devices import cpu_program
from pyptx.runtime.devices.base import Output, raise_first
from pyptx.runtime.devices.cpu_program import CpuProgram, aligned, per_thread, worker_count
from pyptx.runtime.devices.host_queue import HostEvent, HostGraph, HostMemory, HostQueue

if TYPE_CHECKING:
    from pyptx.frontend.dependencies import Dependencies
    from pyptx.ir.nodes import Module

_ALIGN = 64


class CpuCompiler:
    target = Target("cpu", "cpu", shared_limit=227 << 10, stack_bytes=256 << 10)

    def __init__(self) -> None:
        from pyptx.cpu.loader import host_processor

        self.key = f"cpu {host_processor()}"

    def compile(self, module: Module, dependencies: Dependencies, with_texts: bool) -> Output:
        from pyptx.cpu.compiler import compile_kernel

        code = compile_kernel(module, with_texts)
        waits = [(store_span(span, dependencies), in_warp) for span, in_warp in code.wait_sites]
        details: dict[str, Any] = {"waits": waits, "cluster": code.cluster}
        details["stack_bytes"] = code.stack_bytes
        if code.checked:
            details["granule"] = code.checked[0]
            details["sites"] = [store_span(span, dependencies) for span in code.checked[1]]
        return Output(code.object, "run", details, {"llvm": code.llvm} if with_texts else {}, {})

    def before_linking(self) -> CpuCompiler:
        return self

    def link(self, binary: Binary) -> Binary:
        return binary


class CpuBackend:
    kind = "cpu"
    index = 0
    is_started = maps_host_memory = True
    failures = cpu_program.failures

    def __init__(self) -> None:
        self.default_queue = HostQueue()
        atexit.register(
            lambda: self.failures and print(f"KernelError: {self.failures[0]}", file=sys.stderr)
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

    def copy(self, target: int, source: int, nbytes: int, queue: Any) -> None:
        queue.call_later(lambda: ctypes.memmove(target, source, nbytes))

    upload = copy

    def fill(self, target: int, pattern: bytes, count: int, queue: HostQueue) -> None:
        memory: Any = (ctypes.c_char * (count * len(pattern))).from_address(target)
        words = np.frombuffer(memory, f"u{len(pattern)}")
        queue.call_later(lambda: words.fill(int.from_bytes(pattern, sys.byteorder)))

    def synchronize(self, queue: Any = None) -> None:
        raise_first(self.failures)
