"""Devices, and which one is current."""

from __future__ import annotations

import os
import re
import threading
import warnings
from contextvars import ContextVar
from functools import cache
from typing import Any, Self

from pyptx.abi import target
from pyptx.abi.machine import Machine
from pyptx.driver import api
from pyptx.driver.context import Context
from pyptx.errors import DriverError, Error
from pyptx.runtime.devices.platform import Platform
from pyptx.runtime.devices.protocols import Backend, Queue, Waitable
from pyptx.runtime.support.tracing import refuse_in_op

current_device_variable: ContextVar[Device | None] = ContextVar("pyptx device", default=None)
current_stream_variable: ContextVar[Any] = ContextVar("pyptx stream", default=None)
_outer: ContextVar[tuple[Any, ...]] = ContextVar("pyptx scopes", default=())
_devices: dict[str, Device] = {}
_lock = threading.RLock()


def enter_scope(device: Device, stream: Any) -> None:
    _outer.set((current_device_variable.get(), current_stream_variable.get(), _outer.get()))
    current_device_variable.set(device)
    current_stream_variable.set(stream)


def leave_scope() -> None:
    device, stream, outer = _outer.get()
    current_device_variable.set(device)
    current_stream_variable.set(stream)
    _outer.set(outer)


class Device:
    """`Device("cuda:0")`, `Device("cpu")` or `Device("webgpu")`; `Device()` is the current one.

    Inside `with device:`, new arrays go there, and so do launches that have no device array.
    """

    _backend: Backend
    _peers: set[Device]

    def __new__(cls, name: str | Device | None = None) -> Device:
        if name is None:
            return current_device_variable.get() or _default_device()
        if isinstance(name, Device):
            return name
        if isinstance(name, str) and name in _devices:
            return _devices[name]
        if not (
            isinstance(name, str)
            and (match := re.fullmatch(r"cpu|webgpu|cuda(?::([0-9]{1,6}))?", name))
        ):
            raise Error(f"there is no device {name!r}", 'use "cpu", "cuda", "cuda:N" or "webgpu"')
        key = f"cuda:{int(match[1] or 0)}" if name.startswith("cuda") else name
        with _lock:
            if key not in _devices:
                device = super().__new__(cls)
                device._backend, device._peers = _open(key), set()
                _devices[key] = device
            return _devices[key]

    @property
    def kind(self) -> str:
        """One of "cuda", "cpu" and "webgpu"."""
        return self._backend.kind

    @property
    def index(self) -> int:
        """Its number among the devices of its kind."""
        return self._backend.index

    @property
    def name(self) -> str:
        """The hardware's name, as in "NVIDIA H200"."""
        return self._backend.name

    @property
    def arch(self) -> str:
        """What `px.target.arch` is on this device."""
        return self._backend.target.arch

    @property
    def max_shared_bytes(self) -> int:
        """The most shared memory that one block can have."""
        return self._backend.target.shared_limit

    @property
    def context(self) -> Context:
        """A GPU in `pyptx.driver`: its attributes, limits, free memory and pool."""
        if self._backend.gpu is None:
            raise Error(f"this needs a CUDA GPU, and {self} is not one", 'pass device="cuda"')
        return self._backend.gpu

    def enable_peer_access(self, peer: Device | str) -> None:
        """Let kernels on this GPU take arrays on `peer`, after at least one array of their own."""
        self.context.enable_peer_access(Device(peer).context)
        self._peers.add(Device(peer))

    def synchronize(self) -> None:
        """Wait for all work, show what kernels printed, and raise KernelError if one failed."""
        refuse_in_capture(current_queue(self), "wait for the device")
        self._backend.synchronize()

    def __enter__(self) -> Self:
        stream = current_stream_variable.get()
        enter_scope(self, stream if stream and stream.device is self else None)
        return self

    def __exit__(self, *_: object) -> None:
        leave_scope()

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)

    def __str__(self) -> str:
        return f"cuda:{self.index}" if self.kind == "cuda" else self.kind

    def __repr__(self) -> str:
        return f"px.Device({str(self)!r})"


def _open(name: str) -> Backend:
    if name == "cpu":
        from pyptx.runtime.devices.cpu.backend import CpuBackend

        return CpuBackend()
    if name == "webgpu":
        from pyptx.runtime.devices.webgpu.backend import WebBackend

        return WebBackend()
    from pyptx.runtime.devices.cuda.backend import CudaBackend

    return CudaBackend(int(name.partition(":")[2]))


def _why_no_gpu() -> str | None:
    try:
        return None if Device("cuda:0").arch else "its architecture is unknown"
    except DriverError as error:
        return error.message


@cache
def _default_device() -> Device:
    if name := os.environ.get("PYPTX_DEVICE"):
        try:
            return Device(name)
        except Error as error:
            raise type(error)(f"PYPTX_DEVICE={name}: {error.message}", error.hint) from None
    if (reason := _why_no_gpu()) is None:
        return Device("cuda:0")
    message = (
        f"pyptx is running kernels on the CPU: {reason}. Set PYPTX_DEVICE=cpu to silence this."
    )
    warnings.warn(message, RuntimeWarning, stacklevel=1)
    return Device("cpu")


def is_available() -> bool:
    """Whether there is a CUDA GPU that pyptx can use. It never raises."""
    try:
        return api.device_count() > 0 and _why_no_gpu() is None
    except Exception:
        return False


def devices() -> list[Device]:
    """Every CUDA GPU, and then the CPU."""
    count = api.device_count() if is_available() else 0
    return [*(Device(f"cuda:{index}") for index in range(count)), Device("cpu")]


def synchronize() -> None:
    """`Device.synchronize` for every device that is in use."""
    for device in list(_devices.values()):
        if device._backend.is_started:
            device.synchronize()


def current_queue(device: Device) -> Queue:
    """The back end's form of the `with` stream if that is on `device`, else of the default one."""
    stream = current_stream_variable.get()
    if stream is not None and stream.device is device:
        queue: Queue = stream._queue
        return queue
    return device._backend.default_queue


def refuse_in_capture(queue: Waitable, what: str) -> None:
    refuse_in_op(what)
    if queue.capture is not None:
        raise Error(
            f"cannot {what} while a graph is captured",
            "do it before or after the `with px.Graph()` block",
        )


def backend_of(device: Device) -> Backend:
    return device._backend


def target_of(device: Device) -> target.Target:
    return device._backend.target


def can_reach(device: Device, peer: Device) -> bool:
    return peer in device._peers


def platform_for(arch: str) -> Platform:
    """One that needs no GPU."""
    if arch == "cpu":
        return Device("cpu")._backend.platform
    if arch == "webgpu":
        return Platform(target.webgpu(), Machine())
    from pyptx.runtime.devices.cuda.linking import CudaPlatform

    return CudaPlatform(arch)
