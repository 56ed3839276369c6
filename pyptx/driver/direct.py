"""Driver functions that are called through ctypes, in the form that CUDA 12.0 gave them.

They are the few that a launch from a warm cache needs, since importing cuda-bindings takes longer
than all the rest of such a start; and those that later releases changed. cuda-bindings asks for the
newest form of each, and an older driver answers with an older one, whose parameters differ.

A name here behaves as it does in cuda-bindings, unless it ends in `_raw`.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from pyptx.errors import DriverError

API_VERSION = 12000

# Results come first: I is an int, P has 64 bits, and F is a float.
# Then come the arguments: i, p, or b for bytes.
SIGNATURES = {
    "cuCtxGetCurrent": "P",
    "cuCtxSetCurrent": "p",
    "cuCtxSynchronize": "",
    "cuDeviceGet": "Ii",
    "cuDeviceGetAttribute": "Iii",
    "cuDeviceGetCount": "I",
    "cuDevicePrimaryCtxRetain": "Pi",
    "cuDriverGetVersion": "I",
    "cuEventElapsedTime": "Fpp",
    "cuFuncGetAttribute": "Iip",
    "cuFuncSetAttribute": "pii",
    "cuInit": "i",
    "cuLaunchHostFunc_raw": "ppp",  # the binding frees its closure after one call, even in a graph
    "cuLaunchKernel_raw": "piiiiiiippp",
    "cuMemAdvise_raw": "ppii",
    "cuMemAllocFromPoolAsync": "Pppp",
    "cuMemFreeAsync": "pp",
    "cuMemPoolCreate_raw": "Pb",
    "cuMemPoolSetAttribute_raw": "pib",
    "cuMemPrefetchAsync_raw": "ppip",
    "cuMemcpyAsync": "pppp",
    "cuMemsetD8Async": "pipp",
    "cuMemsetD16Async": "pipp",
    "cuMemsetD32Async": "pipp",
    "cuModuleGetFunction": "Ppb",
    "cuModuleLoadData_raw": "Pb",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": "Ipip",
    "cuPointerGetAttributes_raw": "ibbp",
    "cuStreamGetCaptureInfo_raw": "pppppp",
    "cuStreamSynchronize": "p",
    "cuTensorMapEncodeTiled_raw": "piipbbbbiiii",
}
CONSTANTS = {
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
    "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
    "CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED": 115,
    "CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES": 3,
    "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": 8,
    "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK": 0,
    "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": 1,
    "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD": 4,
    "CU_POINTER_ATTRIBUTE_MEMORY_TYPE": 2,
}
_TYPES: dict[str, Any] = {
    "i": ctypes.c_int,
    "p": ctypes.c_uint64,
    "b": ctypes.c_char_p,
    "f": ctypes.c_float,
}


class Library:
    def __init__(self) -> None:
        try:
            self._find = ctypes.CDLL(
                "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
            ).cuGetProcAddress_v2
        except OSError:
            raise DriverError(
                "no NVIDIA driver was found", "install one, or set PYPTX_DEVICE=cpu"
            ) from None
        except AttributeError:
            raise DriverError(
                "the NVIDIA driver predates CUDA 12", "install driver 525 or later"
            ) from None

    def address_of(self, symbol: str) -> int:
        found = ctypes.c_uint64()
        self._find(symbol.encode(), ctypes.byref(found), API_VERSION, ctypes.c_uint64(0), None)
        if not found.value:
            raise AttributeError(symbol)
        return found.value

    def function(self, name: str) -> Callable[..., tuple[Any, ...]]:
        """It returns the status, and then the result if there is one."""
        signature = SIGNATURES[name]
        result = _TYPES[signature[0].lower()] if signature[:1].isupper() else None
        types = [
            _TYPES[code] if code.islower() else ctypes.POINTER(_TYPES[code.lower()])
            for code in signature
        ]
        raw = ctypes.CFUNCTYPE(ctypes.c_int, *types)(self.address_of(name.removesuffix("_raw")))

        def call(*args: Any) -> tuple[Any, ...]:
            values = [arg if type(arg) in (int, bytes) else int(arg) for arg in args]
            if result is None:
                return (raw(*values),)
            out = result()
            return raw(out, *values), out.value

        return call
