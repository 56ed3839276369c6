"""The Box-Muller transform, from operations that round alike on every device.

Math libraries differ in their last bits, so the logarithm and the sine are series here. Every sum
of a product is an explicit `fma`, which leaves a compiler nothing to fuse.
"""

from __future__ import annotations

import math
from typing import Any

from pyptx.abi.types import f32, f64, i32, i64
from pyptx.lang.bits import bitcast, fma
from pyptx.lang.compile_time import Const

# log((1 + s) / (1 - s)) / s, sin(x) / x and cos(x), in powers of the square.
_LOG = tuple(2 / (2 * n + 1) for n in range(11))
_SIN = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(9))
_COS = tuple((-1) ** n / math.factorial(2 * n) for n in range(10))


def _series(square: Any, terms: Const[Any], dtype: Any) -> Any:
    used = terms if dtype == f64 else terms[:5]
    total = dtype(used[-1])
    for term in used[-2::-1]:
        total = fma(total, square, dtype(term))
    return total


def _log(x: Any, shift: Const[int]) -> Any:
    """The logarithm of `x / 2**shift`, from a significand between the roots of a half and of 2."""
    dtype, word, fraction = (f32, i32, 23) if type(x) is f32 else (f64, i64, 52)
    bits = bitcast(x, word)
    exponent = bits - bitcast(dtype(math.sqrt(0.5)), word) >> fraction
    significand = bitcast(bits - (exponent << fraction), dtype)
    s = (significand - 1) / (significand + 1)
    return fma(dtype(exponent - shift), dtype(math.log(2)), s * _series(s * s, _LOG, dtype))


def normal_pair(first: Any, second: Any, dtype: Any) -> tuple[Any, Any]:
    """Two standard normal numbers from two random words, each as wide as `dtype`."""
    width, word = (32, i32) if dtype == f32 else (64, i64)
    radius = math.sqrt(abs(-2 * _log(dtype(first | 1), width)))
    # An angle within 45 degrees of the x axis; the two lowest bits carry it to the other quarters.
    angle = dtype(bitcast(second & ~type(second)(3) | 2, word)) * (math.pi / 2 * 2.0**-width)
    square = angle * angle
    x, y = _series(square, _COS, dtype), angle * _series(square, _SIN, dtype)
    if second & 1:
        x, y = y, x
    if second & 2:
        radius = -radius

    return radius * x, radius * y
