"""Arrays in pinned, managed and shareable memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pyptx.driver import allocations
from pyptx.errors import Error
from pyptx.lang import types
from pyptx.runtime import indexing, transfer
from pyptx.runtime.array import Array, element_from, make_array
from pyptx.runtime.device import Device, current_queue
from pyptx.runtime.layout import Layout, dense, facts
from pyptx.runtime.streams import stream_on

KINDS = ("device", "pitched", "managed", "shareable")
_PITCH = 512  # what cuMemAllocPitch gives, and textures need


def allocate(layout: Layout, device: Device, kind: str) -> Array:
    """On the CPU, every kind is ordinary memory with the same layout."""
    if kind not in KINDS:
        raise Error(f"`memory` cannot be {kind!r}", f"use one of {KINDS}")
    nbytes = layout.nbytes
    if kind == "pitched" and len(layout.shape) > 1:
        row = -(-layout.strides[-2] // _PITCH) * _PITCH
        padded = dense(types.u8, (*layout.shape[:-1], row))
        layout, nbytes = (
            layout._replace(strides=(*padded.strides[:-1], layout.strides[-1])),
            padded.nbytes,
        )
    if device.kind == "cpu" or kind == "pitched":
        memory = device._backend.allocate(nbytes, current_queue(device))
    else:
        memory = (allocations.ManagedMemory if kind == "managed" else allocations.ShareableMemory)(
            device.context, nbytes
        )
    return make_array(memory, memory.address, layout, device)


def _host_array(shape: Any, dtype: Any, is_mapped: bool) -> np.ndarray[Any, Any]:
    layout, device = dense(element_from(dtype), indexing.shape_from(shape)), Device()
    if is_mapped and not device._backend.maps_host_memory:
        raise Error(f"mapped memory needs a CUDA GPU or the CPU, not {device}", "use px.asarray")
    if device.kind != "cuda":
        host = Device("cpu")._backend
        memory = host.allocate(layout.nbytes, host.default_queue)
        memory.is_mapped = is_mapped
    else:
        memory = allocations.PinnedMemory(device.context, layout.nbytes, is_mapped)
    return transfer.as_numpy(memory.address, layout, memory)


def pinned(shape: Any, dtype: Any = types.f64) -> np.ndarray[Any, Any]:
    """An uninitialised NumPy array in page-locked memory, which `px.copy` moves asynchronously."""
    return _host_array(shape, dtype, is_mapped=False)


def mapped(shape: Any, dtype: Any = types.f64) -> np.ndarray[Any, Any]:
    """Like `pinned`, but kernels read and write it in place, across the bus."""
    return _host_array(shape, dtype, is_mapped=True)


def _managed_range(array: Array) -> tuple[int, int]:
    if not isinstance(array._memory, allocations.ManagedMemory):
        raise Error(
            "this array is not in managed memory", 'make it with px.empty(..., memory="managed")'
        )
    extent = facts(array._layout, 0)
    return array._address + extent.low - array._memory.address, extent.high - extent.low


def _ordinal(device: Device | str | None, array: Array) -> int | None:
    where = array.device if device is None else Device(device)
    return None if where.kind == "cpu" else where.index


def prefetch(array: Array, device: Device | str | None, stream: Any) -> None:
    if array.device.kind != "cpu":
        extent, queue = _managed_range(array), stream_on(array.device, stream)._queue
        array._memory.prefetch(*extent, _ordinal(device, array), queue)


def advise(array: Array, advice: str, device: Device | str | None, is_set: bool) -> None:
    if advice not in allocations.ADVICE:
        raise Error(f"there is no advice {advice!r}", f"use one of {allocations.ADVICE}")
    if array.device.kind != "cpu":
        extent = _managed_range(array)
        array._memory.advise(*extent, advice, _ordinal(device, array), is_set)


def host_view(array: Array) -> np.ndarray[Any, Any]:
    if array.device.kind != "cpu":
        _managed_range(array)
    transfer.wait_for(array)
    array._memory.is_exported = True
    return transfer.as_numpy(array._address, array._layout, array, array._readonly)


class IpcHandle(NamedTuple):
    """Lets another process on this machine open an array. It pickles."""

    exported: bytes
    nbytes: int
    offset: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def open(self, device: Device | str | None = None) -> Array:
        """The same memory, here. The exporter must keep its array until this one goes."""
        where = Device(device)
        memory = allocations.open_shared(where.context, self.exported, self.nbytes)
        return make_array(
            memory,
            memory.address + self.offset,
            Layout(element_from(self.dtype), self.shape, self.strides),
            where,
        )


def ipc_handle(array: Array) -> IpcHandle:
    if not isinstance(memory := array._memory, allocations.ShareableMemory):
        raise Error(
            "this array cannot be shared",
            'make it on a GPU, with px.empty(..., memory="shareable")',
        )
    transfer.wait_for(array)
    return IpcHandle(
        memory.export(),
        memory.nbytes,
        array._address - memory.address,
        array.dtype,
        array.shape,
        array.strides,
    )
