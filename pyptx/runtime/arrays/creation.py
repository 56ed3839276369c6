"""The functions that make arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, cast

import numpy as np

from pyptx.abi import types
from pyptx.abi.elements import public_type
from pyptx.abi.layout import Layout, dense
from pyptx.driver import allocations
from pyptx.errors import Error
from pyptx.runtime.arrays import special_memory, transfer
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.data import element_from
from pyptx.runtime.devices import protocols
from pyptx.runtime.devices.device import Device, backend_of, current_queue, target_of
from pyptx.runtime.devices.host_queue import HostMemory
from pyptx.runtime.memory import buffers, indexing
from pyptx.runtime.memory.buffers import Buffer, buffer_of
from pyptx.runtime.support import host_views
from pyptx.runtime.support.tracing import current_tracer, refuse_in_op
from pyptx.runtime.symbolic.symbols import example

DeviceLike = Device | str | None


@lru_cache(maxsize=1024, typed=True)
def _dense(shape: Any, dtype: Any) -> tuple[Layout, int]:
    layout = dense(element_from(dtype), indexing.shape_from(shape))
    return layout, layout.nbytes


def empty(
    shape: Any, dtype: Any = types.f64, device: DeviceLike = None, *, memory: str = "device"
) -> Array:
    """An array whose contents are not set.

    `memory` is "device" (from the pool), "pitched" (with rows padded to 512 bytes), "managed"
    (which the host can touch too) or "shareable" (with other processes).
    """
    if tracer := current_tracer.get():
        if memory != "device":
            refuse_in_op(f"make {memory} memory", "make it outside, and pass it in")
        return cast(Array, tracer.empty(_dense.__wrapped__(shape, dtype)[0], device))
    try:
        layout, nbytes = _dense(shape, dtype)
    except TypeError:  # a list cannot be a key
        layout, nbytes = _dense.__wrapped__(shape, dtype)
    where = Device(device)
    if memory != "device":
        return array_at(*special_memory.allocate(layout, where, memory), where)
    block = backend_of(where).allocate(nbytes, current_queue(where))
    return Array._at(block, block.address, layout, where)


def zeros(
    shape: Any, dtype: Any = types.f64, device: DeviceLike = None, *, memory: str = "device"
) -> Array:
    """Like `empty`, with every byte zero."""
    array = empty(shape, dtype, device, memory=memory)
    if tracer := current_tracer.get():
        tracer.clear(array)
        return array
    array._memory.use_on(queue := current_queue(array._device))
    if array.size:
        backend_of(array._device).fill(array._address, b"\0", array._memory.nbytes, queue)
    return array


def full(
    shape: Any, value: Any, dtype: Any = None, device: DeviceLike = None, *, memory: str = "device"
) -> Array:
    """An array of `value`. Without `dtype`, it has the type that NumPy would choose."""
    array = empty(
        shape,
        transfer.host_array(example(value), None)[1] if dtype is None else dtype,
        device,
        memory=memory,
    )
    array[...] = value
    return array


def _model(array: Any, dtype: Any) -> tuple[tuple[int, ...], Any, Device | None]:
    """The shape, the type and the device for an array like this one."""
    if (buffer := buffer_of(array)) is None:
        raise Error(f"expected an array, not a {type(array).__name__}", "or use px.empty")
    element, shape, _ = buffer.layout
    return shape, public_type(element) if dtype is None else dtype, buffer.device


def empty_like(array: Any, dtype: Any = None) -> Array:
    """A contiguous array with the shape, the device and, by default, the type of `array`."""
    return empty(*_model(array, dtype))


def zeros_like(array: Any, dtype: Any = None) -> Array:
    """Like `empty_like`, with every byte zero."""
    return zeros(*_model(array, dtype))


def full_like(array: Any, value: Any, dtype: Any = None) -> Array:
    """Like `empty_like`, with `value` in every element."""
    shape, dtype, device = _model(array, dtype)
    return full(shape, value, dtype, device)


def asarray(data: Any, dtype: Any = None, device: DeviceLike = None) -> Array:
    """`data` as an array on a device.

    A px.Array, or another library's GPU array, is shared if it already has that type and device.
    Host data is always copied, so that a program means the same on every device.
    """
    element = None if dtype is None else element_from(dtype)
    if tracer := current_tracer.get():
        return cast(Array, tracer.asarray(data, element, device))
    buffer = buffer_of(data) if transfer.is_device_array(data) else None
    if buffer is None or buffer.device is None:
        return transfer.uploaded(Array, data, element, Device(device))
    array = data if isinstance(data, Array) else borrow(buffer)
    where = buffer.device if device is None else Device(device)
    if where is buffer.device and element in (None, buffer.layout.element):
        return array
    return transfer.copy_of(array, where, element)


def borrow(buffer: buffers.Buffer) -> Array:
    return Array._borrowing(buffer)


def array_of(buffer: Buffer, device: Device) -> Array:
    """Of any memory that `device` can use as it is."""
    memory = buffer.memory
    if memory is None and target_of(device).has_host_memory:
        memory = HostMemory(buffer.address, buffer.layout.nbytes, buffer)
    memory = memory or buffers.borrowed_memory(buffer)
    return Array._at(memory, buffer.address, buffer.layout, device, buffer.readonly)


def array_at(memory: protocols.Memory, layout: Layout, device: Device) -> Array:
    return Array._at(memory, memory.address, layout, device)


def _host_array(shape: Any, dtype: Any, is_mapped: bool) -> np.ndarray[Any, Any]:
    layout, device = dense(element_from(dtype), indexing.shape_from(shape)), Device()
    if is_mapped and not target_of(device).has_mapped_memory:
        raise Error(f"mapped memory needs a CUDA GPU or the CPU, not {device}", "use px.asarray")
    if target_of(device).has_cuda_driver:
        locked = allocations.PinnedMemory(device.context, layout.nbytes, is_mapped)
        return host_views.as_numpy(locked.address, layout, locked)
    host = backend_of(Device("cpu"))
    memory = host.allocate(layout.nbytes, host.default_queue)
    assert isinstance(memory, HostMemory)
    memory.is_mapped = is_mapped
    return host_views.as_numpy(memory.address, layout, memory)


def pinned(shape: Any, dtype: Any = types.f64) -> np.ndarray[Any, Any]:
    """An uninitialised NumPy array in page-locked memory, which `px.copy` moves asynchronously."""
    return _host_array(shape, dtype, is_mapped=False)


def mapped(shape: Any, dtype: Any = types.f64) -> np.ndarray[Any, Any]:
    """Like `pinned`, but kernels read and write it in place, across the bus."""
    return _host_array(shape, dtype, is_mapped=True)
