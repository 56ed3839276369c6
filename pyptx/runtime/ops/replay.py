"""Writes the plan that repeats an op's call without Python."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from pyptx.abi.layout import Layout, dense
from pyptx.abi.types import u8
from pyptx.runtime.devices.device import Device
from pyptx.runtime.launch import autograd
from pyptx.runtime.launch.native.assembler import Assembler, Held, Plan, Unplannable
from pyptx.runtime.launch.native.launches import Launches
from pyptx.runtime.launch.requests import Request
from pyptx.runtime.memory.buffers import Buffer
from pyptx.runtime.ops import lists, trees
from pyptx.runtime.ops.libraries import OURS, Library
from pyptx.runtime.ops.sites import Callee
from pyptx.runtime.ops.trace import Match, Trace
from pyptx.runtime.ops.traced import Role, inner_address
from pyptx.runtime.ops.traces import numbers_of
from pyptx.runtime.ops.trees import Kind, Structure


def follow(plan: Assembler, trace: Trace, inputs: Sequence[Any]) -> Match:
    """Hold the plan to calls that this trace is right for."""
    match = trace.match(numbers_of(inputs), trace.for_running)
    if match is None or not trace.is_reusable:
        raise Unplannable
    plan.require_guards(trace.guards)
    return match


def add_steps(
    plan: Assembler,
    launches: Launches,
    match: Match,
    requests: Sequence[Request],
    inputs: Sequence[Any],
    results: Sequence[Buffer],
    slots: Sequence[Buffer],
) -> None:
    arrays = {place: x for place, x in enumerate(inputs) if type(x) is Buffer}
    buffers = match.buffers(arrays, results, slots)
    for storage in match.trace.storages:
        if storage.role is Role.CAPTURED:
            buffers[storage] = launches.arrays.read(plan.object(storage.source))
    for step, request in zip(match.trace.steps, requests, strict=True):
        assert step.shape is not None
        settings = match.value(step.shape.settings)
        if request.geometry.assumed_threads:
            settings = settings[0], request.geometry.assumed_threads
        arguments = match.arguments(step, buffers)
        launches.add(request, step.shape.make(*settings), arguments)
        for buffer, is_written in lists.members_of(arguments, step.lists_written):
            if is_written:
                launches.note_write(buffer)


def of_launch(
    op: Callee,
    request: Request,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    last_call: tuple[Any, ...],
) -> Plan:
    """For a launch that Python has made, if `op` comes to the same one."""
    _, structure = trees.flatten((args, keywords))
    replay = Replay(args, keywords, structure, request.device)
    try:
        trace = op.traces.find_for_symbols(structure, replay.inputs, request.device, general=True)
    except Exception:  # its functions may need more of an array than a px.Array has
        raise Unplannable from None
    match = follow(replay.plan, trace, replay.inputs)
    (shape,) = [step.shape for step in trace.steps if step.shape]
    if shape.make(*match.value(shape.settings)) != request.geometry:
        raise Unplannable
    if autograd.could_warn(request):
        autograd.require_as_now(replay.plan, replay.launches.arrays.tensors)
    return replay.finish(match, replay.add_launches(match, OURS, [request]), last_call)


class Replay:
    """A plan in the making. A framework may add its own checks to `plan`."""

    def __init__(
        self, args: tuple[Any, ...], keywords: dict[str, Any], structure: Structure, device: Device
    ) -> None:
        self.plan = Assembler(args, keywords)
        self.launches = Launches(self.plan, device)
        self._device = device
        self._next_address = functools.partial(next, map(inner_address, range(1 << 14, 1 << 18)))
        given = (*self.plan.args, *self.plan.keywords.values())
        structures = [item for part in structure.items for item in part.items]
        # The cheap checks come first, as they tell most plans apart.
        found = [x for pair in zip(given, structures, strict=True) for x in self._leaves(*pair)]
        self.leaves = [held for held, _ in found]
        self.inputs = [
            self.launches.arrays.read(held) if kind is Kind.ARRAY else self.plan.number(held)
            for held, kind in found
        ]

    def _leaves(self, held: Held, structure: Structure) -> Iterator[tuple[Held, Kind]]:
        plan, (kind, _, names, inner) = self.plan, structure
        if kind in (Kind.ARRAY, Kind.NUMBER):
            plan.require_type(held)
            yield held, kind
            return
        if kind is Kind.CONSTANT:
            plan.require_constant(held)
            return
        plan.require_type(held)
        if kind is Kind.SEQUENCE:
            items = plan.items(held)
        elif kind is Kind.DICTIONARY:
            plan.require_constant(plan.ask(tuple, held))
            items = plan.items(plan.ask(tuple, plan.ask(dict.values, held)))
        else:
            if hasattr(held.value, "__dict__"):
                plan.require_equal(plan.ask(tuple, plan.attribute(held, "__dict__")))
            items = [plan.attribute(held, name) for name in names]
        for pair in zip(items, inner, strict=True):
            yield from self._leaves(*pair)

    def add_launches(
        self, match: Match, library: Library, requests: Sequence[Request]
    ) -> list[Any]:
        """Gives the fresh arrays among the results."""
        if library.converts_results:
            raise Unplannable
        made = [self._make(library, match.result_layout(x)) for x in match.trace.results]
        starts, size = match.arena()
        slots = []
        if starts:
            _, arena = self._make(library, dense(u8, (size,)))
            slots = [arena._replace(address=arena.address + start) for start in starts]
        results = [buffer for _, buffer in made]
        add_steps(self.plan, self.launches, match, requests, self.inputs, results, slots)
        return [array for array, _ in made]

    def _make(self, library: Library, layout: Layout) -> tuple[Held, Buffer]:
        function, args = library.maker(layout, self._device)
        made = self.plan.call(function, *args, again=True)
        address = self.launches.arrays.address_of_new(made, library.name, self._next_address())
        return made, Buffer(address, layout, self._device, False, None)

    def finish(self, match: Match, results: list[Any], last_call: tuple[Any, ...] | None) -> Plan:
        result = self._built(match.trace.structure, iter(match.outputs(self.leaves, results)))
        self.launches.require_surroundings()
        self.launches.commit()
        if last_call:
            self.plan.call(*last_call)
        return self.plan.finish(result)

    def _built(self, structure: Structure, leaves: Iterator[Any]) -> Held:
        kind, detail, names, inner = structure
        if kind in (Kind.ARRAY, Kind.NUMBER):
            return self.plan.object(next(leaves))
        if kind is Kind.CONSTANT:
            return self.plan.object(detail.value)
        items = self.plan.object(tuple(self._built(x, leaves) for x in inner))
        if detail is tuple:
            return items
        assemble = functools.partial(trees.assemble, kind, detail, names)
        return self.plan.call(assemble, self.plan.call(list, items, again=True))
