"""What a kernel gets of a scene: a pool of bytes, and a description of each kind of geometry.

The pool starts with a record for each instance. A place in it counts units of 16 bytes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import pyptx as px
from pyptx.lang.rays import array_within
from pyptx.rt.data import Reader
from pyptx.rt.geometry import Program, Programs
from pyptx.spatial.shapes import Vector

UNIT = 16
TREE_UNIT = 32  # words, which `pyptx.spatial` counts in
MAX_PRIMITIVES = 1 << 29  # of one geometry; this and the next are OptiX's limits
MAX_INSTANCES = 1 << 28
TRIANGLES, SPHERES, BOXES = "triangles", "spheres", "boxes"

INSTANCE = np.dtype(
    [
        ("to_world", "f4", (3, 4)),
        ("to_object", "f4", (3, 4)),
        ("mask", "u4"),
        ("visible_to", "u4"),  # the mask, or 0 if the transform has no inverse
        ("kind", "i4"),
        ("geometry", "i4"),
        ("points", "u4"),  # the place of the vertices, or of the centres with their radii
        ("primitives", "u4"),  # of the indices, or of the boxes
        ("record", "u4"),  # of the geometry's data
        ("tree", "u4"),  # among the scene's trees
    ]
)


@dataclass(frozen=True)
class Kind:
    """Geometries of one kind have the same shape, programs and outline of data."""

    shape: px.Const[str]
    closest_hit: px.Const[Programs]
    any_hit: px.Const[Programs]
    intersection: px.Const[Program | None]
    yields: px.Const[bool]  # whether `intersection` is a generator
    reader: Reader
    record: px.Const[np.dtype[np.void]]


@dataclass(frozen=True)
class Contents:
    pool: px.Array
    kinds: tuple[Kind, ...]
    has_instances: px.Const[bool]  # if not, it is one geometry, as it was given

    def instance(self, index: int) -> np.void:
        record: np.void = array_within(self.pool, 0, MAX_INSTANCES, INSTANCE)[index]
        return record

    def is_of(self, instance: np.void, kind: int) -> bool:
        return len(self.kinds) == 1 or bool(instance["kind"] == kind)

    def has_shape(self, instance: np.void, shape: str) -> bool:
        """It is known at compile time, if all kinds or none have that shape."""
        kinds = self.kinds_with(shape)
        return len(kinds) == len(self.kinds) or any([instance["kind"] == k for k in kinds])  # noqa: C419

    def kinds_with(self, shape: str) -> list[int]:
        return [k for k in px.unroll(range(len(self.kinds))) if self.kinds[k].shape == shape]

    def data(self, instance: np.void, kind: int) -> object:
        record = array_within(self.pool, instance["record"], 1, self.kinds[kind].record)[0]
        return self.kinds[kind].reader.read(self.pool, record)

    def corners(self, instance: np.void, primitive: int) -> list[Vector]:
        vertices = array_within(self.pool, instance["points"], (1 << 31, 3), px.f32)
        indices = array_within(self.pool, instance["primitives"], (MAX_PRIMITIVES, 3), px.u32)
        return [vertices[index] for index in indices[primitive].copy()]

    def has_box(self, instance: np.void, primitive: int) -> bool:
        boxes = array_within(self.pool, instance["primitives"], (MAX_PRIMITIVES, 6), px.f32)
        return not np.isnan(boxes[primitive, 0])

    def sphere(self, instance: np.void, primitive: int) -> Vector:
        """Its centre, and then its radius."""
        spheres = array_within(self.pool, instance["points"], (MAX_PRIMITIVES, 4), px.f32)
        return np.array(spheres[primitive])
