"""Functions that work on a float's bits."""

from __future__ import annotations

from math import copysign, inf, isfinite, isinf, isnan, nan, sqrt
from typing import Any

from pyptx.abi.types import i32
from pyptx.lang.bits import bitcast, clz
from pyptx.lang.compile_time import func
from pyptx.lang.libm.pairs import exact_product, exact_sum
from pyptx.lang.libm.tables import known

HUGE_EXPONENT = 5000  # from here on, every float overflows or vanishes


def split(x: Any) -> Any:
    """For a finite `x` other than 0: its digits as an integer, and the exponent of the first."""
    T = type(x)
    last = known("digits", T) - 1
    word = known("word", T)
    bits = bitcast(x, word) << 1 >> 1
    if bits >> last:
        return bits & (1 << last) - 1 | 1 << last, i32(bits >> last) - known("bias", T)
    shift = i32(clz(bits)) - (8 * T.itemsize - 1 - last)
    return bits << shift, 1 - known("bias", T) - shift


def power_of_two(n: Any, T: Any) -> Any:
    return bitcast(known("word", T)(n + known("bias", T)) << known("digits", T) - 1, T)


def scale(x: Any, n: Any) -> Any:
    """`x * 2**n`. The steps down stop short of the subnormals, so that it is rounded once."""
    T = type(x)
    bias, down = known("bias", T), 1 - known("bias", T) + known("digits", T)
    for _ in 0, 1:
        step = i32(bias) if n > bias else i32(down) if n < 1 - bias else i32(0)
        x, n = x * power_of_two(step, T), n - step
    return x * power_of_two(min(max(n, 1 - bias), bias), T)


@func(inline=False)
def ldexp(x: Any, n: Any) -> Any:
    return scale(x, i32(min(max(n, -HUGE_EXPONENT), HUGE_EXPONENT)))


@func(inline=False)
def logb(x: Any) -> Any:
    return type(x)(-inf) if x == 0 else type(x)(split(x)[1]) if isfinite(x) else abs(x)


@func(inline=False)
def nextafter(x: Any, y: Any) -> Any:
    if isnan(x) or isnan(y):
        return x + y
    word = known("word", type(x))
    sign = word(1) << 8 * word.itemsize - 1
    here, there = bitcast(x, word), bitcast(y, word)
    if here == there or (here | there) & ~sign == 0:
        return y
    if here & ~sign == 0:
        return bitcast(there & sign | 1, type(x))
    return bitcast(here + 1 if (here ^ there) < sign and there > here else here - 1, type(x))


@func(inline=False)
def fmod(x: Any, y: Any) -> Any:
    if not isfinite(x) or isnan(y) or y == 0:
        return type(x)(nan)
    if abs(x) < abs(y):
        return x
    (rest, high), (divisor, low) = split(x), split(y)
    for _ in range(high - low):
        rest = (rest - divisor if rest >= divisor else rest) << 1
    rest = rest - divisor if rest >= divisor else rest
    return copysign(scale(type(x)(rest), low + 1 - known("digits", type(x))), x)


@func(inline=False)
def remainder(x: Any, y: Any) -> Any:
    size = abs(y)
    rest = fmod(abs(x), size + size)
    if rest > size - rest:
        rest -= size
        if rest >= size - rest:
            rest -= size
    return rest * copysign(1, x)


@func(inline=False)
def hypot(x: Any, y: Any) -> Any:
    if isinf(x) or isinf(y):
        return type(x)(inf)
    if isnan(x) or isnan(y) or x == 0 or y == 0:
        return abs(x) + abs(y)
    exponent = split(max(abs(x), abs(y)))[1]
    x, y = scale(x, -exponent), scale(y, -exponent)
    return scale(sqrt(x * x + y * y), exponent)


@func(inline=False)
def fma(x: Any, y: Any, z: Any) -> Any:
    """The two errors are summed with rounding to odd, after Boldo and Melquiond (2008)."""
    product, error = exact_product(x, y)
    total, other = exact_sum(z, product)
    rest, lost = exact_sum(error, other)
    if rest == 0 or not isfinite(rest):
        return z if isinf(z) and isfinite(x) and isfinite(y) else total
    bits = bitcast(rest, known("word", type(x)))
    if lost != 0 and not bits & 1:
        bits = bits + 1 if (lost > 0) == (rest > 0) else bits - 1
    return total + bitcast(bits, type(x))
