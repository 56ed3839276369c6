"""Device memory, and the stream-ordered pool that it comes from."""

from __future__ import annotations

import ctypes
import gc
import struct
from collections import defaultdict
from typing import Any, NamedTuple, Protocol

from pyptx.driver import api
from pyptx.driver.protocols import Gpu
from pyptx.driver.resource import cleanup, closed_error
from pyptx.driver.stream import Stream, release_finished
from pyptx.errors import Error, OutOfMemoryError

KNOWN_STREAMS = 4
_LARGE = 1 << 32  # bytes; smaller requests are not worth comparing with the whole GPU
_GRANULE = 512
_PINNED = _ON_DEVICE = 1  # in a CUmemPoolProps
_MAX_SPARE_BYTES = 1 << 30
_NEVER = b"\xff" * 8  # as a pool's threshold for giving memory back


class Memory:
    """Bytes that a GPU can address. They are never freed under work on a stream given to `use_on`.

    This class borrows them from `owner`; subclasses own them.
    """

    __slots__ = (
        "__weakref__",
        "_home",
        "_known",
        "_others",
        "_owner",
        "address",
        "is_exported",
        "nbytes",
    )
    closings = 0  # how often any memory was closed on purpose, which graphs watch

    def __init__(self, address: int, nbytes: int, home: Stream, owner: object) -> None:
        self.address = address
        self.nbytes = nbytes
        self.is_exported = False  # to another library, which may be using it
        self._home: Stream | None = home  # where its contents were made; None once closed
        self._others: dict[tuple[int, int], Stream] | None = None
        self._known: Any = None  # an array of ctypes
        self._owner: Any = owner

    @property
    def home(self) -> Stream:
        if self._home is None:
            raise closed_error("memory")
        return self._home

    @property
    def streams(self) -> list[Stream]:
        return [self.home, *(self._others or {}).values()]

    def use_on(self, stream: Stream) -> None:
        """Declare work on `stream`. The first time, it waits for what the home stream has."""
        if self.home and stream.capture:
            stream.capture.use(self)
            return
        key = id(stream.context), stream.handle
        if stream.is_same(self.home) or key in (self._others or ()):
            return
        if stream.is_capturing:
            return  # into another library's graph, which cannot wait for work outside it
        stream.wait(self.home)
        self._others = {**(self._others or {}), key: stream}
        if self._known is not None:
            self._publish()

    def known_streams(self) -> int:
        """The address of a few words that say, to native code, which streams need no `use_on`.

        Each is a stream's handle plus one, or else zero.
        """
        if self._known is None:
            self._known = (ctypes.c_uint64 * KNOWN_STREAMS)()
            self._publish()
        return ctypes.addressof(self._known)

    def _publish(self) -> None:
        streams = [s for s in self.streams if s.context is self.home.context] if self._home else []
        if len(streams) > KNOWN_STREAMS:  # the home, and the latest of the others
            streams = [streams[0], *streams[1 - KNOWN_STREAMS :]]
        words = [stream.handle + 1 for stream in streams]
        self._known[:] = words + [0] * (KNOWN_STREAMS - len(words))

    def _range(self, offset: int, nbytes: int) -> int:
        if not 0 <= offset <= offset + nbytes <= self.nbytes:
            raise Error(
                f"bytes {offset} to {offset + nbytes} lie outside {self.nbytes} bytes of memory",
                "copy less",
            )
        return self.address + offset

    def upload(self, data: Any, offset: int = 0) -> None:
        """Copy a contiguous buffer in, and wait."""
        view = memoryview(data).cast("B")
        self._copy("cuMemcpyHtoDAsync", self._range(offset, view.nbytes), view, view.nbytes)

    def download(self, nbytes: int | None = None, offset: int = 0) -> bytearray:
        """Copy a range to the host, and wait for it."""
        nbytes = self.nbytes - offset if nbytes is None else nbytes
        address = self._range(offset, nbytes)
        result = bytearray(nbytes)
        self._copy("cuMemcpyDtoHAsync", result, address, nbytes)
        return result

    def _copy(self, name: str, target: Any, source: Any, nbytes: int) -> None:
        for stream in self.streams[1:]:
            self.home.wait(stream)
        if nbytes:
            self.home.context.call(name, target, source, nbytes, self.home.handle)
        self.home.synchronize()

    def close(self) -> None:
        """Free it, once the work that uses it is done."""
        Memory.closings += 1
        self._discard()

    def _discard(self) -> None:
        if (home := self._home) is None:
            return
        self._home = None
        if self._known is not None:
            self._publish()
        others, owner = self._others, self._owner
        self._others = self._owner = None
        cleanup.run(_release, type(self), owner, self.address, self.nbytes, home, others)

    __del__ = _discard

    @staticmethod
    def _free(owner: Any, address: int, nbytes: int, home: Stream) -> None:
        home.keep(owner)


def _release(
    cls: type[Memory],
    owner: Any,
    address: int,
    nbytes: int,
    home: Stream,
    others: dict[tuple[int, int], Stream] | None,
) -> None:
    for stream in (others or {}).values():
        home.wait(stream)
    cls._free(owner, address, nbytes, home)


def _whole_granules(nbytes: int) -> int:
    return nbytes + -nbytes % _GRANULE


class _Pooled(Memory):
    __slots__ = ()

    def __del__(self) -> None:
        pool, home = self._owner, self._home
        if (
            self._others is None
            and home is not None
            and not home.handle
            and pool.spare_bytes + self.nbytes <= _MAX_SPARE_BYTES
        ):
            size = _whole_granules(self.nbytes)
            pool.spare[size].append(self.address)
            pool.spare_bytes += size
        else:
            self._discard()

    @staticmethod
    def _free(owner: Any, address: int, nbytes: int, home: Stream) -> None:
        owner.free(address, home)


class PoolStatistics(NamedTuple):
    """`used`, `reserved` and `peak_reserved`, in bytes."""

    used: int  # by live allocations
    reserved: int  # taken from the GPU, in use or not
    peak_reserved: int


class MemoryInfo(NamedTuple):
    """`free` and `total`, in bytes."""

    free: int
    total: int


class _PoolOwner(Gpu, Protocol):
    default_stream: Stream

    def memory_info(self) -> MemoryInfo: ...


class Pool:
    """Allocates in stream order, and keeps what is freed until `trim()`.

    Blocks freed on the default stream are reused without a call to the driver.
    """

    def __init__(self, context: _PoolOwner) -> None:
        self.context = context
        self.spare: defaultdict[int, list[int]] = defaultdict(list)
        self.spare_bytes = 0
        self._handle: Any = None
        if context.attribute("memory_pools_supported"):
            properties = struct.pack("4i72x", _PINNED, 0, _ON_DEVICE, context.ordinal)
            self._handle = context.call("cuMemPoolCreate_raw", properties)
            context.call(
                "cuMemPoolSetAttribute_raw",
                self._handle,
                _attribute("RELEASE_THRESHOLD"),
                _NEVER,
            )

    def allocate(self, nbytes: int, stream: Stream) -> Memory:
        """Memory that is ready in the order of this stream."""
        if stream.capture:  # made now, and kept by the graph
            memory = self.allocate(nbytes, self.context.default_stream)
            stream.capture.use(memory)
            return memory
        size = _whole_granules(nbytes)
        if not stream.handle and (blocks := self.spare.get(size)):
            try:
                address = blocks.pop()
            except IndexError:  # another thread took it
                pass
            else:
                self.spare_bytes -= size
                return _Pooled(address, nbytes, stream, self)
        try:
            address = self._allocate(size, stream)
        except OutOfMemoryError:
            address = self._allocate_after_trimming(size, stream)
        return _Pooled(address, nbytes, stream, self)

    def _allocate(self, size: int, stream: Stream) -> int:
        if not size:
            return 0
        # The pool would take all the free memory, from other processes too, before it gave up.
        if size > _LARGE and size > self.context.memory_info().total:
            raise OutOfMemoryError("the size is out of range")
        if self._handle is None:
            return int(self.context.call("cuMemAlloc", size))
        return int(self.context.call("cuMemAllocFromPoolAsync", size, self._handle, stream.handle))

    def _allocate_after_trimming(self, size: int, stream: Stream) -> int:
        gc.collect()
        self.trim()
        try:
            return self._allocate(size, stream)
        except OutOfMemoryError:
            self.trim()
            free, total = self.context.memory_info()
            raise OutOfMemoryError(
                f"GPU {self.context.ordinal} cannot give {size} bytes: {free} of its {total} are "
                "free",
                "free some arrays, or use smaller ones",
            ) from None

    def free(self, address: int, stream: Stream) -> None:
        if address and self._handle is None:
            self.context.call("cuMemFree", address)
        elif address:
            self.context.call("cuMemFreeAsync", address, stream.handle)

    def share_with(self, peer: Gpu) -> None:
        if self._handle is not None:
            access = api.structure(
                "CUmemAccessDesc",
                flags=api.enum("CUmemAccess_flags", "CU_MEM_ACCESS_FLAGS_PROT_READWRITE"),
            )
            access.location.type = api.enum("CUmemLocationType", "CU_MEM_LOCATION_TYPE_DEVICE")
            access.location.id = peer.ordinal
            self.context.call("cuMemPoolSetAccess", self._handle, [access], 1)

    def trim(self) -> None:
        """Wait for the GPU, and give it back all memory that is not in use."""
        if cleanup.is_paused:
            return  # waiting would end a capture
        self.context.synchronize()
        release_finished()
        spare, self.spare = self.spare, defaultdict(list)
        self.spare_bytes = 0
        for blocks in list(spare.values()):
            while blocks:
                self.free(blocks.pop(), self.context.default_stream)
        self.context.synchronize()
        if self._handle is not None:
            self.context.call("cuMemPoolTrimTo", self._handle, 0)

    def statistics(self) -> PoolStatistics:
        """Bytes in use and reserved."""
        if self._handle is None:
            return PoolStatistics(0, self.spare_bytes, self.spare_bytes)
        names = ("USED_MEM_CURRENT", "RESERVED_MEM_CURRENT", "RESERVED_MEM_HIGH")
        used, *rest = (
            int(self.context.call("cuMemPoolGetAttribute", self._handle, _attribute(n)))
            for n in names
        )
        return PoolStatistics(used - self.spare_bytes, *rest)


def _attribute(name: str) -> Any:
    return api.enum("CUmemPool_attribute", f"CU_MEMPOOL_ATTR_{name}")
