"""How an array lies in memory, and what a kernel is told about that."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

from pyptx.abi import slots
from pyptx.abi.elements import Element, alignment
from pyptx.abi.signature import SMALL, VECTOR_BYTES, ArrayArg
from pyptx.ir.ops import SMALL_SPAN
from pyptx.ir.types import PTR


class Layout(NamedTuple):
    element: Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.itemsize

    @property
    def is_contiguous(self) -> bool:
        # Strides are compared first, so that in an op nothing comes to depend on the lengths.
        regular = dense(self.element, self.shape).strides
        axes = zip(self.strides, regular, self.shape, strict=True)
        return all(stride == wanted or n == 1 for stride, wanted, n in axes) or self.size == 0


def dense(element: Element, shape: tuple[int, ...]) -> Layout:
    strides = tuple(element.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Layout(element, shape, strides)


def survey(
    shape: Any, steps: Any, ndim: int, adjacent: int
) -> tuple[int, bool, bool, int, int, int]:
    """Classify an array whose strides are `steps`, and whose items are `adjacent` steps long.

    Strides that no index can use are first made regular. The results are the unit axis, whether
    it is contiguous, whether it is small, the other strides' bits, and the first and last offset.
    The native launcher runs this same function, compiled.
    """
    size = 1
    for axis in range(ndim):
        size *= shape[axis]
    unit_axis, contiguous, small, bits, low, high, regular = (
        -1,
        True,
        size < SMALL,
        0,
        0,
        0,
        adjacent,
    )
    for axis in range(ndim - 1, -1, -1):
        length = shape[axis]
        if length == 1 or size == 0:
            steps[axis] = regular
        step = steps[axis]
        if step == adjacent and unit_axis < 0:
            unit_axis = axis
        else:
            bits |= step
        contiguous = contiguous and step == regular
        small = small and 0 <= step < SMALL and length < SMALL
        low += min(0, step * (length - 1))
        high += max(0, step * (length - 1))
        regular *= max(length, 1)
    if size == 0:
        low, high = 0, -adjacent
    return unit_axis, contiguous, small and high + adjacent <= SMALL_SPAN, bits, low, high


class Facts(NamedTuple):
    argument: ArrayArg
    packed: bytes  # its slots, after the address
    low: int  # the bytes that it may touch, from its address
    high: int


@lru_cache(maxsize=4096)
def facts(layout: Layout, misalignment: int) -> Facts:
    """`misalignment` is the address modulo VECTOR_BYTES."""
    element, shape, strides = layout
    used = [stride for stride, n in zip(strides, shape, strict=True) if n > 1 and layout.size]
    unit = math.gcd(element.itemsize, *used)
    steps = [stride // unit for stride in strides]
    unit_axis, contiguous, small, bits, low, high = survey(
        shape, steps, len(shape), element.itemsize // unit
    )
    align = math.gcd(alignment(element), unit, misalignment)
    is_aligned = not (misalignment or bits * unit % VECTOR_BYTES)
    argument = ArrayArg(element, len(shape), unit, align, unit_axis, contiguous, is_aligned, small)
    packed = slots.array_format(len(shape), small).pack(0, *shape, *steps)[PTR.size :]
    return Facts(argument, packed, low * unit, high * unit + element.itemsize)
