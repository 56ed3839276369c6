"""Kernels on tiles that memory limits: a sum, a softmax, a layer norm, cross-entropy and RoPE.

A block takes a tile or a row. The compiler shares its elements among the block's threads.
"""

import math

import numpy as np

import pyptx as px
from pyptx import tile


@px.kernel
def add(x, y, out, width: px.Const[int]):
    start = px.block_idx.x * width
    tile.store(out, start, tile.load(x, start, width) + tile.load(y, start, width))


@px.kernel(fastmath=True)
def softmax(x, out, width: px.Const[int]):
    row = tile.load(x[px.block_idx.x], 0, width, fill=-math.inf).astype(px.f32)
    weights = np.exp(row - row.max())
    tile.store(out[px.block_idx.x], 0, weights / weights.sum())


@px.kernel(fastmath=True)
def layer_norm(x, weight, bias, out, means, scales, width: px.Const[int]):
    i, n = px.block_idx.x, x.shape[1]
    row = tile.load(x[i], 0, width).astype(px.f32)
    mean = row.sum() / n
    centred = np.where(tile.arange(width) < n, row - mean, 0)
    scale = px.rsqrt((centred * centred).sum() / n + 1e-5)
    tile.store(out[i], 0, centred * scale * tile.load(weight, 0, width) + tile.load(bias, 0, width))
    if px.thread_idx.x == 0:
        means[i], scales[i] = mean, scale


@px.kernel(fastmath=True)
def layer_norm_backward(dy, x, weight, means, scales, dx, dweight, dbias, width: px.Const[int]):
    n, weights = x.shape[1], tile.load(weight, 0, width)
    weight_sums, bias_sums = tile.full(width, 0.0), tile.full(width, 0.0)
    for i in range(px.block_idx.x, len(x), px.grid_dim.x):
        slopes = tile.load(dy[i], 0, width).astype(px.f32)
        units = (tile.load(x[i], 0, width) - means[i]) * scales[i]
        inner = slopes * weights
        tile.store(
            dx[i], 0, (inner - (units * (units * inner).sum() + inner.sum()) / n) * scales[i]
        )
        weight_sums += slopes * units
        bias_sums += slopes
    tile.atomic_add(dweight, 0, weight_sums)
    tile.atomic_add(dbias, 0, bias_sums)


@px.kernel(fastmath=True)
def cross_entropy(logits, labels, losses, gradient, width: px.Const[int]):
    i, peak, total = px.block_idx.x, -math.inf, 0.0
    for j in range(0, logits.shape[1], width):
        part = tile.load(logits[i], j, width, fill=-math.inf).astype(px.f32)
        higher = max(peak, part.max())
        peak, total = higher, total * math.exp(peak - higher) + np.exp(part - higher).sum()
    if px.thread_idx.x == 0:
        losses[i] = peak + math.log(total) - logits[i, labels[i]]
    for j in range(0, logits.shape[1], width):
        shares = np.exp(tile.load(logits[i], j, width) - peak) / total
        tile.store(gradient[i], j, shares - (tile.arange(width) + j == labels[i]))


@px.kernel
def rope(x, cos, sin, out, heads: px.Const[int], half: px.Const[int]):
    i, h = px.block_idx.x, px.block_idx.y * heads
    c, s = tile.load(cos[i], 0, half), tile.load(sin[i], 0, half)
    a, b = tile.load(x[i], (h, 0), (heads, half)), tile.load(x[i], (h, half), (heads, half))
    tile.store(out[i], (h, 0), a * c - b * s)
    tile.store(out[i], (h, half), b * c + a * s)


def main():
    def run(kernel, grid, inputs, shapes, *settings):
        outs = [px.zeros(shape, px.f32) for shape in shapes]
        kernel[grid, 128](*map(px.asarray, inputs), *outs, *settings)
        return [out.numpy() for out in outs]

    def check(found, *expected):
        for pair in zip(found, expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-4)

    x, dy = np.random.default_rng(0).standard_normal((2, 8, 300), np.float32)
    check(run(add, 5, [x.ravel(), dy.ravel()], [x.size], 512), (x + dy).ravel())

    shares = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    check(run(softmax, 8, [x], [x.shape], 512), shares)

    labels = np.arange(8, dtype=np.int32) * 40
    found = run(cross_entropy, 8, [x, labels], [8, x.shape], 128)
    check(found, -np.log(shares[range(8), labels]), shares - np.eye(300)[labels])

    weight, bias, scale = dy[0], dy[1], 1 / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    units, inner = (x - x.mean(1, keepdims=True)) * scale, dy * weight
    out, *saved = run(layer_norm, 8, [x, weight, bias], [x.shape, 8, 8], 512)
    found = run(layer_norm_backward, 3, [dy, x, weight, *saved], [x.shape, 300, 300], 512)
    dx = inner - units * (units * inner).mean(1, keepdims=True) - inner.mean(1, keepdims=True)
    check([out, *found], units * weight + bias, dx * scale, (dy * units).sum(0), dy.sum(0))

    heads, angles = x[:, :256].reshape(8, 4, 64), dy[:, :32]
    turned = (heads[..., :32] + 1j * heads[..., 32:]) * np.exp(1j * angles[:, None])
    found = run(rope, (8, 1), [heads, np.cos(angles), np.sin(angles)], [heads.shape], 4, 32)
    check(found, np.concatenate([turned.real, turned.imag], -1))
    print("all five agree with NumPy")


if __name__ == "__main__":
    main()
