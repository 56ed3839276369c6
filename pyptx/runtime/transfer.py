"""Copies between the host and devices, at any strides."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from pyptx.errors import Error, LaunchError
from pyptx.lang.layout import Element, Struct, element_type, is_struct_class, numpy_dtype
from pyptx.lang.threads import global_idx
from pyptx.runtime import creation, dlpack, foreign, indexing
from pyptx.runtime.array import Array, buffer_of
from pyptx.runtime.device import Device, current_queue, refuse_in_capture
from pyptx.runtime.kernel import Kernel
from pyptx.runtime.layout import Layout, facts
from pyptx.runtime.streams import Stream

HostArray = np.ndarray[Any, Any]
_SPARSE = 4  # a view that covers less than one part in this many is packed before it is fetched


@Kernel
def _copy(target: Any, source: Any) -> None:
    rest = global_idx.x
    if rest < target.size:
        index: Any = ()
        for length in target.shape[:0:-1]:
            rest, position = divmod(rest, length)
            index = (position, *index)
        index = (rest, *index)[: target.ndim]
        target[index] = source[index]


_copy._is_numbered = False


def is_device_array(data: Any) -> bool:
    return not isinstance(data, np.ndarray) and (
        hasattr(type(data), "__dlpack__") or hasattr(data, "__cuda_array_interface__")
    )


def inner_rank(element: Element) -> int:
    """How many axes NumPy adds for an element that is itself a tuple."""
    return len(numpy_dtype(element).shape)


def as_numpy(address: int, layout: Layout, owner: object, readonly: bool = False) -> HostArray:
    """Host memory as a NumPy array that keeps `owner` alive."""
    raw = np.asarray(
        dlpack.Exposed(address, layout, readonly, owner, f"|V{layout.element.itemsize}")
    )
    dtype = numpy_dtype(layout.element)
    return raw.view([("item", dtype)])["item"] if dtype.shape else raw.view(dtype)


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
    if is_device_array(data) and (buffer := foreign.describe(data)):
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
    described = foreign.describe(host)
    assert described is not None
    return host, element or described.layout.element


def _queue_for(array: Array) -> Any:
    queue = current_queue(array._device)
    array._memory.use_on(queue)
    return queue


def _require_writable(array: Array) -> None:
    if array._readonly:
        raise LaunchError("this array is read-only", "call .copy() first")


def upload(target: Array, host: HostArray) -> None:
    """`host` has the target's type and shape. It may be changed as soon as this returns."""
    refuse_in_capture(queue := _queue_for(target), "upload without px.copy")
    if target._device.kind == "cpu":
        as_numpy(target._address, target._layout, target)[...] = host
    elif not target._layout.is_contiguous:
        copy_on_device(target, creation.asarray(host, target._layout.element, target._device))
    elif target.size:
        packed = np.ascontiguousarray(host)
        target._device._backend.upload(target._address, packed.ctypes.data, packed.nbytes, queue)


def _gathered(array: Array) -> Any:
    """The current queue, made to wait for all work on `array`."""
    refuse_in_capture(current_queue(array._device), "read an array")
    array._gather_on(queue := _queue_for(array))
    return queue


def wait_for(array: Array) -> None:
    array._device._backend.synchronize(_gathered(array))


def _copy_between_gpus(target: Array, source: Array) -> None:
    with source._device:
        packed = source if source._layout.is_contiguous else source.copy()
        origin = _gathered(packed)
    is_direct = target._layout == packed._layout
    landing = (
        target
        if is_direct
        else creation.empty(packed.shape, packed._layout.element, target._device)
    )
    (queue := _queue_for(landing)).wait(origin)
    if packed.size:
        sides = landing._address, queue.context.handle, packed._address, origin.context.handle
        queue.context.call("cuMemcpyPeerAsync", *sides, packed.nbytes, queue.handle)
    origin.wait(queue)
    if not is_direct:
        copy_on_device(target, landing)


def download(array: Array) -> HostArray:
    backend, layout = array._device._backend, array._layout
    extent, queue = facts(layout, 0), _gathered(array)
    if backend.kind == "cpu":
        backend.synchronize()
        return as_numpy(array._address, layout, array).copy()
    if extent.high - extent.low > _SPARSE * layout.nbytes:
        return download(array.copy())
    raw = np.empty(extent.high - extent.low, np.uint8)
    if raw.size:
        backend.copy(raw.ctypes.data, array._address + extent.low, raw.size, queue)
    backend.synchronize(queue)
    result = as_numpy(raw.ctypes.data - extent.low, layout, raw)
    return result if layout.is_contiguous else result.copy()


def _overlap(a: Array, b: Array) -> bool:
    x, y = facts(a._layout, 0), facts(b._layout, 0)
    return a._address + x.low < b._address + y.high and b._address + y.low < a._address + x.high


def copy_on_device(target: Array, source: Array) -> None:
    if _overlap(target, source):
        source = source.copy()
    source = source._view(indexing.broadcast(source._layout, target.shape))
    queue, _ = _queue_for(target), _queue_for(source)
    if not target.size:
        return
    is_same_type = target._layout.element == source._layout.element
    if is_same_type and target._layout.is_contiguous and source._layout.is_contiguous:
        target._device._backend.copy(target._address, source._address, target.nbytes, queue)
    elif is_same_type or not any(isinstance(x._layout.element, Struct) for x in (target, source)):
        _copy.over(target.size)(target, source)
    else:
        upload(target, host_array(source.numpy(), target._layout.element)[0])


def copy_of(array: Array, device: Device, element: Element | None = None) -> Array:
    result = creation.empty(array.shape, element or array._layout.element, device)
    assign(result, array)
    return result


def assign(target: Array, value: Any) -> None:
    _require_writable(target)
    foreign.note_writes([target._buffer()])
    buffer = buffer_of(value) if is_device_array(value) else None
    if buffer and buffer.device is target._device:
        copy_on_device(target, value if isinstance(value, Array) else creation.borrow(buffer))
        return
    if buffer and buffer.device and buffer.device.kind == target._device.kind:
        _copy_between_gpus(target, creation.asarray(value))
        return
    if buffer and buffer.device:
        value = creation.asarray(value).numpy()
    host, element = host_array(value, target._layout.element)
    shape = host.shape[: host.ndim - inner_rank(element)]
    indexing.broadcast(Layout(element, shape, shape), target.shape)
    if host.nbytes == element.itemsize:
        _fill(target, host)
    elif shape == target.shape or target._device.kind == "cpu":
        upload(target, host)
    else:
        copy_on_device(target, creation.asarray(host, element, target._device))


def _fill(target: Array, host: HostArray) -> None:
    item, backend, queue = host.tobytes(), target._device._backend, _queue_for(target)
    for size in (4, 2, 1):
        repeats = item == item[:size] * (len(item) // size) and not target._address % size
        if repeats and target._layout.is_contiguous and target.size:
            backend.fill(target._address, item[:size], target.nbytes // size, queue)
            return
    with Stream._of(target._device, backend.default_queue if queue.capture else queue):
        upload(
            one := creation.empty((), target._layout.element, target._device),
            host.reshape(host.shape[host.ndim - inner_rank(target._layout.element) :]),
        )
    copy_on_device(target, one)
