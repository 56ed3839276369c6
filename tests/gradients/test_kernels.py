"""Derived gradients of whole kernels, against PyTorch's of the same mathematics."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from support import costly

import pyptx as px
from pyptx import kernels, tile

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def check(function, reference, *shapes, dtype=px.f32, tolerance=2e-5):
    """Both modes. On the CPU, the kernels and their derivatives run under the race checker too."""
    rng = np.random.default_rng(0)

    def normal(shape):
        return rng.standard_normal(shape).astype(dtype)

    def assert_close(found, expected):
        expected = expected.detach().numpy()
        assert found.dtype == dtype
        size = abs(expected).max()
        np.testing.assert_allclose(found.numpy().astype(float), expected, 0, tolerance * size)

    def exact(arrays):
        return tuple(torch.tensor(x.astype(float)) for x in arrays)

    primals, tangents = ([normal(x) for x in shapes] for _ in range(2))
    result, pull_back = px.vjp(function, *map(px.asarray, primals))
    expected, their_pull_back = torch.func.vjp(reference, *exact(primals))
    assert_close(result, expected)
    weights = normal(result.shape)
    gradients = pull_back(px.asarray(weights)), their_pull_back(*exact([weights]))
    for pair in zip(*gradients, strict=True):
        assert_close(*pair)
    pushed = px.jvp(function, *([*map(px.asarray, x)] for x in (primals, tangents)))[1]
    assert_close(pushed, torch.func.jvp(reference, exact(primals), exact(tangents))[1])


def launching(kernel, grid, block, shape, *settings, **options):
    def function(*inputs):
        out = px.zeros(shape, inputs[0].dtype)
        checked.launch(*inputs, out, *settings, grid=grid, block=block, **options)
        return out

    checked = px.kernel(kernel, check=px.Device().kind == "cpu")
    return function


def stencil(u, out):
    i, j = px.global_idx.y, px.global_idx.x
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = u[i - 1, j] * u[i + 1, j] + u[i, j - 1] - u[i, j + 1] ** 2


def test_a_stencil(device):
    def reference(u):
        inner = u[:-2, 1:-1] * u[2:, 1:-1] + u[1:-1, :-2] - u[1:-1, 2:] ** 2
        return functional.pad(inner, (1, 1, 1, 1))

    check(launching(stencil, (3, 3), (8, 4), (11, 19)), reference, (11, 19))


def gravity(places, masses, out):
    i, t, n = px.global_idx.x, px.thread_idx.x, len(places)
    near, weights = px.shared((32, 3), places.dtype), px.shared(32, places.dtype)
    own, total = places[min(i, n - 1)].copy(), np.zeros(3, places.dtype)
    for start in range(0, n, 32):
        if start + t < n:
            near[t], weights[t] = places[start + t], masses[start + t]
        px.sync_threads()
        for j in range(min(32, n - start)):
            gap = near[j] - own
            total += np.where(start + j == i, 0, weights[j] * gap / np.linalg.norm(gap) ** 3)
        px.sync_threads()
    if i < n:
        out[i] = total


def test_tiles_in_shared_memory(device):
    def reference(places, masses):
        gaps = places - places[:, None]
        lengths = (gaps.square().sum(-1, keepdim=True) + torch.eye(70)[..., None]).sqrt()
        return (masses[:, None] * gaps / lengths**3).sum(1)

    check(launching(gravity, 3, 32, (70, 3)), reference, (70, 3), 70, tolerance=1e-4)


def layer_norm(x, weight, out):
    row, t, n = x[px.block_idx.x], px.thread_idx.x, x.shape[1]
    own = range(t, n, px.block_dim.x)
    mean = px.block.sum(sum(px.f32(row[j]) for j in own) + px.f32(0)) / n
    scale = px.rsqrt(px.block.sum(sum((row[j] - mean) ** 2 for j in own) + px.f32(0)) / n + 1e-5)
    for j in own:
        out[px.block_idx.x, j] = (row[j] - mean) * scale * weight[j]


def layer_norm_on_tiles(x, weight, out):
    row = tile.load(x[px.block_idx.x], 0, 100).astype(px.f32)
    row -= row.mean()
    tile.store(out[px.block_idx.x], 0, row / np.sqrt(row.var() + 1e-5) * tile.load(weight, 0, 100))


@pytest.mark.parametrize("kernel", [costly(layer_norm, on=["webgpu"]), layer_norm_on_tiles])
@pytest.mark.parametrize(("dtype", "tolerance"), [(px.f32, 2e-5), (px.bf16, 1e-2)])
def test_block_reductions(device, kernel, dtype, tolerance):
    """The weight's gradient is a long sum, which bf16 could not hold."""
    function = launching(kernel, 300, 64, (300, 100))

    def reference(x, weight):
        return functional.layer_norm(x, (100,), weight)

    check(function, reference, (300, 100), 100, dtype=dtype, tolerance=tolerance)


def tree_sum(x, out):
    parts, t = px.dynamic_shared(x.dtype), px.thread_idx.x
    parts[t] = math.sin(x[px.global_idx.x])
    half = len(parts)
    while half := half // 2:
        px.sync_threads()
        if t < half:
            parts[t] *= 1 + parts[t + half] / 4
    px.sync_threads()
    out[px.block_idx.x] = parts[0]  # which every thread writes


def test_dynamic_shared_memory_and_one_value_from_many_threads(device):
    def reference(x):
        parts = x.sin().view(3, 16)
        while half := parts.shape[1] // 2:
            parts = parts[:, :half] * (1 + parts[:, half:] / 4)
        return parts[:, 0]

    function = launching(tree_sum, 3, 16, 3, shared=64)
    check(function, reference, 48)


def scatter(values, out, places):
    for i in px.grid_range(len(values)):
        px.atomic.add(out, places[i], values[i] * values[places[i]])


def test_gathers_and_scatters(device):
    places = np.random.default_rng(1).integers(0, 7, 200).astype(np.int32)

    def reference(values):
        return (
            torch.zeros(7, 2).double().index_add(0, torch.tensor(places), values * values[places])
        )

    check(launching(scatter, 2, 32, (7, 2), px.asarray(places)), reference, (200, 2))


def windows(x, out):
    if (i := px.global_idx.x) < len(out):
        out[i] = math.prod(px.load(x, i, 4))


def test_wide_loads_that_overlap(device):
    check(launching(windows, 2, 32, 60), lambda x: x.unfold(0, 4, 1).prod(1), 63)


def dropout(x, out):
    if (i := px.global_idx.x) < len(x):
        out[i] = (
            x[i] * px.random.Philox(7, i).normal() if px.random.Philox(8, i).uniform() < 0.5 else 0
        )


def test_random_numbers_are_replayed(device):
    function = launching(dropout, 2, 64, 100)
    factors = torch.tensor(function(px.full(100, 1, px.f32)).numpy())
    assert 30 < (factors == 0).sum() < 70
    check(function, lambda x: x * factors, 100)


def matmul(a, b, out):
    i, total = px.block_idx.x * 32, tile.full((32, 32), 0.0)
    for k in range(0, a.shape[1], 16):
        total += tile.load(a, (i, k), (32, 16)) @ tile.load(b, (k, 0), (16, 32))
    tile.store(out, (i, 0), np.tanh(total / 8))


def attention(q, k, out):
    i = px.block_idx.x * 16
    queries, peak = tile.load(q, (i, 0), (16, 8)), tile.full((16, 1), -math.inf)
    total, sums = tile.full((16, 1), 0.0), tile.full((16, 8), 0.0)
    for j in range(0, i + 16, 16):
        keys = tile.load(k, (j, 0), (16, 8))
        is_seen = tile.arange(16) + j <= tile.arange(16)[:, None] + i
        scores = np.where(is_seen, queries @ keys.T, -math.inf)
        higher = np.maximum(peak, scores.max(1, keepdims=True))
        weights, shrink, peak = np.exp(scores - higher), np.exp(peak - higher), higher
        total, sums = total * shrink + weights.sum(1, keepdims=True), sums * shrink + weights @ keys
    tile.store(out, (i, 0), sums / total)


@pytest.mark.parametrize(("dtype", "tolerance"), [costly(px.f32, 2e-5), (px.f16, 2e-3)])
@pytest.mark.thorough("webgpu")
def test_products_of_tiles(device, dtype, tolerance):
    function = launching(matmul, 2, 64, (50, 20))
    shapes = (50, 40), (40, 20)
    check(function, lambda a, b: (a @ b / 8).tanh(), *shapes, dtype=dtype, tolerance=tolerance)


@pytest.mark.thorough
def test_attention_on_tiles(device):
    def reference(q, k):
        return (q @ k.T + torch.full((40, 40), -math.inf).triu(1)).softmax(1) @ k

    check(launching(attention, 3, 32, (40, 8)), reference, (40, 8), (40, 8))


@pytest.mark.thorough("webgpu")
def test_the_library_and_views(device):
    scaled = px.elementwise(lambda a, b: a * math.exp(b))

    def function(x, y):
        out = px.zeros((5, 6), px.f32)
        out[1:, ::2] = scaled(x.T[::-1], y[0])
        out[0] = kernels.softmax(y.reshape(6))
        return out

    def reference(x, y):
        out = torch.zeros(5, 6).double()
        out[1:, ::2] = x.T.flip(0) * y[0].exp()
        out[0] = y.reshape(6).softmax(0)
        return out

    check(function, reference, (3, 4), (2, 3))


class Particle(NamedTuple):
    place: px.f32
    kind: px.i32


def test_arrays_of_structs_pass_gradients_on(device):
    @px.kernel
    def pack(x, particles):
        particles[px.thread_idx.x] = Particle(x[px.thread_idx.x] ** 2, px.thread_idx.x)

    @px.kernel
    def unpack(particles, out):
        particle = particles[px.thread_idx.x]
        out[px.thread_idx.x] = particle.place * particle.kind

    def function(x):
        pack[1, 5](x, particles := px.empty(5, Particle))
        unpack[1, 5](particles, out := px.empty_like(x))
        return out

    check(function, lambda x: x * x * torch.arange(5), 5)


def test_threads_may_return_before_any_barrier(device):
    def kernel(x, out):
        if (i := px.global_idx.x) >= len(x):
            return
        out[i] = x[i] * px.block.sum(x[i])

    def reference(x):
        return torch.cat([part * part.sum() for part in x.split(64)])

    check(launching(kernel, 2, 64, 100), reference, 100)


def test_threads_that_return_between_barriers_are_an_error(device):
    def kernel(x, out):
        total = px.block.sum(x[px.thread_idx.x])
        if px.thread_idx.x >= 32:
            return
        out[0] = px.block.sum(total * x[px.thread_idx.x])

    with pytest.raises(px.KernelError, match="some threads of a block skip this") as caught:
        px.grad(launching(kernel, 1, 64, 1))(px.zeros(64, px.f32)).numpy()
    assert "px.thread_idx.x >= 32" in str(caught.value)


def append(x, out, count):
    out[px.atomic.add(count, 0, 1)] = x[0]


def largest(x, out, count):
    px.atomic.max(out, 0, x[px.thread_idx.x])


def running(x, out, count):
    out[1] = px.atomic.add(out, 0, x[0])


def punned(x, out, count):
    out[0] = x.view(px.f16)[1]


def addressed(x, out, count):
    out[0] = x[0] * (px.address(out) % 3)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (append, "depends on the result of an atomic"),
        (largest, "through an atomic max"),
        (running, "the value that an atomic add returns"),
        (punned, "viewed as another type"),
        (addressed, "uses an array's address"),
    ],
)
def test_what_has_no_gradient_is_refused_at_its_line(kernel, message):
    def function(x):
        return launching(kernel, 1, 1, 2, px.zeros(1, px.i32))(x)

    with px.Device("cpu"), pytest.raises(px.CompileError, match=message) as caught:
        px.vjp(function, x := px.zeros(2, px.f32))[1](x)
    assert (caught.value.file, caught.value.line) == (__file__, kernel.__code__.co_firstlineno + 1)


@px.kernel
def softmax_by_tiles(x, out):
    weights = np.exp((row := tile.load(x, 0, 32)) - row.max())
    tile.store(out, 0, weights / weights.sum())


@px.kernel
def softmax_by_shuffles(x, out):
    peak = own = x[px.thread_idx.x]
    for distance in px.unroll((1, 2, 4, 8, 16)):
        peak = max(peak, px.warp.shuffle_xor(peak, distance))
    out[px.thread_idx.x] = math.exp(own - peak) / px.warp.sum(math.exp(own - peak))


@pytest.mark.thorough("webgpu")
@pytest.mark.parametrize("kernel", [softmax_by_tiles, costly(softmax_by_shuffles), costly(None)])
def test_a_softmax_with_equal_peaks(device, kernel):
    def softmax(x):
        if kernel is None:
            return kernels.softmax(x)
        kernel[1, 32](x, out := px.empty_like(x))
        return out

    x, slopes = np.float32(np.arange(32) % 3 == 0), np.cos(np.arange(32, dtype=np.float32))
    y = np.exp(x) / np.exp(x).sum()
    (found,) = px.vjp(softmax, x)[1](slopes)
    np.testing.assert_allclose(np.asarray(found), y * (slopes - y @ slopes), atol=1e-6)
