"""A GPU and its primary context, which pyptx shares with every other library in the process."""

from __future__ import annotations

import threading
from functools import cached_property
from typing import Any

from pyptx.driver import api
from pyptx.driver.memory import MemoryInfo, Pool
from pyptx.driver.stream import Stream
from pyptx.errors import DriverError

_ALREADY_ENABLED = 704
_NAME_BYTES = 256
_contexts: dict[int, Context] = {}
_lock = threading.RLock()


def get_context(ordinal: int = 0) -> Context:
    """The context of GPU number `ordinal`. It starts at the first call that needs it."""
    with _lock:
        if ordinal not in _contexts:
            if not isinstance(ordinal, int) or not 0 <= ordinal < api.device_count():
                count = api.device_count()
                raise DriverError(
                    f"there is no GPU {ordinal}; the driver sees {count}",
                    "check CUDA_VISIBLE_DEVICES",
                )
            _contexts[ordinal] = Context(ordinal)
        return _contexts[ordinal]


class Context:
    """A GPU's primary context, from `get_context` or `device.context`. Calls make it current."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._device = api.call("cuDeviceGet", ordinal)
        self.default_stream = Stream.borrow(self, 0)

    @cached_property
    def handle(self) -> int:
        return int(api.call("cuDevicePrimaryCtxRetain", self._device))

    @cached_property
    def pool(self) -> Pool:
        with _lock:
            pool: Pool = vars(self).get("pool") or Pool(self)
            vars(self)["pool"] = pool
            return pool

    @cached_property
    def name(self) -> str:
        padded: bytes = api.call("cuDeviceGetName", _NAME_BYTES, self._device)
        return padded.partition(b"\0")[0].decode()

    @cached_property
    def capability(self) -> int:
        """90 for compute capability 9.0."""
        major = self.attribute("compute_capability_major")
        minor = self.attribute("compute_capability_minor")
        return 10 * major + minor

    def attribute(self, name: str) -> int:
        """`CU_DEVICE_ATTRIBUTE_<NAME>`, as in `attribute("multiprocessor_count")`."""
        try:
            which = api.enum("CUdevice_attribute", f"CU_DEVICE_ATTRIBUTE_{name.upper()}")
        except AttributeError:
            hint = "use the part of its name after CU_DEVICE_ATTRIBUTE_"
            raise DriverError(f"there is no device attribute {name!r}", hint) from None
        return int(api.call("cuDeviceGetAttribute", which, self._device))

    def attempt(self, name: str, *args: Any) -> tuple[Any, ...]:
        """Call the driver in this context. A thread that has another context keeps it."""
        current = int(api.attempt("cuCtxGetCurrent")[1] or 0)
        if current == self.handle:
            return api.attempt(name, *args)
        if not current:
            api.call("cuCtxSetCurrent", self.handle)
            return api.attempt(name, *args)
        api.call("cuCtxPushCurrent", self.handle)
        try:
            return api.attempt(name, *args)
        finally:
            api.attempt("cuCtxPopCurrent")

    def call(self, name: str, *args: Any) -> Any:
        """Any function of `cuda.bindings.driver`, without its status: a failure raises."""
        result = self.attempt(name, *args)
        if result[0]:
            raise api.failure(name, result[0])
        return result[1] if len(result) == 2 else result[1:]

    def synchronize(self) -> None:
        """Wait for all work on this GPU."""
        self.call("cuCtxSynchronize")

    def memory_info(self) -> MemoryInfo:
        """Free and total bytes."""
        return MemoryInfo(*self.call("cuMemGetInfo"))

    def limit(self, name: str) -> int:
        """`CU_LIMIT_<NAME>`."""
        return int(self.call("cuCtxGetLimit", api.enum("CUlimit", f"CU_LIMIT_{name.upper()}")))

    def set_limit(self, name: str, value: int) -> None:
        """Change what `limit` reads."""
        self.call("cuCtxSetLimit", api.enum("CUlimit", f"CU_LIMIT_{name.upper()}"), value)

    def can_access(self, peer: Context) -> bool:
        """Whether kernels here could use the peer's memory."""
        return peer is self or bool(api.call("cuDeviceCanAccessPeer", self._device, peer._device))

    def enable_peer_access(self, peer: Context) -> None:
        """Let this GPU's kernels and copies reach the memory of `peer` directly."""
        if not self.can_access(peer):
            raise DriverError(
                f"GPU {self.ordinal} has no direct path to GPU {peer.ordinal}",
                "copy the arrays instead",
            )
        if peer is not self:
            (status,) = self.attempt("cuCtxEnablePeerAccess", peer.handle, 0)
            if status and status != _ALREADY_ENABLED:
                raise api.failure("cuCtxEnablePeerAccess", status)
            peer.pool.share_with(self)

    def __repr__(self) -> str:
        return f"<context of GPU {self.ordinal}>"
