"""Writes down a launch that succeeded, so that the native launcher can repeat ones like it."""

from __future__ import annotations

import ctypes
import itertools
import struct
import sys
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from types import MethodType
from typing import Any, cast

import numpy as np

from pyptx.abi import slots, types
from pyptx.abi.layout import Facts, Layout, facts
from pyptx.abi.signature import (
    SMALL,
    VECTOR_BYTES,
    ArrayArg,
    ConstArg,
    GroupArg,
    NumberArg,
    Signature,
    TensorMap,
)
from pyptx.abi.types import ir_type, part_count
from pyptx.capture.dependencies import CALL_GUARD
from pyptx.capture.reads import MISSING
from pyptx.driver import api, tensor_map
from pyptx.driver.memory import Memory
from pyptx.ir.types import F32, F64, I64
from pyptx.runtime.devices.device import Device, current_stream_variable, target_of
from pyptx.runtime.jit.reflection import Leaf, Reflection
from pyptx.runtime.jit.variants import Variant
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.format import Kind, Plan, Step
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.memory import buffers, dlpack
from pyptx.runtime.memory.buffers import DeviceArray
from pyptx.runtime.support.geometry import Geometry

_LAUNCHES_BEFORE_LOADING = 16  # a process that launches less would never earn the time back
_MAX_PLANS = 8
_EQUAL = 2  # CPython's Py_EQ

_ARRAY_KINDS = (Kind.array, Kind.described, Kind.tensor)
_HEADER = struct.Struct("6q")

_launcher: Callable[..., None] | None = None
_launch_count = itertools.count(1).__next__
_keys: dict[object, int] = {}
_next_key = itertools.count(1).__next__


def _pack(words: list[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def _record_key(kind: object) -> int:
    return _keys.get(kind) or _keys.setdefault(kind, _next_key())


def _record(key: int, streams: int, address: int, found: Facts) -> bytes:
    header = (
        key,
        streams,
        address + found.low,
        address + found.high,
        1 + len(found.packed) // 8,
        address,
    )
    return _HEADER.pack(*header) + found.packed


def make_record(array: DeviceArray) -> bytes:
    buffer = buffers.buffer_of(array)
    assert buffer and buffer.memory
    found, tensor = facts(buffer.layout, buffer.address % VECTOR_BYTES), buffers.tensor_of(buffer)
    key = _record_key((found.argument, buffer.device, buffer.readonly, tensor is not None))
    record = _record(key, cast(Memory, buffer.memory).known_streams(), buffer.address, found)
    buffers.keep_record(array, record, tensor)
    return record


@lru_cache(maxsize=1024)
def _cupy_facts(
    dtype: Any, shape: Any, strides: Any, misalignment: int, ordinal: int
) -> tuple[int, Facts]:
    found = facts(Layout(buffers.element_of(dtype), shape, strides), misalignment)
    return _record_key((found.argument, ordinal)), found


def _cupy_record(array: Any) -> bytes:
    """A key of 0 matches no plan: CuPy's other streams are left to the Python path."""
    memory = array.data
    address, ordinal = memory.ptr, memory.device_id
    key, found = _cupy_facts(
        array.dtype, array.shape, array.strides, address % VECTOR_BYTES, ordinal
    )
    return _record(
        0 if sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr else key, 0, address, found
    )


def _protect(*args: Any) -> None:
    """After a launch on a stream of PyTorch's other than its default one."""
    torch, stream = sys.modules["torch"], None
    for arg in args:
        if isinstance(arg, tuple):
            _protect(*arg)
        elif isinstance(arg, torch.Tensor):
            arg.record_stream(stream := stream or torch.cuda.current_stream(arg.device))


def _load() -> None:
    global _launcher
    from pyptx.runtime.launch.native import loading

    if loading.is_supported():
        functions = {
            name: api.address_of(name) for name in format.Api.__members__ if name[:2] == "cu"
        }
        _launcher = loading.load(functions, OBJECTS)


OBJECTS: dict[str, object] = {
    "none": None,
    "false": False,
    "is_neg_name": "is_neg",
    "record_name": "_record",
    "dict_name": "__dict__",
    "tensor_name": "_tensor",
    "make_record": make_record,
    "protect": _protect,
    "stream_variable": current_stream_variable,
}


def _mode(small_grid: bool, cluster: tuple[int, int, int], cooperative: bool) -> int:
    """A cluster's shape is compiled in. Only the launch in Python can be cooperative."""
    return -1 if cooperative else int.from_bytes(bytes([small_grid, *cluster]), "little")


def configuration(
    geometry: Geometry, holder: list[Any], fallback: Any, stream: Any
) -> tuple[Any, ...]:
    threads = geometry.threads if geometry.blocks else sys.maxsize
    words = [*geometry.grid, *geometry.block, min(geometry.shared, SMALL), threads]
    return (
        _pack([*words, _mode(*geometry.mode), geometry.assumed_threads]),
        holder,
        fallback,
        stream,
    )


def redirected(launcher: Any, stream: Any) -> Callable[..., None] | None:
    """A native launcher like `launcher`, but for `stream`; None if that one is not native."""
    if _launcher is None or launcher.__func__ is not _launcher:
        return None
    words, holder, fallback, _ = launcher.__self__
    return MethodType(
        _launcher, (words, holder, partial(fallback.func, fallback.args[0], stream), stream)
    )


class Plans:
    """The plans of one kernel."""

    def __init__(self) -> None:
        self._holder: list[tuple[tuple[bytes, object], ...]] = [()]

    def launcher(
        self, geometry: Geometry, fallback: Callable[..., None], stream: Any
    ) -> Callable[..., None]:
        if _launcher is None or not self._holder[0]:
            return MethodType(self._before_native, (geometry, fallback, stream))
        return MethodType(_launcher, configuration(geometry, self._holder, fallback, stream))

    def _before_native(self, settings: tuple[Any, ...], /, *args: Any, **keywords: Any) -> None:
        (self.launcher(*settings) if self._holder[0] else settings[1])(*args, **keywords)

    def consider(
        self, variant: Variant, signature: Signature, reflection: Reflection, request: Request
    ) -> bool:
        """Make a plan of this launch, if that looks worthwhile. Returns whether it is the first."""
        if not target_of(request.device).has_cuda_driver or _mode(*signature[2:]) < 0:
            return False
        if _launch_count() == _LAUNCHES_BEFORE_LOADING:
            _load()
        if _launcher is None:
            return False
        variant.launches += 1
        if variant.launches < 2 or (variant.launches > 16 and variant.launches % 64):
            return False  # it is new, or something about it keeps defeating its plans
        if (plan := build(variant, signature, reflection, request)) is None:
            return False
        earlier = self._holder[0]
        self._holder[0] = (
            plan,
            *[other for other in earlier if other[0] != plan[0]][: _MAX_PLANS - 1],
        )
        return not earlier


def build(
    variant: Variant, signature: Signature, reflection: Reflection, request: Request
) -> tuple[bytes, object] | None:
    """The plan's words, and the objects whose addresses are among them."""
    device, count = request.device, len(reflection.arrays)
    if not 0 < count <= format.MAX_ARRAYS or len(reflection.leaves) > format.MAX_OBJECTS:
        return None
    if any(array.buffer.device is not device for array in reflection.arrays):
        return None
    kept: list[object] = [variant]
    steps: list[list[int]] = []
    leaves = iter(reflection.leaves)
    if not all(
        _add_steps(steps, kept, leaves, -1, place, device) for place in range(len(signature.args))
    ):
        return None
    arrays = [step for step in steps if step[Step.kind] in _ARRAY_KINDS]
    for number in variant.binary.written:
        tensor = buffers.tensor_of(reflection.arrays[number].buffer)
        arrays[number][Step.writes_tensor] = tensor is not None
    written_tensors = sum(step[Step.writes_tensor] for step in steps)
    # What `increment_version` calls; going through Python would add a tenth to the launch.
    kept.append(note_writes := written_tensors and sys.modules["torch"]._C._increment_version)
    program: Any = variant.program
    header = dict.fromkeys(Plan.__members__, 0) | {
        "count": len(signature.args),
        "context": program.function.module.context.handle,
        "function": program.function.handle,
        "mode": _mode(*signature[2:]),
        "suggested": request.geometry.assumed_threads,
        "max_threads": program.max_threads,
        "min_shared": variant.binary.dynamic_shared_bytes,
        "max_shared": device.max_shared_bytes - variant.binary.shared_bytes,
        "hosted_shared": program.hosted_shared,
        "size": len(request.parameters),
        "written_tensors": written_tensors,
        "note_writes": id(note_writes),
        "steps": len(steps),
        "guards": len(variant.dependencies.guards),
        "maps": len(program.tensor_maps),
    }
    if program.tensor_maps:
        header["size"] = program.tensor_maps[-1][0] + tensor_map.SIZE
    if header["size"] > slots.MAX_BYTES:
        return None
    if variant.binary.has_log:
        header["log_offset"] = len(request.parameters) - slots.LOG_FORMAT.size
        log = slots.LOG_FORMAT.unpack_from(request.parameters, header["log_offset"])
        header["log_address"], header["log_number"] = log
    words = [*header.values(), *itertools.chain.from_iterable(steps)]
    for guard in variant.dependencies.guards:
        expected = True if guard.kind == CALL_GUARD else guard.expected
        words += [
            guard.kind,
            id(guard.subject),
            id(guard.key),
            0 if expected is MISSING else id(expected),
        ]
    words += [sum(1 << i for i, other in signature.overlaps if other == j) for j in range(count)]
    for offset, spec in program.tensor_maps:
        words += _map_words(offset, spec)
    return _pack(words), kept


def _map_words(offset: int, spec: TensorMap) -> list[int]:
    header = [offset, spec.offset, spec.small, spec.itemsize, spec.grain, len(spec.axes)]
    header += tensor_map.settings(spec.itemsize, spec.swizzle)
    padding = [0] * (format.MAX_MAP_RANK - len(spec.axes))
    return header + [n for part in (spec.axes, spec.box, spec.step) for n in (*part, *padding)]


def _add_steps(
    steps: list[list[int]],
    kept: list[object],
    leaves: Iterator[Leaf],
    parent: int,
    place: int,
    device: Device,
) -> bool:
    leaf, number, outer = next(leaves), len(steps), parent
    while outer >= 0 and steps[outer][Step.kind] == Kind.tuple:
        outer = steps[outer][Step.parent]
    if (details := _details(leaf, device, in_struct=outer >= 0)) is None:
        return False
    kept += [type(leaf.value), leaf.value if isinstance(leaf.argument, ConstArg) else None]
    kind, *rest = details
    step = [kind, parent, place, id(type(leaf.value)), leaf.offset, False, *rest]
    steps.append(step + [0] * (format.STEP_WORDS - len(step)))
    if not isinstance(group := leaf.argument, GroupArg):
        return True
    kept += (names := [sys.intern(name) for name in group.names])
    places = range(len(group.items)) if details[0] == Kind.tuple else map(id, names)
    return all(_add_steps(steps, kept, leaves, number, inner, device) for inner in places)


def _details(leaf: Leaf, device: Device, in_struct: bool) -> list[int] | None:
    value, argument = leaf.value, leaf.argument
    if isinstance(argument, ConstArg):
        return (
            [Kind.equal, id(value), _EQUAL] if type(value) in (int, str) else [Kind.same, id(value)]
        )
    if isinstance(argument, NumberArg):
        return _number(value, argument)
    if isinstance(argument, GroupArg):
        if isinstance(value, tuple):
            return None if hasattr(value, "__dict__") else [Kind.tuple, len(value)]
        stored = getattr(value, "__dict__", ())
        is_stored = argument.cls is not None and all(name in stored for name in argument.names)
        return [Kind.struct, id(_name_list(tuple(stored))), _EQUAL] if is_stored else None
    if isinstance(value, DeviceArray):
        return [Kind.array, struct.unpack_from("q", make_record(value))[0]]
    if type(value) is getattr(sys.modules.get("cupy"), "ndarray", None):
        key = struct.unpack_from("q", _cupy_record(value))[0]
        return [Kind.described, key, id(_cupy_record)] if key else None
    return None if in_struct else _tensor(value, argument, device)  # see `_protect`


@cache
def _name_list(names: tuple[str, ...]) -> list[str]:
    """Kept for ever, as plans hold its address."""
    return list(names)


def _number(value: Any, argument: NumberArg) -> list[int] | None:
    scalar, type_ = argument.type, ir_type(argument.type)
    slot_types = [slot.type for slot in slots.of_number(argument)]
    if type(value) in (float, int) and scalar in (types.f32, types.f64):
        if type(value) is int:  # it might be rounded twice
            return None
        return [Kind.real, *(x.size if x in slot_types else 0 for x in (F64, F32))]
    if isinstance(value, (int, np.integer)) and not type_.is_float:
        if scalar is types.u64 and type(value) is int and value > I64.max:
            return None
        low, high = (0, SMALL - 1) if argument.small else (type_.min, min(type_.max, I64.max))
        is_large = type_.is_signed and type_.bits >= 32 and not argument.small
        return [Kind.integer, low, high, slot_types[0].size, is_large]
    is_numpy_scalar = type(value) is scalar.dtype.type and type(value).__module__ == "numpy"
    if is_numpy_scalar and scalar.dtype.kind in "bfc" and not argument.weak:
        return [Kind.scalar, scalar.itemsize]
    return None


def _tensor(value: Any, argument: ArrayArg, device: Device) -> list[int] | None:
    """A PyTorch tensor is read through DLPack's C table, which does not show its lazy sign bits.

    The launcher asks for `is_neg()`. Complex tensors have a second bit, and are left to Python.
    """
    from pyptx.runtime.launch.native.launcher import tensor_key

    torch, scalar = sys.modules.get("torch"), argument.element
    if not torch or type(value) not in (torch.Tensor, torch.nn.Parameter) or not value.is_cuda:
        return None
    capsule = getattr(type(value), "__dlpack_c_exchange_api__", None)
    if (
        type(capsule).__name__ != "PyCapsule"
        or not isinstance(scalar, types.ScalarType)
        or part_count(scalar) == 2
    ):
        return None
    if argument.ndim > format.MAX_RANK or argument.align != scalar.itemsize:
        return None
    table = dlpack.capsule_pointer(capsule, dlpack.capsule_name(capsule))
    words = struct.unpack("2i6q", ctypes.string_at(table, 56))
    if words[0] != 1 or not all(words[-2:]):
        return None
    code, bits = dlpack.type_code(scalar)
    key = tensor_key(
        argument.ndim,
        argument.unit_axis,
        argument.contiguous,
        argument.vector_aligned,
        argument.small,
    )
    return [Kind.tensor, table, dlpack.CUDA | device.index << 32, code | bits << 8 | 1 << 16, key]
