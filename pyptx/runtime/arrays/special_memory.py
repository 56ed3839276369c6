"""Arrays in pinned, managed and shareable memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyptx.abi import types
from pyptx.abi.layout import Layout, dense, facts
from pyptx.driver import allocations
from pyptx.errors import Error
from pyptx.runtime.arrays import transfer
from pyptx.runtime.arrays.data import ArrayData
from pyptx.runtime.devices.device import Device, backend_of, current_queue, target_of
from pyptx.runtime.devices.protocols import Memory
from pyptx.runtime.devices.streams import cuda_queue, queue_of, stream_on
from pyptx.runtime.support import host_views

KINDS = ("device", "pitched", "managed", "shareable")
_PITCH = 512  # what cuMemAllocPitch gives, and textures need


def allocate(layout: Layout, device: Device, kind: str) -> tuple[Memory, Layout]:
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
    if target_of(device).has_host_memory or kind == "pitched":
        memory = backend_of(device).allocate(nbytes, current_queue(device))
    elif kind == "managed":
        memory = allocations.ManagedMemory(device.context, nbytes)
    else:
        memory = allocations.ShareableMemory(device.context, nbytes)
    return memory, layout


def _managed(array: ArrayData) -> allocations.ManagedMemory:
    if not isinstance(array._memory, allocations.ManagedMemory):
        raise Error(
            "this array is not in managed memory", 'make it with px.empty(..., memory="managed")'
        )
    return array._memory


def _range_of(array: ArrayData) -> tuple[int, int]:
    """Its offset in its memory, and its size."""
    extent = facts(array._layout, 0)
    return array._address + extent.low - array._memory.address, extent.high - extent.low


def _ordinal(device: Device | str | None, array: ArrayData) -> int | None:
    where = array.device if device is None else Device(device)
    return None if target_of(where).has_host_memory else where.index


def prefetch(array: ArrayData, device: Device | str | None, stream: Any) -> None:
    if not target_of(array.device).has_host_memory:
        memory, queue = _managed(array), cuda_queue(queue_of(stream_on(array.device, stream)))
        memory.prefetch(*_range_of(array), _ordinal(device, array), queue)


def advise(array: ArrayData, advice: str, device: Device | str | None, is_set: bool) -> None:
    if advice not in allocations.ADVICE:
        raise Error(f"there is no advice {advice!r}", f"use one of {allocations.ADVICE}")
    if not target_of(array.device).has_host_memory:
        _managed(array).advise(*_range_of(array), advice, _ordinal(device, array), is_set)


def host_view(array: ArrayData) -> np.ndarray[Any, Any]:
    if not target_of(array.device).has_host_memory:
        _managed(array)
    transfer.wait_for(array)
    array._memory.is_exported = True
    return host_views.as_numpy(array._address, array._layout, array, array._readonly)
