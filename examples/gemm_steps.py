"""From the simplest matrix product to the tuned one. Each step does more sums for each load.

To keep the steps short, the middle ones need sizes that are multiples of 128.
"""

import time

import numpy as np
from gemm import launch as tiled

import pyptx as px
from pyptx import kernels


@px.kernel
def naive(a, b, c):
    """Two loads from global memory for each multiply-add."""
    row, column = px.global_idx.y, px.global_idx.x
    if row < c.shape[0] and column < c.shape[1]:
        c[row, column] = sum(a[row, k] * b[k, column] for k in range(len(b)))


@px.kernel(max_threads=256)
def register_tiles(a, b, c):
    """Each thread sums 8x8 elements, so 16 loads from shared memory feed 64 multiply-adds."""
    a_tile, b_tile = px.shared((128, 8), px.f32), px.shared((8, 128), px.f32)
    a, b = a[px.block_idx.y * 128 :], b[:, px.block_idx.x * 128 :]
    c, t = c[px.block_idx.y * 128 :, px.block_idx.x * 128 :], px.thread_idx.x
    y, x = divmod(t, 16)
    sums = [[0.0] * 8 for _ in range(8)]
    for start in range(0, len(b), 8):
        for i in px.unroll(range(0, 1024, 256)):
            a_tile[(t + i) // 8, t % 8] = a[(t + i) // 8, start + t % 8]
            b_tile[(t + i) // 128, t % 128] = b[start + (t + i) // 128, t % 128]
        px.sync_threads()
        for k in px.unroll(range(8)):
            xs, ys = (
                [a_tile[y + 16 * i, k] for i in range(8)],
                [b_tile[k, x + 16 * j] for j in range(8)],
            )
            sums = [[sums[i][j] + xs[i] * ys[j] for j in range(8)] for i in range(8)]
        px.sync_threads()
    for i in px.unroll(range(8)):
        for j in px.unroll(range(8)):
            c[y + 16 * i, x + 16 * j] = sums[i][j]


@px.kernel(max_threads=256, min_blocks=2)
def vector_loads(a, b, c):
    """Every load moves 16 bytes. For that, A's tile is transposed, and threads own 4x4 patches."""
    a_tile, b_tile = px.shared((8, 132), px.f32), px.shared((8, 128), px.f32)
    top, left, t = px.block_idx.y * 128, px.block_idx.x * 128, px.thread_idx.x
    y, x = t // 16 * 4, t % 16 * 4
    sums = [[0.0] * 8 for _ in range(8)]
    for start in range(0, len(b), 8):
        for i, value in enumerate(px.load(a, (top + t // 2, start + t % 2 * 4))):
            a_tile[t % 2 * 4 + i, t // 2] = value
        px.store(b_tile, (t // 32, t % 32 * 4), px.load(b, (start + t // 32, left + t % 32 * 4)))
        px.sync_threads()
        for k in px.unroll(range(8)):
            xs = px.load(a_tile, (k, y)) + px.load(a_tile, (k, y + 64))
            ys = px.load(b_tile, (k, x)) + px.load(b_tile, (k, x + 64))
            sums = [[sums[i][j] + xs[i] * ys[j] for j in range(8)] for i in range(8)]
        px.sync_threads()
    for i, row in enumerate(sums):
        px.store(c, (top + y + i // 4 * 64 + i % 4, left + x), row[:4])
        px.store(c, (top + y + i // 4 * 64 + i % 4, left + x + 64), row[4:])


n = 4096 if px.Device().kind == "cuda" else 256
steps = {
    "naive": naive.over((n, n)),
    "16x16 tiles": tiled,
    "register tiles": register_tiles[(n // 128, n // 128), 256],
    "vector loads": vector_loads[(n // 128, n // 128), 256],
    "double buffering": kernels.sgemm,  # loads the next tiles while it multiplies these
}
host_a, host_b = np.random.default_rng(0).random((2, n, n), np.float32)
a, b, expected = px.asarray(host_a), px.asarray(host_b), host_a @ host_b
for name, step in steps.items():
    step(a, b, c := px.zeros((n, n), px.f32))
    np.testing.assert_allclose(c.numpy(), expected, rtol=1e-4)
    start = time.perf_counter()
    for _ in range(10):
        step(a, b, c)
    px.synchronize()
    print(f"{name:17} {10 * 2 * n**3 / (time.perf_counter() - start) / 1e9:9.1f} GFLOP/s")
