"""What an array is: a layout at an address in a device's memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

from pyptx.abi.elements import Element, element_type, public_type
from pyptx.abi.layout import Layout
from pyptx.errors import CompileError, Error
from pyptx.runtime.devices.device import Device, backend_of, current_queue
from pyptx.runtime.devices.protocols import Memory, Queue
from pyptx.runtime.memory.buffers import Buffer, DeviceArray, borrowed_memory
from pyptx.runtime.support.tracing import current_tracer


def element_from(dtype: Any) -> Element:
    try:
        return element_type(
            str(dtype)[6:] if str(type(dtype)) == "<class 'torch.dtype'>" else dtype
        )
    except CompileError as error:
        raise Error(error.message, error.hint) from None


@contextmanager
def in_turn(arrays: Sequence[ArrayData]) -> Iterator[None]:
    """Work on the current stream comes after all earlier work on `arrays`, and before any later."""
    queue = current_queue(arrays[0].device)
    known = {x.handle: x for array in arrays for x in array._memory.streams}
    others = [] if queue.capture else [x for x in known.values() if not queue.is_same(x)]
    for other in others:
        queue.wait(other)
    yield
    for other in others:
        other.wait(queue)


class ArrayData(DeviceArray):
    """An array without the methods that copy. `px.Array` adds those, and they are built on this."""

    __slots__ = ("__weakref__", "_address", "_device", "_layout", "_memory", "_readonly")
    _address: int
    _device: Device
    _layout: Layout
    _memory: Memory
    _readonly: bool
    _record: bytes | None

    @classmethod
    def _at(
        cls, memory: Memory, address: int, layout: Layout, device: Device, readonly: bool = False
    ) -> Self:
        array = cls.__new__(cls)
        array._memory, array._address, array._layout = memory, address, layout
        array._device, array._readonly, array._record = device, readonly, None
        return array

    @classmethod
    def _empty(cls, layout: Layout, device: Device) -> Self:
        if tracer := current_tracer.get():
            return cast(Self, tracer.empty(layout, device))
        memory = backend_of(device).allocate(layout.nbytes, current_queue(device))
        return cls._at(memory, memory.address, layout, device)

    @classmethod
    def _borrowing(cls, buffer: Buffer) -> Self:
        assert buffer.device is not None
        memory = borrowed_memory(buffer)
        return cls._at(memory, buffer.address, buffer.layout, buffer.device, buffer.readonly)

    def _view(self, layout: Layout, offset: int = 0) -> Self:
        return self._at(self._memory, self._address + offset, layout, self._device, self._readonly)

    def _buffer(self) -> Buffer:
        return Buffer(
            self._address, self._layout, self._device, self._readonly, self, memory=self._memory
        )

    def _gather_on(self, queue: Queue) -> None:
        """Make `queue` wait for the work on this array, on whichever stream that is."""
        for stream in self._memory.streams:
            queue.wait(stream)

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
