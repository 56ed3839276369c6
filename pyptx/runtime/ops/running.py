"""Runs a trace in Python. Every launch is checked before the first is made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyptx.abi.layout import dense
from pyptx.abi.types import u8
from pyptx.errors import Error, LaunchError, locate
from pyptx.runtime.arrays.creation import array_of
from pyptx.runtime.devices.device import backend_of
from pyptx.runtime.devices.streams import stream_of
from pyptx.runtime.launch import launchable, requests, staging
from pyptx.runtime.launch.requests import Request, Route
from pyptx.runtime.memory.buffers import Buffer, buffer_of, note_writes
from pyptx.runtime.ops import lists
from pyptx.runtime.ops.libraries import Library
from pyptx.runtime.ops.trace import Match, Step
from pyptx.runtime.ops.traced import Role, Storage


class Run(NamedTuple):
    results: list[Any]  # the fresh arrays, of the caller's kind
    requests: list[Request]  # one for each step


def described(array: Any) -> Buffer:
    buffer = buffer_of(array)
    assert buffer is not None
    return buffer


def run(match: Match, inputs: dict[int, Buffer], library: Library) -> Run:
    """Make the results and the scratch arrays, and launch."""
    trace, device = match.trace, match.trace.device
    with device:
        results = [library.make(match.result_layout(x), device) for x in trace.results]
        slots = [library.make(dense(u8, (size,)), device) for size in match.slot_bytes()]
        made = launch(match, inputs, [*map(described, results)], [*map(described, slots)])
        return Run([library.convert(x) for x in results], made)


def launch(
    match: Match, inputs: dict[int, Buffer], results: Sequence[Buffer], slots: Sequence[Buffer]
) -> list[Request]:
    """The trace's device must be the current one."""
    trace, device = match.trace, match.trace.device
    route = requests.route_for((*inputs.values(), *results, *slots), device, None)
    on_host = {
        place: buffer
        for place, buffer in inputs.items()
        if requests.needs_staging(buffer, device) and route.queue.capture is None
    }
    staged = dict(
        zip(on_host, staging.copy_in([*on_host.values()], device, route.queue), strict=True)
    )
    buffers = match.buffers(inputs | staged, results, slots)
    buffers |= {x: described(x.source) for x in trace.storages if x.role is Role.CAPTURED}
    prepared = [_prepare(match, step, buffers) for step in trace.steps]
    for step, request in zip(trace.steps, prepared, strict=True):
        try:
            if request is None:
                _tune_and_launch(match, step, buffers, route)
            elif request.geometry.blocks:
                requests.run(_with_members(request, match, step, buffers), route)
        except Error as error:
            locate(error, step.site)
            raise
    for place in on_host.keys() & trace.written_inputs:
        note_writes([on_host[place]])
        staging.copy_out(on_host[place], staged[place], route.queue)
    if on_host:
        backend_of(device).synchronize(route.queue)
    return [x for x in prepared if x]


def _prepare(match: Match, step: Step, buffers: dict[Storage, Buffer]) -> Request | None:
    if step.shape is None:
        return None
    try:
        geometry = step.shape.make(*match.value(step.shape.settings))
        return launchable.prepare(step.kernel, geometry, match.arguments(step, buffers))
    except Error as error:
        locate(error, step.site)
        raise


def _with_members(
    request: Request, match: Match, step: Step, buffers: dict[Storage, Buffer]
) -> Request:
    """The arrays in its lists are no parameters, but must be looked after like those that are."""
    if not step.lists_written:
        return request
    arrays, written = list(request.arrays), list(request.written)
    for buffer, is_written in lists.members_of(match.arguments(step, buffers), step.lists_written):
        if requests.needs_staging(buffer, request.device) and buffer.layout.size:
            raise LaunchError("a list has an array that is on the host", "move it with px.asarray")
        written += [len(arrays)] if is_written else []
        arrays.append(request.arrays[0]._replace(buffer=buffer, name="an array in a list"))
    return request._replace(arrays=arrays, written=written)


def _tune_and_launch(
    match: Match, step: Step, buffers: dict[Storage, Buffer], route: Route
) -> None:
    """The functions that give its settings expect arrays."""
    device = match.trace.device
    args, keywords = match.arguments(step, buffers, lambda x: array_of(x, device))
    with stream_of(device, route.queue):
        step.kernel(*args, **keywords)
