"""The functions that make arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from pyptx.driver.memory import Memory
from pyptx.lang import types
from pyptx.lang.signature import VECTOR_BYTES
from pyptx.runtime import foreign, indexing
from pyptx.runtime.array import Array, buffer_of, element_from, make_array
from pyptx.runtime.device import Device, current_queue
from pyptx.runtime.layout import Layout, dense, facts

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
    try:
        layout, nbytes = _dense(shape, dtype)
    except TypeError:  # a list cannot be a key
        layout, nbytes = _dense.__wrapped__(shape, dtype)
    where = Device(device)
    if memory != "device":
        from pyptx.runtime import special_memory

        return special_memory.allocate(layout, where, memory)
    block = where._backend.allocate(nbytes, current_queue(where))
    return make_array(block, block.address, layout, where)


def zeros(
    shape: Any, dtype: Any = types.f64, device: DeviceLike = None, *, memory: str = "device"
) -> Array:
    """Like `empty`, with every byte zero."""
    array = empty(shape, dtype, device, memory=memory)
    array._memory.use_on(queue := current_queue(array._device))
    if array.size:
        array._device._backend.fill(array._address, b"\0", array._memory.nbytes, queue)
    return array


def full(
    shape: Any, value: Any, dtype: Any = None, device: DeviceLike = None, *, memory: str = "device"
) -> Array:
    """An array of `value`. Without `dtype`, it has the type that NumPy would choose."""
    from pyptx.runtime import transfer

    array = empty(
        shape,
        transfer.host_array(value, None)[1] if dtype is None else dtype,
        device,
        memory=memory,
    )
    array[...] = value
    return array


def asarray(data: Any, dtype: Any = None, device: DeviceLike = None) -> Array:
    """`data` as an array on a device.

    A px.Array, or another library's GPU array, is shared if it already has that type and device.
    Host data is always copied, so that a program means the same on every device.
    """
    from pyptx.runtime import transfer

    element = None if dtype is None else element_from(dtype)
    buffer = buffer_of(data) if transfer.is_device_array(data) else None
    if buffer is None or buffer.device is None:
        host, element = transfer.host_array(data, element)
        shape = host.shape[: host.ndim - transfer.inner_rank(element)]
        array = empty(shape, element, device)
        transfer.upload(array, host)
        return array
    array = data if isinstance(data, Array) else borrow(buffer)
    where = buffer.device if device is None else Device(device)
    if where is buffer.device and element in (None, buffer.layout.element):
        return array
    return transfer.copy_of(array, where, element)


def borrow(buffer: foreign.Buffer) -> Array:
    assert buffer.device is not None
    extent = facts(buffer.layout, buffer.address % VECTOR_BYTES)
    home = buffer.stream or buffer.device._backend.default_queue
    kind = foreign.TensorMemory if foreign.is_tensor(buffer.owner) else Memory
    memory = kind(buffer.address + extent.low, extent.high - extent.low, home, buffer.owner)
    return make_array(memory, buffer.address, buffer.layout, buffer.device, buffer.readonly)
