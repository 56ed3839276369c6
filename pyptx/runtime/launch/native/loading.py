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
from functools import cache
from types import FunctionType
from typing import Any, cast

from pyptx.abi.machine import Machine
from pyptx.compiler import Form
from pyptx.runtime.devices.cpu.own_code import compile_own
from pyptx.runtime.launch.native.assembler import BYTES_CONTENTS, python_function
from pyptx.runtime.launch.native.format import Api
from pyptx.runtime.launch.native.machine import launch

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_immortal: list[object] = []


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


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


@cache
def load() -> Callable[..., Any] | None:
    """None where there can be no native launcher."""
    if not is_supported():
        return None
    objects = {"exception": id(Exception), "none": id(None)}
    addresses = [objects.get(x.name) or python_function(x.name) for x in Api]
    code = compile_own(cast(FunctionType, launch), Form.BARE_CODE, Machine(), BYTES_CONTENTS)
    if not code or not (address := _executable(code)):
        return None
    definition = _MethodDefinition(b"launch", address, _FASTCALL_WITH_KEYWORDS, None)
    _immortal.append(definition)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    make = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    table = struct.pack(f"{len(Api)}q", *addresses)
    launcher: Callable[..., Any] = make(ctypes.addressof(definition), table, None)
    return launcher
