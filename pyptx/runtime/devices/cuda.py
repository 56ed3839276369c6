"""An NVIDIA GPU as a device."""

from __future__ import annotations

import atexit
import ctypes
import re
import sys
import threading
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pyptx.driver import api, stream
from pyptx.driver.context import Context, context
from pyptx.driver.linker import Linker
from pyptx.driver.memory import Memory
from pyptx.driver.module import Module
from pyptx.errors import CompileError, DriverError, KernelError
from pyptx.frontend import messages
from pyptx.lang.signature import Target
from pyptx.nvptx import architectures
from pyptx.runtime import log, store
from pyptx.runtime.binary import Binary, file_version
from pyptx.runtime.devices.base import Output

if TYPE_CHECKING:
    from pyptx.frontend.dependencies import Dependencies
    from pyptx.ir import nodes
    from pyptx.nvptx.compiler import Ptx
    from pyptx.runtime.geometry import Geometry

_STACK_BYTES = 8 << 10  # for each thread that the GPU can hold, so it adds up to gigabytes
_MAPPED_EVERYWHERE = 3


class CudaCompiler:
    """Makes PTX for `arch`, and a cubin too if there is a GPU to link it for."""

    def __init__(self, arch: str, gpu: Context | None = None) -> None:
        capability = architectures.capability(arch)
        limit = architectures.ARCHITECTURES[capability].shared_bytes
        if gpu:
            limit = gpu.attribute("max_shared_memory_per_block_optin")
        self._gpu = gpu
        self._version = architectures.ptx_version(arch, api.version() if gpu else None)
        self.target = Target("cuda", arch, limit, _STACK_BYTES)
        self.key = f"{self.target} {self._version} {gpu and (gpu.capability, api.version(), _driver_build())}"

    def compile(self, module: nodes.Module, dependencies: Dependencies, with_texts: bool) -> Output:
        from pyptx.nvptx.compiler import compile_ptx

        ptx = compile_ptx(module, self.target.arch, self._version, store.memo, with_texts)
        texts = {"ptx": ptx.text} | ({"llvm": ptx.llvm} if with_texts else {})
        files = {ptx.libdevice: file_version(ptx.libdevice)} if ptx.libdevice else {}
        cubin = _link(self._gpu, ptx) if self._gpu else b""
        return Output(cubin, ptx.entry, {"hosted_shared": ptx.hosted_shared}, texts, files)


def _driver_build() -> str:
    """Drivers of one CUDA release can still differ in their compiler."""
    try:
        with open("/sys/module/nvidia/version") as file:
            return file.read().strip()
    except OSError:
        return ""


def _link(gpu: Context, ptx: Ptx) -> bytes:
    with Linker(gpu) as linker:
        try:
            linker.add(ptx.text, ptx.entry)
            return linker.complete()
        except CompileError as error:
            line = re.search(r"line (\d+)", linker.log)
            span = ptx.asm_at(int(line[1])) if line else next(iter(ptx.asm_spans), None)
            raise CompileError(
                error.message, "check the inline PTX" if span else error.hint, span
            ) from None


class CudaProgram:
    def __init__(self, gpu: Context, binary: Binary) -> None:
        self.function = function = Module(gpu, binary.code).function(binary.entry)
        self.hosted_shared: int = binary.details["hosted_shared"]
        self.max_threads = function.attribute("max_threads_per_block")
        self._allowed_shared = function.attribute("max_dynamic_shared_size_bytes")
        self._suggestions: dict[int, int] = {}
        if binary.needs_stack:
            gpu.raise_limit("stack_size", function.attribute("local_size_bytes") + 2 * _STACK_BYTES)

    def allow_shared(self, shared: int) -> int:
        total = shared + self.hosted_shared
        if total > self._allowed_shared:
            self.function.set_attribute("max_dynamic_shared_size_bytes", total)
            self._allowed_shared = total
        return total

    def suggest_threads(self, shared: int) -> int:
        """The block size that keeps the most threads resident; of equals, the nearest to 256."""
        if shared not in self._suggestions:
            total = self.allow_shared(shared)
            sizes = [n for n in (256, 128, 512, 64, 1024, 32) if n <= self.max_threads] or [
                self.max_threads
            ]
            self._suggestions[shared] = max(
                sizes, key=lambda n: n * self.function.blocks_per_multiprocessor(n, total)
            )
        return self._suggestions[shared]

    def launch(self, geometry: Geometry, parameters: bytes, queue: stream.Stream) -> None:
        self.function.launch(
            geometry.grid, geometry.block, parameters, queue, self.allow_shared(geometry.shared)
        )


class CudaBackend:
    kind = "cuda"

    def __init__(self, index: int) -> None:
        self.index = index
        self.gpu = context(index)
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
        return CudaProgram(self.gpu, binary)

    def log_address(self) -> int:
        """The log is in host memory, so that it outlives a lost context and costs nothing to poll."""
        with self._log_lock:
            if self._log is None:
                address = int(
                    self.gpu.call("cuMemHostAlloc", 8 * messages.WORDS, _MAPPED_EVERYWHERE)
                )
                words = np.frombuffer(
                    (ctypes.c_uint64 * messages.WORDS).from_address(address), np.uint64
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
        kind = api.enum("CUpointer_attribute", "CU_POINTER_ATTRIBUTE_MEMORY_TYPE")
        if self.gpu.call("cuPointerGetAttributes", 1, [kind], source)[0]:  # pinned: not yet read
            queue.synchronize()

    def fill(self, target: int, pattern: bytes, count: int, queue: stream.Stream) -> None:
        word = int.from_bytes(pattern, "little")
        self.gpu.call(f"cuMemsetD{8 * len(pattern)}Async", target, word, count, queue.handle)

    def synchronize(self, queue: Any = None) -> None:
        (queue or self.gpu).synchronize()
        stream.release_finished()
        if self._log:
            with self._log_lock:
                if failure := self._log.drain():
                    raise failure
