"""A tensor core matrix product with its own epilogue: relu(a @ b + bias), in bf16.

One thread keeps a ring of shared tiles full by TMA, while two warpgroups multiply them. It runs on
Hopper, and elsewhere on the CPU's model of it.
"""

import numpy as np

import pyptx as px
from pyptx import cuda, tile

ROWS, COLUMNS, DEPTH, STAGES = 128, 256, 64, 4


@px.kernel(max_threads=288)
def linear(a, b, bias, c):
    lefts = tile.shared((STAGES, ROWS, DEPTH), a.dtype)
    rights = tile.shared((STAGES, DEPTH, COLUMNS), b.dtype)
    pipe = tile.pipeline(STAGES, warps=8)
    top, left = px.block_idx.x * ROWS, px.block_idx.y * COLUMNS
    group, depths = cuda.warpgroup_id(), range(0, a.shape[1], DEPTH)

    if group == 2:  # the ninth warp
        if cuda.elect_one():
            for k in depths:
                stage, barrier = pipe.acquire(lefts[0].nbytes + rights[0].nbytes)
                cuda.tma_load(lefts[stage], a, (top, k), barrier)
                cuda.tma_load(rights[stage], b, (k, left), barrier)
        return

    sums = tile.zeros((64, COLUMNS), warps=4)
    for k in depths:
        stage = pipe.wait()
        cuda.wgmma(sums, lefts[stage].part((64, DEPTH), group), rights[stage])
        cuda.wgmma_wait(pending=1)  # the product before this one is done,
        if k > 0:
            pipe.release()  # so its stage is free
    cuda.wgmma_wait(sums)

    # In parts, as the sums leave no registers for all of their biases at once.
    for j in px.unroll(range(COLUMNS // 64)):

        def epilogue(value, row, column, start=left + 64 * j):
            return max(value + bias[min(start + column, len(bias) - 1)], 0)

        part = sums.part((64, 64), 0, j)
        tile.store(c, (top + 64 * group, left + 64 * j), part.map(epilogue))


with px.Device() if px.Device().arch == "sm_90" else px.Device("cpu") as device:
    m, n, k = (4096, 4096, 4096) if device.kind == "cuda" else (200, 328, 264)
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32).astype(px.bf16) for shape in ((m, k), (k, n)))
    bias = rng.standard_normal(n, np.float32)
    arrays = [*map(px.asarray, (a, b, bias)), px.empty((m, n), px.bf16)]
    timing = px.bench(lambda: linear[(-(-m // ROWS), -(-n // COLUMNS)), 288](*arrays))

    expected = np.maximum(a.astype(np.float32) @ b.astype(np.float32) + bias, 0)
    np.testing.assert_allclose(arrays[-1].numpy().astype(np.float32), expected, 2**-8, 0.01)
    print(f"{m}x{n}x{k} on {device.name}: {2e-12 * m * n * k / timing.seconds:.3g} TFLOP/s")
