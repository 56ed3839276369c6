"""Compiles the launcher, or finds it in the cache, and makes it a Python function."""

from __future__ import annotations

import ctypes
import os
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
from pyptx.runtime.launch.native.executable import executable_copy
from pyptx.runtime.launch.native.format import Api
from pyptx.runtime.launch.native.machine import launch

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
# Each gives every argument of a C call a whole word, as plans assume. Apple's Arm does not.
_PLATFORMS = ("linux-x86_64", "linux-aarch64", "win-amd64")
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
        sysconfig.get_platform() in _PLATFORMS
        and sys.implementation.name == "cpython"
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
        and os.environ.get("PYPTX_NATIVE_LAUNCH") != "0"
    )


@cache
def load() -> Callable[..., Any] | None:
    """None where there can be no native launcher."""
    if not is_supported():
        return None
    objects = {"exception": id(Exception), "none": id(None)}
    addresses = [objects.get(x.name) or python_function(x.name) for x in Api]
    code = compile_own(cast(FunctionType, launch), Form.BARE_CODE, Machine(), BYTES_CONTENTS)
    if not code or not (address := executable_copy(code)):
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
