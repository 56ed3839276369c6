"""The softmax of attention, computed a block of keys at a time (Milakov and Gimelshein, 2018)."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

import pyptx as px
from pyptx import cuda, tile

Scales: TypeAlias = tuple[float, float, float]  # see `scales_for`
ForRows: TypeAlias = Sequence[px.f32]  # one for each of a thread's rows

_ROWS = (0, 1)  # a thread has part of two rows of the scores
_HUGE = 2.0**27  # a product below this is rounded by at most 4, and f16 can hold 2**4
_SMALLEST_F32 = 2.0**-149
_LARGEST_F32 = float(np.finfo(np.float32).max)


@lru_cache(64)
def scales_for(scale: float) -> Scales:
    """On the host: what `OnlineSoftmax.start` needs to multiply the scores by `scale`."""
    scale = max(scale * math.log2(math.e), _SMALLEST_F32)  # 0 times a hidden score would be NaN
    exact_scale = 2.0 ** math.floor(math.log2(scale))
    lowest = -_LARGEST_F32 / max(exact_scale, 1)  # not -inf, or a row of -inf would make inf - inf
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
    peaks: ForRows
    peak_exponents: ForRows
    totals: ForRows

    @staticmethod
    def start(scales: Scales) -> OnlineSoftmax:
        scale, exact_scale, lowest = map(px.f32, scales)
        zeros = px.f32(0), px.f32(0)
        return OnlineSoftmax(scale, exact_scale, (lowest, lowest), zeros, zeros)

    def take(self, scores: tile.Accumulator) -> tuple[tile.Accumulator, ForRows]:
        """The weights of more scores, and the factors by which all earlier weights shrink."""
        peaks = tuple(map(np.fmax, self.peaks, scores.reduce_rows(np.fmax)))
        scales = [self.scale if abs(x * self.scale) < _HUGE else self.exact_scale for x in peaks]
        # For each row, the scale and the shift that turn a score into an exponent.
        lines = [(scales[i], -peaks[i] * scales[i]) for i in _ROWS]
        factors = [
            cuda.approx_exp2(px.fma(self.peaks[i], *lines[i]) - self.peak_exponents[i])
            for i in _ROWS
        ]
        weights = scores.map_rows(lambda score, line: cuda.approx_exp2(px.fma(score, *line)), lines)
        sums = weights.reduce_rows(operator.add, whole=False)
        self.peaks = peaks
        self.peak_exponents = tuple([px.fma(peaks[i], *lines[i]) for i in _ROWS])
        self.totals = tuple([self.totals[i] * factors[i] + sums[i] for i in _ROWS])
        return weights, factors

    def store_logs(self, lse: px.Array, rows: Sequence[int]) -> None:
        """Of each row's sum of `exp(score * scale)`."""
        for i in px.unroll(_ROWS):
            rest = np.log2(tile.across_row(self.totals[i], operator.add)) - self.peak_exponents[i]
            if px.lane_id() % 4 == 0 and rows[i] < len(lse):
                lse[rows[i]] = px.fma(self.peaks[i], self.scale, rest) * math.log(2)

    def normalized(self, sums: tile.Accumulator) -> tile.Accumulator:
        """A row whose scores are all -inf gives zeros; one whose shift overflowed gives NaN."""
        totals = [tile.across_row(share, operator.add) for share in self.totals]
        factors = [
            px.f32(0) if total == 0 and exponent > -math.inf else cuda.approx_reciprocal(total)
            for total, exponent in zip(totals, self.peak_exponents, strict=True)
        ]
        return sums.map_rows(operator.mul, factors)
