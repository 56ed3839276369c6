"""A softmax that is computed a tile of keys at a time (Milakov and Gimelshein, 2018)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import pyptx as px
from pyptx import tile
from pyptx.nn.support import Tile

LOG2_E = math.log2(math.e)


def exponentials(scores: Tile, scale: float | None, less: Tile) -> Tile:
    """Of `scores * scale - less`. With a scale, that is one instruction before the power of two.

    Scores that have none came from a user's function, and may be too large to be multiplied.
    """
    if scale is None:
        exponents = (scores - less) * LOG2_E
    else:
        exponents = px.fma(scores, px.f32(scale * LOG2_E), -less * LOG2_E)
    powers: Tile = np.exp2(exponents)
    return powers


@dataclass
class RunningSoftmax:
    """For each row: the highest score so far, the sum of weights, and the weighted values."""

    peak: Tile
    total: Tile
    sums: Tile

    @staticmethod
    def start(rows: int, width: int) -> RunningSoftmax:
        peak, total = tile.full((rows, 1), -math.inf), tile.full((rows, 1), 0.0)
        return RunningSoftmax(peak, total, tile.full((rows, width), 0.0))

    def weigh(self, scores: Tile, scale: float | None) -> Tile:
        """The weights of more scores. All earlier ones shrink to match."""
        highest = scores.max(1, keepdims=True)
        peak = np.maximum(self.peak, highest if scale is None else highest * scale)
        finite = np.where(peak == -math.inf, 0, peak)  # or it would be taken from itself
        weights, shrinking = exponentials(scores, scale, finite), np.exp(self.peak - finite)
        self.peak, self.total = peak, self.total * shrinking + weights.sum(1, keepdims=True)
        self.sums = self.sums * shrinking
        return weights

    def result(self) -> tuple[Tile, Tile]:
        """The mean of the values, and `log(sum(exp(scores)))`. Without keys: zeros, and -inf."""
        share = np.where(self.total == 0, 0, 1 / self.total)
        return self.sums * share, (self.peak + np.log(self.total))[:, 0]
