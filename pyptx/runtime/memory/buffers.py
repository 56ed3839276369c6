"""Describes any library's arrays, without copying them."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi.elements import Element, element_type
from pyptx.abi.layout import Layout, dense, facts
from pyptx.abi.signature import VECTOR_BYTES, ArrayBase
from pyptx.driver import api
from pyptx.driver.memory import Memory
from pyptx.driver.stream import Stream
from pyptx.errors import CompileError, LaunchError
from pyptx.runtime.devices import protocols
from pyptx.runtime.devices.device import Device, backend_of
from pyptx.runtime.devices.streams import LEGACY_DEFAULT_STREAM, borrowed_stream, cuda_queue
from pyptx.runtime.memory import dlpack
from pyptx.runtime.support import host_views
from pyptx.runtime.support.pytorch import NeedsOpError


class Buffer(NamedTuple):
    address: int
    layout: Layout
    device: Device | None  # None for host memory, which any device can use through a copy
    readonly: bool
    owner: Any
    stream: Stream | None = None  # where work on it may still be queued
    is_current: bool = False  # whether that is its framework's current stream
    memory: protocols.Memory | None = None  # of a px.Array
    is_batched: bool = False  # under vmap, its first axis is along the grid's z


class DeviceArray(ArrayBase):
    """What a launch knows of a `px.Array`."""

    __slots__ = ("_record", "_tensor")
    _record: bytes | None  # what the native launcher reads
    _tensor: object  # set with the record, if the memory is a PyTorch tensor's

    def _buffer(self) -> Buffer:
        raise NotImplementedError


class TensorMemory(Memory):
    """What a px.Array borrows from a PyTorch tensor."""

    __slots__ = ()

    @property
    def tensor(self) -> Any:
        return self._owner


def is_tensor(thing: object) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_array(thing: object) -> bool:
    return hasattr(type(thing), "__dlpack__") or hasattr(thing, "__cuda_array_interface__")


def tensor_of(buffer: Buffer) -> Any:
    """The PyTorch tensor whose memory this is, or None."""
    if isinstance(buffer.memory, TensorMemory):
        return buffer.memory.tensor
    return buffer.owner if is_tensor(buffer.owner) else None


def note_writes(buffers: Iterable[Buffer]) -> None:
    """Tell autograd, or it would use the new values of a tensor that it saved."""
    tensors = [tensor for tensor in map(tensor_of, buffers) if tensor is not None]
    if tensors:
        sys.modules["torch"].autograd.graph.increment_version(tensors)


@lru_cache(maxsize=256)
def element_of(dtype: Any) -> Element:
    try:
        return element_type(dtype)
    except CompileError:
        hint = "convert it with .astype() to a native number type, or a structured dtype of those"
        raise LaunchError(f"kernels cannot use an array of {dtype}", hint) from None


def describe(thing: Any) -> Buffer | None:
    """None if `thing` is not an array."""
    cls = type(thing)
    if isinstance(thing, np.ndarray):
        if hasattr(thing, "mask"):
            raise LaunchError(
                "a kernel would ignore the mask of a masked array", "pass `.filled()` or `.data`"
            )
        layout = Layout(element_of(thing.dtype), thing.shape, thing.strides)
        return Buffer(
            thing.ctypes.data, layout, None, not thing.flags.writeable, thing, memory=_mapped(thing)
        )
    if is_tensor(thing):
        return _of_torch(sys.modules["torch"], thing)
    if (cupy := sys.modules.get("cupy")) and isinstance(thing, getattr(cupy, "ndarray", ())):
        return _of_cupy(cupy, thing)
    if isinstance(thing, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        hint = "pass it as an argument to a function marked @px.op, and launch from there"
        raise LaunchError("this array is being traced by JAX, and has no memory", hint)
    if hasattr(cls, "__dlpack__"):
        return _of_dlpack(thing)
    if interface := getattr(thing, "__cuda_array_interface__", None):
        return _of_interface(thing, interface)
    return None


def _mapped(array: Any) -> Any:
    """The memory behind a view of `px.mapped(...)`."""
    while isinstance(array, np.ndarray):
        array = array.base
    return (
        array.owner
        if isinstance(array, host_views.Exposed) and getattr(array.owner, "is_mapped", False)
        else None
    )


def consumer_stream(device: Device, handle: int) -> Stream:
    """The stream given to `__dlpack__`. CuPy destroys its own unless they are held."""
    cupy = sys.modules.get("cupy")
    return borrowed_stream(device, handle, cupy and cupy.cuda.get_current_stream(device.index))


def _of_torch(torch: Any, tensor: Any) -> Buffer:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    if is_wrapped or type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"):
        raise NeedsOpError("this tensor is being traced, and has no memory", "call an op")
    if tensor.is_conj() or tensor.is_neg():
        hint = "call .resolve_conj() or .resolve_neg() first"
        raise LaunchError("this tensor's values are not the ones in its memory", hint)
    if (
        tensor.layout is not torch.strided
        or tensor.is_nested
        or not (tensor.is_cuda or tensor.is_cpu)
    ):
        raise LaunchError("kernels can use only dense CUDA and CPU tensors", "convert it first")
    element = element_of(str(tensor.dtype).removeprefix("torch."))
    layout = Layout(
        element, tuple(tensor.shape), tuple(n * element.itemsize for n in tensor.stride())
    )
    if not (address := tensor.data_ptr()) and layout.size:
        raise LaunchError("this tensor has no memory", "pass a plain tensor")
    if tensor.is_cpu:
        return Buffer(address, layout, None, False, tensor)
    device, stream = Device(f"cuda:{tensor.get_device()}"), torch.cuda.current_stream(tensor.device)
    return Buffer(
        address,
        layout,
        device,
        False,
        tensor,
        borrowed_stream(device, stream.cuda_stream, stream),
        True,
    )


def _of_cupy(cupy: Any, array: Any) -> Buffer:
    device, stream = (
        Device(f"cuda:{array.device.id}"),
        cupy.cuda.get_current_stream(array.device.id),
    )
    layout = Layout(element_of(array.dtype), array.shape, array.strides)
    return Buffer(
        array.data.ptr,
        layout,
        device,
        False,
        array,
        borrowed_stream(device, stream.ptr, stream),
        True,
    )


def _of_dlpack(thing: Any) -> Buffer:
    kind, index = thing.__dlpack_device__()
    if kind not in (dlpack.CPU, dlpack.CUDA, dlpack.CUDA_HOST, dlpack.CUDA_MANAGED):
        raise LaunchError(
            f"this array is on DLPack device type {int(kind)}", "move it to a CUDA GPU or the CPU"
        )
    device = Device(f"cuda:{index}") if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) else None
    # TensorFlow takes no stream, and waits for its own work instead.
    takes_stream = device and not type(thing).__module__.startswith("tensorflow")
    stream = LEGACY_DEFAULT_STREAM if takes_stream else None
    try:
        try:
            capsule = thing.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = thing.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, ValueError) as error:
        raise LaunchError(
            f"this array refused to export itself: {error}", "make a plain copy of it"
        ) from None
    address, layout, readonly = dlpack.read(capsule)
    readonly |= type(thing).__module__.startswith(
        "jax"
    )  # immutable, though its capsules do not say so
    return Buffer(
        address,
        layout,
        device,
        readonly,
        (thing, capsule),
        cuda_queue(backend_of(device).default_queue) if device else None,
    )


def _of_interface(thing: Any, interface: dict[str, Any]) -> Buffer:
    try:
        (address, readonly), typestr = interface["data"], interface["typestr"]
        dtype = getattr(thing, "dtype", None)
        if not isinstance(dtype, np.dtype):
            dtype = np.dtype(interface["descr"] if typestr[1] == "V" else typestr)
        layout = dense(element_of(dtype), tuple(map(int, interface["shape"])))
        layout = layout._replace(
            strides=tuple(map(int, interface.get("strides") or layout.strides))
        )
        is_valid = len(layout.strides) == len(layout.shape) and min(layout.shape, default=0) >= 0
    except (KeyError, TypeError, ValueError, IndexError):
        is_valid = False
    if not is_valid or interface.get("mask") is not None:
        raise LaunchError(
            "this `__cuda_array_interface__` is malformed or has a mask",
            "pass a plain device array",
        )
    device = device_at(address) if layout.size else Device("cuda:0")
    stream = (
        None
        if interface.get("stream") is None
        else borrowed_stream(device, interface["stream"], thing)
    )
    return Buffer(address, layout, device, readonly, thing, stream)


def device_at(address: int) -> Device:
    ordinal = api.enum("CUpointer_attribute", "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL")
    return Device(f"cuda:{int(api.call('cuPointerGetAttribute', ordinal, address))}")


def buffer_of(thing: Any) -> Buffer | None:
    return thing._buffer() if isinstance(thing, DeviceArray) else describe(thing)


def keep_record(array: DeviceArray, record: bytes, tensor: object) -> None:
    array._record, array._tensor = record, tensor


def borrowed_memory(buffer: Buffer) -> Memory:
    """Another library's GPU memory, which its owner keeps alive."""
    assert buffer.device is not None
    extent = facts(buffer.layout, buffer.address % VECTOR_BYTES)
    home = buffer.stream or cuda_queue(backend_of(buffer.device).default_queue)
    kind = TensorMemory if is_tensor(buffer.owner) else Memory
    return kind(buffer.address + extent.low, extent.high - extent.low, home, buffer.owner)
