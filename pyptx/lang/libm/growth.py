"""Exponentials, logarithms, and what is made of them."""

from __future__ import annotations

from math import copysign, inf, isfinite, isinf, isnan, nan, sqrt
from typing import Any

from pyptx.abi.types import i32
from pyptx.lang.compile_time import func
from pyptx.lang.internal import c_math
from pyptx.lang.libm import pairs
from pyptx.lang.libm.exact import HUGE_EXPONENT, power_of_two, scale, split
from pyptx.lang.libm.pairs import Pair, exact_sum, series, single
from pyptx.lang.libm.tables import known


def _reduced(x: Pair) -> Any:
    """`k`, `r` and `tail`, such that `exp(x)` is `2**k * (1 + r + tail)`."""
    T = type(x[0])
    limit = known("bias", T) * 0.9
    first, second = known("short_ln2", T)
    high, low = x if abs(x[0]) < limit else single(copysign(limit, x[0]))
    k = c_math("rint", high * known("1/ln2", T)[0])
    r, error = exact_sum(high - k * first, low - k * second)
    return i32(k), r, error + error * r + r * r * series(r, "exp")


@func(inline=False)
def exp_of_pair(x: Pair) -> Any:
    k, r, tail = _reduced(x)
    high, low = exact_sum(type(r)(1), r)
    return x[0] if isnan(x[0]) else scale(high + (low + tail), k)


def exp(x: Any) -> Any:
    return exp_of_pair(single(x))


@func(inline=False)
def exp2(x: Any) -> Any:
    limited = x if abs(x) < HUGE_EXPONENT or isnan(x) else copysign(HUGE_EXPONENT, x)
    return exp_of_pair(pairs.multiply(single(limited), known("ln2", type(x))))


@func(inline=False)
def expm1(x: Any) -> Any:
    if x == 0 or not abs(x) < 0.69 * known("digits", type(x)):
        return x if x == 0 else exp(x) - 1
    k, r, tail = _reduced(single(x))
    power = power_of_two(k, type(x))
    high, low = exact_sum(power - 1, power * r)
    return high + (low + power * tail)


@func(inline=False)
def log_as_pair(x: Any, is_fine: bool = True) -> Pair:
    """Of a positive, finite `x`, through `log(m) = 2 * atanh((m - 1) / (m + 1))`."""
    T = type(x)
    digits, exponent = split(x)
    m = T(digits) * 2.0 ** (1 - known("digits", T))
    third = known("1/3", T)
    if m > sqrt(2):
        m, exponent = m * 0.5, exponent + 1
    s = pairs.divide(m - 1, exact_sum(m, T(1)))
    square = s[0] * s[0]
    rest = square * series(square, "atanh")
    if is_fine:
        cube = pairs.multiply(pairs.multiply(s, s), s)
        tail = pairs.multiply(cube, pairs.add(third, single(rest)))
    else:
        tail = single(s[0] * square * (third[0] + rest))
    high, low = pairs.add(s, tail)
    return pairs.add(pairs.multiply(single(T(exponent)), known("ln2", T)), (2 * high, 2 * low))


def _logarithm(x: Any, factor: Any) -> Any:
    if not 0 < x < inf:
        return type(x)(-inf) if x == 0 else x if x > 0 else type(x)(nan)
    result = log_as_pair(x, False)
    return result[0] if factor is None else pairs.multiply(result, known(factor, type(x)))[0]


@func(inline=False)
def log(x: Any) -> Any:
    return _logarithm(x, None)


@func(inline=False)
def log2(x: Any) -> Any:
    return _logarithm(x, "1/ln2")


@func(inline=False)
def log10(x: Any) -> Any:
    return _logarithm(x, "1/ln10")


@func(inline=False)
def log1p(x: Any) -> Any:
    whole, error = exact_sum(type(x)(1), x)
    if whole == 1 or not 0 < whole < inf:
        return x if whole == 1 or whole > 0 else log(whole)
    high, low = log_as_pair(whole, False)
    ratio = error / whole
    return high + (low + (ratio - 0.5 * ratio * ratio))


@func(inline=False)
def pow(x: Any, y: Any) -> Any:
    T = type(x)
    if y == 0 or x == 1:
        return T(1)
    is_whole = c_math("trunc", y) == y
    if isnan(x) or isnan(y) or (-inf < x < 0 and not is_whole):
        return T(nan)
    if x == 0 or isinf(x):
        size = T(inf) if (x == 0) == (y < 0) else T(0)
    else:
        limited = copysign(min(abs(y), 2.0 ** (known("digits", T) + 12)), y)
        size = exp_of_pair(pairs.multiply(single(limited), log_as_pair(abs(x))))
    is_odd = is_whole and c_math("trunc", y * 0.5) != y * 0.5
    return copysign(size, x) if is_odd else size


@func(inline=False)
def cbrt(x: Any) -> Any:
    if x == 0 or not isfinite(x):
        return x
    return copysign(exp_of_pair(pairs.multiply(log_as_pair(abs(x)), known("1/3", type(x)))), x)


def _half_exp(x: Any) -> Any:
    limited = min(abs(x), HUGE_EXPONENT)
    return exp_of_pair(pairs.add(single(limited), pairs.negative(known("ln2", type(x)))))


@func(inline=False)
def sinh(x: Any) -> Any:
    if abs(x) > 20:
        return copysign(_half_exp(x), x)
    grown = expm1(abs(x))
    return copysign(0.5 * (grown + grown / (grown + 1)), x)


@func(inline=False)
def cosh(x: Any) -> Any:
    half = _half_exp(x)
    return x if isnan(x) else half + 0.25 / half


@func(inline=False)
def tanh(x: Any) -> Any:
    grown = expm1(2 * min(abs(x), 20))
    size = grown / (grown + 2) if grown < 2 else 1 - 2 / (grown + 2)
    return x if isnan(x) else copysign(size, x)


@func(inline=False)
def asinh(x: Any) -> Any:
    size = abs(x)
    if size > 2.0**28:
        return copysign(log(size) + known("ln2", type(x))[0], x)
    return copysign(log1p(size + size * size / (1 + sqrt(1 + size * size))), x)


@func(inline=False)
def acosh(x: Any) -> Any:
    if x > 2.0**28:
        return log(x) + known("ln2", type(x))[0]
    return log1p(x - 1 + sqrt((x - 1) * (x + 1))) if x >= 1 else type(x)(nan)


@func(inline=False)
def atanh(x: Any) -> Any:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
