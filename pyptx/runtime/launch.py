"""One launch, in Python: the device, the checks, the stream, and keeping the arguments valid."""

from __future__ import annotations

import struct
import sys
from typing import Any

from pyptx.driver.stream import Stream
from pyptx.errors import LaunchError
from pyptx.runtime.device import Device, current_stream_variable
from pyptx.runtime.foreign import Buffer
from pyptx.runtime.geometry import Geometry
from pyptx.runtime.reflection import Operand, Reflection
from pyptx.runtime.variants import Variant

_STAGING_ALIGN = 256


def device_for(reflection: Reflection, stream: Any = None) -> Device:
    placed = [array for array in reflection.arrays if array.buffer.device]
    device = (placed[0].buffer.device if placed else stream and stream.device) or Device()
    for array in placed:
        if array.buffer.device is not device:
            problem = (
                f"`{placed[0].name}` is on {device}, but `{array.name}` is on {array.buffer.device}"
            )
            raise LaunchError(problem, "move one with px.asarray(array, device=...)")
    if stream and stream.device is not device:
        raise LaunchError(
            f"the stream is on {stream.device}, but the arrays are on {device}",
            "use a stream of theirs",
        )
    return device


def check(
    variant: Variant,
    geometry: Geometry,
    reflection: Reflection,
    device: Device,
    max_threads: int | None,
) -> None:
    binary, limit = variant.binary, min(variant.program.max_threads, max_threads or sys.maxsize)
    if geometry.threads > limit:
        reason = "its `max_threads`" if limit == max_threads else "the registers that it uses"
        hint = "use a smaller block, or set @px.kernel(max_threads=...) to this block's size"
        raise LaunchError(
            f"a block of {geometry.threads} threads is too large: {reason} allow {limit}", hint
        )
    if binary.shared_bytes + geometry.shared > device.max_shared_bytes:
        problem = (
            f"a block needs {binary.shared_bytes} static and {geometry.shared} dynamic bytes of shared "
            f"memory; {device} has {device.max_shared_bytes}"
        )
        raise LaunchError(problem, "use smaller tiles")
    if geometry.shared < binary.dynamic_shared_bytes:
        problem = f"px.dynamic_shared needs {binary.dynamic_shared_bytes} bytes, but the launch gives {geometry.shared}"
        raise LaunchError(problem, "use kernel.launch(..., shared=bytes)")
    for number in binary.written:
        if reflection.arrays[number].buffer.readonly:
            problem = f"the kernel writes `{reflection.arrays[number].name}`, which is read-only"
            raise LaunchError(problem, "pass a copy of it")


def log_parameters(variant: Variant, device: Device, size: int) -> bytes:
    """What follows `size` bytes of the kernel's own parameters."""
    if not variant.binary.has_log:
        return b""
    return bytes(-size % 8) + struct.pack("QQ", device._backend.log_address(), variant.log_number)


def run(
    variant: Variant, geometry: Geometry, reflection: Reflection, device: Device, stream: Any
) -> None:
    backend, buffers = device._backend, [array.buffer for array in reflection.arrays]
    if stream is None and (stream := current_stream_variable.get()) and stream.device is not device:
        stream = None
    leader = next((buffer.stream for buffer in buffers if buffer.is_current), None)
    queue = stream._queue if stream else leader or backend.default_queue
    borrowed = [buffer for buffer in buffers if buffer.device and not buffer.memory]
    for buffer in buffers:
        if buffer.memory:
            buffer.memory.use_on(queue)
    others = [
        b.stream
        for b in borrowed
        if b.stream and not (stream and b.is_current) and b.stream.handle != queue.handle
    ]
    for other in others:
        queue.wait(other)
    on_host = [array for array in reflection.arrays if array.buffer.device is None]
    parameters = bytearray(reflection.data)
    copies = _copy_in(on_host, parameters, device, queue) if backend.kind != "cpu" else []
    variant.program.launch(
        geometry, bytes(parameters) + log_parameters(variant, device, len(parameters)), queue
    )
    for other in others:
        other.wait(queue)
    if borrowed:
        protect(borrowed, queue)
    written = [reflection.arrays[number] for number in variant.binary.written]
    for array, _, shift in copies:
        if any(array is other for other in written):
            low, high = array.extent
            backend.copy(low, low + shift, high - low, queue)
    if on_host:
        backend.synchronize(queue)


def protect(buffers: list[Buffer], queue: Stream) -> None:
    """Stop other libraries from reusing this memory before the work now on `queue` is done.

    A framework that launches on its default stream needs nothing, and so neither do we.
    """
    exposed = [
        b
        for b in buffers
        if queue.handle or not (b.is_current and b.stream and not b.stream.handle)
    ]
    tensors = [buffer.owner for buffer in exposed if hasattr(buffer.owner, "record_stream")]
    if (
        tensors
        and (current := exposed[0].stream)
        and current.handle == queue.handle
        and len(tensors) == len(exposed)
    ):
        for tensor in tensors:
            tensor.record_stream(current._owner)
    elif exposed:
        queue.keep([buffer.owner for buffer in exposed])


def _copy_in(
    arrays: list[Operand], parameters: bytearray, device: Device, queue: Any
) -> list[tuple[Operand, Any, int]]:
    """Give each host array a place on the device. Those that overlap share one, as on the host."""
    groups: list[tuple[int, int, list[Operand]]] = []
    for array in sorted(
        (array for array in arrays if array.buffer.layout.size), key=lambda x: x.extent
    ):
        low, high = array.extent
        if groups and low < groups[-1][1]:
            groups[-1] = groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], array]
        else:
            groups.append((low, high, [array]))
    copies = []
    for low, high, members in groups:
        memory = device._backend.allocate(high - low + _STAGING_ALIGN, queue)
        shift = memory.address + low % _STAGING_ALIGN - low
        device._backend.copy(low + shift, low, high - low, queue)
        for array in members:
            struct.pack_into("Q", parameters, array.offset, array.buffer.address + shift)
            copies.append((array, memory, shift))
    return copies
