"""Where many threads would add to one place, a gradient makes fewer additions, to the same sums."""

import re

import numpy as np
import pytest
from support import model_a_gpu

import pyptx as px

VECTOR = px.Array[px.f32, 1]


def gradients(kernel, grid, block, *inputs):
    """By each input, of the first one's twin, weighted by 1, 2, 3..."""

    def function(*arrays):
        kernel[grid, block](*arrays, out := px.zeros_like(arrays[0]))
        return out

    weights = np.arange(1, inputs[0].size + 1, dtype=np.float32).reshape(inputs[0].shape)
    return weights, px.vjp(function, *inputs)[1](weights)


def small_integers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def derived_ptx(kernel, *types):
    return kernel.compile(*types, arch="sm_90", gradient=True).ptx


@pytest.fixture
def warps(device, monkeypatch):
    if device.kind == "cpu":
        model_a_gpu(device, monkeypatch, 70)


@px.kernel
def ragged(x, w, out):
    i, total = px.global_idx.x, px.f32(0)
    for j in range(i % 5):
        if x[i] > 0:
            total += x[i] * w[j] + w[j + 5] * w[10]
    out[i] = total


@pytest.mark.thorough("webgpu")
def test_a_warp_sums_before_it_adds(warps):
    x, w = small_integers(80), small_integers(11)
    weights, (_, found) = gradients(ragged, 2, 40, x, w)  # whole warps, and parts of one
    taken = (np.arange(5)[:, None] < np.arange(80) % 5) * (x > 0) * weights
    assert found.tolist() == [*taken @ x, *taken.sum(1) * w[10], taken.sum(1) @ w[5:10]]
    assert derived_ptx(ragged, *[VECTOR] * 3).count("shfl.sync.bfly") >= 5


@px.kernel
def distances(x, w, out):
    i = px.global_idx.x
    out[i] = sum((x[i] - w[j]) ** 2 for j in range(len(w)))


@pytest.mark.thorough("webgpu")
def test_lanes_rotate_through_the_turns_of_a_sum(warps):
    for length in (5, 64, 70):
        x, w = small_integers(80), small_integers(length)
        weights, found = gradients(distances, 2, 40, x, w)
        slopes = 2 * (x[:, None] - w) * weights[:, None]
        assert [x.tolist() for x in found] == [slopes.sum(1).tolist(), (-slopes.sum(0)).tolist()]
    assert "shfl.sync.idx" in derived_ptx(distances, *[VECTOR] * 3)


@px.kernel
def around(u, out):
    i, j = px.global_idx.y, px.global_idx.x
    if i < 6 and j < 9:
        px.atomic.add(out, (i, j), u[i - 1, j] * u[i, j + 2] + 3 * u[i + 1, j - 1])


@pytest.mark.thorough("webgpu")
def test_a_stencil_gathers(device):
    u = small_integers(7, 11)
    for grid in ((3, 2), (4, 3)):  # in the first, some places that are read have no thread
        weights, (found,) = gradients(around, grid, (3, 3), u)
        expected = np.zeros_like(u)
        for i, j in np.ndindex(6, 9):
            expected[i - 1, j] += weights[i, j] * u[i, j + 2]
            expected[i, j + 2] += weights[i, j] * u[i - 1, j]
            expected[i + 1, j - 1] += weights[i, j] * 3
        assert found.tolist() == expected.tolist()
    # Each of the three is left for the edges of the grid, and one more adds the total.
    ptx = derived_ptx(around, *[px.Array[px.f32, 2]] * 2)
    assert len(re.findall(r"\b(?:atom|red)\.", ptx)) == 4


@px.kernel
def scale_rows(x, w, out):
    row, j = px.block_idx.x, px.thread_idx.x
    out[row, j] = x[row, j] * w[j] + x[row, j]


@pytest.mark.thorough("webgpu")
def test_many_blocks_add_to_copies_of_a_small_gradient(device):
    x, w = small_integers(4100, 3), small_integers(3)
    weights, (by_x, by_w) = gradients(scale_rows, len(x), 3, x, w)
    assert (by_x == weights * (w + 1)).all()
    assert by_w.tolist() == (weights * x).sum(0).tolist()
