"""Memory outside the pool: pinned, managed, and shared between processes."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

from pyptx.driver import api
from pyptx.driver.context import Context
from pyptx.driver.memory import Memory
from pyptx.driver.stream import Stream
from pyptx.errors import Error, OutOfMemoryError

_PORTABLE_AND_MAPPED = 3
_ATTACH_GLOBAL = _LAZY_PEER_ACCESS = 1
_IPC_HANDLE_BYTES = 64
_MAX_BYTES = (1 << 62) - 1
_HOST = -1  # where a GPU's number is expected
ADVICE = ("read_mostly", "preferred_location", "accessed_by")


class _Unpooled(Memory):
    """Its owner is the name of the function that frees it."""

    __slots__ = ()

    @staticmethod
    def _free(owner: Any, address: int, nbytes: int, home: Stream) -> None:
        home.synchronize()
        home.context.call(owner, address)


def _allocate(context: Context, name: str, nbytes: int, *flags: int) -> int:
    if not 0 <= nbytes <= _MAX_BYTES:
        raise OutOfMemoryError(f"cannot allocate {nbytes} bytes", "use smaller arrays")
    try:
        return int(context.call(name, max(nbytes, 1), *flags))
    except OutOfMemoryError:
        context.pool.trim()
        return int(context.call(name, max(nbytes, 1), *flags))


class PinnedMemory(_Unpooled):
    """Host memory that copies reach at full speed, and that GPUs can address."""

    __slots__ = ("is_mapped",)

    def __init__(self, context: Context, nbytes: int, is_mapped: bool = False) -> None:
        self._home = None
        address = _allocate(context, "cuMemHostAlloc", nbytes, _PORTABLE_AND_MAPPED)
        super().__init__(address, nbytes, context.default_stream, "cuMemFreeHost")
        self.is_mapped = is_mapped  # whether kernels are to use it in place


class ManagedMemory(_Unpooled):
    """Moves by itself to whichever processor touches it."""

    __slots__ = ()

    def __init__(self, context: Context, nbytes: int) -> None:
        self._home = None
        address = _allocate(context, "cuMemAllocManaged", nbytes, _ATTACH_GLOBAL)
        super().__init__(address, nbytes, context.default_stream, "cuMemFree")

    def prefetch(self, offset: int, nbytes: int, ordinal: int | None, stream: Stream) -> None:
        """Move a range to a GPU, or for None to the host."""
        self.use_on(stream)
        if nbytes:
            start, where = self._range(offset, nbytes), _processor(ordinal)
            stream.context.call("cuMemPrefetchAsync_raw", start, nbytes, where, stream.handle)

    def advise(
        self, offset: int, nbytes: int, advice: str, ordinal: int | None, is_set: bool = True
    ) -> None:
        which = api.enum(
            "CUmem_advise", f"CU_MEM_ADVISE_{'SET' if is_set else 'UNSET'}_{advice.upper()}"
        )
        if nbytes:
            start, where = self._range(offset, nbytes), _processor(ordinal)
            self.home.context.call("cuMemAdvise_raw", start, nbytes, which, where)


def _processor(ordinal: int | None) -> int:
    return _HOST if ordinal is None else ordinal


class ShareableMemory(_Unpooled):
    """Device memory that other processes can open."""

    __slots__ = ()

    def __init__(self, context: Context, nbytes: int) -> None:
        self._home = None
        super().__init__(
            _allocate(context, "cuMemAlloc", nbytes), nbytes, context.default_stream, "cuMemFree"
        )

    def export(self) -> bytes:
        handle = self.home.context.call("cuIpcGetMemHandle", self.address)
        return ctypes.string_at(handle.getPtr(), _IPC_HANDLE_BYTES)


def open_shared(context: Context, exported: bytes, nbytes: int) -> Memory:
    if len(exported) != _IPC_HANDLE_BYTES:
        raise Error("this is not an IPC handle", "pass what `export()` gave")
    handle = api.structure("CUipcMemHandle")
    ctypes.memmove(handle.getPtr(), exported, _IPC_HANDLE_BYTES)
    status, address = context.attempt("cuIpcOpenMemHandle", handle, _LAZY_PEER_ACCESS)
    if status:
        error = api.failure("cuIpcOpenMemHandle", status)
        error.hint = (
            "open it in another process on this machine, while the exporter still has the array"
        )
        raise error
    return _Unpooled(int(address), nbytes, context.default_stream, "cuIpcCloseMemHandle")


def is_pinned(context: Context, address: int) -> bool:
    """Whether a copy reads or writes this host address after the call has returned."""
    kind = api.enum("CUpointer_attribute", "CU_POINTER_ATTRIBUTE_MEMORY_TYPE")
    found = ctypes.c_uint()
    context.call(
        "cuPointerGetAttributes_raw",
        1,
        struct.pack("i", kind),
        struct.pack("P", ctypes.addressof(found)),
        address,
    )
    return bool(found.value)
