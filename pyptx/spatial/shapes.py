"""What a search moves through space. The body of its loop may shrink it, to end sooner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

import pyptx as px

Vector: TypeAlias = NDArray[np.float32]  # in a kernel, a small array of three
VectorLike: TypeAlias = "NDArray[np.floating] | Sequence[float] | px.Array"
Corners: TypeAlias = NDArray[np.float32]  # a row for each: two for a box, three for a triangle


def as_vector(values: VectorLike) -> Vector:
    x, y, z = values
    return np.array([x, y, z], np.float32)


def is_finite(values: NDArray[np.floating]) -> bool:
    return bool(np.isfinite(values).all())


@dataclass
class Ray:
    """The points `origin + t * direction`, for `t` from `tmin` to `tmax`. It is kept in f32.

    One with a NaN, an infinite coordinate or no direction meets nothing.
    """

    origin: Vector
    direction: Vector
    tmin: px.f32
    tmax: px.f32

    def __init__(
        self, origin: VectorLike, direction: VectorLike, tmin: float = 0.0, tmax: float = math.inf
    ) -> None:
        self.origin, self.direction = as_vector(origin), as_vector(direction)
        self.tmin, self.tmax = px.f32(tmin), px.f32(tmax)


@dataclass
class Ball:
    """The points within `radius` of `centre`. It is kept in f32."""

    centre: Vector
    radius: px.f32

    def __init__(self, centre: VectorLike, radius: float = math.inf) -> None:
        self.centre, self.radius = as_vector(centre), px.f32(radius)


@dataclass(frozen=True)
class RayFrame:
    """A ray with its axes turned so that it runs mostly along the last.

    Boxes and triangles are stored axis by axis, so turning them only changes the order of loads.
    """

    axes: tuple[int, int, int]
    origin: Vector
    direction: Vector
    inverse: Vector  # of the direction; infinite where that is zero
    is_valid: bool


def frame_of(ray: Ray) -> RayFrame:
    x, y, z = np.abs(ray.direction)
    is_x, is_y = x > y and x > z, y > z

    def turned(x: float, y: float, z: float) -> tuple[float, float, float]:
        return (y, z, x) if is_x else (z, x, y) if is_y else (x, y, z)

    first, second, last = turned(0, 1, 2)
    origin, direction = np.array(turned(*ray.origin)), np.array(turned(*ray.direction))
    inverse = 1 / direction
    is_valid = is_finite(origin) & is_finite(direction) & math.isfinite(inverse[2])
    axes = int(first), int(second), int(last)
    return RayFrame(axes, origin, direction, inverse, is_valid & (ray.tmin <= ray.tmax))
