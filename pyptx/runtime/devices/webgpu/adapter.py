"""A WebGPU adapter and its buffers.

WebGPU has no addresses, so they are made up: the high word names a buffer, in a range that no host
pointer has, and the low word is the offset in it.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyptx.errors import DriverError, OutOfMemoryError
from pyptx.ir.types import round_up
from pyptx.runtime.devices.host_queue import HostMemory

_FIRST_BUFFER = 1 << 30
_MAX_BYTES = (1 << 31) - 16
_WANTED = ("shader-f64", "shader-int64", "shader-int64-atomic-all-ops")
_USAGE = "STORAGE|COPY_SRC|COPY_DST"
_KINDS = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")


def _choose() -> Any:
    try:
        import wgpu
    except ImportError:
        raise DriverError("wgpu is not installed", "install pyptx-jit[webgpu]") from None
    wanted = os.environ.get("PYPTX_WEBGPU_ADAPTER", "")
    every = [x for x in wgpu.gpu.enumerate_adapters_sync() if "GL" not in x.info["backend_type"]]
    if not (found := [x for x in every if wanted.lower() in x.summary.lower()]):
        if every:
            hint = f"there are: {'; '.join(x.summary for x in every)}"
            raise DriverError(f"no WebGPU adapter matches PYPTX_WEBGPU_ADAPTER={wanted}", hint)
        hint = "install a Vulkan driver; Mesa's lavapipe needs no GPU"
        raise DriverError("there is no Vulkan, Metal or DirectX 12 adapter", hint)
    return min(found, key=lambda x: (*_KINDS, x.info["adapter_type"]).index(x.info["adapter_type"]))


def is_on_device(address: int) -> bool:
    return address >> 32 >= _FIRST_BUFFER


class Adapter:
    def __init__(self) -> None:
        adapter = _choose()
        self.info, self.limits = adapter.info, adapter.limits
        self.features = [name for name in _WANTED if name in adapter.features]
        self._lock, self._process = threading.RLock(), os.getpid()
        self._buffers = weakref.WeakValueDictionary[int, Any]()
        self._numbers = itertools.count(_FIRST_BUFFER)
        with self.calling():
            self.device = adapter.request_device_sync(
                required_features=self.features, required_limits=dict(self.limits)
            )
            self._marker = self.device.create_buffer(size=4, usage=_USAGE)

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    @contextmanager
    def calling(self) -> Iterator[None]:
        import wgpu

        if self.is_inherited:
            problem = "WebGPU was started before this process was forked"
            raise DriverError(problem, 'use the "spawn" start method')
        with self._lock:
            try:
                yield
            except wgpu.GPUError as error:
                is_full = isinstance(error, wgpu.GPUOutOfMemoryError)
                kind = OutOfMemoryError if is_full else DriverError
                raise kind(f"WebGPU failed: {error}", "see `pyptx doctor`") from error

    def allocate(self, nbytes: int) -> HostMemory:
        sizes = self.limits["max-buffer-size"], self.limits["max-storage-buffer-binding-size"]
        if nbytes > (limit := min(*sizes, _MAX_BYTES) // 16 * 16):
            problem = (
                f"WebGPU has no buffers of {nbytes} bytes on this adapter: its limit is {limit}"
            )
            raise OutOfMemoryError(problem, "split the array")
        with self.calling():
            buffer = self.device.create_buffer(size=round_up(max(nbytes, 1), 16), usage=_USAGE)
            self._buffers[number := next(self._numbers)] = buffer
        return HostMemory(number << 32, nbytes, buffer)

    def buffer_at(self, address: int) -> Any:
        return self._buffers[address >> 32]

    def wait(self) -> None:
        with self.calling():
            self.device.queue.read_buffer(self._marker)

    def read(self, address: int, nbytes: int) -> memoryview:
        start = address % (1 << 32)
        low, high = start // 4 * 4, round_up(start + nbytes, 4)
        with self.calling():
            data = self.device.queue.read_buffer(self.buffer_at(address), low, high - low)
        return memoryview(data)[start - low :][:nbytes]

    def write(self, address: int, data: Any) -> None:
        """WebGPU moves whole words, so the bytes around a ragged range are read first."""
        before, after = address % 4, -(address + len(data)) % 4
        if before or after:
            head = self.read(address - before, before) if before else b""
            tail = self.read(address + len(data), after) if after else b""
            data = b"".join([head, data, tail])
        with self.calling():
            offset = (address - before) % (1 << 32)
            self.device.queue.write_buffer(self.buffer_at(address), offset, data)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if not is_on_device(source):
            self.write(target, (ctypes.c_char * nbytes).from_address(source))
        elif not is_on_device(target):
            place = memoryview((ctypes.c_char * nbytes).from_address(target)).cast("B")
            place[:] = self.read(source, nbytes)
        elif (target | source | nbytes) % 4:
            self.write(target, self.read(source, nbytes))
        elif target >> 32 == source >> 32:
            spare = self.allocate(nbytes)
            self.copy(spare.address, source, nbytes)
            self.copy(target, spare.address, nbytes)
        else:
            sides = [x for at in (source, target) for x in (self.buffer_at(at), at % (1 << 32))]
            with self.commands() as encoder:
                encoder.copy_buffer_to_buffer(*sides, nbytes)

    def fill(self, target: int, pattern: bytes, count: int) -> None:
        if any(pattern) or (target | (nbytes := len(pattern) * count)) % 4:
            self.write(target, pattern * count)
            return
        with self.commands() as encoder:
            encoder.clear_buffer(self.buffer_at(target), target % (1 << 32), nbytes)

    @contextmanager
    def commands(self) -> Iterator[Any]:
        with self.calling():
            yield (encoder := self.device.create_command_encoder())
            self.device.queue.submit([encoder.finish()])
