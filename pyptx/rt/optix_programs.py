"""Rays through OptiX. The functions that take `numbers` are the programs that it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import pyptx as px
from pyptx.lang import rays
from pyptx.lang.rays import Numbers, keep, optix
from pyptx.rt import hits
from pyptx.rt.hits import IGNORE, STOP, Crossing, Trace
from pyptx.rt.layout import TRIANGLES, Contents
from pyptx.spatial import Ray

_NO_ANY_HIT, _STOP_AT_FIRST, _NO_CLOSEST_HIT = 1, 4, 8
_OWN_KIND = 0  # of hit, which OptiX only hands on

Program = Callable[..., None]


def _ray(space: str) -> Ray:
    origin = [optix(f"get_{space}_ray_origin_{axis}", px.f32) for axis in ("x", "y", "z")]
    direction = [optix(f"get_{space}_ray_direction_{axis}", px.f32) for axis in ("x", "y", "z")]
    tmin, tmax = optix("get_ray_tmin", px.f32), optix("get_ray_tmax", px.f32)
    return Ray(origin, direction, tmin, tmax if tmax < hits.FARTHEST else math.inf)


def _instance(contents: Contents) -> px.i32:
    return optix("read_instance_idx", px.i32) if contents.has_instances else px.i32(0)


def _crossing(contents: Contents, kind: int) -> Crossing:
    is_triangle = contents.kinds[kind].shape == TRIANGLES
    u, v = optix("get_triangle_barycentrics", (px.f32, px.f32)) if is_triangle else (0, 0)
    t, primitive = optix("get_ray_tmax", px.f32), optix("read_primitive_idx", px.i32)
    return hits.crossing(t, primitive, _instance(contents), u, v)


def _attribute(index: int) -> px.u32:
    return px.u32(optix(f"get_attribute_{index}", px.u32))


def _intersect(contents: Contents, kind: int, keeps_attributes: bool) -> None:
    instance, ray = contents.instance(_instance(contents)), _ray("object")
    primitive = optix("read_primitive_idx", px.i32)
    if not contents.has_box(instance, primitive):  # OptiX has a point in its place
        return
    for t, words in hits.intersections(contents, kind, instance, primitive, ray, keeps_attributes):
        optix(f"report_intersection_{len(words)}", px.u32, t, px.u32(_OWN_KIND), *words)


def _intersect_plainly(contents: Contents, _: Numbers, kind: int) -> None:
    _intersect(contents, kind, False)


def _intersect_for_programs(trace: Trace, _: Numbers, kind: int) -> None:
    _intersect(trace.contents, kind, True)


def _note_hit(contents: Contents, _: Numbers, kind: int) -> None:
    at = _crossing(contents, kind)
    keep(_short(contents, at))


def _short(contents: Contents, at: Crossing) -> Numbers:
    """Each register of a payload costs time."""
    return (*at,) if contents.has_instances else (at.t, at.primitive, at.u, at.v)


def _do_nothing(contents: Contents, _: Numbers) -> None:
    pass


def _note_miss(contents: Contents, _: Numbers) -> None:
    keep((px.u32(0),))


def _miss(trace: Trace, numbers: Numbers) -> None:
    if trace.miss is not None:
        keep(trace.run_miss(numbers, _ray("world")))


def _closest_hit(trace: Trace, numbers: Numbers, kind: int) -> None:
    at = _crossing(trace.contents, kind)
    keep(trace.run_closest_hit(numbers, kind, _ray("world"), at, _attribute))


def _any_hit(trace: Trace, numbers: Numbers, kind: int) -> None:
    at = _crossing(trace.contents, kind)
    numbers, verdict = trace.run_any_hit(numbers, kind, _ray("world"), at, _attribute)
    keep(numbers)  # first, as neither of these calls returns
    if verdict == IGNORE:
        optix("ignore_intersection", None)
    elif verdict == STOP:
        optix("terminate_ray", None)


@dataclass(frozen=True)
class Launcher:
    contents: Contents
    handle: px.u64
    ray: Ray
    mask: px.u32

    def _trace(
        self, flags: int, query: object, numbers: Numbers, miss: Program, groups: list[object]
    ) -> Numbers:
        ray, time = self.ray, px.f32(0)
        line = *ray.origin, *ray.direction, ray.tmin, min(ray.tmax, hits.FARTHEST)
        arguments = self.handle, *line, time, self.mask, px.u32(flags)
        has_instances = self.contents.has_instances
        return rays.optix_trace(arguments, has_instances, query, numbers, miss, tuple(groups))

    def _groups(self, closest_hit: Program | None) -> list[object]:
        return [
            (closest_hit, None, None if kind.shape == TRIANGLES else _intersect_plainly)
            for kind in self.contents.kinds
        ]

    def closest(self) -> Crossing:
        contents, groups = self.contents, self._groups(_note_hit)
        nothing = _short(contents, hits.no_crossing())
        found = self._trace(_NO_ANY_HIT, contents, nothing, _do_nothing, groups)
        return hits.crossing(*found if contents.has_instances else (*found[:2], 0, *found[2:]))

    def occluded(self) -> bool:
        flags = _NO_ANY_HIT | _STOP_AT_FIRST | _NO_CLOSEST_HIT
        (found,) = self._trace(flags, self.contents, (px.u32(1),), _note_miss, self._groups(None))
        return bool(found)

    def trace(self, trace: Trace, numbers: Numbers) -> Numbers:
        kinds = self.contents.kinds
        groups: list[object] = [
            (
                _closest_hit if trace.closest_hit(kind) else None,
                _any_hit if trace.any_hit(kind) else None,
                None if kinds[kind].shape == TRIANGLES else _intersect_for_programs,
            )
            for kind in px.unroll(range(len(kinds)))
        ]
        return self._trace(0, trace, numbers, _miss, groups)
