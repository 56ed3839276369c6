"""Five textbook kernels on one core, against PoCL and against loops that were split by hand.

It needs pyopencl with a PoCL driver, and numba. PoCL is given each of its two ways to run a block,
with and without its inner loop unrolled, and its best time counts.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import pyptx as px
from benchmarks import timing
from benchmarks.algorithms import gemm_tiled, histogram, reduction, stencil

COUNT, SIDE, MATRIX, TILE, THREADS, HISTOGRAM_BLOCKS = 1 << 22, 2048, 512, 16, 256, 64
POCL_METHODS = ("loopvec", "cbs")

OPENCL = """
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
kernel void saxpy(float a, global const float* x, global float* y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}
kernel void stencil(global const float* a, global float* out, int n) {
    int x = get_global_id(0), y = get_global_id(1), at = y * n + x;
    if (0 < y && y < n - 1 && 0 < x && x < n - 1)
        out[at] = 0.25f * (a[at - n] + a[at + n] + a[at - 1] + a[at + 1]);
}
kernel void gemm(global const float* a, global const float* b, global float* out, int n) {
    local float left[16][16], right[16][16];
    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float total = 0;
    for (int start = 0; start < n; start += 16) {
        left[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
        right[y][x] = column < n && start + y < n ? b[(start + y) * n + column] : 0;
        SYNC;
        UNROLL for (int k = 0; k < 16; k++) total += left[y][k] * right[k][x];
        SYNC;
    }
    if (row < n && column < n) out[row * n + column] = total;
}
kernel void reduction(global const float* a, global float* out, int n) {
    local float sums[256];
    int t = get_local_id(0), i = get_global_id(0);
    sums[t] = i < n ? a[i] : 0;
    SYNC;
    for (int step = get_local_size(0) / 2; step > 0; step /= 2) {
        if (t < step) sums[t] += sums[t + step];
        SYNC;
    }
    if (t == 0) out[get_group_id(0)] = sums[0];
}
kernel void histogram(global const uchar* a, global int* out, int n) {
    local int bins[256];
    int t = get_local_id(0);
    bins[t] = 0;
    SYNC;
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) atomic_add(bins + a[i], 1);
    SYNC;
    atomic_add(out + t, bins[t]);
}
"""


@px.kernel
def saxpy(a, x, y, n):
    if (i := px.global_idx.x) < n:
        y[i] += a * x[i]


def gemm_by_hand(a, b, out, n):
    left, right = np.empty((TILE, TILE), np.float32), np.empty((TILE, TILE), np.float32)
    totals, zero = np.empty((TILE, TILE), np.float32), np.float32(0)
    for top in range(0, n, TILE):
        for first in range(0, n, TILE):
            totals[:] = 0
            for start in range(0, n, TILE):
                for y in range(TILE):
                    for x in range(TILE):
                        row, column = top + y, first + x
                        left[y, x] = a[row, start + x] if row < n and start + x < n else zero
                        right[y, x] = b[start + y, column] if column < n and start + y < n else zero
                for y in range(TILE):
                    for x in range(TILE):
                        total = totals[y, x]
                        for k in range(TILE):
                            total += left[y, k] * right[k, x]
                        totals[y, x] = total
            out[top : top + TILE, first : first + TILE] = totals


def reduction_by_hand(a, out, n):
    sums = np.empty(THREADS, np.float32)
    for block in range(n // THREADS):
        for t in range(THREADS):
            i = block * THREADS + t
            sums[t] = a[i] if i < n else np.float32(0)
        step = THREADS // 2
        while step > 0:
            for t in range(THREADS):
                if t < step:
                    sums[t] += sums[t + step]
            step //= 2
        out[block] = sums[0]


class Case(NamedTuple):
    name: str
    kernel: px.Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    args: list[Any]  # the last two are the result and the size
    expected: np.ndarray
    by_hand: Callable[..., None] | None = None


def cases() -> Iterator[Case]:
    rng, line, square = np.random.default_rng(0), (THREADS,), (TILE, TILE)
    x, y = rng.random((2, COUNT), np.float32)
    yield Case("saxpy", saxpy, (COUNT // THREADS,), line, [2.0, x, y, COUNT], y + 2 * x)
    a, mean = rng.random((SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE), np.float32)
    mean[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) / 4
    yield Case("stencil", stencil, (SIDE // TILE,) * 2, square, [a, 0 * a, SIDE], mean)
    a, b = rng.random((2, MATRIX, MATRIX), np.float32)
    args = [a, b, 0 * a, MATRIX]
    yield Case("gemm", gemm_tiled, (MATRIX // TILE,) * 2, square, args, a @ b, gemm_by_hand)
    sums = x.reshape(-1, THREADS).sum(1)
    args = [x, 0 * sums, COUNT]
    yield Case("reduction", reduction, sums.shape, line, args, sums, reduction_by_hand)
    a = rng.integers(0, THREADS, COUNT, np.uint8)
    args = [a, np.zeros(THREADS, np.int32), COUNT]
    yield Case("histogram", histogram, (HISTOGRAM_BLOCKS,), line, args, np.bincount(a))


def converted(args: list[Any], convert: Callable[[np.ndarray], Any]) -> list[Any]:
    return [convert(x.copy()) if isinstance(x, np.ndarray) else x for x in args]


def on_pocl(case: Case, unroll: str) -> timing.Work:
    import pyopencl as cl

    platform = next(each for each in cl.get_platforms() if "PoCL" in each.version)
    context = cl.Context(platform.get_devices()[:1])
    assert context.devices[0].max_compute_units == 1
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, f"#define UNROLL {unroll}\n{OPENCL}").build(), case.name)
    flags, scalars = cl.mem_flags.COPY_HOST_PTR, {int: np.int32, float: np.float32}
    args = converted(case.args, lambda x: cl.Buffer(context, flags, hostbuf=x))
    args = [scalars[type(x)](x) if type(x) in scalars else x for x in args]
    size = tuple(np.multiply(case.grid, case.block).tolist())
    kernel(queue, size, case.block, *args)
    cl.enqueue_copy(queue, found := np.empty_like(case.args[-2]), args[-2])
    np.testing.assert_allclose(found, case.expected, rtol=1e-4)
    return lambda: kernel(queue, size, case.block, *args).wait()


def measure(case: Case) -> list[float]:
    """Our time, PoCL's, and that of the loops if there are any."""
    import numba

    ours, launch = converted(case.args, px.asarray), case.kernel[case.grid, case.block]
    launch(*ours)
    np.testing.assert_allclose(ours[-2].numpy(), case.expected, rtol=1e-4)
    rivals = [lambda: launch(*ours), on_pocl(case, ""), on_pocl(case, '_Pragma("unroll")')]
    if case.by_hand:
        loops, plain = (
            numba.njit(fastmath={"contract"})(case.by_hand),
            converted(case.args, np.asarray),
        )
        loops(*plain)
        np.testing.assert_allclose(plain[-2], case.expected, rtol=1e-4)
        rivals.append(lambda: loops(*plain))
    mine, *others = timing.least_cpu_time(*rivals)
    return [mine, min(others[:2]), *others[2:]]


def main() -> None:
    """PoCL reads its method once, so each has a process, in which all rivals take turns."""
    runs = []
    for method in POCL_METHODS:
        text = timing.on_one_core(__name__, POCL_WORK_GROUP_METHOD=method)
        runs.append(
            {name: [*map(float, rest)] for name, *rest in map(str.split, text.splitlines())}
        )
    speeds = []
    for name in runs[0]:
        ours, pocl, *by_hand = min(
            (run[name] for run in runs), key=lambda times: times[1] / times[0]
        )
        speeds.append(pocl / ours)
        loops = "".join(f"; by hand {x * 1e3:.2f} ms: {ours / x:.2f}x its time" for x in by_hand)
        print(f"{name}: {ours * 1e3:.2f} ms; PoCL {pocl * 1e3:.2f} ms: {speeds[-1]:.2f}x{loops}")
    print(f"geometric mean against PoCL: {math.prod(speeds) ** (1 / len(speeds)):.2f}x")


if __name__ == "__main__":
    for each in cases():
        print(each.name, *measure(each))
