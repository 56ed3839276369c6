"""One walk down a tree, nearer child first, and the three kinds of query that steer it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

import pyptx as px
from pyptx.spatial import layout
from pyptx.spatial.shapes import Ball, Ray, RayFrame, Vector, is_finite

# Whether a box may matter, and how far off it is at least.
Verdict: TypeAlias = tuple[bool, float]

_DONE = -(1 << 31)  # neither a node nor a leaf
_ROUNDING = 2.0**-20  # more than the relative error of a test of a box and one of a triangle
_TINY = 2.0**-124  # below this, squares lose their digits


def _walk(
    words: px.Array,
    axes: tuple[int, int, int],
    judge: Callable[[Vector, Vector], Verdict],
    reach: Callable[[], float],
    is_valid: bool,
) -> Iterator[int]:
    """The items whose boxes `judge` accepts, unless they are beyond `reach()` by their turn.

    The inner loop passes only nodes, so a warp's threads come to their leaves together.
    """
    waiting = px.local((layout.MAX_DEPTH, 2), px.i32)  # a child, and the bits of its distance
    depth: int = px.i32(0)

    def take_waiting() -> int:
        nonlocal depth
        while depth > 0:
            depth -= 1
            child, distance = px.load(waiting, (depth, 0), 2)
            if px.bitcast(distance, px.f32) <= reach():
                return px.i32(child)
        return px.i32(_DONE)

    child: int = px.i32(0 if is_valid else _DONE)
    while True:
        while child >= 0:
            sides = np.array([layout.load_row(words, layout.node_row(child, k)) for k in axes])
            left, right, _, _ = layout.load_links(words, child)
            takes_left, to_left = judge(sides[:, 0], sides[:, 1])
            takes_right, to_right = judge(sides[:, 2], sides[:, 3])
            is_right_first = takes_right & (not takes_left or to_right < to_left)
            child = right if is_right_first else left
            if takes_left & takes_right:
                later, distance = (left, to_left) if is_right_first else (right, to_right)
                px.assume(depth >= 0)
                px.store(waiting, (depth, 0), (later, px.bitcast(px.f32(distance), px.i32)))
                depth += 1
            elif not (takes_left | takes_right):
                child = take_waiting()
        if child == _DONE:
            return
        yield int(~child)
        child = take_waiting()


def along(words: px.Array, ray: Ray, frame: RayFrame) -> Iterator[int]:
    is_falling = frame.inverse < 0

    def judge(lower: Vector, upper: Vector) -> Verdict:
        # A ray that lies in a side's plane gives NaN there, which sets no limit.
        to_lower = (lower - frame.origin) * frame.inverse
        to_upper = (upper - frame.origin) * frame.inverse
        near, far = (
            np.where(is_falling, to_upper, to_lower),
            np.where(is_falling, to_lower, to_upper),
        )
        # A triangle's test errs by a share of how far its corners lie along the ray, even where
        # the ray meets it much sooner. So the slack comes from the whole box.
        slack = abs(near[2]) + abs(far[2])
        enters = np.fmax(np.fmax(near[0], near[1]), np.fmax(near[2], ray.tmin)) - _ROUNDING * slack
        leaves = np.fmin(np.fmin(far[0], far[1]), np.fmin(far[2], ray.tmax))
        return enters <= leaves, px.stop_gradient(enters)

    return _walk(words, frame.axes, judge, lambda: ray.tmax, frame.is_valid)


def around(words: px.Array, ball: Ball) -> Iterator[int]:
    centre = ball.centre.copy()

    def reach() -> float:
        return ball.radius * ball.radius + _TINY if ball.radius >= 0 else -math.inf

    def judge(lower: Vector, upper: Vector) -> Verdict:
        gap = np.fmax(np.fmax(lower - centre, centre - upper), 0)
        squared = np.dot(gap, gap) * (1 - _ROUNDING)
        return (lower[0] <= upper[0]) & (squared <= reach()), px.stop_gradient(squared)

    return _walk(words, (0, 1, 2), judge, reach, is_finite(centre))


def overlapping(words: px.Array, low: Vector, high: Vector) -> Iterator[int]:
    def judge(lower: Vector, upper: Vector) -> Verdict:
        return bool(((lower <= high) & (low <= upper)).all()), 0.0

    return _walk(words, (0, 1, 2), judge, lambda: 0.0, bool((low <= high).all()))
