"""Arguments for a foreign kernel, as C passes them."""

from __future__ import annotations

import ctypes
import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi.elements import is_struct_class
from pyptx.abi.layout import facts
from pyptx.abi.signature import VECTOR_BYTES
from pyptx.errors import Error, LaunchError
from pyptx.ir.types import F32, F64, encode_float
from pyptx.runtime.arrays import transfer
from pyptx.runtime.jit.reflection import DeviceResource, Operand, argument_of
from pyptx.runtime.memory.buffers import buffer_of

_KINDS = {"f": "float", "i": "integer", "u": "integer"}  # by NumPy's letter


class Parameter(NamedTuple):
    offset: int
    size: int
    kind: str  # "float" or "integer"; empty if the code does not say


def describe(places: Sequence[tuple[int, int]], declaration: str | None) -> list[Parameter]:
    """`declaration` is the kernel's parameter list in PTX, if there is PTX."""
    types = [re.search(r"\.([fus])\d+\s", text) for text in (declaration or "").split(",")]
    kinds = ["" if not match else "float" if match[1] == "f" else "integer" for match in types]
    return [
        Parameter(*place, kinds[i] if len(kinds) == len(places) else "")
        for i, place in enumerate(places)
    ]


def pack(
    args: Sequence[Any], parameters: Sequence[Parameter]
) -> tuple[bytes, list[Operand], list[Any]]:
    data = bytearray(parameters[-1].offset + parameters[-1].size if parameters else 0)
    arrays: list[Operand] = []
    for number, (value, parameter) in enumerate(zip(args, parameters, strict=True), 1):
        try:
            packed, kind = _pack_one(value, parameter, arrays, f"argument {number}")
            if len(packed) != parameter.size:
                raise Error(
                    f"the parameter has {parameter.size} bytes, but this has {len(packed)}",
                    "pass its C type",
                )
            if kind and parameter.kind and kind != parameter.kind:
                raise Error(
                    f"the parameter is of {parameter.kind} type, but this is not", "pass its C type"
                )
        except Error as error:
            raise LaunchError(f"argument {number}: {error.message}", error.hint) from None
        data[parameter.offset : parameter.offset + parameter.size] = packed
    return bytes(data), arrays, [arg for arg in args if isinstance(arg, DeviceResource)]


def _pack_one(
    value: Any, parameter: Parameter, arrays: list[Operand], name: str
) -> tuple[bytes, str]:
    size = parameter.size
    if isinstance(value, np.generic):
        is_declared = size > 2  # PTX calls anything smaller an integer
        return value.tobytes(), _KINDS.get(value.dtype.kind, "") if is_declared else ""
    if isinstance(value, float) or (isinstance(value, int) and parameter.kind == "float"):
        type_ = F32 if size == 4 else F64
        return encode_float(float(value), type_).to_bytes(type_.size, "little"), "float"
    if isinstance(value, int):
        if size > 8 or not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
            raise Error(
                f"this integer does not suit a parameter of {size} bytes", "pass its C type"
            )
        return value.to_bytes(size, "little", signed=value < 0), "integer"
    if value is None or isinstance(value, DeviceResource):
        return int(getattr(argument_of(value), "texture", 0) if value else 0).to_bytes(
            8, "little"
        ), "integer"
    if isinstance(value, (ctypes.Structure, ctypes.Array, ctypes._SimpleCData)):
        return bytes(value), ""
    if is_struct_class(type(value)) or dataclasses.is_dataclass(value):
        return transfer.host_array(value, None)[0].tobytes(), ""
    if (buffer := buffer_of(value)) is None:
        raise Error(
            f"a foreign kernel cannot take a {type(value).__name__}",
            "pass a number, a struct or an array",
        )
    if not buffer.layout.is_contiguous:
        hint = "pass a copy; or, if the kernel takes the strides too, the first row, as in a[0]"
        raise Error("the kernel gets only a pointer, so the array must be contiguous", hint)
    arrays.append(
        Operand(buffer, facts(buffer.layout, buffer.address % VECTOR_BYTES), parameter.offset, name)
    )
    return buffer.address.to_bytes(8, "little"), "integer"
