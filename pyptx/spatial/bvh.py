"""`BVH`: a tree over boxes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pyptx as px
from pyptx.spatial import building, layout, searches
from pyptx.spatial.arguments import (
    FLOATS,
    Given,
    built_count,
    check_alignment,
    check_buffer,
    checked_count,
    given,
)
from pyptx.spatial.shapes import Ball, Ray, VectorLike, as_vector, frame_of


@px.op
def _build(boxes: px.Array, words: px.Array) -> None:
    check_alignment(words)
    building.link(boxes, words)
    building.fit(boxes, words)


@px.op
def _refit(boxes: px.Array, words: px.Array) -> None:
    building.fit(boxes, words)


def _given_boxes(boxes: object, buffer: object) -> Given:
    return given("boxes", boxes, FLOATS, [(2, 3), (6,)], buffer)


@dataclass(eq=False)
class BVH:
    """A tree over `boxes`, of shape (n, 2, 3) or (n, 6): lower corners, then upper ones.

    All of it lies in `buffer`, whose first six words are its bounds. A box that is inverted or has
    a NaN is never found.
    """

    buffer: px.Array
    _count = None  # of the boxes; no field, as kernels find it in the buffer
    _is_on_a_device = True

    def __init__(self, boxes: object, *, buffer: px.Array | None = None) -> None:
        if boxes is layout.BUILT and buffer is not None:
            self.buffer = buffer
            return
        found = _given_boxes(boxes, buffer)
        if buffer is None:
            buffer = px.empty(self.size(found.array.shape[0]), px.f32, found.array.device)
        self.buffer = buffer
        self.update(found.operand)

    @staticmethod
    def size(count: int) -> int:
        """The words of `buffer` that so many boxes need. It is a multiple of 32."""
        return layout.whole_lines(layout.node_row(layout.node_count(checked_count(count)), 0))

    @staticmethod
    def at(pool: px.Array, start: int) -> BVH:
        """In a kernel, the tree that was built into `pool[start:]`. `start` is a multiple of 32."""
        return BVH(layout.BUILT, buffer=pool[start:])

    def update(self, boxes: object) -> None:
        """Build it again in the same memory, for as many boxes as fit there."""
        array, operand = _given_boxes(boxes, self.buffer)
        check_buffer(self.buffer, self.size(array.shape[0]))
        _build(operand, self.buffer)
        self._count = array.shape[0]

    def refit(self, boxes: object) -> None:
        """Move the boxes, and keep the tree. That is quick, but queries slow as the boxes mix."""
        array, operand = _given_boxes(boxes, self.buffer)
        if array.shape[0] != built_count(self._count):
            raise ValueError(
                f"the tree has {self._count} boxes, not {array.shape[0]}; use update()"
            )
        _refit(operand, self.buffer)

    def along(self, ray: Ray) -> Iterator[int]:
        """Each box that the ray may meet, roughly near to far. The loop may lower `ray.tmax`."""
        return searches.along(self.buffer, ray, frame_of(ray))

    def around(self, ball: Ball) -> Iterator[int]:
        """Each box that the ball may touch, roughly near to far. The loop may lower its radius."""
        return searches.around(self.buffer, ball)

    def overlapping(self, lower: VectorLike, upper: VectorLike) -> Iterator[int]:
        """Each box that shares a point with this one."""
        return searches.overlapping(self.buffer, as_vector(lower), as_vector(upper))
