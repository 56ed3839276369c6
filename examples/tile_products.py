"""Kernels on tiles that multiply matrices: three kinds of GEMM, and two of attention.

On a GPU they use tensor cores, and each loop's loads run some turns ahead of its arithmetic.
`sides` has a tile's rows, columns and depth.
"""

import math

import numpy as np

import pyptx as px
from pyptx import tile


@px.kernel
def gemm(a, b, c, sides: px.Const):
    m, n, depth = sides
    i, j = px.block_idx.x * m, px.block_idx.y * n
    total = tile.full((m, n), 0, px.f32)
    for k in range(0, a.shape[1], depth):
        total += tile.load(a, (i, k), (m, depth)) @ tile.load(b, (k, j), (depth, n))
    tile.store(c, (i, j), np.maximum(total, 0))


@px.kernel
def grouped_gemm(a, weights, starts, c, sides: px.Const):
    m, n, depth = sides
    group, j = px.block_idx.z, px.block_idx.y * n
    i, end = starts[group] + px.block_idx.x * m, starts[group + 1]
    if i < end:
        total = tile.full((m, n), 0, px.f32)
        for k in range(0, a.shape[1], depth):
            total += tile.load(a, (i, k), (m, depth)) @ tile.load(
                weights[group], (k, j), (depth, n)
            )
        tile.store(c[:end], (i, j), total)


@px.kernel
def int4_gemm(a, packed, scales, c, sides: px.Const):
    m, n, depth = sides  # of each 2 * depth rows, the first half is in a byte's low bits
    i, j = px.block_idx.x * m, px.block_idx.y * n
    total = tile.full((m, n), 0, px.f32)
    for k in range(0, len(packed), depth):
        pairs, scale = tile.load(packed, (k, j), (depth, n)), tile.load(scales[k // 64], j, n)
        low, high = ((x.astype(a.dtype) - 8) * scale for x in (pairs & 15, pairs >> 4))
        total += tile.load(a, (i, 2 * k), (m, depth)) @ low
        total += tile.load(a, (i, 2 * k + depth), (m, depth)) @ high
    tile.store(c, (i, j), total)


@px.kernel(fastmath=True)
def attention(q, k, v, bias, out, window, sides: px.Const):
    m, n, head = sides
    i, b, h = px.block_idx.x * m, px.block_idx.y, px.block_idx.z
    queries, rows = tile.load(q[b, h], (i, 0), (m, head)), tile.arange(m)[:, None] + i
    peak, total, sums = tile.full((m, 1), -1e30), tile.full((m, 1), 0.0), tile.full((m, head), 0.0)
    for j in range(max(i - window + 1, 0) // n * n, i + m, n):
        scores = queries @ tile.load(k[b, h], (j, 0), (n, head)).T * head**-0.5
        scores += tile.load(bias[h], (i, j), (m, n))
        age = rows - (tile.arange(n) + j)
        scores = np.where((age >= 0) & (age < window), scores, -math.inf)
        higher = np.maximum(peak, scores.max(1, keepdims=True))
        weights, shrink, peak = np.exp(scores - higher), np.exp(peak - higher), higher
        total = total * shrink + weights.sum(1, keepdims=True)
        sums = sums * shrink + weights.astype(v.dtype) @ tile.load(v[b, h], (j, 0), (n, head))
    tile.store(out[b, h], (i, 0), sums / total)


@px.kernel(fastmath=True)
def paged_decode(q, keys, values, pages, lengths, out, sides: px.Const):
    m, n, head = sides  # m queries share each head of keys, and a page has n of those
    b, h = px.block_idx.x, px.block_idx.y
    queries = tile.load(q[b, h], (0, 0), (m, head))
    peak, total, sums = tile.full((m, 1), -1e30), tile.full((m, 1), 0.0), tile.full((m, head), 0.0)
    for j in range(0, lengths[b], n):
        page = pages[b, j // n]
        scores = queries @ tile.load(keys[page, h], (0, 0), (n, head)).T * head**-0.5
        scores = np.where(tile.arange(n) + j < lengths[b], scores, -math.inf)
        higher = np.maximum(peak, scores.max(1, keepdims=True))
        weights, shrink, peak = np.exp(scores - higher), np.exp(peak - higher), higher
        total = total * shrink + weights.sum(1, keepdims=True)
        sums = sums * shrink + weights.astype(q.dtype) @ tile.load(
            values[page, h], (0, 0), (n, head)
        )
    tile.store(out[b, h], (0, 0), sums / total)


def main():
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape).astype(np.float16)

    def check(kernel, grid, inputs, expected, *settings):
        out = px.zeros(expected.shape, px.f32)
        kernel[grid, 128](*map(px.asarray, inputs), out, *settings)
        np.testing.assert_allclose(out.numpy(), expected, atol=2e-3 * abs(expected).max())

    def attended(scores, values, is_seen):
        weights = np.where(is_seen, np.exp(scores), 0)
        return weights / weights.sum(-1, keepdims=True) @ values

    a, b, sides = normal(100, 128), normal(2, 128, 48), (64, 32, 32)
    exact = a.astype(float) @ b
    check(gemm, (2, 2), [a, b[0]], np.maximum(exact[0], 0), sides)

    starts = np.array([0, 70, 100], np.int32)
    check(grouped_gemm, (2, 2, 2), [a, b, starts], np.vstack([exact[0, :70], exact[1, 70:]]), sides)

    nibbles, scales = random.integers(0, 16, (2, 2, 32, 48), np.uint8), normal(1, 48)
    packed = (nibbles[:, 0] | nibbles[:, 1] << 4).reshape(64, 48)
    check(
        int4_gemm, (2, 2), [a, packed, scales], a @ (nibbles.reshape(128, 48) - 8.0) * scales, sides
    )

    (q, k, v), bias = normal(3, 2, 2, 128, 32), normal(2, 128, 128)
    scores, age = q.astype(float) @ k.mT / 32**0.5, np.arange(128)[:, None] - np.arange(128)
    expected = attended(scores + bias, v, (age >= 0) & (age < 50))
    check(attention, (2, 2, 2), [q, k, v, bias], expected, 50, sides)

    pages, lengths = np.arange(8, dtype=np.int32).reshape(4, 2).T, np.array([100, 33], np.int32)
    keys, values = (
        x.reshape(2, 2, 4, 32, 32).transpose(2, 0, 1, 3, 4).reshape(8, 2, 32, 32) for x in (k, v)
    )
    expected = attended(scores[:, :, :4], v, np.arange(128) < lengths[:, None, None, None])
    check(paged_decode, (2, 2), [q[:, :, :4], keys, values, pages, lengths], expected, (4, 32, 32))
    print("all five agree with NumPy")


if __name__ == "__main__":
    main()
