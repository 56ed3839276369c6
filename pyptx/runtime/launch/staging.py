"""Host arrays for a device that cannot reach them: copied in before the work, and out after it."""

from __future__ import annotations

from collections.abc import Sequence

from pyptx.abi.layout import facts
from pyptx.runtime.devices.device import Device, backend_of
from pyptx.runtime.devices.protocols import Queue
from pyptx.runtime.memory.buffers import Buffer

_ALIGN = 256  # a copy is as aligned as its original, up to this


def _extent(buffer: Buffer) -> tuple[int, int]:
    found = facts(buffer.layout, 0)
    return buffer.address + found.low, buffer.address + found.high


def copy_in(buffers: Sequence[Buffer], device: Device, queue: Queue) -> list[Buffer]:
    """Give each a place on the device. Those that overlap share one, as on the host."""
    groups: list[tuple[int, int, list[int]]] = []
    filled = [i for i, buffer in enumerate(buffers) if buffer.layout.size]
    for number in sorted(filled, key=lambda i: _extent(buffers[i])):
        low, high = _extent(buffers[number])
        if groups and low < groups[-1][1]:
            groups[-1] = groups[-1][0], max(high, groups[-1][1]), [*groups[-1][2], number]
        else:
            groups.append((low, high, [number]))
    copies = list(buffers)
    for low, high, members in groups:
        memory = backend_of(device).allocate(high - low + _ALIGN, queue)
        shift = memory.address + low % _ALIGN - low
        backend_of(device).copy(low + shift, low, high - low, queue)
        for number in members:
            address, layout, _, readonly, *_ = buffers[number]
            copies[number] = Buffer(address + shift, layout, device, readonly, None, memory=memory)
    return copies


def copy_out(original: Buffer, copy: Buffer, queue: Queue) -> None:
    if copy.device:
        low, high = _extent(original)
        backend_of(copy.device).copy(low, _extent(copy)[0], high - low, queue)
