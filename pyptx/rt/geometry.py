"""What a scene is made of. These only describe it: the scene reads their arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

Program: TypeAlias = Callable[..., object]
Programs: TypeAlias = Program | tuple[Program | None, ...] | None  # for all ray types, or each


@dataclass(eq=False, slots=True)
class Geometry:
    _: KW_ONLY
    closest_hit: Programs = None
    any_hit: Programs = None
    data: object = None


@dataclass(eq=False, slots=True)
class Triangles(Geometry):
    """Row `i` of `indices` names the three rows of `vertices` that are triangle `i`.

    Without `indices`, each three vertices are a triangle. `closest_hit(hit, payload, data)` and
    `any_hit(hit, payload, data)` are functions, or tuples with one or None for each ray type.
    """

    vertices: object
    indices: object = None


@dataclass(eq=False, slots=True)
class Spheres(Geometry):
    """`centres` has shape (n, 3). `radii` has one for each, or is one number for all."""

    centres: object
    radii: object


@dataclass(eq=False, slots=True)
class Boxes(Geometry):
    """Shapes of your own, each inside a box. `boxes` has shape (n, 2, 3) or (n, 6).

    `intersection(ray, primitive, data)` returns None, `t`, or `(t, attributes)`; or it yields
    several. Its ray is in the geometry's own space.
    """

    boxes: object
    _: KW_ONLY
    intersection: Program


@dataclass(eq=False, slots=True)
class Instance:
    """A geometry, placed by a 3x4 or 4x4 `transform`. An array of n such matrices places n.

    A ray sees it if their masks, from 0 to 255, share a bit.
    """

    geometry: Geometry
    transform: object = None
    _: KW_ONLY
    mask: object = 255
