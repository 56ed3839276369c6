"""The bounds of any run of a list of boxes, in a few steps.

Above the list lie levels in which each box bounds several of the level below. Each is one launch,
so no thread waits for another, and nothing needs the ordered atomics that WebGPU lacks.
"""

from __future__ import annotations

import math

import numpy as np

import pyptx as px
from pyptx.spatial.shapes import Corners

_FAN = 8


def no_box() -> Corners:
    return np.full((2, 3), math.nan, np.float32)


def _union(a: Corners, b: Corners) -> Corners:
    return np.stack([np.fmin(a[0], b[0]), np.fmax(a[1], b[1])])


def _length_above(length: int) -> int:
    return (length + _FAN - 1) // _FAN


def _lengths(count: int) -> list[int]:
    lengths = [count]
    while lengths[-1] > 1:
        lengths.append(_length_above(lengths[-1]))
    return lengths


def empty(count: int) -> px.Array:
    """Room for `count` boxes and, after them, the levels above. The last box is the top."""
    return px.empty((sum(_lengths(count)), 2, 3), px.f32)


@px.kernel(wraparound=False)
def _bound_groups(pyramid: px.Array, start: int, length: int) -> None:
    if (i := px.global_idx.x) < _length_above(length):
        box = no_box()
        for k in range(_FAN * i, min(_FAN * (i + 1), length)):
            box = _union(box, pyramid[start + k])
        pyramid[start + length + i] = box


def complete(pyramid: px.Array, count: int) -> None:
    """Fill the levels above the first `count` boxes."""
    start = 0
    for length in _lengths(count)[:-1]:
        _bound_groups.over(_length_above(length))(pyramid, start, length)
        start += length


def bounds(pyramid: px.Array, count: int, first: int, end: int) -> Corners:
    """In a kernel, the bounds of boxes `first` to `end - 1`."""
    box, start, length = no_box(), 0, int(count)
    first, end = int(first), int(end)
    while first < end:
        if first % _FAN:
            box, first = _union(box, pyramid[start + first]), first + 1
        elif end % _FAN:
            box, end = _union(box, pyramid[start + end - 1]), end - 1
        else:
            start, length = start + length, _length_above(length)
            first, end = first // _FAN, end // _FAN
    return box
