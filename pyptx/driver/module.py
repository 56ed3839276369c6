"""Loaded code, and the launch of its kernels."""

from __future__ import annotations

import ctypes
import struct
import weakref
from functools import partial
from typing import Any

from pyptx.driver import api, images
from pyptx.driver.context import Context
from pyptx.driver.memory import Memory
from pyptx.driver.resource import Resource
from pyptx.driver.stream import Stream
from pyptx.errors import DriverError

Extent = tuple[int, int, int]
_NOT_FOUND = 500
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0
# A launch's `extra`: two keys with an address each, the end of the list, and then the size itself.
_EXTRA = struct.Struct("6Q")
_SIZE_OFFSET = _EXTRA.size - 8


def _unload(context: Context, handle: Any) -> None:
    context.synchronize()  # one of its kernels may still be running
    context.call("cuModuleUnload", handle)


class ParameterBlock:
    """Parameters that are already laid out, as in a C struct without tail padding."""

    def __init__(self, parameters: bytes) -> None:
        self._buffer = ctypes.create_string_buffer(_EXTRA.size + len(parameters))
        start = ctypes.addressof(self._buffer)
        self.address = start + _EXTRA.size
        self.extra = start if parameters else 0
        keys = _BUFFER, self.address, _BUFFER_SIZE, start + _SIZE_OFFSET, _END
        self._buffer.raw = _EXTRA.pack(*keys, len(parameters)) + parameters

    def pointers(self, function: Function) -> int:
        """The address of a pointer to each, which is all that a cooperative graph node accepts."""
        addresses = [self.address + offset for offset, _ in function.parameters()]
        self._pointers = (ctypes.c_uint64 * (len(addresses) + 1))(*addresses)
        return ctypes.addressof(self._pointers)


class Module(Resource):
    """Loads a cubin, a fatbin or PTX."""

    def __init__(self, context: Context, image: bytes | str) -> None:
        data = image.encode() if isinstance(image, str) else bytes(image)
        kind = images.kind_of(data)
        status, handle = context.attempt("cuModuleLoadData_raw", data + b"\0")
        if status:
            error = api.failure("cuModuleLoadData", status)
            error.hint = error.hint or f"pass a linked {kind.lower()} for sm_{context.capability}"
            raise error
        super().__init__(context, handle, partial(_unload, context))
        self.dependents: weakref.WeakSet[Any] = weakref.WeakSet()  # closed along with it

    def close(self) -> None:
        for dependent in list(self.dependents):
            dependent.close()
        Memory.closings += 1
        super().close()

    def variable(self, name: str) -> tuple[int, int]:
        """The address and the size of a global variable."""
        status, address, size = self.context.attempt(
            "cuModuleGetGlobal", self.handle, name.encode()
        )
        if status == _NOT_FOUND:
            raise DriverError(
                f"the module has no variable named {name!r}", "declare it `__device__`"
            )
        if status:
            raise api.failure("cuModuleGetGlobal", status)
        return int(address), int(size)

    def function(self, name: str) -> Function:
        """The kernel of this name."""
        status, handle = self.context.attempt("cuModuleGetFunction", self.handle, name.encode())
        if status == _NOT_FOUND:
            raise DriverError(
                f"the module has no kernel named {name!r}",
                'in C++, declare it `extern "C"`, or list it in `names=`',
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
        """The CUfunction."""
        self.module._require_open()
        return self._handle

    def attribute(self, name: str) -> int:
        """`CU_FUNC_ATTRIBUTE_<NAME>`, as in `attribute("num_regs")`."""
        return int(self.module.context.call("cuFuncGetAttribute", _attribute(name), self.handle))

    def set_attribute(self, name: str, value: int) -> None:
        """Change what `attribute` reads."""
        self.module.context.call("cuFuncSetAttribute", self.handle, _attribute(name), value)

    def blocks_per_multiprocessor(self, threads: int, shared: int = 0) -> int:
        """How many such blocks are resident at once."""
        name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        return int(self.module.context.call(name, self.handle, threads, shared))

    def parameters(self) -> list[tuple[int, int]]:
        """The offset and the size of each."""
        found: list[tuple[int, int]] = []
        while True:
            status, *place = self.module.context.attempt(
                "cuFuncGetParamInfo", self.handle, len(found)
            )
            if status:  # there are no more
                return found
            found.append((place[0], place[1]))

    def launch(
        self,
        grid: Extent,
        block: Extent,
        parameters: bytes,
        stream: Stream,
        shared: int = 0,
        cluster: Extent = (1, 1, 1),
        cooperative: bool = False,
        starts_early: bool = False,
    ) -> None:
        """Enqueue it. Nothing about the arguments is checked.

        With `starts_early`, the kernel must itself wait for the last one, by `griddepcontrol`.
        """
        packed = ParameterBlock(parameters)
        call = self.module.context.call
        if cluster == (1, 1, 1) and not (cooperative or starts_early):
            call(
                "cuLaunchKernel_raw",
                self.handle,
                *grid,
                *block,
                shared,
                stream.handle,
                0,
                packed.extra,
            )
            return
        settings = api.structure("CUlaunchConfig", sharedMemBytes=shared, hStream=stream.handle)
        settings.gridDimX, settings.gridDimY, settings.gridDimZ = grid
        settings.blockDimX, settings.blockDimY, settings.blockDimZ = block
        attributes = [_launch_attribute("COOPERATIVE")]
        attributes[0].value.cooperative = int(cooperative)
        if cluster != (1, 1, 1):
            attributes.append(_launch_attribute("CLUSTER_DIMENSION"))
            size = attributes[1].value.clusterDim
            size.x, size.y, size.z = cluster
        if starts_early:
            attributes.append(_launch_attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            attributes[-1].value.programmaticStreamSerializationAllowed = 1
        settings.attrs, settings.numAttrs = attributes, len(attributes)
        call("cuLaunchKernelEx", settings, self.handle, packed.pointers(self), 0)


def _launch_attribute(name: str) -> Any:
    return api.structure(
        "CUlaunchAttribute", id=api.enum("CUlaunchAttributeID", f"CU_LAUNCH_ATTRIBUTE_{name}")
    )


def _attribute(name: str) -> Any:
    return api.enum("CUfunction_attribute", f"CU_FUNC_ATTRIBUTE_{name.upper()}")
