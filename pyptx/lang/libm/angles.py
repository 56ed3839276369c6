"""Trigonometry."""

from __future__ import annotations

from math import copysign, isfinite, isnan, nan, pi, sqrt
from typing import Any

from pyptx.abi.types import i32, i64, u32, u64
from pyptx.lang.bits import mul_hi
from pyptx.lang.compile_time import func
from pyptx.lang.internal import c_math
from pyptx.lang.libm import pairs
from pyptx.lang.libm.exact import split
from pyptx.lang.libm.pairs import series, single
from pyptx.lang.libm.tables import known


def _far_quadrant(x: Any) -> Any:
    """Multiplies by the 192 bits of 2/pi that matter at this exponent (Payne and Hanek, 1983)."""
    T = type(x)
    digits, exponent = split(x)
    table = known("2/pi", T)
    first = u32(exponent - known("digits", T) + 63)
    at, shift = first >> 6, first & 63
    m = u64(digits)
    a, b, c = [table[at + i] << shift | table[at + i + 1] >> 64 - shift for i in range(3)]
    middle = m * b + mul_hi(m, c)
    top = m * a + mul_hi(m, b) + u64(middle < m * b)
    high, low = top << 2 | middle >> 62, middle << 2
    turn, weight = single(T(i64(high) >> 48) * 2.0**-16), T(2.0**-16)
    for _ in range(6):
        high, low, weight = high << 16 | low >> 48, low << 16, weight * 2.0**-16
        turn = pairs.add(turn, single(T(high >> 48) * weight))
    return i32(top + (1 << 61) >> 62), pairs.multiply(turn, known("pi/2", T))


@func(inline=False)
def _sine_and_cosine(x: Any) -> Any:
    """Of a number that is not negative."""
    T = type(x)
    if not isfinite(x):
        return T(nan), T(nan)
    if x < 2.0 ** (known("digits", T) // 2 - 1):
        turns, angle = c_math("rint", x * (2 / pi)), single(x)
        for piece in known("short_pi/2", T):
            angle = pairs.add(angle, single(-turns * piece))
        quadrant = i32(turns)
    else:
        quadrant, angle = _far_quadrant(x)
    r, error = angle
    square = r * r
    sine = r + (r * square * series(square, "sin") + error * (1 - 0.5 * square))
    high, low = pairs.exact_sum(T(1), -0.5 * square)
    cosine = high + (low + (square * square * series(square, "cos") - r * error))
    if quadrant & 1:
        sine, cosine = cosine, -sine
    return (-sine, -cosine) if quadrant & 2 else (sine, cosine)


def sin(x: Any) -> Any:
    return _sine_and_cosine(abs(x))[0] * copysign(1, x)


def cos(x: Any) -> Any:
    return _sine_and_cosine(abs(x))[1]


@func(inline=False)
def tan(x: Any) -> Any:
    sine, cosine = _sine_and_cosine(abs(x))
    return sine / cosine * copysign(1, x)


@func(inline=False)
def atan2(y: Any, x: Any) -> Any:
    T = type(x)
    if isnan(x) or isnan(y):
        return T(nan)
    near, far = min(abs(x), abs(y)), max(abs(x), abs(y))
    ratio = T(0) if near == 0 else T(1) if near == far else near / far
    eighths = T(0)
    if ratio > sqrt(2) - 1:
        ratio, eighths = (ratio - 1) / (ratio + 1), T(1)
    angle = ratio + ratio * (ratio * ratio) * series(ratio * ratio, "atan")
    if abs(y) > abs(x):
        eighths, angle = 2 - eighths, -angle
    if copysign(1, x) < 0:
        eighths, angle = 4 - eighths, -angle
    high, low = known("short_pi/4", T)
    return copysign(eighths * high + (angle + eighths * low), y)


def atan(x: Any) -> Any:
    return atan2(x, type(x)(1))


@func(inline=False)
def asin(x: Any) -> Any:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@func(inline=False)
def acos(x: Any) -> Any:
    return atan2(sqrt((1 - x) * (1 + x)), x)
