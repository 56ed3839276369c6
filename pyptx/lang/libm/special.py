"""The error function and the gamma function."""

from __future__ import annotations

from math import copysign, inf, isnan, nan, pi
from typing import Any

from pyptx.lang.compile_time import func
from pyptx.lang.internal import c_math
from pyptx.lang.libm import pairs
from pyptx.lang.libm.angles import sin
from pyptx.lang.libm.growth import exp_of_pair, expm1, log, log_as_pair
from pyptx.lang.libm.pairs import Pair, add, multiply, negative, series, single
from pyptx.lang.libm.tables import STEP, known

_STIRLING_FROM = 12


@func(inline=False)
def _tail(x: Any) -> Any:
    """erfc from 0.5 up, by the trapezoid rule and its pole's term (Chiarella and Reichel, 1968)."""
    x = min(x, 30)
    square, total = pairs.exact_product(x, x), type(x)(0)
    for n, weight in reversed(list(enumerate(known("erfc", type(x)), 1))):
        total += weight / ((n * STEP) ** 2 + square[0])
    result = (x * total + 0.5 / x) * (2 * STEP / pi) * exp_of_pair(negative(square))
    return result - 2 / expm1(2 * pi / STEP * x) if x < pi / STEP else result


@func(inline=False)
def erf(x: Any) -> Any:
    return copysign(1 - _tail(abs(x)), x) if abs(x) >= 0.5 else x * series(x * x, "erf")


@func(inline=False)
def erfc(x: Any) -> Any:
    if abs(x) >= 0.5:
        tail = _tail(abs(x))
        return tail if x > 0 else 2 - tail
    return 1 - x * series(x * x, "erf")


def _log(x: Pair) -> Pair:
    return add(log_as_pair(x[0]), single(x[1] / x[0]))


@func(inline=False)
def _log_gamma(x: Any) -> Pair:
    """Stirling's series, once the argument is large enough. Negative ones are reflected."""
    T = type(x)
    z, product = single(abs(x)), single(T(1))
    while z[0] < _STIRLING_FROM:
        product, z = multiply(product, z), add(z, single(T(1)))
    total = add(multiply(add(z, single(T(-0.5))), _log(z)), negative(z))
    total = add(total, single(series(1 / (z[0] * z[0]), "stirling") / z[0]))
    total = add(add(total, known("ln(2pi)/2", T)), negative(_log(product)))
    if x > 0:
        return total
    wave = log_as_pair(abs(sin(pi * (x - c_math("rint", x)))))
    return add(known("ln(pi)", T), negative(add(add(total, wave), log_as_pair(-x))))


@func(inline=False)
def lgamma(x: Any) -> Any:
    if x <= 0 and c_math("rint", x) == x:
        return type(x)(inf)
    if x > 1e18 or isnan(x):
        return x * (log(x) - 1)
    return type(x)(0) if x == 1 or x == 2 else _log_gamma(x)[0]


@func(inline=False)
def tgamma(x: Any) -> Any:
    if x == 0 or x > 200:
        return copysign(inf, x)
    if isnan(x) or (x < 0 and c_math("rint", x) == x):
        return type(x)(nan)
    size, half = exp_of_pair(_log_gamma(x)), c_math("floor", x) * 0.5
    return -size if x < 0 and c_math("floor", half) != half else size
