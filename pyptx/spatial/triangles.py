"""In a kernel: where a ray crosses one triangle, and which point of one is closest to another."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

import pyptx as px
from pyptx.spatial.shapes import Corners, RayFrame, Vector

_EXPONENT_BITS = 0x7F80_0000
_LARGEST_EXPONENT = 0x7F00_0000


@dataclass(frozen=True)
class Crossing:
    """Where a ray's line crosses a triangle. `u` and `v` are the weights of corners 1 and 2."""

    found: bool
    t: px.f32
    u: px.f32
    v: px.f32
    front: bool


@dataclass(frozen=True)
class TrianglePoint:
    """A point of a triangle. `u` and `v` are the weights of corners 1 and 2."""

    distance: px.f32
    point: Vector
    u: px.f32
    v: px.f32


def _unit_scale(values: Corners) -> float:
    """A power of two that brings them near 1, so that products neither overflow nor vanish."""
    largest = px.stop_gradient(functools.reduce(np.fmax, np.abs(values).ravel()))
    exponent = px.bitcast(largest, px.i32) & _EXPONENT_BITS
    return px.f32(px.bitcast(max(_LARGEST_EXPONENT - exponent, 1 << 23), px.f32))


def _area(p: Vector, q: Vector) -> float:
    """Twice the signed area of the origin and two points of a plane.

    This is Kahan's determinant, whose sign is exact. Where `px.fma` rounds twice, it can be zero
    instead, but never has the wrong sign. Left to the compiler, `a * b - c * d` could have.
    """
    product = p[1] * q[0]
    return px.f32(px.fma(p[0], q[1], -product) + px.fma(-p[1], q[0], product))


def crossing(frame: RayFrame, corners: Corners) -> Crossing:
    """`corners` has its axes in the order of `frame`. The test is watertight.

    Each corner is sheared so that the ray is the last axis (Woop, Benthin and Wald, 2013). It lands
    on the same point for every triangle that shares it, and an edge counts as inside.
    """
    relative = corners - frame.origin
    slopes = frame.direction[:2] * frame.inverse[2]
    flat = np.array([[px.fma(-slopes[k], p[2], p[k]) for k in range(2)] for p in relative])
    a, b, c = flat * _unit_scale(flat)
    w, u, v = _area(b, c), _area(c, a), _area(a, b)
    total = w + u + v
    is_inside = (w >= 0) & (u >= 0) & (v >= 0) | (w <= 0) & (u <= 0) & (v <= 0)
    weights = np.array([w, u, v]) * (1 / total)
    t = np.dot(weights, relative[:, 2]) * frame.inverse[2]
    is_front = (total > 0) != (frame.direction[2] > 0)
    return Crossing(is_inside & bool(np.isfinite(t)), t, weights[1], weights[2], is_front)


def _share(start: Vector, edge: Vector) -> float:
    """How much of an edge leads to its point closest to the origin."""
    return px.f32(np.fmin(np.fmax(-np.dot(start, edge) / np.dot(edge, edge), 0), 1))


def closest_point(corners: Corners, point: Vector) -> TrianglePoint:
    """The point of a triangle, whose corners are the rows of a 3x3 array, closest to `point`.

    It is the best of four points that all lie on the triangle: one on each edge, and the foot of
    the perpendicular. So slivers, and triangles that are lines or points, need no special case.
    """
    scale = _unit_scale(corners - point)
    start = (corners[0] - point) * scale
    first, second = (corners[1] - corners[0]) * scale, (corners[2] - corners[0]) * scale

    normal = np.cross(first, second)
    across = np.cross(normal, start) / np.dot(normal, normal)
    foot_u, foot_v = np.dot(across, second) * -1, np.dot(across, first)
    is_inside = (foot_u >= 0) & (foot_v >= 0) & (foot_u + foot_v <= 1)
    along_third = _share(start + first, second - first)

    def squared_distance(u: float, v: float) -> float:
        offset = start + u * first + v * second
        return px.f32(np.dot(offset, offset))

    u, v = (foot_u, foot_v) if is_inside else (px.f32(0), px.f32(0))
    least = squared_distance(u, v)
    on_edges = (
        (_share(start, first), 0),
        (0, _share(start, second)),
        (1 - along_third, along_third),
    )
    for edge_u, edge_v in on_edges:
        if (squared := squared_distance(edge_u, edge_v)) < least:
            least, u, v = squared, edge_u, edge_v
    closest = (1 - u - v) * corners[0] + u * corners[1] + v * corners[2]
    return TrianglePoint(np.sqrt(least) / scale, closest, u, v)
