"""Loads OptiX, and turns its status codes into exceptions."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from typing import TypeAlias

from pyptx.driver import api
from pyptx.driver.context import Context
from pyptx.errors import DriverError, OutOfMemoryError

# The interface of OptiX 8.0. Drivers from 535 on have it, and later ones keep it.
_ABI, _TABLE_LENGTH = 87, 48
_PLACES = {
    "GetErrorString": 1,
    "DeviceContextCreate": 2,
    "DeviceContextSetCacheEnabled": 6,
    "DeviceContextSetCacheLocation": 7,
    "ModuleCreate": 12,
    "ModuleDestroy": 15,
    "ProgramGroupCreate": 18,
    "ProgramGroupDestroy": 19,
    "ProgramGroupGetStackSize": 20,
    "PipelineCreate": 21,
    "PipelineDestroy": 22,
    "PipelineSetStackSize": 23,
    "AccelComputeMemoryUsage": 24,
    "AccelBuild": 25,
    "AccelCompact": 29,
    "SbtRecordPackHeader": 38,
    "Launch": 39,
    "DenoiserCreate": 40,
    "DenoiserComputeMemoryResources": 42,
    "DenoiserSetup": 43,
    "DenoiserInvoke": 44,
}
_FILE = "nvoptix.dll" if sys.platform == "win32" else "libnvoptix.so.1"
_ERRORS_ONLY = 2  # of the log's levels
_VALIDATION_ON = 0xFFFFFFFF
_OUT_OF_MEMORY = 7002, 7012
_Logger = ctypes.CFUNCTYPE(None, ctypes.c_uint, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p)

U32 = ctypes.c_uint32
U64 = ctypes.c_uint64
POINTER = ctypes.c_void_p
Argument: TypeAlias = "int | bytes | ctypes.Structure | ctypes.Array[U64] | U64"


class _ContextOptions(ctypes.Structure):
    _fields_ = (("logger", _Logger), ("data", POINTER), ("level", U32), ("validation", U32))


@cache
def _function_table() -> dict[str, int]:
    try:
        library = ctypes.CDLL(_FILE)
    except OSError as error:
        hint = "it is part of NVIDIA's driver; a container needs NVIDIA_DRIVER_CAPABILITIES=all"
        raise DriverError(f"OptiX was not found ({error})", hint) from None
    table = (U64 * _TABLE_LENGTH)()
    if status := library.optixQueryFunctionTable(
        _ABI, 0, None, None, table, U64(len(bytes(table)))
    ):
        problem = f"this driver does not offer OptiX 8.0 (error {status})"
        raise DriverError(problem, "update the NVIDIA driver to 535 or later")
    return {name: table[place] for name, place in _PLACES.items()}


class Optix:
    """OptiX on one GPU. It lasts as long as the process."""

    def __init__(self, gpu: Context, cache_folder: str | None) -> None:
        self.gpu, self._table = gpu, _function_table()
        self._errors: list[str] = []
        self._logger = _Logger(self._note)  # OptiX keeps only its address
        validation = _VALIDATION_ON if os.environ.get("PYPTX_OPTIX") == "validate" else 0
        options = _ContextOptions(self._logger, None, _ERRORS_ONLY, validation)
        self.handle = self.make("DeviceContextCreate", gpu.handle, options)
        try:
            self.call("DeviceContextSetCacheEnabled", self.handle, cache_folder is not None)
            if cache_folder:
                self.call("DeviceContextSetCacheLocation", self.handle, os.fsencode(cache_folder))
        except DriverError:
            pass  # OptiX then works without a cache

    def _note(self, level: int, tag: bytes, message: bytes, data: object) -> None:
        self._errors.append((message or b"").decode(errors="replace").strip())

    def call(self, name: str, *args: Argument) -> None:
        """Integers are passed as 64 bits, and all else by its address."""
        values = [
            U64(x) if isinstance(x, int) else x if isinstance(x, bytes) else ctypes.byref(x)
            for x in args
        ]
        self._errors.clear()
        api.call("cuCtxPushCurrent", self.gpu.handle)
        try:
            status = ctypes.CFUNCTYPE(ctypes.c_int)(self._table[name])(*values)
        finally:
            api.attempt("cuCtxPopCurrent")
        if status:
            describe = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)
            text = describe(self._table["GetErrorString"])(status).decode()
            message = "\n".join([f"optix{name} failed: {text} ({status})", *self._errors])
            raise (OutOfMemoryError if status in _OUT_OF_MEMORY else DriverError)(message)

    def make(self, name: str, *args: Argument) -> int:
        """Call a function whose last argument receives a handle."""
        self.call(name, *args, handle := U64())
        return handle.value
