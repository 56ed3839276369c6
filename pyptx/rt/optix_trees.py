"""A scene's trees in OptiX's form. All lie in one array, so that a launch can keep them alive."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import cast

import numpy as np

import pyptx as px
from pyptx.driver.optix import structures
from pyptx.driver.optix.structures import ALIGN, INSTANCE_WORDS, Builder, Input
from pyptx.driver.stream import Stream
from pyptx.ir.programs import MAX_TRACE_SITES
from pyptx.rt.filling import instances_in
from pyptx.rt.layout import TRIANGLES
from pyptx.rt.planning import Member, Plan
from pyptx.runtime.devices.cuda.optix import optix_on, refuse_to_capture
from pyptx.runtime.devices.device import current_queue

Span = tuple[int, int]  # an address, and a size


@px.kernel(wraparound=False)
def _describe_instances(instances: px.Array, handles: px.Array, table: px.Array) -> None:
    if (i := px.global_idx.x) < len(instances):
        instance, row = instances[i], table[i]
        matrix = np.where(instance["visible_to"] != 0, instance["to_world"], np.eye(4)[:3])
        row.view(px.f32)[:12] = matrix.ravel()
        handle, first_record = handles[instance["geometry"]], MAX_TRACE_SITES * instance["kind"]
        row[12:] = (0, first_record, instance["visible_to"], 0, handle, handle >> 32, 0, 0)


@px.kernel(wraparound=False)
def _gather_corners(points: px.Array, primitives: px.Array, shapes: px.Array) -> None:
    if (i := px.global_idx.x) < len(shapes):
        if primitives.ndim == 2:
            corners = np.array([points[index] for index in primitives[i].copy()])
        else:
            corners = primitives[i].copy()
        shapes[i] = np.where(np.isfinite(corners).all(), corners, 0)


def _input_of(pool: px.Array, member: Member) -> Input:
    """OptiX drops a primitive with a NaN for good, so that no refit could bring it back.

    Those shrink to a point instead, in a copy that lives as long as the input.
    """
    count, is_mesh = member.primitives.shape[0], member.shape == TRIANGLES
    shapes = px.empty((count, 3 if is_mesh else 2, 3), px.f32, pool.device)
    _gather_corners.over(count)(member.points.of(pool), member.primitives.of(pool), shapes)
    if is_mesh:
        return structures.triangles(shapes.address, 3 * count, 0, count, member.has_any_hit, shapes)
    return structures.boxes(shapes.address, count, member.has_any_hit, shapes)


def _room_for(sizes: Sequence[int]) -> int:
    return sum(size + ALIGN for size in sizes)


def _spans(memory: px.Array, sizes: Sequence[int]) -> list[Span]:
    starts = itertools.accumulate((size + ALIGN for size in sizes), initial=memory.address)
    return [(start + -start % ALIGN, size) for start, size in zip(starts, sizes, strict=False)]


class OptixTrees:
    def __init__(self, device: px.Device, compact: bool) -> None:
        optix = optix_on(device.context)
        self._lower, self._upper = Builder(optix, True, compact), Builder(optix)
        self._device = device
        self.memory = px.empty(0, px.u8, device)
        self.handle = 0

    def _stream(self) -> int:
        refuse_to_capture(queue := cast(Stream, current_queue(self._device)))
        return queue.handle

    def _build(
        self,
        builder: Builder,
        input: Input,
        tree: Span,
        is_refit: bool = False,
        size_address: int = 0,
    ) -> int:
        size = builder.sizes(input).scratch
        scratch = px.empty(_room_for([size]), px.u8, self._device)
        return builder.build(
            self._stream(), input, tree, _spans(scratch, [size])[0], is_refit, size_address
        )

    def build(self, pool: px.Array, plan: Plan) -> None:
        inputs = [_input_of(pool, member) for member in plan.members]
        sizes = [self._lower.sizes(input).tree for input in inputs]
        if self._lower.may_compact:
            handles = self._compacted(inputs, sizes, plan)
        else:
            self._lay_out(sizes, plan)
            handles = [self._build(self._lower, *x) for x in zip(inputs, self._trees, strict=True)]
        self.handle = handles[0]
        if plan.has_instances:
            self._handles = px.asarray(handles, px.u64, self._device)
        self._join(pool, plan)

    def _lay_out(self, sizes: Sequence[int], plan: Plan) -> None:
        top = self._upper.sizes(structures.instances(0, plan.count)).tree * plan.has_instances
        if len(self.memory) < (room := _room_for([top, *sizes])):
            self.memory = px.empty(room, px.u8, self._device)
        self._top, *self._trees = _spans(self.memory, [top, *sizes])

    def _compacted(self, inputs: Sequence[Input], sizes: Sequence[int], plan: Plan) -> list[int]:
        """Only the device can tell how small they become, so this waits for it."""
        loose = px.empty(_room_for(sizes), px.u8, self._device)
        needed = px.empty(len(inputs), px.u64, self._device)
        handles = [
            self._build(self._lower, input, tree, size_address=needed.address + 8 * number)
            for number, (input, tree) in enumerate(zip(inputs, _spans(loose, sizes), strict=True))
        ]
        self._lay_out(needed.numpy().tolist(), plan)
        pairs = zip(handles, self._trees, strict=True)
        return [self._lower.compact(self._stream(), handle, tree) for handle, tree in pairs]

    def refit(self, pool: px.Array, plan: Plan, changed: Collection[int]) -> None:
        for number in changed:
            input = _input_of(pool, plan.members[number])
            self._build(self._lower, input, self._trees[number], is_refit=True)
        self._join(pool, plan)

    def _join(self, pool: px.Array, plan: Plan) -> None:
        if plan.has_instances:
            table = px.empty((plan.count, INSTANCE_WORDS), px.u32, self._device)
            _describe_instances.over(plan.count)(instances_in(pool, plan), self._handles, table)
            input = structures.instances(table.address, plan.count)
            self.handle = self._build(self._upper, input, self._top)
