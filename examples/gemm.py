"""The classic matrix product: 16x16 tiles in shared memory, one element of C for each thread."""

import numpy as np

import pyptx as px

TILE = 16


@px.kernel
def gemm(a, b, c):
    a_tile, b_tile = px.shared((TILE, TILE), px.f32), px.shared((TILE, TILE), px.f32)
    y, x = px.thread_idx.y, px.thread_idx.x
    row, column = px.global_idx.y, px.global_idx.x
    (m, k), n = a.shape, b.shape[1]
    total = 0.0
    for start in range(0, k, TILE):
        a_tile[y, x] = a[row, start + x] if row < m and start + x < k else 0
        b_tile[y, x] = b[start + y, column] if start + y < k and column < n else 0
        px.sync_threads()  # the tiles are whole
        for i in range(TILE):
            total += a_tile[y, i] * b_tile[i, x]
        px.sync_threads()  # nobody still reads them
    if row < m and column < n:
        c[row, column] = total


def launch(a, b, c):
    m, n = c.shape
    gemm[(-(-n // TILE), -(-m // TILE)), (TILE, TILE)](a, b, c)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = rng.random((300, 200), np.float32), rng.random((200, 250), np.float32)
    c = px.empty((300, 250), px.f32)
    launch(px.asarray(a), px.asarray(b), c)
    np.testing.assert_allclose(c.numpy(), a @ b, rtol=1e-5)
    print(f"the product is right, on {c.device}")
