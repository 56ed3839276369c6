"""`px.Array`: a typed, strided buffer on a device."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pyptx.errors import CompileError, Error
from pyptx.lang.layout import Element, element_type, numpy_dtype, public_type
from pyptx.lang.signature import ArrayAnnotation, ArrayBase
from pyptx.runtime import dlpack, foreign, indexing
from pyptx.runtime.device import Device, current_queue
from pyptx.runtime.layout import Layout


def element_from(dtype: Any) -> Element:
    try:
        return element_type(
            str(dtype)[6:] if str(type(dtype)) == "<class 'torch.dtype'>" else dtype
        )
    except CompileError as error:
        raise Error(error.message, error.hint) from None


class Array(ArrayBase):
    """Made by `px.asarray`, `px.empty`, `px.zeros` and `px.full`. Indexing gives views.

    As an annotation, `px.Array[px.f32, 2]` asks for that element type and rank.
    """

    __slots__ = (
        "__weakref__",
        "_address",
        "_device",
        "_layout",
        "_memory",
        "_readonly",
        "_record",
        "_tensor",
    )

    _address: int
    _device: Device
    _layout: Layout
    _memory: Any
    _readonly: bool
    _record: bytes | None  # what the native launcher reads
    _tensor: object  # set with the record, if the memory is a PyTorch tensor's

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
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as in NumPy."""
        return self._layout.strides

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._layout.size

    @property
    def itemsize(self) -> int:
        """Bytes for each element."""
        return self._layout.element.itemsize

    @property
    def nbytes(self) -> int:
        """Bytes of all its elements."""
        return self._layout.nbytes

    @property
    def dtype(self) -> Any:
        """A scalar type such as `px.f32`, a struct's class, or a structured dtype."""
        return public_type(self._layout.element)

    @property
    def device(self) -> Device:
        """Where it lives."""
        return self._device

    @property
    def is_contiguous(self) -> bool:
        """In C order."""
        return self._layout.is_contiguous

    @property
    def address(self) -> int:
        """Of the first element, on the device. It is valid while the array is alive."""
        return self._address

    @property
    def T(self) -> Array:  # noqa: N802 (NumPy's name)
        """The view with its axes reversed."""
        return self.transpose()

    def _view(self, layout: Layout, offset: int = 0) -> Array:
        return make_array(
            self._memory, self._address + offset, layout, self._device, self._readonly
        )

    def _buffer(self) -> foreign.Buffer:
        return foreign.Buffer(
            self._address, self._layout, self._device, self._readonly, self, memory=self._memory
        )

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
        from pyptx.runtime import transfer

        offset, layout = indexing.select(self._layout, index)
        transfer.assign(self._view(layout, offset), value)

    def copy(self) -> Array:
        """A contiguous copy on the same device."""
        from pyptx.runtime import transfer

        return transfer.copy_of(self, self._device)

    def numpy(self, copy: bool = True) -> np.ndarray[Any, Any]:
        """A copy on the host, once the work that uses this array is done.

        For managed memory and on the CPU, `copy=False` gives the memory itself.
        """
        from pyptx.runtime import special_memory, transfer

        return transfer.download(self) if copy else special_memory.host_view(self)

    def prefetch(self, device: Device | str | None = None, stream: Any = None) -> None:
        """Start moving managed memory to `device`, by default the array's own."""
        from pyptx.runtime import special_memory

        special_memory.prefetch(self, device, stream)

    def advise(
        self, advice: str, device: Device | str | None = None, *, unset: bool = False
    ) -> None:
        """For managed memory: "read_mostly", "preferred_location" or "accessed_by" `device`."""
        from pyptx.runtime import special_memory

        special_memory.advise(self, advice, device, not unset)

    def ipc_handle(self) -> Any:
        """A value that pickles, whose `open()` gives this shareable array in another process."""
        from pyptx.runtime import special_memory

        return special_memory.ipc_handle(self)

    def close(self) -> None:
        """Free the memory once queued work is done with it. No view of it can be used again."""
        if getattr(self._memory, "is_exported", False):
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
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
                raise BufferError(f"this array is on {self._device}")
            return dlpack.marked_as_copy(self.numpy().__dlpack__(max_version=max_version))
        if device[0] not in (dlpack.CPU, dlpack.CUDA):
            raise BufferError(f"no other library can use memory on {self._device}; call .numpy()")
        array = self.copy() if copy else self
        if device[0] == dlpack.CUDA and stream != -1:
            consumer = foreign.consumer_stream(self._device, stream or 0)
            array._gather_on(consumer)
            array._memory.use_on(consumer)  # so that the pool does not reuse it under that work
        array._memory.use_on(self._device._backend.default_queue)
        array._memory.is_exported = True
        capsule = dlpack.export(
            array._address, array._layout, array._readonly, array, device, max_version
        )
        return dlpack.marked_as_copy(capsule) if copy else capsule

    def _gather_on(self, queue: Any) -> None:
        """Make `queue` wait for the work on this array, on whichever stream that is."""
        for stream in self._memory.streams:
            queue.wait(stream)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._device.kind != "cuda":
            raise AttributeError(f"an array on {self._device} has no `__cuda_array_interface__`")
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
        from pyptx.runtime.creation import asarray

        return asarray, (self.numpy(), self.dtype, self._device)

    def __repr__(self) -> str:
        return f"<px.Array of {self.dtype!r}, shape {self.shape}, on {self._device}>"


def _unwrapped(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(parts[0]) if len(parts) == 1 and isinstance(parts[0], (tuple, list)) else parts


def make_array(
    memory: Any, address: int, layout: Layout, device: Device, readonly: bool = False
) -> Array:
    array = Array.__new__(Array)
    array._memory, array._address, array._layout = memory, address, layout
    array._device, array._readonly, array._record = device, readonly, None
    return array


def buffer_of(thing: Any) -> foreign.Buffer | None:
    return thing._buffer() if isinstance(thing, Array) else foreign.describe(thing)
