"""`Mesh`: triangles, and a tree over their boxes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import pyptx as px
from pyptx.spatial import building, layout, pyramid, searches, triangles
from pyptx.spatial.arguments import (
    FLOATS,
    INTEGERS,
    MAX_COUNT,
    Given,
    built_count,
    check_alignment,
    check_buffer,
    checked_count,
    given,
)
from pyptx.spatial.shapes import (
    Ball,
    Corners,
    Ray,
    Vector,
    VectorLike,
    as_vector,
    frame_of,
    is_finite,
)


@dataclass(frozen=True)
class Hit:
    """Where a ray crosses a triangle. If none is `found`, `primitive` is -1 and `t` is infinite.

    `u` and `v` are the weights of corners 1 and 2. `front` says that the corners run
    counter-clockwise, as seen from where the ray comes.
    """

    found: bool
    primitive: px.i32
    t: px.f32
    u: px.f32
    v: px.f32
    front: bool

    def __bool__(self) -> bool:
        return self.found


@dataclass(frozen=True)
class ClosestPoint:
    """A point of a mesh. If none is `found`, `primitive` is -1 and `distance` is infinite."""

    found: bool
    primitive: px.i32
    distance: px.f32
    point: Vector
    u: px.f32
    v: px.f32

    def __bool__(self) -> bool:
        return self.found


@px.kernel(wraparound=False)
def _keep_indices(indices: px.Array, words: px.Array) -> None:
    if (i := px.global_idx.x) < len(indices):
        for corner in px.unroll(range(3)):
            index = int(indices[i, corner])
            place = layout.triangle_row(len(indices), i, corner) + layout.INDEX
            words.view(px.i32)[place] = index if 0 <= index < MAX_COUNT else MAX_COUNT


@px.kernel(wraparound=False)
def _place_triangles(vertices: px.Array, words: px.Array, boxes: px.Array) -> None:
    if (i := px.global_idx.x) < len(boxes):
        rows = [layout.triangle_row(len(boxes), i, k) for k in range(3)]
        corners = np.full((3, 3), math.nan, np.float32)
        for corner, row in enumerate(rows):
            if (index := words.view(px.i32)[row + layout.INDEX]) < len(vertices):
                corners[corner] = as_vector(vertices[index])
        for axis, row in enumerate(rows):
            px.store(words, row, (*corners[:, axis],))
        box = np.stack([corners.min(axis=0), corners.max(axis=0)])
        boxes[i] = box if is_finite(corners) else pyramid.no_box()


def _placed(vertices: px.Array, count: int, words: px.Array) -> px.Array:
    """Copy the corners in, and return the triangles' boxes."""
    boxes = px.empty((count, 2, 3), px.f32)
    _place_triangles.over(count)(vertices, words, boxes)
    return boxes


@px.op
def _build(vertices: px.Array, indices: px.Array, words: px.Array) -> None:
    check_alignment(words)
    _keep_indices.over(indices.shape[0])(indices, words)
    boxes = _placed(vertices, indices.shape[0], words)
    building.link(boxes, words)
    building.fit(boxes, words)


@px.op
def _refit(vertices: px.Array, count: int, words: px.Array) -> None:
    building.fit(_placed(vertices, count, words), words)


def _given_vertices(vertices: object, buffer: object) -> Given:
    return given("vertices", vertices, FLOATS, [(3,)], buffer)


def _given_indices(indices: object, buffer: object) -> Given:
    return given("indices", indices, INTEGERS, [(3,)], buffer)


def _load_corners(words: px.Array, count: int, i: int, axes: tuple[int, int, int]) -> Corners:
    rows = [layout.load_row(words, layout.triangle_row(count, i, axis)) for axis in axes]
    return np.array(rows)[:, :3].T.copy()


@dataclass(eq=False)
class Mesh:
    """Triangles, of which row `i` of `indices` names the three rows of `vertices`.

    A copy of them and their tree lie in `buffer`, whose first six words are their bounds. A
    triangle with an index out of range, or a corner that is not finite, is never found.
    """

    buffer: px.Array
    _count = None  # of the triangles; no field, as kernels find it in the buffer
    _is_on_a_device = True

    def __init__(
        self, vertices: object, indices: object, *, buffer: px.Array | None = None
    ) -> None:
        if vertices is layout.BUILT and buffer is not None:
            self.buffer = buffer
            return
        points, corners = _given_vertices(vertices, buffer), _given_indices(indices, buffer)
        if buffer is None:
            buffer = px.empty(self.size(corners.array.shape[0]), px.f32, points.array.device)
        self.buffer = buffer
        self.update(points.operand, corners.operand)

    @staticmethod
    def size(count: int) -> int:
        """The words of `buffer` that so many triangles need. It is a multiple of 32."""
        return layout.whole_lines(layout.triangle_row(checked_count(count), count, 0))

    @staticmethod
    def at(pool: px.Array, start: int) -> Mesh:
        """In a kernel, the mesh that was built into `pool[start:]`. `start` is a multiple of 32."""
        return Mesh(layout.BUILT, None, buffer=pool[start:])

    def update(self, vertices: object, indices: object) -> None:
        """Build it again in the same memory, for as many triangles as fit there."""
        points = _given_vertices(vertices, self.buffer)
        corners = _given_indices(indices, self.buffer)
        check_buffer(self.buffer, self.size(corners.array.shape[0]))
        _build(points.operand, corners.operand, self.buffer)
        self._count = corners.array.shape[0]

    def refit(self, vertices: object) -> None:
        """Move the vertices, and keep the tree. That is quick, but queries slow as they mix."""
        points = _given_vertices(vertices, self.buffer)
        _refit(points.operand, built_count(self._count), self.buffer)

    def corners(self, primitive: int) -> Corners:
        """A triangle's three vertices, as rows."""
        return _load_corners(self.buffer, layout.item_count(self.buffer), primitive, (0, 1, 2))

    def hits(self, ray: Ray) -> Iterator[Hit]:
        """Each triangle that the ray crosses, roughly near to far. The loop may lower `ray.tmax`.

        No ray slips between neighbours: one through an edge or a corner crosses one or more.
        """
        frame, count = frame_of(ray), layout.item_count(self.buffer)
        for i in searches.along(self.buffer, ray, frame):
            at = triangles.crossing(frame, _load_corners(self.buffer, count, i, frame.axes))
            if at.found & (ray.tmin <= at.t) & (at.t <= ray.tmax):
                yield Hit(True, px.i32(i), at.t, at.u, at.v, at.front)

    def closest(
        self, origin: VectorLike, direction: VectorLike, tmin: float = 0.0, tmax: float = math.inf
    ) -> Hit:
        """The first triangle that the ray crosses."""
        ray = Ray(origin, direction, tmin, tmax)
        best = Hit(False, px.i32(-1), px.f32(math.inf), px.f32(0), px.f32(0), False)
        for hit in self.hits(ray):
            best, ray.tmax = hit, hit.t
        return best

    def occluded(
        self, origin: VectorLike, direction: VectorLike, tmin: float = 0.0, tmax: float = math.inf
    ) -> bool:
        """Whether the ray crosses any triangle."""
        return any(hit.found for hit in self.hits(Ray(origin, direction, tmin, tmax)))

    def closest_point(self, point: VectorLike, radius: float = math.inf) -> ClosestPoint:
        """The point of the mesh that is closest to `point`, if one is within `radius`."""
        ball, count = Ball(point, radius), layout.item_count(self.buffer)
        nowhere = np.full(3, math.nan, np.float32)
        best = ClosestPoint(False, px.i32(-1), px.f32(math.inf), nowhere, px.f32(0), px.f32(0))
        for i in searches.around(self.buffer, ball):
            corners = _load_corners(self.buffer, count, i, (0, 1, 2))
            if (near := triangles.closest_point(corners, ball.centre)).distance <= ball.radius:
                best = ClosestPoint(True, px.i32(i), near.distance, near.point, near.u, near.v)
                ball.radius = near.distance
        return best

    def overlapping(self, lower: VectorLike, upper: VectorLike) -> Iterator[int]:
        """Each triangle whose bounding box shares a point with this box."""
        return searches.overlapping(self.buffer, as_vector(lower), as_vector(upper))
