"""Checks a scene's items, sorts its geometries into kinds, and gives everything a place."""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx.rt import data, layout
from pyptx.rt.geometry import Boxes, Geometry, Instance, Program, Programs, Spheres, Triangles
from pyptx.rt.layout import BOXES, INSTANCE, SPHERES, TREE_UNIT, TRIANGLES, UNIT, Kind
from pyptx.rt.sources import Source, checked
from pyptx.spatial import BVH, Mesh

MAX_KINDS = 64  # each adds its programs to the kernel
_MATRICES = (3, 4), (4, 4), (None, 3, 4), (None, 4, 4)
_LAST_ROW = 0, 0, 0, 1
_NOTHING = Triangles([], [])  # neither kind of tree can be empty


class Region(NamedTuple):
    """An array in the pool."""

    place: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    def of(self, pool: px.Array) -> px.Array:
        start, size = UNIT * self.place, math.prod(self.shape) * self.dtype.itemsize
        view: px.Array = pool[start : start + size]
        return view.view(self.dtype).reshape(self.shape)


@dataclass
class Member:
    """One geometry. Its regions have at least one primitive, which may be one that no ray meets."""

    geometry: Geometry
    shape: str
    sources: tuple[Source | None, ...]
    points: Region
    primitives: Region
    tree: slice  # in words
    kind: int = 0
    record: int = 0

    @property
    def has_any_hit(self) -> bool:
        return self.geometry.any_hit is not None


def _programs(name: str, given: Programs) -> Programs:
    programs = tuple(given) if isinstance(given, (tuple, list)) else given
    for program in programs if isinstance(programs, tuple) else [programs]:
        if not (program is None or callable(program)):
            raise TypeError(f"`{name}` must be a function, or a tuple of them, not {program!r}")
    return programs


def _sources_of(geometry: Geometry) -> tuple[str, tuple[Source | None, ...], int]:
    """Its shape, its arrays, and how many primitives they make."""
    if isinstance(geometry, Triangles):
        vertices = checked("`vertices`", geometry.vertices, [(None, 3)])
        if geometry.indices is not None:
            indices = checked("`indices`", geometry.indices, [(None, 3)], integers=True)
            return TRIANGLES, (vertices, indices), indices.shape[0]
        if vertices.shape[0] % 3:
            raise ValueError(
                f"without `indices`, {vertices.shape[0]} vertices are no whole triangles"
            )
        return TRIANGLES, (vertices, None), vertices.shape[0] // 3
    if isinstance(geometry, Spheres):
        centres = checked("`centres`", geometry.centres, [(None, 3)])
        radii = checked("`radii`", geometry.radii, [centres.shape[:1], ()])
        return SPHERES, (centres, radii), centres.shape[0]
    if not isinstance(geometry, Boxes):
        raise TypeError(
            "a scene is made of rt.Triangles, rt.Spheres, rt.Boxes and instances of those, not of "
            f"a {type(geometry).__name__}"
        )
    if not callable(geometry.intersection):
        raise TypeError(f"`intersection` must be a function, not {geometry.intersection!r}")
    boxes = checked("`boxes`", geometry.boxes, [(None, 2, 3), (None, 6)])
    return BOXES, (boxes,), boxes.shape[0]


class Plan:
    """It reads no array of the device."""

    def __init__(self, items: Sequence[Geometry | Instance]) -> None:
        placed = [x if isinstance(x, Instance) else Instance(x) for x in items]
        transforms = [_transform_of(instance) for instance in placed]
        counts = [x.shape[0] if x and len(x.shape) == 3 else 1 for x in transforms]
        if not sum(counts):
            placed, transforms, counts = [Instance(_NOTHING)], [None], [1]
        self.has_instances = len(items) > 1 or any(isinstance(x, Instance) for x in items)
        self.count = _within("instances", sum(counts), layout.MAX_INSTANCES)
        self.units = self.count * INSTANCE.itemsize // UNIT
        self.tree_words = BVH.size(self.count) if self.has_instances else 0
        self.regions: list[Region] = []
        self.arrays: dict[int, tuple[Source, Region]] = {}  # of data, by identity
        geometries = {id(x.geometry): x.geometry for x in placed}
        self.members = [self._member(geometry) for geometry in geometries.values()]
        self.records = bytearray()
        self.kinds = self._sort_into_kinds()
        self.instances = np.zeros(self.count, INSTANCE)
        self.device_transforms: list[tuple[slice, Source]] = []
        numbers, start = {key: number for number, key in enumerate(geometries)}, 0
        for instance, transform, count in zip(placed, transforms, counts, strict=True):
            rows, start = slice(start, start + count), start + count
            self._describe(rows, instance, numbers[id(instance.geometry)], transform)

    def _reserve(self, shape: tuple[int, ...], dtype: np.dtype[np.generic] | type) -> Region:
        self.regions.append(region := Region(self.units, shape, np.dtype(dtype)))
        self.units += -(-math.prod(shape) * region.dtype.itemsize // UNIT)
        _within("bytes", UNIT * self.units, UNIT << 32)
        return region

    def _member(self, geometry: Geometry) -> Member:
        shape, sources, count = _sources_of(geometry)
        count = max(_within("primitives in one geometry", count, layout.MAX_PRIMITIVES), 1)
        if shape == TRIANGLES:
            assert sources[0]
            vertex_count = _within("vertices in one geometry", sources[0].shape[0], 1 << 30)
            points = self._reserve((vertex_count + 1, 3), np.float32)  # the last one is NaN
            primitives, words = self._reserve((count, 3), np.uint32), Mesh.size(count)
        else:
            points = self._reserve((count if shape == SPHERES else 0, 4), np.float32)
            primitives, words = self._reserve((count, 2, 3), np.float32), BVH.size(count)
        self.tree_words += words
        tree = slice(self.tree_words - words, self.tree_words)
        return Member(geometry, shape, sources, points, primitives, tree)

    def _place_array(self, source: Source) -> int:
        if id(source.value) not in self.arrays:
            self.arrays[id(source.value)] = source, self._reserve(source.shape, source.dtype)
        return self.arrays[id(source.value)][1].place

    def _sort_into_kinds(self) -> tuple[Kind, ...]:
        groups: defaultdict[Hashable, list[tuple[Member, data.Part]]] = defaultdict(list)
        for member in self.members:
            part = data.take_apart(member.geometry.data)
            groups[member.shape, *_programs_of(member.geometry), part.outline].append(
                (member, part)
            )
        if len(groups) > MAX_KINDS:
            raise ValueError(
                f"a scene can have {MAX_KINDS} kinds of geometry, and this has {len(groups)}; let "
                "geometries share their functions and the class of their `data`"
            )
        stored = [data.store([x for _, x in group], self._place_array) for group in groups.values()]
        self.first_record, kinds = self.units, list[Kind]()
        for group, (reader, records) in zip(groups.values(), stored, strict=True):
            for (member, _), record in zip(group, records, strict=True):
                member.kind = len(kinds)
                member.record = self._reserve((1,), records.dtype).place
                self.records += record.tobytes() + bytes(-records.itemsize % UNIT)
            closest_hit, any_hit, intersection = _programs_of(member.geometry)
            yields = inspect.isgeneratorfunction(intersection)
            kinds.append(
                Kind(
                    member.shape, closest_hit, any_hit, intersection, yields, reader, records.dtype
                )
            )
        return tuple(kinds)

    def _describe(
        self, rows: slice, instance: Instance, number: int, transform: Source | None
    ) -> None:
        member, records = self.members[number], self.instances[rows]
        mask = np.asarray(instance.mask)
        if (
            mask.dtype.kind not in "iu"
            or mask.shape not in ((), records.shape)
            or (mask >> 8).any()
        ):
            raise ValueError("`mask` must be an integer from 0 to 255, or one for each transform")
        records["mask"], records["kind"], records["geometry"] = mask, member.kind, number
        records["points"], records["primitives"] = member.points.place, member.primitives.place
        records["record"], records["tree"] = member.record, member.tree.start // TREE_UNIT
        if transform and transform.device:
            self.device_transforms.append((rows, transform))
            return
        matrix = np.asarray(transform.value) if transform else np.eye(4)
        if matrix.shape[-2] == 4 and not np.allclose(matrix[..., 3, :], _LAST_ROW, atol=1e-5):
            raise ValueError(
                f"the last row of a 4x4 `transform` must be {_LAST_ROW}; is it transposed?"
            )
        records["to_world"] = matrix[..., :3, :]


def _programs_of(geometry: Geometry) -> tuple[Programs, Programs, Program | None]:
    hits = _programs("closest_hit", geometry.closest_hit), _programs("any_hit", geometry.any_hit)
    return *hits, getattr(geometry, "intersection", None)


def _transform_of(instance: Instance) -> Source | None:
    if instance.transform is None:
        return None
    return checked("`transform`", instance.transform, _MATRICES)


def _within(what: str, count: int, limit: int) -> int:
    if count > limit:
        raise ValueError(f"a scene can have {limit} {what}, and this has {count}")
    return count
