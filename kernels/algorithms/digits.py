"""The digits of a radix sort: the bytes of an integer that sorts as a key of any real type does."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

import pyptx as px

from ..support.types import Scalar

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS
_UNSIGNED = {1: px.u8, 2: px.u16, 4: px.u32, 8: px.u64}  # by item size

Keyed: TypeAlias = tuple[px.Array, px.Array | None]  # rows of keys, and where each came from


def sortable_bits(key: Scalar | bool, descending: px.Const[bool]) -> int:
    """An unsigned integer that sorts as `key` does. NaN is above all else, and -0 equals 0."""
    if isinstance(key, bool):
        return px.u8(key != descending)
    unsigned = _UNSIGNED[key.itemsize]
    bits: int = px.bitcast(key, unsigned)
    sign = unsigned(1 << (8 * key.itemsize - 1))
    dtype = type(key)
    kind = px.static(np.dtype(dtype).kind)
    if kind == "i":
        bits ^= sign
    elif kind != "u":  # a float: its sign, and then its magnitude
        if key != key:
            bits = ~unsigned(0)
        elif bits <= sign:  # positive, or -0
            bits |= sign
        else:
            bits = ~bits
    return ~bits if descending else bits


def digit_of(key: Scalar, byte: int, descending: px.Const[bool]) -> int:
    """Byte 0 is the least significant."""
    return int(px.u8(sortable_bits(key, descending) >> (DIGIT_BITS * byte)))
