"""`px.copy`: copies that are queued on a stream, in any direction."""

from __future__ import annotations

from typing import Any

import numpy as np

from pyptx.abi.elements import numpy_dtype
from pyptx.driver.allocations import is_pinned
from pyptx.driver.copies import MAX_PITCH, Side, copy_box
from pyptx.errors import Error
from pyptx.runtime.arrays import transfer
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.creation import asarray
from pyptx.runtime.devices.device import backend_of, refuse_in_capture, target_of
from pyptx.runtime.devices.streams import queue_of, stream_on
from pyptx.runtime.memory.buffers import Buffer, buffer_of, note_writes
from pyptx.runtime.support import host_views
from pyptx.runtime.support.tracing import current_tracer, refuse_in_op


def copy(target: Any, source: Any, stream: Any = None) -> None:
    """Copy between arrays of one shape and type, at least one of them on a device.

    If a host array is pinned, the copy is only queued: leave that array alone until the stream has
    got there. Rectangles and boxes go straight through the copy engines.
    """
    to, origin = buffer_of(target), buffer_of(source)
    if to is None or origin is None or (device := to.device or origin.device) is None:
        raise Error(
            "px.copy needs two arrays, at least one on a device", "for host arrays, use NumPy"
        )
    if to.layout.shape != origin.layout.shape or numpy_dtype(to.layout.element) != numpy_dtype(
        origin.layout.element
    ):
        sides = [f"{x.layout.element!r} of shape {x.layout.shape}" for x in (origin, to)]
        raise Error(f"cannot copy {sides[0]} to {sides[1]}", "slice or convert one of them")
    if to.readonly:
        raise Error("the target is read-only", "copy to another array")
    if tracer := current_tracer.get():
        if stream is not None:
            refuse_in_op("choose a stream", "call the op inside `with stream:`")
        tracer.assign(target, source)
        return
    note_writes([to])
    with stream_on(device, stream) as chosen:
        if to.device and origin.device:
            transfer.assign(asarray(target), source)
        elif to.device:
            _with_host(asarray(target), origin, queue_of(chosen), inward=True)
        else:
            _with_host(asarray(source), to, queue_of(chosen), inward=False)


def _with_host(array: Array, host: Buffer, queue: Any, inward: bool) -> None:
    array._memory.use_on(queue)
    if not array.size:
        return
    if target_of(array.device).has_host_memory:
        views = [host_views.as_numpy(x.address, x.layout, x.owner) for x in (array._buffer(), host)]
        to, origin = views if inward else views[::-1]
        queue.call_later(lambda: np.copyto(to, origin))
        return
    pair = (array._buffer(), host) if inward else (host, array._buffer())
    box, is_direct = _box(*pair), True
    if target_of(array.device).has_cuda_driver:
        is_direct = is_pinned(queue.context, host.address)
    elif box and box[3:] != (1, 1):
        box = None
    if not (box and is_direct):
        refuse_in_capture(queue, "copy a host array that is not pinned, or not a box,")
    if not box:
        view = host_views.as_numpy(host.address, host.layout, host.owner)
        transfer.upload(array, view) if inward else np.copyto(view, array.numpy())
        return
    if box[3:] == (1, 1):
        backend_of(array.device).copy(pair[0].address, pair[1].address, box[2], queue)
    else:
        copy_box(*box, queue)
    if is_direct:
        queue.keep(host.owner)
    elif not inward:
        backend_of(array.device).synchronize(queue)


def _box(target: Buffer, source: Buffer) -> tuple[Side, Side, int, int, int] | None:
    """The arguments of `copy_box`, if both arrays are rows at regular distances."""
    axes = [
        [target.layout.element.itemsize, 1, 1]
    ]  # from the innermost: the length, and each stride
    for length, *strides in zip(
        *(x[::-1] for x in (target.layout.shape, target.layout.strides, source.layout.strides)),
        strict=True,
    ):
        if strides == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1][0] *= length
        elif length > 1:
            axes.append([length, *strides])
    if len(axes) > 3:
        return None
    width, height, depth = (*(axis[0] for axis in axes), 1, 1)[:3]
    sides = []
    for i, buffer in enumerate((target, source), 1):
        pitch = axes[1][i] if len(axes) > 1 else width
        step = axes[2][i] if len(axes) > 2 else pitch * height
        if len(axes) > 1 and (
            not width <= pitch <= MAX_PITCH or step % pitch or step < pitch * height
        ):
            return None
        sides.append(Side(buffer.address, pitch, step // pitch))
    return sides[0], sides[1], width, height, depth
