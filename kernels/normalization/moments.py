"""A row's mean and variance, in one pass for ordinary rows and accurately for all.

The sums of the values and of their squares give both, unless the squares leave the type's range or
the mean is large beside the spread. Such a row is scaled by a power of two, or moved to its mean,
and summed again. Neither changes the normalised values.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import pyptx as px

from .rows import Row, any_row

_MAX_TURNS = 10  # the hardest row is scaled down twice, moved up to three times, and scaled back
_MOST_FROM_MEAN = 0.8  # of the mean square; taking that off to get the variance costs 2.3 bits
# The mean square may lie this far from 1, either way. That leaves half of the exponents to the
# slopes that the values are multiplied with.
_REACH = {4: 2.0**64, 8: 2.0**512}  # by item size
_STEP = {4: 2.0**48, 8: 2.0**384}  # two of them bring any number within reach


class Moments(NamedTuple):
    """Of `row`, whose first matrix may have been scaled by `row.factor`, and moved."""

    row: Row
    scale: Any  # 1 / sqrt(variance + eps)
    means: Any


def moments(
    row: Row, share: Any, eps: float, is_centred: px.Const[bool], terms: Any, *vectors: Any
) -> Moments:
    """The means of `terms`, as for `Row.reduce`. `share` is one over the row's length.

    The first term must be the square of the value, and if `is_centred`, the second the value.
    """
    dtype = type(share)
    zeros = (0,) * len(terms(*[share for _ in row.sources]))  # one for each term
    runs, factor, origin = row.first_runs(), dtype(1), dtype(0)
    turn: Any = px.i32(1)
    while True:
        moved = row.moved(runs, factor, origin if is_centred else 0.0)
        means = [x * share for x in moved.reduce(terms, operator.add, zeros, *vectors)]
        square, mean = means[0], means[1] if is_centred else dtype(0)
        spread = square + dtype(eps) * factor * factor
        is_large, is_small = spread > _REACH[dtype.itemsize], spread < 1 / _REACH[dtype.itemsize]
        is_off_centre = is_centred and mean * mean > _MOST_FROM_MEAN * square
        if not any_row(row.plan, (is_large | is_small | is_off_centre) & (turn < _MAX_TURNS)):
            return Moments(moved, px.rsqrt(spread - mean * mean), means)
        step, centre = dtype(1), origin
        if is_large and factor >= 1 / _STEP[dtype.itemsize]:
            step = dtype(1 / _STEP[dtype.itemsize])
        elif (
            is_small
            and factor <= _STEP[dtype.itemsize]
            and math.isfinite(origin * _STEP[dtype.itemsize])
        ):
            step = dtype(_STEP[dtype.itemsize])
        elif is_off_centre:
            centre = origin + mean
        shift = centre - origin if is_centred else 0.0
        runs = tuple([tuple([x * step - shift for x in run]) for run in runs])
        factor, origin, turn = factor * step, centre * step, turn + 1
