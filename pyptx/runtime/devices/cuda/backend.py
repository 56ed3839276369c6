"""Memory, queues and the log of one GPU."""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx.abi import architectures, messages
from pyptx.abi.binary import Binary
from pyptx.abi.target import GPU_STACK_BYTES, Target
from pyptx.driver import api, stream
from pyptx.driver.allocations import is_pinned
from pyptx.driver.context import get_context
from pyptx.driver.graph import Graph
from pyptx.driver.memory import Memory
from pyptx.driver.module import Module
from pyptx.driver.resource import cleanup
from pyptx.errors import DriverError, KernelError
from pyptx.runtime.devices.cuda.linking import CudaPlatform
from pyptx.runtime.devices.cuda.program import CudaProgram
from pyptx.runtime.devices.protocols import Program, raise_first
from pyptx.runtime.support import log

if TYPE_CHECKING:
    from pyptx.capture.dependencies import Dependencies

_MAPPED_EVERYWHERE = 3


class CudaBackend:
    kind = "cuda"

    def __init__(self, index: int) -> None:
        self.index = index
        self.gpu = get_context(index)
        self.failures: deque[Exception] = deque()
        self.default_queue = self.gpu.default_stream
        self._log: log.Log | None = None
        self._log_lock = threading.RLock()

    @property
    def name(self) -> str:
        return self.gpu.name

    @property
    def is_started(self) -> bool:
        return api.is_usable() and "handle" in vars(self.gpu)

    @cached_property
    def target(self) -> Target:
        return self.platform.target

    @cached_property
    def platform(self) -> CudaPlatform:
        return CudaPlatform(architectures.architecture_for(self.gpu.capability), self.gpu)

    def load(self, binary: Binary, dependencies: Dependencies) -> Program:
        if "pipeline" in binary.details:
            from pyptx.runtime.devices.cuda.optix import OptixProgram

            return OptixProgram(self.gpu, binary)
        function = Module(self.gpu, binary.code).function(binary.entry)
        stack = function.attribute("local_size_bytes") + 2 * GPU_STACK_BYTES
        if binary.needs_stack and self.gpu.limit("stack_size") < stack:
            self.gpu.set_limit("stack_size", stack)
        starts_early = binary.details.get("starts_early", False)  # a bundle's kernels never do
        return CudaProgram(
            function, binary.details["hosted_shared"], binary.tensor_maps, starts_early
        )

    def new_queue(self, priority: int, non_blocking: bool) -> stream.Stream:
        return stream.Stream(self.gpu, priority, non_blocking)

    def new_event(self) -> stream.Event:
        return stream.Event(self.gpu, timing=True)

    def capture(self, queue: stream.Stream) -> Graph:
        return Graph(queue)

    def log_address(self) -> int:
        """The log is in host memory, where it costs nothing to poll."""
        with self._log_lock:
            if self._log is None:
                address = int(
                    self.gpu.call("cuMemHostAlloc", 8 * messages.WORDS, _MAPPED_EVERYWHERE)
                )
                words: Any = np.ctypeslib.as_array(
                    (ctypes.c_uint64 * messages.WORDS).from_address(address)
                )
                words[:] = 0
                self._log = log.Log(words, self.gpu.synchronize)
                atexit.register(self._flush_at_exit)
            return int(self._log.words.ctypes.data)

    def _flush_at_exit(self) -> None:
        try:
            with suppress(DriverError):
                self.synchronize()
        except KernelError as error:
            print(f"KernelError: {error}", file=sys.stderr)

    def allocate(self, nbytes: int, queue: stream.Stream) -> Memory:
        return self.gpu.pool.allocate(nbytes, queue)

    def copy(self, target: int, source: int, nbytes: int, queue: stream.Stream) -> None:
        self.gpu.call("cuMemcpyAsync", target, source, nbytes, queue.handle)

    def upload(self, target: int, source: int, nbytes: int, queue: stream.Stream) -> None:
        self.copy(target, source, nbytes, queue)
        if is_pinned(self.gpu, source):
            queue.synchronize()

    def fill(self, target: int, pattern: bytes, count: int, queue: stream.Stream) -> None:
        word = int.from_bytes(pattern, "little")
        self.gpu.call(f"cuMemsetD{8 * len(pattern)}Async", target, word, count, queue.handle)

    def synchronize(self, queue: stream.Stream | stream.Event | None = None) -> None:
        (queue or self.gpu).synchronize()
        stream.release_finished()
        if self._log and not cleanup.is_paused:  # reading the log waits for the whole GPU
            with self._log_lock:
                if failure := self._log.drain():
                    self.failures.append(failure)
        raise_first(self.failures)
