"""How a plan reads each library's arrays, and finds the stream that they are on."""

from __future__ import annotations

import ctypes
import itertools
import struct
import sys
from functools import lru_cache
from typing import Any, cast

from pyptx.abi.layout import Layout, dense
from pyptx.abi.types import ScalarType
from pyptx.driver.memory import Memory
from pyptx.runtime.devices.device import Device, current_stream_variable, target_of
from pyptx.runtime.devices.streams import Stream
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.assembler import (
    BYTES_CONTENTS,
    WORD,
    Assembler,
    Held,
    Unplannable,
)
from pyptx.runtime.launch.native.format import Operation
from pyptx.runtime.memory import buffers, dlpack
from pyptx.runtime.memory.buffers import Buffer, DeviceArray

# A px.Array's record has these words, and then its address, its lengths and its strides.
_KIND, _KNOWN_STREAMS = BYTES_CONTENTS, BYTES_CONTENTS + WORD
_DESCRIBE_TENSOR, _CURRENT_STREAM = 5, 6  # words of DLPack's exchange table
_DLPACK = dlpack.Tensor

_kinds: dict[object, int] = {}
_next_kind = itertools.count(1).__next__


@lru_cache(maxsize=4096)
def _record_format(layout: Layout, *rest: object) -> tuple[int, bytes]:
    key = layout.element, len(layout.shape), *rest
    kind = _kinds.get(key) or _kinds.setdefault(key, _next_kind())
    return kind, struct.pack(f"{2 * len(layout.shape)}q", *layout.shape, *layout.strides)


def _make_record(array: DeviceArray) -> bytes:
    buffer = buffers.buffer_of(array)
    assert buffer and buffer.memory
    tensor = buffers.tensor_of(buffer)
    kind, numbers = _record_format(buffer.layout, buffer.device, buffer.readonly, tensor is None)
    known_streams = cast(Memory, buffer.memory).known_streams()
    record = struct.pack("3q", kind, known_streams, buffer.address) + numbers
    buffers.keep_record(array, record, tensor)
    return record


def _exchange_table() -> tuple[int, ...]:
    capsule = getattr(sys.modules["torch"].Tensor, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        raise Unplannable
    table = dlpack.capsule_pointer(capsule, dlpack.capsule_name(capsule))
    words = struct.unpack("7q", ctypes.string_at(table, 7 * WORD))
    major_version = words[0] & 0xFFFFFFFF
    if major_version != 1 or not (words[_DESCRIBE_TENSOR] and words[_CURRENT_STREAM]):
        raise Unplannable
    return words


def _keep_for_stream(*tensors: Any) -> None:
    """After a launch on a stream of PyTorch's other than its default one."""
    stream = sys.modules["torch"].cuda.current_stream(tensors[0].device)
    for tensor in tensors:
        tensor.record_stream(stream)


class Arrays:
    """The arrays of one plan.

    Each becomes a Buffer of symbols, whose `owner` is the held PyTorch tensor, if there is one.
    """

    def __init__(self, assembler: Assembler, device: Device) -> None:
        self._plan, self._device = assembler, device
        self.tensors: list[Held] = []
        self._known_streams: list[Held] = []
        self._framework_streams: list[int] = []
        self._needs_keeping = False
        self.are_foreign = False  # any of them

    def read(self, thing: Held) -> Buffer:
        self._plan.require_type(thing)
        array, torch = thing.value, sys.modules.get("torch")
        if isinstance(array, DeviceArray):
            read = self._read_ours
        elif torch and type(array) in (torch.Tensor, torch.nn.Parameter):
            read = self._read_tensor
        elif type(array) is getattr(sys.modules.get("cupy"), "ndarray", None):
            read = self._read_cupy
        else:
            raise Unplannable
        model = buffers.buffer_of(array)
        assert model is not None
        is_here = (model.device or Device("cpu")) is self._device
        if not is_here or len(model.layout.shape) > format.MAX_RANK:
            raise Unplannable
        return read(thing, model)

    def _symbolic(
        self, model: Buffer, address: int, shape: list[int], strides: list[int], tensor: Held | None
    ) -> Buffer:
        layout = Layout(model.layout.element, tuple(shape), tuple(strides))
        return Buffer(address, layout, self._device, model.readonly, tensor)

    def _read_ours(self, thing: Held, /, model: Buffer) -> Buffer:
        plan, layout = self._plan, model.layout
        operands = plan.attribute(thing, "_record"), plan.object(_make_record), thing
        record = Held(plan.emit(Operation.call_if_none, *operands), _make_record(thing.value))
        plan.emit(Operation.require_at, record, _KIND, struct.unpack_from("q", record.value)[0])
        words = 0, model.address, *layout.shape, *layout.strides
        known_streams, *numbers = plan.load_numbers(record, _KNOWN_STREAMS, words)
        self._known_streams.append(Held(known_streams.place, None))
        tensor = None if buffers.tensor_of(model) is None else plan.attribute(thing, "_tensor")
        end = 1 + len(layout.shape)
        return self._symbolic(model, numbers[0], numbers[1:end], numbers[end:], tensor)

    def _describe_tensor(self, tensor: Held) -> Held:
        """The address of a DLPack tensor, in the plan's frame."""
        plan = self._plan
        described = plan.locate(plan.reserve(bytes(ctypes.sizeof(_DLPACK))))
        function = _exchange_table()[_DESCRIBE_TENSOR]
        plan.emit(
            Operation.require, plan.call_c(Operation.call_c_int, function, tensor, described), 0
        )
        plan.emit(Operation.require_at, described, _DLPACK.byte_offset.offset, 0)
        place = dlpack.DEVICE_TYPES[self._device.kind] | self._device.index << 32
        plan.emit(Operation.require_at, described, _DLPACK.device_type.offset, place)
        return described

    def _read_tensor(self, tensor: Held, /, model: Buffer) -> Buffer:
        plan, (element, shape, _) = self._plan, model.layout
        assert isinstance(element, ScalarType)
        described = self._describe_tensor(tensor)
        code, bits = dlpack.type_code(element)
        rank_and_type = len(shape) | (code | bits << 8 | 1 << 16) << 32
        plan.emit(Operation.require_at, described, _DLPACK.ndim.offset, rank_and_type)
        address = plan.load_number(described, _DLPACK.data.offset, model.address)
        if not address:  # it is empty, or has no memory at all
            raise Unplannable
        shape_at, strides_at = plan.load_words(described, _DLPACK.shape.offset, [None, None])
        lengths = plan.load_numbers(shape_at, 0, shape)
        steps = plan.load_numbers(strides_at, 0, tensor.value.stride())
        self.tensors.append(tensor)
        self.are_foreign = True
        self._note_tensor_stream()
        return self._symbolic(
            model, address, lengths, [n * element.itemsize for n in steps], tensor
        )

    def _note_tensor_stream(self) -> None:
        if len(self.tensors) == 1 and target_of(self._device).has_cuda_driver:
            plan, function = self._plan, _exchange_table()[_CURRENT_STREAM]
            found = plan.locate(plan.reserve(bytes(WORD)))
            args = dlpack.CUDA, self._device.index, found
            plan.emit(Operation.require, plan.call_c(Operation.call_c_int, function, *args), 0)
            handle = sys.modules["torch"].cuda.current_stream(self._device.index).cuda_stream
            self._framework_streams.append(plan.load_number(found, 0, handle))

    def _read_cupy(self, array: Held, /, model: Buffer) -> Buffer:
        plan, cupy = self._plan, sys.modules["cupy"]
        dtype, memory = plan.attribute(array, "dtype"), plan.attribute(array, "data")
        if dtype.value.isbuiltin:  # there is only one object for each
            plan.require_same(dtype)
        else:
            plan.require_equal(dtype)
        plan.require_same(plan.attribute(memory, "device_id"))  # as for any small integer
        # Python keeps its arrays alive for a stream that is not the default.
        stream = plan.ask(cupy.cuda.get_current_stream, self._device.index)
        if plan.integer(plan.attribute(stream, "ptr")):
            raise Unplannable
        self._framework_streams.append(0)
        address = plan.integer(plan.attribute(memory, "ptr"))
        _, shape, strides = self._cupy_layout(array, model.layout)
        return self._symbolic(model, address, list(shape), list(strides), None)

    def _cupy_layout(self, array: Held, model: Layout) -> Layout:
        """CuPy makes a new tuple for `shape` and for `strides`, which is slow."""
        plan = self._plan

        def numbers(name: str) -> tuple[int, ...]:
            return tuple(map(plan.integer, plan.items(plan.attribute(array, name))))

        if not array.value._c_contiguous or model != dense(model.element, model.shape):
            return Layout(model.element, numbers("shape"), numbers("strides"))
        plan.require_same(plan.attribute(array, "_c_contiguous"))
        if len(model.shape) != 1:
            return dense(model.element, numbers("shape"))
        plan.require_same(plan.attribute(array, "ndim"))
        return dense(model.element, (plan.integer(plan.attribute(array, "size")),))

    def address_of_new(self, made: Held, library: str, example: int) -> Any:
        """Of an array that the plan has just made."""
        plan = self._plan
        if library == "torch":
            return plan.load_number(self._describe_tensor(made), _DLPACK.data.offset, example)
        for name in ("data", "ptr") if library == "cupy" else ("_address",):
            made = plan.call_c(Operation.call_c_object, "PyObject_GetAttr", made, plan.object(name))
        return plan.integer(Held(made.place, example))

    def belong_to_xla(self, stream: int) -> None:
        """It gives addresses and a stream, and keeps the memory alive itself."""
        self._framework_streams.append(stream)
        self.are_foreign = True

    def require_plain_tensors(self) -> None:
        """DLPack does not show that a tensor is lazily negated or conjugated."""
        for tensor in self.tensors:
            cls = sys.modules["torch"].Tensor
            self._plan.require_answer(cls.is_neg, tensor)
            if tensor.value.is_complex():
                self._plan.require_answer(cls.is_conj, tensor)

    def choose_stream(self, given: Held | None) -> int:
        """The handle of the stream that was `given`, or else of the one that Python would use."""
        plan = self._plan
        if given is None or given.value is None:
            if given:
                plan.require_same(given)
            given = plan.ask(current_stream_variable.get)
        if given.value is None:
            plan.require_same(given)
            handles = self._framework_streams or [0]
        else:
            handles = [self._handle_of(given), *self._framework_streams]
        chosen, *others = handles
        if any(other != chosen for other in others):
            raise Unplannable
        for known in self._known_streams:
            plan.emit(Operation.require_known, known, chosen)
        self._needs_keeping = bool(self.tensors and chosen)
        return chosen

    def _handle_of(self, stream: Held) -> Any:
        plan = self._plan
        if not isinstance(stream.value, Stream):
            raise Unplannable
        plan.require_type(stream)
        record = plan.attribute(stream, "_record")
        if record.value is None or stream.value.device is not self._device:
            raise Unplannable
        plan.require_type(record)
        context, handle = struct.unpack("2q", record.value)
        plan.emit(Operation.require_at, record, BYTES_CONTENTS, context)
        return plan.load_number(record, BYTES_CONTENTS + WORD, handle)

    def finish(self, written: list[Held]) -> None:
        """Tell PyTorch what the launches did."""
        if written:  # what `increment_version` calls; through Python it would add a tenth
            self._plan.call(sys.modules["torch"]._C._increment_version, tuple(written))
        if self._needs_keeping:
            self._plan.call(_keep_for_stream, *self.tensors)
