"""A row's mean and variance, in one pass for ordinary rows and accurately for all.

The sums of the values and of their squares give both, unless the squares leave the type's range or
the mean is large beside the spread. Such a row is scaled by a power of two, or moved to its mean,
and summed again. Neither changes the normalised values.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import pyptx as px

from ..support.types import Scalar
from .rows import Row, Terms, any_row

_MAX_TURNS = 10  # the hardest row is scaled down twice, moved up to three times, and scaled back
_MOST_FROM_MEAN = 0.8  # of the mean square; taking that off to get the variance costs 2.3 bits
# The mean square may lie this far from 1, either way. That leaves half of the exponents to the
# slopes that the values are multiplied with.
_REACH = {4: 2.0**64, 8: 2.0**512}  # by item size
_STEP = {4: 2.0**48, 8: 2.0**384}  # two of them bring any number within reach


class Moments(NamedTuple):
    """Of `row`, whose first matrix may have been scaled by `factor`, and moved."""

    row: Row
    factor: Scalar
    scale: Scalar  # 1 / sqrt(variance + eps)
    means: Sequence[Scalar]  # of each term


def moments(
    row: Row,
    share: Scalar,
    eps: float,
    is_centred: px.Const[bool],
    terms: Terms,
    *vectors: px.Array,
) -> Moments:
    """The means of `terms`, as for `Row.reduce`. `share` is one over the row's length.

    The first term must be the square of the value, and if `is_centred`, the second the value.
    """
    dtype = type(share)
    reach, step = _REACH[dtype.itemsize], _STEP[dtype.itemsize]
    sample_terms = terms(*[share for _ in row.sources])  # only to learn how many there are
    zeros = (0,) * len(sample_terms)
    runs = row.first_runs()
    factor = dtype(1)
    origin = dtype(0)
    turn: Scalar = px.i32(1)
    while True:
        moved = row.moved(runs, factor, origin if is_centred else 0.0)
        means = [total * share for total in moved.reduce(terms, operator.add, zeros, *vectors)]
        square = means[0]
        mean = means[1] if is_centred else dtype(0)
        spread = square + dtype(eps) * factor * factor
        is_large = spread > reach
        is_small = spread < 1 / reach
        is_off_centre = is_centred and mean * mean > _MOST_FROM_MEAN * square
        needs_turn = (is_large | is_small | is_off_centre) & (turn < _MAX_TURNS)  # no branches
        if not any_row(row.plan, needs_turn):
            return Moments(moved, factor, px.rsqrt(spread - mean * mean), means)

        # A row that is only keeping its neighbours company changes in neither way.
        scaling = dtype(1)
        centre = origin
        if is_large and factor >= 1 / step:
            scaling = dtype(1 / step)
        elif is_small and factor <= step and math.isfinite(origin * step):
            scaling = dtype(step)
        elif is_off_centre:
            centre = origin + mean
        shift = centre - origin if is_centred else 0.0
        runs = tuple([tuple([x * scaling - shift for x in run]) for run in runs])
        factor *= scaling
        origin = centre * scaling
        turn += 1
