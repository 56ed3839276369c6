"""The softmax of attention, computed a block of keys at a time (Milakov and Gimelshein, 2018)."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

import pyptx as px
from pyptx import cuda, tile

Scales = tuple[float, float, float]

_HUGE = 2.0**27  # a product below this is rounded by at most 4, and f16 can hold 2**4
_SMALLEST, _LARGEST = 2.0**-149, float(np.finfo(np.float32).max)


@lru_cache(64)
def scales_for(scale: float) -> Scales:
    """On the host: what `OnlineSoftmax.start` needs to multiply the scores by `scale`."""
    scale = max(scale * math.log2(math.e), _SMALLEST)  # 0 times a hidden score would be NaN
    exact_scale = 2.0 ** math.floor(math.log2(scale))
    lowest = -_LARGEST / max(exact_scale, 1)  # not -inf, or a row of -inf would make inf - inf
    return scale, exact_scale, lowest


@dataclass
class OnlineSoftmax:
    """For each of a thread's rows: the highest score so far, and its share of the weights' sum.

    A weight is `2 ** (score * scale + shift)`, in one fused operation. The shift is the rounded
    product for the peak, so the peak's own exponent is not 0 but that rounding's error. It cancels
    in the end, as long as it is small. Where it would not be, neighbouring f32 scores are so far
    apart that only the peak and its ties count, and a power of two serves as an exact scale.
    """

    scale: px.f32  # of the scores, to powers of two
    exact_scale: px.f32
    peaks: Any
    peak_exponents: Any
    totals: Any

    @staticmethod
    def start(scales: Scales) -> OnlineSoftmax:
        scale, exact_scale, lowest = map(px.f32, scales)
        zeros = px.f32(0), px.f32(0)
        return OnlineSoftmax(scale, exact_scale, (lowest, lowest), zeros, zeros)

    def take(self, scores: Any) -> tuple[Any, Any]:
        """The weights of more scores, and the factors by which all earlier weights shrink."""
        peaks = tuple(map(np.fmax, self.peaks, scores.reduce_rows(np.fmax)))
        scales = [self.scale if abs(x * self.scale) < _HUGE else self.exact_scale for x in peaks]
        lines = [(scales[i], -peaks[i] * scales[i]) for i in (0, 1)]
        factors = [
            cuda.approx_exp2(px.fma(self.peaks[i], *lines[i]) - self.peak_exponents[i])
            for i in (0, 1)
        ]
        weights = scores.map_rows(lambda x, line: cuda.approx_exp2(px.fma(x, *line)), lines)
        sums = weights.reduce_rows(operator.add, whole=False)
        self.peaks = peaks
        self.peak_exponents = tuple([px.fma(peaks[i], *lines[i]) for i in (0, 1)])
        self.totals = tuple([self.totals[i] * factors[i] + sums[i] for i in (0, 1)])
        return weights, factors

    def normalized(self, sums: Any) -> Any:
        """A row whose scores are all -inf gives zeros; one whose shift overflowed gives NaN."""
        totals = [tile.across_row(x, operator.add) for x in self.totals]
        factors = [
            px.f32(0) if total == 0 and exponent > -math.inf else cuda.approx_reciprocal(total)
            for total, exponent in zip(totals, self.peak_exponents, strict=True)
        ]
        return sums.map_rows(operator.mul, factors)


def masked(scores: Any, top: int, left: int, length: int, offset: Any) -> Any:
    """Hide the keys from `length` on; with an `offset`, also those that far past the query."""
    column = scores.positions[0][1]
    ends = [
        length if offset is None else min(length, top + row + offset + 1) for row in scores.rows
    ]
    limits = [px.i32(max(end - left - column, 0)) for end in ends]
    values = [
        x if i // 4 * 8 + i % 2 < limits[i // 2 % 2] else px.f32(-math.inf)
        for i, x in enumerate(scores.values)
    ]
    return scores.like(values)
