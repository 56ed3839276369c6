"""In every `min` and `max` across threads, a NaN loses to a number wherever it sits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support import costly

import pyptx as px
from pyptx import tile


def rows_with_nans(threads):
    """A NaN in each place in turn; then many, all but one, and all."""
    rng = np.random.default_rng(threads)
    rows = np.array([rng.permutation(threads) - 9.0 for _ in range(threads + 3)])
    np.fill_diagonal(rows[:threads], np.nan)
    rows[-3, rng.random(threads) < 0.6] = rows[-2, :-1] = rows[-1] = np.nan
    return rows


@px.kernel
def extremes(group: px.Const, rows, out):
    x = rows[px.block_idx.x, px.thread_idx.x]
    out[px.block_idx.x, px.thread_idx.x] = (
        group.min(x),
        group.max(x),
        group.reduce(x, max),
        group.scan(x, min),
        group.scan(x, max, exclusive=True, initial=math.nan),
    )


@pytest.mark.parametrize(
    ("group", "threads", "dtype"),
    [
        (px.warp, 32, px.f32),
        costly(px.warp, 21, px.bf16, on=["webgpu"]),
        costly(px.warp, 32, px.f8e4m3, on=["webgpu"]),
        costly(px.block, 77, px.f16, on=["webgpu"]),
        costly(px.block, 128, px.f64, on=["webgpu"]),
    ],
)
def test_numbers(device, group, threads, dtype):
    rows = rows_with_nans(threads).astype(dtype)
    extremes[len(rows), threads](group, rows, out := np.zeros((*rows.shape, 5), np.float32))
    rows = rows.astype(np.float32)
    lows, highs = np.fmin.accumulate(rows, 1), np.fmax.accumulate(rows, 1)
    before = np.pad(highs[:, :-1], [(0, 0), (1, 0)], constant_values=np.nan)
    expected = np.broadcast_arrays(lows[:, -1:], highs[:, -1:], highs[:, -1:], lows, before)
    np.testing.assert_array_equal(out, np.stack(expected, -1))


def test_masks_atomics_and_px_reduce_agree(device):
    @px.kernel
    def run(rows, by_warp, by_atomic):
        row, lane = px.block_idx.x, px.lane_id()
        mask = px.u32(0xAAAAAAAA if lane % 2 else 0x55555555)
        by_warp[row, lane] = px.warp.max(rows[row, lane], mask)
        px.atomic.max(by_atomic, (row, lane % 2), rows[row, lane])

    rows = rows_with_nans(32).astype(np.float32)
    by_warp, by_atomic = np.zeros_like(rows), np.full((len(rows), 2), np.nan, np.float32)
    run[len(rows), 32](rows, by_warp, by_atomic)
    pairs = rows.reshape(-1, 16, 2)
    expected = np.fmax.reduce(pairs, 1)
    np.testing.assert_array_equal(by_warp, np.tile(expected, 16))
    np.testing.assert_array_equal(by_atomic, expected)
    by_reduce = px.reduce(max, pairs, initial=-math.inf, axis=1).numpy()
    np.testing.assert_array_equal(by_reduce, np.fmax(expected, -np.inf))


class Pair(NamedTuple):
    first: px.f32
    second: px.f32


@dataclass(order=True)
class Ordered:
    first: px.f32
    second: px.f32

    def __getitem__(self, i):
        return (self.first, self.second)[i]


@pytest.mark.parametrize(
    "make", [lambda *parts: parts, costly(Pair, on=["webgpu"]), costly(Ordered, on=["webgpu"])]
)
def test_a_nan_loses_in_each_field(device, make):
    @px.kernel
    def run(make, pairs, out):
        mine = pairs[px.block_idx.x, px.thread_idx.x]
        value = make(mine[0], mine[1])
        low, high = px.block.min(value), px.block.max(value)
        out[px.block_idx.x, px.thread_idx.x] = low[0], low[1], high[0], high[1]

    rng = np.random.default_rng(0)
    pairs = rng.integers(0, [4, 50], (40, 45, 2)).astype(np.float32)
    pairs[rng.random(pairs.shape) < 0.4] = np.nan
    run[40, 45](make, pairs, out := np.zeros((40, 45, 4), np.float32))
    for row, found in zip(pairs, out, strict=True):
        low, high = (row[np.lexsort(keys.T[::-1])[0]] for keys in (row, -row))  # NaN sorts last
        np.testing.assert_array_equal(found, [[*low, *high]] * 45)


@dataclass
class Hit:
    lane: px.i32
    offset: px.f32

    def __lt__(self, other):
        return abs(self.offset) < abs(other.offset)


def test_a_struct_keeps_its_own_order_and_the_first_of_equals(device):
    @px.kernel
    def nearest(offsets, out):
        lane = px.lane_id()
        out[px.block_idx.x, lane] = px.warp.min(Hit(lane, offsets[px.block_idx.x, lane])).lane

    offsets = rows_with_nans(32).astype(np.float32) + 0.5
    nearest[len(offsets), 32](offsets, out := np.zeros(offsets.shape, np.int32))
    expected = np.argsort(abs(offsets), axis=1, kind="stable")[:, :1]
    np.testing.assert_array_equal(out, expected.repeat(32, 1))


def test_rows_of_an_accumulator(device):
    @px.kernel
    def run(matrix, out):
        held = tile.zeros((32, 16)).map(lambda _, row, column: matrix[row, column])
        lows = [tile.across_row(x, min) for x in held.reduce_rows(min, whole=False)]
        for row, low, high in zip(held.rows, lows, held.reduce_rows(max), strict=True):
            out[row, px.lane_id() % 4] = low, high

    matrix = np.resize(rows_with_nans(16), (32, 16)).astype(np.float32)
    run[1, 32](matrix, out := np.zeros((32, 4, 2), np.float32))
    expected = np.stack([np.fmin.reduce(matrix, 1), np.fmax.reduce(matrix, 1)], -1)
    np.testing.assert_array_equal(out, expected[:, None].repeat(4, 1))
