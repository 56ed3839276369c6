"""Copies between the host and devices, at any strides."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

import numpy as np

from pyptx.abi.elements import Element, Struct, element_type, is_struct_class, numpy_dtype
from pyptx.abi.layout import Layout, dense, facts
from pyptx.errors import Error, LaunchError
from pyptx.lang.threads import global_idx
from pyptx.runtime.arrays.data import ArrayData
from pyptx.runtime.devices.device import (
    Device,
    backend_of,
    current_queue,
    refuse_in_capture,
    target_of,
)
from pyptx.runtime.devices.protocols import Queue
from pyptx.runtime.devices.streams import cuda_queue, stream_of
from pyptx.runtime.launch.kernel import own_kernel
from pyptx.runtime.memory import buffers, indexing
from pyptx.runtime.memory.buffers import buffer_of
from pyptx.runtime.support.host_views import HostArray, as_numpy
from pyptx.runtime.support.tracing import current_tracer, refuse_in_op

A = TypeVar("A", bound=ArrayData)
_SPARSE = 4  # a view that covers less than one part in this many is packed before it is fetched


def index_of(number: int, shape: tuple[int, ...]) -> Any:
    """In a kernel: the index of the element that has this number, in C's order."""
    index: Any = ()
    for length in shape[:0:-1]:
        number, position = divmod(number, length)
        index = (position, *index)
    return (number, *index)[: len(shape)]


@own_kernel
def copy_elements(target: Any, source: Any) -> None:
    if global_idx.x < target.size:
        index = index_of(global_idx.x, target.shape)
        target[index] = source[index]


def is_device_array(data: Any) -> bool:
    return not isinstance(data, np.ndarray) and buffers.is_array(data)


def inner_rank(element: Element) -> int:
    """How many axes NumPy adds for an element that is itself a tuple."""
    return len(numpy_dtype(element).shape)


def _plain(data: Any) -> Any:
    """Structs as the tuples that NumPy reads."""
    if dataclasses.is_dataclass(data):
        return tuple(_plain(getattr(data, field.name)) for field in dataclasses.fields(data))
    return (
        (list if isinstance(data, list) else tuple)(map(_plain, data))
        if isinstance(data, (list, tuple))
        else data
    )


def host_array(data: Any, element: Element | None) -> tuple[HostArray, Element]:
    if is_device_array(data) and (buffer := buffers.describe(data)):
        data = as_numpy(buffer.address, buffer.layout, buffer.owner)
    first = data
    while isinstance(first, list) and first:
        first = first[0]
    if is_struct_class(type(first)):
        data, element = _plain(data), element or element_type(type(first))
    try:
        host = np.asanyarray(data, None if element is None else numpy_dtype(element).base)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(
            f"cannot make an array of this data: {error}", "pass numbers that fit the type"
        ) from None
    if not host.dtype.isnative:
        host = host.astype(host.dtype.newbyteorder("="))
    described = buffers.describe(host)
    assert described is not None
    return host, element or described.layout.element


def _queue_for(array: ArrayData) -> Queue:
    queue = current_queue(array._device)
    array._memory.use_on(queue)
    return queue


def _require_writable(array: ArrayData) -> None:
    if array._readonly:
        raise LaunchError("this array is read-only", "call .copy() first")


def upload(target: ArrayData, host: HostArray) -> None:
    """`host` has the target's type and shape. It may be changed as soon as this returns."""
    refuse_in_capture(queue := _queue_for(target), "upload without px.copy")
    if target_of(target._device).has_host_memory:
        as_numpy(target._address, target._layout, target)[...] = host
    elif not target._layout.is_contiguous:
        copy_on_device(target, uploaded(ArrayData, host, target._layout.element, target._device))
    elif target.size:
        packed = np.ascontiguousarray(host)
        backend_of(target._device).upload(target._address, packed.ctypes.data, packed.nbytes, queue)


def _gathered(array: ArrayData) -> Queue:
    """The current queue, made to wait for all work on `array`."""
    refuse_in_op("read an array's values", "pass the array to a kernel, which can read them")
    refuse_in_capture(current_queue(array._device), "read an array")
    array._gather_on(queue := _queue_for(array))
    return queue


def wait_for(array: ArrayData) -> None:
    backend_of(array._device).synchronize(_gathered(array))


def _copy_between_gpus(target: ArrayData, source: ArrayData) -> None:
    with source._device:
        packed = source if source._layout.is_contiguous else copy_of(source)
        origin = _gathered(packed)
    is_direct = target._layout == packed._layout
    landing = target if is_direct else ArrayData._empty(packed._layout, target._device)
    (queue := _queue_for(landing)).wait(origin)
    if packed.size:
        to, out_of = cuda_queue(queue).context, cuda_queue(origin).context
        sides = landing._address, to.handle, packed._address, out_of.handle
        to.call("cuMemcpyPeerAsync", *sides, packed.nbytes, queue.handle)
    origin.wait(queue)
    if not is_direct:
        copy_on_device(target, landing)


def download(array: ArrayData) -> HostArray:
    backend, layout = backend_of(array._device), array._layout
    extent, queue = facts(layout, 0), _gathered(array)
    if backend.target.has_host_memory:
        backend.synchronize()
        return as_numpy(array._address, layout, array).copy()
    if extent.high - extent.low > _SPARSE * layout.nbytes:
        return download(copy_of(array))
    raw = np.empty(extent.high - extent.low, np.uint8)
    if raw.size:
        backend.copy(raw.ctypes.data, array._address + extent.low, raw.size, queue)
    backend.synchronize(queue)
    result = as_numpy(raw.ctypes.data - extent.low, layout, raw)
    return result if layout.is_contiguous else result.copy()


def _overlap(a: ArrayData, b: ArrayData) -> bool:
    x, y = facts(a._layout, 0), facts(b._layout, 0)
    return a._address + x.low < b._address + y.high and b._address + y.low < a._address + x.high


def copy_on_device(target: ArrayData, source: ArrayData) -> None:
    if _overlap(target, source):
        source = copy_of(source)
    source = source._view(indexing.broadcast(source._layout, target.shape))
    queue, _ = _queue_for(target), _queue_for(source)
    if not target.size:
        return
    is_same_type = target._layout.element == source._layout.element
    if is_same_type and target._layout.is_contiguous and source._layout.is_contiguous:
        backend_of(target._device).copy(target._address, source._address, target.nbytes, queue)
    elif is_same_type or not any(isinstance(x._layout.element, Struct) for x in (target, source)):
        copy_elements.over(target.size)(target, source)
    else:
        upload(target, host_array(download(source), target._layout.element)[0])


def uploaded(cls: type[A], data: Any, element: Element | None, device: Device) -> A:
    host, element = host_array(data, element)
    array = cls._empty(dense(element, host.shape[: host.ndim - inner_rank(element)]), device)
    upload(array, host)
    return array


def copy_of(array: A, device: Device | None = None, element: Element | None = None) -> A:
    layout = dense(element or array._layout.element, array.shape)
    result = array._empty(layout, device or array._device)
    assign(result, array)
    return result


def assign(target: ArrayData, value: Any) -> None:
    _require_writable(target)
    if tracer := current_tracer.get():
        tracer.assign(target, value)
        return
    buffers.note_writes([target._buffer()])
    buffer = buffer_of(value) if is_device_array(value) else None
    if buffer and buffer.device:
        source = value if isinstance(value, ArrayData) else ArrayData._borrowing(buffer)
        if buffer.device is target._device:
            copy_on_device(target, source)
            return
        if all(target_of(x._device).has_cuda_driver for x in (source, target)):
            _copy_between_gpus(target, source)
            return
        value = download(source)
    host, element = host_array(value, target._layout.element)
    shape = host.shape[: host.ndim - inner_rank(element)]
    indexing.broadcast(Layout(element, shape, shape), target.shape)
    if host.nbytes == element.itemsize:
        _fill(target, host)
    elif shape == target.shape or target_of(target._device).has_host_memory:
        upload(target, host)
    else:
        copy_on_device(target, uploaded(ArrayData, host, element, target._device))


def _fill(target: ArrayData, host: HostArray) -> None:
    item, backend, queue = host.tobytes(), backend_of(target._device), _queue_for(target)
    for size in (4, 2, 1):
        repeats = item == item[:size] * (len(item) // size) and not target._address % size
        if repeats and target._layout.is_contiguous and target.size:
            backend.fill(target._address, item[:size], target.nbytes // size, queue)
            return
    with stream_of(target._device, backend.default_queue if queue.capture else queue):
        upload(
            one := ArrayData._empty(dense(target._layout.element, ()), target._device),
            host.reshape(host.shape[host.ndim - inner_rank(target._layout.element) :]),
        )
    copy_on_device(target, one)
