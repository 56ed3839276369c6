"""Arithmetic on a float and its rounding error, which together have twice the precision."""

from __future__ import annotations

from typing import Any

from pyptx.lang.bits import bitcast
from pyptx.lang.libm.tables import known

Pair = Any


def single(x: Any) -> Pair:
    return x, type(x)(0)


def negative(a: Pair) -> Pair:
    return -a[0], -a[1]


def exact_sum(x: Any, y: Any) -> Pair:
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


def _halves(x: Any) -> Pair:
    dropped, word = (known("digits", type(x)) + 1) // 2, known("word", type(x))
    high = bitcast((bitcast(x, word) + (1 << dropped - 1)) >> dropped << dropped, type(x))
    return high, x - high


def exact_product(x: Any, y: Any) -> Pair:
    a, b = _halves(x)
    c, d = _halves(y)
    product = x * y
    return product, a * c - product + a * d + b * c + b * d


def _tidy(high: Any, low: Any) -> Pair:
    total = high + low
    return total, low - (total - high)


def add(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a[0], b[0])
    return _tidy(high, low + (a[1] + b[1]))


def multiply(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a[0], b[0])
    return _tidy(high, low + (a[0] * b[1] + a[1] * b[0]))


def divide(x: Any, b: Pair) -> Pair:
    first = x / b[0]
    high, low = exact_product(first, b[0])
    return _tidy(first, (x - high - low - first * b[1]) / b[0])


def series(x: Any, name: str) -> Any:
    """The polynomial with the coefficients of this name."""
    *others, total = known(name, type(x))
    for coefficient in reversed(others):
        total = total * x + coefficient
    return total
