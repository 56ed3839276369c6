"""A scene, as a kernel sees it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import pyptx as px
from pyptx.lang import rays
from pyptx.lang.internal import is_known, require
from pyptx.rt import hits, searching
from pyptx.rt.geometry import Program
from pyptx.rt.hits import FARTHEST, Crossing, Hit, Trace
from pyptx.rt.layout import Contents
from pyptx.rt.optix_programs import Launcher
from pyptx.rt.searching import Search
from pyptx.spatial import Ray
from pyptx.spatial.shapes import VectorLike

Payload = TypeVar("Payload")
_ALL = 255


def _safe(ray: Ray, mask: px.u32) -> Ray:
    """One that OptiX can take. If the given one can meet nothing, this is too far to."""
    size = np.abs(ray.direction).sum()
    is_line = (np.abs(ray.origin).sum() + size < math.inf) & (size > 0)
    has_range = (ray.tmin <= ray.tmax) & (ray.tmax >= 0) & (ray.tmin < math.inf)
    can_hit = is_line & has_range & (mask != 0)
    origin, direction = np.where(is_line, ray.origin, 0), np.where(is_line, ray.direction, 1)
    tmin = np.maximum(ray.tmin, 0) if can_hit else FARTHEST
    return Ray(origin, direction, tmin, ray.tmax if can_hit else FARTHEST)


@dataclass(frozen=True)
class SceneView:
    _contents: Contents
    _trees: px.Array
    _structures: px.Array  # OptiX's trees, which are here so that a launch keeps them alive
    _handle: px.u64

    def _route(self, given: Ray, mask: int) -> Search | Launcher:
        if is_known(mask):
            require(0 <= mask <= _ALL, "`mask` must be from 0 to 255", "it has 8 bits")
        bits = px.u32(px.u32(mask) & _ALL)
        if rays.uses_optix():
            return Launcher(self._contents, self._handle, _safe(given, bits), bits)
        return Search(self._contents, self._trees, _safe(given, bits), bits)

    def closest(
        self,
        origin: VectorLike,
        direction: VectorLike,
        tmin: float = 0.0,
        tmax: float = math.inf,
        *,
        mask: int = _ALL,
    ) -> Hit:
        """In a kernel: the ray's first hit. Of a geometry's programs, only `intersection` runs."""
        ray = Ray(origin, direction, tmin, tmax)
        route = self._route(ray, mask)
        if isinstance(route, Launcher):
            at = route.closest()
        elif rays.is_raygen():
            at = Crossing(*rays.descend(searching.closest, route, hits.no_crossing()))
        else:
            at = searching.closest(route, ())
        return hits.hit_at(self._contents, ray, at)

    def occluded(
        self,
        origin: VectorLike,
        direction: VectorLike,
        tmin: float = 0.0,
        tmax: float = math.inf,
        *,
        mask: int = _ALL,
    ) -> bool:
        """In a kernel: whether `closest` would find a hit. This stops at any, so it is quicker."""
        route = self._route(Ray(origin, direction, tmin, tmax), mask)
        if isinstance(route, Launcher):
            return route.occluded()
        if rays.is_raygen():
            return bool(rays.descend(searching.occluded, route, (px.bool(False),))[0])
        return searching.occluded(route, ())[0]

    def trace(
        self,
        origin: VectorLike,
        direction: VectorLike,
        payload: Payload,
        *,
        miss: Program | None = None,
        tmin: float = 0.0,
        tmax: float = math.inf,
        mask: int = _ALL,
        ray_type: int = 0,
    ) -> Payload:
        """In a raygen function: run the programs of what the ray meets, or `miss(ray, payload)`.

        It gives the payload as they left it, and also assigns its fields if they can be changed.
        """
        hint = "mark the kernel @rt.raygen; other kernels have scene.closest and scene.occluded"
        require(
            rays.is_raygen(), "scene.trace works only in a raygen function and its programs", hint
        )
        is_valid = is_known(ray_type) and ray_type >= 0
        require(
            is_valid, "`ray_type` must be a constant, from 0 on", "trace in each branch of an `if`"
        )
        is_one = not isinstance(miss, (tuple, list))
        require(is_one, "`miss` is one function", "pass the one for this trace's ray type")
        layout, numbers = rays.split(payload, "the payload")
        programs = Trace(self._contents, px.static(int(ray_type)), miss, layout)
        route = self._route(Ray(origin, direction, tmin, tmax), mask)
        if isinstance(route, Launcher):
            numbers = route.trace(programs, numbers)
        else:
            numbers = rays.descend(searching.trace, (route, programs), numbers)
        rays.overwrite(payload, rays.join(layout, numbers))
        result: Payload = rays.join(layout, numbers)
        return result
