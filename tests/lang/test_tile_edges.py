"""A tile may hang over any edge of a matrix. The matrix is a view, so a stray access shows."""

import itertools

import numpy as np
import pytest
from support import costly

import pyptx as px
from pyptx import cuda, tile

MARGIN = 80


def inner(padded):
    return padded[MARGIN:-MARGIN, MARGIN:-MARGIN]


@px.kernel
def store_numbered(matrix, corner, warps: px.Const):
    numbered = tile.zeros((64, 24), warps).map(lambda x, row, column: x + 1 + 24 * row + column)
    tile.store(matrix, corner, numbered)


@pytest.mark.parametrize(
    ("warps", "shape"), [(1, (21, 13)), costly(4, (70, 40)), costly(1, (5, 0))]
)
def test_store(device, warps, shape):
    corners = list(itertools.product((-70, -9, 0, 3), (-25, -24, -23, -8, -3, -1, 0, 5, 41)))
    for top, left in [*corners, (px.u32(2), px.u32(7))]:
        padded = px.zeros(tuple(n + 2 * MARGIN for n in shape), px.f32)
        store_numbered[1, 32 * warps](inner(padded), (top, left), warps)
        uncut, expected = np.zeros(padded.shape), np.zeros(padded.shape)
        uncut[MARGIN + top :, MARGIN + left :][:64, :24] = np.arange(1, 1537).reshape(64, 24)
        inner(expected)[...] = inner(uncut)
        np.testing.assert_array_equal(padded.numpy(), expected, str((top, left)))


@pytest.mark.needs(80)
@pytest.mark.parametrize("transposed", [False, True])
def test_copy_async(device, transposed):
    @px.kernel
    def fetch(matrix, corner, out):
        target = tile.shared((16, 32), px.f32)
        if transposed:
            tile.copy_async(target.T, matrix.T, corner[::-1], 32)
        else:
            tile.copy_async(target, matrix, corner, 32)
        cuda.cp_async_commit()
        cuda.cp_async_wait()
        px.sync_warp()
        for row in range(16):
            out[row, px.lane_id()] = target[row, px.lane_id()]

    padded = np.arange(1, 1 + 172 * 180, dtype=np.float32).reshape(172, 180)
    matrix, expected = inner(px.asarray(padded))[:, :18], np.pad(inner(padded)[:, :18], MARGIN)
    corners = list(itertools.product((-16, -5, 0, 7), (-32, -8, 0, 16)))
    for top, left in [*corners, (px.u32(2), px.u32(4))]:
        fetch[1, 32](matrix, (top, left), out := np.ones((16, 32), np.float32))
        np.testing.assert_array_equal(out, expected[MARGIN + top :, MARGIN + left :][:16, :32])
