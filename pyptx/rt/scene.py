"""`rt.Scene`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

import pyptx as px
from pyptx.lang.primitive import primitive
from pyptx.rt import filling
from pyptx.rt.geometry import Geometry, Instance
from pyptx.rt.layout import UNIT, Contents
from pyptx.rt.optix_trees import OptixTrees
from pyptx.rt.planning import Plan
from pyptx.rt.trees import Trees
from pyptx.rt.view import SceneView
from pyptx.runtime.arrays.data import in_turn
from pyptx.runtime.devices.device import current_queue, refuse_in_capture
from pyptx.runtime.jit.reflection import DeviceResource
from pyptx.runtime.support.tracing import refuse_in_op

Items = Iterable[Geometry | Instance] | Geometry | Instance


def _listed(items: Items) -> list[Geometry | Instance]:
    return [items] if isinstance(items, (Geometry, Instance)) else list(items)


class Scene(DeviceResource):
    """Geometries and instances, as an argument of kernels. It keeps a copy of their arrays.

    `hit.instance` counts them in order. With `compact`, OptiX's trees take less memory, and
    building them waits for the device.
    """

    _is_on_a_device = True
    closest = primitive(SceneView.closest)
    occluded = primitive(SceneView.occluded)
    trace = primitive(SceneView.trace)

    def __init__(
        self, items: Items, *, compact: bool = False, device: px.Device | str | None = None
    ) -> None:
        refuse_in_op("make a scene", "make it outside, and pass it in")
        self._items, self._compact = _listed(items), compact
        plan = Plan(self._items)
        sources = (x for member in plan.members for x in member.sources if x)
        self.device = px.Device(device or next((x.device for x in sources if x.device), None))
        self._pool = px.empty(0, px.u8, self.device)
        # A kind of tree is built when a launch first needs it, and kept current from then on.
        self._own_trees: Trees | None = None
        self._optix_trees: OptixTrees | None = None
        self._unbuilt = px.empty(4, px.f32, self.device), px.empty(16, px.u8, self.device)
        self._load(plan)

    @property
    def nbytes(self) -> int:
        """Of the device memory that it holds."""
        return self._pool.nbytes + sum(trees.memory.nbytes for trees in self._built())

    def update(self, items: Items | None = None) -> None:
        """Build it again, from the same items or from new ones, in its own memory if they fit."""
        refuse_in_op("update a scene")
        listed = self._items if items is None else _listed(items)
        self._load(Plan(listed))
        self._items = listed

    def refit(self, geometries: Iterable[Geometry] | None = None) -> None:
        """Read the items' arrays, transforms, masks and data again, and move the trees to fit.

        It is quicker than `update`, but all sizes and indices stay. Of `geometries`, if they are
        given, the vertices, spheres and boxes are the only ones that are read.
        """
        refuse_in_op("refit a scene")
        plan, old = Plan(self._items), self._plan
        if (plan.regions, _shapes(plan)) != (old.regions, _shapes(old)):
            raise ValueError(
                "a refit cannot change any size, the types in `data`, or which geometries have an "
                "any-hit function; use update()"
            )
        numbers = {id(member.geometry): number for number, member in enumerate(plan.members)}
        wanted = numbers if geometries is None else list(map(id, _listed(geometries)))
        if not numbers.keys() >= set(wanted):
            raise ValueError("refit takes geometries of the scene; assign new arrays to them first")
        changed = [numbers[key] for key in wanted]
        with self._changing(plan):
            self._fill(plan, changed, old)
            for trees in self._built():
                trees.refit(self._pool, plan, changed)

    def _built(self) -> list[Trees | OptixTrees]:
        return [trees for trees in (self._own_trees, self._optix_trees) if trees]

    def _load(self, plan: Plan) -> None:
        if len(self._pool) < UNIT * plan.units:
            self._pool = px.empty(UNIT * plan.units, px.u8, self.device)
        with self._changing(plan):
            self._fill(plan, range(len(plan.members)), None)
            for trees in self._built():
                trees.build(self._pool, plan)

    @contextmanager
    def _changing(self, plan: Plan) -> Iterator[None]:
        """In order with every stream that has used the scene, or that its arrays come from."""
        sources = [x for member in plan.members for x in member.sources]
        sources += [x for x, _ in plan.arrays.values()] + [x for _, x in plan.device_transforms]
        given = [x.on(self.device) for x in sources if x and x.device == self.device]
        with self.device, in_turn([self._pool, *given]):
            yield
        self._plan = plan
        self._publish()

    def _fill(self, plan: Plan, changed: Collection[int], old: Plan | None) -> None:
        """What the host has not changed is not sent again, so that a graph can capture a refit."""
        pool = self._pool
        if not old or old.instances.tobytes() != plan.instances.tobytes():
            filling.instances_in(pool, plan)[...] = plan.instances
        if not old or old.records != plan.records:
            pool[UNIT * plan.first_record : UNIT * plan.units] = np.frombuffer(
                plan.records, np.uint8
            )
        for source, region in plan.arrays.values():
            region.of(pool)[...] = source.on(self.device)
        for number in changed:
            filling.fill_member(pool, plan.members[number], keeps_indices=old is not None)
        filling.fill_instances(pool, plan)

    def _publish(self) -> None:
        """The native launcher reads these. Without `_trees`, it leaves the launch to Python."""
        own, optix = self._own_trees, self._optix_trees
        self._contents = Contents(self._pool, self._plan.kinds, self._plan.has_instances)
        self._trees = own.memory if own else None
        self._structures = optix.memory if optix else self._unbuilt[1]
        self._handle = px.u64(optix.handle if optix else 0)

    def _argument(self) -> SceneView:
        trees = self._unbuilt[0] if self._trees is None else self._trees
        return SceneView(self._contents, trees, self._structures, self._handle)

    def _get_ready(self, uses_optix: bool) -> bool:
        if self._optix_trees if uses_optix else self._own_trees:
            return False
        refuse_in_capture(current_queue(self.device), "launch with a scene for the first time")
        trees = OptixTrees(self.device, self._compact) if uses_optix else Trees(self.device)
        with self.device, in_turn([self._pool]):
            trees.build(self._pool, self._plan)
        if isinstance(trees, Trees):
            self._own_trees = trees
        else:
            self._optix_trees = trees
        self._publish()
        return True

    def __repr__(self) -> str:
        return f"<rt.Scene of {len(self._items)} items, on {self.device}>"


def _shapes(plan: Plan) -> list[tuple[int, bool]]:
    return [(id(member.geometry), member.has_any_hit) for member in plan.members]
