"""The softmax of attention, computed a block of keys at a time (Milakov and Gimelshein, 2018)."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

import pyptx as px
from pyptx import cuda, tile


@dataclass
class OnlineSoftmax:
    """For each of a thread's rows: the highest score so far, and its share of the weights' sum."""

    scale: px.f32  # of the scores, to powers of two
    peaks: Any
    totals: Any

    @staticmethod
    def start(scale: Any) -> OnlineSoftmax:
        lowest, zero = px.f32(-math.inf), px.f32(0)
        return OnlineSoftmax(
            px.f32(px.f32(scale) * math.log2(math.e)), (lowest, lowest), (zero, zero)
        )

    def take(self, scores: Any) -> tuple[Any, Any]:
        """The weights of more scores, and the factors by which all earlier weights shrink."""
        peaks = tuple(map(np.fmax, self.peaks, scores.reduce_rows(np.fmax)))
        scale = self.scale
        shifts = [px.f32(0) if x == -math.inf else x * -scale for x in peaks]
        factors = [cuda.approx_exp2(self.peaks[i] * scale + shifts[i]) for i in (0, 1)]
        weights = scores.map_rows(lambda x, shift: cuda.approx_exp2(x * scale + shift), shifts)
        sums = weights.reduce_rows(operator.add, whole=False)
        self.peaks, self.totals = (
            peaks,
            tuple([self.totals[i] * factors[i] + sums[i] for i in (0, 1)]),
        )
        return weights, factors

    def normalized(self, sums: Any) -> Any:
        factors = [cuda.approx_reciprocal(tile.across_row(x, operator.add)) for x in self.totals]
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
