"""Adds launches to a plan. Each is modelled on one that the Python path has just made."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from pyptx.abi import questions, slots
from pyptx.abi.signature import (
    SMALL,
    SMALL_GRID,
    TensorMap,
)
from pyptx.driver import api, tensor_map
from pyptx.ir.types import I64
from pyptx.runtime.devices import tensor_maps
from pyptx.runtime.devices.device import Device, backend_of, current_device_variable, target_of
from pyptx.runtime.devices.protocols import Program
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.arrays import Arrays
from pyptx.runtime.launch.native.assembler import (
    WORD,
    Assembler,
    Held,
    Unplannable,
    python_function,
)
from pyptx.runtime.launch.native.format import Operation
from pyptx.runtime.launch.native.packing import Packer
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.support.callers import reraise
from pyptx.runtime.support.geometry import Geometry
from pyptx.runtime.support.tracing import current_tracer
from pyptx.runtime.symbolic.symbols import example, is_symbol, pinned

_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # among the `extra` words of cuLaunchKernel
_STARTS_EARLY = struct.pack("i4xi60x", 6, 1)  # a CUlaunchAttribute: programmatic serialization


class _Launch(NamedTuple):
    request: Request
    geometry: Geometry
    parameters: int  # their offset in the frame
    size: int


class Launches:
    """Everything is checked and packed for all launches, before the first is made."""

    def __init__(self, assembler: Assembler, device: Device) -> None:
        self._plan, self._device = assembler, device
        self.arrays = Arrays(assembler, device)
        self._is_cuda = target_of(device).has_cuda_driver
        self._launches: list[_Launch] = []
        self._written: dict[int, Held] = {}

    def add(self, request: Request, geometry: Geometry, sources: Sequence[Any]) -> None:
        """`sources` stand for the arguments, one for each parameter.

        Each is a held object; or a symbol, a Buffer of symbols, a constant, or a group of those.
        """
        recipe = request.recipe
        if recipe is None or request.needs_workspace or len(request.arrays) > format.MAX_ARRAYS:
            raise Unplannable
        if "pipeline" in recipe.binary.details:  # it runs through OptiX
            raise Unplannable
        if not geometry.blocks:
            return
        maps = self._tensor_maps_of(request.program)
        size = maps[-1][0] + tensor_map.SIZE if maps else len(request.parameters)
        at = self._plan.reserve(request.parameters.ljust(size, b"\0"), format.FRAME_ALIGN)
        packer = Packer(self._plan, self.arrays, request, at)
        for source in sources:
            packer.pack(source)
        packer.require_overlaps()
        self._require_geometry(request, geometry)
        layouts = [buffer.layout for buffer in packer.buffers]
        for question, _ in recipe.answers:
            pinned(questions.answer(question, layouts, geometry.block))
        for fields in recipe.binary.tensor_maps:
            spec = TensorMap(*fields)
            tensor_maps.problem_with(spec, _map_fields(spec, packer.buffers[spec.array]))
        for offset, spec in maps:
            self._encode_map(spec, packer.buffers[spec.array], at + offset)
        for number in request.written:
            self.note_write(packer.buffers[number])
        self._launches.append(_Launch(request, geometry, at, size))

    def note_write(self, buffer: Buffer) -> None:
        if tensor := buffer.owner:
            self._written[tensor.place] = tensor

    def _tensor_maps_of(self, program: Any) -> list[tuple[int, TensorMap]]:
        return program.tensor_maps if self._is_cuda else []

    def _require_geometry(self, request: Request, geometry: Geometry) -> None:
        assert request.recipe is not None
        program: Any = request.program
        binary, require = request.recipe.binary, self._require_between
        if request.geometry.grid[0] < SMALL_GRID:
            require(geometry.grid[0], 1, SMALL_GRID - 1)
        else:
            require(geometry.grid[0], SMALL_GRID, I64.max)
        for size in geometry.cluster:
            pinned(size)
        require(geometry.threads, 1, min(program.max_threads, request.recipe.max_threads or SMALL))
        most_shared = self._device.max_shared_bytes - binary.shared_bytes
        if self._is_cuda:
            most_shared = min(most_shared, program.allowed_shared - program.hosted_shared)
        require(geometry.shared, binary.dynamic_shared_bytes, most_shared)

    def _require_between(self, number: int, low: int, high: int) -> None:
        if is_symbol(number):
            self._plan.emit(Operation.require_between, number, low, high)

    def _encode_map(self, spec: TensorMap, buffer: Buffer, offset: int) -> None:
        plan = self._plan
        address, shape, strides, *_ = tensor_maps.describe(spec, _map_fields(spec, buffer))
        lists = [self._array_of(x, size) for x, size in ((shape, 8), (strides, 8))]
        lists += [self._array_of(x, 4) for x in (spec.box, spec.step)]
        type, *settings = tensor_map.settings(spec.itemsize, spec.swizzle)
        args: Any = plan.locate(offset), type, len(shape), address, *lists, *settings
        status = plan.call_c(Operation.call_c_int, api.address_of("cuTensorMapEncodeTiled"), *args)
        plan.emit(Operation.require, status, 0)

    def _array_of(self, numbers: Sequence[Any], size: int) -> Held:
        """The address of a C array."""
        return self._struct_of([(x, size) for x in numbers])

    def _struct_of(self, fields: Sequence[tuple[Any, int]]) -> Held:
        """The address of numbers, each of so many bytes, with nothing between them."""
        known = [(0 if isinstance(x, Held) else example(x), size) for x, size in fields]
        start = at = self._plan.reserve(b"".join(x.to_bytes(size, "little") for x, size in known))
        for number, size in fields:
            if isinstance(number, Held) or is_symbol(number):
                self._plan.emit(Operation.store, at, number, size)
            at += size
        return self._plan.locate(start)

    def require_surroundings(self, given_stream: Held | None = None) -> None:
        """The last checks. They seldom tell one plan from another, so they come after the rest."""
        plan = self._plan
        plan.require_answer(current_tracer.get)
        self.arrays.require_plain_tensors()
        self._stream = self.arrays.choose_stream(given_stream)
        if self._is_cuda:
            found = plan.locate(plan.reserve(bytes(WORD)))
            plan.call_c(Operation.call_c_int, api.address_of("cuCtxGetCurrent"), found)
            plan.emit(Operation.require_at, found, 0, self._device.context.handle)
        else:
            plan.require_answer(current_device_variable.get)  # it is where host tensors go
        for launch in self._launches:
            assert launch.request.recipe is not None
            plan.require_guards(launch.request.recipe.guards)

    def commit(self) -> None:
        plan = self._plan
        shared = [self._shared_bytes(x) for x in self._launches]
        plan.emit(Operation.commit)
        for launch, shared_bytes in zip(self._launches, shared, strict=True):
            plan.keep(launch.request.program)
            if self._is_cuda:
                self._launch_on_gpu(launch, shared_bytes)
            else:
                self._launch_on_host(launch)
        self.arrays.finish(list(self._written.values()))
        if not self._is_cuda and self.arrays.are_foreign:
            plan.call(_raise_failures, self._device)

    def _shared_bytes(self, launch: _Launch) -> int:
        program: Any = launch.request.program
        return launch.geometry.shared + (program.hosted_shared if self._is_cuda else 0)

    def _launch_on_gpu(self, launch: _Launch, shared_bytes: int) -> None:
        plan, program = self._plan, cast(Any, launch.request.program)
        size = plan.locate(plan.reserve(struct.pack("q", launch.size)))
        words = _BUFFER_POINTER, plan.locate(launch.parameters), _BUFFER_SIZE, size, 0
        sizes = *launch.geometry.grid, *launch.geometry.block, shared_bytes
        name, args = "cuLaunchKernel", [program.function.handle, *sizes, self._stream]
        if program.starts_early:
            name, args = "cuLaunchKernelEx", [self._early_settings(sizes), program.function.handle]
        extra = self._array_of(words, WORD)
        status = plan.call_c(Operation.call_c_waiting, api.address_of(name), *args, 0, extra)
        box = python_function("PyLong_FromLongLong")
        plan.emit(Operation.call_unless_zero, status, plan.object(_raise_status), box)

    def _early_settings(self, sizes: Sequence[int]) -> Held:
        """A CUlaunchConfig: seven u32 and a gap, the stream, the attributes, and their count."""
        plan = self._plan
        attribute = plan.locate(plan.reserve(_STARTS_EARLY))
        fields = [(x, 4) for x in (*sizes, 0)] + [(x, WORD) for x in (self._stream, attribute, 1)]
        return self._struct_of(fields)

    def _launch_on_host(self, launch: _Launch) -> None:
        plan, request, geometry = self._plan, launch.request, launch.geometry
        assert request.recipe is not None
        operands = plan.locate(launch.parameters), launch.size
        parameters = plan.call_c(Operation.call_c_object, "PyBytes_FromStringAndSize", *operands)
        shape = geometry.grid, geometry.block, geometry.shared, request.geometry.cluster
        has_log = request.recipe.binary.has_log
        plan.call(_run_on_host, request.program, shape, parameters, has_log, again=True)


def _raise_status(status: int) -> None:
    reraise(api.failure("cuLaunchKernel", status))


def _run_on_host(
    program: Program, shape: tuple[Any, ...], parameters: bytes, has_log: bool
) -> None:
    backend = backend_of(Device("cpu"))
    if has_log:  # each thread has its own
        start = len(parameters) - slots.LOG_FORMAT.size
        _, number = slots.LOG_FORMAT.unpack_from(parameters, start)
        parameters = parameters[:start] + slots.LOG_FORMAT.pack(backend.log_address(), number)
    program.launch(Geometry(*shape), parameters, backend.default_queue)


def _raise_failures(device: Device) -> None:
    """As on the Python path, a launch with host arrays waits."""
    backend_of(device).synchronize()


def _map_fields(spec: TensorMap, buffer: Buffer) -> tensor_maps.Fields:
    _, shape, strides = buffer.layout
    steps = [strides[axis] // spec.itemsize for axis in spec.axes]
    return tensor_maps.Fields(buffer.address, [shape[axis] for axis in spec.axes], steps)
