"""A scene's trees in `pyptx.spatial`'s form: one for each geometry, and one over the instances."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

import pyptx as px
from pyptx.rt.filling import instances_in
from pyptx.rt.layout import TREE_UNIT, TRIANGLES
from pyptx.rt.planning import Member, Plan
from pyptx.spatial import BVH, Mesh

_ROUNDING = 2.0**-20  # an instance's box is grown by this share of its coordinates


@px.kernel(wraparound=False)
def _bound_instances(instances: px.Array, trees: px.Array, boxes: px.Array) -> None:
    if (i := px.global_idx.x) < len(instances):
        instance = instances[i]
        start = TREE_UNIT * int(instance["tree"])
        lower, upper = np.array(px.load(trees, start, 6)).reshape(2, 3)
        linear, shift = instance["to_world"][:, :3], instance["to_world"][:, 3]
        centre, reach = (lower + upper) / 2, np.abs(linear) @ ((upper - lower) / 2)
        reach += _ROUNDING * (np.abs(linear) @ np.abs(centre) + np.abs(shift) + reach)
        box = linear @ centre + shift + np.stack([-reach, reach])
        boxes[i] = np.where(instance["visible_to"] != 0, box, math.nan)


class Trees:
    def __init__(self, device: px.Device) -> None:
        self.memory = px.empty(0, px.f32, device)
        self._built: list[Mesh | BVH] = []

    def build(self, pool: px.Array, plan: Plan) -> None:
        if len(self.memory) < plan.tree_words:
            self.memory = px.empty(plan.tree_words, px.f32, pool.device)
        self._built = [self._tree_of(pool, member) for member in plan.members]
        self._join(pool, plan)

    def _tree_of(self, pool: px.Array, member: Member) -> Mesh | BVH:
        primitives, buffer = member.primitives.of(pool), self.memory[member.tree]
        if member.shape == TRIANGLES:
            return Mesh(member.points.of(pool), primitives, buffer=buffer)
        return BVH(primitives, buffer=buffer)

    def refit(self, pool: px.Array, plan: Plan, changed: Collection[int]) -> None:
        for number in changed:
            member = plan.members[number]
            moved = member.points if member.shape == TRIANGLES else member.primitives
            self._built[number].refit(moved.of(pool))
        self._join(pool, plan)

    def _join(self, pool: px.Array, plan: Plan) -> None:
        if plan.has_instances:
            boxes = px.empty((plan.count, 2, 3), px.f32, pool.device)
            _bound_instances.over(plan.count)(instances_in(pool, plan), self.memory, boxes)
            BVH(boxes, buffer=self.memory[: BVH.size(plan.count)])
