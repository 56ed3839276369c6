"""The constants and series coefficients, worked out for each type from their definitions."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Context
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from pyptx.abi.types import u32, u64
from pyptx.lang.primitive import evaluated

TABLE_WORDS = 22  # enough bits of 2/pi for the largest f64, after one word of zeros
STEP = 0.5  # of the trapezoid rule for erfc; its error is exp(-(pi / STEP)**2)
_BERNOULLI = "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510"


@cache
def _pi() -> Fraction:
    def arctangent_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(350))

    one = 1 << 1600
    return Fraction(16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239), one)


def _log(x: Fraction | int) -> Fraction:
    context = Context(50)
    return Fraction(context.ln(context.divide(x.numerator, x.denominator)))


@cache
def _table(dtype: Any) -> dict[str, Any]:
    number = np.dtype(dtype).type
    info = np.finfo(dtype)
    digits = info.nmant + 1
    pi, ln2 = _pi(), _log(2)

    def pieces(x: Fraction, count: int = 2, bits: int = digits) -> tuple[Any, ...]:
        """Numbers that add up to `x`. All but the last have only `bits` bits."""
        if count == 1:
            return (number(x),)
        unit = Fraction(2) ** (math.frexp(x)[1] - bits)
        first = round(x / unit) * unit
        return number(first), *pieces(x - first, count - 1, bits)

    def terms(first: int, count: int, term: Callable[[int], float | Fraction]) -> tuple[Any, ...]:
        return tuple(number(term(n)) for n in range(first, first + count))

    f = math.factorial
    bernoulli = [Fraction(x) for x in _BERNOULLI.split()]
    turns = int(2 / pi * 2 ** (64 * TABLE_WORDS - 64)).to_bytes(8 * TABLE_WORDS)
    return {
        "digits": digits,
        "bias": info.maxexp - 1,
        "word": u32 if digits < 32 else u64,
        "ln2": pieces(ln2),
        "short_ln2": pieces(ln2, 2, digits // 2),
        "1/ln2": pieces(1 / ln2),
        "1/ln10": pieces(1 / _log(10)),
        "1/3": pieces(Fraction(1, 3)),
        "pi/2": pieces(pi / 2),
        "short_pi/2": pieces(pi / 2, 5, digits // 2),
        "short_pi/4": pieces(pi / 4, 2, digits // 2),
        "2/pi": np.frombuffer(turns, ">u8").astype(np.uint64),
        "ln(pi)": pieces(_log(pi)),
        "ln(2pi)/2": pieces(_log(2 * pi) / 2),
        "exp": terms(2, digits // 5 + 3, lambda n: 1 / f(n)),
        "atanh": terms(2, digits // 5 + 1, lambda n: 1 / (2 * n + 1)),
        "atan": terms(1, digits * 2 // 5, lambda n: (-1) ** n / (2 * n + 1)),
        "sin": terms(1, digits // 8 + 2, lambda n: (-1) ** n / f(2 * n + 1)),
        "cos": terms(2, digits // 8 + 2, lambda n: (-1) ** n / f(2 * n)),
        "erf": terms(0, digits // 4 + 1, lambda n: (-1) ** n / f(n) / (n + 0.5) / math.pi**0.5),
        "erfc": terms(1, digits // 7 + 6, lambda n: math.exp(-((n * STEP) ** 2))),
        "stirling": terms(1, digits // 7 + 1, lambda n: bernoulli[n - 1] / (2 * n * (2 * n - 1))),
    }


@evaluated
def known(name: str, dtype: Any) -> Any:
    return _table(dtype)[name]
