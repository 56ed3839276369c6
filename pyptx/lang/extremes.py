"""`min` and `max` for values that several threads combine.

Python's own keep a NaN that comes first and drop one that comes second. In a tree of comparisons,
a NaN would so hide every number behind it. Here it loses wherever it is.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pyptx.lang.internal import choose
from pyptx.lang.primitive import primitive

Combine = Callable[[Any, Any], Any]


@primitive
def nan_flags(value: Any) -> Any:
    """For each float in a number, a tuple or a struct, in order: whether it is NaN."""


def associative(op: Combine) -> Combine:
    """`op`, or for Python's `min` and `max` a form whose result does not depend on the grouping."""
    if op is min:
        return _smaller
    if op is max:
        return _larger
    return op


def _smaller(a: Any, b: Any) -> Any:
    if _is_float(a) or _is_float(b):
        return np.fmin(a, b)
    return _winner(a, b, operator.lt) if nan_flags((a, b)) else min(a, b)


def _larger(a: Any, b: Any) -> Any:
    if _is_float(a) or _is_float(b):
        return np.fmax(a, b)
    return _winner(a, b, operator.gt) if nan_flags((a, b)) else max(a, b)


def _is_float(value: Any) -> bool:
    return isinstance(value, (float, np.floating))


def _winner(a: Any, b: Any, beats: Combine) -> Any:
    """Of two tuples or structs. Where their own order does not decide, the earlier NaN loses."""
    is_b = beats(b, a) or (not beats(a, b) and nan_flags(b) < nan_flags(a))
    return choose(is_b, b, a)
