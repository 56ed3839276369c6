"""What each of NumPy's reductions does with numbers. Small arrays, views and tiles share these."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pyptx.abi.types import bool as bool_
from pyptx.abi.types import f32, i8, i32, i64, ir_type, scalar_type, u64
from pyptx.lang.compile_time import Const
from pyptx.lang.cuda.asm import asm
from pyptx.lang.internal import has_architecture, has_ptx, is_differentiated, like, zero_like
from pyptx.lang.primitive import evaluated, primitive

_NO_PLACE = (1 << 31) - 1


def _unchanged(total: Any, count: int) -> Any:
    return total


class Reduction(NamedTuple):
    start: Callable[[Any, int], Any]  # from an element and its place, to a total of one
    combine: Callable[[Any, Any], Any]  # of two totals, in either order
    neutral: Callable[[Any], Any]  # a total of none, like this one
    finish: Callable[[Any, int], Any] = _unchanged  # from the total and the count
    needs_places: bool = False
    needs_an_element: bool = False


@evaluated
def _sum_type(cls: Any) -> Any:
    scalar: Any = scalar_type(cls)
    type = ir_type(scalar)
    if cls in (int, float, complex) or (type.is_float and not type.is_narrow_float):
        return None
    return f32 if type.is_float else u64 if type.is_int and not type.is_signed else i64


@evaluated
def _factor_type(cls: Any) -> Any:
    scalar: Any = scalar_type(cls)
    return f32 if ir_type(scalar).is_narrow_float else i32 if scalar is i8 else None


@evaluated
def _limits(cls: Any) -> tuple[Any, Any]:
    type = ir_type(scalar_type(cls))  # type: ignore[arg-type]
    if type.name == "f8e4m3":
        return -448.0, 448.0
    return (-math.inf, math.inf) if type.is_float else (type.min, type.max)


def term(x: Any, place: int = 0) -> Any:
    """Narrow floats add up in f32, and integers in 64 bits."""
    return x if _sum_type(type(x)) is None else _sum_type(type(x))(x)


def factor(x: Any) -> Any:
    """In a matrix product, narrow floats add up in f32, and i8 in i32."""
    return x if _factor_type(type(x)) is None else _factor_type(type(x))(x)


def factor_with(x: Any, other: Any) -> Any:
    """`x` in the type of its product with `other`."""
    return like(x, factor(x) * factor(other))


def _float_term(x: Any, place: int) -> Any:
    return term(x) if isinstance(x, (np.inexact, float, complex)) else float(x)


def _square(x: Any, place: int) -> Any:
    x = _float_term(x, place)
    if isinstance(x, (complex, np.complexfloating)):
        return x.real * x.real + x.imag * x.imag
    return x * x


def _itself(x: Any, place: int) -> Any:
    return x


def larger(a: Any, b: Any) -> Any:
    if has_ptx() and has_architecture(80) and type(a) is f32 and not is_differentiated():
        return asm("max.NaN.f32 $0, $1, $2;", a, f32(b), returns=f32, pure=True)
    return np.maximum(a, b)


def smaller(a: Any, b: Any) -> Any:
    if has_ptx() and has_architecture(80) and type(a) is f32 and not is_differentiated():
        return asm("min.NaN.f32 $0, $1, $2;", a, f32(b), returns=f32, pure=True)
    return np.minimum(a, b)


def _bound(total: Any, end: Const[int]) -> Any:
    return like(_limits(type(total))[end], total)


def _better(a: Any, b: Any, is_better: Any) -> Any:
    """Of two values with their places. A NaN beats a number, and among equals the first wins."""
    a_is_nan, b_is_nan = a[0] != a[0], b[0] != b[0]
    is_tie = (a[0] == b[0]) | (a_is_nan & b_is_nan)
    wins = is_better | (a_is_nan & (not b_is_nan)) | (is_tie & (a[1] < b[1]))
    return a if wins else b


def _place_of(end: int, combine: Any) -> Reduction:
    return Reduction(
        lambda x, place: (x, int(place)),
        combine,
        lambda total: (_bound(total[0], end), like(_NO_PLACE, total[1])),
        lambda total, count: total[1],
        needs_places=True,
        needs_an_element=True,
    )


BY_NAME = {
    "sum": Reduction(term, np.add, zero_like),
    "prod": Reduction(term, np.multiply, lambda total: like(1, total)),
    "mean": Reduction(_float_term, np.add, zero_like, lambda total, count: total / count),
    "max": Reduction(_itself, larger, lambda total: _bound(total, 0), needs_an_element=True),
    "min": Reduction(_itself, smaller, lambda total: _bound(total, 1), needs_an_element=True),
    "any": Reduction(lambda x, place: bool_(x != 0), np.bitwise_or, lambda total: bool_(False)),
    "all": Reduction(lambda x, place: bool_(x != 0), np.bitwise_and, lambda total: bool_(True)),
    "argmax": _place_of(0, lambda a, b: _better(a, b, a[0] > b[0])),
    "argmin": _place_of(1, lambda a, b: _better(a, b, a[0] < b[0])),
}
COUNT = Reduction(lambda x, place: i64(x != 0), np.add, zero_like)
SQUARES = Reduction(_square, np.add, zero_like)


@functools.cache
def in_type(how: Reduction, dtype: Any) -> Reduction:
    """With the `dtype=` of NumPy's functions."""
    return how._replace(start=lambda x, place: dtype(x))


@primitive
def sum_of_squares(array: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """Of the elements' absolute values."""


def root_of_squares(squares: Any) -> Any:
    """As in PyTorch, a length of zero has a gradient of zero."""
    if is_differentiated():
        return np.where(squares == 0, squares * 0, np.sqrt(squares))
    return np.sqrt(squares)


def of_view(how: Const[Reduction], view: Any) -> Any:
    if how.needs_an_element:
        assert view.size > 0, "an empty array has no largest or smallest element"
    if is_differentiated() and view.ndim == 1 and how.combine in (larger, smaller):
        # One element has it all. A running extreme would have to be kept for each turn.
        return view[of_view(BY_NAME["argmax" if how.combine is larger else "argmin"], view)]
    total, count = _gone_through(how, view, how.neutral(how.start(view.dtype(0), 0)), 0)
    return how.finish(total, count)


def _gone_through(how: Const[Reduction], view: Any, first: Any, start: int) -> tuple[Any, int]:
    state = first, start
    for item in view:
        if view.ndim > 1:
            state = _gone_through(how, item, *state)
        else:
            state = how.combine(state[0], how.start(item, state[1])), state[1] + 1
    return state


def dot_of_views(a: Any, b: Any) -> Any:
    assert len(a) == len(b), "the vectors of this product differ in length"
    total = zero_like(factor(a.dtype(0)) * factor(b.dtype(0)))
    for i in range(len(a)):
        total += factor(a[i]) * factor(b[i])
    return total
