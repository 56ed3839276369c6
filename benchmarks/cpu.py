"""The CPU back end against NumPy and numba's CUDA simulator."""

import os
import subprocess
import sys

import numpy as np

import pyptx as px
from benchmarks import timing
from benchmarks.algorithms import add, gemm_tiled

SIZE = 64  # the simulator needs seconds for this
SIMULATED = f"""
import time, numpy as np
np.row_stack = np.vstack
from numba import cuda, float32
@cuda.jit
def gemm(a, b, out, n):
    ta = cuda.shared.array((16, 16), float32)
    tb = cuda.shared.array((16, 16), float32)
    tx, ty, (col, row), total = cuda.threadIdx.x, cuda.threadIdx.y, cuda.grid(2), 0.0
    for start in range(0, n, 16):
        ta[ty, tx] = a[row, start + tx] if row < n and start + tx < n else 0
        tb[ty, tx] = b[start + ty, col] if col < n and start + ty < n else 0
        cuda.syncthreads()
        for k in range(16):
            total += ta[ty, k] * tb[k, tx]
        cuda.syncthreads()
    if row < n and col < n:
        out[row, col] = total
a, b, c = np.random.default_rng(0).random((3, {SIZE}, {SIZE}), np.float32)
start = time.perf_counter()
gemm[({SIZE // 16},) * 2, (16, 16)](a, b, c, {SIZE})
print(time.perf_counter() - start)
assert np.allclose(c, a @ b, rtol=1e-4)
"""


def elementwise(n: int) -> None:
    a, b, c = (np.random.default_rng(seed).random(n, np.float32) for seed in range(3))
    add.over(n)(a, b, c, n)
    assert (c == a + b).all()
    ours, theirs = timing.on_host(
        lambda: add.over(n)(a, b, c, n), lambda: np.add(a, b, out=c), count=5
    )
    print(
        f"add of {n} floats: {ours * 1e3:.2f} ms, NumPy {theirs * 1e3:.2f} ms: {theirs / ours:.2f}x"
    )


def gemm() -> None:
    a, b, c = np.random.default_rng(0).random((3, SIZE, SIZE), np.float32)
    launch = gemm_tiled[(SIZE // 16,) * 2, (16, 16)]
    launch(a, b, c, SIZE)
    assert np.allclose(c, a @ b, rtol=1e-4)
    (ours,) = timing.on_host(lambda: launch(a, b, c, SIZE), count=20)
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    theirs = float(subprocess.check_output([sys.executable, "-c", SIMULATED], env=environment))
    print(
        f"16x16 GEMM of size {SIZE}: {ours * 1e3:.2f} ms, simulator {theirs * 1e3:.0f} ms: "
        f"{theirs / ours:.0f}x"
    )


def main() -> None:
    with px.Device("cpu"):
        elementwise(1 << 20)
        elementwise(1 << 24)
        gemm()
