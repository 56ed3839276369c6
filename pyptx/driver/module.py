"""Loaded code, and the launch of its kernels."""

from __future__ import annotations

import ctypes
import struct
from functools import partial
from typing import TYPE_CHECKING, Any

from pyptx.driver import api
from pyptx.driver.resource import Resource
from pyptx.errors import DriverError

if TYPE_CHECKING:
    from pyptx.driver.context import Context
    from pyptx.driver.stream import Stream

Extent = tuple[int, int, int]
_NOT_FOUND = 500
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0


def _unload(context: Context, handle: Any) -> None:
    context.synchronize()  # one of its kernels may still be running
    context.call("cuModuleUnload", handle)


class Module(Resource):
    def __init__(self, context: Context, image: bytes) -> None:
        super().__init__(
            context, context.call("cuModuleLoadData", image + b"\0"), partial(_unload, context)
        )

    def function(self, name: str) -> Function:
        status, handle = self.context.attempt("cuModuleGetFunction", self.handle, name.encode())
        if status == _NOT_FOUND:
            raise DriverError(
                f"the module has no kernel named {name!r}", 'in C++, declare it `extern "C"`'
            )
        if status:
            raise api.failure("cuModuleGetFunction", status)
        return Function(self, int(handle), name)


class Function:
    """A kernel. It keeps its module alive."""

    def __init__(self, module: Module, handle: int, name: str) -> None:
        self.module = module
        self.name = name
        self._handle = handle

    @property
    def handle(self) -> int:
        return self.module.handle and self._handle

    def attribute(self, name: str) -> int:
        """`CU_FUNC_ATTRIBUTE_<NAME>`, as in `attribute("num_regs")`."""
        return int(self.module.context.call("cuFuncGetAttribute", _attribute(name), self.handle))

    def set_attribute(self, name: str, value: int) -> None:
        self.module.context.call("cuFuncSetAttribute", self.handle, _attribute(name), value)

    def blocks_per_multiprocessor(self, threads: int, shared: int = 0) -> int:
        name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return int(self.module.context.call(name, self.handle, threads, shared))

    def launch(
        self, grid: Extent, block: Extent, parameters: bytes, stream: Stream, shared: int = 0
    ) -> None:
        """Launch with the parameters already laid out, as in a C struct without tail padding."""
        buffer = ctypes.create_string_buffer(48 + len(parameters))
        at = ctypes.addressof(buffer)
        buffer.raw = (
            struct.pack("6Q", _BUFFER, at + 48, _BUFFER_SIZE, at + 40, _END, len(parameters))
            + parameters
        )
        extra = at if parameters else 0
        self.module.context.call(
            "cuLaunchKernel", self.handle, *grid, *block, shared, stream.handle, 0, extra
        )


def _attribute(name: str) -> Any:
    return api.enum("CUfunction_attribute", f"CU_FUNC_ATTRIBUTE_{name.upper()}")
