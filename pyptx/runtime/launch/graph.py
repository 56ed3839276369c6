"""`px.Graph`."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

from pyptx.driver.resource import closed_error
from pyptx.errors import Error, LaunchError, locate
from pyptx.runtime.devices.device import (
    Device,
    backend_of,
    current_queue,
    enter_scope,
    leave_scope,
    refuse_in_capture,
)
from pyptx.runtime.devices.protocols import Memory
from pyptx.runtime.devices.streams import Stream, queue_of, stream_on
from pyptx.runtime.launch import requests
from pyptx.runtime.memory import buffers
from pyptx.runtime.support.callers import call_site


class _Node(NamedTuple):
    handle: Any
    request: requests.Request
    memories: list[Memory]
    workspace: Memory | None


class Graph:
    """Work that is recorded once, in a `with` block, and then replayed at little cost to the host.

    Kernels, device and pinned copies, fills and callbacks are recorded, and do not run until
    `launch()`. The graph keeps all that they use alive, and kernels stay as they were compiled.
    """

    def __init__(self, device: Device | str | None = None) -> None:
        self.device = Device(device)
        self._graph: Any = None
        self._nodes: list[_Node] = []
        self._written_tensors: list[buffers.Buffer] = []
        self._state = "new"

    def __enter__(self) -> Self:
        if self._state != "new":
            raise Error("a graph is captured only once", "make a new px.Graph")
        backend = backend_of(self.device)
        refuse_in_capture(current_queue(self.device), "start another capture")
        self._stream = Stream(self.device, non_blocking=True)
        self._graph, self._state = backend.capture(queue_of(self._stream)), "capturing"
        self._graph.on_launch = lambda *fields, nodes=self._nodes: nodes.append(_Node(*fields))
        enter_scope(self.device, self._stream)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        leave_scope()
        self._state = "closed"
        try:
            self._graph.finish()
        except Error:
            if kind is None:
                raise
        if kind is None:
            self._state = "ready"
            self._find_written_tensors()
        else:
            self.close()

    def _find_written_tensors(self) -> None:
        written = (buffer for node in self._nodes for buffer in node.request.written_buffers)
        self._written_tensors = [x for x in written if buffers.tensor_of(x) is not None]

    def _require_ready(self) -> None:
        if self._state == "closed":
            raise closed_error("Graph")
        if self._state != "ready":
            raise Error("this graph has not been captured yet", "use it after its `with` block")

    def launch(self, stream: Any = None) -> None:
        """Replay it, on `stream` or on the current one."""
        self._require_ready()
        queue = (
            current_queue(self.device)
            if stream is None
            else queue_of(stream_on(self.device, stream))
        )
        refuse_in_capture(queue, "launch a graph")
        self._graph.launch(queue)
        if self._written_tensors:
            buffers.note_writes(self._written_tensors)

    def __len__(self) -> int:
        """The number of kernel launches in it."""
        return len(self._nodes)

    def update(self, index: int, /, *args: Any, **keywords: Any) -> None:
        """Give new arguments to the kernel launch number `index`, for later replays."""
        self._require_ready()
        try:
            if type(index) is not int or not -len(self) <= index < len(self):
                raise LaunchError(
                    f"the graph has {len(self)} kernel launches, so none is number {index!r}",
                    "count from 0",
                )
            node = self._nodes[index]
            kernel, shape = node.request.kernel, node.request.geometry
            request = kernel._prepare(shape, self._stream, kernel._bind_arguments(args, keywords))
            memories = requests.hold(request, self._graph)
        except Error as error:
            locate(error, call_site())
            raise
        request.program.update(
            self._graph,
            node.handle,
            request.geometry,
            requests.with_workspace(request.parameters, node.workspace),
        )
        self._nodes[index] = node._replace(request=request, memories=memories)
        if any(buffers.tensor_of(x) is not None for x in request.written_buffers):
            self._find_written_tensors()
        for memory in node.memories:
            self._graph.forget(memory)

    def close(self) -> None:
        """Let go of what it uses, once its replays are done."""
        if self._state == "capturing":
            raise Error(
                "a graph cannot be closed while it is captured", "close it after its `with` block"
            )
        self._state = "closed"
        self._nodes.clear()
        self._written_tensors.clear()
        if self._graph:
            self._graph.close()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<px.Graph of {len(self)} kernel launches on {self.device}>"
