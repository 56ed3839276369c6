"""Rays without OptiX, through the trees of `pyptx.spatial`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import pyptx as px
from pyptx.lang import rays
from pyptx.lang.rays import Numbers
from pyptx.rt import hits
from pyptx.rt.hits import ACCEPT, IGNORE, STOP, Crossing, Trace
from pyptx.rt.layout import TREE_UNIT, TRIANGLES, Contents
from pyptx.spatial import BVH, Mesh, Ray

_WORDS = 8  # of attributes; the compiler drops those that no program reads

Attributes = tuple[px.u32, ...]
# Of a crossing with geometry that is of one of those kinds.
Judge = Callable[[list[int], Crossing, Attributes], int]
Found = tuple[Crossing, Attributes, Numbers]


class Way(NamedTuple):
    """Of searching. It is known at compile time."""

    programs: Trace | None = None  # if any-hit functions are to run
    keeps_attributes: bool = False
    stops_at_any: bool = False


def _padded(words: Attributes) -> Attributes:
    return (*words, *[px.u32(0)] * (_WORDS - len(words)))


@dataclass(frozen=True)
class Search:
    contents: Contents
    trees: px.Array  # that of the instances, and then each geometry's
    ray: Ray
    mask: px.u32

    def _instances(self, ray: Ray) -> Iterator[int]:
        if not self.contents.has_instances:
            yield 0
            return
        for index in BVH.at(self.trees, 0).along(ray):
            if self.contents.instance(index)["visible_to"] & self.mask:
                yield index

    def _crossings(
        self, index: int, ray: Ray, keeps_attributes: bool
    ) -> Iterator[tuple[list[int], Crossing, Attributes]]:
        """With one instance. All kinds of a shape share a traversal, to keep threads together."""
        contents, instance = self.contents, self.contents.instance(index)
        start, meshes = TREE_UNIT * int(instance["tree"]), contents.kinds_with(TRIANGLES)
        if contents.has_shape(instance, TRIANGLES):
            for hit in Mesh.at(self.trees, start).hits(ray):
                yield meshes, hits.crossing(hit.t, hit.primitive, index, hit.u, hit.v), _padded(())
            return
        for primitive in BVH.at(self.trees, start).along(ray):
            for kind in px.unroll(range(len(contents.kinds))):
                if kind not in meshes and contents.is_of(instance, kind):
                    given = contents, kind, instance, primitive, ray, keeps_attributes
                    for t, words in hits.intersections(*given):
                        yield [kind], hits.crossing(t, primitive, index), _padded(words)

    def find(self, way: Way, numbers: Numbers = ()) -> Found:
        line = *self.ray.origin, *self.ray.direction, self.ray.tmin, self.ray.tmax
        found: Found = rays.share(
            _find, (self.contents, self.trees, way), (line, self.mask, numbers)
        )
        return found

    def nearest(self, judge: Judge, keeps_attributes: bool) -> tuple[Crossing, Attributes]:
        ray = Ray(self.ray.origin, self.ray.direction, self.ray.tmin, self.ray.tmax)
        best = hits.no_crossing(), _padded(())
        for index in self._instances(ray):
            local = hits.to_object(self.contents, self.contents.instance(index), ray)
            for kinds, at, words in self._crossings(index, local, keeps_attributes):
                verdict = judge(kinds, at, words)
                if verdict == STOP:
                    return at, words
                if verdict != IGNORE:
                    best, ray.tmax, local.tmax = (at, words), at.t, at.t
        return best


def _find(
    query: tuple[Contents, px.Array, Way], given: tuple[tuple[px.f32, ...], px.u32, Numbers]
) -> Found:
    (contents, trees, way), (line, mask, numbers) = query, given
    ray, programs = Ray(line[:3], line[3:6], line[6], line[7]), way.programs

    def judge(kinds: list[int], at: Crossing, words: Attributes) -> int:
        nonlocal numbers
        if programs is None:
            return STOP if way.stops_at_any else ACCEPT
        for kind in kinds:
            if programs.any_hit(kind) and contents.is_of(contents.instance(at.instance), kind):
                numbers, verdict = programs.run_any_hit(numbers, kind, ray, at, lambda i: words[i])
                return verdict
        return ACCEPT

    search = Search(contents, trees, ray, mask)
    at, words = rays.running_as(rays.INTERSECTION, search.nearest, judge, way.keeps_attributes)
    return at, words, numbers


def closest(search: Search, _: Numbers) -> Crossing:
    return search.find(Way())[0]


def occluded(search: Search, _: Numbers) -> tuple[bool]:
    return (search.find(Way(stops_at_any=True))[0].primitive >= 0,)


def trace(query: tuple[Search, Trace], numbers: Numbers) -> Numbers:
    search, programs = query
    contents, ray = search.contents, search.ray
    if any([programs.any_hit(kind) for kind in px.unroll(range(len(contents.kinds)))]):  # noqa: C419
        at, words, numbers = search.find(Way(programs, keeps_attributes=True), numbers)
    else:
        at, words, _ = search.find(Way(keeps_attributes=True))
    if at.primitive < 0:
        return programs.run_miss(numbers, Ray(ray.origin, ray.direction, ray.tmin, ray.tmax))
    instance: np.void = contents.instance(at.instance)
    for kind in px.unroll(range(len(contents.kinds))):
        if programs.closest_hit(kind) and contents.is_of(instance, kind):
            return programs.run_closest_hit(numbers, kind, ray, at, lambda i: words[i])
    return numbers
