"""Where a ray meets a primitive, and the programs that this runs, with or without OptiX."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import pyptx as px
from pyptx.lang import rays
from pyptx.lang.internal import require
from pyptx.lang.rays import Numbers
from pyptx.rt.geometry import Program, Programs
from pyptx.rt.layout import BOXES, SPHERES, TRIANGLES, Contents
from pyptx.spatial import Ray
from pyptx.spatial.shapes import Vector

Words = Callable[[int], px.u32]  # gives each word of a hit's attributes

# They have a type of their own, so that an any-hit function's verdict is not taken for a payload.
IGNORE, ACCEPT, STOP = px.i8(0), px.i8(1), px.i8(-1)
FARTHEST = px.f32(np.finfo(np.float32).max)  # OptiX takes no infinite range
_ATTRIBUTES = "a hit's attributes"


class Hit(NamedTuple):
    """What a ray met. If nothing is `found`, `t` is infinite and the indices are -1.

    `u` and `v` are the weights of a triangle's corners 1 and 2. `normal` has unit length, and
    points out of a sphere, or to where a triangle is counter-clockwise; for `rt.Boxes` it is NaN.
    It, `point` and the ray's `origin` and `direction` are in the world's space, to which the 3x4
    `transform` leads. `attributes` are an intersection function's, in the programs of its geometry.
    """

    found: bool
    t: px.f32
    primitive: int
    instance: int
    u: px.f32
    v: px.f32
    point: Vector
    normal: Vector
    origin: Vector
    direction: Vector
    transform: NDArray[np.float32]
    attributes: Any

    def __bool__(self) -> bool:
        return self.found


class Crossing(NamedTuple):
    """The least that a search has to keep of a hit."""

    t: px.f32
    primitive: px.i32
    instance: px.i32
    u: px.f32
    v: px.f32


def no_crossing() -> Crossing:
    return crossing(math.inf, -1, -1)


def crossing(t: float, primitive: float, instance: float, u: float = 0, v: float = 0) -> Crossing:
    return Crossing(px.f32(t), px.i32(primitive), px.i32(instance), px.f32(u), px.f32(v))


def to_object(contents: Contents, instance: np.void, ray: Ray) -> Ray:
    """`t` means the same along both rays."""
    if not contents.has_instances:
        return Ray(ray.origin, ray.direction, ray.tmin, ray.tmax)
    linear, shift = instance["to_object"][:, :3], instance["to_object"][:, 3]
    return Ray(linear @ ray.origin + shift, linear @ ray.direction, ray.tmin, ray.tmax)


def hit_at(contents: Contents, ray: Ray, at: Crossing, attributes: object = None) -> Hit:
    """The compiler drops whatever of this is not used."""
    found, point = at.primitive >= 0, ray.origin + at.t * ray.direction
    index = int(at.instance) if contents.has_instances else 0 if found else -1
    instance = contents.instance(max(index, 0))
    normal = _normal(contents, instance, ray, at) if found else np.full(3, math.nan, np.float32)
    transform = instance["to_world"].copy()
    rest = point, normal, ray.origin.copy(), ray.direction.copy(), transform, attributes
    return Hit(found, at.t, int(at.primitive), index, at.u, at.v, *rest)


def _normal(contents: Contents, instance: np.void, ray: Ray, at: Crossing) -> Vector:
    if contents.has_shape(instance, TRIANGLES):
        a, b, c = contents.corners(instance, at.primitive)
        normal = np.cross(b - a, c - a)
    elif contents.has_shape(instance, SPHERES):
        local = to_object(contents, instance, ray)
        centre = contents.sphere(instance, at.primitive)[:3]
        normal = local.origin - centre + at.t * local.direction
    else:
        normal = np.full(3, math.nan, np.float32)
    if contents.has_instances:
        normal = normal @ instance["to_object"][:, :3]
    normal = normal / np.abs(normal).max()  # or its square could underflow
    return np.array(normal / np.linalg.norm(normal))


def _sphere_crossings(sphere: Vector, ray: Ray) -> Iterator[px.f32]:
    """From the ray's point nearest to the centre, which stays accurate for a far, small sphere."""
    to_centre, radius, speed = sphere[:3] - ray.origin, sphere[3], ray.direction @ ray.direction
    middle = to_centre @ ray.direction / speed
    gap = np.linalg.norm(to_centre - middle * ray.direction)
    if gap <= radius:
        half = math.sqrt((radius - gap) * (radius + gap) / speed)
        for side in px.unroll(range(2), by=1):
            yield middle + half if side else middle - half


def _reports(
    contents: Contents, kind: int, instance: np.void, primitive: int, ray: Ray
) -> Iterator[tuple[px.f32, object]]:
    """Each `t` at which the ray meets a sphere or a user's shape, with the attributes."""
    described = contents.kinds[kind]
    if described.shape == SPHERES:
        for t in _sphere_crossings(contents.sphere(instance, primitive), ray):
            yield t, None
        return
    assert described.intersection
    own = Ray(ray.origin, ray.direction, ray.tmin, ray.tmax)
    result: Any = described.intersection(own, int(primitive), contents.data(instance, kind))
    for report in result if described.yields else (result,):
        if report is not None:
            yield _as_pair(rays.present(report))


def _as_pair(report: Any) -> tuple[px.f32, object]:
    hint = "give None, `t`, or `(t, attributes)`"
    if isinstance(report, tuple):
        require(len(report) == 2, "an intersection function gives too many or too few values", hint)
    t, attributes = report if isinstance(report, tuple) else (report, None)
    is_bool = isinstance(t, (bool, np.bool_))
    require(not is_bool, "an intersection function cannot give a bool for `t`", hint)
    return px.f32(t), attributes


def _attribute_layout(contents: Contents, kind: int) -> object:
    def first() -> object:
        # With constants for arguments, the compiler could drop some of the function's branches.
        instance = contents.instance(0)
        unknown = instance["to_world"][0].copy()
        ray = Ray(unknown[:3], unknown[1:], unknown[0], unknown[1])
        for _, attributes in _reports(contents, kind, instance, instance["kind"], ray):
            return attributes
        return None

    return rays.layout_of(first, _ATTRIBUTES) if contents.kinds[kind].shape == BOXES else None


def intersections(
    contents: Contents, kind: int, instance: np.void, primitive: int, ray: Ray, are_used: bool
) -> Iterator[tuple[px.f32, tuple[px.u32, ...]]]:
    """Those within the ray's range, each with the words of its attributes if they `are_used`."""
    layout = _attribute_layout(contents, kind) if are_used else None
    for t, attributes in _reports(contents, kind, instance, primitive, ray):
        if ray.tmin <= t <= ray.tmax and t < math.inf:
            numbers = rays.numbers_for(layout, attributes if are_used else None, _ATTRIBUTES)
            yield t, rays.as_words(numbers, _ATTRIBUTES)


def _verdict(result: Any) -> int:
    problem = "an any-hit function can return only True, False, rt.STOP or nothing"
    hint = "it changes its payload in place, which must so be a dataclass, a list or a small array"
    require(isinstance(result, (bool, np.bool_, px.i8)), problem, hint)
    return px.i8(result)


@dataclass(frozen=True)
class Trace:
    """One call of `scene.trace`, but for its ray and the numbers of its payload."""

    contents: Contents
    ray_type: int
    miss: Program | None
    layout: object

    def program(self, programs: Programs) -> Program | None:
        if not isinstance(programs, tuple):
            return programs
        problem = (
            f"a geometry has programs for {len(programs)} ray types, so none for {self.ray_type}"
        )
        require(self.ray_type < len(programs), problem, "add None to its tuple")
        return programs[self.ray_type]

    def closest_hit(self, kind: int) -> Program | None:
        return self.program(self.contents.kinds[kind].closest_hit)

    def any_hit(self, kind: int) -> Program | None:
        return self.program(self.contents.kinds[kind].any_hit)

    def _run(
        self, role: str, program: Program | None, numbers: Numbers, *around: object
    ) -> tuple[object, object]:
        assert program
        payload = rays.join(self.layout, numbers)
        return rays.running_as(role, program, around[0], payload, *around[1:]), payload

    def _numbers(self, role: str, result: object, payload: object) -> Numbers:
        """A program may change its payload, or return a new one."""
        if result is None:
            return rays.numbers_for(self.layout, payload, f"the payload of {role}")
        return rays.numbers_for(self.layout, result, f"the payload of {role}")

    def _hit_and_data(self, kind: int, ray: Ray, at: Crossing, words: Words) -> tuple[Hit, object]:
        attributes = rays.from_words(_attribute_layout(self.contents, kind), words)
        data = self.contents.data(self.contents.instance(at.instance), kind)
        return hit_at(self.contents, ray, at, attributes), data

    def run_miss(self, numbers: Numbers, ray: Ray) -> Numbers:
        if self.miss is None:
            return numbers
        return self._numbers(rays.MISS, *self._run(rays.MISS, self.miss, numbers, ray))

    def run_closest_hit(
        self, numbers: Numbers, kind: int, ray: Ray, at: Crossing, words: Words
    ) -> Numbers:
        given = self._hit_and_data(kind, ray, at, words)
        outcome = self._run(rays.CLOSEST_HIT, self.closest_hit(kind), numbers, *given)
        return self._numbers(rays.CLOSEST_HIT, *outcome)

    def run_any_hit(
        self, numbers: Numbers, kind: int, ray: Ray, at: Crossing, words: Words
    ) -> tuple[Numbers, int]:
        given = self._hit_and_data(kind, ray, at, words)
        result, payload = self._run(rays.ANY_HIT, self.any_hit(kind), numbers, *given)
        verdict = ACCEPT if result is None else _verdict(rays.present(result))
        return self._numbers(rays.ANY_HIT, None, payload), verdict
