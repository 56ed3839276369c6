"""An NVIDIA GPU as a device."""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx.driver import stream
from pyptx.driver.allocations import is_pinned
from pyptx.driver.context import get_context
from pyptx.driver.graph import Graph
from pyptx.driver.memory import Memory
from pyptx.driver.module import Function, Module
from pyptx.driver.resource import cleanup
from pyptx.driver.tensor_map import encode
from pyptx.errors import DriverError, KernelError, LaunchError
from pyptx.frontend import messages
from pyptx.lang.signature import TensorMap
from pyptx.nvptx import architectures
from pyptx.runtime import log, tensor_maps
from pyptx.runtime.binary import Binary
from pyptx.runtime.devices.base import raise_first
from pyptx.runtime.devices.cuda_compiler import STACK_BYTES, CudaCompiler

if TYPE_CHECKING:
    from pyptx.frontend.dependencies import Dependencies
    from pyptx.runtime.geometry import Geometry

_MAPPED_EVERYWHERE = 3


class CudaProgram:
    def __init__(
        self, function: Function, hosted_shared: int = 0, maps: Sequence[Any] = ()
    ) -> None:
        self.function = function
        self.hosted_shared = hosted_shared
        self.max_threads = function.attribute("max_threads_per_block")
        self._gpu = function.module.context
        self._allowed_shared = function.attribute("max_dynamic_shared_size_bytes")
        self._suggestions: dict[int, int] = {}
        # Where a tensor map lies among the parameters depends on the architecture.
        places = function.parameters()[-len(maps) :] if maps else []
        self.tensor_maps = [(at, TensorMap(*x)) for (at, _), x in zip(places, maps, strict=True)]

    def _with_maps(self, parameters: bytes) -> bytes:
        for offset, spec in self.tensor_maps:
            described = tensor_maps.describe(spec, parameters)
            parameters = parameters.ljust(offset, b"\0") + encode(self._gpu, *described)
        return parameters

    def allow_shared(self, shared: int) -> int:
        total = shared + self.hosted_shared
        if total > self._allowed_shared:
            self.function.set_attribute("max_dynamic_shared_size_bytes", total)
            self._allowed_shared = total
        return total

    def _blocks_each(self, threads: int, shared: int) -> int:
        static = self.function.attribute("shared_size_bytes") + self.hosted_shared
        if static + shared > self._gpu.attribute("max_shared_memory_per_block_optin"):
            return 0
        return self.function.blocks_per_multiprocessor(threads, self.allow_shared(shared))

    def resident_blocks(self, threads: int, shared: int) -> int:
        return self._blocks_each(threads, shared) * self._gpu.attribute("multiprocessor_count")

    def occupancy(self, threads: int, shared: int) -> float:
        resident = self._blocks_each(threads, shared) * -(-threads // 32) * 32
        return resident / self._gpu.attribute("max_threads_per_multiprocessor")

    def suggest_threads(self, shared: int) -> int:
        """The block size that keeps the most threads resident; of equals, the nearest to 256."""
        if shared not in self._suggestions:
            sizes = [n for n in (256, 128, 512, 64, 1024, 32) if n <= self.max_threads]
            best = max(
                sizes, key=lambda n: n * self._blocks_each(n, shared), default=self.max_threads
            )
            self._suggestions[shared] = best
        return self._suggestions[shared]

    def launch(self, geometry: Geometry, parameters: bytes, queue: stream.Stream) -> None:
        grid, block, shared, cluster, cooperative, *_ = geometry
        if cluster != (1, 1, 1) and self._gpu.capability < 90:
            raise LaunchError(
                "clusters need compute capability 9.0 or later", "launch without `cluster=`"
            )
        self.function.launch(
            grid,
            block,
            self._with_maps(parameters),
            queue,
            self.allow_shared(shared),
            cluster,
            cooperative,
        )

    def update(self, graph: Graph, node: Any, geometry: Geometry, parameters: bytes) -> None:
        graph.update(
            node,
            self.function,
            geometry.grid,
            geometry.block,
            self._with_maps(parameters),
            self.allow_shared(geometry.shared),
        )


class CudaBackend:
    kind = "cuda"
    maps_host_memory = True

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
        return "handle" in vars(self.gpu)

    @cached_property
    def compiler(self) -> CudaCompiler:
        return CudaCompiler(architectures.architecture_for(self.gpu.capability), self.gpu)

    def load(self, binary: Binary, dependencies: Dependencies) -> CudaProgram:
        function = Module(self.gpu, binary.code).function(binary.entry)
        stack = function.attribute("local_size_bytes") + 2 * STACK_BYTES
        if binary.needs_stack and self.gpu.limit("stack_size") < stack:
            self.gpu.set_limit("stack_size", stack)
        return CudaProgram(function, binary.details["hosted_shared"], binary.tensor_maps)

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

    def synchronize(self, queue: Any = None) -> None:
        (queue or self.gpu).synchronize()
        stream.release_finished()
        if self._log and not cleanup.is_paused:  # reading the log waits for the whole GPU
            with self._log_lock:
                if failure := self._log.drain():
                    self.failures.append(failure)
        raise_first(self.failures)
