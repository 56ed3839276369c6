"""One launch, in Python: the device, the checks, the stream, and keeping the arguments valid."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pyptx.abi import slots
from pyptx.abi.binary import Binary
from pyptx.capture.dependencies import Guard
from pyptx.errors import LaunchError
from pyptx.runtime.devices.device import (
    Device,
    backend_of,
    can_reach,
    current_stream_variable,
    target_of,
)
from pyptx.runtime.devices.protocols import Memory, Program, Queue, Recording
from pyptx.runtime.devices.streams import cuda_queue, queue_of
from pyptx.runtime.jit.reflection import Leaf, Operand
from pyptx.runtime.launch import staging
from pyptx.runtime.memory.buffers import Buffer, borrowed_memory, note_writes
from pyptx.runtime.support.geometry import Geometry

_WORKSPACE_BYTES = 8


class Recipe(NamedTuple):
    """Why a launch came out as it did. A foreign kernel has none."""

    leaves: Sequence[Leaf]
    binary: Binary
    guards: Sequence[Guard]
    max_threads: int | None
    answers: Sequence[tuple[Any, int]] = ()  # to the compiler's questions


class Request(NamedTuple):
    kernel: Any
    program: Program
    geometry: Geometry
    device: Device
    parameters: bytes
    arrays: Sequence[Operand]
    written: Sequence[int]
    needs_workspace: bool = False  # for `sync_grid`; its address follows the parameters
    resources: Sequence[Any] = ()  # other arguments that live on the device
    recipe: Recipe | None = None

    @property
    def written_buffers(self) -> list[Buffer]:
        """Those that it is known to write. Of a foreign kernel's, `written` has all."""
        if self.recipe is None:
            return []
        return [self.arrays[number].buffer for number in self.written]


def can_use(device: Device, other: Device) -> bool:
    return other is device or can_reach(device, other)


def device_for(arrays: Sequence[Operand], resources: Sequence[Any], stream: Any) -> Device:
    placed = [(x.name, x.buffer.device) for x in arrays if x.buffer.device]
    placed += [(type(resource).__name__, resource.device) for resource in resources]
    device: Device = placed[0][1] if placed else stream.device if stream else Device()
    for name, other in placed:
        if other is not device and (not can_reach(device, other) or resources):
            problem = f"`{placed[0][0]}` is on {device}, but `{name}` is on {other}"
            raise LaunchError(problem, "move one with px.asarray(array, device=...)")
    if stream and stream.device is not device:
        raise LaunchError(
            f"the stream is on {stream.device}, but the arrays are on {device}",
            "use a stream of theirs",
        )
    return device


def check_dynamic_shared(geometry: Geometry, least: int) -> None:
    if geometry.shared < least:
        problem = f"px.dynamic_shared needs {least} bytes, but the launch gives {geometry.shared}"
        raise LaunchError(problem, "use kernel.launch(..., shared=bytes)")


def check(request: Request, static_shared: int) -> None:
    program, geometry, device = request.program, request.geometry, request.device
    max_threads = request.recipe and request.recipe.max_threads
    if geometry.threads > (limit := min(program.max_threads, max_threads or program.max_threads)):
        reason = (
            "its `max_threads` allows" if limit == max_threads else "its registers or bounds allow"
        )
        hint = "use a smaller block, or set @px.kernel(max_threads=...) to this block's size"
        raise LaunchError(
            f"a block of {geometry.threads} threads is too large: {reason} {limit}", hint
        )
    if static_shared + geometry.shared > device.max_shared_bytes:
        sizes = f"{static_shared} static and {geometry.shared} dynamic bytes of shared memory"
        raise LaunchError(
            f"a block needs {sizes}; {device} has {device.max_shared_bytes}", "use smaller tiles"
        )
    if geometry.cooperative and geometry.blocks > (
        most := program.resident_blocks(geometry.threads, geometry.shared)
    ):
        problem = (
            f"a cooperative launch has {geometry.blocks} blocks, but only {most} can run at once"
        )
        raise LaunchError(
            problem, "use at most kernel.compile(...).resident_blocks(block), and loop"
        )
    for number in request.written:
        if (array := request.arrays[number]).buffer.readonly:
            raise LaunchError(
                f"the kernel writes `{array.name}`, which is read-only", "pass a copy of it"
            )


def with_workspace(parameters: bytes, workspace: Memory | None) -> bytes:
    if workspace is None:
        return parameters
    (extended := slots.Parameters(parameters)).add_grid(workspace.address)
    return bytes(extended)


class Route(NamedTuple):
    queue: Queue
    is_explicit: bool  # if so, it is for the caller to order it after the frameworks' streams


def route_for(buffers: Iterable[Buffer], device: Device, stream: Any) -> Route:
    """The given stream; or that of a `with`; or a framework's current one; or the default."""
    if stream is None and (stream := current_stream_variable.get()) and stream.device is not device:
        stream = None
    if stream:
        return Route(queue_of(stream), True)
    leaders = (x.stream for x in buffers if x.is_current and x.device is device)
    return Route(next(leaders, None) or backend_of(device).default_queue, False)


def run(request: Request, route: Route) -> None:
    backend, queue = backend_of(request.device), route.queue
    note_writes(request.written_buffers)
    workspace = None
    if request.needs_workspace:
        workspace = backend.allocate(_WORKSPACE_BYTES, queue)
        backend.fill(workspace.address, b"\0", _WORKSPACE_BYTES, queue)
    if (graph := queue.capture) is None:
        _run_now(request._replace(parameters=with_workspace(request.parameters, workspace)), *route)
        return
    memories = hold(request, graph)
    request.program.launch(request.geometry, with_workspace(request.parameters, workspace), queue)
    if request.kernel._is_numbered:
        graph.on_launch(graph.last_node(queue), request, memories, workspace)


def _is_reachable(buffer: Buffer, device: Device) -> bool:
    return bool(buffer.device or (buffer.memory and target_of(device).has_mapped_memory))


def needs_staging(buffer: Buffer, device: Device) -> bool:
    return not (target_of(device).has_host_memory or _is_reachable(buffer, device))


def hold(request: Request, graph: Recording) -> list[Memory]:
    """Make `graph` keep the launch's arrays alive, and order its replays after their making."""
    for array in request.arrays:
        if not _is_reachable(array.buffer, request.device):
            hint = "pass a px.Array, or a NumPy array from px.mapped"
            raise LaunchError(
                f"`{array.name}` is an ordinary host array, which a graph cannot use", hint
            )
    memories = [x.buffer.memory or borrowed_memory(x.buffer) for x in request.arrays]
    for memory in memories:
        graph.use(memory)
    graph.keep((request.program, request.resources))
    return memories


def _run_now(request: Request, queue: Queue, is_explicit: bool) -> None:
    backend, buffers = backend_of(request.device), [array.buffer for array in request.arrays]
    for buffer in buffers:
        if buffer.memory and (buffer.device or backend.target.has_cuda_driver):
            buffer.memory.use_on(queue)
    borrowed = [buffer for buffer in buffers if buffer.device and not buffer.memory]
    others = [
        x.stream
        for x in borrowed
        if x.stream and not (is_explicit and x.is_current) and not queue.is_same(x.stream)
    ]
    for other in others:
        queue.wait(other)
    on_host = [array for array in request.arrays if array.buffer.device is None]
    to_copy = [x for x in on_host if needs_staging(x.buffer, request.device)]
    parameters = bytearray(request.parameters)
    staged = staging.copy_in([x.buffer for x in to_copy], request.device, queue)
    for array, copy in zip(to_copy, staged, strict=True):
        struct.pack_into("Q", parameters, array.offset, copy.address)
    request.program.launch(request.geometry, bytes(parameters), queue)
    for other in others:
        other.wait(cuda_queue(queue))
    if borrowed:
        _protect(borrowed, queue)
    for array, copy in zip(to_copy, staged, strict=True):
        if any(array is request.arrays[number] for number in request.written):
            staging.copy_out(array.buffer, copy, queue)
    if on_host:
        backend.synchronize(queue)


def _protect(buffers: list[Buffer], queue: Queue) -> None:
    """Stop other libraries from reusing this memory before the work now on `queue` is done.

    On its framework's default stream, a launch is as safe as the framework's own operations.
    """
    kept = []
    for buffer in buffers:
        if not (buffer.is_current and buffer.stream and queue.is_same(buffer.stream)):
            kept.append(buffer.owner)
        elif queue.handle and hasattr(buffer.owner, "record_stream"):
            buffer.owner.record_stream(buffer.stream.owner)
        elif queue.handle and buffer.owner is not None:
            kept.append(buffer.owner)
    if kept:
        queue.keep(kept)
