"""CUDA graphs, made by capturing a stream."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from pyptx.driver import api
from pyptx.driver.memory import Memory
from pyptx.driver.module import Extent, Function, ParameterBlock
from pyptx.driver.protocols import Gpu
from pyptx.driver.resource import Resource, cleanup
from pyptx.driver.stream import Stream
from pyptx.errors import DriverError

_CAPTURE_HINT = "nothing may wait for the GPU, or use the default stream, while a graph is captured"


def _destroy(
    context: Gpu, handles: list[Any], kept: list[object], streams: dict[int, Stream], _: int
) -> None:
    for stream in streams.values():
        stream.keep(list(kept))
    kept.clear()
    for name, handle in zip(("cuGraphDestroy", "cuGraphExecDestroy"), handles, strict=False):
        context.call(name, handle)


class Graph(Resource):
    """Captures `stream` from now until `finish()`. It keeps alive all that the work uses."""

    on_launch: Callable[..., None]  # for whoever owns it

    def __init__(self, stream: Stream) -> None:
        self._origin = stream
        self._members = [stream]
        self._handles: list[Any] = []  # the graph, and then its executable form
        self._kept: list[object] = []
        self._memories: Counter[Memory] = Counter()
        self._launched_on: dict[int, Stream] = {}
        self._ready_on: dict[int, int] = {}  # for each stream, `Memory.closings` when last checked
        self._kept.append(self._memories)
        super().__init__(
            stream.context,
            1,
            partial(_destroy, stream.context, self._handles, self._kept, self._launched_on),
        )
        relaxed = api.enum("CUstreamCaptureMode", "CU_STREAM_CAPTURE_MODE_RELAXED")
        self.context.call("cuStreamBeginCapture", stream.handle, relaxed)
        self._pause = object()
        cleanup.pause(self._pause)
        stream.capture = self

    @property
    def is_capturing(self) -> bool:
        return bool(self._members)

    def include(self, stream: Stream) -> None:
        """`stream` has waited for captured work, and so is captured too."""
        if self._members and stream.capture is None:
            stream.capture = self
            self._members.append(stream)

    def keep(self, thing: object) -> None:
        self._kept.append(thing)

    def use(self, memory: Memory) -> None:
        self._memories[memory] += 1
        self._ready_on.clear()

    def last_node(self, stream: Stream) -> int:
        """That of the work which was just captured."""
        status, number, graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_void_p()
        nodes, count = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_size_t()
        results = map(ctypes.addressof, (status, number, graph, nodes, count))
        self.context.call("cuStreamGetCaptureInfo_raw", stream.handle, *results)
        if not count.value:
            raise DriverError("the graph's capture has been broken off", _CAPTURE_HINT)
        return int(nodes[0])

    def finish(self) -> None:
        members = self._members
        self._members = []
        try:
            for stream in members[1:]:  # a branch that was not joined ends with the graph
                self.context.attempt(
                    "cuStreamWaitEvent", self._origin.handle, stream.record().handle, 0
                )
        except DriverError:
            pass  # the capture is already broken, as the next call reports
        finally:
            for stream in members:
                stream.capture = None
            status, graph = self.context.attempt("cuStreamEndCapture", self._origin.handle)
            cleanup.resume(self._pause)
            cleanup.catch_up()
        if status:
            raise DriverError(api.failure("the capture", status).message, _CAPTURE_HINT)
        self._handles.append(graph)
        self._handles.append(self.context.call("cuGraphInstantiate", graph, 0))

    def launch(self, stream: Stream) -> None:
        self._require_open()
        if self._ready_on.get(stream.handle) != Memory.closings:
            closings = Memory.closings
            for memory in list(self._memories):
                memory.use_on(stream)
            self._launched_on[stream.handle] = stream
            self._ready_on[stream.handle] = closings
        self.context.call("cuGraphLaunch", self._handles[1], stream.handle)

    def update(
        self,
        node: int,
        function: Function,
        grid: Extent,
        block: Extent,
        parameters: bytes,
        shared: int,
    ) -> None:
        """Change one kernel, for later launches."""
        packed = ParameterBlock(parameters)
        settings = api.structure(
            "CUDA_KERNEL_NODE_PARAMS",
            func=function.handle,
            sharedMemBytes=shared,
            kernelParams=packed.pointers(function),
        )
        settings.gridDimX, settings.gridDimY, settings.gridDimZ = grid
        settings.blockDimX, settings.blockDimY, settings.blockDimZ = block
        self._require_open()
        self.context.call("cuGraphExecKernelNodeSetParams", self._handles[1], node, settings)

    def forget(self, memory: Memory) -> None:
        """Undo one `use`."""
        self._memories[memory] -= 1
        if not self._memories[memory]:
            del self._memories[memory]
