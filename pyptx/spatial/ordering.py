"""An order of boxes in which those of one region and one size are next to each other.

A key is two Morton codes. The first places a box among all; the second places it among the boxes
that share its first. So a far outlier, or a sky around a small model, does not leave the rest
with equal keys. Each code has bits for size too (Vinkler, Bittner and Havran, 2017), so that a
large box leaves the small ones near the root, and does not widen every node above its leaf.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import pyptx as px
from pyptx.spatial import pyramid
from pyptx.spatial.shapes import Corners, Vector
from pyptx.spatial.sorting import sort

_LEVELS = 9  # with three bits for each, and one for size at every other, a code has 32
_CODE_BITS = 32
_LARGEST = float(np.finfo(np.float32).max)


def checked_box(boxes: px.Array, i: int) -> Corners:
    """Box `i` in f32, or NaN throughout if it is inverted or has a NaN."""
    box = np.array(boxes[i], np.float32).reshape(2, 3)
    return box if (box[0] <= box[1]).all() else pyramid.no_box()


def longest(holds: Callable[[int], bool]) -> int:
    """The last number from 0 up for which `holds` is true, in steps that grow with its digits."""
    step = 1
    while holds(step):
        step *= 2
    found = step = step // 2
    while step > 1:
        step //= 2
        found += step if holds(found + step) else 0
    return found


def _centre_and_size(box: Corners) -> tuple[Vector, float]:
    """At half scale, and with infinite sides made finite, so that no difference overflows."""
    lower, upper = np.clip(box, -_LARGEST, _LARGEST) / 4
    return lower + upper, 2 * (upper - lower).max()


def _code(box: Corners, region: Corners) -> int:
    """`region` bounds the centres. Its cells are cubes, so a flat scene is not cut into flakes."""
    centre, size = _centre_and_size(box)
    side = (region[1] - region[0]).max()
    cell = np.fmin((centre - region[0]) / side * 2**_LEVELS, 2**_LEVELS - 1).astype(np.uint32)
    code: int = px.u32(0)
    for level in px.unroll(range(_LEVELS)):
        if level % 2 == 0:
            code = code << 1 | px.u32(size > side / 2 ** (level + 1))  # over half a cell
        for place in cell:
            code = code << 1 | place >> (_LEVELS - 1 - level) & 1
    return code if box[0, 0] <= box[1, 0] else ~px.u32(0)


@px.kernel(wraparound=False)
def _list_centres(boxes: px.Array, order: px.Array | None, centres: px.Array) -> None:
    if (i := px.global_idx.x) < len(boxes):
        centre, _ = _centre_and_size(checked_box(boxes, i if order is None else order[i]))
        centres[i] = np.stack([centre, centre])


@px.kernel(wraparound=False)
def _code_among_all(boxes: px.Array, centres: px.Array, codes: px.Array) -> None:
    if (i := px.global_idx.x) < len(boxes):
        codes[i] = _code(checked_box(boxes, i), centres[len(centres) - 1].copy())


@px.kernel(wraparound=False)
def _code_among_equals(
    boxes: px.Array, centres: px.Array, codes: px.Array, order: px.Array, keys: px.Array
) -> None:
    if (i := px.global_idx.x) < len(boxes):
        first = i - longest(lambda k: k <= i and codes[i - k] == codes[i])
        last = i + longest(lambda k: i + k < len(codes) and codes[i + k] == codes[i])
        region = pyramid.bounds(centres, len(boxes), first, last + 1)
        finer = _code(checked_box(boxes, order[i]), region)
        keys[order[i]] = px.u64(codes[i]) << _CODE_BITS | px.u64(finer)


def sorted_keys(boxes: px.Array) -> tuple[px.Array, px.Array]:
    """The keys in rising order, and the box that each belongs to."""
    count = boxes.shape[0]
    centres = pyramid.empty(count)
    codes, keys = px.empty(count, px.u32), px.empty(count, px.u64)

    _list_centres.over(count)(boxes, None, centres)
    pyramid.complete(centres, count)
    _code_among_all.over(count)(boxes, centres, codes)
    codes, order = sort(codes)

    _list_centres.over(count)(boxes, order, centres)
    pyramid.complete(centres, count)
    _code_among_equals.over(count)(boxes, centres, codes, order, keys)
    return sort(keys)
