"""`px.Array`: a typed, strided buffer on a device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi.elements import numpy_dtype
from pyptx.abi.layout import Layout
from pyptx.abi.signature import ArrayAnnotation
from pyptx.driver import allocations
from pyptx.errors import Error
from pyptx.runtime.arrays import special_memory, transfer
from pyptx.runtime.arrays.data import ArrayData, element_from
from pyptx.runtime.devices.device import Device, backend_of, current_queue, target_of
from pyptx.runtime.memory import buffers, dlpack, indexing
from pyptx.runtime.support.host_views import HostArray
from pyptx.runtime.support.tracing import refuse_in_op


class Array(ArrayData):
    """Made by `px.asarray`, `px.empty`, `px.zeros` and `px.full`. Indexing gives views.

    As an annotation, `px.Array[px.f32, 2]` asks for that element type and rank.
    """

    __slots__ = ()

    def __init__(self, *_: object) -> None:
        raise Error(
            "px.Array is not called directly", "use px.asarray, px.empty, px.zeros or px.full"
        )

    def __class_getitem__(cls, parts: Any) -> Any:
        dtype, ndim, *rest = (
            (*parts, None, None)[: max(2, len(parts))] if type(parts) is tuple else (parts, None)
        )
        if rest or not (ndim is None or (isinstance(ndim, int) and ndim >= 0)):
            raise Error(
                f"px.Array cannot take {parts!r}", "write px.Array[dtype] or px.Array[dtype, ndim]"
            )
        return ArrayAnnotation(None if dtype in (None, ..., Any) else element_from(dtype), ndim)

    @property
    def T(self) -> Array:  # noqa: N802 (NumPy's name)
        """The view with its axes reversed."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Array:
        """A view with its axes in this order."""
        return self._view(indexing.transpose(self._layout, _unwrapped(axes)))

    def reshape(self, *shape: Any) -> Array:
        """A view of another shape. It never copies."""
        return self._view(indexing.reshape(self._layout, _unwrapped(shape)))

    def view(self, dtype: Any) -> Array:
        """The same bytes as another type."""
        return self._view(indexing.reinterpret(self._layout, element_from(dtype)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-D array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy()) if self.ndim == 1 else (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.numpy().item()

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __getitem__(self, index: Any) -> Any:
        """A view; or, with an integer for every axis, that element, which waits for the device."""
        offset, layout = indexing.select(self._layout, index)
        is_element = not layout.shape and not any(
            x is ... for x in (index if type(index) is tuple else (index,))
        )
        view = self._view(layout, offset)
        return view.numpy()[()] if is_element else view

    def __setitem__(self, index: Any, value: Any) -> None:
        """Copy in a number, or a host or device array, which is broadcast."""
        offset, layout = indexing.select(self._layout, index)
        transfer.assign(self._view(layout, offset), value)

    def copy(self) -> Array:
        """A contiguous copy on the same device."""
        return transfer.copy_of(self, self._device)

    def numpy(self, copy: bool = True) -> np.ndarray[Any, Any]:
        """A copy on the host, once the work that uses this array is done.

        For managed memory and on the CPU, `copy=False` gives the memory itself.
        """
        return transfer.download(self) if copy else special_memory.host_view(self)

    def prefetch(self, device: Device | str | None = None, stream: Any = None) -> None:
        """Start moving managed memory to `device`, by default the array's own."""
        special_memory.prefetch(self, device, stream)

    def advise(
        self, advice: str, device: Device | str | None = None, *, unset: bool = False
    ) -> None:
        """For managed memory: "read_mostly", "preferred_location" or "accessed_by" `device`."""
        special_memory.advise(self, advice, device, not unset)

    def ipc_handle(self) -> Any:
        """A value that pickles, whose `open()` gives this shareable array in another process."""

        return ipc_handle(self)

    def close(self) -> None:
        """Free the memory once queued work is done with it. No view of it can be used again."""
        refuse_in_op("close an array")
        if self._memory.is_exported:
            raise Error(
                "another library may be using this array's memory",
                "drop the references to it instead",
            )
        self._memory.close()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError(
                "a px.Array reaches NumPy by a copy; on the CPU, np.from_dlpack shares it"
            )
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.DEVICE_TYPES[self._device.kind], self._device.index

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        refuse_in_op("hand an array to another library")
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
                raise BufferError(f"this array is on {self._device}")
            return dlpack.marked_as_copy(self.numpy().__dlpack__(max_version=max_version))
        if device[0] not in (dlpack.CPU, dlpack.CUDA):
            raise BufferError(f"no other library can use memory on {self._device}; call .numpy()")
        array = self.copy() if copy else self
        if device[0] == dlpack.CUDA and stream != -1:
            consumer = buffers.consumer_stream(self._device, stream or 0)
            array._gather_on(consumer)
            array._memory.use_on(consumer)  # so that the pool does not reuse it under that work
        array._memory.use_on(backend_of(self._device).default_queue)
        array._memory.is_exported = True
        capsule = dlpack.export(
            array._address, array._layout, array._readonly, array, device, max_version
        )
        return dlpack.marked_as_copy(capsule) if copy else capsule

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not target_of(self._device).has_cuda_driver:
            raise AttributeError(f"an array on {self._device} has no `__cuda_array_interface__`")
        refuse_in_op("hand an array to another library")
        queue, dtype = current_queue(self._device), numpy_dtype(self._layout.element)
        self._memory.use_on(queue)
        self._gather_on(queue)
        self._memory.is_exported = True
        return {
            "version": 3,
            "data": (self._address if self.size else 0, self._readonly),
            "shape": self.shape,
            "strides": None if self._layout.is_contiguous else self.strides,
            "typestr": dtype.str,
            "descr": dtype.descr,
            "stream": queue.handle or 1,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.numpy(), self.dtype, self._device)

    def __repr__(self) -> str:
        return f"<px.Array of {self.dtype!r}, shape {self.shape}, on {self._device}>"


def _unwrapped(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(parts[0]) if len(parts) == 1 and isinstance(parts[0], (tuple, list)) else parts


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
        return Array._at(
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


def _unpickled(host: HostArray, dtype: Any, device: Device) -> Array:
    return transfer.uploaded(Array, host, element_from(dtype), device)
