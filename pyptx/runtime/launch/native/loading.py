"""Compiles the launcher, or finds it in the cache, and makes it a Python function."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import struct
import sys
import sysconfig
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

from pyptx.abi.machine import Machine
from pyptx.compiler import Form
from pyptx.runtime.devices.cpu.own_code import compile_own
from pyptx.runtime.launch.native.format import Api
from pyptx.runtime.launch.native.launcher import launch

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_immortal: list[object] = []


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_function(name: str, result: Any, *args: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *args)((name, ctypes.pythonapi))


def is_supported() -> bool:
    return (
        sys.platform == "linux"
        and sys.implementation.name == "cpython"
        and platform.machine() == "x86_64"
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
        and os.environ.get("PYPTX_NATIVE_LAUNCH") != "0"
    )


def _executable(code: bytes) -> int | None:
    """The address of a copy of `code`, unless this system forbids making one."""
    pages = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    pages.write(code)
    address = ctypes.addressof(start := ctypes.c_char.from_buffer(pages))
    if ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(address), ctypes.c_size_t(len(code)), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        return None
    _immortal.append(start)
    return address


def load(functions: dict[str, int], objects: dict[str, object]) -> Callable[..., None] | None:
    """The launcher, bound to the driver's `functions` and to the `objects` that `Api` names."""
    addresses = functions | {name: id(thing) for name, thing in objects.items()}
    for name in Api.__members__.keys() - addresses.keys():
        addresses[name] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    table = struct.pack(f"{len(Api)}q", *(addresses[name] for name in Api.__members__))
    offset = _python_function("PyBytes_AsString", ctypes.c_void_p, ctypes.py_object)(table) - id(
        table
    )
    code = compile_own(cast(FunctionType, launch), Form.BARE_CODE, Machine(), offset)
    if not code or not (address := _executable(code)):
        return None
    definition = _MethodDefinition(b"launch", address, _FASTCALL_WITH_KEYWORDS, None)
    _immortal.append((definition, objects))
    make = _python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    launcher: Callable[..., None] = make(ctypes.addressof(definition), table, None)
    return launcher
