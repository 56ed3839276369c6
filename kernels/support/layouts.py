"""On the host: what an array's strides allow, and copies that allow more.

Lengths and strides may be an op's symbols, so each test here asks as little of them as it can.
"""

from __future__ import annotations

import pyptx as px

from .hardware import VECTOR_BYTES
from .indexing import ceil_div
from .types import Shape


def is_contiguous(array: px.Array) -> bool:
    return array.is_contiguous


def is_aligned(array: px.Array) -> bool:
    return array.address % VECTOR_BYTES == 0


def has_vectors(array: px.Array, axis: int = -1) -> bool:
    """Whether every run along `axis` is adjacent items that start at 16 bytes."""
    for other, (length, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        if other == axis % array.ndim:
            is_fine = stride == array.itemsize or length == 1
        else:
            is_fine = (stride >= 0 and stride % VECTOR_BYTES == 0) or length <= 1
        if not is_fine:
            return False
    return is_aligned(array)


def overlap(a: px.Array, b: px.Array) -> bool:
    (a_start, a_end), (b_start, b_end) = _extent(a), _extent(b)
    return max(a_start, b_start) < min(a_end, b_end)


def _extent(array: px.Array) -> tuple[int, int]:
    start, end = array.address, array.address + array.itemsize
    for length, stride in zip(array.shape, array.strides, strict=True):
        reach = stride * (length - 1)
        start, end = start + min(reach, 0), end + max(reach, 0)
    return start, end


def broadcast_shape(*shapes: Shape) -> Shape | None:
    """NumPy's rule; None if they do not broadcast."""
    result: list[int] = []
    for shape in sorted(shapes, key=len, reverse=True):
        result = result or list(shape)
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if length == result[axis] or length == 1:
                continue
            if result[axis] != 1:
                return None
            result[axis] = length
    return tuple(result)


def contiguous(array: px.Array) -> px.Array:
    return array if array.is_contiguous else array.copy()


def transposed(array: px.Array) -> px.Array:
    """With its last two axes exchanged."""
    return array.transpose(*range(array.ndim - 2), array.ndim - 1, array.ndim - 2)


def as_rows(array: px.Array) -> px.Array:
    """`array` as a matrix, with all its leading axes in one."""
    return array if array.ndim == 2 else contiguous(array).reshape(-1, array.shape[-1])


def with_vectors(array: px.Array) -> px.Array:
    """A copy whose rows start at 16 bytes."""
    (*outer, length), width = array.shape, VECTOR_BYTES // array.itemsize
    padded = px.empty((*outer, ceil_div(length, width) * width), array.dtype)
    result: px.Array = padded[..., :length]
    result[...] = array
    return result
