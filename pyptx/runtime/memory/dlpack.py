"""DLPack capsules, read and made."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi.layout import Layout, dense
from pyptx.abi.types import BY_NAME, ScalarType
from pyptx.errors import LaunchError
from pyptx.runtime.support.host_views import Exposed

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
DEVICE_TYPES = {"cpu": CPU, "cuda": CUDA, "webgpu": 15}
_READ_ONLY, _IS_COPIED = 1, 2
_VERSIONED_HEADER = 32  # bytes before the tensor: version, context, deleter, flags
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "bf16": 4, "bool": 6, "f8e4m3": 10, "f8e5m2": 12}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)


def type_code(scalar: ScalarType) -> tuple[int, int]:
    return _CODES.get(scalar.name, _CODES.get(scalar.name[0], 0)), 8 * scalar.itemsize


_TYPES = {type_code(scalar): scalar for scalar in BY_NAME.values()}


def _open(capsule: object) -> tuple[Tensor, bool]:
    name = capsule_name(capsule)
    address = capsule_pointer(capsule, name)
    if name == b"dltensor":
        return Tensor.from_address(address), False
    if name != b"dltensor_versioned" or ctypes.c_uint32.from_address(address).value != 1:
        raise LaunchError(
            f"cannot read a DLPack capsule named {name!r}", "pass a fresh DLPack 0.x or 1.x array"
        )
    flags = _flags_at(address).value
    return Tensor.from_address(address + _VERSIONED_HEADER), bool(flags & _READ_ONLY)


def marked_as_copy(capsule: object) -> object:
    """Only a versioned capsule has flags."""
    if (name := capsule_name(capsule)) == b"dltensor_versioned":
        _flags_at(capsule_pointer(capsule, name)).value |= _IS_COPIED
    return capsule


def _flags_at(address: int) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_address(address + _VERSIONED_HEADER - 8)


class Imported(NamedTuple):
    address: int
    layout: Layout
    readonly: bool


def read(capsule: object) -> Imported:
    """The capsule stays unconsumed, so it goes on owning the memory."""
    tensor, readonly = _open(capsule)
    if tensor.lanes != 1 or (scalar := _TYPES.get((tensor.code, tensor.bits))) is None:
        problem = f"DLPack type {tensor.code} of {tensor.bits} bits and {tensor.lanes} lanes"
        raise LaunchError(f"kernels have no {problem}", "view the array as an integer type")
    layout = dense(scalar, tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ())
    if tensor.strides:
        layout = layout._replace(
            strides=tuple(n * scalar.itemsize for n in tensor.strides[: tensor.ndim])
        )
    return Imported(tensor.data + tensor.byte_offset, layout, readonly)


def export(
    address: int,
    layout: Layout,
    readonly: bool,
    owner: object,
    device: tuple[int, int],
    max_version: Any,
) -> Any:
    """NumPy makes the capsule, so that its deleter is C code; it never looks at the data."""
    if not isinstance(scalar := layout.element, ScalarType):
        raise BufferError("DLPack cannot describe an array of structs")
    typestr = "<c16" if scalar.itemsize == 16 else f"<u{scalar.itemsize}"
    capsule = np.asarray(Exposed(address, layout, readonly, owner, typestr)).__dlpack__(
        max_version=max_version
    )
    tensor, _ = _open(capsule)
    tensor.data = address
    (tensor.device_type, tensor.device_id), (tensor.code, tensor.bits) = device, type_code(scalar)
    return capsule
