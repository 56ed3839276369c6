"""Textbook kernels, each written twice in the same plain way: in Python and in CUDA C++."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import pyptx as px

CUDA = r"""
#define IN(type) const type* __restrict__
#define OUT(type) type* __restrict__
#define KERNEL extern "C" __global__ void
#define GLOBAL(axis) (blockIdx.axis * blockDim.axis + threadIdx.axis)

KERNEL add(IN(float) a, IN(float) b, OUT(float) out, int n) {
    int i = GLOBAL(x);
    if (i < n) out[i] = a[i] + b[i];
}
KERNEL gemm_naive(IN(float) a, IN(float) b, OUT(float) out, int n) {
    int row = GLOBAL(y), col = GLOBAL(x);
    if (row < n && col < n) {
        float total = 0;
        for (int k = 0; k < n; k++) total += a[row * n + k] * b[k * n + col];
        out[row * n + col] = total;
    }
}
KERNEL gemm_tiled(IN(float) a, IN(float) b, OUT(float) out, int n) {
    __shared__ float ta[16][16], tb[16][16];
    int tx = threadIdx.x, ty = threadIdx.y, row = GLOBAL(y), col = GLOBAL(x);
    float total = 0;
    for (int start = 0; start < n; start += 16) {
        ta[ty][tx] = row < n && start + tx < n ? a[row * n + start + tx] : 0;
        tb[ty][tx] = col < n && start + ty < n ? b[(start + ty) * n + col] : 0;
        __syncthreads();
        for (int k = 0; k < 16; k++) total += ta[ty][k] * tb[k][tx];
        __syncthreads();
    }
    if (row < n && col < n) out[row * n + col] = total;
}
KERNEL reduction(IN(float) a, OUT(float) out, int n) {
    __shared__ float partial[256];
    int t = threadIdx.x, i = GLOBAL(x);
    partial[t] = i < n ? a[i] : 0;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (t < half) partial[t] += partial[t + half];
        __syncthreads();
    }
    if (t == 0) out[blockIdx.x] = partial[0];
}
KERNEL stencil(IN(float) a, OUT(float) out, int n) {
    int y = GLOBAL(y), x = GLOBAL(x);
    if (0 < y && y < n - 1 && 0 < x && x < n - 1)
        out[y * n + x] = 0.25f * (a[(y - 1) * n + x] + a[(y + 1) * n + x]
                                  + a[y * n + x - 1] + a[y * n + x + 1]);
}
KERNEL histogram(IN(unsigned char) a, OUT(int) out, int n) {
    __shared__ int bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = GLOBAL(x); i < n; i += gridDim.x * blockDim.x) atomicAdd(&bins[a[i]], 1);
    __syncthreads();
    atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}
KERNEL spmv(IN(int) starts, IN(int) columns, IN(float) values, IN(float) x,
            OUT(float) out, int n) {
    int row = GLOBAL(x);
    if (row < n) {
        float total = 0;
        for (int j = starts[row]; j < starts[row + 1]; j++) total += values[j] * x[columns[j]];
        out[row] = total;
    }
}
KERNEL nbody(IN(float) p, OUT(float) out, int n) {
    int i = GLOBAL(x);
    if (i < n) {
        float x = p[4 * i], y = p[4 * i + 1], z = p[4 * i + 2], ax = 0, ay = 0, az = 0;
        for (int j = 0; j < n; j++) {
            float dx = p[4 * j] - x, dy = p[4 * j + 1] - y, dz = p[4 * j + 2] - z;
            float r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), f = p[4 * j + 3] * r * r * r;
            ax += f * dx, ay += f * dy, az += f * dz;
        }
        out[3 * i] = ax, out[3 * i + 1] = ay, out[3 * i + 2] = az;
    }
}
KERNEL mandelbrot(OUT(int) out, int n) {
    int row = GLOBAL(y), col = GLOBAL(x);
    if (row < n && col < n) {
        float cx = 3.0f * col / n - 2, cy = 3.0f * row / n - 1.5f, x = 0, y = 0;
        int count = 0;
        while (count < 256 && x * x + y * y < 4) {
            float next = x * x - y * y + cx;
            y = 2 * x * y + cy, x = next, count++;
        }
        out[row * n + col] = count;
    }
}
KERNEL black_scholes(IN(float) price, IN(float) years, OUT(float) out, int n) {
    int i = GLOBAL(x);
    if (i < n) {
        float s = price[i], t = years[i], spread = 0.3f * sqrtf(t);
        float d = (logf(s) + 0.065f * t) / spread;
        out[i] = 0.5f * (s * erfcf(-0.70710678f * d)
                         - expf(-0.02f * t) * erfcf(-0.70710678f * (d - spread)));
    }
}
"""


@px.kernel
def add(a, b, out, n):
    i = px.global_idx.x
    if i < n:
        out[i] = a[i] + b[i]


@px.kernel
def gemm_naive(a, b, out, n):
    row, col = px.global_idx.y, px.global_idx.x
    if row < n and col < n:
        total = 0.0
        for k in range(n):
            total += a[row, k] * b[k, col]
        out[row, col] = total


@px.kernel
def gemm_tiled(a, b, out, n):
    ta, tb = px.shared((16, 16), px.f32), px.shared((16, 16), px.f32)
    tx, ty, row, col = px.thread_idx.x, px.thread_idx.y, px.global_idx.y, px.global_idx.x
    total = 0.0
    for start in range(0, n, 16):
        ta[ty, tx] = a[row, start + tx] if row < n and start + tx < n else 0
        tb[ty, tx] = b[start + ty, col] if col < n and start + ty < n else 0
        px.sync_threads()
        for k in range(16):
            total += ta[ty, k] * tb[k, tx]
        px.sync_threads()
    if row < n and col < n:
        out[row, col] = total


@px.kernel
def reduction(a, out, n):
    partial = px.shared(256, px.f32)
    t, i = px.thread_idx.x, px.global_idx.x
    partial[t] = a[i] if i < n else 0
    px.sync_threads()
    half = px.block_dim.x // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        px.sync_threads()
        half //= 2
    if t == 0:
        out[px.block_idx.x] = partial[0]


@px.kernel
def stencil(a, out, n):
    y, x = px.global_idx.y, px.global_idx.x
    if 0 < y < n - 1 and 0 < x < n - 1:
        out[y, x] = 0.25 * (a[y - 1, x] + a[y + 1, x] + a[y, x - 1] + a[y, x + 1])


@px.kernel
def histogram(a, out, n):
    bins = px.shared(256, px.i32)
    bins[px.thread_idx.x] = 0
    px.sync_threads()
    for i in px.grid_range(n):
        px.atomic.add(bins, a[i], 1)
    px.sync_threads()
    px.atomic.add(out, px.thread_idx.x, bins[px.thread_idx.x])


@px.kernel
def spmv(starts, columns, values, x, out, n):
    row = px.global_idx.x
    if row < n:
        total = 0.0
        for j in range(starts[row], starts[row + 1]):
            total += values[j] * x[columns[j]]
        out[row] = total


@px.kernel
def nbody(p, out, n):
    i = px.global_idx.x
    if i < n:
        x, y, z = p[i, 0], p[i, 1], p[i, 2]
        ax = ay = az = 0.0
        for j in range(n):
            dx, dy, dz = p[j, 0] - x, p[j, 1] - y, p[j, 2] - z
            r = px.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            f = p[j, 3] * r * r * r
            ax, ay, az = ax + f * dx, ay + f * dy, az + f * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@px.kernel
def mandelbrot(out, n):
    row, col = px.global_idx.y, px.global_idx.x
    if row < n and col < n:
        cx, cy = 3 * px.f32(col) / n - 2, 3 * px.f32(row) / n - 1.5
        x = y = 0.0
        count = 0
        while count < 256 and x * x + y * y < 4:
            x, y = x * x - y * y + cx, 2 * x * y + cy
            count += 1
        out[row, col] = count


@px.kernel
def black_scholes(price, years, out, n):
    i = px.global_idx.x
    if i < n:
        s, t = price[i], years[i]
        spread = 0.3 * math.sqrt(t)
        d = (math.log(s) + 0.065 * t) / spread
        out[i] = 0.5 * (
            s * math.erfc(-0.70710678 * d)
            - math.exp(-0.02 * t) * math.erfc(-0.70710678 * (d - spread))
        )


class Case(NamedTuple):
    kernel: px.Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    inputs: list[Any]
    out: Any
    n: int


def cases() -> Iterator[Callable[[], Case]]:
    rng = np.random.default_rng(0)

    def floats(*shape: int) -> Any:
        return rng.random(shape, np.float32) + 0.5

    def line(kernel: px.Kernel, n: int, inputs: list[Any], out: Any) -> Case:
        return Case(kernel, (n // 256,), (256,), inputs, out, n)

    def square(kernel: px.Kernel, n: int, count: int, dtype: Any = np.float32) -> Case:
        inputs = [floats(n, n) for _ in range(count)]
        return Case(kernel, (n // 16, n // 16), (16, 16), inputs, np.zeros((n, n), dtype), n)

    def sparse(n: int) -> Case:
        starts = np.concatenate([[0], np.cumsum(rng.integers(4, 28, n))]).astype(np.int32)
        near = np.repeat(np.arange(n), np.diff(starts)) + rng.integers(-5000, 5000, starts[-1])
        inputs = [starts, (near % n).astype(np.int32), floats(starts[-1]), floats(n)]
        return line(spmv, n, inputs, np.zeros(n, np.float32))

    n = 1 << 26
    yield lambda: line(add, n, [floats(n), floats(n)], np.zeros(n, np.float32))
    yield lambda: square(gemm_naive, 2048, 2)
    yield lambda: square(gemm_tiled, 2048, 2)
    yield lambda: line(reduction, n, [floats(n)], np.zeros(n // 256, np.float32))
    yield lambda: square(stencil, 8192, 1)
    yield lambda: Case(
        histogram,
        (4096,),
        (256,),
        [rng.integers(256, size=4 * n, dtype=np.uint8)],
        np.zeros(256, np.int32),
        4 * n,
    )
    yield lambda: sparse(1 << 21)
    yield lambda: line(nbody, 1 << 16, [floats(1 << 16, 4)], np.zeros((1 << 16, 3), np.float32))
    yield lambda: square(mandelbrot, 4096, 0, np.int32)
    yield lambda: line(black_scholes, n, [floats(n), floats(n)], np.zeros(n, np.float32))
