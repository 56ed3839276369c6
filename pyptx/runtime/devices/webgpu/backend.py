"""A WebGPU adapter as a device. It has one queue, which all streams share."""

from __future__ import annotations

import atexit
import re
import sys
from collections import deque
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from pyptx.abi import machine, messages
from pyptx.abi.binary import Binary
from pyptx.abi.target import Target, webgpu
from pyptx.errors import KernelError
from pyptx.runtime.devices.host_queue import HostGraph, HostMemory
from pyptx.runtime.devices.platform import Platform
from pyptx.runtime.devices.protocols import raise_first
from pyptx.runtime.devices.webgpu.adapter import Adapter
from pyptx.runtime.devices.webgpu.program import WebProgram
from pyptx.runtime.devices.webgpu.queue import WebEvent, WebQueue
from pyptx.runtime.support.log import Log

if TYPE_CHECKING:
    from pyptx.capture.dependencies import Dependencies

_NVIDIA = 0x10DE
_MAX_NESTING = 40  # each may take three of the 127 levels of braces that WGSL allows
_FIRST_MESA_WITH_LONG_LOOPS = 26  # that is known to have them


class WebBackend:
    kind = "webgpu"
    index = 0
    gpu = None

    def __init__(self) -> None:
        self.adapter = Adapter()
        self.default_queue = WebQueue(self.adapter)
        self.failures: deque[Exception] = deque()
        self._unread: dict[WebProgram, None] = {}  # that have run since the last synchronisation
        atexit.register(self._report_at_exit)

    @property
    def is_started(self) -> bool:
        return not self.adapter.is_inherited

    @property
    def name(self) -> str:
        return f"{self.adapter.info['device']}, through {self.adapter.info['backend_type']}"

    @cached_property
    def target(self) -> Target:
        return webgpu(self.adapter.limits["max-compute-workgroup-storage-size"])

    @cached_property
    def platform(self) -> Platform:
        features, limits, info = set(self.adapter.features), self.adapter.limits, self.adapter.info
        mesa = re.match(r"Mesa (\d+)", info["description"])
        is_new = mesa and int(mesa[1]) >= _FIRST_MESA_WITH_LONG_LOOPS
        found = machine.Adapter(
            f64=features >= {"shader-f64", "shader-int64"},
            wide_atomics=features >= {"shader-int64", "shader-int64-atomic-all-ops"},
            storage_buffers=limits["max-storage-buffers-per-shader-stage"],
            cuts_loops="llvmpipe" in info["device"] and not is_new,
        )
        if info["vendor_id"] != _NVIDIA:
            found = found._replace(max_nesting=_MAX_NESTING)
        return Platform(self.target, machine.Machine(adapter=found))

    def load(self, binary: Binary, dependencies: Dependencies) -> WebProgram:
        return WebProgram(self.adapter, self.note_launch, binary, dependencies)

    @cached_property
    def _log(self) -> HostMemory:
        return self.adapter.allocate(8 * messages.WORDS)

    def log_address(self) -> int:
        with self.adapter.calling():
            return self._log.address

    def new_queue(self, priority: int, non_blocking: bool) -> WebQueue:
        return WebQueue(self.adapter, priority)

    def new_event(self) -> WebEvent:
        return WebEvent()

    def capture(self, queue: WebQueue) -> HostGraph:
        return HostGraph(queue)

    def allocate(self, nbytes: int, queue: WebQueue) -> HostMemory:
        (memory := self.adapter.allocate(nbytes)).use_on(queue)
        return memory

    def copy(self, target: int, source: int, nbytes: int, queue: WebQueue) -> None:
        if nbytes:
            queue.submit(partial(self.adapter.copy, target, source, nbytes))

    upload = copy

    def fill(self, target: int, pattern: bytes, count: int, queue: WebQueue) -> None:
        queue.submit(partial(self.adapter.fill, target, pattern, count))

    def note_launch(self, program: WebProgram) -> None:
        if program.status or program.has_log:
            self._unread[program] = None

    def synchronize(self, queue: object = None) -> None:
        with self.adapter.calling():
            self.adapter.wait()
            programs, self._unread = self._unread, {}
            faults = list(map(self._fault_of, programs))
            faults.append(self._drain_log() if any(x.has_log for x in programs) else None)
        self.failures.extend(filter(None, faults))
        raise_first(self.failures)

    def _fault_of(self, program: WebProgram) -> KernelError | None:
        if not program.status:
            return None
        if not (code := int.from_bytes(self.adapter.read(program.status.address, 4), "little")):
            return None
        self.adapter.fill(program.status.address, b"\0", 4)
        if code == 1:
            problem = "WebGPU has no long loops on this driver: it ended them at 65,535 iterations"
            hint = f"use Mesa {_FIRST_MESA_WITH_LONG_LOOPS} or later, or give each thread less work"
            return KernelError(problem, hint, program.span)
        problem = "WebGPU has no way to let threads wait at different barriers or warp operations"
        hint = "move it out of the branch, or pass `mask=`; check=True on the CPU shows both places"
        return KernelError(problem, hint, program.fault_sites[code - 2])

    def _drain_log(self) -> KernelError | None:
        start = self._log.address
        head = np.frombuffer(self.adapter.read(start, 16), np.uint64)
        if not head.any():
            return None
        count = messages.RECORDS + min(int(head[messages.CURSOR]), messages.CAPACITY)
        words = np.frombuffer(self.adapter.read(start, 8 * count), np.uint64).copy()
        self.adapter.fill(start, b"\0", 8 * count)
        return Log(words, lambda: None).drain()

    def _report_at_exit(self) -> None:
        try:
            if self._unread and self.is_started:
                self.synchronize()
        except KernelError as error:
            print(f"KernelError: {error}", file=sys.stderr)
