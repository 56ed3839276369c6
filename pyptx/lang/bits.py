"""Single instructions, and hints to the compiler."""

from __future__ import annotations

from typing import Any

from pyptx.lang.primitive import primitive


@primitive
def bitcast(value: Any, dtype: Any) -> Any:
    """The same bits, read as another type of the same size."""


@primitive
def popcount(x: Any) -> Any:
    """The number of one bits in `x`, as an `int`."""


@primitive
def clz(x: Any) -> Any:
    """The number of zero bits above the highest one; the type's width if `x` is 0."""


def ffs(x: Any) -> Any:
    """The position of the lowest one bit, counted from 1; 0 if `x` is 0."""
    return clz(bit_reverse(x)) + 1 if x != 0 else 0


@primitive
def bit_reverse(x: Any) -> Any:
    """`x` with the order of its bits reversed."""


@primitive
def mul_hi(a: Any, b: Any) -> Any:
    """The upper half of the double-width product."""


@primitive
def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""


@primitive
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`, to within two units in the last place."""


@primitive
def assume(condition: Any) -> None:
    """Promise the compiler that `condition` holds. If it does not, anything may happen."""
